// Writing and loading artifacts.
#include "sample_model.h"

#include "runtime/artifact.h"
#include "runtime/cpu/features.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

// The linker sends host_cpu_level here, so that a test can play an older CPU.
// NOLINTBEGIN(bugprone-reserved-identifier)
CpuLevel __real_host_cpu_level(void);
CpuLevel __wrap_host_cpu_level(void);

static CpuLevel ceiling = LEVEL_V4_BF16;

CpuLevel __wrap_host_cpu_level(void) {
  return __real_host_cpu_level() < ceiling ? __real_host_cpu_level() : ceiling;
}
// NOLINTEND(bugprone-reserved-identifier)

static int lift_ceiling(void **state) {
  (void)state;
  ceiling = LEVEL_V4_BF16;
  return 0;
}

static void assert_runs_right(ampc_program *program) {
  ampc_session *session;
  assert_int_equal(ampc_session_create(program, NULL, &session), AMPC_OK);
  static SampleInputs inputs;
  const int batches[] = {0, 1, 9, MAX_BATCH};
  for (int i = 0; i < COUNT_OF(batches); i++) {
    fill_sample_inputs(&inputs, batches[i]);
    assert_true(sample_runs_right(session, &inputs));
  }
  ampc_session_free(session);
  ampc_program_free(program);
}

static void assert_each_variant_runs_right(FileBytes file) {
  for (ceiling = LEVEL_V3; ceiling <= __real_host_cpu_level(); ceiling++) {
    ampc_program *program;
    assert_int_equal(ampc_program_load_memory(file.bytes, file.size, &program), AMPC_OK);
    assert_string_equal(ampc_program_cpu(program), cpu_level_name(ceiling));
    assert_runs_right(program);
  }
  free(file.bytes);
}

static void each_cpu_gets_its_own_code(void **state) {
  (void)state;
  assert_each_variant_runs_right(sample_artifact(NULL));
}

static void version_1_still_runs(void **state) {
  (void)state;
  const char *path = AMPC_TEST_DIR "/artifacts/version-1.ampc";
  ampc_program *program;
  assert_int_equal(ampc_program_load(path, &program), AMPC_OK);
  assert_runs_right(program);
  assert_each_variant_runs_right(read_whole_file(path));
}

static void the_bytes_depend_on_nothing_but_the_input(void **state) {
  (void)state;
  FileBytes first = sample_artifact("x86-64-v4-bf16");
  ceiling = LEVEL_V3; // This one is cross-compiled.
  FileBytes second = sample_artifact("x86-64-v4-bf16");
  assert_int_equal(first.size, second.size);
  assert_memory_equal(first.bytes, second.bytes, first.size);
  free(first.bytes);
  free(second.bytes);
}

static void assert_refused(FileBytes file, ampc_status status, const char *cause) {
  ampc_program *program;
  assert_int_equal(ampc_program_load_memory(file.bytes, file.size, &program), status);
  assert_null(program);
  assert_error_holds(cause);
}

static void a_missing_feature_is_a_message(void **state) {
  (void)state;
  FileBytes wide = sample_artifact("x86-64-v4"), portable = sample_artifact(NULL);
  ceiling = LEVEL_V3;
  assert_refused(wide, AMPC_UNSUPPORTED, "x86-64-v4 and needs AVX-512, which this CPU lacks");
  ceiling = LEVEL_NONE;
  assert_refused(portable, AMPC_UNSUPPORTED, "needs AVX2");
  free(wide.bytes);
  free(portable.bytes);
}

static void any_damage_is_refused(void **state) {
  (void)state;
  FileBytes file = sample_artifact("x86-64-v3");
  for (size_t at = 0; at < file.size; at++) {
    assert_refused((FileBytes){file.bytes, at}, AMPC_INVALID_INPUT, at ? "truncated" : "empty");
    file.bytes[at] ^= 1;
    ampc_program *program;
    assert_int_not_equal(ampc_program_load_memory(file.bytes, file.size, &program), AMPC_OK);
    file.bytes[at] ^= 1;
  }
  assert_refused((FileBytes){file.bytes, file.size + 1}, AMPC_INVALID_INPUT, "corrupt");
  assert_refused((FileBytes){"func.func", 9}, AMPC_INVALID_INPUT, "not an ampc artifact");
  ((ArtifactHeader *)file.bytes)->version = ARTIFACT_VERSION + 1;
  assert_refused(file, AMPC_UNSUPPORTED, "newer than this runtime's");
  free(file.bytes);
}

static void the_checksum_is_crc32c(void **state) {
  (void)state;
  // The check value of the standard, in one piece and in two.
  assert_int_equal(artifact_checksum(0, "123456789", 9), 0xe3069283);
  assert_int_equal(artifact_checksum(artifact_checksum(0, "123", 3), "456789", 6), 0xe3069283);
}

static void assert_malformed(FileBytes file) {
  ArtifactHeader *header = (ArtifactHeader *)file.bytes;
  header->checksum = artifact_checksum(0, file.bytes + CHECKED_FROM, file.size - CHECKED_FROM);
  assert_refused(file, AMPC_INVALID_INPUT, "malformed");
}

static void bad_tables_behind_a_good_checksum_are_refused(void **state) {
  (void)state;
  FileBytes file = sample_artifact("x86-64-v3");
  ArtifactHeader *header = (ArtifactHeader *)file.bytes;
  ArtifactVariant *variant = (ArtifactVariant *)(file.bytes + header->variants.offset);
  int32_t *fields[] = {
      &variant->head.constant_bytes,
      (int32_t *)&variant->object.bytes,
      (int32_t *)(file.bytes + variant->functions.offset),
      &((PlanBuffer *)(file.bytes + variant->buffers.offset))->shape,
      &((PlanStep *)(file.bytes + variant->steps.offset))->body,
      &((PlanStage *)(file.bytes + variant->stages.offset))->steps.end,
      (int32_t *)(file.bytes + variant->object.offset),
  };
  for (int i = 0; i < COUNT_OF(fields); i++) {
    int32_t right = *fields[i];
    *fields[i] = 1 << 30;
    assert_malformed(file);
    *fields[i] = right;
  }
  free(file.bytes);
}

static void ports_must_have_a_type_and_values_inside_the_file(void **state) {
  (void)state;
  FileBytes file = read_whole_file(AMPC_TEST_DIR "/artifacts/version-1.ampc");
  const ArtifactHeader *header = (ArtifactHeader *)file.bytes;
  const ArtifactVariant *variant = (ArtifactVariant *)(file.bytes + header->variants.offset);
  ceiling = LEVEL_V3;
  PlanPort *ports = (PlanPort *)(file.bytes + variant->ports.offset);
  PlanBuffer *buffers = (PlanBuffer *)(file.bytes + variant->buffers.offset);
  for (size_t i = 0; i < variant->ports.bytes / sizeof *ports; i++) {
    int64_t offset = ports[i].data_offset;
    ports[i].data_offset = (int64_t)header->data.bytes - 1;
    assert_malformed(file);
    ports[i].data_offset = offset;
  }
  const DLDataType dtypes[] = {{kDLFloat, 24, 1}, {kDLFloat, 32, 2}, {kDLComplex, 64, 1}};
  for (int i = 0; i < COUNT_OF(dtypes); i++) {
    buffers[0].dtype = dtypes[i];
    assert_malformed(file);
  }
  free(file.bytes);
}

static void unaligned_memory_loads(void **state) {
  (void)state;
  FileBytes file = sample_artifact("x86-64-v3");
  memmove(file.bytes + 1, file.bytes, file.size);
  ampc_program *program;
  assert_int_equal(ampc_program_load_memory(file.bytes + 1, file.size, &program), AMPC_OK);
  assert_runs_right(program);
  free(file.bytes);
}

static void weights_must_match(void **state) {
  (void)state;
  ampc_module *module = sample_module(NULL);
  assert_string_equal(ampc_module_weight_name(module, 2), "table");
  assert_null(ampc_module_weight_name(module, 3));
  DLTensor short_bias = {(float[3]){0}, {kDLCPU, 0}, 1, FLOAT32, (int64_t[]){3}, NULL, 0};
  assert_int_equal(ampc_module_set_weight(module, "bias", &short_bias), AMPC_INVALID_INPUT);
  assert_error_holds("weight 'bias' is float32[3], but the IR takes float32[20]");
  ampc_module_free(module);

  assert_int_equal(ampc_module_parse("s.mlir", sample_text, strlen(sample_text), NULL, &module),
                   AMPC_OK);
  assert_int_equal(ampc_module_write_artifact(module, "unwritten.ampc"), AMPC_INVALID_INPUT);
  assert_error_holds("weight 'weight' has no value");
  assert_int_not_equal(access("unwritten.ampc", F_OK), 0);
  ampc_module_free(module);
}

static void file_errors_name_the_path(void **state) {
  (void)state;
  ampc_program *program;
  assert_int_equal(ampc_program_load("no/such.ampc", &program), AMPC_IO_FAILED);
  assert_error_holds("no/such.ampc: error: cannot read it: No such file");
  assert_int_equal(ampc_program_load(AMPC_TEST_DIR, &program), AMPC_IO_FAILED);
  assert_error_holds("not a regular file");
  ampc_module *module = sample_module("x86-64-v3");
  assert_int_equal(ampc_module_write_artifact(module, "/dev/full"), AMPC_IO_FAILED);
  assert_error_holds("/dev/full: error: cannot write it: No space left");
  ampc_module_free(module);
}

int test_artifact(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test_teardown(each_cpu_gets_its_own_code, lift_ceiling),
      cmocka_unit_test_teardown(version_1_still_runs, lift_ceiling),
      cmocka_unit_test_teardown(the_bytes_depend_on_nothing_but_the_input, lift_ceiling),
      cmocka_unit_test_teardown(a_missing_feature_is_a_message, lift_ceiling),
      cmocka_unit_test(any_damage_is_refused),
      cmocka_unit_test(the_checksum_is_crc32c),
      cmocka_unit_test(bad_tables_behind_a_good_checksum_are_refused),
      cmocka_unit_test_teardown(ports_must_have_a_type_and_values_inside_the_file, lift_ceiling),
      cmocka_unit_test(unaligned_memory_loads),
      cmocka_unit_test(weights_must_match),
      cmocka_unit_test(file_errors_name_the_path),
  };
  return cmocka_run_group_tests_name("artifact", tests, NULL, NULL);
}
