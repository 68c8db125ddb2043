// Finds the sites to keep in float32. Rounding errors from different sites are nearly independent,
// so their squares add up: the budget is a knapsack, to be filled with the most work.
#include "analysis/tune/tune.h"

#include <math.h>
#include <stdlib.h>

enum { MAX_SPLITS = 48, MAX_RETURNS = 24 };

// ---- Sensitivity ----

static Group group_of(const Tuner *t, int first, int end) {
  Group group = {.first = first, .end = end};
  for (int i = first; i < end; i++)
    group.work += t->low_sites.items[i]->work;
  return group;
}

// A metric may be blind to small changes. The relative error then puts them in order.
static Group measure_group(Tuner *t, Simulation *simulation, int first, int end) {
  Group group = group_of(t, first, end);
  Errors errors = simulate_only(simulation, group);
  group.error = errors.error + (t->request.metric ? 1e-9 * fmin(errors.relative, 1) : 0);
  return group;
}

// How much more of the budget the group takes than its size entitles it to. If none takes more,
// all fit together, and there is nothing to learn from their parts.
static double excess(const Tuner *t, Group group, Group all) {
  double share = (group.work / all.work + (double)(group.end - group.first) / all.end) / 2;
  double tolerance = t->request.metric ? 0 : t->request.tolerance;
  return group.end - group.first > 1 ? group.error * group.error - share * tolerance * tolerance
                                     : 0;
}

// Between the roles nearest to the middle, or else between layers.
static int split_point(const Tuner *t, Group group) {
  int middle = (group.first + group.end) / 2, best = 0;
  for (int i = group.first + 1; i < group.end; i++)
    if (t->low_sites.items[i]->role != t->low_sites.items[i - 1]->role &&
        (!best || abs(i - middle) < abs(best - middle)))
      best = i;
  return best ? best : middle;
}

static int by_error_for_work(const void *left, const void *right) {
  const Group *a = left, *b = right;
  double x = a->error * a->error / a->work, y = b->error * b->error / b->work;
  return x != y ? (x < y) - (x > y) : a->first - b->first;
}

// Halves the group with the most excess, again and again. Of those that overflow, the one with the
// most work goes first, so that what is left unsplit at the end costs little to keep.
static void measure_sensitivity(Tuner *t, Simulation *simulation) {
  int count = t->low_sites.count;
  begin_stage(t, "measuring sensitivity", t->stage.to, 0.5,
              2 * (count < MAX_SPLITS ? count : MAX_SPLITS));
  Group all = measure_group(t, simulation, 0, count);
  PUSH(t->cx, t->groups, all);
  for (int split = 0; split < MAX_SPLITS; split++) {
    Group *worst = t->groups.items;
    for (Group *group = worst; group < t->groups.items + t->groups.count; group++) {
      double x = excess(t, *group, all), most = excess(t, *worst, all);
      worst = x > most || (x == most && group->work > worst->work) ? group : worst;
    }
    if (excess(t, *worst, all) <= 0)
      break;
    int middle = split_point(t, *worst), end = worst->end;
    *worst = measure_group(t, simulation, worst->first, middle);
    PUSH(t->cx, t->groups, measure_group(t, simulation, middle, end));
  }
  qsort(t->groups.items, (size_t)t->groups.count, sizeof(Group), by_error_for_work);
}

// ---- Keeping ----

static void set_kept(Tuner *t, Group group, bool is_kept) {
  for (int i = group.first; i < group.end; i++)
    t->low_sites.items[i]->is_kept = is_kept;
}

static void keep_first_groups(Tuner *t, int count) {
  for (int i = 0; i < t->groups.count; i++)
    set_kept(t, t->groups.items[i], i < count);
}

// Keeps the fewest groups from the front that bring the simulation within the budget, by bisection.
// The last of them may make some of the others unnecessary, so each that might fit is given back.
static void keep_by_simulation(Tuner *t, Simulation *simulation) {
  int failing = 0, passing = t->groups.count;
  double error = 0;
  while (passing - failing > 1) {
    int middle = (failing + passing) / 2;
    keep_first_groups(t, middle);
    double tried = simulate_unkept(simulation).error;
    *(is_within(t, tried) ? &passing : &failing) = middle;
    error = is_within(t, tried) ? tried : error;
  }
  keep_first_groups(t, passing);
  for (int i = passing - 2, returns = 0; i >= 0 && returns < MAX_RETURNS; i--) {
    Group group = t->groups.items[i];
    if (hypot(error, group.error) > 1.05 * t->request.tolerance + 1e-9)
      continue;
    returns++;
    set_kept(t, group, false);
    double tried = simulate_unkept(simulation).error;
    set_kept(t, group, !is_within(t, tried));
    error = is_within(t, tried) ? tried : error;
  }
}

// Keeps the next so many groups. False if all were kept already.
static bool keep_more(Tuner *t, int count) {
  int kept = 0;
  FOR_EACH (group, t->groups)
    if (kept < count && !t->low_sites.items[group.first]->is_kept) {
      set_kept(t, group, true);
      kept++;
    }
  return kept > 0;
}

Options with_kept_sites(const Tuner *t, const Options *options) {
  Options kept = options_copy(t->cx, options);
  kept.keep_f32.count = t->written.keep_f32.count;
  Strings patterns = patterns_of_kept_sites(t);
  FOR_EACH (pattern, patterns)
    PUSH(t->cx, kept.keep_f32, pattern);
  return kept;
}

// The simulation blames every op that a huge value passes through, though most only take the type
// of the product that made it. NULL if there are none such, or if they must be kept after all.
static Assignment *try_products_alone(Tuner *t) {
  Sites followers = {0};
  bool keeps_product = false;
  FOR_EACH (group, t->groups)
    for (int i = group.first; i < group.end && isinf(group.error); i++) {
      Site *site = t->low_sites.items[i];
      keeps_product |= site->is_kept && site->flops > 0;
      if (site->is_kept && site->flops == 0)
        PUSH(t->cx, followers, site);
    }
  if (!keeps_product || !followers.count)
    return NULL;
  FOR_EACH (site, followers)
    site->is_kept = false;
  Options options = with_kept_sites(t, &t->written);
  Assignment *assignment = try_assignment(t, "lowest", &options);
  if (is_within(t, assignment->error))
    return assignment;
  FOR_EACH (site, followers)
    site->is_kept = true;
  return NULL;
}

Assignment *find_lowest(Tuner *t) {
  if (!t->low_sites.count)
    return NULL;
  Simulation *simulation = open_simulation(t);
  measure_sensitivity(t, simulation);
  begin_stage(t, "choosing what to keep", t->stage.to, 0.65, 16);
  keep_by_simulation(t, simulation);
  close_simulation(simulation);
  Assignment *shorter = try_products_alone(t);
  if (shorter)
    return shorter;
  for (int more = 1;; more *= 2) {
    Options options = with_kept_sites(t, &t->written);
    Assignment *assignment = try_assignment(t, "lowest", &options);
    if (is_within(t, assignment->error))
      return assignment;
    if (!keep_more(t, more))
      return NULL;
  }
}
