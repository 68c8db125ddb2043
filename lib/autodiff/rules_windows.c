// Gradients of convolution and pooling.
//
// Pooling gathers: each input looks at the few windows that could hold it. So there is no scatter,
// and the gradient fuses like any other op.
#include "autodiff/rules.h"
#include "ir/decompositions.h"
#include "ir/shapes.h"

// A convolution and its transpose are each the other's gradient.
Value *convolution_gradient(const Request *r) {
  const Node *node = r->node;
  if (r->operand == 2)
    return build_move_dim(r->b, r->gradient, 1, r->gradient->type.rank - 1);
  Value *other = node_operand(node, 1 - r->operand);
  Value *g = build_cast(r->b, r->gradient, other->type.dtype);
  bool is_transposed = node->op == OP_CONVOLUTION_INPUT_GRADIENT;
  Attrs attrs = {.stride = node->attrs.stride,
                 .padding = node->attrs.padding,
                 .dilation = node->attrs.dilation,
                 .groups = node->attrs.groups};
  if (is_transposed && r->operand == 0)
    return build(r->b, OP_CONVOLUTION, VALUES(g, other), attrs);
  attrs.shape = type_sizes(node_operand(node, r->operand)->type);
  attrs.dtype = r->dtype == g->type.dtype ? DTYPE_NONE : r->dtype;
  return build(r->b,
               r->operand == 0 ? OP_CONVOLUTION_INPUT_GRADIENT : OP_CONVOLUTION_WEIGHT_GRADIENT,
               is_transposed ? VALUES(other, g) : VALUES(g, other), attrs);
}

// ---- Pooling ----

// Along one dimension, input `block * stride + phase` can lie in the `count` windows from
// `block - earlier` on. In the t-th it is at place `phase + (count - 1 - t) * stride`, where the
// places are numbered so that the window's first tap is at `first_tap`.
typedef struct {
  int64_t stride, earlier, count, first_tap;
} Reach;

static Reach reach_of(const Node *node, int i) {
  int64_t stride = node->attrs.stride.items[i], padding = node->attrs.padding.items[i];
  int64_t last_tap = (node->attrs.kernel_size.items[i] - 1) * window_dilation(node, i);
  int64_t earlier = last_tap > padding ? (last_tap - padding) / stride : 0;
  int64_t later = (padding + stride - 1) / stride;
  return (Reach){stride, earlier, earlier + 1 + later, later * stride - padding};
}

static int spatial_rank(const Node *node) { return node->attrs.kernel_size.count; }

// From a value like the result to (leading..., block, phase, block, phase..., window...).
static Value *windows_of_inputs(Builder *b, const Node *node, Value *y) {
  Context *cx = b->graph->cx;
  Type x = node_operand(node, 0)->type;
  int first = x.rank - spatial_rank(node);
  for (int i = 0, dim = first; i < spatial_rank(node); i++, dim += 2) {
    Reach reach = reach_of(node, i);
    const Expr *blocks = expr_ceil_div(cx, x.sizes[first + i], reach.stride);
    const Expr *end = expr_offset(cx, blocks, reach.count - 1 - reach.earlier);
    y = build_pad(b, y, dim, expr_int(cx, reach.earlier), expr_sub(cx, end, y->type.sizes[dim]),
                  build_integer(b, 0));
    y = build(b, OP_UNFOLD, VALUES(y),
              (Attrs){.dim = dim, .size = expr_int(cx, reach.count), .step = 1, .spacing = 1});
    y = build_unsqueeze(b, y, dim + 1, 1);
    Type phases = splice_sizes(cx, y->type, dim + 1, 1, SIZES(expr_int(cx, reach.stride)));
    y = build_expand(b, y, type_sizes(phases));
  }
  return y;
}

// The place of each input in each of its windows, along spatial dimension `i`.
static Value *places_of_inputs(Builder *b, const Node *node, int i) {
  Context *cx = b->graph->cx;
  Reach reach = reach_of(node, i);
  int after = spatial_rank(node) - 1 - i;
  Value *phases = build_iota(b, expr_int(cx, reach.stride));
  phases = build_unsqueeze(b, phases, 1, 2 * after + spatial_rank(node));
  Value *shifts =
      build_steps(b, expr_int(cx, reach.count), (reach.count - 1) * reach.stride, -reach.stride);
  return build_binary(b, OP_ADD, phases, build_unsqueeze(b, shifts, 1, after));
}

// Gives each input the sum of `g` over those of its windows that `counts` marks.
static Value *sum_over_windows(Builder *b, const Node *node, Value *g, Value *counts) {
  Context *cx = b->graph->cx;
  Type x = node_operand(node, 0)->type;
  Value *terms = build_widen(b, windows_of_inputs(b, node, g));
  terms = build_where(b, counts, terms, build_real(b, 0));
  int rank = terms->type.rank;
  Value *sums =
      build_reduction(b, OP_SUM, terms, dim_range(cx, rank - spatial_rank(node), rank), false);
  sums = build_cast(b, sums, x.dtype);
  for (int dim = x.rank - spatial_rank(node); dim < x.rank; dim++) {
    sums = build_regroup(b, sums, dim, 2, SIZES(expr_product(cx, sums->type.sizes + dim, 2)));
    sums = build_slice(b, sums, dim, expr_int(cx, 0), x.sizes[dim]);
  }
  return sums;
}

// Numbers the places of a window in row-major order, one dimension at a time.
static Value *append_place(Builder *b, Value *number, Reach reach, Value *place) {
  Value *shifted = build_binary(b, OP_MUL, number, build_integer(b, reach.count * reach.stride));
  return build_binary(b, OP_ADD, shifted, place);
}

// The taps of each window that hold its maximum.
static Value *find_maxima(Builder *b, const Node *node) {
  Value *x = node_operand(node, 0), *y = node_result(node), *none = build_integer(b, 0);
  Value *taps = build_pool_windows(b, node, x, none, none);
  y = build_unsqueeze(b, y, y->type.rank, spatial_rank(node));
  Value *is_equal = build_binary(b, OP_EQ, taps, y);
  Value *is_maximum = build_binary(b, OP_BITWISE_OR, is_equal, build_binary(b, OP_NE, taps, taps));
  Sizes spatial = {x->type.sizes + x->type.rank - spatial_rank(node), spatial_rank(node)};
  Value *inside = build_expand(b, build_number(b, DTYPE_BOOL, (Number){.integer = 1}), spatial);
  return build_binary(b, OP_BITWISE_AND, is_maximum,
                      build_pool_windows(b, node, inside, none, none));
}

// Only the first maximum of a window has a gradient. Its place is one byte for each result, which
// is all that need be saved.
Value *max_pool_gradient(const Request *r) {
  Builder *b = r->b;
  Context *cx = b->graph->cx;
  const Node *node = r->node;
  int count = spatial_rank(node), rank = node_result(node)->type.rank;
  Value *of_taps = build_integer(b, 0), *of_inputs = of_taps;
  double places = 1;
  for (int i = 0; i < count; i++) {
    Reach reach = reach_of(node, i);
    Value *taps = build_steps(b, expr_int(cx, node->attrs.kernel_size.items[i]), reach.first_tap,
                              window_dilation(node, i));
    of_taps = append_place(b, of_taps, reach, build_unsqueeze(b, taps, 1, count - 1 - i));
    of_inputs = append_place(b, of_inputs, reach, places_of_inputs(b, node, i));
    places *= (double)(reach.count * reach.stride);
  }
  DType dtype = places <= UINT8_MAX ? DTYPE_U8 : DTYPE_I64;
  of_taps = build_cast(b, of_taps, dtype);
  Value *is_maximum = find_maxima(b, node);
  Value *candidates =
      build_where(b, is_maximum, of_taps, build_number(b, dtype, op_identity(OP_MINIMUM, dtype)));
  Value *chosen = build_reduction(b, OP_AMIN, candidates, dim_range(cx, rank, rank + count), false);
  chosen = windows_of_inputs(b, node, chosen);
  return sum_over_windows(b, node, r->gradient,
                          build_binary(b, OP_EQ, chosen, build_cast(b, of_inputs, dtype)));
}

Value *avg_pool_gradient(const Request *r) {
  Builder *b = r->b;
  const Node *node = r->node;
  Value *g = build_widen(b, r->gradient);
  g = build_binary(b, OP_DIV, g, build_pool_divisor(b, node));
  Value *inside = build_number(b, DTYPE_BOOL, (Number){.integer = 1});
  for (int i = 0; i < spatial_rank(node); i++) {
    Value *places = places_of_inputs(b, node, i);
    int64_t first = reach_of(node, i).first_tap, end = first + node->attrs.kernel_size.items[i];
    inside = build_binary(b, OP_BITWISE_AND, inside,
                          build_binary(b, OP_GE, places, build_integer(b, first)));
    inside = build_binary(b, OP_BITWISE_AND, inside,
                          build_binary(b, OP_LT, places, build_integer(b, end)));
  }
  return sum_over_windows(b, node, g, inside);
}
