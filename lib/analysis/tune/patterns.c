// Names a set of sites with patterns, for people to read. Each site that is not yet named proposes
// some, and the one that names the most wanted sites and no unwanted one is taken.
#include "passes/patterns.h"
#include "analysis/tune/tune.h"
#include "passes/policy.h"

#include <string.h>

typedef struct {
  const Tuner *t;
  Sites wanted, unwanted;
  bool is_region;
  Map refused; // Patterns that match an unwanted site.
} Selection;

// ---- Proposals ----

// The module itself, and then its like in all layers. The last glob spares deeper namesakes.
static Strings module_globs(Context *cx, const char *module) {
  static const char *const wildcards[] = {NULL, "*", "*[0-9]"};
  Strings globs = {0};
  for (int i = 0; is_nameable(module) && i < COUNT_OF(wildcards); i++) {
    const char *glob = module_glob_text(cx, module, wildcards[i]);
    if (!i || strcmp(glob, globs.items[0]) != 0)
      PUSH(cx, globs, glob);
  }
  return globs;
}

// The site's line, or for a region all its lines in that module.
static const char *lines_text(const Selection *s, const Site *site) {
  Location where = site->origin.location;
  int first = where.line, last = where.line;
  FOR_EACH (other, s->wanted) {
    Origin beside = site->origin;
    beside.location.line = other->origin.location.line;
    if (s->is_region && site_at(s->t, beside) == other) {
      first = beside.location.line < first ? beside.location.line : first;
      last = beside.location.line > last ? beside.location.line : last;
    }
  }
  return first == last ? format_string(s->t->cx, "%d", first)
                       : format_string(s->t->cx, "%d-%d", first, last);
}

// The file's name, then with its folder, for files of one name.
static void propose_lines(const Selection *s, const Site *site, Strings globs, Strings *proposals) {
  Context *cx = s->t->cx;
  const char *file = site->origin.location.file, *lines = lines_text(s, site);
  const char *name = file ? file + strlen(file) : NULL;
  for (int folders = 0; folders < 2 && name != file; folders++) {
    for (name--; name > file && name[-1] != '/';)
      name--;
    PUSH(cx, *proposals, format_string(cx, "%s:%s", name, lines));
    FOR_EACH (glob, globs)
      PUSH(cx, *proposals, format_string(cx, "%s:%s in %s", name, lines, glob));
  }
}

static void propose_parents(Context *cx, const char *module, Strings *proposals) {
  char *parent = format_string(cx, "%s", module ? module : "");
  for (char *dot = strrchr(parent, '.'); dot; dot = strrchr(parent, '.')) {
    *dot = '\0';
    Strings globs = module_globs(cx, parent);
    FOR_EACH (glob, globs)
      PUSH(cx, *proposals, glob);
  }
}

static bool is_alone_in_module(const Tuner *t, const Site *site) {
  const char *module = site->origin.module;
  size_t length = module ? strlen(module) : 0;
  FOR_EACH (other, t->sites) {
    const char *name = other->origin.module;
    if (other != site && length && name && strncmp(name, module, length) == 0 &&
        (!name[length] || name[length] == '.'))
      return false;
  }
  return true;
}

// The first wins a tie. Names outlast edits of the source, so they come before lines.
static Strings propose(const Selection *s, const Site *site) {
  Context *cx = s->t->cx;
  Strings proposals = {0}, globs = module_globs(cx, site->origin.module);
  const Node *node = site->nodes.items[0];
  const char *op = is_nameable(node_aten_name(node)) ? node_aten_name(node) : node_info(node)->name;
  if (s->is_region)
    propose_lines(s, site, globs, &proposals);
  bool is_alone = is_alone_in_module(s->t, site);
  FOR_EACH (glob, globs)
    PUSH(cx, proposals, is_alone ? glob : format_string(cx, "%s in %s", op, glob));
  if (s->is_region) // Anything broader would also hide the regions that are written later.
    return proposals;
  propose_lines(s, site, globs, &proposals);
  FOR_EACH (glob, globs)
    PUSH(cx, proposals, glob);
  propose_parents(cx, site->origin.module, &proposals);
  PUSH(cx, proposals, op);
  return proposals;
}

// ---- Choosing ----

static Patterns parse(const Selection *s, const char *text) {
  return parse_patterns(s->t->cx, &s->t->written, (Strings){&text, 1, 1});
}

static int count_matches(Patterns pattern, const Site *site) {
  int count = 0;
  FOR_EACH (node, site->nodes)
    count += any_pattern_matches(pattern, node);
  return count;
}

static bool covers(Patterns pattern, const Site *site) {
  return count_matches(pattern, site) == site->nodes.count;
}

static bool spares_unwanted(Selection *s, const char *text, Patterns pattern) {
  void **is_refused = map_slot(s->t->cx, &s->refused, text, strlen(text));
  for (int i = 0; i < s->unwanted.count && !*is_refused; i++)
    if (count_matches(pattern, s->unwanted.items[i]))
      *is_refused = s;
  return !*is_refused;
}

// Where none spares the unwanted sites, the one that takes the fewest of them.
static const char *least_harmful(const Selection *s, const Site *site, Strings proposals) {
  const char *best = NULL;
  int fewest = 0;
  FOR_EACH (text, proposals) {
    Patterns pattern = parse(s, text);
    int taken = 0;
    FOR_EACH (other, s->unwanted)
      taken += count_matches(pattern, other) > 0;
    if (covers(pattern, site) && (!best || taken < fewest)) {
      best = text;
      fewest = taken;
    }
  }
  return best;
}

static const char *best_pattern(Selection *s, const Site *site, const bool *is_named) {
  Strings proposals = propose(s, site);
  const char *best = NULL;
  int most = 0;
  FOR_EACH (text, proposals) {
    Patterns pattern = parse(s, text);
    if (!covers(pattern, site) || !spares_unwanted(s, text, pattern))
      continue;
    int named = 0;
    for (int i = 0; i < s->wanted.count; i++)
      named += !is_named[i] && covers(pattern, s->wanted.items[i]);
    if (named > most) {
      best = text;
      most = named;
    }
  }
  return best ? best : least_harmful(s, site, proposals);
}

static Strings select_sites(Selection *s) {
  Strings patterns = {0};
  bool *is_named = NEW_ARRAY(s->t->cx, bool, s->wanted.count);
  for (int i = 0; i < s->wanted.count; i++) {
    const char *text = is_named[i] ? NULL : best_pattern(s, s->wanted.items[i], is_named);
    if (!text)
      continue;
    PUSH(s->t->cx, patterns, text);
    Patterns pattern = parse(s, text);
    for (int j = i; j < s->wanted.count; j++)
      is_named[j] |= covers(pattern, s->wanted.items[j]);
  }
  return patterns;
}

// The sites of regions are spared too, or a region could never be found to matter.
Strings patterns_of_kept_sites(const Tuner *t) {
  Selection s = {.t = t};
  FOR_EACH (site, t->low_sites)
    if (site->is_kept)
      PUSH(t->cx, s.wanted, site);
  FOR_EACH (site, t->sites)
    if (!site->is_kept && (site->position >= 0 || site->in_region))
      PUSH(t->cx, s.unwanted, site);
  return select_sites(&s);
}

Strings patterns_of_region(const Tuner *t, const Region *region) {
  Selection s = {.t = t, .wanted = region->sites, .is_region = true};
  FOR_EACH (other, t->regions)
    if (!is_same_line(other.place, region->place))
      FOR_EACH (site, other.sites)
        PUSH(t->cx, s.unwanted, site);
  return select_sites(&s);
}
