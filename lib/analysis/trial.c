#include "analysis/trial.h"

#include "artifact/artifact.h"
#include "autodiff/autodiff.h"
#include "codegen/cpu/cpu.h"
#include "ir/builder.h"
#include "module/analysis.h"
#include "module/compile.h"
#include "pipeline/pipeline.h"
#include "runtime/call.h"
#include "runtime/error.h"
#include "runtime/inputs.h"
#include "runtime/result.h"
#include "runtime/tensor.h"
#include "training/training.h"

#include <omp.h>
#include <string.h>

struct Trial {
  Call call; // First, so that the executor's callback can find the rest.
  Context cx, *outer;
  const ampc_module *module;
  Options options;
  Graph *graph;
  int argument_count; // Of the model. Then come the loss scale and the gradients that arrive.
  Tensors arriving;
  HostFunction host;
  GraphEdit *first_edit;
  void *first_edit_data;

  const Planner *planner;
  ampc_kernel_time *times; // By step, while a run is profiled.
  StepTimes profile;
  ampc_program *program;
  Constants *constants;
  FrameWord *frame;
  DLTensor *inputs, *results;
  DLManagedTensorVersioned **owned_results;
  Tensors given;
  float loss_scale;
};

static void attempt(Trial *trial, void (*body)(void *trial)) {
  fail_unless_ok(trial->outer, context_try(&trial->cx, body, trial));
}

// ---- Opening and closing ----

static bool is_size_of_argument(const Graph *graph, const Expr *symbol) {
  FOR_EACH (argument, graph->body.arguments)
    FOR_EACH (size, type_sizes(argument->type))
      if (size == symbol)
        return true;
  return false;
}

// A size that depends on the data may differ between two precisions, and nothing could be compared.
static void check_extern(const Trial *trial, const Node *node) {
  const Graph *graph = trial->graph;
  if (!trial->module->host)
    fail(graph->cx, AMPC_UNSUPPORTED, node->origin.location,
         "'%s' can only run in PyTorch; analyse the model from Python, or leave that part out",
         node->attrs.aten);
  FOR_EACH (size, node->attrs.shape) {
    const Atom *atom = expr_as_atom(size);
    if (atom && atom->kind == ATOM_SYMBOL && !is_size_of_argument(graph, size))
      fail(graph->cx, AMPC_UNSUPPORTED, node->origin.location,
           "the size of what '%s' gives depends on the data, so the model cannot be analysed; "
           "leave that part out, or use a mask",
           node->attrs.aten);
  }
}

static void read_function(void *data) {
  Trial *trial = data;
  Graph *graph = trial->graph = module_reread(&trial->cx, trial->module, &trial->options);
  if (trial->first_edit)
    trial->first_edit(graph, trial->first_edit_data);
  run_pass(graph, find_pass("autocast"));
  FOR_EACH (node, graph->body.nodes)
    if (node->op == OP_EXTERN)
      check_extern(trial, node);
  trial->argument_count = graph->arguments.count;
  for (int i = 0, inputs = 0; i < graph->arguments.count; i++) {
    Port *port = &graph->arguments.items[i];
    if (!port->name)
      port->name = port->param ? port->param : format_string(graph->cx, "input%d", inputs);
    inputs += !port->param;
    port->is_constant &= port->param != NULL;
    port->is_written = false;
    port->strides = (Sizes){0};
  }
  for (int i = 0; i < graph->results.count; i++) {
    Port *port = &graph->results.items[i];
    if (port->is_written)
      *port = (Port){.name = graph->arguments.items[port->writes].name, .kind = AMPC_INPUT_STATE};
    else if (!port->name)
      port->name = format_string(graph->cx, "output%d", i);
    port->strides = (Sizes){0};
  }
}

static void release_results(Trial *trial) {
  for (int i = 0; trial->owned_results && i < trial->graph->results.count; i++) {
    if (trial->owned_results[i])
      trial->owned_results[i]->deleter(trial->owned_results[i]);
    trial->owned_results[i] = NULL;
  }
}

void trial_close(Trial *trial) {
  release_results(trial);
  ampc_launch_free_constants(trial->constants);
  ampc_program_free(trial->program);
  context_clear(&trial->cx);
  *trial = (Trial){0};
}

static void close_deferred(void *trial) { trial_close(trial); }

Trial *trial_open(Context *cx, const ampc_module *module, const Options *options) {
  return trial_open_edited(cx, module, options, NULL, NULL);
}

Trial *trial_open_edited(Context *cx, const ampc_module *module, const Options *options,
                         GraphEdit *edit, void *data) {
  Trial *trial = NEW(cx, Trial);
  *trial = (Trial){.outer = cx,
                   .module = module,
                   .options = *options,
                   .host = module->host,
                   .first_edit = edit,
                   .first_edit_data = data};
  trial->options.target = TARGET_CPU;
  trial->options.train = false;
  trial->options.optimizer = OPTIMIZER_DEFAULT;
  trial->options.fallback = true;
  context_defer(cx, close_deferred, trial);
  attempt(trial, read_function);
  return trial;
}

const Graph *trial_graph(const Trial *trial) { return trial->graph; }

// ---- Edits ----

typedef struct {
  Graph *graph;
  void (*edit)(Graph *graph, void *data);
  void *data;
} Edit;

static void make_edit(void *data) {
  const Edit *edit = data;
  edit->edit(edit->graph, edit->data);
}

void trial_edit(Trial *trial, void (*edit)(Graph *graph, void *data), void *data,
                HostFunction host) {
  trial->host = host ? host : trial->host;
  fail_unless_ok(trial->outer,
                 context_try(&trial->cx, make_edit, &(Edit){trial->graph, edit, data}));
}

static void widen_values(Values values) {
  FOR_EACH (value, values)
    value->type.dtype = dtype_arithmetic(value->type.dtype);
}

void widen_node(Node *node) {
  node->attrs.dtype = dtype_arithmetic(node->attrs.dtype);
  widen_values(node->results);
  if (!node->body)
    return;
  widen_values(node->body->arguments);
  FOR_EACH (inner, node->body->nodes)
    widen_node(inner);
}

static void widen_function(void *data) {
  Graph *graph = ((Trial *)data)->graph;
  Block *body = &graph->body;
  graph_own_options(graph)->matmul_precision = PRECISION_HIGHEST;
  Nodes nodes = block_take_nodes(body);
  for (int i = 0; i < body->arguments.count; i++) {
    Value *old = body->arguments.items[i];
    body->arguments.items[i] = value_create(graph, old->type, NULL);
    old->replacement = build_widen(&(Builder){graph, body, {.location = graph->location}},
                                   body->arguments.items[i]);
  }
  FOR_EACH (node, nodes) {
    resolve_values(&node->operands);
    widen_node(node);
    PUSH(graph->cx, body->nodes, node);
  }
  resolve_values(&body->yields);
}

void trial_widen(Trial *trial) { attempt(trial, widen_function); }

// ---- Gradients ----

bool trial_has_loss(const Trial *trial) {
  const Graph *graph = trial->graph;
  int loss = loss_position(graph);
  if (loss < 0 || graph->results.items[loss].kind != AMPC_INPUT_DATA)
    return false;
  Type type = graph->body.yields.items[loss]->type;
  bool has_loss = dtype_is_float(type.dtype);
  FOR_EACH (size, type_sizes(type))
    has_loss &= expr_is(size, 1);
  FOR_EACH (port, graph->arguments)
    if (port.requires_grad)
      return has_loss;
  return false;
}

static Value *add_argument(Graph *graph, Type type, const char *name) {
  Value *argument = value_create(graph, type_with_dtype(type, DTYPE_F32), NULL);
  PUSH(graph->cx, graph->body.arguments, argument);
  PUSH(graph->cx, graph->arguments, (Port){.name = name});
  return argument;
}

static Values build_seeds(Trial *trial) {
  Graph *graph = trial->graph;
  Context *cx = graph->cx;
  Tensors arriving = trial->arriving;
  if (arriving.count > (size_t)graph->results.count)
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "there are %zu gradients for %d results", arriving.count,
         graph->results.count);
  if (!arriving.count && !trial_has_loss(trial))
    fail(cx, AMPC_INVALID_INPUT, graph->location,
         "gradients need a loss, which is a floating-point scalar that is returned first or named "
         "'loss', and a weight or an input that requires one");
  Value *scale = add_argument(graph, (Type){0}, "the loss scale");
  Values seeds = {0};
  for (int i = 0; i < graph->results.count; i++) {
    const Value *result = graph->body.yields.items[i];
    Builder b = {graph, &graph->body, {.location = graph->location}};
    if (result->node)
      b.origin = result->node->origin;
    Value *seed = NULL;
    if (!arriving.count && i == loss_position(graph))
      seed = scale;
    else if ((size_t)i < arriving.count && arriving.items[i].data)
      seed = build_binary(
          &b, OP_MUL, scale,
          add_argument(graph, result->type, format_string(cx, "the gradient of result %d", i)));
    PUSH(cx, seeds, seed ? build_cast(&b, seed, result->type.dtype) : NULL);
  }
  return seeds;
}

static void add_gradients(void *data) {
  Trial *trial = data;
  Graph *graph = trial->graph;
  Values seeds = build_seeds(trial);
  bool *is_wanted = NEW_ARRAY(graph->cx, bool, graph->arguments.count);
  for (int i = 0; i < graph->arguments.count; i++)
    is_wanted[i] = graph->arguments.items[i].requires_grad;
  Values gradients = differentiate_block(graph, &graph->body, seeds, is_wanted);
  for (int i = 0; i < trial->argument_count; i++) {
    Port *port = &graph->arguments.items[i];
    if (!gradients.items[i])
      continue;
    if (port->param)
      port->kind = AMPC_INPUT_WEIGHT; // So that it is not frozen.
    PUSH(graph->cx, graph->body.yields, gradients.items[i]);
    PUSH(graph->cx, graph->results, (Port){.name = port->name, .kind = AMPC_INPUT_WEIGHT});
  }
}

void trial_add_gradients(Trial *trial, Tensors arriving) {
  trial->arriving = arriving;
  attempt(trial, add_gradients);
}

void end_gradients(Graph *graph) {
  for (int i = 0; i < graph->arguments.count; i++)
    graph->arguments.items[i].requires_grad = false;
  drop_gradient_marks(graph);
}

// ---- Running ----

static DLTensor row_major(Context *cx, const DLTensor *tensor) {
  DLTensor dense = *tensor;
  dense.strides = NULL;
  if (same_layout(tensor, &dense))
    return dense;
  dense.data = allocate(cx, (size_t)tensor_elements(tensor), tensor->dtype.bits / 8);
  dense.byte_offset = 0;
  tensor_copy(&dense, tensor);
  return dense;
}

// The value of one of the model's arguments. `next` counts those that were given.
static const DLTensor *model_argument(Trial *trial, int index, size_t *next) {
  const char *param = trial->graph->arguments.items[index].param;
  if (!param || trial->given.count == (size_t)trial->argument_count)
    return &trial->given.items[(*next)++];
  const DLTensor *weight = map_find(&trial->module->weights, param, strlen(param));
  if (!weight)
    fail(&trial->cx, AMPC_INVALID_INPUT, trial->graph->location, "weight '%s' has no value", param);
  return weight;
}

static void check_input_count(Trial *trial) {
  size_t count = 0;
  for (int i = 0; i < trial->argument_count; i++)
    count += !trial->graph->arguments.items[i].param;
  if (trial->given.count != count && trial->given.count != (size_t)trial->argument_count)
    fail(&trial->cx, AMPC_INVALID_INPUT, NOWHERE, "the model has %zu inputs, not %zu", count,
         trial->given.count);
  if (trial->given.count && !trial->given.items)
    fail(&trial->cx, AMPC_INVALID_INPUT, NOWHERE, "the inputs are NULL");
}

// Constants go into the frame, once, and the rest among the inputs.
static void gather_arguments(Trial *trial) {
  Graph *graph = trial->graph;
  DLTensor *input = trial->inputs;
  size_t next = 0;
  for (int i = 0; i < trial->argument_count; i++) {
    const DLTensor *value = model_argument(trial, i, &next);
    if (!graph_argument_is_constant(graph, i)) {
      *input++ = *value;
    } else if (!trial->frame[i].address) {
      check_weight(graph, graph->arguments.items[i].param, graph->body.arguments.items[i]->type,
                   value);
      DLTensor dense = row_major(&trial->cx, value);
      trial->frame[i].address = tensor_data(&dense);
    }
  }
  if (graph->arguments.count > trial->argument_count)
    *input++ = (DLTensor){&trial->loss_scale, {kDLCPU, 0}, .dtype = dtype_to_dlpack(DTYPE_F32)};
  for (size_t i = 0; i < trial->arriving.count; i++)
    if (trial->arriving.items[i].data)
      *input++ = trial->arriving.items[i];
}

static void compile(Trial *trial) {
  Context *cx = &trial->cx;
  Graph *graph = trial->graph;
  end_gradients(graph);
  const Planner *planner = trial->planner = compile_graph(graph);
  Text object = plan_code(planner, CODE_OBJECT);
  fail_unless_ok(cx, program_create(&planner->plan, cpu_choose_level(cx, trial->options.cpu),
                                    object.items, (size_t)object.count, &trial->program));
  for (int i = 0; i < planner->plan.symbols.count; i++)
    if (planner->plan.symbols.items[i].argument < 0)
      fail(cx, AMPC_UNSUPPORTED, graph->location, "no input's shape gives the size '%s'",
           ampc_launch_symbol_name(trial->program, i));
  trial->frame = NEW_ARRAY(cx, FrameWord, planner->plan.ports.count);
  trial->inputs = NEW_ARRAY(cx, DLTensor, graph->arguments.count);
  trial->results = NEW_ARRAY(cx, DLTensor, graph->results.count);
  trial->owned_results = NEW_ARRAY(cx, DLManagedTensorVersioned *, graph->results.count);
}

static ampc_status bind_and_run(Call *call) {
  Trial *trial = (Trial *)call;
  const Signature *signature = &call->program->signature;
  TRY(bind_inputs(call, trial->inputs));
  for (size_t i = 0; i < signature->result_count; i++) {
    size_t port = signature->input_count + i;
    int buffer = signature->buffers[port];
    DLTensor like = call_describe(call, buffer, (int64_t[2 * PLAN_MAX_RANK]){0});
    TRY(result_create((Allocator){0}, &like, signature->tensors[port].name,
                      &trial->owned_results[i]));
    trial->results[i] = trial->owned_results[i]->dl_tensor;
    call->addresses[buffer] = trial->results[i].data;
  }
  return call_run(call);
}

static void run(void *data) {
  Trial *trial = data;
  check_input_count(trial);
  if (!trial->program)
    compile(trial);
  release_results(trial);
  gather_arguments(trial);
  int threads = omp_get_max_threads();
  if (!trial->constants)
    fail_unless_ok(&trial->cx,
                   ampc_launch_prepare(trial->program, trial->frame, threads, &trial->constants));
  Device cpu = {.functions = &cpu_functions, .place = {kDLCPU, 0}};
  trial->call = (Call){.program = trial->program,
                       .device = &cpu,
                       .constants = (char *)trial->constants,
                       .threads = threads,
                       .host = trial->host,
                       .times = trial->times};
  fail_unless_ok(&trial->cx, call_launch(&trial->call, trial->frame, bind_and_run));
}

Tensors trial_run(Trial *trial, Tensors inputs, double loss_scale) {
  trial->given = inputs;
  trial->loss_scale = (float)loss_scale;
  attempt(trial, run);
  return (Tensors){trial->results, (size_t)trial->graph->results.count};
}

static void profile(void *data) {
  Trial *trial = data;
  Steps steps = trial->planner->steps;
  trial->times = NEW_ARRAY(&trial->cx, ampc_kernel_time, steps.count);
  run(trial);
  trial->profile = (StepTimes){0};
  for (int i = 0; i < steps.count; i++)
    if (trial->times[i].launches && steps.items[i].node)
      PUSH(&trial->cx, trial->profile,
           (StepTime){step_main_op(&steps.items[i])->origin, trial->times[i].seconds});
  trial->times = NULL;
}

StepTimes trial_profile(Trial *trial, Tensors inputs, double loss_scale) {
  trial->given = inputs;
  trial->loss_scale = (float)loss_scale;
  attempt(trial, profile);
  return trial->profile;
}
