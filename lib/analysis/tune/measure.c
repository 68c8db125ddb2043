// Runs trials on the batches, for their error and their time.
#include "analysis/tune/tune.h"
#include "runtime/error.h"
#include "runtime/tensor.h"

#include <math.h>
#include <time.h>

static const double first_loss_scale = 65536, loss_scale_backoff = 4;

// Each finalist is timed for at least the first number of rounds, and for so long if it is quick.
enum { LEAST_ROUNDS = 7, MOST_ROUNDS = 500, PROFILE_ROUNDS = 4 };
static const double seconds_of_timing = 0.25;

// ---- Progress ----

static void show_progress(const Tuner *t) {
  double share = fmin((double)t->stage.done / t->stage.steps, 1);
  double done = t->stage.from + share * (t->stage.to - t->stage.from);
  if (t->request.progress && t->request.progress(t->request.context, t->stage.name, done))
    fail(t->cx, AMPC_HOST_FAILED, NOWHERE, "tuning was stopped");
}

void begin_stage(Tuner *t, const char *name, double from, double to, int steps) {
  t->stage = (__typeof__(t->stage)){name, from, to, steps > 1 ? steps : 1, 0};
  show_progress(t);
}

void finish_step(Tuner *t) {
  t->stage.done++;
  show_progress(t);
}

// ---- Running ----

Trial *with_gradients(const Tuner *t, Trial *trial) {
  if (t->request.gradients)
    trial_add_gradients(trial, (Tensors){0});
  return trial;
}

static bool is_gradient(const Trial *trial, size_t result) {
  return trial_graph(trial)->results.items[result].kind == AMPC_INPUT_WEIGHT;
}

static Nonfinite nonfinite_in(const DLTensor *tensor) {
  return compare_tensors(tensor, tensor, 1).exact;
}

// Whether a lower loss scale could help.
static bool only_gradients_overflow(const Trial *trial, Tensors results) {
  for (size_t i = 0; i < results.count; i++) {
    Nonfinite found = nonfinite_in(&results.items[i]);
    if (found.nans || found.above || (found.below && is_gradient(trial, i))) // Or else a mask.
      return is_gradient(trial, i);
  }
  return false;
}

static void unscale(const DLTensor *gradient, double scale) {
  DType dtype = dtype_of_tensor(gradient);
  char *data = tensor_data(gradient);
  for (int64_t i = 0, count = tensor_elements(gradient); i < count; i++) {
    Number unscaled = {.real = number_load(data, i, dtype).real / scale};
    number_store(data, i, dtype, number_convert(unscaled, DTYPE_F64, dtype));
  }
}

// Lowers the loss scale until the gradients are finite, as a scaler would.
static Tensors run_scaled(Trial *trial, Tensors inputs, double *scale) {
  Tensors results = trial_run(trial, inputs, *scale);
  while (*scale > 1 && only_gradients_overflow(trial, results)) {
    *scale /= loss_scale_backoff;
    results = trial_run(trial, inputs, *scale);
  }
  for (size_t i = 0; *scale > 1 && i < results.count; i++)
    if (is_gradient(trial, i))
      unscale(&results.items[i], *scale);
  return results;
}

void settle_loss_scale(Tuner *t, Trial *trial) {
  t->loss_scale = 1;
  if (!t->request.gradients || t->low != DTYPE_F16)
    return;
  double scale = first_loss_scale;
  run_scaled(with_gradients(t, trial), t->batches.items[0], &scale);
  t->loss_scale = scale > 1 ? scale : first_loss_scale; // Overflow at any scale tells nothing.
}

// ---- Errors ----

static DLTensor copy_tensor(Context *cx, const DLTensor *tensor) {
  DLTensor copy = {.device = tensor->device, .ndim = tensor->ndim, .dtype = tensor->dtype};
  copy.shape = COPY_ARRAY(cx, int64_t, tensor->shape, tensor->ndim);
  copy.data =
      duplicate(cx, tensor_data(tensor), (size_t)tensor_elements(tensor), tensor->dtype.bits / 8);
  return copy;
}

typedef struct {
  Tuner *t;
  Trial *trial;
} Reference;

static void add_reference(void *data) {
  const Reference *r = data;
  Tuner *t = r->t;
  Tensors results = trial_run(r->trial, t->batches.items[t->references.count], 1);
  DLTensor *copies = NEW_ARRAY(t->cx, DLTensor, results.count);
  for (size_t i = 0; i < results.count; i++) {
    copies[i] = copy_tensor(t->cx, &results.items[i]);
    if (nonfinite_in(&copies[i]).nans)
      fail(t->cx, AMPC_INVALID_INPUT, NOWHERE,
           "%s'%s' holds NaN even in float32, so no precision can cure it; diagnose finds where it "
           "begins",
           is_gradient(r->trial, i) ? "the gradient of " : "",
           printable_text(t->cx, trial_graph(r->trial)->results.items[i].name));
  }
  PUSH(t->cx, t->references, (Tensors){copies, results.count});
}

void run_reference(Tuner *t) {
  Options options = rounding_exactly(&t->written);
  Trial *trial = trial_open(t->cx, t->module, &options);
  trial_widen(trial);
  with_gradients(t, trial);
  for (int i = 0; i < t->batches.count; i++) {
    ampc_status status = context_try(t->cx, add_reference, &(Reference){t, trial});
    if (status == AMPC_INVALID_INPUT && t->batches.count > 1)
      status = set_error(status, "%s (batch %d)", format_string(t->cx, "%s", ampc_last_error()), i);
    fail_unless_ok(t->cx, status);
    finish_step(t);
  }
  trial_close(trial);
}

// The gradients count as one vector, because one that should be 0 is all noise by itself.
static double worst_relative_error(const Trial *trial, Tensors results, Tensors reference) {
  double worst = 0;
  Squares gradients = {0};
  for (size_t i = 0; i < results.count; i++) {
    Comparison c = compare_tensors(&results.items[i], &reference.items[i], 1);
    if (count_nonfinite(c.lost))
      return INFINITY;
    double error = relative_error(c.squares);
    if (is_gradient(trial, i))
      gradients =
          (Squares){gradients.error + c.squares.error, gradients.reference + c.squares.reference};
    else // For integers, the square is the share that differ.
      worst =
          fmax(worst, dtype_is_float(dtype_of_tensor(&results.items[i])) ? error : error * error);
  }
  return fmax(worst, relative_error(gradients));
}

static double call_metric(const Tuner *t, const Trial *trial, size_t batch, Tensors results) {
  const char **names = NEW_ARRAY(t->cx, const char *, results.count);
  for (size_t i = 0; i < results.count; i++)
    names[i] = trial_graph(trial)->results.items[i].name;
  ampc_comparison comparison = {batch, results.count, names, results.items,
                                t->references.items[batch].items};
  double error = NAN;
  if (t->request.metric(t->request.context, &comparison, &error))
    fail(t->cx, AMPC_HOST_FAILED, NOWHERE, "the metric failed");
  return isnan(error) ? INFINITY : error;
}

static Tensors joined(Context *cx, Tensors first, Tensors second) {
  DLTensor *all = NEW_ARRAY(cx, DLTensor, first.count + second.count);
  for (size_t i = 0; i < first.count + second.count; i++)
    all[i] = i < first.count ? first.items[i] : second.items[i - first.count];
  return (Tensors){all, first.count + second.count};
}

Errors measure_errors(Tuner *t, Trial *trial, Tensors more_inputs) {
  Errors worst = {0};
  double scale = t->loss_scale;
  for (int i = 0; i < t->batches.count && !isinf(worst.error); i++) {
    Tensors results = run_scaled(trial, joined(t->cx, t->batches.items[i], more_inputs), &scale);
    double relative = worst_relative_error(trial, results, t->references.items[i]);
    worst.relative = fmax(worst.relative, relative);
    worst.error =
        fmax(worst.error, t->request.metric ? call_metric(t, trial, (size_t)i, results) : relative);
  }
  finish_step(t);
  return worst;
}

// ---- Assignments ----

Options rounding_exactly(const Options *options) {
  Options exact = *options;
  exact.exact_rounding = true;
  exact.freeze = false;
  return exact;
}

typedef struct {
  const Tuner *t;
  const Options *options;
  GraphEdit *edit;
  void *data;
  Trial *trial;
} Opening;

static void open_trial(void *data) {
  Opening *o = data;
  o->trial = trial_open_edited(o->t->cx, o->t->module, o->options, o->edit, o->data);
}

Trial *open_if_valid(const Tuner *t, const Options *options, GraphEdit *edit, void *data) {
  Opening opening = {t, options, edit, data, NULL};
  ampc_status status = context_try(t->cx, open_trial, &opening);
  if (status != AMPC_INVALID_INPUT)
    fail_unless_ok(t->cx, status);
  return opening.trial;
}

void discard_assignment(Assignment *assignment) {
  if (assignment->trial)
    trial_close(assignment->trial);
  assignment->trial = NULL;
}

// It must be within the budget both when every op rounds, so that the answer does not depend on
// fusion, and as it will be compiled.
Assignment *try_assignment(Tuner *t, const char *name, const Options *options) {
  Assignment *a = NEW(t->cx, Assignment);
  *a = (Assignment){name, *options, .error = INFINITY, .low_share = NAN};
  Options exact = rounding_exactly(options);
  Trial *trial = open_if_valid(t, &exact, NULL, NULL);
  if (!trial)
    return a;
  a->low_share = low_share(t, trial_graph(trial));
  a->is_mixed = has_low_value(&trial_graph(trial)->body);
  a->error = a->is_mixed ? measure_errors(t, with_gradients(t, trial), (Tensors){0}).error : 0;
  trial_close(trial);
  if (is_within(t, a->error) && is_timed(t)) {
    a->trial = with_gradients(t, trial_open(t->cx, t->module, options));
    a->error = fmax(a->error, measure_errors(t, a->trial, (Tensors){0}).error);
  }
  if (!is_within(t, a->error))
    discard_assignment(a);
  return a;
}

// ---- Time. The best of several runs is the one that other programs disturbed least. ----

static double seconds_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

double *seconds_by_role(Tuner *t, const Assignment *assignment) {
  StepTimes best = {0};
  for (int round = 0; round < PROFILE_ROUNDS; round++) {
    StepTimes steps = trial_profile(assignment->trial, t->batches.items[0], t->loss_scale);
    for (int i = 0; i < best.count; i++)
      steps.items[i].seconds = fmin(steps.items[i].seconds, best.items[i].seconds);
    best = steps;
  }
  double *seconds = NEW_ARRAY(t->cx, double, t->sites.count);
  FOR_EACH (step, best) {
    const Site *site = site_at(t, step.origin);
    if (site)
      seconds[site->role] += step.seconds;
  }
  finish_step(t);
  return seconds;
}

// They take turns, so that a change in the machine's load falls on all alike.
void time_finalists(Tuner *t) {
  int batches = t->batches.count;
  double *best = NEW_ARRAY(t->cx, double, t->finalists.count *batches);
  double end = seconds_now() + seconds_of_timing;
  begin_stage(t, "timing", t->stage.to, 1, LEAST_ROUNDS);
  for (int round = 0; round < LEAST_ROUNDS || (round < MOST_ROUNDS && seconds_now() < end);
       round++) {
    for (int i = 0; i < t->finalists.count * batches; i++) {
      Trial *trial = t->finalists.items[i / batches]->trial;
      if (!trial)
        continue;
      double start = seconds_now();
      trial_run(trial, t->batches.items[i % batches], t->loss_scale);
      double seconds = seconds_now() - start;
      best[i] = round ? fmin(best[i], seconds) : seconds;
    }
    if (round < LEAST_ROUNDS)
      finish_step(t);
  }
  for (int i = 0; i < t->finalists.count * batches; i++)
    t->finalists.items[i / batches]->seconds += best[i];
}
