// The gradient rule of each op that is not a formula in derivatives.def.
#include "autodiff/rules.h"

static const Rule rules[OP_COUNT] = {
    [OP_CAST] = {.for_operand = pass_gradient},
    [OP_CONTIGUOUS] = {.for_operand = pass_gradient},
    [OP_EXPAND] = {.for_operand = pass_gradient},
    [OP_RESHAPE] = {.for_operand = reshape_gradient},
    [OP_PERMUTE] = {.for_operand = permute_gradient},
    [OP_PAD] = {.for_operand = pad_gradient},
    [OP_SLICE_SCATTER] = {.for_operand = slice_scatter_gradient},
    [OP_INDEX_PUT] = {.for_operand = index_put_gradient},
    [OP_CAT] = {.for_node = differentiate_cat},
    [OP_SLICE] = {.for_node = differentiate_slice},
    [OP_UNFOLD] = {.for_node = differentiate_unfold},
    [OP_INDEX] = {.for_node = differentiate_index},

    [OP_SUM] = {.for_operand = sum_gradient},
    [OP_PROD] = {.for_operand = prod_gradient},
    [OP_AMAX] = {.for_operand = extremum_gradient},
    [OP_AMIN] = {.for_operand = extremum_gradient},
    [OP_CUMSUM] = {.for_operand = cumsum_gradient},
    [OP_SOFTMAX] = {.for_operand = softmax_gradient},
    [OP_LOG_SOFTMAX] = {.for_operand = log_softmax_gradient},
    [OP_LAYER_NORM] = {.for_node = differentiate_norm},
    [OP_RMS_NORM] = {.for_node = differentiate_norm},
    [OP_GROUP_NORM] = {.for_node = differentiate_norm},
    [OP_BATCH_NORM_TRAINING] = {.for_node = differentiate_norm},

    [OP_MATMUL] = {.for_operand = matmul_gradient},
    [OP_LINEAR] = {.for_operand = linear_gradient},
    [OP_ADDMM] = {.for_operand = addmm_gradient},
    [OP_ATTENTION] = {.for_node = differentiate_attention},

    [OP_CONVOLUTION] = {.for_operand = convolution_gradient},
    [OP_CONV1D] = {.for_operand = convolution_gradient},
    [OP_CONV2D] = {.for_operand = convolution_gradient},
    [OP_CONV3D] = {.for_operand = convolution_gradient},
    [OP_CONVOLUTION_INPUT_GRADIENT] = {.for_operand = convolution_gradient},
    [OP_MAX_POOL] = {.for_operand = max_pool_gradient},
    [OP_AVG_POOL] = {.for_operand = avg_pool_gradient},

    [OP_SCAN] = {.for_node = differentiate_scan},
    [OP_CUSTOM] = {.for_node = differentiate_custom},
    [OP_EXTERN] = {.for_node = differentiate_extern},
};

Rule find_rule(Op op) {
  OperandRule *formula = elementwise_rule(op);
  return formula ? (Rule){.for_operand = formula} : rules[op];
}
