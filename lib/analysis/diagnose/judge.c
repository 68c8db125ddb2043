// Decides whether a run's results are right.
//
// Gradients are judged together, because some are zero in theory and so all noise, such as that of
// a key's bias in attention. Noise only adds to a norm, so one that has shrunk is judged alone too.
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

void note_vanished_gradients(Diagnosis *d) {
  for (int i = 0; i < d->results.count; i++) {
    Result *result = &d->results.items[i];
    const Comparison *seen = result->probe ? &result->probe->seen : NULL;
    result->has_vanished = result->is_gradient && seen && !count_nonfinite(seen->mixed) &&
                           seen->mixed_squares < seen->squares.reference / 4;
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
