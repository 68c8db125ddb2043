// The split pass: cuts a joint function into its forward, which stays in place, and its backward.
#include "autodiff/autodiff.h"
#include "autodiff/saving.h"
#include "ir/access.h"
#include "ir/regions.h"
#include "passes/casts.h"
#include "passes/passes.h"

#include <stdlib.h>

typedef struct {
  Graph joint; // As it was.
  Graph *forward, *backward;
  Placement *places;
  Value **in_forward, **in_backward; // By the joint's ids.
  bool has_late_sizes;               // An extern of the forward defines a symbol.
} Split;

// ---- Symbols ----

typedef enum { FROM_NOWHERE, FROM_CALLER, FROM_FORWARD_EXTERN, FROM_BACKWARD_EXTERN } SymbolSource;

typedef struct {
  SymbolSource *sources; // By symbol.
  SymbolSource current;
} SymbolSearch;

static void note_source(const Atom *atom, void *data) {
  SymbolSearch *search = data;
  if (atom->kind == ATOM_SYMBOL)
    search->sources[atom->number] = search->current;
}

// A symbol comes from whatever mentions it first.
static SymbolSource *find_symbol_sources(Split *s) {
  Context *cx = s->joint.cx;
  SymbolSearch search = {NEW_ARRAY(cx, SymbolSource, s->joint.symbols.count), FROM_CALLER};
  Map seen = {0};
  for (int i = 0; i < s->joint.arguments.count; i++) {
    Port *port = &s->joint.arguments.items[i];
    Sizes lists[] = {type_sizes(s->joint.body.arguments.items[i]->type),
                     port->strides,
                     {&port->symbol, port->symbol != NULL}};
    for (int list = 0; port->link != LINK_GRADIENT && list < COUNT_OF(lists); list++)
      FOR_EACH (size, lists[list])
        expr_visit(cx, size, note_source, &search, &seen);
  }
  FOR_EACH (node, s->joint.body.nodes) {
    if (node->op != OP_EXTERN || !node->results.count)
      continue;
    bool is_late = s->places[node_result(node)->id].is_late;
    search.current = is_late ? FROM_BACKWARD_EXTERN : FROM_FORWARD_EXTERN;
    FOR_EACH (size, node->attrs.shape)
      expr_visit(cx, size, note_source, &search, &seen);
  }
  for (int i = 0; i < s->joint.symbols.count; i++)
    s->has_late_sizes |= search.sources[i] == FROM_FORWARD_EXTERN;
  return search.sources;
}

static void note_latest_source(const Atom *atom, void *data) {
  SymbolSearch *search = data;
  if (atom->kind == ATOM_SYMBOL && search->sources[atom->number] > search->current)
    search->current = search->sources[atom->number];
}

// The backward finds its own requirements again when it is verified.
static void drop_backward_requirements(Graph *forward, SymbolSource *sources) {
  int kept = 0;
  FOR_EACH (requirement, forward->requirements) {
    SymbolSearch search = {sources, FROM_NOWHERE};
    Map seen = {0};
    expr_visit(forward->cx, requirement.left, note_latest_source, &search, &seen);
    expr_visit(forward->cx, requirement.right, note_latest_source, &search, &seen);
    if (search.current != FROM_BACKWARD_EXTERN)
      forward->requirements.items[kept++] = requirement;
  }
  forward->requirements.count = kept;
}

// ---- Order ----

typedef struct {
  Node *node;
  int anchor, position;
} Scheduled;

typedef LIST(Scheduled) Schedule;

static int compare_scheduled(const void *left, const void *right) {
  const Scheduled *a = left, *b = right;
  return a->anchor != b->anchor ? a->anchor - b->anchor : a->position - b->position;
}

static Schedule sorted(Schedule schedule) {
  if (schedule.count)
    qsort(schedule.items, (size_t)schedule.count, sizeof *schedule.items, compare_scheduled);
  return schedule;
}

// What a gradient rule built and the forward now computes, such as a mask, comes straight after
// its operands, where it can share their kernel.
static Schedule schedule_forward(const Split *s) {
  Context *cx = s->joint.cx;
  Nodes nodes = s->joint.body.nodes;
  int *anchors = NEW_ARRAY(cx, int, s->joint.value_count);
  Schedule schedule = {0};
  for (int i = 0; i < nodes.count; i++) {
    Node *node = nodes.items[i];
    if (node->results.count && !s->places[node_result(node)->id].in_forward)
      continue;
    // A size may come from an extern, which is no operand.
    bool stays =
        !node->results.count || !s->places[node_result(node)->id].is_moved || s->has_late_sizes;
    int anchor = stays ? i : 0;
    FOR_EACH (operand, node->operands)
      anchor = anchors[operand->id] > anchor ? anchors[operand->id] : anchor;
    FOR_EACH (result, node->results)
      anchors[result->id] = anchor;
    PUSH(cx, schedule, (Scheduled){node, anchor, i});
  }
  return sorted(schedule);
}

// A recomputed value is made just before its first use, so that it is not held for long.
static Schedule schedule_backward(const Split *s) {
  Context *cx = s->joint.cx;
  Nodes nodes = s->joint.body.nodes;
  int *first_uses = NEW_ARRAY(cx, int, s->joint.value_count);
  for (int id = 0; id < s->joint.value_count; id++)
    first_uses[id] = nodes.count;
  Schedule schedule = {0};
  for (int i = nodes.count - 1; i >= 0; i--) {
    Node *node = nodes.items[i];
    bool is_needed = false;
    int anchor = nodes.count;
    FOR_EACH (result, node->results) {
      is_needed |= s->places[result->id].in_backward;
      int use = s->places[result->id].is_late ? i : first_uses[result->id];
      anchor = use < anchor ? use : anchor;
    }
    if (!is_needed)
      continue;
    FOR_EACH (operand, node->operands)
      first_uses[operand->id] = anchor < first_uses[operand->id] ? anchor : first_uses[operand->id];
    PUSH(cx, schedule, (Scheduled){node, anchor, i});
  }
  return sorted(schedule);
}

// ---- Nodes ----

// Within a kernel a 16-bit value may hold more bits than its type. One that both halves see must
// not, or they would disagree on it.
static Value *rounded_if_shared(const Split *s, Builder *b, const Value *value, Value *copy) {
  Placement place = s->places[value->id];
  Node *node = copy->node;
  if (!dtype_is_low(value->type.dtype) || !place.in_forward ||
      !(place.in_backward || place.is_saved) || node_is_opaque(node) || moved_operand_count(node))
    return copy;
  if (node->op != OP_CAST)
    return build(b, OP_CAST, VALUES(copy), (Attrs){.dtype = value->type.dtype});
  node->attrs.inserted = false;
  return copy;
}

static void copy_nodes(const Split *s, Graph *graph, Schedule schedule, Value **copies) {
  FOR_EACH (item, schedule) {
    Builder b = {graph, &graph->body, item.node->origin};
    Values operands = {0};
    FOR_EACH (operand, item.node->operands)
      PUSH(graph->cx, operands, copies[operand->id]);
    Values results = build_copy(&b, item.node, operands);
    for (int i = 0; i < results.count; i++) {
      const Value *value = item.node->results.items[i];
      if (!copies[value->id])
        copies[value->id] = rounded_if_shared(s, &b, value, results.items[i]);
    }
  }
}

// ---- Ports ----

static Value *add_argument(Graph *graph, Type type, Port port) {
  PUSH(graph->cx, graph->arguments, port);
  PUSH(graph->cx, graph->body.arguments, value_create(graph, type, NULL));
  return graph->body.arguments.items[graph->arguments.count - 1];
}

static int add_result(Graph *graph, Value *value, Port port) {
  PUSH(graph->cx, graph->results, port);
  PUSH(graph->cx, graph->body.yields, value);
  return graph->results.count - 1;
}

static void pass_saved_value(Split *s, const Value *value) {
  Placement place = s->places[value->id];
  if (!place.is_saved)
    return;
  Port port = {.link = LINK_RESULT, .linked = place.result};
  if (place.argument != NOT_A_PORT) {
    port = (Port){.link = LINK_ARGUMENT, .linked = place.argument};
    port.strides = s->joint.arguments.items[place.argument].strides;
  } else if (place.result != NOT_A_PORT) {
    port.strides = s->joint.results.items[place.result].strides;
  } else {
    if (value_minor(value) != default_minor(value->type) && !s->has_late_sizes)
      port.strides = dense_strides(s->joint.cx, value->type, value_minor(value));
    port.linked = add_result(s->forward, s->in_forward[value->id], (Port){.strides = port.strides});
  }
  s->in_backward[value->id] = add_argument(s->backward, value->type, port);
}

// The backward is given every symbol that the forward knows. One from an extern is saved.
static void pass_symbols(Split *s, const SymbolSource *sources) {
  Builder b = {s->forward, &s->forward->body, {.location = s->joint.location}};
  for (int i = 0; i < s->joint.symbols.count; i++) {
    Port port = {.symbol = s->joint.symbols.items[i]};
    if (sources[i] == FROM_FORWARD_EXTERN) {
      port.link = LINK_RESULT;
      port.linked = add_result(s->forward, build_size(&b, port.symbol), (Port){0});
    }
    if (sources[i] == FROM_FORWARD_EXTERN || sources[i] == FROM_CALLER)
      add_argument(s->backward, (Type){.dtype = DTYPE_I64, .is_number = true}, port);
  }
}

// ---- The pass ----

static void build_forward(Split *s, int argument_count, int result_count) {
  Graph *forward = s->forward;
  forward->body = (Block){0};
  forward->arguments.items = forward->results.items = NULL;
  forward->arguments.count = forward->arguments.capacity = 0;
  forward->results.count = forward->results.capacity = 0;
  for (int i = 0; i < argument_count; i++) {
    const Value *argument = s->joint.body.arguments.items[i];
    s->in_forward[argument->id] =
        add_argument(forward, argument->type, s->joint.arguments.items[i]);
  }
  copy_nodes(s, forward, schedule_forward(s), s->in_forward);
  for (int i = 0; i < result_count; i++)
    add_result(forward, s->in_forward[s->joint.body.yields.items[i]->id],
               s->joint.results.items[i]);
}

static void build_backward(Split *s, int argument_count, int result_count) {
  const Block *body = &s->joint.body;
  FOR_EACH (argument, body->arguments)
    pass_saved_value(s, argument);
  FOR_EACH (node, body->nodes)
    FOR_EACH (result, node->results)
      pass_saved_value(s, result);
  for (int i = argument_count; i < body->arguments.count; i++) {
    const Value *seed = body->arguments.items[i];
    s->in_backward[seed->id] = add_argument(s->backward, seed->type, s->joint.arguments.items[i]);
  }
  copy_nodes(s, s->backward, schedule_backward(s), s->in_backward);
  for (int i = result_count; i < body->yields.count; i++)
    add_result(s->backward, s->in_backward[body->yields.items[i]->id], s->joint.results.items[i]);
}

// How many ports come before the gradients, which must be the last.
static int count_forward_ports(const Graph *graph, const Port *ports, int count) {
  int forward = 0;
  while (forward < count && ports[forward].link != LINK_GRADIENT)
    forward++;
  for (int i = forward; i < count; i++)
    if (ports[i].link != LINK_GRADIENT || ports[i].is_written)
      fail(graph->cx, AMPC_INVALID_INPUT, graph->location,
           "the arguments and results with amp.gradient_of must come last, and cannot be written");
  return forward;
}

// A backward takes gradients too, but nothing of its own.
static bool is_joint(const Graph *graph) {
  bool has_own = false, has_gradient = false;
  FOR_EACH (port, graph->arguments) {
    has_own |= port.link == LINK_NONE && !port.symbol;
    has_gradient |= port.link == LINK_GRADIENT;
  }
  return has_own && has_gradient;
}

void pass_split(Graph *graph) {
  if (!is_joint(graph))
    return;
  // The costs are those of core ops, and saved values keep their layout.
  pass_decompose(graph);
  pass_layout(graph);

  Context *cx = graph->cx;
  int argument_count = count_forward_ports(graph, graph->arguments.items, graph->arguments.count);
  int result_count = count_forward_ports(graph, graph->results.items, graph->results.count);
  Graph *backward = graph_create(cx, graph->options, format_string(cx, "%s_backward", graph->name),
                                 graph->location);
  backward->has_final_types = true;
  backward->typical_sizes = graph->typical_sizes;
  FOR_EACH (symbol, graph->symbols)
    graph_symbol(backward, expr_as_atom(symbol)->name);
  Split s = {.places = place_values(graph, argument_count, result_count),
             .forward = graph,
             .backward = backward,
             .in_forward = NEW_ARRAY(cx, Value *, graph->value_count),
             .in_backward = NEW_ARRAY(cx, Value *, graph->value_count)};
  s.joint = *graph;
  SymbolSource *sources = find_symbol_sources(&s);
  build_forward(&s, argument_count, result_count);
  pass_symbols(&s, sources);
  build_backward(&s, argument_count, result_count);
  drop_backward_requirements(graph, sources);
  graph->backward = backward;
}
