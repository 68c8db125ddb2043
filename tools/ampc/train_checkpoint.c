// A checkpoint is a safetensors file: every input that a step writes, the settings, and some
// numbers that say which run it belongs to.
#include "train.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

enum { CHECKPOINT_VERSION = 1 };

static const char version_name[] = "train.run.version", checksum_name[] = "train.run.checksum";

// In the order in which they are compared.
enum { MODEL, DATA, BATCH_SIZE, SHUFFLE, DROP_LAST, FACT_COUNT };
static const struct {
  const char *name, *flag, *difference;
} facts[FACT_COUNT] = {
    {"train.run.model", NULL, "another model, or one with other first weights or options"},
    {"train.run.data", NULL, "a run on other data"},
    {"train.run.batch_size", "--batch-size", NULL},
    {"train.run.shuffle", "--shuffle", NULL},
    {"train.run.drop_last", "--drop-last", NULL},
};

Array number_array(Pool *pool, const char *name, DLDataType dtype, uint64_t bits) {
  Array array = {.name = name, .type = element_type_of(dtype), .count = 1};
  write_little_endian(allocate_elements(pool, &array), array.type->size, bits);
  return array;
}

Array integer_array(Pool *pool, const char *name, uint64_t bits) {
  return number_array(pool, name, (DLDataType){kDLInt, 64, 1}, bits);
}

static Array boolean(Pool *pool, const char *name, bool value) {
  return number_array(pool, name, (DLDataType){kDLBool, 8, 1}, value);
}

Checkpoint describe_run(Pool *pool, const char *path, const Trainer *trainer, const DataSet *data) {
  Arrays identity = {NEW_ARRAY(pool, Array, FACT_COUNT + trainer->first.count), FACT_COUNT};
  const char *source = ampc_program_metadata(trainer->model->program);
  uint64_t model = hash_bytes(0, source, strlen(source));
  for (size_t i = 0; i < trainer->first.count; i++) {
    if (trainer_input(trainer, i)->kind == AMPC_INPUT_SETTING)
      identity.items[identity.count++] = trainer->first.items[i];
    else
      model += hash_array(&trainer->first.items[i]);
  }
  identity.items[MODEL] = integer_array(pool, facts[MODEL].name, model);
  identity.items[DATA] = integer_array(pool, facts[DATA].name, data->hash);
  identity.items[BATCH_SIZE] =
      integer_array(pool, facts[BATCH_SIZE].name, (uint64_t)data->batching.size);
  identity.items[SHUFFLE] = boolean(pool, facts[SHUFFLE].name, data->batching.shuffles);
  identity.items[DROP_LAST] = boolean(pool, facts[DROP_LAST].name, data->batching.drops_last);
  return (Checkpoint){path, identity};
}

// A sum, because a file keeps its tensors in an order of its own.
static uint64_t checksum(Arrays arrays) {
  uint64_t sum = 0;
  for (size_t i = 0; i < arrays.count; i++)
    if (strcmp(arrays.items[i].name, checksum_name) != 0)
      sum += hash_array(&arrays.items[i]);
  return sum;
}

// ---- Reading ----

// NULL unless it has the name, type and shape of `like`.
static const Array *find_like(Arrays arrays, const Array *like) {
  const Array *found = find_array(arrays, like->name);
  bool fits = found && found->type == like->type && found->rank == like->rank;
  for (int d = 0; fits && d < like->rank; d++)
    fits = found->shape[d] == like->shape[d];
  return fits ? found : NULL;
}

static ExitStatus check_whole(Pool *pool, const char *path, Arrays saved) {
  Array like = integer_array(pool, version_name, 0);
  const Array *version = find_like(saved, &like);
  if (!version)
    return report_error(path, "it is not a checkpoint of ampc train, or it is damaged");
  if (element_bits(version, 0) > CHECKPOINT_VERSION)
    return report_error(path,
                        "the checkpoint has format version %" PRIu64
                        ", which is newer than this command's %d; upgrade ampc",
                        element_bits(version, 0), CHECKPOINT_VERSION);
  like.name = checksum_name;
  const Array *sum = find_like(saved, &like);
  if (!sum || element_bits(sum, 0) != checksum(saved))
    return report_error(path, "the checkpoint is damaged: its checksum is wrong");
  return EXIT_OK;
}

static const char *value_text(Pool *pool, const Array *array) {
  uint64_t bits = element_bits(array, 0);
  if (array->type->code == kDLBool)
    return bits ? "on" : "off";
  return element_text(pool, array->type, bits);
}

static ExitStatus of_another(const char *path, const char *difference) {
  return report_error(path, "the checkpoint belongs to %s", difference);
}

static ExitStatus check_identity(Pool *pool, Checkpoint checkpoint, Arrays saved) {
  for (size_t i = 0; i < checkpoint.identity.count; i++) {
    const Array *ours = &checkpoint.identity.items[i], *theirs = find_like(saved, ours);
    if (theirs && memcmp(ours->data, theirs->data, array_bytes(ours)) == 0)
      continue;
    const char *flag = i < FACT_COUNT ? facts[i].flag : setting_flag(ours->name);
    if (!theirs || !flag)
      return of_another(checkpoint.path, facts[i == DATA ? DATA : MODEL].difference);
    return of_another(checkpoint.path,
                      pool_format(pool, "a run with %s %s, not %s", flag, value_text(pool, theirs),
                                  value_text(pool, ours)));
  }
  return EXIT_OK;
}

static ExitStatus take_state(const char *path, Arrays saved, Trainer *trainer) {
  for (size_t i = 0; i < trainer->first.count; i++) {
    if (!trainer_input(trainer, i)->is_written)
      continue;
    const Array *found = find_like(saved, &trainer->first.items[i]);
    if (!found)
      return of_another(path, facts[MODEL].difference);
    trainer->first.items[i] = *found;
  }
  return EXIT_OK;
}

ExitStatus read_checkpoint(Pool *pool, Checkpoint checkpoint, Trainer *trainer) {
  struct stat file;
  bool exists = stat(checkpoint.path, &file) == 0;
  if (!exists && errno == ENOENT)
    return EXIT_OK;
  if (exists && !S_ISREG(file.st_mode))
    return report_error(checkpoint.path, "a checkpoint must be a regular file");
  Arrays saved = {0};
  ExitStatus status = read_arrays(pool, checkpoint.path, &saved);
  if (status == EXIT_OK)
    status = check_whole(pool, checkpoint.path, saved);
  if (status == EXIT_OK)
    status = check_identity(pool, checkpoint, saved);
  if (status == EXIT_OK)
    status = take_state(checkpoint.path, saved, trainer);
  if (status != EXIT_OK)
    report_note(checkpoint.path,
                "to start afresh, delete this checkpoint or name another with --checkpoint");
  return status;
}

// ---- Writing ----

ExitStatus write_arrays(Pool *pool, const char *path, Arrays arrays) {
  Bytes file = {0};
  const char *cause = encode_safetensors(pool, arrays, &file);
  return cause ? report_error(path, "%s", cause) : write_file(path, file.data, file.size);
}

static bool is_written(const ampc_tensor_info *input) { return input->is_written; }
bool is_weight(const ampc_tensor_info *input) { return input->kind == AMPC_INPUT_WEIGHT; }

ExitStatus write_checkpoint(Checkpoint checkpoint, const Trainer *trainer) {
  Pool pool = {0};
  Arrays arrays;
  ExitStatus status =
      download_state(&pool, trainer, is_written, checkpoint.identity.count + 2, &arrays);
  if (status == EXIT_OK) {
    for (size_t i = 0; i < checkpoint.identity.count; i++)
      arrays.items[arrays.count++] = checkpoint.identity.items[i];
    arrays.items[arrays.count++] = integer_array(&pool, version_name, CHECKPOINT_VERSION);
    uint64_t sum = checksum(arrays);
    arrays.items[arrays.count++] = integer_array(&pool, checksum_name, sum);
    status = write_arrays(&pool, checkpoint.path, arrays);
  }
  pool_clear(&pool);
  return status;
}

ExitStatus write_weights(const char *path, const Trainer *trainer) {
  Pool pool = {0};
  Arrays arrays;
  ExitStatus status = download_state(&pool, trainer, is_weight, 0, &arrays);
  if (status == EXIT_OK)
    status = write_arrays(&pool, path, arrays);
  pool_clear(&pool);
  return status;
}
