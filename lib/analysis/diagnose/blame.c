// Follows the damage in the results back to where it began. The first infinity of a run is often
// harmless, as in a mask, so only what reaches a faulty result is blamed.
#include "analysis/diagnose/diagnosis.h"

#include <math.h>

// From the least telling to the most. Minus infinity alone is usually a mask.
typedef enum { HARM_NONE, HARM_MASK, HARM_ERROR, HARM_NONFINITE } Harm;

// How a value came to be damaged.
typedef struct {
  const Probe *from; // The operand that passed the damage on. NULL if it began here.
  const Probe *root; // NULL if there is none.
  Harm harm;         // That of the root.
} Trail;

typedef struct {
  const Diagnosis *d;
  bool is_exact; // Whether the damage is that of the float32 form.
  Trail *trails; // By probe.
} Search;

static double error_of(const Probe *probe) { return relative_error(probe->seen.squares); }

static const Probe *worst_operand(const Probe *probe) {
  const Probe *worst = NULL;
  FOR_EACH (operand, probe->operands)
    if (!worst || error_of(operand) > error_of(worst))
      worst = operand;
  return worst;
}

double operand_error(const Probe *probe) {
  return probe->operands.count ? error_of(worst_operand(probe)) : 0;
}

// ---- Trails ----

static Nonfinite damage_of(const Search *s, const Probe *probe) {
  return s->is_exact ? probe->seen.exact : probe->seen.lost;
}

static Harm harm_of(const Search *s, const Probe *probe) {
  Nonfinite damage = damage_of(s, probe);
  if (damage.nans || damage.above)
    return HARM_NONFINITE;
  if (!s->is_exact && error_of(probe) > s->d->settings.tolerance)
    return HARM_ERROR;
  return damage.below ? HARM_MASK : HARM_NONE;
}

static bool is_more_telling(Trail a, Trail b) {
  return a.harm != b.harm ? a.harm > b.harm : a.root && b.root && a.root->index < b.root->index;
}

static Trail find_trail(const Search *s, const Probe *probe) {
  Trail own = {NULL, probe, harm_of(s, probe)}, best = {0};
  if (!own.harm)
    return best;
  bool is_finite = !count_nonfinite(damage_of(s, probe)), has_nonfinite_operand = false;
  FOR_EACH (operand, probe->operands) {
    Trail passed = s->trails[operand->index];
    passed.from = operand;
    has_nonfinite_operand |= count_nonfinite(damage_of(s, operand)) > 0;
    if (!(is_finite && harm_of(s, operand) == HARM_MASK) && is_more_telling(passed, best))
      best = passed;
  }
  bool overflows = !is_finite && !has_nonfinite_operand && exceeds_type(&probe->seen, probe->dtype);
  return !best.root || (overflows && own.harm > best.harm) ? own : best;
}

// Returns the result's probe whose trail is the most telling, or NULL.
static const Probe *follow_trails(Search *s) {
  const Diagnosis *d = s->d;
  s->trails = NEW_ARRAY(d->cx, Trail, d->probes.count);
  FOR_EACH (probe, d->probes)
    s->trails[probe->index] = find_trail(s, probe);
  const Probe *end = NULL;
  for (int i = 0; i < d->results.count; i++) {
    const Result *result = &d->results.items[i];
    const Probe *probe = result->probe;
    if (!probe || !(s->is_exact ? fails_in_f32(result) : d->judgement.is_faulty[i]))
      continue;
    if (!s->trails[probe->index].root) // A gradient that is at fault only with the others.
      s->trails[probe->index] = (Trail){NULL, probe, HARM_ERROR};
    if (!end || is_more_telling(s->trails[probe->index], s->trails[end->index]))
      end = probe;
  }
  return end;
}

static const Probe *first_nan(const Search *s, const Probe *end) {
  const Probe *first = NULL;
  for (const Probe *probe = end; probe; probe = s->trails[probe->index].from)
    first = damage_of(s, probe).nans ? probe : first;
  return first;
}

static const Probe *first_reader(const Search *s, const Probe *end) {
  const Probe *first = NULL;
  for (const Probe *probe = end; !probe->argument; probe = s->trails[probe->index].from)
    first = probe;
  return first;
}

// ---- Faults of float32 ----

// Such an op makes no infinity: it is given one, as a constant.
static bool only_places(const Probe *probe) {
  return probe->op == OP_WHERE || probe->op == OP_FULL || probe->op == OP_PAD;
}

static Fault exact_fault(const Search *s, const Probe *end) {
  const Probe *root = s->trails[end->index].root, *nan = first_nan(s, end);
  if (nan && only_places(root))
    root = nan;
  return (Fault){root->seen.exact.nans ? FAULT_NAN : FAULT_OVERFLOW, root,
                 root->argument ? first_reader(s, end) : nan};
}

// ---- Faults of precision ----

// A few zeros hardly count as an error, but their logarithms and reciprocals are infinite.
static const Probe *first_to_flush(const Probe *probe) {
  for (bool has_moved = true; has_moved;) {
    const Probe *source = NULL;
    FOR_EACH (operand, probe->operands)
      source = !source && operand->seen.flushed ? operand : source;
    has_moved = source != NULL;
    probe = source ? source : probe;
  }
  return probe;
}

// The op that passed the tolerance may only have added the last straw.
static const Probe *steepest_step(const Probe *probe) {
  const Probe *steepest = probe;
  double most = 0, rounding = limits_of(DTYPE_F16).precision;
  for (; probe && error_of(probe) > most * rounding; probe = worst_operand(probe)) {
    double growth = error_of(probe) / fmax(operand_error(probe), rounding);
    if (growth > most) {
      most = growth;
      steepest = probe;
    }
  }
  return steepest;
}

static Fault precision_fault(const Search *s, const Probe *end) {
  const Probe *root = s->trails[end->index].root, *nan = first_nan(s, end);
  const Comparison *seen = &root->seen;
  if (!count_nonfinite(seen->lost)) {
    root = is_mostly_tiny(seen) ? root : steepest_step(root);
    return (Fault){is_mostly_tiny(&root->seen) ? FAULT_UNDERFLOW : FAULT_INACCURACY, root, nan};
  }
  if (!exceeds_type(seen, root->dtype) && first_to_flush(root) != root)
    return (Fault){FAULT_UNDERFLOW, first_to_flush(root), root};
  return (Fault){seen->lost.above || seen->lost.below ? FAULT_OVERFLOW : FAULT_NAN, root, nan};
}

void find_fault(Diagnosis *d) {
  Search exact = {d, .is_exact = true}, mixed = {.d = d};
  const Probe *exact_end = follow_trails(&exact);
  const Probe *mixed_end = exact_end ? NULL : follow_trails(&mixed);
  if (exact_end) {
    d->fault = exact_fault(&exact, exact_end);
    d->verdict = d->fault.probe->argument ? VERDICT_BAD_DATA : VERDICT_FAILS_IN_F32;
  } else if (mixed_end) {
    d->fault = precision_fault(&mixed, mixed_end);
    d->verdict = VERDICT_PRECISION;
  }
  if (d->fault.consequence == d->fault.probe)
    d->fault.consequence = NULL;
}
