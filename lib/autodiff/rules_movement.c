// Gradients of the ops that only move data. They move it back, in the type that it has.
#include "autodiff/rules.h"
#include "ir/shapes.h"

Value *pass_gradient(const Request *r) { return r->gradient; }

Value *reshape_gradient(const Request *r) {
  return build_reshape(r->b, r->gradient, type_sizes(node_operand(r->node, 0)->type));
}

Value *permute_gradient(const Request *r) {
  Ints dims = r->node->attrs.dims;
  int64_t inverse[MAX_RANK];
  for (int d = 0; d < dims.count; d++)
    inverse[dims.items[d]] = d;
  return build_permute(r->b, r->gradient, (Ints){inverse, dims.count});
}

Value *pad_gradient(const Request *r) {
  Builder *b = r->b;
  Context *cx = b->graph->cx;
  const Attrs *attrs = &r->node->attrs;
  Type type = node_operand(r->node, 0)->type;
  Value *zero = build_real(b, 0), *g = r->gradient;
  if (r->operand == 1) {
    Value *inside = build_zeros(b, type_with_dtype(type, DTYPE_BOOL));
    return build_where(b, build_like(b, r->node, VALUES(inside, build_integer(b, 1))), g, zero);
  }
  const Expr *none = expr_int(cx, 0);
  for (int d = 0; d < type.rank; d++) {
    const Expr *before = attrs->before.items[d], *after = attrs->after.items[d];
    if (expr_at_most(cx, none, before) && expr_at_most(cx, none, after))
      g = build_slice(b, g, d, before, type.sizes[d]);
    else
      g = build_pad(b, g, d, expr_scale(cx, before, -1), expr_scale(cx, after, -1), zero);
  }
  return g;
}

void differentiate_cat(Backward *ad, Node *node) {
  Builder *b = backward_builder(ad);
  int dim = (int)node->attrs.dim;
  Value *g = gradient_of(ad, node_result(node));
  const Expr *start = expr_int(b->graph->cx, 0);
  FOR_EACH (part, node->operands) {
    if (wants_gradient(ad, part))
      add_gradient(ad, part, build_slice(b, g, dim, start, part->type.sizes[dim]));
    start = expr_add(b->graph->cx, start, part->type.sizes[dim]);
  }
}

// ---- Slices and windows ----

void differentiate_slice(Backward *ad, Node *node) {
  Builder *b = backward_builder(ad);
  Context *cx = b->graph->cx;
  const Expr *start = node->attrs.start, *size = node->attrs.size;
  int dim = (int)node->attrs.dim;
  int64_t step = expr_at_most(cx, size, expr_int(cx, 1)) ? 1 : node->attrs.step;
  Value *g = gradient_of(ad, node_result(node));
  if (step < 0) {
    g = build_flip(b, g, dim);
    start = expr_add(cx, start, expr_scale(cx, expr_offset(cx, size, -1), step));
  }
  g = build_spread(b, g, dim, step < 0 ? -step : step);
  add_gradient_slice(ad, node_operand(node, 0), g, dim, start);
}

Value *slice_scatter_gradient(const Request *r) {
  const Attrs *attrs = &r->node->attrs;
  Type source = node_operand(r->node, 1)->type;
  if (r->operand == 0) {
    Value *zeros = build_zeros(r->b, type_with_dtype(source, r->gradient->type.dtype));
    return build_like(r->b, r->node, VALUES(r->gradient, zeros));
  }
  return build(r->b, OP_SLICE, VALUES(r->gradient),
               (Attrs){.dim = attrs->dim,
                       .start = attrs->start,
                       .size = source.sizes[attrs->dim],
                       .step = attrs->step});
}

void differentiate_unfold(Backward *ad, Node *node) {
  Builder *b = backward_builder(ad);
  Context *cx = b->graph->cx;
  const Attrs *attrs = &node->attrs;
  Value *x = node_operand(node, 0);
  int dim = (int)attrs->dim;
  Value *g = build_move_dim(b, gradient_of(ad, node_result(node)), x->type.rank, dim + 1);
  const Expr *windows = g->type.sizes[dim], *step = expr_int(cx, attrs->step);
  if (attrs->spacing == 1 && expr_at_most(cx, attrs->size, step)) {
    // The windows do not overlap, so with the gaps between them they lie end to end.
    g = build_pad(b, g, dim + 1, expr_int(cx, 0), expr_sub(cx, step, attrs->size),
                  build_real(b, 0));
    g = build_regroup(b, g, dim, 2, SIZES(expr_mul(cx, windows, step)));
    add_gradient_slice(ad, x, g, dim, expr_int(cx, 0));
    return;
  }
  Value *starts = build_unsqueeze(b, build_steps(b, windows, 0, attrs->step), 1, 1);
  Value *positions =
      build_binary(b, OP_ADD, starts, build_steps(b, attrs->size, 0, attrs->spacing));
  add_gradient_at(ad, x, g, VALUES(positions), (Attrs){.dim = dim});
}

// ---- Gathers and scatters ----

// Whether `index` counts through `size` along one dimension, which is left in `*from_end`.
static bool counts_through(const Value *index, const Expr *size, int *from_end) {
  const Value *source = index;
  while (value_op(source) == OP_RESHAPE)
    source = node_operand(source->node, 0);
  if (value_op(source) != OP_IOTA || source->node->attrs.size != size)
    return false;
  for (*from_end = 1; *from_end <= index->type.rank; ++*from_end)
    if (index->type.sizes[index->type.rank - *from_end] == size)
      return true;
  return false;
}

// Whether index `chosen` picks one element of each row and the others list the rows in order, as
// when a loss picks each label's score.
static bool picks_from_each_row(Graph *graph, const Node *node, int chosen) {
  Type x = node_operand(node, 0)->type;
  int dim = (int)node->attrs.dim, latest = MAX_RANK + 1;
  for (int i = 0; i < node->operands.count - 1; i++) {
    int from_end = 0;
    if (i == chosen || expr_is(x.sizes[dim + i], 1))
      continue;
    if (!counts_through(node_operand(node, 1 + i), x.sizes[dim + i], &from_end) ||
        from_end >= latest)
      return false;
    latest = from_end;
  }
  return type_elements(graph->cx, splice_sizes(graph->cx, x, dim + chosen, 1, (Sizes){0})) ==
         type_elements(graph->cx, node_result(node)->type);
}

// A comparison with each position fuses with its readers, which a scatter cannot.
static Value *spread_over_rows(Builder *b, const Node *node, int chosen, Value *g) {
  Context *cx = b->graph->cx;
  Type x = node_operand(node, 0)->type;
  int dim = (int)node->attrs.dim, along = dim + chosen;
  int trailing = x.rank - dim - (node->operands.count - 1);
  Value *index = build_cast(b, node_operand(node, 1 + chosen), DTYPE_I64);
  if (node->attrs.wrap) {
    Value *is_negative = build_binary(b, OP_LT, index, build_integer(b, 0));
    Value *wrapped = build_binary(b, OP_ADD, index, build_size(b, x.sizes[along]));
    index = build_where(b, is_negative, wrapped, index);
  }
  Sizes rows = type_sizes(splice_sizes(cx, x, along, 1, SIZES(expr_int(cx, 1))));
  index = build_unsqueeze(b, index, index->type.rank, trailing);
  index = build_reshape(b, build_expand(b, index, type_sizes(g->type)), rows);
  Value *positions = build_unsqueeze(b, build_iota(b, x.sizes[along]), 1, x.rank - along - 1);
  Value *is_picked = build_binary(b, OP_EQ, positions, index);
  g = build_reshape(b, g, rows);
  return build_where(b, is_picked, g, build_real(b, 0));
}

static Values operands_from(const Node *node, int first) {
  return (Values){node->operands.items + first, node->operands.count - first, 0};
}

void differentiate_index(Backward *ad, Node *node) {
  Builder *b = backward_builder(ad);
  Value *x = node_operand(node, 0), *g = gradient_of(ad, node_result(node));
  for (int chosen = 0; chosen < node->operands.count - 1; chosen++)
    if (picks_from_each_row(b->graph, node, chosen)) {
      add_gradient(ad, x, spread_over_rows(b, node, chosen, g));
      return;
    }
  add_gradient_at(ad, x, g, operands_from(node, 1), node->attrs);
}

Value *index_put_gradient(const Request *r) {
  Context *cx = r->b->graph->cx;
  const Node *node = r->node;
  if (r->operand == 0 && node->attrs.accumulate)
    return r->gradient;
  Values operands = {0}, indices = operands_from(node, 2);
  PUSH(cx, operands, r->gradient);
  if (r->operand == 0)
    PUSH(cx, operands, build_real(r->b, 0));
  FOR_EACH (index, indices)
    PUSH(cx, operands, index);
  return build(r->b, r->operand == 0 ? OP_INDEX_PUT : OP_INDEX, operands,
               (Attrs){.dim = node->attrs.dim, .wrap = node->attrs.wrap});
}
