// The report as one page: the files in page/, with the JSON for their script to draw.
#include "analysis/explain/explain.h"

#include <string.h>

static const unsigned char frame[] = {
#include "explain_page.html.inc"
    0};
static const unsigned char style[] = {
#include "explain_page.css.inc"
    0};
static const unsigned char layout_script[] = {
#include "explain_layout.js.inc"
    0};
static const unsigned char page_script[] = {
#include "explain_page.js.inc"
    0};

// Only "<" could end the element, or start a comment in it.
static void append_data(Context *cx, Text *page, const char *json) {
  while (*json) {
    size_t size = strcspn(json, "<");
    text_append_bytes(cx, page, json, size);
    json += size;
    if (*json == '<') {
      text_append(cx, page, "\\u003c");
      json++;
    }
  }
}

void write_explanation_page(Report *report) {
  Context *cx = report->cx;
  Text page = {0};
  text_append(cx, &page, "%s<style>\n%s</style>\n", frame, style);
  text_append(cx, &page, "<script id=\"report\" type=\"application/json\">");
  append_data(cx, &page, json_render(cx, report->json, JSON_COMPACT));
  text_append(cx, &page, "</script>\n<script>\n%s</script>\n<script>\n%s</script>\n", layout_script,
              page_script);
  report_add_format(report, "html", page.items);
}
