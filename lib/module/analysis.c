#include "module/analysis.h"

#include "mlir/import.h"
#include "module/entry.h"
#include "runtime/error.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

struct ampc_report {
  Context cx;
  LIST(Rendering) renderings;
};

typedef struct {
  const ampc_module *module;
  const char *name;
  Analysis *analysis;
  void *data;
  Context scratch;
  const Report *draft;
  ampc_report *report;
} Run;

static void write_draft(void *data) {
  Run *run = data;
  Report *draft = report_create(&run->scratch, run->name);
  run->analysis(draft, run->module, run->data);
  report_finish(draft);
  run->draft = draft;
}

static void keep_draft(void *data) {
  const Run *run = data;
  Context *cx = &run->report->cx;
  FOR_EACH (rendering, run->draft->renderings)
    PUSH(cx, run->report->renderings,
         (Rendering){format_string(cx, "%s", rendering.name),
                     copy_string(cx, rendering.text, strlen(rendering.text))});
}

ampc_status run_analysis(const ampc_module *module, const char *name, Analysis *analysis,
                         void *data, ampc_report **out_report) {
  *out_report = NULL;
  if (!module)
    return set_error(AMPC_INVALID_INPUT, "error: the module is NULL");
  Run run = {module, name, analysis, data, .report = calloc(1, sizeof(ampc_report))};
  if (!run.report)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  ampc_status status = enter_compiler(&run.scratch, write_draft, &run);
  if (status == AMPC_OK)
    status = context_try(&run.report->cx, keep_draft, &run);
  context_clear(&run.scratch);
  if (status == AMPC_OK)
    *out_report = run.report;
  else
    ampc_report_free(run.report);
  return status;
}

void read_analysis_options(Context *cx, const char *name, const void *given, void *options) {
  if (!given)
    return;
  size_t size = *(const size_t *)options, given_size = *(const size_t *)given;
  if (given_size < size) {
    char *upper = format_string(cx, "%s", name);
    for (char *at = upper; *at; at++)
      *at = (char)toupper((unsigned char)*at);
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "start ampc_%s_options from AMPC_%s_OPTIONS_INIT", name,
         upper);
  }
  for (size_t i = size; i < given_size; i++)
    if (((const char *)given)[i])
      fail(cx, AMPC_UNSUPPORTED, NOWHERE, "an option of %s needs a newer library", name);
  memcpy(options, given, size);
}

// An export gives no line to PyTorch's own modules, so their ops have those of the IR. These would
// mean nothing to a reader, and as a pattern would match other ops in the next trace.
static void forget_lines_in(const Block *block, const char *file) {
  FOR_EACH (node, block->nodes) {
    if (node->origin.location.file && strcmp(node->origin.location.file, file) == 0)
      node->origin.location = NOWHERE;
    if (node->body)
      forget_lines_in(node->body, file);
  }
}

Graph *module_reread(Context *cx, const ampc_module *module, const Options *options) {
  Graph *graph = entry_function(
      cx, import_mlir(cx, options, module->file, module->source, module->source_size));
  if (graph->metadata)
    forget_lines_in(&graph->body, module->file);
  return graph;
}

void ampc_analysis_set_host(ampc_module *module, HostFunction host) { module->host = host; }

const ampc_tensor_info *ampc_module_input(const ampc_module *module, size_t index) {
  return module && index < (size_t)module->inputs.count ? &module->inputs.items[index] : NULL;
}

ampc_status ampc_report_render(const ampc_report *report, const char *format,
                               const char **out_text) {
  *out_text = NULL;
  if (!report || !format)
    return set_error(AMPC_INVALID_INPUT, "error: ampc_report_render was given NULL");
  FOR_EACH (rendering, report->renderings)
    if (strcmp(rendering.name, format) == 0)
      *out_text = rendering.text;
  return *out_text ? AMPC_OK
                   : set_error(AMPC_INVALID_INPUT, "error: this report has no format '%s'", format);
}

void ampc_report_free(ampc_report *report) {
  if (report)
    context_clear(&report->cx);
  free(report);
}
