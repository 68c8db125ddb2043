// Decides whether a run's results are right.
//
// Gradients are judged together, because a small one may be mostly rounding error and do no harm.
// Such error only adds to a norm, so one that has shrunk is judged alone too.
#include "analysis/diagnose/diagnosis.h"

#include <math.h>

// Minus infinity in a tensor that is returned is taken for a mask.
bool fails_in_f32(const Result *result) {
  if (!result->probe)
    return false;
  const Comparison *seen = &result->probe->seen;
  bool may_be_masked = !result->is_gradient && seen->count > 1;
  return seen->exact.nans || seen->exact.above || (seen->exact.below && !may_be_masked);
}

// Whether it is zero in theory, like that of a key's bias or of a bias before a norm. Even its
// float32 form is then what rounding has left of a sum, and no run would repeat it.
static bool is_noise(const Probe *probe) {
  if (!probe || probe->operands.count != 1 ||
      !(probe->is_copy || probe->op == OP_CAST || probe->op == OP_SUM))
    return false;
  const Probe *terms = probe->operands.items[0];
  double rounding = largest_magnitude(&terms->seen) * limits_of(DTYPE_F16).precision;
  return largest_magnitude(&probe->seen) < rounding || is_noise(terms);
}

static bool has_vanished(const Result *result, const Comparison *c) {
  return result->is_gradient && !count_nonfinite(c->mixed) &&
         c->mixed_squares < c->squares.reference / 4 && !is_noise(result->probe);
}

void note_vanished_gradients(Diagnosis *d) {
  for (int i = 0; i < d->results.count; i++) {
    Result *result = &d->results.items[i];
    result->has_vanished = result->probe && has_vanished(result, &result->probe->seen);
  }
}

Judgement judge(const Diagnosis *d, Tensors results, double loss_scale) {
  Judgement j = {.is_finite = true, .is_faulty = NEW_ARRAY(d->cx, bool, d->results.count)};
  double tolerance = d->settings.tolerance, worst_squares = 0;
  Squares gradients = {0};
  int worst_gradient = 0;
  for (int i = 0; i < d->results.count; i++) {
    const Result *result = &d->results.items[i];
    double factor = result->is_gradient ? d->settings.loss_scale / loss_scale : 1;
    Comparison c = compare_tensors(&results.items[i], result->exact, factor);
    if (count_nonfinite(c.lost)) {
      j.is_finite = false;
      j.is_faulty[i] = true;
      c.squares = (Squares){INFINITY, 1};
    }
    double error = relative_error(c.squares);
    j.is_faulty[i] |= error > tolerance && (!result->is_gradient || result->has_vanished);
    j.loses_gradient |= has_vanished(result, &c);
    if (!result->is_gradient) {
      j.result_error = fmax(j.result_error, error);
      continue;
    }
    gradients.error += c.squares.error;
    gradients.reference += c.squares.reference;
    if (c.squares.error > worst_squares) {
      worst_squares = c.squares.error;
      worst_gradient = i;
    }
  }
  j.gradient_error = relative_error(gradients);
  if (j.gradient_error > tolerance)
    j.is_faulty[worst_gradient] = true;
  j.is_sound = true;
  for (int i = 0; i < d->results.count; i++)
    j.is_sound &= !j.is_faulty[i];
  return j;
}
