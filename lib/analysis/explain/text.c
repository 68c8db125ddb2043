// The report for a terminal. Layers that are alike are shown once, and the warnings come last,
// where the eye is.
#include "analysis/explain/explain.h"

#include "codegen/cpu/cpu.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_CAST_ROWS = 10, MAX_KERNEL_OPS = 6 };

static const char *number_text(Context *cx, double number) {
  return format_string(cx, "%.0f", number);
}

static void append_item(Context *cx, Text *list, const char *item) {
  text_append(cx, list, "%s%s", list->count ? ", " : "", item);
}

static const char *or_dash(Text text) { return text.count ? text.items : "-"; }

static const char *dtype_text(DType dtype) { return dtype ? dtype_name(dtype) : "-"; }

// ---- The summary ----

const char *settings_text(const Explanation *e) {
  const Options *options = &e->options;
  Text text = {0};
  text_append(
      e->cx, &text, "%s, the %s policy, for %s",
      options->dtype ? dtype_name(options->dtype) : "no outer region", policy_name(options->policy),
      options->target == TARGET_CUDA ? "CUDA"
                                     : cpu_level_name(cpu_choose_level(e->cx, options->cpu)));
  if (options->train || e->graph->backward)
    append_item(e->cx, &text, options->train ? "as a training step" : "with the backward");
  else if (options->freeze)
    append_item(e->cx, &text, "with frozen weights");
  return text.items;
}

// As in "12 bf16, 3 f32". Other types are of no interest here.
static const char *types_text(Context *cx, const ModuleNote *module) {
  Text text = {0};
  for (DType dtype = DTYPE_F16; dtype < DTYPE_COUNT; dtype++)
    if (module->by_dtype[dtype])
      append_item(cx, &text,
                  format_string(cx, "%d %s", module->by_dtype[dtype], dtype_name(dtype)));
  return or_dash(text);
}

static void write_sizes(Report *report, const Explanation *e) {
  Text text = {0};
  for (int i = 0; i < e->graph->symbols.count; i++)
    append_item(e->cx, &text,
                format_string(e->cx, "%s = %" PRId64 "%s",
                              expr_as_atom(e->graph->symbols.items[i])->name, e->sizes[i],
                              e->is_size_given[i] ? "" : " (assumed)"));
  if (text.count)
    report_paragraph(report, 2, "Sizes: %s.", text.items);
}

static void write_summary(Report *report, const Explanation *e) {
  Context *cx = e->cx;
  int fallbacks = 0;
  FOR_EACH (op, e->ops)
    fallbacks += op->is_fallback;
  Tally kernels = total_kernels(e, false);
  report_paragraph(report, 0, "Precision: %s", settings_text(e));
  write_sizes(report, e);
  report_line(report, 2, "%s: %s", count_text(cx, e->ops.count, "op"),
              types_text(cx, e->modules.items[0]));
  if (e->flops > 0) // Rounded down, so that 100 means all.
    report_line(report, 2, "%g%% of %.3g matmul FLOPs in 16 bits",
                floor(1000 * (e->low_flops / e->flops)) / 10, e->flops);
  report_line(report, 2, "%s and %s of memory traffic on each call",
              count_text(cx, kernels.count, "kernel"), bytes_text(cx, kernels.bytes));
  report_line(report, 2, "%s, %s", count_text(cx, fallbacks, "fallback"),
              count_text(cx, e->warnings.count, "warning"));
}

// ---- Modules and their ops ----

// Modules whose names differ only in numbers, and that would be described alike.
typedef struct {
  LIST(const ModuleNote *) members;
} Family;

typedef LIST(Family *) Families;

// The length of the component that starts here, if it is a number.
static size_t number_length(const char *name, const char *at) {
  size_t length = at == name || at[-1] == '.' ? strspn(at, "0123456789") : 0;
  return length < 10 && (!at[length] || at[length] == '.') ? length : 0;
}

static const char *causes_text(Context *cx, const ModuleNote *module) {
  Text text = {0};
  for (Cause cause = 0; cause < CAUSE_OPERANDS; cause++)
    if (module->by_cause[cause])
      append_item(cx, &text,
                  format_string(cx, "%d %s", module->by_cause[cause], cause_name(cause)));
  return text.count ? text.items : cause_name(CAUSE_OPERANDS);
}

static const char *reason_text(Context *cx, const OpNote *op) {
  int casts_from[DTYPE_COUNT] = {0};
  FOR_EACH (input, op->inputs)
    if (input.cast && input.cast->op == op)
      casts_from[input.cast->from]++;
  Text text = {0};
  text_append(cx, &text, "%s%s", op->why, op->is_fallback ? "; runs in PyTorch" : "");
  for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (casts_from[dtype])
      text_append(cx, &text, "; casts %s from %s", count_text(cx, casts_from[dtype], "operand"),
                  dtype_name(dtype));
  return text.items;
}

static Text family_key(Context *cx, const ModuleNote *module) {
  Text key = {0};
  for (const char *at = module->name; *at;) {
    size_t digits = number_length(module->name, at);
    text_append_bytes(cx, &key, digits ? "" : at, 1);
    at += digits ? digits : 1;
  }
  text_append(cx, &key, "\n%s %s %g", types_text(cx, module), causes_text(cx, module),
              module->cast_bytes);
  FOR_EACH (op, module->ops)
    text_append(cx, &key, "\n%s:%d %s %d %s", op->location.file ? op->location.file : "",
                op->location.line, op->name, op->type.dtype, reason_text(cx, op));
  return key;
}

static Families find_families(const Explanation *e) {
  Families families = {0};
  Map known = {0};
  FOR_EACH (module, e->modules) {
    Text key = family_key(e->cx, module);
    Family **family = (Family **)map_slot(e->cx, &known, key.items, (size_t)key.count);
    if (!*family) {
      *family = NEW(e->cx, Family);
      PUSH(e->cx, families, *family);
    }
    PUSH(e->cx, (*family)->members, module);
  }
  return families;
}

static int compare_numbers(const void *a, const void *b) {
  return (*(const long *)a > *(const long *)b) - (*(const long *)a < *(const long *)b);
}

// As in "3" or "{0-5,7}".
static void append_numbers(Context *cx, Text *text, long *numbers, int count) {
  qsort(numbers, (size_t)count, sizeof *numbers, compare_numbers);
  bool is_set = numbers[0] != numbers[count - 1];
  for (int first = 0, last = 0; first < count; first = ++last) {
    while (last + 1 < count && numbers[last + 1] <= numbers[last] + 1)
      last++;
    text_append(cx, text, "%s%ld", first ? "," : (is_set ? "{" : ""), numbers[first]);
    if (numbers[last] != numbers[first])
      text_append(cx, text, "-%ld", numbers[last]);
  }
  text_append(cx, text, "%s", is_set ? "}" : "");
}

static const char *family_name(Context *cx, const Family *family) {
  int count = family->members.count;
  const char *name = family->members.items[0]->name, **at = NEW_ARRAY(cx, const char *, count);
  if (count == 1)
    return *name ? name : "(the model)";
  long *numbers = NEW_ARRAY(cx, long, count);
  for (int i = 0; i < count; i++)
    at[i] = family->members.items[i]->name;
  Text text = {0};
  while (*at[0]) {
    bool is_number = number_length(name, at[0]);
    if (!is_number)
      text_append(cx, &text, "%c", *at[0]);
    for (int i = 0; i < count; i++) {
      numbers[i] = is_number ? strtol(at[i], NULL, 10) : 0;
      at[i] += is_number ? strcspn(at[i], ".") : 1;
    }
    if (is_number)
      append_numbers(cx, &text, numbers, count);
  }
  return text.items;
}

static void write_modules(Report *report, Families families) {
  Context *cx = report->cx;
  Table table = {.alignments = "lllr"};
  table_add_row(cx, &table, "module", "ops", "decided by", "casts");
  FOR_EACH (family, families) {
    const ModuleNote *module = family->members.items[0];
    table_add_row(cx, &table, family_name(cx, family), types_text(cx, module),
                  causes_text(cx, module),
                  module->cast_bytes > 0 ? bytes_text(cx, module->cast_bytes) : "-");
  }
  report_heading(report, "Modules");
  report_table(report, 2, &table);
}

static bool shares_row(Context *cx, const OpNote *a, const OpNote *b) {
  return is_same_line(a->location, b->location) && a->type.dtype == b->type.dtype &&
         strcmp(reason_text(cx, a), reason_text(cx, b)) == 0;
}

static void write_own_ops(Report *report, OpNotes ops) {
  Context *cx = report->cx;
  for (int i = 0; i < ops.count;) {
    const OpNote *first = ops.items[i];
    if (i ? !is_same_line(first->location, ops.items[i - 1]->location) : !!first->location.file)
      report_quote(report, 4, first->location, NULL);
    Text names = {0};
    do
      append_item(cx, &names, ops.items[i++]->name);
    while (i < ops.count && names.count < REPORT_WIDTH / 3 && shares_row(cx, first, ops.items[i]));
    report_line(report, 6, "%-4s  %s: %s", dtype_text(first->type.dtype), names.items,
                reason_text(cx, first));
  }
}

static void write_ops(Report *report, Families families) {
  report_heading(report, "Ops");
  FOR_EACH (family, families) {
    OpNotes ops = family->members.items[0]->ops;
    if (ops.count)
      report_line(report, 2, "%s", family_name(report->cx, family));
    write_own_ops(report, ops);
  }
}

// ---- Casts and kernels ----

// Things that are described alike, with their sum.
typedef struct {
  const char *label, *what, *place;
  int position;
  double count, bytes;
} Row;

typedef struct {
  LIST(Row *) rows;
  Map known;
} Ranking;

static void rank(Context *cx, Ranking *ranking, Row row) {
  const char *key = format_string(cx, "%s\n%s\n%s", row.label, row.what, row.place);
  Row **known = (Row **)map_slot(cx, &ranking->known, key, strlen(key));
  if (!*known) {
    *known = NEW(cx, Row);
    **known = (Row){row.label, row.what, row.place, .position = ranking->rows.count};
    PUSH(cx, ranking->rows, *known);
  }
  (*known)->count += row.count;
  (*known)->bytes += row.bytes;
}

static int compare_rows(const void *a, const void *b) {
  const Row *x = *(Row *const *)a, *y = *(Row *const *)b;
  return x->bytes == y->bytes ? x->position - y->position : (x->bytes < y->bytes ? 1 : -1);
}

// The most bytes first.
static void write_ranking(Report *report, Ranking ranking, const char *label, const char *what,
                          int limit) {
  Context *cx = report->cx;
  if (!ranking.rows.count)
    return;
  qsort((void *)ranking.rows.items, (size_t)ranking.rows.count, sizeof(Row *), compare_rows);
  Table table = {.alignments = "lrrll"};
  table_add_row(cx, &table, label, "count", "bytes", what, "line");
  for (int i = 0; i < ranking.rows.count && i < limit; i++) {
    const Row *row = ranking.rows.items[i];
    table_add_row(cx, &table, row->label, number_text(cx, row->count), bytes_text(cx, row->bytes),
                  row->what, row->place);
  }
  report_table(report, 2, &table);
  if (ranking.rows.count > limit)
    report_line(report, 2, "and %s", count_text(cx, ranking.rows.count - limit, "smaller row"));
}

static const char *file_and_line(Context *cx, Location where) {
  const char *place = where.file ? place_text(cx, where) : "-", *slash = strrchr(place, '/');
  return slash ? slash + 1 : place;
}

static const char *cast_text(Context *cx, const CastNote *cast) {
  bool is_for_op = cast->is_inserted && cast->op;
  return format_string(cx, "%s to %s%s%s%s", dtype_name(cast->from), dtype_name(cast->to),
                       is_for_op ? " for " : "", is_for_op ? cast->op->name : "",
                       cast->is_backward ? ", backward" : "");
}

static void add_tally(Context *cx, Table *table, const char *label, Tally tally) {
  table_add_row(cx, table, label, number_text(cx, tally.count), bytes_text(cx, tally.bytes));
}

static void write_casts(Report *report, const Explanation *e) {
  Context *cx = e->cx;
  CastTotals totals = total_casts(e);
  Table table = {.alignments = "lrr"};
  add_tally(cx, &table, "inserted by autocast", totals.inserted);
  add_tally(cx, &table, "written by the author", totals.written);
  add_tally(cx, &table, "of both, hoisted", totals.hoisted);
  add_tally(cx, &table, "removed: merged or cancelled", totals.by_fate[FATE_REMOVED]);
  add_tally(cx, &table, "run once, on constants", totals.by_fate[FATE_ONCE]);
  add_tally(cx, &table, "left, fused into other kernels", totals.by_fate[FATE_FUSED]);
  add_tally(cx, &table, "left, alone in a kernel", totals.by_fate[FATE_ALONE]);
  report_heading(report, "Casts");
  report_table(report, 2, &table);

  Ranking left = {0};
  FOR_EACH (cast, e->casts)
    if (cast->fate >= FATE_FUSED)
      rank(cx, &left,
           (Row){fate_name(cast->fate), cast_text(cx, cast), file_and_line(cx, cast->location),
                 .count = 1, .bytes = cast_bytes(cast, cast->hoisted_elements)});
  report_gap(report);
  write_ranking(report, left, "left", "cast", MAX_CAST_ROWS);
}

// The op with the most arithmetic, or else the last.
static const OpNote *main_op(OpNotes ops) {
  const OpNote *main = NULL;
  FOR_EACH (op, ops)
    main = main && main->flops > op->flops ? main : op;
  return main;
}

static Row kernel_row(Context *cx, const KernelNote *kernel) {
  const OpNote *main = main_op(kernel->ops);
  Text what = {0};
  Map named = {0};
  FOR_EACH (op, kernel->ops) {
    void **is_named = map_slot(cx, &named, op->name, strlen(op->name));
    if (!*is_named && named.count <= MAX_KERNEL_OPS + 1)
      append_item(cx, &what, named.count > MAX_KERNEL_OPS ? "..." : op->name);
    *is_named = op;
  }
  Row row = {kernel->name, what.items, "", .count = kernel->launches, .bytes = kernel->bytes};
  if (main) {
    row.place = file_and_line(cx, main->location);
  } else if (kernel->cast) {
    row.what = cast_text(cx, kernel->cast);
    row.place = file_and_line(cx, kernel->cast->location);
  } else {
    row.what = "-";
  }
  return row;
}

static void write_kernels(Report *report, const Explanation *e, bool is_backward) {
  Ranking ranking = {0};
  FOR_EACH (kernel, e->kernels)
    if (!kernel.runs_once && kernel.is_backward == is_backward)
      rank(e->cx, &ranking, kernel_row(e->cx, &kernel));
  report_heading(report, is_backward ? "Kernels of the backward" : "Kernels");
  write_ranking(report, ranking, "kernel", "holds", ranking.rows.count);
  Tally once = total_kernels(e, true);
  if (!is_backward && once.count)
    report_line(report, 2, "and %s on constants, run once",
                count_text(e->cx, once.count, "kernel"));
}

// ---- Fallbacks and warnings ----

static void write_fallbacks(Report *report, const Explanation *e) {
  Map known = {0};
  FOR_EACH (op, e->ops) {
    if (!op->is_fallback)
      continue;
    if (!known.count)
      report_heading(report, "Fallbacks");
    const char *key = format_string(e->cx, "%s %s", place_text(e->cx, op->location), op->name);
    void **is_known = map_slot(e->cx, &known, key, strlen(key));
    if (!*is_known)
      report_quote(report, 2, op->location, format_string(e->cx, "%s runs in PyTorch", op->name));
    *is_known = op;
  }
}

static void write_warning(Report *report, const Warning *warning) {
  Text note = {0};
  text_append(report->cx, &note, "warning: %s", warning->kind);
  if (warning->ops.count && warning->ops.items[0]->module->parent)
    text_append(report->cx, &note, " in %s", warning->ops.items[0]->module->name);
  if (warning->ops.count > 1)
    text_append(report->cx, &note, ", and at %s",
                count_text(report->cx, warning->ops.count - 1, "more op"));
  report_quote(report, 2, warning->location, note.items);
  report_paragraph(report, 4, "%s", warning->message);
}

void write_explanation_text(Report *report, const Explanation *e) {
  Families families = find_families(e);
  write_summary(report, e);
  if (e->modules.count > 1)
    write_modules(report, families);
  write_ops(report, families);
  write_casts(report, e);
  write_kernels(report, e, false);
  if (e->graph->backward)
    write_kernels(report, e, true);
  write_fallbacks(report, e);
  if (e->warnings.count)
    report_heading(report, "Warnings");
  FOR_EACH (warning, e->warnings)
    write_warning(report, warning);
}
