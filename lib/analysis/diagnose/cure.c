// Searches for the least that must stay in float32: first for the source lines, and then for the
// modules in which they must. Every candidate is compiled and run, so the order of the candidates,
// which comes from what was observed, only saves time.
#include "analysis/diagnose/diagnosis.h"
#include "passes/patterns.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

// The ops of one source line in one module, which is the finest thing that a pattern can name.
// Where the line is unknown, the name of the op takes its place.
typedef struct Site Site;
struct Site {
  Location location;
  const char *op, *module; // The module may be NULL.
  Site *leader, *next;     // The first site of the same line, and the next.
  int first_probe;
  int distance; // In ops, from the fault.
  bool has_low_values;
  bool is_suspect; // It has values that its type cannot hold.
  bool is_kept;
};

typedef LIST(Site *) Sites;

typedef struct {
  Diagnosis *d;
  Sites sites; // In the order of execution.
  Map op_names, outcomes;
  bool is_by_line; // Whether a site stands for all those of its line.
  bool is_cut_short;
} Search;

// ---- Sites ----

static int *distances_from_fault(const Diagnosis *d) {
  int *distances = NEW_ARRAY(d->cx, int, d->probes.count);
  for (int i = 0; i < d->probes.count; i++)
    distances[i] = i == d->fault.probe->index ? 0 : INT_MAX / 2;
  for (int i = d->probes.count - 1; i >= 0; i--)
    FOR_EACH (operand, d->probes.items[i]->operands)
      if (distances[i] + 1 < distances[operand->index])
        distances[operand->index] = distances[i] + 1;
  for (int i = 0; i < d->probes.count; i++)
    FOR_EACH (operand, d->probes.items[i]->operands)
      if (distances[operand->index] + 1 < distances[i])
        distances[i] = distances[operand->index] + 1;
  return distances;
}

static Site *site_of(Search *s, Map *known, const Probe *probe) {
  Context *cx = s->d->cx;
  Location place = probe->origin.location;
  const char *module = probe->origin.module && *probe->origin.module ? probe->origin.module : NULL;
  const char *line =
      place.file ? format_string(cx, "%s:%d", place.file, place.line) : probe->origin.op;
  const char *key = format_string(cx, "%s in %s", line, module ? module : "");
  Site *site = map_find(known, key, strlen(key));
  if (site)
    return site;
  site = *map_slot(cx, known, key, strlen(key)) = NEW(cx, Site);
  Site *leader = map_find(known, line, strlen(line));
  *site = (Site){place,
                 probe->origin.op,
                 module,
                 leader ? leader : site,
                 leader ? leader->next : NULL,
                 probe->index,
                 .distance = INT_MAX};
  if (leader)
    leader->next = site;
  else
    *map_slot(cx, known, line, strlen(line)) = site;
  PUSH(cx, s->sites, site);
  return site;
}

static bool is_unfit(const Diagnosis *d, const Probe *probe) {
  const Comparison *seen = &probe->seen;
  double tolerance = d->settings.tolerance;
  return dtype_is_low(probe->dtype) &&
         (exceeds_type(seen, probe->dtype) ||
          seen->tiny_error > tolerance * tolerance * seen->squares.reference);
}

static void find_sites(Search *s) {
  const Diagnosis *d = s->d;
  const int *distances = distances_from_fault(d);
  Map known = {0};
  FOR_EACH (probe, d->probes) {
    if (probe->argument)
      continue;
    Site *site = site_of(s, &known, probe);
    site->distance =
        distances[probe->index] < site->distance ? distances[probe->index] : site->distance;
    site->is_suspect |= probe == d->fault.probe || is_unfit(d, probe);
    site->has_low_values |= dtype_is_low(probe->dtype);
    FOR_EACH (operand, probe->operands)
      site->has_low_values |= dtype_is_low(operand->dtype);
    *map_slot(d->cx, &s->op_names, probe->origin.op, strlen(probe->origin.op)) = site;
  }
}

// ---- Patterns ----

static const char *base_name(const char *path) {
  return strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
}

static const char *line_pattern(const Search *s, const Site *site) {
  if (!site->location.file)
    return site->op;
  const char *path = site->location.file, *file = base_name(path);
  FOR_EACH (other, s->sites)
    if (other->location.file && strcmp(base_name(other->location.file), file) == 0 &&
        strcmp(other->location.file, path) != 0)
      file = path;
  return format_string(s->d->cx, "%s:%d", file, site->location.line);
}

// A module's name is the better pattern, as it outlasts edits to the source.
static bool is_whole_module(const Search *s, const Site *site) {
  size_t length = strlen(site->module);
  FOR_EACH (other, s->sites)
    if (other != site && other->module && strncmp(other->module, site->module, length) == 0 &&
        (!other->module[length] || other->module[length] == '.'))
      return false;
  return !map_find(&s->op_names, site->module, length);
}

static void spell_line(const Search *s, const Site *leader, Strings *patterns) {
  Context *cx = s->d->cx;
  bool keeps_any = false, keeps_all = true, needs_line = false;
  for (const Site *site = leader; site; site = site->next) {
    keeps_any |= site->is_kept;
    keeps_all &= site->is_kept || !site->has_low_values;
    needs_line |= site->is_kept && !is_nameable(site->module);
  }
  if (!keeps_any)
    return;
  if (needs_line || (keeps_all && (leader->next || !is_whole_module(s, leader)))) {
    PUSH(cx, *patterns, line_pattern(s, leader));
    return;
  }
  FOR_EACH (site, s->sites)
    if (site->leader == leader && site->is_kept) {
      const char *glob = module_glob_text(cx, site->module, NULL);
      PUSH(cx, *patterns,
           is_whole_module(s, site) ? glob
                                    : format_string(cx, "%s in %s", line_pattern(s, site), glob));
    }
}

// ---- Trials ----

typedef struct {
  const Diagnosis *d;
  Context *cx;
  Cure cure;
} Attempt;

static void clear_context(void *cx) { context_clear(cx); }

static void run_attempt(void *data) {
  Attempt *a = data;
  double scale = a->d->settings.loss_scale;
  Trial *trial = open_variant(a->d, a->cx, a->cure.keep_f32);
  Tensors results = trial_run(trial, a->d->inputs, scale);
  a->cure.judgement = judge(a->d, results, scale);
  a->cure.is_found = a->cure.judgement.is_sound;
}

// Whether the sites that are kept cure the fault. If so, they become the cure.
static bool cures(Search *s) {
  Diagnosis *d = s->d;
  Attempt attempt = {.d = d};
  Text key = {0};
  FOR_EACH (site, s->sites)
    if (site->leader == site)
      spell_line(s, site, &attempt.cure.keep_f32);
  FOR_EACH (pattern, attempt.cure.keep_f32)
    text_append(d->cx, &key, "%s\n", pattern);
  if (!key.count)
    return false;
  const Cure *outcome = map_find(&s->outcomes, key.items, (size_t)key.count);
  if (!outcome) {
    if (d->trials == d->settings.max_trials)
      return !(s->is_cut_short = true);
    d->trials++;
    attempt.cx = NEW(d->cx, Context);
    context_defer(d->cx, clear_context, attempt.cx); // The judge fails in the outer one.
    ampc_status status = context_try(attempt.cx, run_attempt, &attempt);
    context_clear(attempt.cx);
    // A wider operand may be an error, as in a matmul in a disabled region.
    fail_unless_ok(d->cx, status == AMPC_INVALID_INPUT ? AMPC_OK : status);
    outcome = *map_slot(d->cx, &s->outcomes, key.items, (size_t)key.count) =
        COPY_ARRAY(d->cx, Cure, &attempt.cure, 1);
  }
  if (outcome->is_found)
    d->cure = *outcome;
  return outcome->is_found;
}

// ---- The search ----

static void set_kept(const Search *s, Sites candidates, int first, int end, bool is_kept) {
  for (int i = first; i < end; i++) {
    candidates.items[i]->is_kept = is_kept;
    for (Site *site = candidates.items[i]->leader; s->is_by_line && site; site = site->next)
      site->is_kept = is_kept && site->has_low_values;
  }
}

static void drop_needless(Search *s, Sites candidates, int first, int end) {
  if (first == end)
    return;
  set_kept(s, candidates, first, end, false);
  if (cures(s))
    return;
  set_kept(s, candidates, first, end, true);
  int middle = first + (end - first) / 2;
  if (middle > first) {
    drop_needless(s, candidates, middle, end);
    drop_needless(s, candidates, first, middle);
  }
}

// Keeps more and more of the candidates until they cure it, and then drops those that it can.
static bool search_among(Search *s, Sites candidates) {
  int suspects = 0, count = 0;
  FOR_EACH (site, candidates)
    suspects += site->is_suspect;
  set_kept(s, candidates, 0, candidates.count, false);
  while (!cures(s)) {
    if (count == candidates.count)
      return false;
    count = !count ? 1 : count < suspects ? suspects : 2 * count;
    count = count < candidates.count ? count : candidates.count;
    set_kept(s, candidates, 0, count, true);
  }
  // Suspects are seldom needless, so it does not pay to drop several at once.
  suspects = suspects < count ? suspects : count;
  drop_needless(s, candidates, suspects, count);
  for (int i = suspects - 1; i >= 0; i--)
    drop_needless(s, candidates, i, i + 1);
  return true;
}

static int compare_sites(const void *left, const void *right) {
  const Site *a = *(Site *const *)left, *b = *(Site *const *)right;
  if (a->is_suspect != b->is_suspect)
    return b->is_suspect - a->is_suspect;
  return a->distance != b->distance ? a->distance - b->distance : a->first_probe - b->first_probe;
}

void find_cure(Diagnosis *d) {
  Search s = {d, .is_by_line = true};
  find_sites(&s);
  Sites ranked = {0}, lines = {0}, sites = {0};
  FOR_EACH (site, s.sites)
    if (site->has_low_values)
      PUSH(d->cx, ranked, site);
  if (ranked.count)
    qsort((void *)ranked.items, (size_t)ranked.count, sizeof *ranked.items, compare_sites);
  for (int i = 0; i < ranked.count; i++)
    if (!ranked.items[i]->is_kept) {
      PUSH(d->cx, lines, ranked.items[i]);
      set_kept(&s, ranked, i, i + 1, true);
    }
  if (search_among(&s, lines)) {
    FOR_EACH (site, ranked)
      if (site->is_kept)
        PUSH(d->cx, sites, site);
    s.is_by_line = false;
    if (sites.count > 1)
      search_among(&s, sites);
  }
  d->cure.is_complete = !s.is_cut_short;
}
