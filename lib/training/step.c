// The train-step pass: forward, backward, the check, clipping and the updates in one function, with
// no decision left to the host.
#include "training/step.h"

#include "autodiff/autodiff.h"
#include "training/seed.h"
#include "training/training.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

// ---- What the model is ----

static bool seeds_random(const Block *block, const Value *value) {
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_AUTOCAST && seeds_random(node->body, value))
      return true;
    for (int i = 0; i < node->operands.count; i++)
      if (node_operand(node, i) == value &&
          (node->op == OP_RANDOM ||
           (node->body && seeds_random(node->body, node->body->arguments.items[i]))))
        return true;
  }
  return false;
}

bool is_seed_argument(const Graph *graph, int index) {
  const Port *port = &graph->arguments.items[index];
  const Value *value = graph->body.arguments.items[index];
  return port->param && port->is_written && value->type.dtype == DTYPE_I64 &&
         seeds_random(&graph->body, value);
}

static bool computes_in_f16(const Block *block) {
  FOR_EACH (node, block->nodes) {
    FOR_EACH (result, node->results)
      if (result->type.dtype == DTYPE_F16)
        return true;
    if (node->body && computes_in_f16(node->body))
      return true;
  }
  return false;
}

int loss_position(const Graph *graph) {
  int position = -1;
  for (int i = 0; i < graph->results.count; i++) {
    const Port *port = &graph->results.items[i];
    if (!port->is_written && (position < 0 || (port->name && strcmp(port->name, "loss") == 0)))
      position = i;
  }
  return position;
}

static Value *find_loss(const Graph *graph) {
  Context *cx = graph->cx;
  if (loss_position(graph) < 0)
    fail(cx, AMPC_INVALID_INPUT, graph->location, "there is no loss to train on: it has no result");
  Value *loss = graph->body.yields.items[loss_position(graph)];
  if (!dtype_is_float(loss->type.dtype) || !expr_is(type_elements(cx, loss->type), 1))
    fail(cx, AMPC_INVALID_INPUT, loss->node ? loss->node->origin.location : graph->location,
         "the loss must be a floating-point scalar, not %s; return it first, or name it 'loss'",
         type_text(cx, loss->type));
  return loss;
}

// Text that marks no weight trains them all. An export, which has metadata, always marks its own.
static bool marks_trained_weights(const Graph *graph) {
  FOR_EACH (port, graph->arguments)
    if (port.param && port.requires_grad)
      return true;
  return graph->metadata != NULL;
}

static Value *written_value(const Graph *graph, int argument) {
  for (int i = 0; i < graph->results.count; i++)
    if (graph->results.items[i].is_written && graph->results.items[i].writes == argument)
      return graph->body.yields.items[i];
  return NULL;
}

// ---- The signature ----

static void keep_argument(Graph *graph, const Graph *model, int index, ampc_input_kind kind) {
  Port port = model->arguments.items[index];
  port.requires_grad = port.is_written = false;
  port.kind = kind;
  if (kind == AMPC_INPUT_WEIGHT) {
    port.name = port.param;
    port.strides = (Sizes){0};
  }
  PUSH(graph->cx, graph->arguments, port);
  PUSH(graph->cx, graph->body.arguments, model->body.arguments.items[index]);
}

// The data comes first, and is no longer written.
static Weights keep_arguments(Graph *graph, const Graph *model) {
  for (int i = 0; i < model->arguments.count; i++)
    if (!model->arguments.items[i].param || model->arguments.items[i].is_constant)
      keep_argument(graph, model, i, AMPC_INPUT_DATA);

  Weights weights = {0};
  bool is_marked = marks_trained_weights(model);
  for (int i = 0; i < model->arguments.count; i++) {
    const Port *port = &model->arguments.items[i];
    if (!port->param || port->is_constant || is_seed_argument(model, i))
      continue;
    Weight weight = {model->body.arguments.items[i], graph->arguments.count, port->param,
                     port->requires_grad, written_value(model, i)};
    if (weight.is_trained && weight.next)
      fail(graph->cx, AMPC_UNSUPPORTED, graph->location,
           "the model updates '%s', which the optimizer would update too", port->param);
    weight.is_trained |= !is_marked && !weight.next;
    FOR_EACH (other, weights)
      if (strcmp(other.name, weight.name) == 0)
        fail(graph->cx, AMPC_INVALID_INPUT, graph->location,
             "two arguments are the weight '%s'; to tie them, use one argument twice", weight.name);
    if (strncmp(weight.name, "train.", strlen("train.")) == 0)
      fail(graph->cx, AMPC_INVALID_INPUT, graph->location,
           "a weight cannot be named '%s': the optimizer's own names start so", weight.name);
    keep_argument(graph, model, i, AMPC_INPUT_WEIGHT);
    PUSH(graph->cx, weights, weight);
  }
  return weights;
}

static void replace_seeds(Builder *b, const Graph *model, Value *steps) {
  Value *seed = add_setting(b, "seed", DTYPE_I64, 0);
  seed = build_add(b, build_mul(b, seed, build_integer(b, SEED_SPACING)), steps);
  for (int i = 0; i < model->arguments.count; i++) {
    Value *argument = model->body.arguments.items[i];
    if (is_seed_argument(model, i))
      argument->replacement = argument->type.is_number ? build_unary(b, OP_ITEM, seed) : seed;
  }
}

// ---- The step ----

static Value *build_is_finite(Builder *b, Value *x) {
  return build_binary(b, OP_LT, build_unary(b, OP_ABS, x), build_real(b, INFINITY));
}

// As torch.nn.utils.clip_grad_norm_.
static Value *clipping_factor(Builder *b, Value *norm) {
  Value *limit = add_setting(b, "clip_norm", DTYPE_F64, INFINITY);
  Value *ratio = build_div(b, limit, build_add(b, norm, build_real(b, 1e-6)));
  return build_binary(b, OP_MINIMUM, ratio, build_real(b, 1));
}

// Statistics of a forward that overflowed would stay NaN for ever.
static void update_buffers(Builder *b, Weights weights, Value *loss) {
  Value *is_sound = build_is_finite(b, loss);
  FOR_EACH (weight, weights) {
    if (!weight.next)
      continue;
    Value *next = value_resolve(weight.next);
    if (dtype_is_float(next->type.dtype))
      next = build_where(b, is_sound, next, weight.argument);
    write_back(b, weight.argument, next);
  }
}

static void build_step(Graph *graph) {
  Graph model = *graph;
  Value *loss = find_loss(&model);
  graph->body = (Block){0};
  memset(&graph->arguments, 0, sizeof graph->arguments);
  memset(&graph->results, 0, sizeof graph->results);
  Builder builder = {graph, &graph->body, {.location = graph->location}}, *b = &builder;

  Weights weights = keep_arguments(graph, &model);
  Value *steps = add_state(b, "steps", scalar_type(DTYPE_I64));
  replace_seeds(b, &model, steps);
  FOR_EACH (node, model.body.nodes) {
    resolve_values(&node->operands);
    PUSH(graph->cx, graph->body.nodes, node);
  }
  loss = build_widen(b, build_reshape(b, loss, (Sizes){0}));
  LossScale scale = add_loss_scale(b, computes_in_f16(&model.body));
  TrainedList trained = find_gradients(b, weights, loss, scale.factor);

  Value *norm = gradient_norm(b, trained);
  Value *is_finite = build_is_finite(b, norm);
  add_result(b, "loss", build_cast(b, loss, DTYPE_F32));
  add_result(b, "scale", scale.factor);
  add_result(b, "grad_norm", build_cast(b, norm, DTYPE_F32));
  add_result(b, "skipped", build_unary(b, OP_BITWISE_NOT, is_finite));

  update_weights(b, trained, clipping_factor(b, norm), is_finite);
  update_buffers(b, weights, loss);
  update_loss_scale(b, scale, is_finite);
  write_back(b, steps, build_add(b, steps, build_integer(b, 1)));
}

// FNV-1a.
uint64_t hash_source(const char *text, size_t size) {
  uint64_t hash = 0xcbf29ce484222325;
  for (size_t i = 0; i < size; i++)
    hash = (hash ^ (unsigned char)text[i]) * 0x100000001b3;
  return hash;
}

// Tells one model from another, whatever compiled it and for whichever target.
static const char *describe_source(const Graph *graph) {
  const Options *options = graph->options;
  Text text = {0};
  text_append(graph->cx, &text, "trains %016" PRIx64 " in %s, policy %d, precision %d, rounding %d",
              graph->source_hash, dtype_name(options->dtype ? options->dtype : DTYPE_F32),
              options->policy, options->matmul_precision, options->exact_rounding);
  FOR_EACH (pattern, options->keep_f32)
    text_append(graph->cx, &text, ", f32 %s", pattern);
  FOR_EACH (pattern, options->force_low)
    text_append(graph->cx, &text, ", low %s", pattern);
  FOR_EACH (pattern, options->ignore_regions)
    text_append(graph->cx, &text, ", no region %s", pattern);
  return text.items;
}

void pass_train_step(Graph *graph) {
  if (!graph->options->train && graph->options->optimizer)
    fail(graph->cx, AMPC_INVALID_INPUT, NOWHERE, "an optimizer is of no use without --train");
  FOR_EACH (port, graph->arguments)
    if (port.kind != AMPC_INPUT_DATA)
      return;
  if (!graph->options->train)
    return;
  build_step(graph);
  graph->metadata = describe_source(graph);
  graph->has_final_types = true;
  drop_gradient_marks(graph);
  graph_remove_dead(graph);
}
