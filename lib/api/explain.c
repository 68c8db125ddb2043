#include "analysis/explain/explain.h"

#include "module/analysis.h"

static ampc_explain_options read_options(Context *cx, const ampc_explain_options *given) {
  ampc_explain_options options = AMPC_EXPLAIN_OPTIONS_INIT;
  read_analysis_options(cx, "explain", given, &options);
  if (options.dim_count && !options.dims)
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "ampc_explain_options has a dim_count, but no dims");
  return options;
}

static void analyse(Report *report, const ampc_module *module, void *given) {
  ampc_explain_options options = read_options(report->cx, given);
  explain(report, module_reread(report->cx, module, &module->options), &module->weights, &options);
}

ampc_status ampc_explain(const ampc_module *module, const ampc_explain_options *options,
                         ampc_report **out_report) {
  return run_analysis(module, "explain", analyse, (void *)options, out_report);
}
