#include "report/report.h"

static void release_json(void *json) { json_decref(json); }

Report *report_create(Context *cx, const char *analysis) {
  Report *report = NEW(cx, Report);
  *report = (Report){.cx = cx, .json = json_object()};
  context_defer(cx, release_json, report->json);
  json_put(cx, report->json, "version", json_integer(REPORT_VERSION));
  json_put_text(cx, report->json, "analysis", analysis);
  return report;
}

void report_add_format(Report *report, const char *name, const char *text) {
  PUSH(report->cx, report->renderings, (Rendering){name, text});
}

void report_finish(Report *report) {
  const char *json = json_render(report->cx, report->json, JSON_INDENT(2));
  report_add_format(report, "text", report->text.count ? report->text.items : "");
  report_add_format(report, "json", format_string(report->cx, "%s\n", json));
}
