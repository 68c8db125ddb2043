// Splits the depth of a matmul into runs, such as the tokens that a weight's gradient sums over.
//
// On the CPU a contraction packs its whole depth at once, which must stay in cache. Threads that
// share runs also pack nothing twice.
#include "ir/access.h"
#include "passes/passes.h"

#include <math.h>

enum { RUN_DEPTH = 1 << 10, ALWAYS_DEEP = 8 * RUN_DEPTH, MAX_PARTIAL_PRODUCT = 1 << 20 };
enum { MIN_SIDE = 32, MIN_DEPTH_OVER_SIDE = 8 };

// An estimate errs on the large side, and here that has a price. Only symbols have a typical value.
static double expected(const Expr *size) {
  double sum = 0;
  for (int t = 0; t < size->term_count; t++) {
    double product = (double)size->terms[t].coefficient;
    for (int f = 0; f < size->terms[t].degree; f++)
      product *= (double)size->terms[t].factors[f]->typical;
    sum += product;
  }
  return sum;
}

// A convolution packs each element of its windows once, which runs would prevent.
static bool is_view_of_windows(const Value *value) {
  const Node *node = value->node;
  while (node && node->op != OP_UNFOLD && node_info(node)->kind == KIND_VIEW)
    node = node_operand(node, 0)->node;
  return node && node->op == OP_UNFOLD;
}

bool is_deep_contraction(const Graph *graph, const Node *node) {
  Type result = node_result(node)->type;
  if (!is_contraction(node) || graph->options->target != TARGET_CPU || result.rank >= MAX_RANK)
    return false;
  if (is_view_of_windows(node_operand(node, 0)) || is_view_of_windows(node_operand(node, 1)))
    return false;
  Type y = node_operand(node, 1)->type;
  double depth = expected(y.sizes[y.rank - 2]), columns = y.sizes[y.rank - 1]->estimate;
  double elements = type_elements(graph->cx, result)->estimate, rows = elements / fmax(columns, 1);
  if (depth >= ALWAYS_DEEP)
    return elements <= MAX_PARTIAL_PRODUCT;
  bool has_batches = expr_product(graph->cx, y.sizes, y.rank - 2)->estimate > 1;
  return depth >= 2 * RUN_DEPTH && !has_batches && fmin(rows, columns) >= MIN_SIDE &&
         depth >= MIN_DEPTH_OVER_SIDE * fmax(rows, columns);
}

// A power of two of runs divides well among threads, and seldom cuts across a dimension that was
// merged into the depth.
static int64_t run_length(const Expr *depth) {
  int64_t length = expr_is_constant(depth) ? expr_constant_term(depth) : RUN_DEPTH;
  while (length > RUN_DEPTH && length % 2 == 0)
    length /= 2;
  return length < 2 * RUN_DEPTH && length != expr_constant_term(depth) ? length : RUN_DEPTH;
}

Value *contract_in_two_stages(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Value *x = node_operand(node, 0), *y = node_operand(node, 1);
  int x_dim = x->type.rank - 1, y_dim = y->type.rank - 2;
  const Expr *depth = x->type.sizes[x_dim], *length = expr_int(cx, run_length(depth));
  const Expr *split[] = {expr_div(cx, depth, length), length};
  const Expr *zero = expr_int(cx, 0), *whole = expr_mul(cx, split[0], length);
  Attrs attrs = node->attrs;
  attrs.dtype = DTYPE_F32;
  attrs.minor = (Ints){0};

  Value *rows =
      build_regroup(b, build_slice(b, x, x_dim, zero, whole), x_dim, 1, (Sizes){split, 2});
  rows = build_transpose(b, rows, x_dim - 1, x_dim);
  Value *columns =
      build_regroup(b, build_slice(b, y, y_dim, zero, whole), y_dim, 1, (Sizes){split, 2});
  Value *sum = build_reduction(b, OP_SUM, build(b, OP_MATMUL, VALUES(rows, columns), attrs),
                               INTS(-3), false);
  if (whole != depth) {
    const Expr *rest = expr_sub(cx, depth, whole);
    rows = build_slice(b, x, x_dim, whole, rest);
    columns = build_slice(b, y, y_dim, whole, rest);
    sum = build_binary(b, OP_ADD, sum, build(b, OP_MATMUL, VALUES(rows, columns), attrs));
  }
  return build_cast(b, sum, node_result(node)->type.dtype);
}
