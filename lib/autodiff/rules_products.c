// Gradients of matmul, linear layers and attention. Each product reads operands of the forward's
// type and gives its result in the type of the gradient.
#include "autodiff/autodiff.h"
#include "autodiff/rules.h"
#include "ir/decompositions.h"
#include "ir/shapes.h"
#include "passes/libraries.h"

static Value *transposed(Builder *b, Value *x) {
  return build_transpose(b, x, x->type.rank - 2, x->type.rank - 1);
}

// Merges batch dimension `dim` of a matrix into the one that is `from_end`.
static Value *fold_batch(Builder *b, Value *x, int dim, const Expr *size, int from_end) {
  Context *cx = b->graph->cx;
  x = build_expand(b, x, type_sizes(splice_sizes(cx, x->type, dim, 1, SIZES(size))));
  int before = x->type.rank - from_end - 1;
  x = build_move_dim(b, x, dim, before);
  return build_regroup(b, x, before, 2, SIZES(expr_mul(cx, size, x->type.sizes[before + 1])));
}

// left @ right, summed over the batches that `target` lacks. They join the contracted dimension, so
// a weight's gradient is one matmul.
static Value *product_for(Builder *b, Type target, Value *left, Value *right) {
  int rank = left->type.rank > right->type.rank ? left->type.rank : right->type.rank;
  left = build_unsqueeze(b, left, 0, rank - left->type.rank);
  right = build_unsqueeze(b, right, 0, rank - right->type.rank);
  for (int d = rank - 3; d >= 0; d--) {
    int own = d + target.rank - rank;
    if (own >= 0 && !expr_is(target.sizes[own], 1))
      continue;
    const Expr *size = (expr_is(left->type.sizes[d], 1) ? right : left)->type.sizes[d];
    left = fold_batch(b, left, d, size, 1);
    right = fold_batch(b, right, d, size, 2);
  }
  DType dtype = target.dtype == left->type.dtype ? DTYPE_NONE : target.dtype;
  Value *product = build(b, OP_MATMUL, VALUES(left, right), (Attrs){.dtype = dtype});
  return build_reshape(b, product, type_sizes(target));
}

// Whether a matrix is a view of one whose last two dimensions lie the other way.
static bool is_transposed(const Value *x) {
  while (value_op(x) == OP_CAST)
    x = node_operand(x->node, 0);
  int last = x->type.rank - 1;
  if (value_op(x) == OP_PERMUTE)
    return last > 0 && x->node->attrs.dims.items[last - 1] == last;
  const Attrs *attrs = value_op(x) == OP_TRANSPOSE ? &x->node->attrs : NULL;
  return attrs && attrs->dim0 + attrs->dim1 == 2 * last - 1;
}

// The gradient of x in x @ y if `is_first`, and else of y.
static Value *factor_gradient(const Request *r, Value *x, Value *y, bool is_first) {
  Builder *b = r->b;
  Context *cx = b->graph->cx;
  Value *factor = is_first ? x : y, *g = build_cast(b, r->gradient, x->type.dtype);
  if (y->type.rank == 1) {
    y = build_unsqueeze(b, y, 1, 1);
    g = build_unsqueeze(b, g, g->type.rank, 1);
  }
  if (x->type.rank == 1) {
    x = build_unsqueeze(b, x, 0, 1);
    g = build_unsqueeze(b, g, g->type.rank - 1, 1);
  }
  Type type = type_with_dtype((is_first ? x : y)->type, r->dtype);
  Value *left = is_first ? g : transposed(b, x), *right = is_first ? transposed(b, y) : g;
  if (!is_transposed(factor))
    return build_reshape(b, product_for(b, type, left, right), type_sizes(factor->type));
  // The product comes out as the factor lies in memory, and so needs no copy.
  int last = type.rank - 1;
  type = splice_sizes(cx, type, last - 1, 2, SIZES(type.sizes[last], type.sizes[last - 1]));
  right = transposed(b, right);
  return transposed(b, product_for(b, type, right, transposed(b, left)));
}

Value *matmul_gradient(const Request *r) {
  return factor_gradient(r, node_operand(r->node, 0), node_operand(r->node, 1), r->operand == 0);
}

Value *addmm_gradient(const Request *r) {
  if (r->operand == 0)
    return r->gradient;
  return factor_gradient(r, node_operand(r->node, 1), node_operand(r->node, 2), r->operand == 1);
}

Value *linear_gradient(const Request *r) {
  if (r->operand == 2)
    return r->gradient;
  Value *x = node_operand(r->node, 0), *weight = node_operand(r->node, 1);
  if (weight->type.rank == 1)
    return factor_gradient(r, x, weight, r->operand == 0);
  Value *gradient = factor_gradient(r, x, transposed(r->b, weight), r->operand == 0);
  return r->operand == 0 ? gradient : transposed(r->b, gradient);
}

// ---- Attention ----

// scores^T @ rows, for a key or a value. The query's heads that share one are batches that it
// lacks.
static Value *for_shared_heads(Builder *b, const Value *x, const Value *repeated, DType dtype,
                               Value *scores, Value *rows) {
  Context *cx = b->graph->cx;
  Type type = type_with_dtype(x->type, dtype);
  scores = transposed(b, scores);
  if (repeated != x) {
    const Expr *heads = type.sizes[type.rank - 3];
    const Expr *split[] = {heads, expr_div(cx, repeated->type.sizes[type.rank - 3], heads)};
    scores = build_regroup(b, scores, scores->type.rank - 3, 1, (Sizes){split, 2});
    rows = build_regroup(b, rows, rows->type.rank - 3, 1, (Sizes){split, 2});
    type = splice_sizes(cx, type, type.rank - 2, 0, SIZES(expr_int(cx, 1)));
  }
  return build_reshape(b, product_for(b, type, scores, rows), type_sizes(x->type));
}

enum { QUERY, KEY, VALUE, MASK };

static bool differentiate_by_library(Backward *ad, const Node *node) {
  if (node->operands.count > MASK && wants_gradient(ad, node_operand(node, MASK)))
    return false;
  Values gradients = build_library_attention_gradient(
      backward_builder(ad), node, gradient_of(ad, node_result(node)), differentiate_block);
  for (int i = 0; i < gradients.count; i++)
    add_gradient(ad, attention_source(node, i), gradients.items[i]);
  return gradients.count > 0;
}

void differentiate_attention(Backward *ad, Node *node) {
  if (differentiate_by_library(ad, node))
    return;
  Builder *b = backward_builder(ad);
  // Saved scores would grow with the square of the length, so the op is its own checkpoint.
  if (!node->origin.checkpoint)
    b->origin.checkpoint = node->origin.checkpoint = -1 - node_result(node)->id;
  Value *query = node_operand(node, QUERY), *g = gradient_of(ad, node_result(node));
  DType low = query->type.dtype;
  Attention a = build_attention_scores(b, node);
  Value *weights = build_binary(b, OP_MUL, a.powers, a.share);
  Value *kept = build_cast(b, build_attention_dropout(b, node, weights), low);

  Value *of_weights =
      build_attention_dropout(b, node, build_wide_matmul(b, g, transposed(b, a.value)));
  Value *mean =
      build_reduction(b, OP_SUM, build_binary(b, OP_MUL, weights, of_weights), INTS(-1), true);
  Value *of_scores = build_binary(b, OP_MUL, weights, build_binary(b, OP_SUB, of_weights, mean));
  if (node->operands.count > MASK)
    add_gradient(ad, node_operand(node, MASK), of_scores);
  const Value *key = node_operand(node, KEY), *value = node_operand(node, VALUE);
  if (wants_gradient(ad, value))
    add_gradient(ad, value,
                 for_shared_heads(b, value, a.value, gradient_dtype(ad, value), kept, g));

  // The scale comes after the products, as small f16 gradients would otherwise underflow sooner.
  DType wide = of_scores->type.dtype;
  Value *narrow = build_cast(b, of_scores, low);
  if (wants_gradient(ad, key)) {
    Value *product = for_shared_heads(b, key, a.key, wide, narrow, query);
    add_gradient(ad, key, build_binary(b, OP_MUL, product, a.scale));
  }
  if (wants_gradient(ad, query)) {
    Value *product = product_for(b, type_with_dtype(query->type, wide), narrow, a.key);
    add_gradient(ad, query, build_binary(b, OP_MUL, product, a.scale));
  }
}
