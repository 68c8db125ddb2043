// The public API's statuses, messages and ownership.
#include "support.h"

#include "ampc/analysis.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static const char product[] =
    "func.func @main(%a: tensor<2x2xf32>, %b: tensor<2x2xbf16>) -> tensor<2x2xf32> {\n"
    "  %c = \"amp.mm\"(%a, %b) : (tensor<2x2xf32>, tensor<2x2xbf16>) -> tensor<2x2xf32>\n"
    "  return %c : tensor<2x2xf32>\n"
    "}\n";

// `name` may be NULL for the default options.
static ampc_module *parse_with(const char *text, const char *name, const char *value) {
  ampc_options *options = NULL;
  if (name) {
    assert_int_equal(ampc_options_create(&options), AMPC_OK);
    assert_int_equal(ampc_options_set(options, name, value), AMPC_OK);
  }
  ampc_module *module;
  assert_int_equal(ampc_module_parse("m.mlir", text, strlen(text), options, &module), AMPC_OK);
  ampc_options_free(options);
  return module;
}

static void bad_options_say_what_is_expected(void **state) {
  (void)state;
  ampc_options *options;
  assert_int_equal(ampc_options_create(&options), AMPC_OK);
  assert_int_equal(ampc_options_set(options, "dtype", "f8"), AMPC_INVALID_INPUT);
  assert_string_equal(ampc_last_error(), "error: dtype cannot be 'f8'; expected bf16, f16 or f32");
  assert_int_equal(ampc_options_set(options, "dtipe", "f16"), AMPC_INVALID_INPUT);
  assert_error_holds("'dtipe'");
  assert_int_equal(ampc_options_set(options, "freeze", "yes"), AMPC_INVALID_INPUT);
  assert_int_equal(ampc_options_set(options, "keep_f32", ""), AMPC_INVALID_INPUT);
  assert_int_equal(ampc_options_set(options, "dtype", NULL), AMPC_INVALID_INPUT);
  assert_int_equal(ampc_options_set(options, "dtype", "f16"), AMPC_OK);
  ampc_options_free(options);
}

static void a_failed_parse_gives_null_and_a_place(void **state) {
  (void)state;
  ampc_module *module = (ampc_module *)&module;
  assert_int_equal(ampc_module_parse("m.mlir", "\n  ?", 4, NULL, &module), AMPC_INVALID_INPUT);
  assert_null(module);
  assert_error_holds("m.mlir:");
  assert_int_equal(ampc_module_parse("m.mlir", "", 0, NULL, &module), AMPC_INVALID_INPUT);
  assert_string_equal(ampc_last_error(), "m.mlir:1:1: error: the text holds no function");
  assert_int_equal(ampc_module_parse("m.mlir", "\n a\0b", 5, NULL, &module), AMPC_INVALID_INPUT);
  assert_error_holds("m.mlir:2:3: error: this is not text");
  assert_int_equal(ampc_module_parse("m.mlir", "ML\xefR", 4, NULL, &module), AMPC_UNSUPPORTED);
  assert_int_equal(ampc_module_parse(NULL, product, 1, NULL, &module), AMPC_INVALID_INPUT);
  ampc_module_free(NULL);
  ampc_options_free(NULL);
}

// Each copy is exactly as long as its size, so the sanitizer sees a read past the end.
static void no_prefix_of_a_program_crashes(void **state) {
  (void)state;
  size_t whole = strlen(product) - 1;
  for (size_t size = 1; size <= whole; size++) {
    char *text = malloc(size);
    assert_non_null(text);
    memcpy(text, product, size); // NOLINT(bugprone-not-null-terminated-result)
    ampc_module *module;
    ampc_status status = ampc_module_parse("m.mlir", text, size, NULL, &module);
    free(text);
    ampc_module_free(module);
    assert_int_equal(status, size == whole ? AMPC_OK : AMPC_INVALID_INPUT);
  }
}

static void no_argument_is_retained(void **state) {
  (void)state;
  char text[sizeof product], file[] = "m.mlir", pattern[] = "m.mlir:2";
  memcpy(text, product, sizeof text);
  ampc_options *options;
  assert_int_equal(ampc_options_create(&options), AMPC_OK);
  assert_int_equal(ampc_options_set(options, "keep_f32", pattern), AMPC_OK);
  ampc_module *module;
  assert_int_equal(ampc_module_parse(file, text, strlen(text), options, &module), AMPC_OK);
  ampc_options_free(options);
  text[0] = file[0] = pattern[0] = '?';
  const char *printed;
  assert_int_equal(ampc_module_run_pass(module, "autocast"), AMPC_OK);
  assert_int_equal(ampc_module_emit(module, "mlir-locations", &printed), AMPC_OK);
  assert_non_null(strstr(printed, "{reason = \"keep_f32\"}>[\"m.mlir\":2:8]"));
  ampc_module_free(module);
}

static void emitted_text_lives_as_long_as_its_module(void **state) {
  (void)state;
  ampc_module *module = parse_with(product, "dtype", "bf16");
  const char *before, *after;
  assert_int_equal(ampc_module_emit(module, "mlir", &before), AMPC_OK);
  assert_int_equal(ampc_module_run_pass(module, "autocast"), AMPC_OK);
  assert_int_equal(ampc_module_emit(module, "mlir", &after), AMPC_OK);
  assert_null(strstr(before, "amp.cast"));
  assert_non_null(strstr(after, "\"amp.cast\"(%arg0) {inserted}"));
  ampc_module_free(module);
}

static void unknown_names_leave_the_module_usable(void **state) {
  (void)state;
  ampc_module *module = parse_with(product, NULL, NULL);
  const char *text = "";
  assert_int_equal(ampc_module_run_pass(module, "autocats"), AMPC_INVALID_INPUT);
  assert_string_equal(ampc_last_error(), "error: there is no pass 'autocats'");
  assert_int_equal(ampc_module_emit(module, "xml", &text), AMPC_INVALID_INPUT);
  assert_null(text);
  assert_int_equal(ampc_module_emit(module, "mlir", &text), AMPC_OK);
  ampc_module_free(module);
}

static void a_failed_pass_closes_the_module(void **state) {
  (void)state;
  ampc_module *module = parse_with(product, NULL, NULL);
  const char *text;
  assert_int_equal(ampc_module_run_pass(module, "autocast"), AMPC_INVALID_INPUT);
  assert_error_holds("m.mlir:2:8: error: 'amp.mm' has operands of f32 and bf16");
  assert_int_equal(ampc_module_emit(module, "mlir", &text), AMPC_INVALID_INPUT);
  assert_error_holds("an earlier call failed");
  ampc_module_free(module);
}

static void passes_and_formats_are_listed(void **state) {
  (void)state;
  size_t count = 0;
  for (; ampc_pass_name(count); count++)
    assert_non_null(ampc_pass_summary(count));
  assert_null(ampc_pass_summary(count));
  assert_string_equal(ampc_pass_name(0), "autocast");
  assert_string_equal(ampc_format_name(0), "mlir");
  assert_null(ampc_format_name(SIZE_MAX));
}

// Returns its argument if every round saw its own message.
static void *fail_repeatedly(void *file) {
  for (int round = 0; round < 50; round++) {
    ampc_module *module;
    if (ampc_module_parse(file, product, 30, NULL, &module) == AMPC_OK ||
        strncmp(ampc_last_error(), file, strlen(file)) != 0)
      return NULL;
  }
  return file;
}

static void each_thread_has_its_own_error(void **state) {
  (void)state;
  char files[][8] = {"a.mlir", "b.mlir", "c.mlir", "d.mlir"};
  pthread_t threads[COUNT_OF(files)];
  for (int i = 0; i < COUNT_OF(files); i++)
    assert_int_equal(pthread_create(&threads[i], NULL, fail_repeatedly, files[i]), 0);
  for (int i = 0; i < COUNT_OF(files); i++) {
    void *answer;
    assert_int_equal(pthread_join(threads[i], &answer), 0);
    assert_ptr_equal(answer, files[i]);
  }
}

static int stop_after_the_reference(void *context, const char *stage, double done) {
  assert_non_null(stage);
  assert_true(done >= *(double *)context && done <= 1);
  *(double *)context = done;
  return done > 0;
}

static void tuning_checks_its_arguments_and_can_be_stopped(void **state) {
  (void)state;
  ampc_module *module = parse_with(product, "dtype", "bf16");
  float wide[4] = {1, 2, 3, 4};
  uint16_t narrow[4] = {0};
  int64_t shape[] = {2, 2};
  DLTensor inputs[] = {{wide, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, .shape = shape},
                       {narrow, {kDLCPU, 0}, 2, {kDLBfloat, 16, 1}, .shape = shape}};
  ampc_report *report;
  assert_int_equal(ampc_tune(NULL, inputs, 1, NULL, &report), AMPC_INVALID_INPUT);
  assert_int_equal(ampc_tune(module, NULL, 1, NULL, &report), AMPC_INVALID_INPUT);
  assert_int_equal(ampc_tune(module, inputs, 0, NULL, &report), AMPC_INVALID_INPUT);
  ampc_tune_options options = {0};
  assert_int_equal(ampc_tune(module, inputs, 1, &options, &report), AMPC_INVALID_INPUT);
  assert_error_holds("AMPC_TUNE_OPTIONS_INIT");

  double done = 0;
  options = (ampc_tune_options)AMPC_TUNE_OPTIONS_INIT;
  options.progress = stop_after_the_reference;
  options.context = &done;
  assert_int_equal(ampc_tune(module, inputs, 1, &options, &report), AMPC_HOST_FAILED);
  assert_null(report);
  assert_int_equal(ampc_module_run_pass(module, "autocast"), AMPC_OK);
  ampc_module_free(module);
}

int test_api(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(bad_options_say_what_is_expected),
      cmocka_unit_test(a_failed_parse_gives_null_and_a_place),
      cmocka_unit_test(no_prefix_of_a_program_crashes),
      cmocka_unit_test(no_argument_is_retained),
      cmocka_unit_test(emitted_text_lives_as_long_as_its_module),
      cmocka_unit_test(unknown_names_leave_the_module_usable),
      cmocka_unit_test(a_failed_pass_closes_the_module),
      cmocka_unit_test(passes_and_formats_are_listed),
      cmocka_unit_test(each_thread_has_its_own_error),
      cmocka_unit_test(tuning_checks_its_arguments_and_can_be_stopped),
  };
  return cmocka_run_group_tests_name("api", tests, NULL, NULL);
}
