// What an analysis writes: text for a terminal, JSON, and any formats of its own. Everything that
// is given to these functions stays plain text, so names from the model need no care.
#ifndef AMPC_REPORT_REPORT_H
#define AMPC_REPORT_REPORT_H

#include "ir/context.h"

#include <jansson.h>

enum { REPORT_VERSION = 1, REPORT_WIDTH = 100 };

typedef struct {
  const char *name, *text;
} Rendering;

typedef struct {
  Context *cx;
  Text text;
  json_t *json; // An object with "version" and "analysis". The context owns it.
  LIST(Rendering) renderings;
  Map source_files;
} Report;

// ---- report.c ----

Report *report_create(Context *cx, const char *analysis);
void report_add_format(Report *report, const char *name, const char *text);
void report_finish(Report *report); // Adds the formats "text" and "json".

// ---- text.c ----

const char *printable_text(Context *cx, const char *text);
const char *bytes_text(Context *cx, double bytes);                    // As in "1.5 MB".
const char *count_text(Context *cx, int64_t count, const char *noun); // As in "1 op", "1,200 ops".

void report_line(Report *report, int indent, const char *format, ...) PRINTF_LIKE(3);
void report_paragraph(Report *report, int indent, const char *format, ...) PRINTF_LIKE(3); // Wraps.
void report_gap(Report *report); // An empty line, unless there is one or nothing at all.
void report_heading(Report *report, const char *title);

// "file:line", then `note` if it is not NULL, and below that the line itself if it can be read.
void report_quote(Report *report, int indent, Location where, const char *note);

typedef struct {
  const char *alignments; // 'l' or 'r' for each column.
  LIST(const char *) cells;
} Table;

void table_add_row(Context *cx, Table *table, ...); // One string for each column.
void report_table(Report *report, int indent, const Table *table);

// ---- source.c ----

// The line without the space round it, or NULL. Only .py and .mlir files are read, so that IR from
// elsewhere cannot copy just any file into a report.
const char *source_line(Report *report, Location where);

bool is_same_line(Location a, Location b);

// As in "model.py:12": without the working directory, or the path to an installed package.
const char *place_text(Context *cx, Location where);

// ---- json.c. Put each value into its parent at once, so that a failure cannot leak it. ----

json_t *json_text(Context *cx, const char *text); // null for NULL.
json_t *json_number(double value);                // "inf", "-inf" and "nan" are strings.

// Each takes over `value` and returns it.
json_t *json_put(Context *cx, json_t *object, const char *key, json_t *value);
json_t *json_push(Context *cx, json_t *array, json_t *value);

void json_put_text(Context *cx, json_t *object, const char *key, const char *text);
void json_put_place(Report *report, json_t *object, Location where); // "file", "line" and "source".

// In ASCII. `flags` are Jansson's.
const char *json_render(Context *cx, const json_t *value, size_t flags);

#endif
