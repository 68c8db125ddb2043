// The parts of `ampc train`. docs/train-command.md describes the command and its files.
#ifndef AMPC_TOOL_TRAIN_H
#define AMPC_TOOL_TRAIN_H

#include "model.h"

#include <stdio.h>

// ---- train_settings.c: the flags that give inputs of the program their values ----

typedef struct {
  const char **texts; // For each flag: its value, which has been checked, or NULL.
} Settings;

Settings no_settings(Pool *pool);
bool take_setting(Arguments *arguments, Settings *settings);
void finish_settings(Arguments *arguments, Settings *settings);
void print_settings_help(void);

// Changes the arrays of the settings that were given. `artifact` is for a message.
ExitStatus apply_settings(Pool *pool, Settings settings, const char *artifact, Arrays inputs);
const char *setting_flag(const char *input); // NULL if none sets it.

// ---- train_state.c: the inputs that are not data ----

typedef struct {
  Model *model;
  ampc_session *session;
  size_t data_count;                 // The data comes first among the inputs.
  Arrays first;                      // The other inputs, as this process starts with them.
  DLManagedTensorVersioned **copies; // Of those, on the device. NULL for one that needs none.
} Trainer;

typedef struct {
  double loss, scale, gradient_norm;
  bool is_skipped;
} Outcome;

// Fills `first` from the artifact.
ExitStatus start_trainer(Pool *pool, Model *model, Trainer *out_trainer);
const ampc_tensor_info *trainer_input(const Trainer *trainer, size_t index); // As in `first`.
int64_t first_integer(const Trainer *trainer, const char *name);

ExitStatus upload_state(Pool *pool, Trainer *trainer);
ampc_status run_step(Trainer *trainer, Outcome *out_outcome);

// The inputs that `is_wanted` picks, as they stand, with room for `spare` more arrays.
ExitStatus download_state(Pool *pool, const Trainer *trainer,
                          bool (*is_wanted)(const ampc_tensor_info *input), size_t spare,
                          Arrays *out_arrays);
void stop_trainer(Trainer *trainer);

// ---- train_data.c ----

typedef struct {
  int64_t size; // 0 if it is not known yet.
  bool shuffles, drops_last;
} Batching;

typedef struct {
  Batching batching;
  int64_t seed, rows, steps_per_epoch;
  bool is_stacked; // A row is a whole batch.
  struct Column *columns;
  size_t column_count;
  uint64_t hash;
  int64_t *order, ordered_epoch; // When shuffling.
} DataSet;

// `whole` has the files' tensor for each of its inputs.
ExitStatus make_data_set(Pool *pool, const Model *whole, Batching batching, int64_t seed,
                         DataSet *out_data);

// Points the inputs at the batch for a step, which counts from 0. Returns how many rows it has.
int64_t select_batch(DataSet *data, int64_t step, DLTensor *inputs);

// ---- train_hash.c. Checkpoints hold these values, so they must never change. ----

uint64_t mix_bits(uint64_t x);
uint64_t hash_bytes(uint64_t hash, const void *bytes, size_t size);
uint64_t hash_array(const Array *array); // It must be row-major. Its name counts too.

// ---- train_checkpoint.c ----

typedef struct {
  const char *path;
  Arrays identity; // What a run must have in common with the one that it resumes.
} Checkpoint;

Checkpoint describe_run(Pool *pool, const char *path, const Trainer *trainer, const DataSet *data);

// If the file exists, checks it and puts its state into `trainer->first`.
ExitStatus read_checkpoint(Pool *pool, Checkpoint checkpoint, Trainer *trainer);
ExitStatus write_checkpoint(Checkpoint checkpoint, const Trainer *trainer);
ExitStatus write_weights(const char *path, const Trainer *trainer);

// The parts of such files.
bool is_weight(const ampc_tensor_info *input);
Array number_array(Pool *pool, const char *name, DLDataType dtype, uint64_t bits);
Array integer_array(Pool *pool, const char *name, uint64_t bits);
ExitStatus write_arrays(Pool *pool, const char *path, Arrays arrays);

// ---- train_files.c ----

typedef struct {
  const char *flag, *path; // The path may be NULL.
} Output;

// Fails if one cannot be written, or is one of the others or a file that the model was read from.
ExitStatus check_outputs(Pool *pool, const Model *model, const Output *outputs, size_t count);

// ---- train_log.c ----

typedef struct {
  const char *path; // NULL for no log.
  FILE *file;
} Log;

// Keeps what an earlier process logged of the first `steps` steps.
ExitStatus open_log(Log *log, int64_t steps);
ExitStatus log_step(Log *log, int64_t step, int64_t epoch, Outcome outcome);
ExitStatus sync_log(Log *log);
void close_log(Log *log);

// ---- train_progress.c ----

typedef struct {
  int64_t step, steps, steps_per_epoch, skipped;

  // The rest starts as zeros.
  int64_t first_step, shown_step, stuck_steps, losses;
  double started, shown, mean_loss;
  Outcome latest;
  bool is_on_terminal, has_open_line, has_warned;
} Progress;

void start_progress(Progress *progress);
void note_step(Progress *progress, Outcome outcome);

// Brings the display up to date and ends its line, so that a message can follow.
void settle_progress(Progress *progress);

// ---- train_failure.c ----

typedef struct {
  const char *path;        // NULL to keep nothing.
  bool has_step, has_loss; // Whether a step has been kept, and one whose loss was not finite.
} Failure;

// Call this once the step has been noted.
ExitStatus keep_failure(Failure *failure, const Trainer *trainer, Progress *progress);

#endif
