// Each allocation and each write fails in turn. --seeds=3000 leaves none out.
#include "failures.h"
#include "home.h"
#include "sample_model.h"

#include "ampc/analysis.h"
#include "ampc/scaler.h"
#include "artifact/file.h"
#include "codegen/cache.h"
#include "numerics/check.h"
#include "runtime/error.h"
#include "runtime/launch.h"

#ifdef AMPC_HAS_CUDA
#include "test/sim/sim.h"
#endif

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { SEEDS_FOR_ALL = 3000 };

static int stride; // For the compiler, whose runs are slow.

// ---- The compiler ----

// In f16 the exponential overflows, which gives the analyses something to find.
static const char model[] =
    "!x = tensor<?x2xf32>\n"
    "func.func @main(%x: !x {amp.dims = [\"n\", 2]},\n"
    "    %w: tensor<2x2xf32> {amp.param = \"w\", amp.requires_grad}) -> tensor<f32> {\n"
    "  %h = \"amp.linear\"(%x, %w) : (!x, tensor<2x2xf32>) -> !x\n"
    "  %e = \"amp.exp\"(%h) : (!x) -> !x\n"
    "  %l = \"amp.mean\"(%e) : (!x) -> tensor<f32>\n"
    "  return %l : tensor<f32>\n"
    "}\n";

static float numbers[] = {1, 2, 3, 2};
static const DLTensor matrix = {
    numbers, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, .shape = (int64_t[]){2, 2}};

static const char *const *settings; // Names and values, then NULL.
static ampc_status (*use_module)(ampc_module *module);

static ampc_status parse(const char *text, ampc_module **out_module) {
  ampc_options *options;
  *out_module = NULL;
  ampc_status status = ampc_options_create(&options);
  for (const char *const *setting = settings; *setting && status == AMPC_OK; setting += 2)
    status = ampc_options_set(options, setting[0], setting[1]);
  if (status == AMPC_OK)
    status = ampc_module_parse("m.mlir", text, strlen(text), options, out_module);
  ampc_options_free(options);
  return status;
}

static ampc_status work_on_model(void) {
  ampc_module *module;
  ampc_status status = parse(model, &module);
  if (status == AMPC_OK)
    status = ampc_module_set_weight(module, "w", &matrix);
  if (status == AMPC_OK)
    status = use_module(module);
  ampc_module_free(module);
  return status;
}

static void sweep_module(ampc_status (*use)(ampc_module *module), const char *const *given) {
  use_module = use;
  settings = given;
  assert_true(sweep_failures(work_on_model, stride) > 0);
}

#define SWEEP_MODULE(use, ...)                                                                     \
  sweep_module(use, (const char *[]){"dtype", "f16", "cpu", "host", __VA_ARGS__})

// The sample leaves the slowest to the build without sanitizers.
static void skip_if_sampled_and_sanitized(void) {
#ifdef __SANITIZE_ADDRESS__
  if (stride > 1)
    skip();
#endif
}

static const char *format;

static ampc_status emit(ampc_module *module) {
  const char *text;
  TRY(ampc_module_emit(module, format, &text));
  note_outcome(text, strlen(text));
  return AMPC_OK;
}

static void parsing_and_printing(void **state) {
  (void)state;
  format = "mlir-locations";
  SWEEP_MODULE(emit, "keep_f32", "exp", NULL);
}

static void reading_a_policy_file(void **state) {
  (void)state;
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/policy.json", home);
  const char policy[] = "{\"version\": 1, \"keep_f32\": [\"linear\"]}";
  assert_int_equal(replace_file(path, &(Piece){policy, strlen(policy)}, 1), 0);
  format = "mlir";
  SWEEP_MODULE(emit, "policy", path, NULL);
}

static ampc_status compile(ampc_module *module) {
  ampc_program *program;
  TRY(ampc_module_compile(module, &program));
  ampc_program_free(program);
  return AMPC_OK;
}

static void compiling(void **state) {
  (void)state;
  SWEEP_MODULE(compile, NULL);
}

static char artifact[PATH_MAX];

static ampc_status write_artifact(ampc_module *module) {
  unlink(artifact);
  ampc_status status = ampc_module_write_artifact(module, artifact);
  struct stat file;
  assert_int_equal(stat(artifact, &file) == 0, status == AMPC_OK);
  assert_int_equal(count_files("*.tmp") + count_files("ampc/code/?/*.??????"), 0);
  if (status == AMPC_OK)
    note_outcome(&file.st_size, sizeof file.st_size);
  return status;
}

static void writing_an_artifact(void **state) {
  (void)state;
  (void)snprintf(artifact, sizeof artifact, "%s/m.ampc", home);
  SWEEP_MODULE(write_artifact, NULL);
}

static void writing_a_training_step(void **state) {
  (void)state;
  (void)snprintf(artifact, sizeof artifact, "%s/m.ampc", home);
  SWEEP_MODULE(write_artifact, "train", "true", NULL);
}

// ---- The analyses ----

static ampc_status note_report(ampc_status status, ampc_report *const *report, const char *kind) {
  const char *text;
  if (status == AMPC_OK)
    status = ampc_report_render(*report, kind, &text);
  if (status == AMPC_OK)
    note_outcome(text, strlen(text));
  ampc_report_free(*report);
  return status;
}

static ampc_status explain(ampc_module *module) {
  ampc_explain_options options = AMPC_EXPLAIN_OPTIONS_INIT;
  options.backward = true;
  ampc_report *report;
  return note_report(ampc_explain(module, &options, &report), &report, "json");
}

static ampc_status diagnose(ampc_module *module) {
  ampc_report *report;
  return note_report(ampc_diagnose(module, &matrix, 1, NULL, &report), &report, "json");
}

static ampc_status tune(ampc_module *module) {
  ampc_report *report;
  return note_report(ampc_tune(module, &matrix, 1, NULL, &report), &report, "lowest-policy");
}

static ampc_status check_numerics(ampc_module *module) {
  ampc_numerics *check;
  const char *finding;
  TRY(ampc_numerics_begin(module, NULL, -1, &check));
  TRY(ampc_module_run_pass(module, "autocast"));
  TRY(ampc_numerics_check(check, "autocast", &finding));
  note_outcome(finding, strlen(finding));
  return AMPC_OK;
}

static void explaining(void **state) {
  (void)state;
  SWEEP_MODULE(explain, NULL);
}

static void diagnosing(void **state) {
  (void)state;
  skip_if_sampled_and_sanitized();
  SWEEP_MODULE(diagnose, NULL);
}

static void tuning(void **state) {
  (void)state;
  skip_if_sampled_and_sanitized();
  SWEEP_MODULE(tune, NULL);
}

static void checking_numerics(void **state) {
  (void)state;
  SWEEP_MODULE(check_numerics, "keep_f32", "exp", NULL);
}

// ---- The cache ----

static Text copy_source(void *source) { return *(const Text *)source; }

static void ask_twice(void *data) {
  static int number;
  Context *cx = data;
  Text source = {0};
  text_append(cx, &source, "%d", number++);
  for (int i = 0; i < 2; i++) {
    Text code = cached_code(cx, (CodeRequest){source, "", copy_source, &source});
    ENSURE(cx, code.count == source.count && !memcmp(code.items, source.items, (size_t)code.count));
  }
}

static ampc_status use_cache(void) {
  Context cx = {0};
  ampc_status status = context_try(&cx, ask_twice, &cx);
  context_clear(&cx);
  note_outcome("right", 5);
  return status;
}

static void caching(void **state) {
  (void)state;
  assert_true(sweep_failures(use_cache, 1) >= 4);
  assert_int_equal(count_files("ampc/code/?/*.??????"), 0);
}

// ---- The runtime ----

// A session that has failed for want of memory must still work.
static ampc_status run_sample(ampc_session *session, int batch) {
  static SampleInputs inputs;
  fill_sample_inputs(&inputs, batch);
  DLManagedTensorVersioned *scores;
  ampc_status status = ampc_session_run(session, inputs.tensors, 3, &scores, 1);
  if (status != AMPC_OK) {
    assert_null(scores);
    assert_true(sample_runs_right(session, &inputs));
    return status;
  }
  assert_true(sample_scores_are_right(&scores->dl_tensor, batch));
  scores->deleter(scores);
  return AMPC_OK;
}

static ampc_status load_and_run(const char *path, bool profiles) {
  ampc_program *program;
  ampc_session *session = NULL;
  ampc_session_options options = AMPC_SESSION_OPTIONS_INIT;
  options.profile = profiles;
  ampc_status status = ampc_program_load(path, &program);
  if (status == AMPC_OK)
    status = ampc_session_create(program, &options, &session);
  for (int batch = 1; batch < 10 && status == AMPC_OK; batch += 8)
    status = run_sample(session, batch);
  ampc_session_free(session);
  ampc_program_free(program);
  return status;
}

static ampc_status use_cpu(void) {
  return load_and_run(AMPC_TEST_DIR "/artifacts/version-1.ampc", true);
}

static void running_on_the_cpu(void **state) {
  (void)state;
  assert_true(sweep_failures(use_cpu, 1) >= 20);
}

static ampc_program *compiled;

static void ignore_time(const ampc_program *program, int step, const ampc_kernel_time *time) {
  (void)program, (void)step, (void)time;
}

static ampc_status launch(void) {
  float x = 3, y = 0;
  FrameWord frame[] = {{&x}, {&y}};
  Constants *constants;
  TRY(ampc_launch_prepare(compiled, frame, 1, &constants));
  ampc_launch_set_profiler(ignore_time);
  ampc_status status = ampc_launch(compiled, constants, frame, 1, NULL);
  ampc_launch_set_profiler(NULL);
  ampc_launch_free_constants(constants);
  assert_true(status != AMPC_OK || y == 6);
  return status;
}

static void compile_text(const char *text, const char *const *given) {
  ampc_module *module;
  settings = given;
  assert_int_equal(parse(text, &module), AMPC_OK);
  assert_int_equal(ampc_module_compile(module, &compiled), AMPC_OK);
  ampc_module_free(module);
}

static void launching(void **state) {
  (void)state;
  compile_text("func.func @main(%x: tensor<f32>) -> tensor<f32> {\n"
               "  %y = \"amp.add\"(%x, %x) : (tensor<f32>, tensor<f32>) -> tensor<f32>\n"
               "  return %y : tensor<f32>\n"
               "}\n",
               (const char *[]){NULL});
  assert_true(sweep_failures(launch, 1) >= 2);
  ampc_program_free(compiled);
}

static DLDevice scaler_place;
static struct {
  float gradient, inverse_scale, found_inf;
} scaled;

static ampc_status unscale(void) {
  scaled.gradient = 8;
  scaled.inverse_scale = 0.25f;
  ampc_scaler_device device = AMPC_SCALER_DEVICE_INIT;
  device.device = scaler_place;
  device.inverse_scale = &scaled.inverse_scale;
  device.found_inf = &scaled.found_inf;
  DLTensor gradient = {&scaled.gradient, scaler_place, .dtype = FLOAT32};
  ampc_status status = ampc_scaler_unscale(&gradient, 1, &device, 1);
#ifdef AMPC_HAS_CUDA
  if (scaler_place.device_type == kDLCUDA)
    assert_int_equal(sim_finish(), CUDA_SUCCESS);
#endif
  assert_true(scaled.gradient == (status == AMPC_OK ? 2 : 8));
  return status;
}

static void unscaling(void **state) {
  (void)state;
  scaler_place = (DLDevice){kDLCPU, 0};
  assert_true(sweep_failures(unscale, 1) >= 1);
}

// ---- CUDA ----

#ifdef AMPC_HAS_CUDA
static void compiling_for_cuda(void **state) {
  (void)state;
  format = "cuda";
  SWEEP_MODULE(emit, "target", "cuda", "arch", "sm_90", NULL);
}

static void compiling_with_nvrtc(void **state) {
  (void)state;
  skip_if_sampled_and_sanitized();
  format = "ptx";
  SWEEP_MODULE(emit, "target", "cuda", "arch", "sm_90", NULL);
}

static void assert_gpu_is_empty(void) {
  assert_int_equal(sim_counter("live_allocations") + sim_counter("live_graphs"), 0);
  assert_true(sim_counter("live_modules") <= 2); // The runtime's own, and the scaler's.
}

static ampc_status use_gpu(void) {
  const char *path = AMPC_TEST_DIR "/artifacts/version-1-cuda.ampc";
  TRY(load_and_run(path, false));
  return load_and_run(path, true);
}

static void running_on_a_gpu(void **state) {
  (void)state;
  assert_true(sweep_failures(use_gpu, 1) >= 20);
  assert_gpu_is_empty();
}

static ampc_status convolve(void) {
  static uint16_t zeros[8 * 8 * 4 * 4];
  DLTensor x = {zeros, {kDLCPU, 0}, 4, {kDLFloat, 16, 1}, .shape = (int64_t[]){8, 8, 4, 4}};
  ampc_session *session;
  TRY(ampc_session_create(compiled, NULL, &session));
  DLManagedTensorVersioned *result;
  ampc_status status = ampc_session_run(session, (DLTensor[]){x, x}, 2, &result, 1);
  if (result)
    result->deleter(result);
  ampc_session_free(session);
  return status;
}

static void calling_cudnn(void **state) {
  (void)state;
  compile_text("!x = tensor<8x8x4x4xf16>\n!y = tensor<8x8x3x3xf16>\n"
               "func.func @main(%x: !x, %w: !x) -> !y {\n"
               "  %y = \"amp.conv2d\"(%x, %w) {stride = [1, 1], padding = [1, 1],\n"
               "      dilation = [1, 1]} : (!x, !x) -> !y\n"
               "  return %y : !y\n"
               "}\n",
               (const char *[]){"target", "cuda", "arch", "sm_90", NULL});
  uint64_t calls = sim_counter("library_calls");
  assert_true(sweep_failures(convolve, 1) >= 2);
  assert_true(sim_counter("library_calls") > calls);
  ampc_program_free(compiled);
  assert_gpu_is_empty();
}

static void unscaling_on_a_gpu(void **state) {
  (void)state;
  scaler_place = (DLDevice){kDLCUDA, 0};
  assert_int_equal(sim_register_host(0, &scaled, sizeof scaled), CUDA_SUCCESS);
  assert_true(sweep_failures(unscale, 1) >= 1);
  assert_int_equal(sim_unregister_host(&scaled), CUDA_SUCCESS);
}
#endif

int test_shortages(Seeds chosen) {
  stride = chosen.count && chosen.count < SEEDS_FOR_ALL ? SEEDS_FOR_ALL / (int)chosen.count : 1;
#ifndef __SANITIZE_ADDRESS__
  stride = (stride + 7) / 8; // The arena calls calloc far less often.
#endif
  const struct CMUnitTest tests[] = {
      IN_NEW_HOME(caching),
      cmocka_unit_test(running_on_the_cpu),
      cmocka_unit_test(launching),
      cmocka_unit_test(unscaling),
      cmocka_unit_test(parsing_and_printing),
      IN_NEW_HOME(reading_a_policy_file),
      cmocka_unit_test(compiling),
      IN_NEW_HOME(writing_an_artifact),
      IN_NEW_HOME(writing_a_training_step),
      cmocka_unit_test(explaining),
      IN_NEW_HOME(diagnosing),
      IN_NEW_HOME(tuning),
      cmocka_unit_test(checking_numerics),
#ifdef AMPC_HAS_CUDA
      cmocka_unit_test(running_on_a_gpu),
      cmocka_unit_test(unscaling_on_a_gpu),
      cmocka_unit_test(calling_cudnn),
      cmocka_unit_test(compiling_for_cuda),
      cmocka_unit_test(compiling_with_nvrtc),
#endif
  };
  return cmocka_run_group_tests_name("shortages", tests, NULL, NULL);
}
