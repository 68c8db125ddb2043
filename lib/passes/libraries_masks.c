// A model that is being traced often spells out its causal mask. cuDNN is faster if it is told
// instead, as it then reads no mask and skips half the tiles.
#include "passes/libraries.h"

#include "eval/interpreter.h"
#include "ir/regions.h"
#include "passes/passes.h"

enum { MASK = 3, MOST_ELEMENTS = 1 << 24 }; // In all the values that are interpreted.

typedef struct {
  Graph *graph;
  const Block *block;
  const Value *mask;
  bool is_causal;
} Question;

// The nodes that give the mask, last first. None if it depends on a call, or takes too much work.
static Nodes find_makers(const Question *q) {
  Context *cx = q->graph->cx;
  bool *is_needed = NEW_ARRAY(cx, bool, q->graph->value_count);
  is_needed[q->mask->id] = true;
  Nodes makers = {0};
  double elements = 0;
  for (int i = q->block->nodes.count - 1; i >= 0; i--) {
    Node *node = q->block->nodes.items[i];
    bool is_maker = false;
    FOR_EACH (result, node->results)
      is_maker |= is_needed[result->id];
    if (!is_maker)
      continue;
    if (node->body || node_is_opaque(node) || !type_is_static(node_result(node)->type))
      return (Nodes){0};
    elements += type_elements(cx, node_result(node)->type)->estimate;
    FOR_EACH (operand, node->operands)
      is_needed[operand->id] = true;
    PUSH(cx, makers, node);
  }
  FOR_EACH (argument, q->block->arguments)
    if (is_needed[argument->id])
      return (Nodes){0};
  return elements <= MOST_ELEMENTS ? makers : (Nodes){0};
}

static void answer(void *data) {
  Question *q = data;
  Context *cx = q->graph->cx;
  Nodes makers = find_makers(q);
  if (!makers.count)
    return;
  Block chosen = {0};
  for (int i = makers.count - 1; i >= 0; i--) {
    if (!has_static_attrs(makers.items[i]))
      return;
    PUSH(cx, chosen.nodes, makers.items[i]);
  }
  PUSH(cx, chosen.yields, (Value *)q->mask);
  Graph *alone = graph_create(cx, q->graph->options, "mask", q->graph->location);
  alone->has_final_types = true;
  alone->body.yields =
      build_inlined(&(Builder){alone, &alone->body, q->mask->node->origin}, &chosen, (Values){0});
  PUSH(cx, alone->results, (Port){0});

  const Tensor *mask = interpret(alone, NULL, NULL);
  int64_t queries = mask->sizes[mask->rank - 2], keys = mask->sizes[mask->rank - 1];
  q->is_causal = true;
  for (int64_t e = 0; e < mask->element_count; e++)
    q->is_causal &= (mask->elements[e].integer != 0) == (e % keys <= e / keys % queries);
}

static bool has_full_mask(const Node *node) {
  if (node->op != OP_ATTENTION || node->operands.count != MASK + 1)
    return false;
  Type query = node_operand(node, 0)->type, key = node_operand(node, 1)->type;
  Type mask = node_operand(node, MASK)->type;
  return dtype_is_low(query.dtype) && mask.dtype == DTYPE_BOOL && mask.rank >= 2 &&
         mask.sizes[mask.rank - 2] == query.sizes[query.rank - 2] &&
         mask.sizes[mask.rank - 1] == key.sizes[key.rank - 2];
}

void fold_causal_masks(Graph *graph, Block *block) {
  Map questions = {0};
  FOR_EACH (node, block->nodes) {
    if (!uses_libraries(graph) || !has_full_mask(node))
      continue;
    const Value *mask = node_operand(node, MASK);
    Question *q = map_find(&questions, &mask->id, sizeof mask->id);
    if (!q) {
      q = COPY_ARRAY(graph->cx, Question, &((Question){graph, block, mask, false}), 1);
      *map_slot(graph->cx, &questions, &mask->id, sizeof mask->id) = q;
      // A mask that fails, as with an index out of range, is left for the call to report.
      ampc_status status = context_try(graph->cx, answer, q);
      fail_unless_ok(graph->cx, status == AMPC_OUT_OF_MEMORY ? status : AMPC_OK);
    }
    if (q->is_causal) {
      node->operands.count = MASK;
      node->attrs.is_causal = true;
    }
  }
}
