#include "measure.h"

#include "runtime/transfer.h"

#include <stdlib.h>
#include <time.h>

// Enough for the weights to be paged in and the threads to start.
static const Budget warm_up = {.runs = 10, .seconds = 0.2};

typedef struct {
  Model *model;
  ampc_session *session;
  DLManagedTensorVersioned **copies; // Of the model's inputs, on the device. Some are NULL.
  DLTensor *inputs;
} Runner;

double seconds_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

// Every run starts from the same inputs: a position in a cache would otherwise run off its end.
static ampc_status restore_inputs(const Runner *runner) {
  const Model *model = runner->model;
  ampc_status status = AMPC_OK;
  for (size_t i = 0; i < model->input_count && status == AMPC_OK; i++)
    if (ampc_program_input(model->program, i)->is_written)
      status = ampc_transfer_copy(runner->session, &runner->inputs[i], &model->inputs[i]);
  return status == AMPC_OK ? ampc_session_wait(runner->session) : status;
}

static ExitStatus time_one_run(const Runner *runner, double *out_seconds) {
  Model *model = runner->model;
  double start = seconds_now();
  ampc_status status = ampc_session_run(runner->session, runner->inputs, model->input_count,
                                        model->results, model->result_count);
  if (status == AMPC_OK)
    status = ampc_session_wait(runner->session);
  *out_seconds = seconds_now() - start;
  release_results(model);
  return report(status == AMPC_OK ? restore_inputs(runner) : status);
}

// `samples` is NULL, or has room for the budget's runs.
static ExitStatus repeat(const Runner *runner, Budget budget, double *samples, size_t *out_runs) {
  double deadline = seconds_now() + budget.seconds, unused;
  ExitStatus status;
  *out_runs = 0;
  do
    status = time_one_run(runner, samples ? &samples[*out_runs] : &unused);
  while (++*out_runs < (size_t)budget.runs && status == EXIT_OK && seconds_now() < deadline);
  return status;
}

// A number stays on the CPU, as it may be a size.
static ExitStatus place_input(const Runner *runner, size_t index) {
  const DLTensor *given = &runner->model->inputs[index];
  runner->inputs[index] = *given;
  if (!given->ndim && !ampc_program_input(runner->model->program, index)->is_written)
    return EXIT_OK;
  ExitStatus status =
      report(ampc_transfer_to_device(runner->session, given, &runner->copies[index]));
  if (status == EXIT_OK)
    runner->inputs[index] = runner->copies[index]->dl_tensor;
  return status;
}

static ExitStatus start_runner(Pool *pool, Model *model, bool profile, Runner *out_runner) {
  *out_runner =
      (Runner){model, NULL, NEW_ARRAY(pool, DLManagedTensorVersioned *, model->input_count),
               NEW_ARRAY(pool, DLTensor, model->input_count)};
  ExitStatus status = create_session(model, profile, &out_runner->session);
  for (size_t i = 0; i < model->input_count && status == EXIT_OK; i++)
    status = place_input(out_runner, i);
  size_t runs;
  return status == EXIT_OK ? repeat(out_runner, warm_up, NULL, &runs) : status;
}

static void stop_runner(const Runner *runner) {
  for (size_t i = 0; i < runner->model->input_count; i++)
    if (runner->copies[i])
      runner->copies[i]->deleter(runner->copies[i]);
  ampc_session_free(runner->session);
}

// ---- Latency ----

static int compare_samples(const void *left, const void *right) {
  double a = *(const double *)left, b = *(const double *)right;
  return (a > b) - (a < b);
}

// By nearest rank, so that it is a time that some run took.
static double percentile(const double *sorted, size_t count, size_t percent) {
  return sorted[(count * percent + 99) / 100 - 1];
}

static Latency summarize(double *samples, size_t runs) {
  qsort(samples, runs, sizeof *samples, compare_samples);
  double total = 0;
  for (size_t i = 0; i < runs; i++)
    total += samples[i];
  return (Latency){.runs = runs,
                   .p50 = percentile(samples, runs, 50),
                   .p90 = percentile(samples, runs, 90),
                   .p99 = percentile(samples, runs, 99),
                   .min = samples[0],
                   .mean = total / (double)runs};
}

ExitStatus measure_latency(Pool *pool, Model *model, Budget budget, Latency *out_latency) {
  double *samples = NEW_ARRAY(pool, double, budget.runs);
  size_t runs = 0;
  Runner runner;
  ExitStatus status = start_runner(pool, model, false, &runner);
  if (status == EXIT_OK)
    status = repeat(&runner, budget, samples, &runs);
  if (status == EXIT_OK)
    *out_latency = summarize(samples, runs);
  stop_runner(&runner);
  return status;
}

// ---- Kernels ----

static KernelTimes totals_so_far(Pool *pool, const ampc_session *session) {
  KernelTimes kernels = {
      .gpu = printable(pool, pool_format(pool, "%s", ampc_transfer_device_name(session))),
      .peak_bandwidth = ampc_transfer_peak_bandwidth(session)};
  while (ampc_session_kernel_time(session, kernels.count))
    kernels.count++;
  kernels.items = NEW_ARRAY(pool, KernelTime, kernels.count);
  for (size_t i = 0; i < kernels.count; i++) {
    const ampc_kernel_time *time = ampc_session_kernel_time(session, i);
    kernels.items[i] = (KernelTime){.name = printable(pool, time->name),
                                    .origin = printable(pool, time->origin),
                                    .seconds = time->seconds,
                                    .bytes = time->bytes};
  }
  return kernels;
}

static int slowest_first(const void *left, const void *right) {
  const KernelTime *a = left, *b = right;
  return compare_samples(&b->seconds, &a->seconds);
}

static ExitStatus profile(Pool *pool, const Runner *runner, Budget budget, KernelTimes *kernels) {
  *kernels = totals_so_far(pool, runner->session);
  size_t runs;
  ExitStatus status = repeat(runner, budget, NULL, &runs);
  double total = 0;
  size_t launched = 0;
  for (size_t i = 0; i < kernels->count; i++) {
    const ampc_kernel_time *time = ampc_session_kernel_time(runner->session, i);
    KernelTime kernel = kernels->items[i];
    kernel.seconds = (time->seconds - kernel.seconds) / (double)runs;
    kernel.bytes = (time->bytes - kernel.bytes) / runs;
    total += kernel.seconds;
    if (time->launches)
      kernels->items[launched++] = kernel;
  }
  kernels->count = launched;
  for (size_t i = 0; i < kernels->count && total > 0; i++)
    kernels->items[i].share = kernels->items[i].seconds / total;
  qsort(kernels->items, kernels->count, sizeof *kernels->items, slowest_first);
  return status;
}

ExitStatus measure_kernels(Pool *pool, Model *model, Budget budget, KernelTimes *out_kernels) {
  Runner runner;
  ExitStatus status = start_runner(pool, model, true, &runner);
  if (status == EXIT_OK)
    status = profile(pool, &runner, budget, out_kernels);
  stop_runner(&runner);
  return status;
}
