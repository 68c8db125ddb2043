// Keeps a step that was not finite, for `ampc diagnose --replay`. Such a step is nearly always
// skipped, and the weights are then still those that it read.
#include "train.h"

#include "training/seed.h"

#include <inttypes.h>
#include <math.h>

static ExitStatus write_step(Pool *pool, const char *path, const Trainer *trainer, int64_t step,
                             double scale) {
  Arrays arrays;
  ExitStatus status = download_state(pool, trainer, is_weight, trainer->data_count + 3, &arrays);
  if (status != EXIT_OK)
    return status;
  for (size_t i = 0; i < trainer->data_count; i++)
    arrays.items[arrays.count++] =
        array_from_tensor(model_input(trainer->model, i)->name, &trainer->model->inputs[i]);
  Array seed = integer_array(pool, "seed",
                             (uint64_t)first_integer(trainer, "train.seed") * SEED_SPACING +
                                 (uint64_t)step - 1);
  if (!find_array(arrays, seed.name))
    arrays.items[arrays.count++] = seed;
  arrays.items[arrays.count++] = integer_array(pool, "train.failure.version", 1);
  arrays.items[arrays.count++] =
      number_array(pool, "train.failure.scale", (DLDataType){kDLFloat, 32, 1},
                   bits_from_real(float_type(sizeof(float)), scale));
  return write_arrays(pool, path, arrays);
}

// The scaler makes gradients overflow on purpose, so a loss that is not finite counts for more.
ExitStatus keep_failure(Failure *failure, const Trainer *trainer, Progress *progress) {
  Outcome outcome = progress->latest;
  bool is_loss = !isfinite(outcome.loss);
  bool is_wanted = is_loss ? !failure->has_loss : outcome.is_skipped && !failure->has_step;
  if (!failure->path || !is_wanted)
    return EXIT_OK;
  *failure = (Failure){failure->path, true, is_loss};
  settle_progress(progress);
  Pool pool = {0};
  ExitStatus status = write_step(&pool, failure->path, trainer, progress->step, outcome.scale);
  pool_clear(&pool);
  if (status == EXIT_OK)
    report_note(failure->path,
                "step %" PRId64 ", whose %s not finite, for 'ampc diagnose --replay'",
                progress->step, is_loss ? "loss is" : "gradients are");
  if (status == EXIT_OK && !outcome.is_skipped)
    report_note(failure->path, "its gradients were finite, so it has the weights after the step");
  return status;
}
