// The report as JSON. Entries refer to one another by their positions.
#include "analysis/explain/explain.h"

#include <math.h>

static void put_count(Context *cx, json_t *object, const char *key, double count) {
  json_put(cx, object, key, count < 0x1p63 ? json_integer(llround(count)) : json_number(count));
}

// null if it is negative.
static void put_position(Context *cx, json_t *object, const char *key, int position) {
  json_put(cx, object, key, position < 0 ? json_null() : json_integer(position));
}

static void put_flag(Context *cx, json_t *object, const char *key, bool flag) {
  json_put(cx, object, key, json_boolean(flag));
}

static void put_dtype(Context *cx, json_t *object, const char *key, DType dtype) {
  json_put_text(cx, object, key, dtype ? dtype_name(dtype) : NULL);
}

static void put_type(Context *cx, json_t *object, Type type) {
  put_dtype(cx, object, "dtype", type.dtype);
  json_put_text(cx, object, "type", type.dtype ? type_text(cx, type) : NULL);
}

static void put_ops(Context *cx, json_t *object, OpNotes ops) {
  json_t *list = json_put(cx, object, "ops", json_array());
  FOR_EACH (op, ops)
    json_push(cx, list, json_integer(op->id));
}

static void put_tally(Context *cx, json_t *object, const char *key, Tally tally) {
  json_t *entry = json_put(cx, object, key, json_object());
  put_count(cx, entry, "count", tally.count);
  put_count(cx, entry, "bytes", tally.bytes);
}

static void write_settings(const Explanation *e, json_t *settings) {
  Context *cx = e->cx;
  json_put_text(cx, settings, "text", settings_text(e));
  put_dtype(cx, settings, "dtype", e->options.dtype);
  json_put_text(cx, settings, "policy", policy_name(e->options.policy));
  json_put_text(cx, settings, "target", e->options.target == TARGET_CUDA ? "cuda" : "cpu");
  put_flag(cx, settings, "freeze", e->options.freeze);
  json_t *sizes = json_put(cx, settings, "sizes", json_object());
  for (int i = 0; i < e->graph->symbols.count; i++)
    json_put(cx, sizes, expr_as_atom(e->graph->symbols.items[i])->name, json_integer(e->sizes[i]));
}

static void write_summary(const Explanation *e, json_t *summary) {
  Context *cx = e->cx;
  put_count(cx, summary, "flops", e->flops);
  put_count(cx, summary, "low_flops", e->low_flops);
  put_tally(cx, summary, "kernels", total_kernels(e, false));
  CastTotals totals = total_casts(e);
  json_t *casts = json_put(cx, summary, "casts", json_object());
  put_tally(cx, casts, "inserted", totals.inserted);
  put_tally(cx, casts, "written", totals.written);
  put_tally(cx, casts, "hoisted", totals.hoisted);
  for (Fate fate = 0; fate < FATE_COUNT; fate++)
    put_tally(cx, casts, fate_name(fate), totals.by_fate[fate]);
}

static void write_argument(Context *cx, ArgumentNote argument, json_t *entry) {
  json_put_text(cx, entry, "name", argument.name);
  put_type(cx, entry, argument.type);
  put_flag(cx, entry, "weight", argument.is_weight);
}

static void write_module(Context *cx, const ModuleNote *module, json_t *entry) {
  json_put_text(cx, entry, "name", module->name);
  put_position(cx, entry, "parent", module->parent ? module->parent->id : -1);
  json_t *dtypes = json_put(cx, entry, "dtypes", json_object());
  for (DType dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++)
    if (module->by_dtype[dtype])
      put_count(cx, dtypes, dtype_name(dtype), module->by_dtype[dtype]);
  json_t *reasons = json_put(cx, entry, "reasons", json_object());
  for (Cause cause = 0; cause < CAUSE_COUNT; cause++)
    if (module->by_cause[cause])
      put_count(cx, reasons, cause_name(cause), module->by_cause[cause]);
  put_count(cx, entry, "cast_bytes", module->cast_bytes);
  put_count(cx, entry, "flops", module->flops);
}

static void write_op(Report *report, const OpNote *op, json_t *entry) {
  Context *cx = report->cx;
  json_put_text(cx, entry, "name", op->name);
  json_put_text(cx, entry, "module", op->module->name);
  json_put_place(report, entry, op->location);
  put_type(cx, entry, op->type);
  json_put_text(cx, entry, "reason", cause_name(op->cause));
  json_put_text(cx, entry, "why", op->why);
  put_count(cx, entry, "flops", op->flops);
  json_t *inputs = json_put(cx, entry, "inputs", json_array());
  FOR_EACH (input, op->inputs) {
    json_t *link = json_push(cx, inputs, json_object());
    put_count(cx, link, input.op ? "op" : "argument", input.op ? input.op->id : input.argument);
    put_dtype(cx, link, "dtype", input.dtype);
    put_position(cx, link, "cast", input.cast ? input.cast->id : -1);
  }
  json_t *kernels = json_put(cx, entry, "kernels", json_array());
  FOR_EACH (kernel, op->kernels)
    json_push(cx, kernels, json_integer(kernel));
}

static void write_cast(Context *cx, const CastNote *cast, json_t *entry) {
  put_position(cx, entry, "op", cast->op ? cast->op->id : -1);
  put_dtype(cx, entry, "from", cast->from);
  put_dtype(cx, entry, "to", cast->to);
  put_flag(cx, entry, "inserted", cast->is_inserted);
  put_flag(cx, entry, "backward", cast->is_backward);
  put_flag(cx, entry, "hoisted", cast->is_hoisted);
  json_put_text(cx, entry, "fate", fate_name(cast->fate));
  put_count(cx, entry, "bytes", cast_bytes(cast, cast->elements));
  put_count(cx, entry, "bytes_left",
            cast->fate >= FATE_FUSED ? cast_bytes(cast, cast->hoisted_elements) : 0);
}

static void write_kernel(Context *cx, KernelNote kernel, json_t *entry) {
  json_put_text(cx, entry, "name", kernel.name);
  put_ops(cx, entry, kernel.ops);
  put_count(cx, entry, "launches", kernel.launches);
  put_count(cx, entry, "bytes", kernel.bytes);
  put_flag(cx, entry, "once", kernel.runs_once);
  put_flag(cx, entry, "backward", kernel.is_backward);
  put_flag(cx, entry, "library", kernel.is_library);
}

static void write_island(Context *cx, const Island *island, json_t *entry) {
  put_dtype(cx, entry, "dtype", island->entry->to);
  put_ops(cx, entry, island->ops);
  put_count(cx, entry, "cost", island->cost);
  put_count(cx, entry, "saving", island->saving);
}

static void write_warning(Report *report, const Warning *warning, json_t *entry) {
  json_put_text(report->cx, entry, "kind", warning->kind);
  json_put_text(report->cx, entry, "message", warning->message);
  json_put_place(report, entry, warning->location);
  put_ops(report->cx, entry, warning->ops);
}

// Writes each item of a list into an object of its own.
#define WRITE_LIST(key, list, write, context)                                                      \
  do {                                                                                             \
    json_t *entries = json_put(cx, report->json, key, json_array());                               \
    FOR_EACH (item, list)                                                                          \
      write(context, item, json_push(cx, entries, json_object()));                                 \
  } while (0)

void write_explanation_json(Report *report, const Explanation *e) {
  Context *cx = report->cx;
  write_settings(e, json_put(cx, report->json, "settings", json_object()));
  write_summary(e, json_put(cx, report->json, "summary", json_object()));
  WRITE_LIST("warnings", e->warnings, write_warning, report);
  json_t *fallbacks = json_put(cx, report->json, "fallbacks", json_array());
  FOR_EACH (op, e->ops)
    if (op->is_fallback)
      json_push(cx, fallbacks, json_integer(op->id));
  WRITE_LIST("arguments", e->arguments, write_argument, cx);
  WRITE_LIST("modules", e->modules, write_module, cx);
  WRITE_LIST("ops", e->ops, write_op, report);
  WRITE_LIST("casts", e->casts, write_cast, cx);
  WRITE_LIST("kernels", e->kernels, write_kernel, cx);
  WRITE_LIST("islands", e->islands, write_island, cx);
}
