// Attention on cuDNN's fused kernels.
#include "passes/libraries.h"

#include "ir/decompositions.h"
#include "ir/regions.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { QUERY, KEY, VALUE, MASK };
enum { BATCH, HEAD, POSITION, DEPTH, RANK };
enum { DEPTH_UNIT = 8, MAX_DEPTH = 256 };

static bool has_kernel_for(Context *cx, const Value *x, Type result) {
  const Expr *depth = x->type.sizes[x->type.rank - 1];
  return x->type.rank == result.rank && !expr_is(type_elements(cx, x->type), 0) &&
         !expr_is(x->type.sizes[x->type.rank - 2], 1) && expr_is_constant(depth) &&
         expr_constant_term(depth) % DEPTH_UNIT == 0 && expr_constant_term(depth) <= MAX_DEPTH &&
         (result.rank < RANK || x->type.sizes[BATCH] == result.sizes[BATCH]);
}

static bool suits_library(const Graph *graph, const Node *node) {
  Type query = node_operand(node, QUERY)->type, result = node_result(node)->type;
  double scale = node->attrs.scale;
  if (!dtype_is_low(query.dtype) || result.rank > RANK || node->operands.count > MASK + 1 ||
      !(scale == 0 || (scale >= FLT_MIN && scale <= FLT_MAX)))
    return false;
  for (int i = QUERY; i <= VALUE; i++)
    if (!has_kernel_for(graph->cx, node_operand(node, i), result))
      return false;
  if (result.rank > 2 && query.sizes[query.rank - 3] != result.sizes[result.rank - 3])
    return false;
  Type mask = node->operands.count > MASK ? node_operand(node, MASK)->type : query;
  return !mask.is_number && (mask.dtype == query.dtype || mask.dtype == DTYPE_BOOL);
}

static Value *with_full_rank(Builder *b, Value *x) {
  return build_unsqueeze(b, x, 0, RANK - x->type.rank);
}

static Value *stored(Builder *b, Value *x) { return build_unary(b, OP_CONTIGUOUS, x); }

static Value *swap_heads(Builder *b, Value *x) { return build_transpose(b, x, HEAD, POSITION); }

// cuDNN broadcasts a mask only over batches and heads. Layers that share one share this copy too.
static Value *additive_mask(Builder *b, const Node *node, Type query, Type key) {
  Value *mask = with_full_rank(b, node_operand(node, MASK));
  if (mask->type.dtype == DTYPE_BOOL)
    mask = build_cast(b, build_where(b, mask, build_real(b, 0), build_real(b, -INFINITY)),
                      query.dtype);
  return build_expand(b, mask,
                      SIZES(mask->type.sizes[BATCH], mask->type.sizes[HEAD], query.sizes[POSITION],
                            key.sizes[POSITION]));
}

// Models spell grouped heads as reshape(expand(x)), which would be a copy.
Value *attention_source(const Node *node, int i) {
  Value *operand = node_operand(node, i), *x = operand;
  if (value_op(x) == OP_CAST)
    x = node_operand(x->node, 0);
  if (i == QUERY || x->type.rank != RANK || value_op(x) != OP_RESHAPE ||
      value_op(node_operand(x->node, 0)) != OP_EXPAND)
    return operand;
  Value *source = node_operand(node_operand(x->node, 0)->node, 0);
  const Expr *const *from = source->type.sizes, *const *to = x->type.sizes;
  Type repeated = node_operand(x->node, 0)->type;
  bool repeats_heads = source->type.rank == RANK + 1 && repeated.rank == RANK + 1 &&
                       expr_is(from[HEAD + 1], 1) && from[BATCH] == to[BATCH] &&
                       from[POSITION + 1] == to[POSITION] && from[DEPTH + 1] == to[DEPTH];
  for (int d = 0; repeats_heads && d <= RANK; d++)
    repeats_heads = d == HEAD + 1 || from[d] == repeated.sizes[d];
  return repeats_heads ? source : operand;
}

static Value *heads_of(Builder *b, const Node *node, int i) {
  Value *x = attention_source(node, i);
  if (x->type.rank > RANK)
    x = build_regroup(b, x, HEAD + 1, 1, (Sizes){0});
  return stored(b, with_full_rank(b, build_cast(b, x, node_operand(node, i)->type.dtype)));
}

static Values library_operands(Builder *b, const Node *node) {
  Values operands = {0};
  for (int i = QUERY; i <= VALUE; i++)
    PUSH(b->graph->cx, operands, heads_of(b, node, i));
  if (node->operands.count > MASK)
    PUSH(b->graph->cx, operands,
         stored(b, additive_mask(b, node, operands.items[QUERY]->type, operands.items[KEY]->type)));
  return operands;
}

static Node *start_library(Builder *b, const Node *node, Routine routine, Values operands,
                           Builder *out_inside) {
  float scale = (float)node->attrs.scale;
  uint32_t bits;
  memcpy(&bits, &scale, sizeof bits);
  int64_t parameters[ATTENTION_PARAMETERS] = {[ATTENTION_IS_CAUSAL] = node->attrs.is_causal,
                                              [ATTENTION_HAS_MASK] = node->operands.count > MASK,
                                              [ATTENTION_SCALE] = bits};
  FOR_EACH (operand, operands)
    parameters[ATTENTION_IS_DYNAMIC] |= !type_is_static(operand->type);
  return build_library(b, routine, operands, (Ints){parameters, ATTENTION_PARAMETERS}, out_inside);
}

// Gives the output and the logsumexp. Heads come out side by side, which is how the next layer
// nearly always wants them.
static Values build_forward(Builder *b, const Node *node, Values operands) {
  Builder inside;
  Node *library = start_library(b, node, ROUTINE_ATTENTION, operands, &inside);
  Value *output = build_like(&inside, node, library->body->arguments);
  Attention parts = build_attention_scores(&inside, output->node);
  PUSH(b->graph->cx, library->body->yields, swap_heads(&inside, output));
  PUSH(b->graph->cx, library->body->yields,
       build_binary(&inside, OP_SUB, parts.peak, build_unary(&inside, OP_LOG, parts.share)));
  return finish_region(b->graph, library);
}

static Value *shaped_like(Builder *b, Value *by_position, const Value *like) {
  return build_reshape(b, swap_heads(b, by_position), type_sizes(like->type));
}

Value *build_library_attention(Builder *b, const Node *node) {
  if (!suits_library(b->graph, node))
    return NULL;
  return shaped_like(b, build_forward(b, node, library_operands(b, node)).items[0],
                     node_result(node));
}

// The fallback is the op's own gradient, which needs neither the output nor the logsumexp.
static void fill_gradient_body(Builder *inside, const Node *node, Node *library,
                               Differentiate *differentiate) {
  Graph *graph = inside->graph;
  Block *body = library->body;
  Value *seed = swap_heads(inside, body->arguments.items[body->arguments.count - 1]);
  Values operands = {body->arguments.items, node->operands.count, 0};
  PUSH(graph->cx, body->yields, build_like(inside, node, operands));
  bool *is_wanted = NEW_ARRAY(graph->cx, bool, body->arguments.count);
  is_wanted[QUERY] = is_wanted[KEY] = is_wanted[VALUE] = true;

  const Node *owner = graph->owner;
  graph->owner = library;
  Values gradients = differentiate(graph, body, VALUES(seed), is_wanted);
  graph->owner = owner;
  body->yields.count = 0;
  for (int i = QUERY; i <= VALUE; i++)
    PUSH(graph->cx, body->yields, swap_heads(inside, gradients.items[i]));
}

// It builds the forward call anew, and simplify merges that with the forward's own.
Values build_library_attention_gradient(Builder *b, const Node *node, Value *gradient,
                                        Differentiate *differentiate) {
  Context *cx = b->graph->cx;
  Values gradients = {0};
  if (!uses_libraries(b->graph) || !suits_library(b->graph, node))
    return gradients;
  Values operands = library_operands(b, node), forward = build_forward(b, node, operands);
  // A query that sees no key must not make its weights exp(-inf - -inf).
  Value *logsumexp = forward.items[1];
  if (node->operands.count > MASK)
    logsumexp = build_where(b, build_binary(b, OP_EQ, logsumexp, build_real(b, -INFINITY)),
                            build_real(b, 0), logsumexp);
  PUSH(cx, operands, forward.items[0]);
  PUSH(cx, operands, logsumexp);
  PUSH(cx, operands, stored(b, swap_heads(b, with_full_rank(b, gradient))));

  Builder inside;
  Node *library = start_library(b, node, ROUTINE_ATTENTION_GRADIENT, operands, &inside);
  fill_gradient_body(&inside, node, library, differentiate);
  Values results = finish_region(b->graph, library);
  for (int i = QUERY; i <= VALUE; i++)
    PUSH(cx, gradients, shaped_like(b, results.items[i], attention_source(node, i)));
  return gradients;
}
