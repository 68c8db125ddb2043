// Splits the depth of a matmul into runs, such as the tokens that a weight's gradient sums over.
//
// On the CPU a contraction packs its whole depth at once, which must stay in cache. Where the
// result is small, the runs are a batch, and threads that share them pack nothing twice. Otherwise
// each run is a matmul that adds to the one before.
#include "ir/access.h"
#include "passes/passes.h"

#include <math.h>

enum { RUN_DEPTH = 1 << 10, ALWAYS_DEEP = 8 * RUN_DEPTH, MAX_PARTIAL_PRODUCT = 1 << 20 };
enum { MIN_SIDE = 32, MIN_DEPTH_OVER_SIDE = 8 };
enum { CACHED_DEPTH = 2560, SERIAL_RUN_DEPTH = 1536, MAX_SERIAL_RUNS = 64, RUN_ALIGNMENT = 32 };

// A convolution packs each element of its windows once, which runs would prevent.
static bool is_view_of_windows(const Value *value) {
  const Node *node = value->node;
  while (node && node->op != OP_UNFOLD && node_info(node)->kind == KIND_VIEW)
    node = node_operand(node, 0)->node;
  return node && node->op == OP_UNFOLD;
}

static const Expr *depth_of(const Node *node) {
  Type x = node_operand(node, 0)->type;
  return x.sizes[x.rank - 1];
}

// Both operands, cut down to a part of the depth.
static Values part_of_depth(Builder *b, const Node *node, const Expr *first, const Expr *length) {
  Values parts = {0};
  for (int i = 0; i < 2; i++) {
    Value *x = node_operand(node, i);
    PUSH(b->graph->cx, parts, build_slice(b, x, x->type.rank - 1 - i, first, length));
  }
  return parts;
}

static Value *partial_product(Builder *b, const Node *node, Values operands) {
  Attrs attrs = node->attrs;
  attrs.dtype = DTYPE_F32;
  attrs.minor = (Ints){0};
  return build(b, OP_MATMUL, operands, attrs);
}

// A power of two of runs divides well among threads, and seldom cuts across a dimension that was
// merged into the depth.
static int64_t batched_run_length(const Expr *depth) {
  int64_t length = expr_is_constant(depth) ? expr_constant_term(depth) : RUN_DEPTH;
  while (length > RUN_DEPTH && length % 2 == 0)
    length /= 2;
  return length < 2 * RUN_DEPTH && length != expr_constant_term(depth) ? length : RUN_DEPTH;
}

static Value *sum_batch_of_runs(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  const Expr *depth = depth_of(node), *length = expr_int(cx, batched_run_length(depth));
  Sizes split = SIZES(expr_div(cx, depth, length), length);
  const Expr *whole = expr_mul(cx, split.items[0], length);
  Values parts = part_of_depth(b, node, expr_int(cx, 0), whole);
  Value *x = parts.items[0], *y = parts.items[1];
  int last = x->type.rank - 1;
  x = build_transpose(b, build_regroup(b, x, last, 1, split), last - 1, last);
  y = build_regroup(b, y, y->type.rank - 2, 1, split);
  Value *sum = build_reduction(b, OP_SUM, partial_product(b, node, VALUES(x, y)), INTS(-3), false);
  if (whole == depth)
    return sum;
  Values rest = part_of_depth(b, node, whole, expr_sub(cx, depth, whole));
  return build_binary(b, OP_ADD, sum, partial_product(b, node, rest));
}

static Value *add_runs_in_turn(Builder *b, const Node *node, int runs) {
  Context *cx = b->graph->cx;
  const Expr *depth = depth_of(node), *first = expr_int(cx, 0);
  Value *sum = NULL;
  for (int run = 1; run <= runs; run++) {
    const Expr *end = expr_part_end(cx, depth, run, runs, RUN_ALIGNMENT);
    Value *product =
        partial_product(b, node, part_of_depth(b, node, first, expr_sub(cx, end, first)));
    sum = sum ? build_binary(b, OP_ADD, sum, product) : product;
    first = end;
  }
  return sum;
}

Value *split_deep_product(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Type result = node_result(node)->type, y = node_operand(node, 1)->type;
  if (!is_contraction(node) || b->graph->options->target != TARGET_CPU || result.rank >= MAX_RANK ||
      is_view_of_windows(node_operand(node, 0)) || is_view_of_windows(node_operand(node, 1)))
    return NULL;
  double depth = expr_expected(depth_of(node)), columns = y.sizes[y.rank - 1]->estimate;
  double elements = type_elements(cx, result)->estimate, rows = elements / fmax(columns, 1);
  bool has_batches = expr_product(cx, y.sizes, y.rank - 2)->estimate > 1;
  bool is_wide = !has_batches && fmin(rows, columns) >= MIN_SIDE;
  bool is_small = depth >= ALWAYS_DEEP ? elements <= MAX_PARTIAL_PRODUCT
                                       : is_wide && depth >= 2 * RUN_DEPTH &&
                                             depth >= MIN_DEPTH_OVER_SIDE * fmax(rows, columns);
  if (is_small)
    return build_cast(b, sum_batch_of_runs(b, node), result.dtype);
  double runs = ceil(depth / SERIAL_RUN_DEPTH);
  if (is_wide && depth > CACHED_DEPTH && runs <= MAX_SERIAL_RUNS)
    return build_cast(b, add_runs_in_turn(b, node, (int)runs), result.dtype);
  return NULL;
}
