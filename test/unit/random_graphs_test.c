// Seeded random graphs. Every pass must keep a graph's meaning and print what can be read back,
// and compiled code must agree with the interpreter.
#include "bounds.h"
#include "compiled_run.h"
#include "eval/interpreter.h"
#include "generator.h"
#include "gradients.h"
#include "mlir/export.h"
#include "mlir/import.h"
#include "pipeline/pipeline.h"

#include <inttypes.h>
#include <math.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

enum { WHOLE = -1 };

static Seeds seeds;

// How many elements were compared, and how many of them against bounds that mean something.
typedef struct {
  double results, tight_results;
} Tally;

typedef struct Trial {
  Context cx;
  uint64_t seed;
  Case (*generate)(Context *cx, uint64_t seed);
  const WrittenCase *written; // If set, the seed chooses only the data and the target.
  int cut;                    // The position of the only node whose result counts, or WHOLE.
  bool is_past_the_end;
  Case test;
  Options options;
  const char *stage;
  void (*check)(struct Trial *t);
  Tally *tally;
} Trial;

static Graph *parse(Trial *t, const char *text) {
  return import_mlir(&t->cx, &t->options, "case.mlir", text, strlen(text)).items[0];
}

static const char *print(Graph *graph) {
  return export_mlir(graph->cx, (Graphs){&graph, 1, 1}, true);
}

static double as_real(const Tensor *tensor, int64_t e) {
  return number_convert(tensor->elements[e], tensor->dtype, DTYPE_F64).real;
}

static Graph *typed_graph(Trial *t) {
  t->stage = "import and autocast";
  Graph *graph = parse(t, t->test.text);
  run_pass(graph, find_pass("autocast"));
  return graph;
}

// On a GPU a 16-bit convolution may be rounded before its bias is added, and its weight's gradient
// before it is widened, or may not.
static Value *allow_early_rounding(Builder *b, Node *node, void *exact_rounding) {
  if (node->op == OP_CONVOLUTION_WEIGHT_GRADIENT) {
    *(bool *)exact_rounding = false;
    Value *gradient = build_like(b, node, node->operands);
    return build_cast(b, build_cast(b, gradient, node_operand(node, 0)->type.dtype),
                      gradient->type.dtype);
  }
  if (node->op < OP_CONVOLUTION || node->op > OP_CONVOLUTION_INPUT_GRADIENT ||
      node->operands.count < 3 || !dtype_is_low(node_result(node)->type.dtype))
    return NULL;
  *(bool *)exact_rounding = false;
  Value *sums = build_like(b, node, (Values){node->operands.items, 2, 0});
  Value *bias = node_operand(node, 2);
  return build_binary(b, OP_ADD, sums,
                      build_unsqueeze(b, bias, bias->type.rank, sums->type.rank - 2));
}

static Bounds *allowed_results(Trial *t, bool exact_rounding, bool is_for_gpu) {
  Graph *graph = typed_graph(t);
  t->stage = "bounds";
  if (is_for_gpu)
    rewrite_block(graph, &graph->body, allow_early_rounding, &exact_rounding);
  run_pass(graph, find_pass("decompose"));
  Bounds *bounds =
      bound_results(graph, t->test.arguments.items, case_symbols(&t->test, graph), exact_rounding);
  for (int i = 0; i < graph->results.count; i++)
    if (bounds[i].low.element_count) {
      t->tally->results++;
      t->tally->tight_results +=
          (double)count_tight(&bounds[i]) / (double)bounds[i].low.element_count;
    }
  return bounds;
}

static void expect_within(Trial *t, const Bounds *bounds, const Tensor *reference,
                          const Tensor *results, int count) {
  for (int i = 0; i < count; i++) {
    ENSURE(&t->cx, results[i].dtype == reference[i].dtype && results[i].rank == reference[i].rank);
    ENSURE(&t->cx, memcmp(results[i].sizes, reference[i].sizes, sizeof results[i].sizes) == 0);
    int64_t e = find_outlier(&bounds[i], &results[i]);
    if (e >= 0)
      fail(&t->cx, AMPC_INTERNAL, NOWHERE,
           "element %" PRId64 " of result %d is %.9g, outside [%.9g, %.9g]; the reference is %.9g",
           e, i, as_real(&results[i], e), as_real(&bounds[i].low, e), as_real(&bounds[i].high, e),
           as_real(&reference[i], e));
  }
}

static void expect_identical(Trial *t, const Tensor *before, const Tensor *after, int count) {
  for (int i = 0; i < count; i++)
    for (int64_t e = 0; e < before[i].element_count; e++)
      if (before[i].elements[e].integer != after[i].elements[e].integer &&
          !(isnan(as_real(&before[i], e)) && isnan(as_real(&after[i], e))))
        fail(&t->cx, AMPC_INTERNAL, NOWHERE, "element %" PRId64 " of result %d was %a and is %a", e,
             i, as_real(&before[i], e), as_real(&after[i], e));
}

// The graph as it is read back from its text, which must print the same.
static Graph *reread(Trial *t, Graph *graph) {
  const char *text = print(graph);
  Graph *copy = parse(t, text);
  if (strcmp(text, print(copy)) != 0)
    fail(&t->cx, AMPC_INTERNAL, NOWHERE, "the text changes when it is read and printed again");
  return copy;
}

static void check_passes(Trial *t) {
  const Tensor *arguments = t->test.arguments.items;
  const Bounds *bounds = allowed_results(t, true, false);
  Graph *graph = typed_graph(t);
  int count = graph->results.count;
  t->stage = "the interpreter";
  const Tensor *reference = interpret(graph, arguments, NULL);
  graph = reread(t, parse(t, t->test.text));
  for (size_t i = 0; pass_at(i); i++) {
    t->stage = pass_at(i)->name;
    run_pass(graph, pass_at(i));
    const Tensor *results = interpret(reread(t, graph), arguments, NULL);
    expect_within(t, bounds, reference, results, count);
    if (i <= 2) // Up to hoist-casts, no pass changes any arithmetic.
      expect_identical(t, reference, results, count);
  }
  t->stage = "the pipeline, run again";
  graph = reread(t, graph);
  run_pipeline(graph);
  expect_within(t, bounds, reference, interpret(graph, arguments, NULL), count);
}

static void check_code(Trial *t, RunChoices choices, const char *where) {
  const Bounds *bounds = allowed_results(t, choices.exact_rounding, choices.arch != NULL);
  Graph *graph = typed_graph(t);
  const Tensor *reference = interpret(graph, t->test.arguments.items, NULL);
  t->stage = format_string(&t->cx, "code for %s, with exact_rounding=%s", where,
                           choices.exact_rounding ? "true" : "false");
  expect_within(t, bounds, reference, compile_and_run(&t->test, graph, choices),
                graph->results.count);
}

// Four seeds in a row cover two machines with and without exact rounding.
static void check_cpu_code(Trial *t) {
  RunChoices choices = {.cpu = t->seed & 1 ? "x86-64-v3" : "host",
                        .exact_rounding = t->seed & 2,
                        .guards_start = t->seed % 5 == 0,
                        .threads = 1 + (int)(t->seed % 3)};
  check_code(t, choices, format_string(&t->cx, "%s on %d threads", choices.cpu, choices.threads));
}

static void check_cuda_code(Trial *t) {
  RunChoices choices = {.arch = t->seed & 1 ? "sm_80" : "sm_90",
                        .exact_rounding = t->seed & 2,
                        .guards_start = true,
                        .misaligns = t->seed % 5 == 0};
  check_code(t, choices, choices.arch);
}

// ---- The sweep ----

// Makes the case return the result of one node and nothing else. False if there is no such node.
static bool cut_at(Trial *t, int position) {
  Graph *graph = parse(t, t->test.text);
  if (position >= graph->body.nodes.count)
    return false;
  graph->body.yields.items[0] = node_result(graph->body.nodes.items[position]);
  graph->results.items[0] = (Port){0};
  graph->body.yields.count = graph->results.count = 1;
  graph_remove_dead(graph);
  t->test.text = export_mlir(&t->cx, (Graphs){&graph, 1, 1}, false);
  return true;
}

static void generate_and_check(void *data) {
  Trial *t = data;
  t->stage = "generation";
  t->test.text = NULL;
  t->test =
      t->written ? fill_written_case(&t->cx, t->written, t->seed) : t->generate(&t->cx, t->seed);
  t->options = DEFAULT_OPTIONS;
  FOR_EACH (setting, t->test.settings)
    options_set(&t->cx, &t->options, setting.name, setting.value);
  t->is_past_the_end = t->cut != WHOLE && !cut_at(t, t->cut);
  if (!t->is_past_the_end)
    t->check(t);
}

static void describe_failure(const Trial *t, const char *problem) {
  fprintf(stderr, "\nseed %" PRIu64 "%s fails in %s: %s\n", t->seed,
          t->cut == WHOLE ? "" : ", cut short,", t->stage, problem);
  fprintf(stderr, "// ampc-unit-tests --seeds=1 --first-seed=%" PRIu64 "\n//", t->seed);
  FOR_EACH (setting, t->test.settings)
    fprintf(stderr, " %s=%s", setting.name, setting.value);
  for (const char *name = "nm"; *name; name++) {
    const int64_t *value = map_find(&t->test.symbols, name, 1);
    if (value)
      fprintf(stderr, " %c=%" PRId64, *name, *value);
  }
  fprintf(stderr, "\n%s", t->test.text ? t->test.text : "");
}

static const Trial *running;

// A guard page or LLVM ends the program, and the seed would be lost with it.
static void describe_crash(int number) {
  // NOLINTNEXTLINE(bugprone-signal-handler): nothing runs after this.
  describe_failure(running, strsignal(number));
  signal(number, SIG_DFL);
  raise(number);
}

static void on_crash(void (*handler)(int number)) {
  static const int numbers[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};
  for (int i = 0; i < COUNT_OF(numbers); i++)
    signal(numbers[i], handler);
}

static bool fails(Trial *trial) {
  running = trial;
  bool has_failed = context_try(&trial->cx, generate_and_check, trial) != AMPC_OK;
  if (has_failed)
    describe_failure(trial, ampc_last_error());
  context_clear(&trial->cx);
  running = NULL;
  return has_failed;
}

// Prints the shortest start of the graph that fails too, if one does.
static void shrink(Trial trial) {
  for (trial.cut = 0; !trial.is_past_the_end && !fails(&trial);)
    trial.cut++;
}

static void sweep(Case (*generate)(Context *cx, uint64_t seed), void (*check)(Trial *t)) {
  enum { MAX_FAILURES = 10, SEEDS_FOR_A_TALLY = 100 };
  Tally tally = {0};
  int failures = 0;
  on_crash(describe_crash);
  for (uint64_t i = 0; i < seeds.count && failures < MAX_FAILURES; i++) {
    const Trial trial = {.seed = seeds.first + i,
                         .generate = generate,
                         .cut = WHOLE,
                         .check = check,
                         .tally = &tally};
    Trial attempt = trial;
    if (fails(&attempt)) {
      shrink(trial);
      failures++;
    }
  }
  on_crash(SIG_DFL);
  assert_int_equal(failures, 0);
  // Bounds that allowed anything would pass any compiler. A backward's chains are longer, and so
  // its bounds wider.
  double share = generate == generate_case ? 0.95 : 0.9;
  if (seeds.count >= SEEDS_FOR_A_TALLY)
    assert_true(tally.tight_results > share * tally.results);
}

static void (*check_target)(Trial *t);

static void passes_keep_the_meaning(void **state) {
  (void)state;
  sweep(generate_case, check_passes);
}

static void compiled_code_agrees_with_the_interpreter(void **state) {
  (void)state;
  sweep(generate_case, check_target);
}

static void compiled_backwards_agree_with_the_interpreter(void **state) {
  (void)state;
  sweep(generate_backward_case, check_cpu_code);
}

static void check_written(const WrittenCase *cases, Seeds each, void (*check)(Trial *t)) {
  for (const WrittenCase *written = cases; written->text; written++)
    for (uint64_t i = 0; i < each.count; i++)
      assert_false(fails(&(Trial){.seed = each.first + i,
                                  .written = written,
                                  .cut = WHOLE,
                                  .check = check,
                                  .tally = &(Tally){0}}));
}

static void reduced_cases_stay_right(void **state) {
  (void)state;
  check_written(reduced_cases, (Seeds){.first = 0, .count = 4}, check_target);
}

static void convolutions_agree_with_the_interpreter(void **state) {
  (void)state;
  check_written(convolution_cases, (Seeds){.first = 1, .count = 2}, check_cpu_code);
}

int test_random_passes(Seeds chosen) {
  seeds = chosen;
  const struct CMUnitTest tests[] = {cmocka_unit_test(passes_keep_the_meaning)};
  return cmocka_run_group_tests_name("random_passes", tests, NULL, NULL);
}

static int test_target(const char *group, Seeds chosen, void (*check)(Trial *t)) {
  seeds = chosen;
  check_target = check;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(reduced_cases_stay_right),
      cmocka_unit_test(compiled_code_agrees_with_the_interpreter),
  };
  return cmocka_run_group_tests_name(group, tests, NULL, NULL);
}

int test_random_code(Seeds chosen) { return test_target("random_code", chosen, check_cpu_code); }

int test_convolutions(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(convolutions_agree_with_the_interpreter)};
  return cmocka_run_group_tests_name("convolutions", tests, NULL, NULL);
}

// NVRTC takes several times as long as LLVM, so the GPU gets a share of the seeds.
int test_random_cuda(Seeds chosen) {
  chosen.count = (chosen.count + 2) / 3;
  return test_target("random_cuda", chosen, check_cuda_code);
}

int test_random_backwards(Seeds chosen) {
  seeds = chosen;
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(compiled_backwards_agree_with_the_interpreter)};
  return cmocka_run_group_tests_name("random_backwards", tests, NULL, NULL);
}
