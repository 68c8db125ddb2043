// Lets the kernel that computes new state store it straight over the old, so that an optimizer
// makes one pass over each weight. Other written arguments are copied at the end, as a call that
// fails must leave them whole.
#include "codegen/lister.h"

bool only_views(const Node *node) {
  if (node->op != OP_FUSION)
    return false;
  FOR_EACH (part, node->body->nodes)
    if (node_info(part)->kind != KIND_VIEW)
      return false;
  return true;
}

const Value **find_overwrites(const Graph *graph) {
  // By value: the last node that reads it. A view may be read at any time, so it has the last word.
  const Node **last_reader = NEW_ARRAY(graph->cx, const Node *, graph->value_count);
  FOR_EACH (node, graph->body.nodes)
    FOR_EACH (operand, node->operands)
      if (!last_reader[operand->id] || !only_views(last_reader[operand->id]))
        last_reader[operand->id] = node;

  const Value **overwrites = NEW_ARRAY(graph->cx, const Value *, graph->value_count);
  for (int i = 0; i < graph->results.count; i++) {
    const Port *port = &graph->results.items[i];
    if (!port->is_written || graph->arguments.items[port->writes].kind == AMPC_INPUT_DATA)
      continue;
    const Value *old = graph->body.arguments.items[port->writes];
    const Value *value = graph->body.yields.items[i];
    if (value->node == last_reader[old->id] && !only_views(value->node))
      overwrites[value->id] = old;
  }
  return overwrites;
}

// Whether each element of `from` is read only on the way to storing that same element of `to`.
static bool can_share(const Kernel *k, int from, int to) {
  const Effect *store = NULL;
  for (int i = 0; i < k->effects.count; i++)
    store = k->effects.items[i].buffer == to ? &k->effects.items[i] : store;
  if (!store || store->index->axes != axes_below(k->axes.count))
    return false;
  const bool *is_needed = kernel_reach(k, only_scalar(k->cx, store->value));
  FOR_EACH (s, k->scalars)
    if (s->kind == SCALAR_LOAD && s->number == from &&
        (s->index != store->index || s->operands[0] || !is_needed[s->id]))
      return false;
  return true;
}

static bool same_layout(const Buffer *a, const Buffer *b) {
  if (!same_sizes(a->type, b->type))
    return false;
  for (int d = 0; d < a->type.rank; d++)
    if (a->strides.items[d] != b->strides.items[d] && !expr_is(a->type.sizes[d], 1))
      return false;
  return true;
}

void overwrite_state(const Lister *l, const Node *fusion, Kernel *k, BufferList buffers) {
  for (int i = 0; k->kind == KERNEL_MAP && i < fusion->results.count; i++) {
    const Value *result = fusion->results.items[i];
    const Value *old = l->overwrites[result->id];
    int from = 0, to = fusion->operands.count + i;
    while (old && node_operand(fusion, from) != old)
      from++;
    const Buffer *all = l->p->buffers.items;
    if (!old || !same_layout(&all[buffers.items[from]], &all[buffers.items[to]]) ||
        !can_share(k, from, to))
      continue;
    for (int e = 0; e < k->effects.count; e++)
      if (k->effects.items[e].buffer == to)
        k->effects.items[e].buffer = from;
    k->overwrites_loads = true;
    buffers.items[to] = buffers.items[from];
    l->buffer_of[result->id] = 1 + buffers.items[from];
  }
}
