// Rewrites every op into the core, and the core into the forms that the back ends are fast on.
#include "ir/access.h"
#include "ir/builder.h"
#include "passes/passes.h"

// A reduction to fewer results than this leaves threads idle, so a long one is done in two stages.
// That also keeps long sums accurate.
enum { FEW_RESULTS = 4, LONG_REDUCTION = 1 << 16, STAGE_LENGTH = 1 << 12 };

// Each part of a cat is a step that lists the buffers of all, so the plan grows with their square.
enum { MAX_CAT_PARTS = 128 };

static Value *decompose(Builder *b, Node *node, void *data);

// Decomposes what `expand` builds in place of `node`, and appends the parts.
static Value *expand_fully(Builder *b, const Node *node,
                           Value *(*expand)(Builder *b, const Node *node), void *data) {
  Block parts = {0};
  PUSH(b->graph->cx, parts.yields, expand(&(Builder){b->graph, &parts, b->origin}, node));
  rewrite_block(b->graph, &parts, decompose, data);
  FOR_EACH (part, parts.nodes)
    PUSH(b->graph->cx, b->block->nodes, part);
  return parts.yields.items[0];
}

static Value *matmul_of_matrices(Builder *b, const Node *node) {
  Value *x = node_operand(node, 0), *y = node_operand(node, 1);
  x = build_unsqueeze(b, x, 0, x->type.rank == 1);
  y = build_unsqueeze(b, y, 1, y->type.rank == 1);
  return build_reshape(b, build_like(b, node, VALUES(x, y)), type_sizes(node_result(node)->type));
}

// The element type in which partial results are kept.
static DType partial_dtype(const Node *node) {
  return dtype_arithmetic(node_result(node)->type.dtype);
}

static Value *accumulate_wide(Builder *b, const Node *node) {
  Values operands = {0};
  FOR_EACH (operand, node->operands)
    PUSH(b->graph->cx, operands, build_widen(b, operand));
  return build_cast(b, build_like(b, node, operands), node_result(node)->type.dtype);
}

static bool is_long_reduction(Context *cx, const Node *node) {
  if (node_info(node)->kind != KIND_REDUCTION)
    return false;
  const Expr *results = type_elements(cx, node_result(node)->type);
  const Expr *elements = type_elements(cx, node_operand(node, 0)->type);
  return results->is_static && results->estimate >= 1 && results->estimate < FEW_RESULTS &&
         elements->estimate / results->estimate >= LONG_REDUCTION;
}

static Value *reduce_in_two_stages(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Type result = node_result(node)->type;
  Value *x = build_cast(b, build_cast(b, node_operand(node, 0), result.dtype), partial_dtype(node));

  // The reduced dimensions go last, in order, and become (stages, STAGE_LENGTH).
  int rank = x->type.rank, kept = rank - node->attrs.dims.count;
  for (int d = 0, moved = 0; d < rank; d++)
    if (ints_contain(node->attrs.dims, d))
      x = build_move_dim(b, x, d - moved++, rank - 1);
  const Expr *length = expr_product(cx, x->type.sizes + kept, rank - kept);
  const Expr *stages = expr_ceil_div(cx, length, STAGE_LENGTH);
  const Expr *spare = expr_sub(cx, expr_scale(cx, stages, STAGE_LENGTH), length);
  Value *neutral =
      build_number(b, x->type.dtype, op_identity(node_info(node)->combine, x->type.dtype));
  x = build_regroup(b, x, kept, rank - kept, SIZES(length));
  x = build_pad(b, x, kept, expr_int(cx, 0), spare, neutral);
  x = build_regroup(b, x, kept, 1, SIZES(stages, expr_int(cx, STAGE_LENGTH)));

  x = build_reduction(b, node->op, build_reduction(b, node->op, x, INTS(-1), false), INTS(-1),
                      false);
  return build_cast(b, build_reshape(b, x, type_sizes(result)), result.dtype);
}

static Value *cat_in_two_stages(Builder *b, const Node *node) {
  Values parts = {0}, runs = {0};
  FOR_EACH (operand, node->operands)
    PUSH(b->graph->cx, parts, build_cast(b, operand, node_result(node)->type.dtype));
  for (int first = 0; first < parts.count; first += MAX_CAT_PARTS) {
    int count = parts.count - first < MAX_CAT_PARTS ? parts.count - first : MAX_CAT_PARTS;
    PUSH(b->graph->cx, runs, build_like(b, node, (Values){parts.items + first, count, 0}));
  }
  return build_like(b, node, runs);
}

static Value *empty_result(Builder *b, const Node *node) {
  Type type = node_result(node)->type;
  return build_expand(b, build_cast(b, build_integer(b, 0), type.dtype), type_sizes(type));
}

// `data` is the op that the node is a part of, or NULL.
static Value *decompose(Builder *b, Node *node, void *data) {
  const Node *whole = data ? data : node;
  if (node_info(node)->decompose)
    return expand_fully(b, node, decompose_node, (void *)whole);
  if (node_info(node)->combine && expr_is(type_elements(b->graph->cx, node_result(node)->type), 0))
    return empty_result(b, node);
  if (node->op == OP_MATMUL) {
    // As in PyTorch, the option leaves convolutions alone. The mark lasts to this pass's next run.
    bool is_convolution = op_attrs(whole->op) & HAS(GROUPS);
    MatmulPrecision precision = b->graph->options->matmul_precision;
    if (precision != PRECISION_HIGHEST && node_operand(node, 0)->type.dtype == DTYPE_F32 &&
        !node->attrs.precision)
      node->attrs.precision = matmul_precision_name(is_convolution ? PRECISION_HIGHEST : precision);
    if (node_operand(node, 0)->type.rank == 1 || node_operand(node, 1)->type.rank == 1)
      return matmul_of_matrices(b, node);
    return split_deep_product(b, node);
  }
  if (node->op == OP_CAT && node->operands.count > MAX_CAT_PARTS)
    return expand_fully(b, node, cat_in_two_stages, data);
  if (node->op == OP_INDEX_PUT && node->attrs.accumulate &&
      dtype_is_low(node_result(node)->type.dtype))
    return accumulate_wide(b, node);
  bool splits = b->graph->options->target == TARGET_CPU; // The CUDA back end does so itself.
  return splits && is_long_reduction(b->graph->cx, node) ? reduce_in_two_stages(b, node) : NULL;
}

void pass_decompose(Graph *graph) {
  rewrite_block(graph, &graph->body, decompose, NULL);
  graph_remove_dead(graph);
}
