// Compiling takes far longer than running, and a search asks about hundreds of assignments. So it
// asks one program: the function in float32, where each value that was 16-bit is rounded and
// widened again if its site's switch is on. The switches are inputs.
//
// An op that only follows the type of its operands rounds here even if they are kept, so this errs
// on the high side. The search compiles what it settles on.
#include "analysis/tune/tune.h"
#include "ir/regions.h"

struct Simulation {
  Tuner *t;
  Trial *trial;
  bool *is_on;      // By position in low_sites.
  DLTensor *inputs; // One for each of those.

  // By the id of a value that autocast left.
  int value_count;
  DType *low_dtypes; // DTYPE_NONE if it was not 16-bit.
  Value **rounded;   // What its users take in its place, or NULL.
};

// A block, with the switches that it can see so far.
typedef struct Scope {
  struct Scope *outer;
  Node *scan;
  Value **switches;
} Scope;

static void add_switches(Graph *graph, void *data) {
  Simulation *s = data;
  for (int i = 0; i < s->t->low_sites.count; i++) {
    PUSH(graph->cx, graph->body.arguments, value_create(graph, (Type){.dtype = DTYPE_BOOL}, NULL));
    PUSH(graph->cx, graph->arguments, (Port){.name = format_string(graph->cx, "switch %d", i)});
  }
}

static void note_low_values(Simulation *s, Values values) {
  FOR_EACH (value, values)
    if (is_floating_tensor(value) && dtype_is_low(value->type.dtype))
      s->low_dtypes[value->id] = value->type.dtype;
}

static void note_low_block(Simulation *s, const Block *block) {
  note_low_values(s, block->arguments);
  FOR_EACH (node, block->nodes) {
    note_low_values(s, node->results);
    if (node->body)
      note_low_block(s, node->body);
  }
}

static Value *switch_in(Graph *graph, Scope *scope, int position) {
  if (scope->outer && !scope->switches[position])
    scope->switches[position] =
        add_region_operand(graph, scope->scan, switch_in(graph, scope->outer, position));
  return scope->switches[position];
}

// The casts are not marked as inserted, so no pass moves or drops them.
static Value *build_rounding(Builder *b, Scope *scope, int position, Value *x, DType low) {
  Value *narrow = build(b, OP_CAST, VALUES(x), (Attrs){.dtype = low});
  Value *wide = build(b, OP_CAST, VALUES(narrow), (Attrs){.dtype = DTYPE_F32});
  return build_where(b, switch_in(b->graph, scope, position), wide, x);
}

static DType low_dtype(const Simulation *s, const Value *value) {
  return value->id < s->value_count ? s->low_dtypes[value->id] : DTYPE_NONE;
}

static Value *as_rounded(const Simulation *s, Value *value) {
  return value->id < s->value_count && s->rounded[value->id] ? s->rounded[value->id] : value;
}

// Such an op needs no cast for an operand that is 16-bit already, but gets one if that is kept.
static bool lowers_operands(const Node *node) {
  Reason reason = node->origin.reason;
  return node->op != OP_CAST &&
         (reason == REASON_LOWER || reason == REASON_FORCE_LOW || reason == REASON_STORAGE);
}

static void round_operands(const Simulation *s, Builder *b, Scope *scope, Node *node,
                           const Site *site) {
  for (int i = 0; i < node->operands.count; i++) {
    Value *x = node_operand(node, i);
    node->operands.items[i] = as_rounded(s, x);
    if (site && lowers_operands(node) && low_dtype(s, x) &&
        (!x->node || site_at(s->t, x->node->origin) != site))
      node->operands.items[i] =
          build_rounding(b, scope, site->position, as_rounded(s, x), low_dtype(s, x));
  }
}

static void round_block(Simulation *s, Graph *graph, Block *block, Scope *scope) {
  Nodes nodes = block_take_nodes(block);
  FOR_EACH (node, nodes) {
    Builder b = {graph, block, node->origin};
    const Site *site = only_moves_data(node) ? NULL : site_at(s->t, node->origin);
    site = site && site->position >= 0 ? site : NULL;
    if (node->op == OP_SCAN)
      round_block(s, graph, node->body,
                  &(Scope){scope, node, NEW_ARRAY(graph->cx, Value *, s->t->low_sites.count)});
    round_operands(s, &b, scope, node, site);
    PUSH(graph->cx, block->nodes, node);
    FOR_EACH (result, node->results)
      if (site && low_dtype(s, result))
        s->rounded[result->id] =
            build_rounding(&b, scope, site->position, result, low_dtype(s, result));
  }
  for (int i = 0; i < block->yields.count; i++)
    block->yields.items[i] = as_rounded(s, block->yields.items[i]);
}

static void round_function(Graph *graph, void *data) {
  Simulation *s = data;
  int first = graph->arguments.count - s->t->low_sites.count;
  round_block(s, graph, &graph->body, &(Scope){.switches = graph->body.arguments.items + first});
}

Simulation *open_simulation(Tuner *t) {
  Context *cx = t->cx;
  int count = t->low_sites.count;
  Simulation *s = NEW(cx, Simulation);
  *s = (Simulation){t, .is_on = NEW_ARRAY(cx, bool, count),
                    .inputs = NEW_ARRAY(cx, DLTensor, count)};
  for (int i = 0; i < count; i++)
    s->inputs[i] = (DLTensor){&s->is_on[i], {kDLCPU, 0}, .dtype = dtype_to_dlpack(DTYPE_BOOL)};
  Options options = rounding_exactly(&t->written);
  s->trial = trial_open_edited(cx, t->module, &options, add_switches, s);
  const Graph *graph = trial_graph(s->trial);
  s->value_count = graph->value_count;
  s->low_dtypes = NEW_ARRAY(cx, DType, s->value_count);
  s->rounded = NEW_ARRAY(cx, Value *, s->value_count);
  note_low_block(s, &graph->body);
  trial_widen(s->trial);
  trial_edit(s->trial, round_function, s, NULL);
  with_gradients(t, s->trial);
  return s;
}

void close_simulation(Simulation *simulation) { trial_close(simulation->trial); }

static Errors simulate(Simulation *s) {
  return measure_errors(s->t, s->trial, (Tensors){s->inputs, (size_t)s->t->low_sites.count});
}

Errors simulate_only(Simulation *simulation, Group group) {
  for (int i = 0; i < simulation->t->low_sites.count; i++)
    simulation->is_on[i] = i >= group.first && i < group.end;
  return simulate(simulation);
}

Errors simulate_unkept(Simulation *simulation) {
  FOR_EACH (site, simulation->t->low_sites)
    simulation->is_on[site->position] = !site->is_kept;
  return simulate(simulation);
}
