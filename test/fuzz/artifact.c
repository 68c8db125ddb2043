// Loading an artifact. Its code is never run.
#include "fuzz.h"

#include "runtime/artifact.h"
#include "runtime/program.h"

#include <stdlib.h>
#include <string.h>

static void check_description(const ampc_tensor_info *info) {
  touch_bytes(info->name, strlen(info->name));
  PROMISE(info->dtype.lanes == 1 && info->dtype.bits % 8 == 0);
  size_t bytes = info->dtype.bits / 8;
  for (int d = 0; d < info->ndim; d++) {
    touch_bytes(info->dim_names[d], strlen(info->dim_names[d]));
    PROMISE(info->shape[d] >= (info->initial_value ? 0 : -1));
    bytes *= (size_t)info->shape[d];
  }
  if (info->initial_value)
    touch_bytes(info->initial_value, bytes);
}

static bool read_artifact(const char *bytes, size_t size) {
  char *file = malloc(size + !size);
  PROMISE(file);
  memcpy(file, bytes, size);
  // Any edit would otherwise stop at the checksum.
  if (size >= sizeof(ArtifactHeader)) {
    ArtifactHeader *header = (ArtifactHeader *)file;
    header->file_bytes = size;
    header->checksum = artifact_checksum(0, file + CHECKED_FROM, size - CHECKED_FROM);
  }
  ampc_program *program;
  ampc_status status = ampc_program_load_memory(file, size, &program);
  PROMISE((status == AMPC_OK) == (program != NULL));
  if (program) {
    touch_bytes(ampc_program_metadata(program), strlen(ampc_program_metadata(program)));
    touch_bytes(ampc_program_cpu(program), strlen(ampc_program_cpu(program)));
    touch_bytes(program->data, program->data_bytes);
    for (size_t i = 0; i < ampc_program_input_count(program); i++)
      check_description(ampc_program_input(program, i));
    for (size_t i = 0; i < ampc_program_result_count(program); i++)
      check_description(ampc_program_result(program, i));
  }
  ampc_program_free(program);
  free(file);
  return status == AMPC_OK;
}

// Most of a file is code, which the loader only copies. This sets one field of a table instead.
static size_t edit_field(char *bytes, size_t size, size_t capacity, unsigned seed) {
  (void)capacity;
  ArtifactHeader header;
  ArtifactVariant variant;
  if (size < sizeof header + sizeof variant)
    return size;
  memcpy(&header, bytes, sizeof header);
  size_t last = header.variants.offset + header.variants.bytes - sizeof variant;
  if (last > size - sizeof variant)
    return size;
  memcpy(&variant, bytes + last, sizeof variant);
  const Section sections[] = {{0, sizeof header},
                              {last, sizeof variant},
                              variant.object,
#define TABLE(T, name) variant.name,
                              PLAN_TABLES(TABLE)
#undef TABLE
  };
  Section section = sections[(size_t)rand_r(&seed) % (sizeof sections / sizeof *sections)];
  int32_t field;
  size_t at = section.offset + (size_t)rand_r(&seed) % (section.bytes | 1) / 4 * 4;
  if (at > size - sizeof field)
    return size;
  memcpy(&field, bytes + at, sizeof field);
  const int64_t choices[] = {0,
                             -1,
                             field + 1L,
                             field - 1L,
                             rand_r(&seed) % 8,
                             rand_r(&seed) % 256,
                             INT32_MAX,
                             INT32_MIN,
                             field ^ INT64_C(1) << rand_r(&seed) % 32};
  field = (int32_t)choices[(size_t)rand_r(&seed) % (sizeof choices / sizeof *choices)];
  memcpy(bytes + at, &field, sizeof field);
  return size;
}

static void make_seeds(SeedSink sink) { seed_from_files(sink, "unit/artifacts/*.ampc"); }

const FuzzTarget fuzz_artifact = {"artifact", read_artifact, make_seeds, edit_field, false};
