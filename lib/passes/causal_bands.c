// Cuts long causal attention into bands of queries, each over only the keys that it can see. Four
// bands leave 63% of the work. It runs before autodiff, so the backward has the same bands.
#include "passes/passes.h"

#include <math.h>

enum { QUERY, KEY, VALUE, MASK, KEPT };

// Each band is compiled apart, and a block of a chain has 96 rows at most.
enum { MIN_BAND_ROWS = 256, MIN_BANDS = 3, MAX_BANDS = 6, ROW_ALIGNMENT = 96 };

static const Expr *length_of(const Value *x) { return x->type.sizes[x->type.rank - 2]; }

// Along the dimension that is `from_end`, unless `x` is broadcast there.
static Value *cut(Builder *b, Value *x, int from_end, const Expr *first, const Expr *end) {
  int dim = x->type.rank - from_end;
  if (dim < 0 || expr_is(x->type.sizes[dim], 1))
    return x;
  return build_slice(b, x, dim, first, expr_sub(b->graph->cx, end, first));
}

static Value *build_band(Builder *b, const Node *node, const Expr *first, const Expr *end) {
  Context *cx = b->graph->cx;
  const Expr *zero = expr_int(cx, 0);
  Values operands = {0};
  for (int i = 0; i < node->operands.count; i++) {
    Value *x = cut(b, node_operand(node, i), 2, i == KEY || i == VALUE ? zero : first, end);
    PUSH(cx, operands, i < MASK ? x : cut(b, x, 1, zero, end));
  }
  Value *positions = build_iota(b, end);
  Value *queries = build_slice(b, positions, 0, first, expr_sub(cx, end, first));
  Value *is_seen = build_binary(b, OP_LE, positions, build_unsqueeze(b, queries, 1, 1));
  if (operands.count <= MASK)
    PUSH(cx, operands, is_seen);
  else if (operands.items[MASK]->type.dtype == DTYPE_BOOL)
    operands.items[MASK] = build_binary(b, OP_BITWISE_AND, is_seen, operands.items[MASK]);
  else
    operands.items[MASK] = build_where(b, is_seen, operands.items[MASK], build_real(b, -INFINITY));
  return build(b, OP_ATTENTION, operands, (Attrs){.scale = node->attrs.scale});
}

static Value *cut_into_bands(Builder *b, Node *node, void *data) {
  (void)data;
  Context *cx = b->graph->cx;
  if (node->op != OP_ATTENTION || !node->attrs.is_causal)
    return NULL;
  const Expr *length = length_of(node_operand(node, QUERY)), *first = expr_int(cx, 0);
  int count = (int)fmin(length->estimate / MIN_BAND_ROWS, MAX_BANDS);
  if (count < MIN_BANDS || length != length_of(node_operand(node, KEY)))
    return NULL;
  Values bands = {0};
  for (int band = 1; band <= count; band++) {
    const Expr *end = expr_part_end(cx, length, band, count, ROW_ALIGNMENT);
    PUSH(cx, bands, build_band(b, node, first, end));
    first = end;
  }
  return build(b, OP_CAT, bands, (Attrs){.dim = node_result(node)->type.rank - 2});
}

void pass_causal_bands(Graph *graph) {
  if (graph->options->target == TARGET_CPU)
    rewrite_block(graph, &graph->body, cut_into_bands, NULL);
}
