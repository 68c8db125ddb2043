// Convolution and its gradients in terms of matmul and amp.unfold, over channels-last data. The
// windows are a view, so they are not stored: a contraction gathers them while it packs its
// operand.
#include "ir/decompositions.h"

#include <math.h>

enum { VECTOR = 16 }; // The channels that fill a vector.

// The windows along one spatial dimension.
typedef struct {
  const Expr *before, *after;
  int64_t stride, dilation;
} Sweep;

static void read_sweeps(Context *cx, const Node *node, Sweep *sweeps) {
  for (int i = 0; i < node->attrs.stride.count; i++) {
    const Expr *padding = expr_int(cx, node->attrs.padding.items[i]);
    sweeps[i] = (Sweep){padding, padding, node->attrs.stride.items[i], window_dilation(node, i)};
  }
}

static Value *channels_last(Builder *b, Value *x) {
  return build_move_dim(b, x, 1, x->type.rank - 1);
}

// Into one, from `first` to the last.
static Value *merge_dims(Builder *b, Value *x, int first) {
  int count = x->type.rank - first;
  return build_regroup(b, x, first, count,
                       SIZES(expr_product(b->graph->cx, x->type.sizes + first, count)));
}

// (batch, channel, position...) to (batch, position..., [group], tap..., channel in the group).
// With one group, its dimension is left out.
static Value *build_windows(Builder *b, Value *x, Type weight, const Sweep *sweeps,
                            int64_t groups) {
  int rank = x->type.rank;
  // With few channels, testing each position for the padding costs more than storing the padding.
  bool pads_first = x->type.sizes[1]->estimate < VECTOR / 2.0;
  x = channels_last(b, x);
  if (!pads_first)
    x = build_unary(b, OP_CONTIGUOUS, x);
  for (int i = 0; i < rank - 2; i++)
    x = build_pad(b, x, 1 + i, sweeps[i].before, sweeps[i].after, build_integer(b, 0));
  if (pads_first)
    x = build_unary(b, OP_CONTIGUOUS, x);
  for (int i = 0; i < rank - 2; i++)
    x = build(b, OP_UNFOLD, VALUES(x),
              (Attrs){.dim = 1 + i,
                      .size = weight.sizes[2 + i],
                      .step = sweeps[i].stride,
                      .spacing = sweeps[i].dilation});
  const Expr *split[] = {expr_int(b->graph->cx, groups), weight.sizes[1]};
  int grouped = groups > 1;
  x = build_regroup(b, x, rank - 1, 1, (Sizes){split + !grouped, 1 + grouped});
  return build_move_dim(b, x, rank - 1 + grouped, x->type.rank - 1);
}

// (..., group, depth) times (group, output, depth). Lanes run across the groups, so those go
// innermost, and each of a group's outputs is a batch.
static Value *multiply_depthwise(Builder *b, Value *rows, Value *weight) {
  int last = rows->type.rank - 1;
  weight = build_unary(b, OP_CONTIGUOUS, build_move_dim(b, weight, 0, 2));
  weight = build_unsqueeze(b, build_transpose(b, weight, 1, 2), 3, 1);
  rows = build_unsqueeze(b, build_transpose(b, rows, last - 2, last - 1), last - 2, 1);
  return build_transpose(b, build_wide_matmul(b, rows, weight), last - 2, last);
}

// The same with lanes along the outputs. Groups are the matmul's last batch dimension.
static Value *multiply_groups(Builder *b, Value *rows, Value *weight) {
  int last = rows->type.rank - 1;
  rows = build_transpose(b, rows, last - 2, last - 1);
  Value *y = build_wide_matmul(b, rows, build_transpose(b, weight, 1, 2));
  return build_transpose(b, y, last - 2, last - 1);
}

// The result is wide, with its channels last.
static Value *convolve(Builder *b, Value *x, Value *weight, const Sweep *sweeps,
                       int64_t group_count) {
  Context *cx = b->graph->cx;
  int rank = weight->type.rank, grouped = group_count > 1;
  const Expr *groups = expr_int(cx, group_count), *outputs = weight->type.sizes[0];
  const Expr *depth = expr_product(cx, weight->type.sizes + 1, rank - 1);
  const Expr *inputs = weight->type.sizes[1], *in_group = expr_div(cx, outputs, groups);
  Value *rows = build_windows(b, x, weight->type, sweeps, group_count);
  rows = build_regroup(b, rows, rank - 1 + grouped, rank - 1, SIZES(depth));
  bool is_depthwise =
      grouped && expr_is(inputs, 1) && in_group->estimate < fmin(VECTOR, groups->estimate);
  weight = channels_last(b, weight);
  // A lone output is a reduction, whose lanes run along the depth.
  if (!is_depthwise && expr_is(in_group, 1))
    weight = build_unary(b, OP_CONTIGUOUS, weight);
  weight =
      build_reshape(b, weight, grouped ? SIZES(groups, in_group, depth) : SIZES(outputs, depth));
  if (!grouped)
    return build_wide_matmul(b, rows, build_transpose(b, weight, 0, 1));
  Value *y = (is_depthwise ? multiply_depthwise : multiply_groups)(b, rows, weight);
  return build_regroup(b, y, rank - 1, y->type.rank - rank + 1, SIZES(outputs));
}

Value *decompose_convolution(Builder *b, const Node *node) {
  Sweep sweeps[MAX_RANK] = {0};
  read_sweeps(b->graph->cx, node, sweeps);
  Value *y = convolve(b, node_operand(node, 0), node_operand(node, 1), sweeps, node->attrs.groups);
  if (node->operands.count > 2)
    y = build_binary(b, OP_ADD, y, build_widen(b, node_operand(node, 2)));
  return build_move_dim(b, y, y->type.rank - 1, 1);
}

// ---- The gradient of the weight ----

enum { BAND_POSITIONS = 1024, POSITIONS_PER_OUTPUT = 16 };

// How many of `parts`, each of `size` positions, make a band.
static const Expr *parts_in_band(Context *cx, const Expr *parts, const Expr *size) {
  int64_t total = expr_is_constant(parts) ? expr_constant_term(parts) : 0;
  int64_t wanted = (int64_t)fmax(1, BAND_POSITIONS / fmax(size->estimate, 1));
  for (int64_t count = wanted; count < total && count <= 4 * wanted; count++)
    if (total % count == 0)
      return expr_int(cx, count);
  return parts;
}

// How many positions one product sums over, few enough to stay in cache: whole lines of one image,
// or where images are small, whole images.
static const Expr *positions_in_band(Context *cx, Type gradient) {
  const Expr *image = expr_product(cx, gradient.sizes + 2, gradient.rank - 2);
  if (image->estimate < BAND_POSITIONS / 2.0)
    return expr_mul(cx, parts_in_band(cx, gradient.sizes[0], image), image);
  const Expr *line = expr_product(cx, gradient.sizes + 3, gradient.rank - 3);
  return expr_mul(cx, parts_in_band(cx, gradient.sizes[2], line), line);
}

static bool windows_overlap(const Node *node, Type weight) {
  for (int d = 2; d < weight.rank; d++)
    if (weight.sizes[d]->estimate > (double)node->attrs.stride.items[d - 2])
      return true;
  return false;
}

// These take a gradient of (band, group, position, output) and windows of (band, group, position,
// tap, input), and give the weight's gradient with its dimensions in order.

static Value *sum_bands(Builder *b, Value *x, Value *y) {
  Value *product = build_wide_matmul(b, build_transpose(b, x, 2, 3), y);
  return expr_is(product->type.sizes[0], 1) ? product
                                            : build_reduction(b, OP_SUM, product, INTS(0), true);
}

// The windows are copied into the weight's order, which spares a copy of the product.
static Value *multiply_copied_windows(Builder *b, Value *g, Value *windows) {
  windows = merge_dims(b, build_transpose(b, windows, 3, 4), 3);
  return sum_bands(b, g, build_unary(b, OP_CONTIGUOUS, windows));
}

static Value *multiply_along_inputs(Builder *b, Value *g, Value *windows) {
  Value *product = sum_bands(b, g, merge_dims(b, windows, 3));
  product = build_regroup(b, product, 3, 1, (Sizes){windows->type.sizes + 3, 2});
  return build_transpose(b, product, 3, 4);
}

// The windows are the rows, so that each element is packed once and not for each tap. They go one
// vector of inputs at a time, whose patch is small and is read in order.
static Value *multiply_along_outputs(Builder *b, Value *g, Value *windows) {
  Context *cx = b->graph->cx;
  const Expr *taps = windows->type.sizes[3], *inputs = windows->type.sizes[4];
  const Expr *width = expr_int(cx, VECTOR), *blocks = expr_exact_div(cx, inputs, width);
  if (!blocks) {
    blocks = expr_int(cx, 1);
    width = inputs;
  }
  windows = build_transpose(b, build_regroup(b, windows, 4, 1, SIZES(blocks, width)), 3, 4);
  Value *product = build_transpose(b, sum_bands(b, merge_dims(b, windows, 3), g), 2, 3);
  return build_transpose(b, build_regroup(b, product, 3, 1, SIZES(blocks, taps, width)), 4, 5);
}

// Positions are the contracted dimension, in bands whose products are summed.
Value *decompose_convolution_weight_gradient(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Type weight = node_result(node)->type;
  Value *g = node_operand(node, 0);
  Sweep sweeps[MAX_RANK] = {0};
  read_sweeps(cx, node, sweeps);
  Value *windows = build_windows(b, node_operand(node, 1), weight, sweeps, node->attrs.groups);
  const Expr *groups = expr_int(cx, node->attrs.groups), *inputs = weight.sizes[1];
  const Expr *outputs = expr_div(cx, weight.sizes[0], groups);
  const Expr *taps = expr_product(cx, weight.sizes + 2, weight.rank - 2);
  const Expr *positions = expr_product(cx, windows->type.sizes, weight.rank - 1);
  const Expr *band = positions_in_band(cx, g->type);
  const Expr *bands = band == positions ? NULL : expr_exact_div(cx, positions, band);
  band = bands ? band : positions;
  bands = bands ? bands : expr_int(cx, 1);

  g = build_unary(b, OP_CONTIGUOUS, channels_last(b, g));
  g = build_transpose(b, build_reshape(b, g, SIZES(bands, band, groups, outputs)), 1, 2);
  windows = build_reshape(b, windows, SIZES(bands, band, groups, taps, inputs));
  windows = build_transpose(b, windows, 1, 2);
  if (expr_expected(positions) <= outputs->estimate && !expr_is(taps, 1))
    return multiply_copied_windows(b, g, windows);
  // Lanes along the outputs save packing, but leave a product that must be transposed.
  bool saves_packing = windows_overlap(node, weight) || outputs->estimate > inputs->estimate;
  bool prefers_outputs = inputs->estimate < VECTOR ||
                         (saves_packing && outputs->estimate >= VECTOR &&
                          expr_expected(positions) >= POSITIONS_PER_OUTPUT * outputs->estimate);
  return (prefers_outputs ? multiply_along_outputs : multiply_along_inputs)(b, g, windows);
}

// ---- The gradient of the input, which is also the transposed convolution ----
//
// Number the padded input's positions `block * stride + phase`. Only every stride-th tap reaches a
// phase, so each phase is a plain convolution of the gradient with those taps, flipped. Phases with
// as many taps share one, as its channels. No product is spent on zeros.

// A run of phases along one dimension.
typedef struct {
  int64_t stride, first, count;
  const Expr *taps;
} Phases;

typedef struct {
  Builder *b;
  const Node *node;
  Type x;
  Value *gradient, *bias;    // The bias has one element for each channel, or is NULL.
  int64_t strides[MAX_RANK]; // 1 where the gradient has been spread over zeros instead.
  Phases chosen[MAX_RANK];
} InputGradient;

// The blocks in which any of these phases lies inside the input.
static Sweep blocks_of(const InputGradient *in, int i, int64_t first, int64_t count) {
  Context *cx = in->b->graph->cx;
  int64_t stride = in->strides[i], padding = in->node->attrs.padding.items[i];
  const Expr *end = expr_offset(cx, in->x.sizes[2 + i], padding - first);
  return (Sweep){.before = expr_int(cx, (padding - first - count + stride) / stride),
                 .after = expr_ceil_div(cx, end, stride)};
}

// (group * phase... * input channel, output channel in the group, tap...)
static Value *phase_weights(const InputGradient *in) {
  Builder *b = in->b;
  Context *cx = b->graph->cx;
  Value *weight = node_operand(in->node, 1);
  int spatial = in->x.rank - 2;
  for (int i = 0; i < spatial; i++) {
    Phases phases = in->chosen[i];
    const Expr *rest = expr_offset(cx, weight->type.sizes[2 + i], -phases.first);
    weight = build_slice(b, weight, 2 + i, expr_int(cx, phases.first), rest);
    weight = build(
        b, OP_UNFOLD, VALUES(weight),
        (Attrs){
            .dim = 2 + i, .size = expr_int(cx, phases.count), .step = phases.stride, .spacing = 1});
    weight = build_flip(b, weight, 2 + i);
  }
  const Expr *groups = expr_int(cx, in->node->attrs.groups);
  weight =
      build_regroup(b, weight, 0, 1, SIZES(groups, expr_div(cx, weight->type.sizes[0], groups)));
  weight = build_move_dim(b, weight, 2, 1);
  for (int i = 0; i < spatial; i++)
    weight = build_move_dim(b, weight, weight->type.rank - 1, 1);
  return build_regroup(b, weight, 0, spatial + 2,
                       SIZES(expr_product(cx, weight->type.sizes, spatial + 2)));
}

// (batch, block, phase, block, phase..., channel), for the phases chosen in every dimension.
static Value *convolve_phases(const InputGradient *in) {
  Builder *b = in->b;
  Context *cx = b->graph->cx;
  int spatial = in->x.rank - 2;
  Sweep sweeps[MAX_RANK] = {0}, margins[MAX_RANK] = {0};
  const Expr *sizes[MAX_RANK] = {in->x.sizes[0]}, *channels[MAX_RANK];
  bool is_reached = true;
  for (int i = 0; i < spatial; i++) {
    Phases phases = in->chosen[i];
    Sweep all = blocks_of(in, i, 0, phases.stride),
          own = blocks_of(in, i, phases.first, phases.count);
    if (!expr_at_most(cx, expr_offset(cx, own.before, 1), own.after))
      own = all; // A convolution needs at least one window.
    int64_t dilation = window_dilation(in->node, i);
    const Expr *reach = expr_scale(cx, expr_offset(cx, phases.taps, -1), dilation);
    sweeps[i] = (Sweep){expr_sub(cx, reach, own.before),
                        expr_sub(cx, own.after, in->gradient->type.sizes[2 + i]), 1, dilation};
    margins[i].before = expr_sub(cx, own.before, all.before);
    margins[i].after = expr_sub(cx, all.after, own.after);
    sizes[1 + 2 * i] = expr_sub(cx, all.after, all.before);
    sizes[2 + 2 * i] = channels[1 + i] = expr_int(cx, phases.count);
    is_reached &= !expr_is(phases.taps, 0);
  }
  sizes[1 + 2 * spatial] = in->x.sizes[1];
  Type type = tensor_type(cx, in->x.dtype, sizes, 2 + 2 * spatial);
  if (!is_reached)
    return in->bias ? build_expand(b, build_cast(b, in->bias, type.dtype), type_sizes(type))
                    : build_zeros(b, type);

  Value *y = convolve(b, in->gradient, phase_weights(in), sweeps, in->node->attrs.groups);
  channels[0] = expr_int(cx, in->node->attrs.groups);
  channels[1 + spatial] = node_operand(in->node, 1)->type.sizes[1];
  if (in->bias) {
    Value *bias = build_reshape(b, in->bias, SIZES(channels[0], channels[1 + spatial]));
    bias = build_expand(b, build_unsqueeze(b, bias, 1, spatial), (Sizes){channels, 2 + spatial});
    y = build_binary(b, OP_ADD, y, build_widen(b, merge_dims(b, bias, 0)));
  }
  y = build_cast(b, y, type.dtype);
  y = build_regroup(b, y, 1 + spatial, 1, (Sizes){channels, 2 + spatial});
  for (int i = 0; i < spatial; i++) {
    y = build_pad(b, y, 1 + 2 * i, margins[i].before, margins[i].after, build_integer(b, 0));
    y = build_move_dim(b, y, 2 + spatial + i, 2 + 2 * i);
  }
  return build_reshape(b, y, type_sizes(type));
}

// The same with all the phases of dimension `i` and those after it.
static Value *join_phases(InputGradient *in, int i) {
  Context *cx = in->b->graph->cx;
  if (i == in->x.rank - 2)
    return convolve_phases(in);
  const Expr *kernel = node_operand(in->node, 1)->type.sizes[2 + i];
  int64_t stride = in->strides[i], longer = stride > 1 ? expr_constant_term(kernel) % stride : 0;
  const Expr *taps = expr_div(cx, kernel, expr_int(cx, stride));
  in->chosen[i] = (Phases){stride, longer, stride - longer, taps};
  Value *rest = join_phases(in, i + 1);
  if (!longer)
    return rest;
  in->chosen[i] = (Phases){stride, 0, longer, expr_offset(cx, taps, 1)};
  return build(in->b, OP_CAT, VALUES(join_phases(in, i + 1), rest), (Attrs){.dim = 2 + 2 * i});
}

Value *decompose_convolution_input_gradient(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  InputGradient in = {
      .b = b, .node = node, .x = node_result(node)->type, .gradient = node_operand(node, 0)};
  int spatial = in.x.rank - 2;
  if (expr_is(type_elements(cx, in.x), 0))
    return build_zeros(b, in.x);
  if (node->operands.count > 2)
    in.bias = build_expand(b, node_operand(node, 2), SIZES(in.x.sizes[1]));
  for (int i = 0; i < spatial; i++) {
    in.strides[i] = node->attrs.stride.items[i];
    if (window_dilation(node, i) > 1 ||
        !expr_is_constant(node_operand(node, 1)->type.sizes[2 + i])) {
      in.gradient = build_spread(b, in.gradient, 2 + i, in.strides[i]);
      in.strides[i] = 1;
    }
  }
  Value *x = join_phases(&in, 0);
  for (int i = 0; i < spatial; i++) {
    x = build_regroup(b, x, 1 + i, 2, SIZES(expr_product(cx, x->type.sizes + 1 + i, 2)));
    x = build_slice(b, x, 1 + i, expr_int(cx, node->attrs.padding.items[i] % in.strides[i]),
                    in.x.sizes[2 + i]);
  }
  return build_move_dim(b, x, x->type.rank - 1, 1);
}
