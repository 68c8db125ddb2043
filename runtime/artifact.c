// Verifies an artifact and loads the best variant that this CPU can run.
#include "runtime/artifact.h"

#include "runtime/error.h"
#include "runtime/program.h"
#include "runtime/tensor.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <nmmintrin.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

__attribute__((target("sse4.2"))) uint32_t artifact_checksum(uint32_t checksum, const void *bytes,
                                                             size_t size) {
  const unsigned char *at = bytes;
  uint64_t state = ~checksum, word;
  for (; size >= sizeof word; at += sizeof word, size -= sizeof word) {
    memcpy(&word, at, sizeof word);
    state = _mm_crc32_u64(state, word);
  }
  while (size--)
    state = _mm_crc32_u8((uint32_t)state, *at++);
  return ~(uint32_t)state;
}

static ampc_status malformed(void) {
  return set_error(AMPC_INVALID_INPUT, "error: the artifact is corrupt: its tables are malformed");
}

static bool is_table(Section section, size_t item_size, size_t file_size) {
  return section.offset <= file_size && section.bytes <= file_size - section.offset &&
         section.bytes % item_size == 0;
}

static ampc_status read_header(const char *bytes, size_t size, ArtifactHeader *header) {
  size_t compared = size < sizeof header->magic ? size : sizeof header->magic;
  if (memcmp(bytes, ARTIFACT_MAGIC, compared) != 0)
    return set_error(AMPC_INVALID_INPUT,
                     "error: this is not an ampc artifact; 'ampc compile' makes one");
  if (size < sizeof *header)
    return set_error(AMPC_INVALID_INPUT, "error: the artifact is truncated: it has only %zu bytes",
                     size);
  memcpy(header, bytes, sizeof *header);
  if (header->version > ARTIFACT_VERSION)
    return set_error(AMPC_UNSUPPORTED,
                     "error: the artifact has format version %" PRIu32
                     ", which is newer than this runtime's %d; upgrade ampc",
                     header->version, ARTIFACT_VERSION);
  if (header->file_bytes != size)
    return set_error(AMPC_INVALID_INPUT,
                     "error: the artifact is %s: it has %zu bytes, not %" PRIu64,
                     size < header->file_bytes ? "truncated" : "corrupt", size, header->file_bytes);
  TRY(require_cpu_level(LEVEL_V3));
  if (!header->version ||
      header->checksum != artifact_checksum(0, bytes + CHECKED_FROM, size - CHECKED_FROM))
    return set_error(AMPC_INVALID_INPUT, "error: the artifact is corrupt: its checksum is wrong");
  return is_table(header->variants, sizeof(ArtifactVariant), size) && header->variants.bytes &&
                 is_table(header->data, 1, size)
             ? AMPC_OK
             : malformed();
}

// The variants are in rising order. If none runs here, the first explains why.
static ArtifactVariant choose_variant(const char *bytes, Section variants) {
  ArtifactVariant variant;
  for (uint64_t at = variants.bytes;;) {
    at -= sizeof variant;
    memcpy(&variant, bytes + variants.offset + at, sizeof variant);
    if (!at || variant.level <= host_cpu_level())
      return variant;
  }
}

// Whether the port has no value in the file, or one that lies within the first `bytes` of the data.
static bool value_fits(const Plan *plan, int index, uint64_t bytes) {
  const PlanPort *port = &plan->ports.items[index];
  const PlanBuffer *buffer = &plan->buffers.items[index];
  if (port->data_offset == -1)
    return true;
  int64_t sizes[2 * PLAN_MAX_RANK];
  for (int i = 0; i < 2 * buffer->rank; i++) {
    const PlanSize *size = &plan->sizes.items[plan->lists.items[buffer->shape + i]];
    if (size->op != SIZE_CONSTANT || size->constant < 0)
      return false;
    sizes[i] = size->constant;
  }
  DLTensor value = {.ndim = buffer->rank,
                    .dtype = buffer->dtype,
                    .shape = sizes,
                    .strides = port->role == PORT_CONSTANT ? sizes + buffer->rank : NULL};
  ByteSpan span;
  return port->role < PORT_RESULT && tensor_span(&value, &span) &&
         is_table((Section){(uint64_t)port->data_offset, (uint64_t)span.end}, 1, bytes);
}

static bool values_fit(const Plan *plan, bool of_constants, uint64_t bytes) {
  for (int i = 0; i < plan->ports.count; i++)
    if ((plan->ports.items[i].role == PORT_CONSTANT) == of_constants && !value_fits(plan, i, bytes))
      return false;
  return true;
}

// They end the data, and are the caller's to copy: a GPU is given only what comes before them.
static void show_initial_values(ampc_program *program) {
  Signature *signature = &program->signature;
  for (size_t i = 0; i < signature->input_count; i++) {
    int64_t offset = program->plan.ports.items[signature->buffers[i]].data_offset;
    if (offset < 0)
      continue;
    signature->tensors[i].initial_value = program->data + offset;
    if ((size_t)offset < program->data_bytes)
      program->data_bytes = (size_t)offset;
  }
}

static bool attach_data(ampc_program *program, const char *data, uint64_t bytes) {
  const Plan *plan = &program->plan;
  if (!values_fit(plan, false, bytes))
    return false;
  program->data = data;
  program->data_bytes = bytes;
  show_initial_values(program);
  return values_fit(plan, true, program->data_bytes) &&
         (plan->head.device != kDLCPU ||
          (uint64_t)plan_constant_bytes(plan) <= program->data_bytes);
}

ampc_status ampc_program_load_memory(const void *bytes, size_t size, ampc_program **out_program) {
  *out_program = NULL;
  const char *file = bytes;
  ArtifactHeader header = {0};
  if (!file || !size)
    return set_error(AMPC_INVALID_INPUT, "error: this is not an ampc artifact: it is empty");
  TRY(read_header(file, size, &header));
  ArtifactVariant variant = choose_variant(file, header.variants);
  bool is_for_cpu =
      variant.head.device == kDLCPU && variant.level >= LEVEL_V3 && variant.level <= LEVEL_V4_BF16;
  if (!is_for_cpu && variant.head.device != kDLCUDA)
    return set_error(AMPC_UNSUPPORTED,
                     "error: the artifact is for a target that this runtime lacks");

  // The tables may be unaligned here; program_create only copies them.
  Plan plan = {.head = variant.head};
#define TABLE(T, name)                                                                             \
  if (!is_table(variant.name, sizeof(T), size) || variant.name.bytes > INT_MAX)                    \
    return malformed();                                                                            \
  plan.name.items = (void *)(file + variant.name.offset);                                          \
  plan.name.count = (int)(variant.name.bytes / sizeof(T));
  PLAN_TABLES(TABLE)
#undef TABLE
  if (!is_table(variant.object, 1, size))
    return malformed();
  ampc_program *program;
  TRY(program_create(&plan, (CpuLevel)variant.level, file + variant.object.offset,
                     variant.object.bytes, &program));
  if (!attach_data(program, file + header.data.offset, header.data.bytes)) {
    ampc_program_free(program);
    return malformed();
  }
  *out_program = program;
  return AMPC_OK;
}

static ampc_status cannot_read(void) {
  char reason[128] = "";
  strerror_r(errno, reason, sizeof reason);
  return set_error(AMPC_IO_FAILED, "error: cannot read it: %s", reason);
}

static ampc_status load_file(int file, ampc_program **out_program) {
  struct stat status;
  if (file < 0 || fstat(file, &status) != 0)
    return cannot_read();
  if (!S_ISREG(status.st_mode))
    return set_error(AMPC_IO_FAILED, "error: cannot read it: it is not a regular file");
  size_t size = (size_t)status.st_size;
  void *mapping = size ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0) : NULL;
  if (mapping == MAP_FAILED)
    return cannot_read();
  ampc_status loaded = ampc_program_load_memory(mapping, size, out_program);
  if (*out_program) {
    (*out_program)->mapping = mapping;
    (*out_program)->mapping_size = size;
  } else if (mapping) {
    munmap(mapping, size);
  }
  return loaded;
}

ampc_status ampc_program_load(const char *path, ampc_program **out_program) {
  *out_program = NULL;
  if (!path)
    return set_error(AMPC_INVALID_INPUT, "error: the path is NULL");
  int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); // A pipe would wait for a writer.
  ampc_status status = load_file(file, out_program);
  if (file >= 0)
    close(file);
  if (status == AMPC_OK)
    return status;
  char message[MAX_ERROR_BYTES];
  (void)snprintf(message, sizeof message, "%s", ampc_last_error());
  return set_error(status, "%s: %s", path, message);
}
