#include "ir/builder.h"

#include "ir/infer.h"
#include "ir/shapes.h"

Node *build_node(Builder *b, Op op, Values operands, const Attrs *attrs) {
  Context *cx = b->graph->cx;
  Node *node = NEW(cx, Node);
  *node = (Node){.op = op, .attrs = attrs_copy(cx, attrs), .origin = b->origin};
  node->operands = (Values){COPY_ARRAY(cx, Value *, operands.items, operands.count), operands.count,
                            operands.count};
  PUSH(cx, b->block->nodes, node);
  return node;
}

Value *build(Builder *b, Op op, Values operands, Attrs attrs) {
  Node *node = build_node(b, op, operands, &attrs);
  PUSH(b->graph->cx, node->results, value_create(b->graph, infer_type(b->graph, node), node));
  return node_result(node);
}

Value *build_like(Builder *b, const Node *node, Values operands) {
  return build(b, node->op, operands, node->attrs);
}

// ---- Rewriting ----

Nodes block_take_nodes(Block *block) {
  Nodes nodes = block->nodes;
  block->nodes = (Nodes){0};
  return nodes;
}

void block_reserve_nodes(Context *cx, Block *block, int count) {
  block->nodes = (Nodes){NEW_ARRAY(cx, Node *, count), 0, count};
}

void resolve_values(Values *values) {
  for (int i = 0; i < values->count; i++)
    values->items[i] = value_resolve(values->items[i]);
}

void replace_values(Values old, Values replacements) {
  for (int i = 0; i < old.count; i++)
    old.items[i]->replacement = replacements.items[i];
}

void rewrite_block(Graph *graph, Block *block, NodeRewrite rewrite, void *data) {
  Nodes nodes = block_take_nodes(block);
  block_reserve_nodes(graph->cx, block, nodes.count);
  FOR_EACH (node, nodes) {
    resolve_values(&node->operands);
    graph->cx->where = node->origin.location;
    Value *value = rewrite(&(Builder){graph, block, node->origin}, node, data);
    if (value && value != node_result(node))
      node_result(node)->replacement = value;
    else
      PUSH(graph->cx, block->nodes, node);
  }
  resolve_values(&block->yields);
}

Value *decompose_node(Builder *b, const Node *node) {
  Type type = node_result(node)->type;
  Value *value = node_info(node)->decompose(b, node);
  if (type.is_number && !value->type.is_number)
    return build_unary(b, OP_ITEM, value);
  if (value->type.is_number && !type.is_number)
    return build_cast(b, value, type.dtype);
  // Sizes that are only required to be equal may have come out under another name.
  value = type.is_number ? value : build_reshape(b, value, type_sizes(type));
  return value->type.dtype == type.dtype ? value : build_cast(b, value, type.dtype);
}

// ---- Arithmetic ----

Value *build_unary(Builder *b, Op op, Value *x) { return build(b, op, VALUES(x), (Attrs){0}); }

Value *build_binary(Builder *b, Op op, Value *x, Value *y) {
  return build(b, op, VALUES(x, y), (Attrs){0});
}

Value *build_where(Builder *b, Value *condition, Value *x, Value *y) {
  return build(b, OP_WHERE, VALUES(condition, x, y), (Attrs){0});
}

Value *build_number(Builder *b, DType dtype, Number value) {
  if (dtype != DTYPE_BOOL)
    dtype = dtype_is_float(dtype) ? DTYPE_F64 : DTYPE_I64;
  return build(b, OP_CONSTANT, (Values){0}, (Attrs){.dtype = dtype, .value = value});
}

Value *build_real(Builder *b, double value) {
  return build_number(b, DTYPE_F64, (Number){.real = value});
}

Value *build_integer(Builder *b, int64_t value) {
  return build_number(b, DTYPE_I64, (Number){.integer = value});
}

Value *build_size(Builder *b, const Expr *size) {
  if (expr_is_constant(size))
    return build_integer(b, expr_constant_term(size));
  return build(b, OP_SIZE, (Values){0}, (Attrs){.size = size});
}

Value *build_iota(Builder *b, const Expr *size) {
  return build(b, OP_IOTA, (Values){0}, (Attrs){.size = size});
}

Value *build_steps(Builder *b, const Expr *count, int64_t first, int64_t step) {
  Value *positions = build_iota(b, count);
  Value *scaled = build_binary(b, OP_MUL, positions, build_integer(b, step));
  return build_binary(b, OP_ADD, scaled, build_integer(b, first));
}

Value *build_zeros(Builder *b, Type type) {
  return build_expand(b, build_cast(b, build_integer(b, 0), type.dtype), type_sizes(type));
}

Value *build_reduction(Builder *b, Op op, Value *x, Ints dims, bool keepdim) {
  return build(b, op, VALUES(x), (Attrs){.dims = dims, .keepdim = keepdim});
}

Value *build_cast(Builder *b, Value *x, DType dtype) {
  if (x->type.dtype == dtype && !x->type.is_number)
    return x;
  return build(b, OP_CAST, VALUES(x), (Attrs){.dtype = dtype, .inserted = true});
}

Value *build_widen(Builder *b, Value *x) {
  return dtype_is_low(x->type.dtype) ? build_cast(b, x, DTYPE_F32) : x;
}

// ---- Data movement ----

static Value *build_resize(Builder *b, Op op, Value *x, Sizes shape) {
  if (!x->type.is_number && same_sizes(x->type, (Type){.rank = shape.count, .sizes = shape.items}))
    return x;
  return build(b, op, VALUES(x), (Attrs){.shape = shape});
}

Value *build_reshape(Builder *b, Value *x, Sizes shape) {
  return build_resize(b, OP_RESHAPE, x, shape);
}

Value *build_expand(Builder *b, Value *x, Sizes shape) {
  return build_resize(b, OP_EXPAND, x, shape);
}

Value *build_permute(Builder *b, Value *x, Ints dims) {
  for (int d = 0; d < dims.count; d++)
    if (dims.items[d] != d)
      return build(b, OP_PERMUTE, VALUES(x), (Attrs){.dims = dims});
  return x;
}

Value *build_transpose(Builder *b, Value *x, int dim0, int dim1) {
  int64_t dims[MAX_RANK];
  for (int d = 0; d < x->type.rank; d++)
    dims[d] = d;
  dims[dim0] = dim1;
  dims[dim1] = dim0;
  return build_permute(b, x, (Ints){dims, x->type.rank});
}

Value *build_move_dim(Builder *b, Value *x, int from, int to) {
  int64_t dims[MAX_RANK];
  for (int d = 0, next = 0; d < x->type.rank; d++) {
    next += d != to && next == from;
    dims[d] = d == to ? from : next++;
  }
  return build_permute(b, x, (Ints){dims, x->type.rank});
}

Value *build_regroup(Builder *b, Value *x, int dim, int count, Sizes sizes) {
  return build_reshape(b, x, type_sizes(splice_sizes(b->graph->cx, x->type, dim, count, sizes)));
}

Value *build_unsqueeze(Builder *b, Value *x, int dim, int count) {
  const Expr *ones[MAX_RANK];
  for (int i = 0; i < count; i++)
    ones[i] = expr_int(b->graph->cx, 1);
  return build_regroup(b, x, dim, 0, (Sizes){ones, count});
}

Value *build_slice(Builder *b, Value *x, int dim, const Expr *start, const Expr *size) {
  if (expr_is(start, 0) && size == x->type.sizes[dim])
    return x;
  return build(b, OP_SLICE, VALUES(x),
               (Attrs){.dim = dim, .start = start, .size = size, .step = 1});
}

Value *build_flip(Builder *b, Value *x, int dim) {
  const Expr *size = x->type.sizes[dim], *last = expr_offset(b->graph->cx, size, -1);
  if (expr_is(size, 1))
    return x;
  return build(b, OP_SLICE, VALUES(x),
               (Attrs){.dim = dim, .start = last, .size = size, .step = -1});
}

Value *build_spread(Builder *b, Value *x, int dim, int64_t step) {
  Context *cx = b->graph->cx;
  if (step == 1)
    return x;
  const Expr *size = expr_scale(cx, x->type.sizes[dim], step);
  x = build_unsqueeze(b, x, dim + 1, 1);
  x = build_pad(b, x, dim + 1, expr_int(cx, 0), expr_int(cx, step - 1), build_integer(b, 0));
  return build_regroup(b, x, dim, 2, SIZES(size));
}

Value *build_pad(Builder *b, Value *x, int dim, const Expr *before, const Expr *after,
                 Value *fill) {
  if (expr_is(before, 0) && expr_is(after, 0))
    return x;
  const Expr *befores[MAX_RANK], *afters[MAX_RANK];
  for (int d = 0; d < x->type.rank; d++) {
    befores[d] = d == dim ? before : expr_int(b->graph->cx, 0);
    afters[d] = d == dim ? after : befores[d];
  }
  return build(b, OP_PAD, VALUES(x, fill),
               (Attrs){.before = {befores, x->type.rank}, .after = {afters, x->type.rank}});
}

Ints dim_range(Context *cx, int first, int end) {
  int64_t *dims = NEW_ARRAY(cx, int64_t, end - first);
  for (int d = first; d < end; d++)
    dims[d - first] = d;
  return (Ints){dims, end - first};
}
