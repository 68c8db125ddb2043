// Rules for ops that only move data: those that move nothing go, and chains become one op.
#include "passes/simplify.h"

static Value *simplify_resize(Builder *b, const Node *node) {
  Value *x = node_operand(node, 0);
  if (same_sizes(x->type, node_result(node)->type))
    return x;
  return value_op(x) == node->op ? build_like(b, node, VALUES(node_operand(x->node, 0))) : NULL;
}

static bool is_permutation(const Value *x) {
  return value_op(x) == OP_PERMUTE || value_op(x) == OP_TRANSPOSE;
}

// The dimension of a permutation's operand that becomes `dim`.
static int64_t source_dim(const Node *node, int64_t dim) {
  const Attrs *attrs = &node->attrs;
  if (node->op == OP_PERMUTE)
    return attrs->dims.items[dim];
  return dim == attrs->dim0 || dim == attrs->dim1 ? attrs->dim0 + attrs->dim1 - dim : dim;
}

static Value *simplify_permutation(Builder *b, const Node *node) {
  Value *x = node_operand(node, 0);
  int64_t dims[MAX_RANK];
  bool is_identity = true;
  for (int d = 0; d < x->type.rank; d++) {
    is_identity &= source_dim(node, d) == d;
    dims[d] = is_permutation(x) ? source_dim(x->node, source_dim(node, d)) : d;
  }
  if (is_identity)
    return x;
  return is_permutation(x) ? build_permute(b, node_operand(x->node, 0), (Ints){dims, x->type.rank})
                           : NULL;
}

static Value *simplify_slice(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Value *x = node_operand(node, 0);
  Attrs attrs = node->attrs;
  if (expr_is(attrs.start, 0) && attrs.step == 1 && attrs.size == x->type.sizes[attrs.dim])
    return x;
  if (value_op(x) != OP_SLICE || x->node->attrs.dim != attrs.dim)
    return NULL;
  // An empty slice may start and step anywhere, so the products could overflow.
  const Attrs *inner = &x->node->attrs;
  if (expr_is(attrs.size, 0) || __builtin_mul_overflow(attrs.step, inner->step, &attrs.step))
    return NULL;
  attrs.start = expr_add(cx, inner->start, expr_scale(cx, attrs.start, inner->step));
  return build(b, OP_SLICE, VALUES(node_operand(x->node, 0)), attrs);
}

static Value *simplify_pad(const Node *node) {
  for (int d = 0; d < node->attrs.before.count; d++)
    if (!expr_is(node->attrs.before.items[d], 0) || !expr_is(node->attrs.after.items[d], 0))
      return NULL;
  return node_operand(node, 0);
}

static Value *simplify_cat(Builder *b, const Node *node) {
  Values parts = {0};
  FOR_EACH (operand, node->operands)
    if (!expr_is(operand->type.sizes[node->attrs.dim], 0))
      PUSH(b->graph->cx, parts, operand);
  if (parts.count == 1)
    return parts.items[0];
  return parts.count && parts.count < node->operands.count ? build_like(b, node, parts) : NULL;
}

// table[arange(n)] is table[:n], which each call checks as it would have checked the indices.
static Value *simplify_gather(Builder *b, const Node *node, int64_t dim) {
  Context *cx = b->graph->cx;
  Value *table = node_operand(node, 0);
  const Value *positions = node_operand(node, 1);
  if (value_op(positions) == OP_RESHAPE)
    positions = node_operand(positions->node, 0);
  if (node->operands.count != 2 || value_op(positions) != OP_IOTA)
    return NULL;
  const Expr *count = positions->node->attrs.size;
  if (expr_at_most(cx, expr_offset(cx, table->type.sizes[dim], 1), count))
    return NULL;
  const char *op = node->origin.op ? node->origin.op : node_info(node)->name;
  require_at_most(b->graph, node, count, table->type.sizes[dim],
                  format_string(cx, "has an index that is out of range in '%s'", op));
  Value *rows = build(b, OP_SLICE, VALUES(table), (Attrs){.dim = dim, .size = count, .step = 1});
  return build_reshape(b, rows, type_sizes(node_result(node)->type));
}

Value *simplify_movement(Builder *b, const Node *node) {
  switch (node->op) {
  case OP_RESHAPE:
  case OP_EXPAND: return simplify_resize(b, node);
  case OP_PERMUTE:
  case OP_TRANSPOSE: return simplify_permutation(b, node);
  case OP_SLICE: return simplify_slice(b, node);
  case OP_PAD: return simplify_pad(node);
  case OP_CAT: return simplify_cat(b, node);
  case OP_INDEX: return simplify_gather(b, node, node->attrs.dim);
  case OP_EMBEDDING: return simplify_gather(b, node, 0);
  case OP_CONTIGUOUS:
    return value_op(node_operand(node, 0)) == OP_CONTIGUOUS ? node_operand(node, 0) : NULL;
  default: return NULL;
  }
}
