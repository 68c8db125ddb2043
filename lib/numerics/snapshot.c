#include "numerics/snapshot.h"

#include "eval/interpreter.h"
#include "mlir/export.h"
#include "mlir/import.h"
#include "passes/passes.h"

#include <math.h>
#include <string.h>

Snapshot take_snapshot(ampc_module *module) {
  Context *cx = &module->cx;
  Snapshot snapshot = {module, .text = export_mlir(cx, module_functions(module), true)};
  FOR_EACH (graph, module->graphs) {
    snapshot.is_undecided |= needs_autocast(graph);
    PUSH(cx, snapshot.is_backward, false);
    if (graph->backward)
      PUSH(cx, snapshot.is_backward, true);
  }
  return snapshot;
}

// ---- Types that are still open ----

static void widen_regions(Block *block) {
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_AUTOCAST)
      node->attrs.dtype = DTYPE_F32;
    if (node->body)
      widen_regions(node->body);
  }
}

// CUDA's policy is the one whose float32 regions cast up, should the author have cast down.
static void decide_on_float32(Graph *graph) {
  widen_regions(&graph->body);
  Options *options = graph_own_options(graph);
  options->dtype = DTYPE_F32;
  options->policy = POLICY_CUDA;
  pass_autocast(graph);
}

// ---- What a function holds ----

typedef struct {
  Context *cx;
  const int64_t *sizes;
  double elements, step;
} Census;

// Half a unit in the last place of a 16-bit type. The wider ones leave room for long sums.
static double step_of(DType dtype) {
  static const double steps[DTYPE_COUNT] = {
      [DTYPE_BF16] = 0x1p-8, [DTYPE_F16] = 0x1p-11, [DTYPE_F32] = 0x1p-18, [DTYPE_F64] = 0x1p-40};
  return steps[dtype];
}

static void count_values(Census *census, Values values, double repeats) {
  FOR_EACH (value, values) {
    double elements = repeats;
    FOR_EACH (size, type_sizes(value->type))
      elements *= (double)expr_evaluate(census->cx, size, census->sizes);
    census->elements += elements;
    census->step = fmax(census->step, step_of(value->type.dtype));
  }
}

static void count_block(Census *census, const Block *block, double repeats) {
  FOR_EACH (node, block->nodes) {
    count_values(census, node->results, repeats);
    if (node->op == OP_SCAN)
      count_block(census, node->body,
                  repeats * (double)expr_evaluate(census->cx, node->attrs.size, census->sizes));
    else if (node->body)
      count_block(census, node->body, repeats);
  }
}

// ---- Running ----

typedef struct {
  const Snapshot *snapshot;
  Samples *samples;
  RunKind kind;
  Context scratch;
  Outcomes outcomes;

  // Of the function being run, or of its forward.
  const Graph *forward;
  const char *title;
  const Tensor *forward_arguments, *forward_results;
  const int64_t *sizes;
  double step;
  Map extern_names;
} Run;

static Tensor sample(Run *run, const char *name, Type type) {
  return sample_tensor(&run->scratch, run->samples, name, type, run->sizes,
                       run->kind == RUN_NUDGED ? run->step : 0);
}

static void observe(Run *run, const char *what, const Value *value, Location fallback,
                    Tensor tensor) {
  PUSH(&run->scratch, run->outcomes,
       (Outcome){format_string(&run->scratch, "%s of %s", what, run->title),
                 value->node ? value->node->origin.location : fallback, tensor, run->step});
}

// There is no host to ask, so an extern's results are made up, and its operands are checked.
static void stand_in_for_host(const Node *node, const Tensor *operands, Tensor *results,
                              void *data) {
  Run *run = data;
  Context *cx = &run->scratch;
  const char *name =
      format_string(cx, "the extern '%s' (id %lld)", node->attrs.aten, (long long)node->attrs.id);
  while (map_find(&run->extern_names, name, strlen(name)))
    name = format_string(cx, "%s'", name);
  *map_slot(cx, &run->extern_names, name, strlen(name)) = run;
  for (int i = 0; i < node->operands.count; i++)
    observe(run, format_string(cx, "operand %d of %s", i, name), node_operand(node, i),
            node->origin.location, operands[i]);
  for (int i = 0; i < node->results.count; i++)
    results[i] = sample(run, format_string(cx, "%s %d", name, i), node->results.items[i]->type);
}

static Tensor scalar(Context *cx, DType dtype, Number value, DType from) {
  Tensor tensor = tensor_create(cx, dtype, 0, NULL);
  tensor.elements[0] = number_convert(value, from, dtype);
  return tensor;
}

static Tensor argument_for(Run *run, const Port *port, const char *name, Type type,
                           bool is_backward) {
  Context *cx = &run->scratch;
  if (is_backward && (port->link == LINK_ARGUMENT || port->link == LINK_RESULT)) {
    bool is_result = port->link == LINK_RESULT;
    if (port->linked >= (is_result ? run->forward->results.count : run->forward->arguments.count))
      fail(cx, AMPC_INVALID_INPUT, cx->where, "the backward no longer fits its forward");
    return (is_result ? run->forward_results : run->forward_arguments)[port->linked];
  }
  if (port->symbol)
    return scalar(cx, DTYPE_I64, (Number){.integer = expr_evaluate(cx, port->symbol, run->sizes)},
                  DTYPE_I64);
  if (port->kind < AMPC_INPUT_STATE)
    return sample(run, name, type);
  return type.rank ? tensor_of_type(cx, type, run->sizes)
                   : scalar(cx, type.dtype, (Number){.real = port->initial}, DTYPE_F64);
}

// A training step has the name of the function that it was made from, and none of its results.
static const char *title_of(const Graph *graph) {
  bool is_step = false;
  FOR_EACH (port, graph->arguments)
    is_step |= port.kind != AMPC_INPUT_DATA;
  return format_string(graph->cx, "%s@%s", is_step ? "the step " : "", graph->name);
}

static const char *result_name(Run *run, const Port *port, int index) {
  Context *cx = &run->scratch;
  if (port->link != LINK_GRADIENT)
    return format_string(cx, "result %d", index);
  // A backward that was read from text has no forward to ask.
  const Graph *forward = run->forward;
  Port of =
      port->linked < forward->arguments.count ? forward->arguments.items[port->linked] : (Port){0};
  const char *name = of.param ? of.param : of.name;
  return name ? format_string(cx, "the gradient for '%s' (argument %d)", name, port->linked)
              : format_string(cx, "the gradient for argument %d", port->linked);
}

static void run_function(Run *run, Graph *graph, bool is_backward) {
  Context *cx = &run->scratch;
  if (needs_autocast(graph))
    decide_on_float32(graph);
  if (!is_backward) {
    run->forward = graph;
    run->title = title_of(graph);
    run->extern_names = (Map){0};
  }
  cx->where = graph->location;
  run->sizes = sample_sizes(run->samples, run->forward->name, graph);
  Census census = {cx, run->sizes, .step = is_backward ? run->step : 0};
  count_values(&census, graph->body.arguments, 1);
  count_block(&census, &graph->body, 1);
  run->step = census.step;
  if (run->kind == RUN_LIMITED && census.elements > MAX_INTERPRETED_ELEMENTS)
    fail(cx, AMPC_UNSUPPORTED, graph->location,
         "its values have %.3g elements in all, and the limit is %d", census.elements,
         MAX_INTERPRETED_ELEMENTS);

  const char **names = argument_names(graph, run->forward->name);
  Tensor *arguments = NEW_ARRAY(cx, Tensor, graph->arguments.count);
  for (int i = 0; i < graph->arguments.count; i++)
    arguments[i] = argument_for(run, &graph->arguments.items[i], names[i],
                                graph->body.arguments.items[i]->type, is_backward);
  const Tensor *results = interpret(graph, arguments, &(Host){stand_in_for_host, run});
  for (int i = 0; i < graph->results.count; i++)
    observe(run, result_name(run, &graph->results.items[i], i), graph->body.yields.items[i],
            graph->location, results[i]);
  run->forward_arguments = arguments;
  run->forward_results = results;
}

static void run_functions(void *data) {
  Run *run = data;
  const Snapshot *snapshot = run->snapshot;
  Graphs graphs = import_mlir(&run->scratch, &snapshot->module->options, snapshot->module->file,
                              snapshot->text, strlen(snapshot->text));
  ENSURE(&run->scratch, graphs.count == snapshot->is_backward.count);
  for (int i = 0; i < graphs.count; i++)
    run_function(run, graphs.items[i], snapshot->is_backward.items[i]);
}

static void run_and_keep(void *data) {
  Run *run = data;
  Context *cx = run->samples->cx;
  fail_unless_ok(cx, context_try(&run->scratch, run_functions, run));
  Outcomes kept = {0};
  FOR_EACH (outcome, run->outcomes) {
    outcome.name = format_string(cx, "%s", outcome.name);
    outcome.location.file = format_string(cx, "%s", outcome.location.file);
    outcome.tensor = tensor_convert(cx, &outcome.tensor, outcome.tensor.dtype);
    PUSH(cx, kept, outcome);
  }
  run->outcomes = kept;
}

ampc_status run_snapshot(const Snapshot *snapshot, Samples *samples, RunKind kind,
                         Outcomes *out_outcomes) {
  Run run = {snapshot, samples, .kind = kind};
  ampc_status status = context_try(samples->cx, run_and_keep, &run);
  context_clear(&run.scratch);
  *out_outcomes = status == AMPC_OK ? run.outcomes : (Outcomes){0};
  return status;
}
