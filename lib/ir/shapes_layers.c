// Shape rules for contractions, pooling and norms.
#include "ir/shapes.h"

#include "ir/builder.h"

#include <inttypes.h>

enum { MAX_SPATIAL_DIMS = 3 };

static const Expr *last_size(Type type, int from_end) { return type.sizes[type.rank - from_end]; }

static Type batch_of(Type type) {
  type.rank = type.rank > 2 ? type.rank - 2 : 0;
  return type;
}

static Type append_size(Context *cx, Type type, const Expr *size) {
  return splice_sizes(cx, type, type.rank, 0, SIZES(size));
}

static void require_depth(Graph *graph, const Node *node, const Expr *a, const Expr *b) {
  require_equal(graph, node, a, b, "contracts dimensions that differ");
}

static Type product_type(Graph *graph, const Node *node, int first) {
  Type a = operand_of_rank(graph, node, first, 1), b = operand_of_rank(graph, node, first + 1, 1);
  int rank = node->op == OP_BMM ? 3 : 2;
  if (node->op != OP_MATMUL && (a.rank != rank || b.rank != rank))
    node_fail(graph, node, "needs operands of rank %d, not %d and %d", rank, a.rank, b.rank);
  require_depth(graph, node, last_size(a, 1), last_size(b, b.rank > 1 ? 2 : 1));
  Type type = broadcast_types(graph, node, batch_of(a), batch_of(b));
  if (a.rank > 1)
    type = append_size(graph->cx, type, last_size(a, 2));
  return b.rank > 1 ? append_size(graph->cx, type, last_size(b, 1)) : type;
}

Type shape_of_matmul(Graph *graph, Node *node) {
  if (node->attrs.precision)
    options_set(graph->cx, &(Options){0}, "matmul_precision", node->attrs.precision);
  return product_type(graph, node, 0);
}

Type shape_of_addmm(Graph *graph, Node *node) {
  Type type = product_type(graph, node, 1);
  require_broadcast(graph, node, node_operand(node, 0)->type, type);
  return type;
}

Type shape_of_linear(Graph *graph, Node *node) {
  Type x = operand_of_rank(graph, node, 0, 1), weight = operand_of_rank(graph, node, 1, 1);
  if (weight.rank > 2)
    node_fail(graph, node, "needs a weight of rank 1 or 2, not %d", weight.rank);
  require_depth(graph, node, last_size(x, 1), last_size(weight, 1));
  Type type = splice_sizes(graph->cx, x, x.rank - 1, 1, (Sizes){weight.sizes, weight.rank - 1});
  if (node->operands.count > 2)
    require_broadcast(graph, node, node_operand(node, 2)->type, type);
  return type;
}

// Keys and values with fewer heads serve several heads of the query each.
static Type batch_with_query_heads(Graph *graph, const Node *node, Type query, Type other) {
  Type batch = batch_of(other);
  if (query.rank < 3 || other.rank < 3)
    return batch;
  const Expr *heads = last_size(query, 3), *fewer = last_size(other, 3);
  if (expr_is(heads, 1) || expr_is(fewer, 1) || expr_is(fewer, 0) || heads == fewer)
    return batch;
  require_equal(graph, node, expr_mul(graph->cx, expr_div(graph->cx, heads, fewer), fewer), heads,
                "needs the query's heads to be a multiple of the key's and the value's");
  return splice_sizes(graph->cx, batch, batch.rank - 1, 1, SIZES(heads));
}

Type shape_of_attention(Graph *graph, Node *node) {
  Context *cx = graph->cx;
  Type query = operand_of_rank(graph, node, 0, 2), key = operand_of_rank(graph, node, 1, 2);
  Type value = operand_of_rank(graph, node, 2, 2);
  require_depth(graph, node, last_size(query, 1), last_size(key, 1));
  require_depth(graph, node, last_size(key, 2), last_size(value, 2));
  Type type = broadcast_types(graph, node, batch_of(query),
                              batch_with_query_heads(graph, node, query, key));
  type = broadcast_types(graph, node, type, batch_with_query_heads(graph, node, query, value));
  type = append_size(cx, type, last_size(query, 2));
  for (int i = 3; i < node->operands.count; i++)
    require_broadcast(graph, node, node_operand(node, i)->type,
                      append_size(cx, type, last_size(key, 2)));
  if (node->operands.count > 4 && node_operand(node, 4)->type.dtype != DTYPE_BOOL)
    node_fail(graph, node, "needs i1 for the weights to keep, not %s",
              dtype_name(node_operand(node, 4)->type.dtype));
  return append_size(cx, type, last_size(value, 1));
}

// Gives an attribute one entry for each spatial dimension, none of them below `least`.
static void fill_spatial(const Graph *graph, Node *node, Attr attr, int count, int64_t least) {
  Ints *given = attr_field(&node->attrs, attr);
  if (given->count > 1 && given->count != count)
    node_fail(graph, node, "needs %d entries in '%s'", count, attr_table[attr].name);
  int64_t *filled = NEW_ARRAY(graph->cx, int64_t, count);
  for (int i = 0; i < count; i++) {
    filled[i] = given->count ? given->items[given->count > 1 ? i : 0] : least;
    if (filled[i] < least || filled[i] > INT32_MAX)
      node_fail(graph, node, "cannot have %" PRId64 " in '%s'", filled[i], attr_table[attr].name);
  }
  *given = (Ints){filled, count};
}

static void require_spatial_dims(const Graph *graph, const Node *node, int count) {
  if (count < 1 || count > MAX_SPATIAL_DIMS)
    node_fail(graph, node, "needs 1 to %d spatial dimensions, not %d", MAX_SPATIAL_DIMS, count);
}

static Type convolved_type(Graph *graph, Node *node, Type x, Type weight, int rank) {
  Context *cx = graph->cx;
  const Attrs *attrs = &node->attrs;
  if (x.rank != rank || weight.rank != rank)
    node_fail(graph, node, "needs operands of rank %d, not %d and %d", rank, x.rank, weight.rank);
  require_spatial_dims(graph, node, rank - 2);
  fill_spatial(graph, node, ATTR_STRIDE, rank - 2, 1);
  fill_spatial(graph, node, ATTR_PADDING, rank - 2, 0);
  fill_spatial(graph, node, ATTR_DILATION, rank - 2, 1);
  if (attrs->groups < 1)
    node_fail(graph, node, "needs at least one group");
  require_equal(graph, node, x.sizes[1], expr_scale(cx, weight.sizes[1], attrs->groups),
                "has other input channels than its weight");
  require_equal(graph, node, expr_mod(cx, weight.sizes[0], expr_int(cx, attrs->groups)),
                expr_int(cx, 0), "has output channels left over from its groups");

  Type type = splice_sizes(cx, x, 1, 1, SIZES(weight.sizes[0]));
  for (int d = 2; d < rank; d++)
    type.sizes[d] =
        window_count(graph, node, expr_offset(cx, x.sizes[d], 2 * attrs->padding.items[d - 2]),
                     weight.sizes[d], attrs->stride.items[d - 2], attrs->dilation.items[d - 2]);
  return type;
}

static Type checked_against_bias(Graph *graph, const Node *node, Type result) {
  if (node->operands.count > 2)
    require_broadcast(graph, node, node_operand(node, 2)->type,
                      tensor_type(graph->cx, DTYPE_NONE, result.sizes + 1, 1));
  return result;
}

Type shape_of_convolution(Graph *graph, Node *node) {
  Type x = operand_of_rank(graph, node, 0, 3);
  int rank = node->op == OP_CONVOLUTION ? x.rank : 3 + (int)node->op - OP_CONV1D;
  return checked_against_bias(graph, node,
                              convolved_type(graph, node, x, node_operand(node, 1)->type, rank));
}

Type shape_of_convolution_gradient(Graph *graph, Node *node) {
  Type gradient = operand_of_rank(graph, node, 0, 3), other = node_operand(node, 1)->type;
  Type type = written_shape(graph, node);
  bool is_of_input = node->op == OP_CONVOLUTION_INPUT_GRADIENT;
  Type result = convolved_type(graph, node, is_of_input ? type : other, is_of_input ? other : type,
                               gradient.rank);
  for (int d = 0; d < result.rank; d++)
    require_equal(graph, node, gradient.sizes[d], result.sizes[d],
                  "has a gradient of another size than the convolution gives");
  return checked_against_bias(graph, node, type);
}

Type shape_of_pool(Graph *graph, Node *node) {
  Context *cx = graph->cx;
  Attrs *attrs = &node->attrs;
  int count = attrs->kernel_size.count;
  require_spatial_dims(graph, node, count);
  if (!attrs->stride.count)
    attrs->stride = attrs->kernel_size;
  fill_spatial(graph, node, ATTR_KERNEL_SIZE, count, 1);
  fill_spatial(graph, node, ATTR_STRIDE, count, 1);
  fill_spatial(graph, node, ATTR_PADDING, count, 0);
  if (node->op == OP_MAX_POOL)
    fill_spatial(graph, node, ATTR_DILATION, count, 1);

  Type x = operand_of_rank(graph, node, 0, count);
  Type type = tensor_type(cx, x.dtype, x.sizes, x.rank);
  for (int i = 0; i < count; i++) {
    const Expr **size = &type.sizes[x.rank - count + i];
    int64_t stride = attrs->stride.items[i], padding = attrs->padding.items[i];
    const Expr *length = expr_offset(cx, *size, 2 * padding + (attrs->ceil_mode ? stride - 1 : 0));
    const Expr *windows =
        window_count(graph, node, length, expr_int(cx, attrs->kernel_size.items[i]), stride,
                     attrs->dilation.count ? attrs->dilation.items[i] : 1);
    // No window may start in the padding at the end.
    const Expr *starts = expr_ceil_div(cx, expr_offset(cx, *size, padding), stride);
    *size = attrs->ceil_mode ? expr_min(cx, windows, starts) : windows;
  }
  return type;
}

static void require_parameters(Graph *graph, const Node *node, const Expr *const *sizes, int rank) {
  for (int i = 1; i < node->operands.count; i++)
    require_broadcast(graph, node, node_operand(node, i)->type,
                      tensor_type(graph->cx, DTYPE_NONE, sizes, rank));
}

Type shape_of_layer_norm(Graph *graph, Node *node) {
  Type x = shape_along_dim(graph, node);
  require_parameters(graph, node, x.sizes + node->attrs.dim, x.rank - (int)node->attrs.dim);
  return x;
}

Type shape_of_channel_norm(Graph *graph, Node *node) {
  Context *cx = graph->cx;
  Type x = operand_of_rank(graph, node, 0, 2);
  require_parameters(graph, node, x.sizes + 1, 1);
  if (node->op == OP_GROUP_NORM) {
    if (node->attrs.groups < 1)
      node_fail(graph, node, "needs at least one group");
    require_equal(graph, node, expr_mod(cx, x.sizes[1], expr_int(cx, node->attrs.groups)),
                  expr_int(cx, 0), "has channels left over from its groups");
  }
  return x;
}
