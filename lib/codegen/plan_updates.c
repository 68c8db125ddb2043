// Lets a kernel store over what it is the last to read. With new state that is the old, so that an
// optimizer makes one pass over each weight. Other written arguments are copied at the end, as a
// call that fails must leave them whole. With a large temporary it is another, which saves memory.
#include "codegen/lister.h"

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

static const Effect *only_store(const Kernel *k, int buffer) {
  const Effect *store = NULL;
  for (int i = 0; i < k->effects.count; i++) {
    if (k->effects.items[i].buffer == buffer && store)
      return NULL;
    store = k->effects.items[i].buffer == buffer ? &k->effects.items[i] : store;
  }
  return store;
}

// Whether each element of `from` is read only on the way to storing that same element of `to`.
static bool can_share(const Kernel *k, int from, int to) {
  const Effect *store = only_store(k, to);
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

// The store comes after the others, which may load the same element.
static void store_over(Kernel *k, int from, int to) {
  int at = 0;
  while (k->effects.items[at].buffer != to)
    at++;
  Effect store = k->effects.items[at];
  store.buffer = from;
  for (; at + 1 < k->effects.count; at++)
    k->effects.items[at] = k->effects.items[at + 1];
  k->effects.items[at] = store;
  k->overwrites_loads = true;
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
    store_over(k, from, to);
    buffers.items[to] = buffers.items[from];
    l->buffer_of[result->id] = 1 + buffers.items[from];
  }
}

// ---- Temporaries ----

enum {
  LEAST_WORTH_OVERWRITING = 1 << 20,
  WHOLE_VECTORS = 64, // Any other length would end in a masked store.
};

// Whether the store waits for every reduction, so that no later pass reads the row again.
static bool is_in_last_pass(const Kernel *k, const Effect *store) {
  const int *levels = kernel_levels(k);
  return levels[store->value->id] == highest_level(levels, k->scalars);
}

static bool stores_whole_vectors(const Kernel *k, const Effect *store) {
  for (int axis = 0; axis < k->axes.count; axis++)
    if (index_is_adjacent(k, store->index, axis))
      return expr_exact_div(k->cx, k->axes.items[axis].extent, expr_int(k->cx, WHOLE_VECTORS));
  return false;
}

static bool suits_overwriting(const Kernel *k) {
  return (k->kind == KERNEL_MAP || k->kind == KERNEL_REDUCE) && !kernel_dot(k) &&
         !k->failures.count;
}

static bool can_replace(const Planner *p, const Waiting *w, int from, int to) {
  int old = w->buffers.items[from], new = w->buffers.items[to];
  const Buffer *all = p->buffers.items;
  const Effect *store = only_store(w->k, to);
  return all[old].reads_listed == all[old].reads && all[old].place != PLACE_HOST &&
         !all[old].is_constant && all[new].place == PLACE_ARENA &&
         all[old].type.dtype == all[new].type.dtype &&
         buffer_bytes(p, old) == buffer_bytes(p, new) &&
         buffer_bytes(p, new)->estimate >= LEAST_WORTH_OVERWRITING && can_share(w->k, from, to) &&
         is_in_last_pass(w->k, store) && stores_whole_vectors(w->k, store);
}

static void replace(const Lister *l, const Waiting *w, int from, int to) {
  Planner *p = l->p;
  int old = w->buffers.items[from], base = p->buffers.items[old].base;
  Buffer *new = &p->buffers.items[w->buffers.items[to]];
  new->place = PLACE_BOUND;
  new->base = base == NO_BUFFER ? old : base;
  Action view = view_action(p->cx, new->base, w->buffers.items[to], expr_int(p->cx, 0));
  PUSH(p->cx, *l->steps, (Step){.action = view, .node = w->node});
  store_over(w->k, from, to);
}

void overwrite_temporary(const Lister *l, const Waiting *w) {
  Planner *p = l->p;
  if (!p->runs_in_stages || p->graph->options->target != TARGET_CPU || l->loop_depth ||
      l->is_fallback || !w->is_whole)
    return;
  int operands = w->node->operands.count;
  for (int from = 0; from < operands; from++)
    p->buffers.items[w->buffers.items[from]].reads_listed++;
  if (!suits_overwriting(w->k))
    return;
  for (int from = 0; from < operands; from++)
    for (int to = operands; to < w->buffers.count && !w->k->overwrites_loads; to++)
      if (can_replace(p, w, from, to))
        replace(l, w, from, to);
}
