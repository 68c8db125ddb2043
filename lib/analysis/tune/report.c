// Writes what tuning found: as text, as JSON and as policy files.
#include "analysis/tune/tune.h"
#include "ir/policy_file.h"
#include "passes/patterns.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_QUOTED_ROLES = 10, MAX_LISTED_PATTERNS = 20 };

// ---- Words ----

static const char *error_text(Context *cx, double error) {
  return isinf(error) ? "not finite" : format_string(cx, "%.3g", error);
}

static const char *share_text(Context *cx, double share) {
  if (isnan(share))
    return "-";
  double percent = 100 * share; // Only all is 100%, and only none is 0%.
  return format_string(cx, "%.0f%%", share > 0 && share < 1 ? fmin(fmax(percent, 1), 99) : percent);
}

static const char *time_text(Context *cx, double seconds) {
  if (seconds >= 0.9995)
    return format_string(cx, "%.2f s", seconds);
  return seconds >= 0.9995e-3 ? format_string(cx, "%.3g ms", 1e3 * seconds)
                              : format_string(cx, "%.3g us", 1e6 * seconds);
}

static const char *budget_text(const Tuner *t) {
  const char *what = t->request.gradients ? "the relative error of the results and the gradients"
                                          : "the relative error of the results";
  return format_string(t->cx, "%s is at most %g", t->request.metric ? "the metric" : what,
                       t->request.tolerance);
}

static const char *summary_text(const Tuner *t, const Assignment *a) {
  const char *error = format_string(t->cx, "an error of %s", error_text(t->cx, a->error));
  return isnan(a->low_share) ? error
                             : format_string(t->cx, "%s and %s of the matmul FLOPs in %s", error,
                                             share_text(t->cx, a->low_share), dtype_name(t->low));
}

// ---- The answer ----

static void write_float32_answer(Report *report, const Tuner *t) {
  const Assignment *lowest = t->lowest;
  if (lowest == t->float32) {
    report_paragraph(report, 0, "float32 is fastest here: %s.",
                     t->low_sites.count || t->regions.count
                         ? "nothing else is within the budget"
                         : "autocast lowers no op of this model");
    return;
  }
  report_paragraph(report, 0,
                   "float32 is fastest here: no mixed assignment within the budget is clearly "
                   "faster on this CPU. For hardware with faster %s arithmetic, take '%s', which "
                   "has %s.",
                   dtype_name(t->low), lowest->name, summary_text(t, lowest));
}

static void write_answer(Report *report, const Tuner *t) {
  const Assignment *chosen = t->chosen;
  if (!chosen)
    report_paragraph(report, 0,
                     "No assignment is within the budget, not even float32. The model has 16-bit "
                     "casts of its own, or the tolerance is below float32's own rounding.");
  else if (chosen == t->float32)
    write_float32_answer(report, t);
  else if (!is_timed(t))
    report_paragraph(report, 0,
                     "Take '%s', which has %s. Nothing was timed, because the target is CUDA and "
                     "tuning runs on the CPU.",
                     chosen->name, summary_text(t, chosen));
  else if (t->float32->seconds > 0)
    report_paragraph(report, 0, "'%s' is fastest here: %.2f times as fast as float32, with %s.",
                     chosen->name, t->float32->seconds / chosen->seconds, summary_text(t, chosen));
  else
    report_paragraph(report, 0, "'%s' is fastest here, with %s.", chosen->name,
                     summary_text(t, chosen));
}

static void put_strings(Context *cx, json_t *object, const char *key, Strings strings) {
  json_t *array = json_put(cx, object, key, json_array());
  FOR_EACH (text, strings)
    json_push(cx, array, json_text(cx, text));
}

static void put_assignment(const Tuner *t, json_t *object, const Assignment *a) {
  Context *cx = t->cx;
  json_put_text(cx, object, "name", a->name);
  json_put(cx, object, "error", json_number(a->error));
  json_put(cx, object, "within_budget", json_boolean(is_within(t, a->error)));
  json_put(cx, object, "low_flops", isnan(a->low_share) ? json_null() : json_real(a->low_share));
  json_put(cx, object, "seconds", a->seconds > 0 ? json_real(a->seconds) : json_null());
  json_t *options = json_put(cx, object, "options", json_object());
  if (a->options.dtype)
    json_put_text(cx, options, "dtype", dtype_name(a->options.dtype));
  json_put_text(cx, options, "policy", policy_name(a->options.policy));
  put_strings(cx, options, "keep_f32", a->options.keep_f32);
  put_strings(cx, options, "force_low", a->options.force_low);
  put_strings(cx, options, "ignore_regions", a->options.ignore_regions);
}

static void put_named_assignment(Report *report, const Tuner *t, const char *key,
                                 const Assignment *a) {
  json_t *object = json_put(t->cx, report->json, key, a ? json_object() : json_null());
  if (a)
    put_assignment(t, object, a);
}

static void write_finalists(Report *report, const Tuner *t) {
  Context *cx = t->cx;
  json_t *array = json_put(cx, report->json, "assignments", json_array());
  Table table = {.alignments = "lrrrl"};
  table_add_row(cx, &table, "assignment", "error",
                format_string(cx, "%s FLOPs", dtype_name(t->low)), "time", "");
  FOR_EACH (a, t->finalists) {
    const char *remark = is_within(t, a->error) ? "" : "over the budget";
    table_add_row(cx, &table, a->name, error_text(cx, a->error), share_text(cx, a->low_share),
                  a->seconds > 0 ? time_text(cx, a->seconds) : "-",
                  a == t->chosen ? "<- chosen" : remark);
    put_assignment(t, json_push(cx, array, json_object()), a);
  }
  report_gap(report);
  report_table(report, 2, &table);
  report_gap(report);
  const char *batches = t->batches.count == 1 ? "the batch" : "each batch";
  report_paragraph(report, 2, "The budget: on %s, %s.", batches, budget_text(t));
  if (is_timed(t))
    report_paragraph(report, 2, "Times are for %s%s.",
                     t->batches.count == 1 ? "one call" : "one call on each",
                     t->request.gradients ? ", with its backward"
                     : t->written.freeze  ? ", with frozen weights"
                                          : ", which casts the weights; see the freeze option");
  if (t->loss_scale > 1)
    report_paragraph(report, 2, "The loss was scaled by %g, or less if gradients overflowed.",
                     t->loss_scale);
}

// ---- What is kept ----

typedef struct {
  const Site *first;
  int kept, count;
  double error; // Of the groups that hold its kept sites.
} KeptRole;

typedef LIST(KeptRole) KeptRoles;

static int by_falling_error(const void *left, const void *right) {
  const KeptRole *a = left, *b = right;
  return a->error != b->error ? (a->error < b->error) - (a->error > b->error)
                              : a->first->role - b->first->role;
}

static KeptRoles kept_roles(const Tuner *t) {
  KeptRole *by_role = NEW_ARRAY(t->cx, KeptRole, t->sites.count);
  FOR_EACH (group, t->groups)
    for (int i = group.first; i < group.end; i++) {
      const Site *site = t->low_sites.items[i];
      KeptRole *role = &by_role[site->role];
      role->count++;
      role->kept += site->is_kept;
      role->first = site->is_kept ? site : role->first;
      if (site->is_kept && (i == group.first || t->low_sites.items[i - 1]->role != site->role))
        role->error = hypot(role->error, group.error);
    }
  KeptRoles roles = {0};
  for (int i = 0; i < t->sites.count; i++)
    if (by_role[i].kept)
      PUSH(t->cx, roles, by_role[i]);
  if (roles.count)
    qsort(roles.items, (size_t)roles.count, sizeof(KeptRole), by_falling_error);
  return roles;
}

static const char *role_note(const Tuner *t, KeptRole role) {
  Context *cx = t->cx;
  const char *module = role.first->origin.module, *where = "";
  if (module && role.kept > 1)
    where = format_string(cx, "%d of %d in %s, ", role.kept, role.count,
                          module_glob_text(cx, module, "*"));
  else if (module && *module)
    where = format_string(cx, "in %s, ", module);
  return isinf(role.error)
             ? format_string(cx, "%snot finite in %s", where, dtype_name(t->low))
             : format_string(cx, "%serror %.2g in %s", where, role.error, dtype_name(t->low));
}

static void write_kept(Report *report, const Tuner *t) {
  Context *cx = t->cx;
  json_t *array = json_put(cx, report->json, "kept", json_array());
  KeptRoles roles = t->lowest && t->lowest != t->float32 ? kept_roles(t) : (KeptRoles){0};
  if (roles.count)
    report_heading(report, "Kept in float32 to meet the budget, and what each would cost alone");
  for (int i = 0; i < roles.count; i++) {
    KeptRole role = roles.items[i];
    Origin origin = role.first->origin;
    if (i < MAX_QUOTED_ROLES && origin.location.file)
      report_quote(report, 2, origin.location, role_note(t, role));
    else if (i < MAX_QUOTED_ROLES)
      report_line(report, 2, "'%s': %s", origin.op, role_note(t, role));
    json_t *object = json_push(cx, array, json_object());
    json_put_place(report, object, origin.location);
    json_put(cx, object, "error", json_number(role.error));
    json_t *modules = json_put(cx, object, "modules", json_array());
    FOR_EACH (site, t->low_sites)
      if (site->is_kept && site->role == role.first->role && site->origin.module)
        json_push(cx, modules, json_text(cx, site->origin.module));
  }
  if (roles.count > MAX_QUOTED_ROLES)
    report_line(report, 2, "and %s that matter less",
                count_text(cx, roles.count - MAX_QUOTED_ROLES, "line"));
}

// ---- Regions ----

static const char *verdict_text(Context *cx, const Region *region) {
  const char *without = isinf(region->error) ? "the results are not finite"
                        : isnan(region->error)
                            ? "the model does not compile"
                            : format_string(cx, "the error is %s", error_text(cx, region->error));
  switch (region->verdict) {
  case REGION_NEEDED: return format_string(cx, "needed: without it %s", without);
  case REGION_CASTS_NEEDED:
    return format_string(cx, "needed for its casts to float32 alone: without them %s", without);
  case REGION_TYPE_NEEDED:
    return format_string(cx, "needed for its type alone: with a .float() instead %s", without);
  case REGION_NEEDLESS:
    return format_string(cx, "not needed: without it %s%s", without,
                         region->patterns.count || !region->sites.count
                             ? ""
                             : ", but the policy keeps it to stay within the budget");
  default: return "not tried";
  }
}

static void write_regions(Report *report, const Tuner *t) {
  static const char *const names[] = {"untried", "needed", "casts needed", "type needed",
                                      "needless"};
  Context *cx = t->cx;
  json_t *array = json_put(cx, report->json, "regions", json_array());
  if (t->regions.count)
    report_heading(report, "Disabled regions");
  FOR_EACH (region, t->regions) {
    report_quote(report, 2, region.place, verdict_text(cx, &region));
    if (region.refusal)
      report_paragraph(report, 4, "With nothing in its place: %s", region.refusal);
    bool is_tried = region.verdict != REGION_UNTRIED;
    json_t *object = json_push(cx, array, json_object());
    json_put_place(report, object, region.place);
    json_put(cx, object, "needed",
             is_tried ? json_boolean(region.verdict != REGION_NEEDLESS) : json_null());
    json_put_text(cx, object, "verdict", names[region.verdict]);
    json_put(cx, object, "error_without",
             is_tried && !isnan(region.error) ? json_number(region.error) : json_null());
    put_strings(cx, object, "ignored_by", region.patterns);
  }
}

// ---- Policies ----

static void list_patterns(Report *report, const char *key, Strings patterns) {
  for (int i = 0; i < patterns.count && i < MAX_LISTED_PATTERNS; i++)
    report_line(report, 2, "%-16s%s", i ? "" : key, patterns.items[i]);
  if (patterns.count > MAX_LISTED_PATTERNS)
    report_line(report, 18, "and %d more", patterns.count - MAX_LISTED_PATTERNS);
}

static void write_policy(Report *report, const Assignment *a) {
  const Options *options = &a->options;
  report_heading(report, format_string(report->cx, "The policy '%s'", a->name));
  if (options->dtype)
    report_line(report, 2, "%-16s%s", "dtype", dtype_name(options->dtype));
  report_line(report, 2, "%-16s%s", "base", policy_name(options->policy));
  list_patterns(report, "keep_f32", options->keep_f32);
  list_patterns(report, "force_low", options->force_low);
  list_patterns(report, "ignore_regions", options->ignore_regions);
}

// It holds no time, so tuning again changes the file only if the answer changes.
static void add_policy_file(Report *report, const Tuner *t, const char *format,
                            const Assignment *a) {
  Context *cx = t->cx;
  Strings comment = {0};
  PUSH(cx, comment, format_string(cx, "Tuned by ampc so that %s.", budget_text(t)));
  PUSH(cx, comment,
       a == t->float32 && t->lowest != a
           ? "float32 was fastest on the CPU that tuned it."
           : format_string(cx, "The sample had %s.", summary_text(t, a)));
  report_add_format(report, format, policy_file_text(cx, &a->options, comment));
}

void write_tuning(Report *report, const Tuner *t) {
  Context *cx = t->cx;
  json_put_text(cx, report->json, "dtype", dtype_name(t->low));
  json_put(cx, report->json, "tolerance", json_real(t->request.tolerance));
  json_put(cx, report->json, "gradients", json_boolean(t->request.gradients));
  json_put(cx, report->json, "batches", json_integer(t->batches.count));
  put_named_assignment(report, t, "chosen", t->chosen);
  put_named_assignment(report, t, "lowest", t->lowest);
  write_answer(report, t);
  write_finalists(report, t);
  write_kept(report, t);
  write_regions(report, t);
  if (!t->chosen)
    return;
  if (t->lowest != t->float32)
    write_policy(report, t->chosen == t->float32 ? t->lowest : t->chosen);
  if (t->lowest != t->float32 && t->chosen == t->float32)
    report_line(report, 2,
                "To save this and not float32, use save(path, lowest=True) or --lowest.");
  add_policy_file(report, t, "policy", t->chosen);
  add_policy_file(report, t, "lowest-policy", t->lowest);
}
