#include "analysis/diagnose/diagnosis.h"
#include "module/analysis.h"
#include "passes/patterns.h"

#include <float.h>

typedef struct {
  Tensors inputs;
  const ampc_diagnose_options *options;
} Request;

static ampc_diagnose_options read_settings(Context *cx, const ampc_diagnose_options *given) {
  ampc_diagnose_options settings = AMPC_DIAGNOSE_OPTIONS_INIT;
  read_analysis_options(cx, "diagnose", given, &settings);
  settings.tolerance = settings.tolerance != 0 ? settings.tolerance : 0.1;
  settings.loss_scale = settings.loss_scale != 0 ? settings.loss_scale : 1;
  settings.max_trials = settings.max_trials ? settings.max_trials : 64;
  if (!(settings.tolerance > 0 && settings.tolerance < 1))
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "the tolerance must be between 0 and 1, not %g",
         settings.tolerance);
  if (!(settings.loss_scale >= FLT_MIN && settings.loss_scale <= FLT_MAX))
    fail(cx, AMPC_INVALID_INPUT, NOWHERE,
         "the loss scale must be a positive number that float32 holds, not %g",
         settings.loss_scale);
  if (settings.max_trials < 0)
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "max_trials cannot be negative");
  if (settings.gradient_count && !settings.gradients)
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "the gradients are NULL");
  return settings;
}

static void diagnose(Report *report, const ampc_module *module, void *data) {
  const Request *request = data;
  Diagnosis d = {report->cx, module, request->inputs,
                 .settings = read_settings(report->cx, request->options)};
  require_patterns_match(module_reread(d.cx, module, &module->options));
  observe(&d);
  find_fault(&d);
  if (d.verdict == VERDICT_PRECISION)
    find_cure(&d);
  if (d.verdict == VERDICT_PRECISION || d.verdict == VERDICT_SOUND)
    find_scales(&d);
  describe_diagnosis(report, &d);
}

ampc_status ampc_diagnose(const ampc_module *module, const DLTensor *inputs, size_t input_count,
                          const ampc_diagnose_options *options, ampc_report **out_report) {
  return run_analysis(module, "diagnose", diagnose, &(Request){{inputs, input_count}, options},
                      out_report);
}
