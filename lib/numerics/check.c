// Compares what a module computes before and after a pass. docs/passes.md has the rules.
#include "numerics/check.h"
#include "numerics/snapshot.h"

#include <math.h>
#include <string.h>

// How many times further than rounding a pass may move a result.
static const double margin = 4;

struct ampc_numerics {
  ampc_module *module;
  Samples samples;
  double tolerance;
  Snapshot last;
  bool has_run;      // The samples have been chosen, and `outcomes` are those of `last`.
  Outcomes outcomes; // Empty if `last` is undecided and cannot run in float32.
};

// ---- Distances ----

static double real_at(const Tensor *tensor, int64_t e) {
  return number_convert(tensor->elements[e], tensor->dtype, DTYPE_F64).real;
}

// Infinite if only one of them is finite.
static long double gap_at(const Tensor *was, const Tensor *is, int64_t e) {
  if (!dtype_is_float(was->dtype) && !dtype_is_float(is->dtype))
    return fabsl((long double)was->elements[e].integer - (long double)is->elements[e].integer);
  double a = real_at(was, e), b = real_at(is, e);
  if (a == b || (isnan(a) && isnan(b)))
    return 0;
  return isfinite(a) && isfinite(b) ? fabsl((long double)a - b) : INFINITY;
}

typedef struct {
  double error; // Relative, in the L2 norm.
  int64_t worst_element;
} Distance;

static Distance distance(Context *cx, const Tensor *was, const Tensor *is) {
  ENSURE(cx, was->element_count == is->element_count);
  long double gaps = 0, reference = 0, widest = 0;
  int64_t worst = 0;
  for (int64_t e = 0; e < was->element_count; e++) {
    long double gap = gap_at(was, is, e), value = real_at(was, e);
    gaps += gap * gap;
    reference += isfinite(value) ? value * value : 0;
    if (gap > widest) {
      widest = gap;
      worst = e;
    }
  }
  return (Distance){gaps > 0 ? (double)sqrtl(gaps / reference) : 0, worst};
}

static const Outcome *find_outcome(Outcomes outcomes, const char *name) {
  for (int i = 0; i < outcomes.count; i++)
    if (strcmp(outcomes.items[i].name, name) == 0)
      return &outcomes.items[i];
  return NULL;
}

static int64_t count_not_finite(Outcomes outcomes) {
  int64_t count = 0;
  FOR_EACH (outcome, outcomes)
    for (int64_t e = 0; e < outcome.tensor.element_count; e++)
      count += !isfinite(real_at(&outcome.tensor, e));
  return count;
}

// ---- The first run ----

// Takes the first style of samples that leaves the fewest infinities and NaNs, which hide faults.
static Outcomes choose_samples(ampc_numerics *check, const Snapshot *snapshot) {
  Context *cx = &check->module->cx;
  Outcomes best = {0}, outcomes;
  Style best_style = STYLE_COUNT;
  int64_t fewest = INT64_MAX;
  ampc_status status = AMPC_OK;
  for (Style style = 0; style < STYLE_COUNT && fewest > 0 && status != AMPC_OUT_OF_MEMORY;
       style++) {
    check->samples.style = style;
    status = run_snapshot(snapshot, &check->samples, RUN_LIMITED, &outcomes);
    if (status == AMPC_OK && count_not_finite(outcomes) < fewest) {
      fewest = count_not_finite(outcomes);
      best = outcomes;
      best_style = style;
    }
  }
  if (best_style == STYLE_COUNT || status == AMPC_OUT_OF_MEMORY)
    fail(cx, status, NOWHERE,
         "--check-numerics cannot run the program on its inputs; --dim and --input choose them\n%s",
         ampc_last_error());
  check->samples.style = best_style;
  return best;
}

// The program as it was may well fail on these inputs, and then has no outcomes.
static void rerun_last(ampc_numerics *check, RunKind kind, Outcomes *out_outcomes) {
  ampc_status status = run_snapshot(&check->last, &check->samples, kind, out_outcomes);
  fail_unless_ok(&check->module->cx, status == AMPC_OUT_OF_MEMORY ? status : AMPC_OK);
}

// ---- Judging a pass ----

typedef struct {
  ampc_numerics *check;
  const char *pass, *finding;
  bool has_nudged;
  Outcomes nudged; // Of the program before the pass.
} Review;

// A result that is mostly rounding error, or that hangs on a tie, moves at the slightest cause. So
// the default allows for how far it moves when the inputs do.
static double allowance(Review *r, const Outcome *was, double error) {
  ampc_numerics *check = r->check;
  if (check->tolerance >= 0)
    return check->tolerance;
  if (check->last.is_undecided) // To change the results is what autocast is for.
    return INFINITY;
  double least = dtype_is_float(was->tensor.dtype) ? margin * was->step : 0;
  if (error <= least)
    return least;
  if (!r->has_nudged) // If this fails, there is no more to allow.
    rerun_last(check, RUN_NUDGED, &r->nudged);
  r->has_nudged = true;
  const Outcome *nudged = find_outcome(r->nudged, was->name);
  double noise = nudged ? distance(&check->module->cx, &was->tensor, &nudged->tensor).error : 0;
  return isfinite(noise) ? fmax(least, margin * noise) : least;
}

static const char *element_text(Context *cx, const Tensor *tensor, int64_t e) {
  if (!dtype_is_float(tensor->dtype))
    return format_string(cx, "%lld", (long long)tensor->elements[e].integer);
  double value = real_at(tensor, e);
  return isnan(value) ? "nan"
                      : format_string(cx, "%.*g", tensor->dtype == DTYPE_F64 ? 17 : 9, value);
}

static _Noreturn void blame(const Review *r, const Outcome *was, const Outcome *is, Distance moved,
                            double allowed) {
  Context *cx = &r->check->module->cx;
  Position position = tensor_position(&was->tensor, moved.worst_element);
  Text place = {0};
  text_append(cx, &place, position.rank ? "element " : "it");
  for (int d = 0; d < position.rank; d++)
    text_append(cx, &place, "%s%lld%s", d ? ", " : "[", (long long)position.at[d],
                d + 1 == position.rank ? "]" : "");
  fail(
      cx, AMPC_INVALID_INPUT, is->location,
      "--%s changes %s by a relative error of %.2g, and the tolerance is %.2g: %s was %s and is %s",
      r->pass, is->name, moved.error, allowed, place.items,
      element_text(cx, &was->tensor, moved.worst_element),
      element_text(cx, &is->tensor, moved.worst_element));
}

static const char *judge(Review *r, Outcomes after) {
  Context *cx = &r->check->module->cx;
  const Outcome *worst = NULL;
  double most = 0;
  FOR_EACH (is, after) {
    const Outcome *was = find_outcome(r->check->outcomes, is.name);
    if (!was)
      continue;
    Distance moved = distance(cx, &was->tensor, &is.tensor);
    double allowed = allowance(r, was, moved.error);
    if (moved.error > allowed)
      blame(r, was, &is, moved, allowed);
    if (!worst || moved.error > most) {
      worst = was;
      most = moved.error;
    }
  }
  if (!worst)
    return "leaves no result to compare";
  if (most == 0)
    return "changes no result";
  return format_string(cx, "changes %s by a relative error of %.2g%s", worst->name, most,
                       r->check->last.is_undecided ? " from float32" : "");
}

static void review(void *data) {
  Review *r = data;
  ampc_numerics *check = r->check;
  Context *cx = &check->module->cx;
  Snapshot next = take_snapshot(check->module);
  Outcomes after;
  if (check->last.is_undecided) {
    after = choose_samples(check, &next);
    rerun_last(check, RUN_PLAIN, &check->outcomes);
  } else {
    if (!check->has_run)
      check->outcomes = choose_samples(check, &check->last);
    ampc_status status = run_snapshot(&next, &check->samples, RUN_PLAIN, &after);
    if (status != AMPC_OK)
      fail(cx, status, NOWHERE, "--%s makes the program fail on inputs that it ran on before\n%s",
           r->pass, ampc_last_error());
  }
  r->finding = format_string(cx, "--%s %s", r->pass, judge(r, after));
  int64_t hidden = count_not_finite(after);
  if (hidden)
    r->finding = format_string(cx, "%s; %lld %s not finite", r->finding, (long long)hidden,
                               hidden == 1 ? "element is" : "elements are");
  check->last = next;
  check->outcomes = after;
  check->has_run = true;
}

ampc_status ampc_numerics_check(ampc_numerics *check, const char *pass, const char **out_finding) {
  Review r = {check, .pass = pass};
  ampc_status status = module_try(check->module, review, &r);
  *out_finding = status == AMPC_OK ? r.finding : NULL;
  return status;
}

// ---- Setting up ----

typedef struct {
  ampc_module *module;
  const DLTensor *inputs;
  double tolerance;
  ampc_numerics *check;
} Beginning;

static void begin(void *data) {
  Beginning *b = data;
  ampc_module *module = b->module;
  ampc_numerics *check = NEW(&module->cx, ampc_numerics);
  *check =
      (ampc_numerics){module, {.cx = &module->cx}, b->tolerance, .last = take_snapshot(module)};
  const Graph *entry = b->inputs || module->weights.count ? module_entry(module) : NULL;
  FOR_EACH (graph, module->graphs)
    give_samples(&check->samples, graph, graph == entry ? &module->weights : NULL,
                 graph == entry ? b->inputs : NULL);
  b->check = check;
}

ampc_status ampc_numerics_begin(ampc_module *module, const DLTensor *inputs, double tolerance,
                                ampc_numerics **out_check) {
  Beginning beginning = {module, inputs, tolerance, NULL};
  ampc_status status = module_try(module, begin, &beginning);
  *out_check = beginning.check;
  return status;
}

typedef struct {
  ampc_numerics *check;
  const char *name;
  int64_t size;
  bool is_known;
} SizeChoice;

static void set_size(void *data) {
  SizeChoice *choice = data;
  FOR_EACH (graph, choice->check->module->graphs) {
    choice->is_known |= graph_find_symbol(graph, choice->name) != NULL;
    give_size(&choice->check->samples, graph->name, choice->name, choice->size);
  }
}

ampc_status ampc_numerics_set_size(ampc_numerics *check, const char *name, int64_t size,
                                   bool *out_is_known) {
  SizeChoice choice = {check, name, size, false};
  ampc_status status = module_try(check->module, set_size, &choice);
  *out_is_known = choice.is_known;
  return status;
}
