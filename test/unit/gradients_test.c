// Gradients of the seeded random graphs, in float64, against finite differences. The graphs go
// through the whole pipeline, so this covers what is saved and recomputed too.
#include "gradients.h"

#include "autodiff/autodiff.h"
#include "eval/interpreter.h"
#include "ir/infer.h"
#include "ir/regions.h"
#include "mlir/export.h"
#include "mlir/import.h"
#include "pipeline/pipeline.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static Seeds seeds;

static Graph *parse(Context *cx, const Options *options, const char *text) {
  return import_mlir(cx, options, "case.mlir", text, strlen(text)).items[0];
}

static Graph *reread(Graph *graph) {
  return parse(graph->cx, graph->options, export_mlir(graph->cx, (Graphs){&graph, 1, 1}, false));
}

static Graph *typed_graph(Context *cx, const Case *test) {
  Options *options = NEW(cx, Options);
  *options = DEFAULT_OPTIONS;
  FOR_EACH (setting, test->settings)
    options_set(cx, options, setting.name, setting.value);
  Graph *graph = parse(cx, options, test->text);
  run_pass(graph, find_pass("autocast"));
  return graph;
}

static Tensor random_like(Context *cx, Random *random, const Tensor *model) {
  Tensor tensor = tensor_create(cx, model->dtype, model->rank, model->sizes);
  for (int64_t e = 0; e < tensor.element_count; e++)
    tensor.elements[e] =
        number_convert((Number){.real = 2 * random_unit(random) - 1}, DTYPE_F64, tensor.dtype);
  return tensor;
}

// ---- Running both halves ----

// Asks for most gradients, and sometimes makes checkpoints of a few ops each.
static void prepare_for_training(Graph *graph, Random *random) {
  for (int i = 0; i < graph->arguments.count; i++)
    graph->arguments.items[i].requires_grad =
        is_floating_tensor(graph->body.arguments.items[i]) && random_chance(random, 85);
  int length = random_chance(random, 25) ? random_between(random, 2, 12) : 0;
  for (int i = 0; length && i < graph->body.nodes.count; i++)
    graph->body.nodes.items[i]->origin.checkpoint = i / length % 3;
}

typedef struct {
  Graph *backward; // NULL if there is none.
  Tensor *arguments;
  Tensor **seeds; // By result of the forward; NULL where no gradient arrives.
} BackwardCall;

static Tensor number_of(Context *cx, int64_t value) {
  Tensor number = tensor_create(cx, DTYPE_I64, 0, &value);
  number.elements[0].integer = value;
  return number;
}

// Splits the graph and runs its forward, as a binding would.
static BackwardCall run_forward(Graph *graph, const Case *test, const Tensor *arguments,
                                Random *random) {
  Context *cx = graph->cx;
  BackwardCall call = {.seeds = NEW_ARRAY(cx, Tensor *, graph->results.count)};
  prepare_for_training(graph, random);
  graph = reread(graph);
  run_pipeline(graph);
  Graph *backward = graph->backward;
  if (!backward)
    return call;
  const Tensor *results = interpret(reread(graph), arguments, NULL);
  const int64_t *symbols = case_symbols(test, graph);
  call.arguments = NEW_ARRAY(cx, Tensor, backward->arguments.count);
  LIST(int64_t) arriving = {0};
  for (int i = 0; i < backward->arguments.count; i++) {
    Port port = backward->arguments.items[i];
    Tensor *argument = &call.arguments[i];
    if (port.link == LINK_NONE)
      *argument = number_of(cx, expr_evaluate(cx, port.symbol, symbols));
    else if (port.link == LINK_GRADIENT)
      *argument = random_like(cx, random, &results[port.linked]);
    else
      *argument = (port.link == LINK_ARGUMENT ? arguments : results)[port.linked];
    ENSURE(cx, port.link != LINK_ARGUMENT || !graph->arguments.items[port.linked].is_written);
    if (port.link == LINK_GRADIENT && (!arriving.count || random_chance(random, 60))) {
      PUSH(cx, arriving, port.linked);
      call.seeds[port.linked] = argument;
    }
  }
  specialize_backward(backward, (Ints){arriving.items, arriving.count});
  call.backward = reread(backward);
  return call;
}

Case generate_backward_case(Context *cx, uint64_t seed) {
  Case test = generate_case(cx, seed);
  BackwardCall call =
      run_forward(typed_graph(cx, &test), &test, test.arguments.items, &(Random){seed});
  if (!call.backward || !call.backward->results.count)
    return test;
  test.text = export_mlir(cx, (Graphs){&call.backward, 1, 1}, false);
  test.arguments.items = call.arguments;
  test.arguments.count = test.arguments.capacity = call.backward->arguments.count;
  return test;
}

// ---- Finite differences ----

// Returns false if the block turns a tensor into a number, which stops its gradient.
static bool make_float64(Graph *graph, Block *block) {
  bool is_smooth = true;
  FOR_EACH (node, block->nodes) {
    is_smooth &= node->op != OP_ITEM;
    if (dtype_is_float(node->attrs.dtype) && node->op != OP_RANDOM)
      node->attrs.dtype = DTYPE_F64;
    // As in PyTorch, a value that a repeated index overwrites still gets a gradient.
    if (node->op == OP_INDEX_PUT && value_op(node_operand(node, 2)) != OP_IOTA)
      node->attrs.accumulate = true;
    if (!node->body) {
      node_result(node)->type = infer_type(graph, node);
      continue;
    }
    for (int i = 0; i < node->operands.count; i++)
      node->body->arguments.items[i]->type = region_argument_type(graph->cx, node, i);
    is_smooth &= make_float64(graph, node->body);
    for (int i = 0; i < node->results.count; i++)
      node->results.items[i]->type = region_result_type(graph->cx, node, i);
  }
  return is_smooth;
}

typedef struct {
  double value, magnitude; // A sum, and that of its terms' sizes.
} Sum;

static void add_products(Sum *sum, const Tensor *a, const Tensor *b) {
  for (int64_t e = 0; e < a->element_count; e++) {
    sum->value += a->elements[e].real * b->elements[e].real;
    sum->magnitude += fabs(a->elements[e].real * b->elements[e].real);
  }
}

typedef struct {
  Context cx;
  uint64_t seed;
  Graph *graph;
  Tensor *arguments;
  Tensor **directions; // By argument; NULL for one that stays.
  Tensor **seeds;
  bool has_gradient, has_compared;
} Trial;

// The results weighed by their seeds, a step away from the arguments.
static Sum objective(Trial *t, double step) {
  int count = t->graph->arguments.count;
  Tensor *moved = COPY_ARRAY(&t->cx, Tensor, t->arguments, count);
  for (int i = 0; i < count; i++) {
    moved[i] = tensor_convert(&t->cx, &moved[i], moved[i].dtype);
    for (int64_t e = 0; t->directions[i] && e < moved[i].element_count; e++)
      moved[i].elements[e].real += step * t->directions[i]->elements[e].real;
  }
  const Tensor *results = interpret(t->graph, moved, NULL);
  Sum sum = {0};
  for (int i = 0; i < t->graph->results.count; i++)
    if (t->seeds[i])
      add_products(&sum, &results[i], t->seeds[i]);
  return sum;
}

// The derivative along the directions, by the backward.
static Sum derivative(Trial *t, BackwardCall call) {
  const Tensor *gradients = interpret(call.backward, call.arguments, NULL);
  Sum sum = {0};
  for (int i = 0; i < call.backward->results.count; i++)
    add_products(&sum, &gradients[i], t->directions[call.backward->results.items[i].linked]);
  return sum;
}

static void compare_with_differences(void *data) {
  const double step = 1e-7;
  Trial *t = data;
  Context *cx = &t->cx;
  Random *random = &(Random){t->seed};
  Case test = generate_case(cx, t->seed);
  Graph *graph = t->graph = typed_graph(cx, &test);
  t->arguments = test.arguments.items;
  for (int i = 0; i < graph->arguments.count; i++) {
    if (!is_floating_tensor(graph->body.arguments.items[i]))
      continue;
    // New data, since 16-bit values would often tie.
    t->arguments[i].dtype = graph->body.arguments.items[i]->type.dtype = DTYPE_F64;
    t->arguments[i] = random_like(cx, random, &t->arguments[i]);
  }
  if (!make_float64(graph, &graph->body))
    return;
  BackwardCall call = run_forward(graph, &test, t->arguments, random);
  if (!call.backward)
    return;
  t->has_gradient = true;
  t->seeds = call.seeds;
  t->directions = NEW_ARRAY(cx, Tensor *, graph->arguments.count);
  for (int i = 0; i < graph->arguments.count; i++)
    if (graph->arguments.items[i].requires_grad) {
      t->directions[i] = NEW(cx, Tensor);
      *t->directions[i] = random_like(cx, random, &t->arguments[i]);
    }
  Sum exact = derivative(t, call), here = objective(t, 0);
  double before = (here.value - objective(t, -step).value) / step;
  double after = (objective(t, step).value - here.value) / step;
  double tolerance = 1e-6 * exact.magnitude + 1e-14 / step * (here.magnitude + 1);
  // At a kink or a jump the two sides differ, and there is nothing to compare with.
  t->has_compared = fabs(after - before) <= tolerance;
  if (t->has_compared && !(fabs(exact.value - (before + after) / 2) <= tolerance))
    fail(cx, AMPC_INTERNAL, NOWHERE, "the backward gives %.12g, and differences give %.12g",
         exact.value, (before + after) / 2);
}

static void gradients_match_finite_differences(void **state) {
  (void)state;
  enum { MAX_FAILURES = 5, SEEDS_FOR_A_TALLY = 100 };
  int failures = 0, differentiated = 0, compared = 0;
  for (uint64_t i = 0; i < seeds.count && failures < MAX_FAILURES; i++) {
    Trial t = {.seed = seeds.first + i};
    if (context_try(&t.cx, compare_with_differences, &t) != AMPC_OK) {
      failures++;
      fprintf(stderr, "\nseed %" PRIu64 " fails: %s\n", t.seed, ampc_last_error());
      if (t.graph)
        fputs(export_mlir(&t.cx, (Graphs){&t.graph, 1, 1}, false), stderr);
    }
    differentiated += t.has_gradient;
    compared += t.has_compared;
    context_clear(&t.cx);
  }
  assert_int_equal(failures, 0);
  if (seeds.count >= SEEDS_FOR_A_TALLY)
    assert_true(differentiated > (int)seeds.count / 2 && compared > 0.9 * differentiated);
}

int test_random_gradients(Seeds chosen) {
  seeds = chosen;
  const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_match_finite_differences)};
  return cmocka_run_group_tests_name("random_gradients", tests, NULL, NULL);
}
