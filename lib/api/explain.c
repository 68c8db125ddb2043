#include "analysis/explain/explain.h"

#include "api/analysis.h"

static ampc_explain_options read_options(Context *cx, const ampc_explain_options *given) {
  ampc_explain_options options = AMPC_EXPLAIN_OPTIONS_INIT;
  if (!given)
    return options;
  if (given->struct_size < offsetof(ampc_explain_options, dim_count) + sizeof(size_t))
    fail(cx, AMPC_INVALID_INPUT, NOWHERE,
         "start ampc_explain_options from AMPC_EXPLAIN_OPTIONS_INIT");
  for (size_t i = sizeof options; i < given->struct_size; i++)
    if (((const char *)given)[i])
      fail(cx, AMPC_UNSUPPORTED, NOWHERE, "an option of explain needs a newer library");
  if (given->dim_count && !given->dims)
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "ampc_explain_options has a dim_count, but no dims");
  return *given;
}

static void analyse(Report *report, const ampc_module *module, void *given) {
  ampc_explain_options options = read_options(report->cx, given);
  explain(report, module_reread(report->cx, module, &module->options), &module->weights, &options);
}

ampc_status ampc_explain(const ampc_module *module, const ampc_explain_options *options,
                         ampc_report **out_report) {
  return run_analysis(module, "explain", analyse, (void *)options, out_report);
}
