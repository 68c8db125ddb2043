// Gives each op a twin that computes in float32 from the twins of its operands, and has the host
// compare the two as soon as they exist. So one run sees every value, and keeps none of them.
#include "analysis/diagnose/diagnosis.h"
#include "ir/regions.h"
#include "passes/policy.h"

static Trial *open_forward(const Diagnosis *d, Context *cx, Strings keep_f32) {
  Options options = options_copy(cx, &d->module->options);
  options.exact_rounding = true;
  options.freeze = false;
  options.matmul_precision = PRECISION_HIGHEST;
  FOR_EACH (pattern, keep_f32)
    PUSH(cx, options.keep_f32, pattern);
  return trial_open(cx, d->module, &options);
}

static void add_backward(const Diagnosis *d, Trial *trial) {
  if (d->has_backward)
    trial_add_gradients(trial, (Tensors){d->settings.gradients, d->settings.gradient_count});
}

Trial *open_variant(const Diagnosis *d, Context *cx, Strings keep_f32) {
  Trial *trial = open_forward(d, cx, keep_f32);
  add_backward(d, trial);
  return trial;
}

// ---- Twins ----

enum { FIRST_PROBE_ID = 1 << 30 }; // Those below are of the model's own externs.

// Probes are allocated in the trial's context, which lasts as long as the diagnosis.
typedef struct {
  Diagnosis *d;
  int model_arguments, forward_values;
  Builder b;
  Value **twins; // These two are by value id.
  Probe **probes;
} Observer;

static bool keeps_elements(const Node *node) {
  switch (node->op) {
  case OP_RESHAPE:
  case OP_PERMUTE:
  case OP_TRANSPOSE:
  case OP_CONTIGUOUS: return true;
  case OP_CAST:
    return is_floating_tensor(node_operand(node, 0)) &&
           dtype_holds(node_result(node)->type.dtype, node_operand(node, 0)->type.dtype);
  default: return false;
  }
}

static Probe *add_probe(Observer *o, Value *value, Probe described) {
  Context *cx = o->b.graph->cx;
  Probe *probe = o->probes[value->id] = COPY_ARRAY(cx, Probe, &described, 1);
  probe->index = o->d->probes.count;
  probe->dtype = value->type.dtype;
  PUSH(cx, o->d->probes, probe);
  if (!probe->is_copy) {
    Value *twin = o->twins[value->id];
    Value *mixed = build_cast(&o->b, value, value->type.dtype); // A number becomes a tensor.
    build_node(&o->b, OP_EXTERN, VALUES(mixed, build_cast(&o->b, twin, twin->type.dtype)),
               &(Attrs){.aten = "probe", .id = FIRST_PROBE_ID + probe->index});
  }
  return probe;
}

// Integers that are the same in both forms can show nothing, and neither can a constant.
static bool is_worth_probing(const Observer *o, const Value *value) {
  return o->twins[value->id] != value ||
         (dtype_is_float(value->type.dtype) && value_op(value) != OP_CONSTANT);
}

static void observe_argument(Observer *o, int index) {
  const Graph *graph = o->b.graph;
  Value *value = graph->body.arguments.items[index];
  const Port *port = &graph->arguments.items[index];
  o->twins[value->id] = build_widen(&o->b, value);
  const char *name = index >= o->model_arguments
                         ? port->name
                         : format_string(graph->cx, "the %s '%s'", port->param ? "weight" : "input",
                                         port->param ? port->param : port->name);
  if (is_worth_probing(o, value))
    add_probe(o, value,
              (Probe){.name = port->param ? port->param : port->name,
                      .argument = name,
                      .is_backward = index >= o->model_arguments});
}

static void observe_node(Observer *o, Node *node) {
  Context *cx = o->b.graph->cx;
  PUSH(cx, o->b.block->nodes, node);
  if (!node->results.count)
    return;
  o->b.origin = node->origin;
  Probe probe = {.op = node->op,
                 .origin = node->origin,
                 .is_backward = node_result(node)->id >= o->forward_values,
                 .is_inserted_cast = node->attrs.inserted};
  if (!probe.origin.op)
    probe.origin.op = node_aten_name(node);
  Values twins = {0};
  bool differs = node->body || dtype_is_low(node_result(node)->type.dtype);
  FOR_EACH (operand, node->operands) {
    PUSH(cx, twins, o->twins[operand->id]);
    differs |= o->twins[operand->id] != operand;
    if (o->probes[operand->id])
      PUSH(cx, probe.operands, o->probes[operand->id]);
  }
  probe.is_copy = probe.operands.count && keeps_elements(node);
  twins = differs ? build_copy(&o->b, node, twins) : node->results;
  if (differs)
    widen_node(twins.items[0]->node);
  for (int i = 0; i < node->results.count; i++) {
    o->twins[node->results.items[i]->id] = twins.items[i];
    if (is_worth_probing(o, node->results.items[i]))
      add_probe(o, node->results.items[i], probe);
  }
}

// The function goes on to return the twins of its results.
static void add_twins(Graph *graph, void *data) {
  Observer *o = data;
  end_gradients(graph);
  graph_remove_dead(graph);
  o->b = (Builder){graph, &graph->body, {.location = graph->location}};
  o->twins = NEW_ARRAY(graph->cx, Value *, graph->value_count);
  o->probes = NEW_ARRAY(graph->cx, Probe *, graph->value_count);
  Nodes nodes = block_take_nodes(&graph->body);
  for (int i = 0; i < graph->arguments.count; i++)
    observe_argument(o, i);
  FOR_EACH (node, nodes)
    observe_node(o, node);
  for (int i = 0, count = graph->results.count; i < count; i++) {
    const Value *value = graph->body.yields.items[i];
    Port port = graph->results.items[i];
    PUSH(graph->cx, o->d->results,
         (Result){.name = port.name,
                  .is_gradient = port.kind == AMPC_INPUT_WEIGHT,
                  .probe = o->probes[value->id]});
    PUSH(graph->cx, graph->body.yields, o->twins[value->id]);
    PUSH(graph->cx, graph->results, port);
  }
}

// ---- The run ----

static _Thread_local const Diagnosis *observed; // A host function takes no data of its own.

static int take_probe(const HostRequest *request) {
  if (request->id < FIRST_PROBE_ID)
    return observed->module->host(request);
  observed->probes.items[request->id - FIRST_PROBE_ID]->seen =
      compare_tensors(&request->operands[0], &request->operands[1], 1);
  return 0;
}

void observe(Diagnosis *d) {
  Trial *trial = open_forward(d, d->cx, (Strings){0});
  const Graph *graph = trial_graph(trial);
  Observer observer = {d, graph->arguments.count, .forward_values = graph->value_count};
  d->has_backward = d->settings.needs_loss || d->settings.gradient_count || trial_has_loss(trial);
  add_backward(d, trial);
  trial_edit(trial, add_twins, &observer, take_probe);

  observed = d;
  Tensors both = trial_run(trial, d->inputs, d->settings.loss_scale);
  FOR_EACH (probe, d->probes)
    if (probe->is_copy)
      probe->seen = probe->operands.items[0]->seen;
  for (int i = 0; i < d->results.count; i++)
    d->results.items[i].exact = &both.items[d->results.count + i];
  note_vanished_gradients(d);
  d->judgement = judge(d, both, d->settings.loss_scale);
}
