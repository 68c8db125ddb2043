// The text of a report: lines, paragraphs, quotations and tables.
#include "report/printable.h"
#include "report/report.h"

#include <inttypes.h>
#include <stdarg.h>
#include <string.h>

const char *printable_text(Context *cx, const char *text) {
  return spell_bytes(allocate(cx, strlen(text) + 1, MAX_SPELLING), text, false);
}

const char *bytes_text(Context *cx, double bytes) {
  static const char *const units[] = {"B", "kB", "MB", "GB", "TB", "PB"};
  int unit = 0;
  for (; bytes >= 999.5 && unit + 1 < COUNT_OF(units); unit++)
    bytes /= 1000;
  return format_string(cx, "%.*f %s", unit && bytes < 99.95, bytes, units[unit]);
}

static const char *with_commas(Context *cx, int64_t count) {
  return count < 1000
             ? format_string(cx, "%" PRId64, count)
             : format_string(cx, "%s,%03d", with_commas(cx, count / 1000), (int)(count % 1000));
}

const char *count_text(Context *cx, int64_t count, const char *noun) {
  return format_string(cx, "%s %s%s", with_commas(cx, count), noun, count == 1 ? "" : "s");
}

static bool starts_character(char byte) { return ((unsigned char)byte & 0xc0) != 0x80; }

static int count_characters(const char *text, size_t size) {
  int count = 0;
  for (size_t i = 0; i < size; i++)
    count += starts_character(text[i]);
  return count;
}

// The text must be printable.
static void append_line(Report *report, int indent, const char *text, size_t size) {
  while (size && text[size - 1] == ' ')
    size--;
  text_append(report->cx, &report->text, "%*s%.*s\n", size ? indent : 0, "", (int)size, text);
}

void report_line(Report *report, int indent, const char *format, ...) {
  Text raw = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(report->cx, &raw, format, arguments);
  va_end(arguments);
  const char *line = printable_text(report->cx, raw.items);
  append_line(report, indent, line, strlen(line));
}

// The bytes of as many words as fit, and at least one.
static size_t fitting_words(const char *text, int width) {
  size_t size = strcspn(text, " ");
  while (text[size]) {
    size_t longer = size + 1 + strcspn(text + size + 1, " ");
    if (count_characters(text, longer) > width)
      break;
    size = longer;
  }
  return size;
}

void report_paragraph(Report *report, int indent, const char *format, ...) {
  Text raw = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(report->cx, &raw, format, arguments);
  va_end(arguments);
  for (const char *rest = printable_text(report->cx, raw.items); *rest;) {
    size_t size = fitting_words(rest, REPORT_WIDTH - indent);
    append_line(report, indent, rest, size);
    rest += size + strspn(rest + size, " ");
  }
}

void report_gap(Report *report) {
  Text *text = &report->text;
  if (text->count > 1 && text->items[text->count - 2] != '\n')
    text_append(report->cx, text, "\n");
}

void report_heading(Report *report, const char *title) {
  report_gap(report);
  report_line(report, 0, "%s", title);
}

// The bytes of the first `count` characters.
static int leading_bytes(const char *text, int count) {
  int size = 0;
  while (text[size] && (!starts_character(text[size]) || count-- > 0))
    size++;
  return size;
}

void report_quote(Report *report, int indent, Location where, const char *note) {
  report_line(report, indent, "%s%s%s", place_text(report->cx, where), note ? ": " : "",
              note ? note : "");
  const char *line = source_line(report, where);
  if (!line)
    return;
  int size = leading_bytes(line, REPORT_WIDTH);
  report_line(report, indent + 2, "| %.*s%s", size, line, line[size] ? "..." : "");
}

void table_add_row(Context *cx, Table *table, ...) {
  va_list cells;
  va_start(cells, table);
  for (const char *column = table->alignments; *column; column++)
    PUSH(cx, table->cells, printable_text(cx, va_arg(cells, const char *)));
  va_end(cells);
}

void report_table(Report *report, int indent, const Table *table) {
  Context *cx = report->cx;
  int columns = (int)strlen(table->alignments), *widths = NEW_ARRAY(cx, int, columns);
  for (int i = 0; i < table->cells.count; i++) {
    int width = count_characters(table->cells.items[i], strlen(table->cells.items[i]));
    if (width > widths[i % columns])
      widths[i % columns] = width;
  }
  for (int first = 0; first < table->cells.count; first += columns) {
    Text row = {0};
    for (int column = 0; column < columns; column++) {
      const char *cell = table->cells.items[first + column];
      int padding = widths[column] - count_characters(cell, strlen(cell));
      int before = table->alignments[column] == 'r' ? padding : 0;
      text_append(cx, &row, "%*s%s%*s", before, "", cell, padding - before + 2, "");
    }
    append_line(report, indent, row.items, (size_t)row.count);
  }
}
