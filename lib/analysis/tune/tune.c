// ampc_tune: finds a few assignments that fit the budget, and times them against float32.
#include "analysis/tune/tune.h"

#include "module/analysis.h"
#include "passes/patterns.h"
#include "passes/policy.h"

#include <math.h>

enum { MAX_BATCHES = 4096 };

// A smaller gain than this is as likely to be noise, so the plainer assignment wins.
static const double least_gain = 0.05;

// ---- The starting point ----

static DType first_low_region(const Block *block, DType inherited) {
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_AUTOCAST && !is_disabled_region(node))
      return node->attrs.dtype ? node->attrs.dtype : inherited;
    DType inner = node->body ? first_low_region(node->body, inherited) : DTYPE_NONE;
    if (inner)
      return inner;
  }
  return DTYPE_NONE;
}

// The options, with the function's own dtype and policy. If nothing names a type, it is bf16.
static void settle_options(Tuner *t, const Graph *parsed) {
  if (parsed->has_final_types)
    fail(t->cx, AMPC_INVALID_INPUT, parsed->location,
         "--autocast has already given this function its types; tune the IR from before that");
  require_patterns_match(parsed);
  t->request.gradients |= parsed->options->train;
  t->written = options_copy(t->cx, parsed->options);
  t->written.names_policy = true;
  DType *dtype = &t->written.dtype;
  t->low = dtype_is_low(*dtype)
               ? *dtype
               : first_low_region(&parsed->body,
                                  t->written.policy == POLICY_CUDA ? DTYPE_F16 : DTYPE_BF16);
  if (!t->low && *dtype)
    fail(t->cx, AMPC_INVALID_INPUT, parsed->location,
         "the dtype is f32, so there is nothing to tune; give bf16 or f16");
  if (!t->low)
    t->low = *dtype = DTYPE_BF16;
}

static void survey(Tuner *t, const Graph *parsed) {
  Options options = rounding_exactly(&t->written);
  Trial *trial = trial_open(t->cx, t->module, &options);
  find_sites(t, parsed, trial_graph(trial));
  settle_loss_scale(t, trial);
  trial_close(trial);
}

// ---- The finalists ----

// A trace that is tied to its type, or has 16-bit regions of its own, needs each op to be kept.
static Assignment *try_float32(Tuner *t) {
  Options options = options_copy(t->cx, &t->written);
  options.keep_f32 = options.force_low = options.ignore_regions = (Strings){0};
  options.policy = options.target == TARGET_CUDA ? POLICY_CUDA : POLICY_CPU;
  options.dtype = DTYPE_F32;
  Trial *trial = open_if_valid(t, &options, NULL, NULL);
  if (!trial || has_low_value(&trial_graph(trial)->body)) {
    options.dtype = t->written.dtype;
    options_set(t->cx, &options, "keep_f32", "*");
  }
  if (trial)
    trial_close(trial);
  return try_assignment(t, "float32", &options);
}

static void add_if_within(Tuner *t, Assignment *assignment) {
  if (is_within(t, assignment->error))
    PUSH(t->cx, t->finalists, assignment);
}

// The lowest, but with float32 for the products that a profile finds to be faster so.
static void try_where_it_pays(Tuner *t) {
  if (!t->float32->trial)
    return;
  const double *wide = seconds_by_role(t, t->float32), *low = seconds_by_role(t, t->lowest);
  Sites slower = {0};
  bool some_pay = false;
  FOR_EACH (site, t->low_sites)
    if (site->flops > 0 && !site->is_kept) {
      if (wide[site->role] < (1 - least_gain) * low[site->role])
        PUSH(t->cx, slower, site);
      else
        some_pay = true;
    }
  if (!slower.count || !some_pay)
    return;
  FOR_EACH (site, slower)
    site->is_kept = true;
  Options options = with_kept_sites(t, &t->lowest->options);
  FOR_EACH (site, slower)
    site->is_kept = false;
  add_if_within(t, try_assignment(t, "where it pays", &options));
}

// The lowest, with the values between the products stored in 16 bits too.
static void try_low_storage(Tuner *t) {
  Options options = t->lowest->options;
  options.policy = POLICY_TRUE;
  if (policy_is_storage(t->written.policy))
    return;
  Assignment *stored = try_assignment(t, "16-bit storage", &options);
  if (stored->low_share < t->lowest->low_share) // There the author's casts widen the products.
    discard_assignment(stored);
  else
    add_if_within(t, stored);
}

static void find_finalists(Tuner *t) {
  t->float32 = try_float32(t);
  Assignment *written = try_assignment(t, "as written", &t->written);
  Assignment *kept = is_within(t, written->error) ? written : find_lowest(t);
  t->lowest = kept ? try_regions(t, kept) : NULL;
  if (kept != written && kept != t->lowest)
    discard_assignment(kept);
  if (!written->is_mixed) // It would only race against itself.
    discard_assignment(written);
  if (t->lowest && !t->lowest->is_mixed) {
    discard_assignment(t->lowest);
    t->lowest = NULL;
  }
  PUSH(t->cx, t->finalists, t->float32);
  PUSH(t->cx, t->finalists, written);
  if (t->lowest && t->lowest != written)
    PUSH(t->cx, t->finalists, t->lowest);
  if (t->lowest && is_timed(t)) {
    begin_stage(t, "looking for faster assignments", t->stage.to, 0.9, 6);
    try_where_it_pays(t);
    try_low_storage(t);
  }
}

static void choose(Tuner *t) {
  if (!t->lowest && is_within(t, t->float32->error))
    t->lowest = t->float32;
  if (!is_timed(t)) {
    t->chosen = t->lowest;
    return;
  }
  time_finalists(t);
  FOR_EACH (finalist, t->finalists)
    if (finalist->trial &&
        (!t->chosen || finalist->seconds < (1 - least_gain) * t->chosen->seconds))
      t->chosen = finalist;
}

// ---- The API ----

typedef struct {
  const DLTensor *inputs;
  size_t batch_count;
  const ampc_tune_options *options;
} Request;

static ampc_tune_options read_options(Context *cx, const ampc_tune_options *given) {
  ampc_tune_options options = AMPC_TUNE_OPTIONS_INIT;
  read_analysis_options(cx, "tune", given, &options);
  if (!(options.tolerance >= 0) || isinf(options.tolerance))
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "the tolerance must be finite and at least 0, not %g",
         options.tolerance);
  return options;
}

static void read_batches(Tuner *t, const Request *request) {
  size_t count = (size_t)t->module->inputs.count;
  if (!request->batch_count || request->batch_count > MAX_BATCHES)
    fail(t->cx, AMPC_INVALID_INPUT, NOWHERE, "tuning takes from 1 to %d batches, not %zu",
         MAX_BATCHES, request->batch_count);
  if (count && !request->inputs)
    fail(t->cx, AMPC_INVALID_INPUT, NOWHERE, "the inputs are NULL");
  for (size_t i = 0; i < request->batch_count; i++)
    PUSH(t->cx, t->batches, (Tensors){count ? request->inputs + i * count : NULL, count});
}

static void tune(Report *report, const ampc_module *module, void *data) {
  const Request *request = data;
  Tuner *t = NEW(report->cx, Tuner);
  *t = (Tuner){
      .cx = report->cx, .module = module, .request = read_options(report->cx, request->options)};
  const Graph *parsed = module_reread(t->cx, module, &module->options);
  read_batches(t, request);
  settle_options(t, parsed);
  begin_stage(t, "running in float32", 0, 0.08, t->batches.count);
  run_reference(t);
  begin_stage(t, "running as written", t->stage.to, 0.2, 3);
  survey(t, parsed);
  find_finalists(t);
  choose(t);
  begin_stage(t, "done", 1, 1, 1);
  write_tuning(report, t);
}

ampc_status ampc_tune(const ampc_module *module, const DLTensor *inputs, size_t batch_count,
                      const ampc_tune_options *options, ampc_report **out_report) {
  return run_analysis(module, "tune", tune, &(Request){inputs, batch_count, options}, out_report);
}
