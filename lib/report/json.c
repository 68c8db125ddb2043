#include "report/printable.h"
#include "report/report.h"

#include <math.h>
#include <string.h>

static void require_memory(Context *cx, bool has_succeeded) {
  if (!has_succeeded)
    fail(cx, AMPC_OUT_OF_MEMORY, NOWHERE, "out of memory while writing a report");
}

json_t *json_text(Context *cx, const char *text) {
  if (!text)
    return json_null();
  json_t *string = json_string(text);
  return string
             ? string
             : json_string(spell_bytes(allocate(cx, strlen(text) + 1, MAX_SPELLING), text, true));
}

json_t *json_number(double value) {
  if (isnan(value))
    return json_string("nan");
  if (isinf(value))
    return json_string(value < 0 ? "-inf" : "inf");
  return json_real(value);
}

json_t *json_put(Context *cx, json_t *object, const char *key, json_t *value) {
  require_memory(cx, json_object_set_new(object, key, value) == 0);
  return value;
}

json_t *json_push(Context *cx, json_t *array, json_t *value) {
  require_memory(cx, json_array_append_new(array, value) == 0);
  return value;
}

void json_put_text(Context *cx, json_t *object, const char *key, const char *text) {
  json_put(cx, object, key, json_text(cx, text));
}

void json_put_place(Report *report, json_t *object, Location where) {
  json_put_text(report->cx, object, "file", where.file);
  json_put(report->cx, object, "line", where.file ? json_integer(where.line) : json_null());
  json_put_text(report->cx, object, "source", source_line(report, where));
}

const char *json_render(Context *cx, const json_t *value, size_t flags) {
  flags |= JSON_ENSURE_ASCII;
  size_t size = json_dumpb(value, NULL, 0, flags);
  char *text = allocate(cx, size + 1, 1);
  require_memory(cx, size && json_dumpb(value, text, size, flags) == size);
  return text;
}
