// Finds the loss scales that fit, by bisection. The scale is an argument, so one program serves.
#include "analysis/diagnose/diagnosis.h"

#include <math.h>

enum { LEAST_POWER = -24, GREATEST_POWER = 64 };

static Judgement judge_power(const Diagnosis *d, Trial *trial, int power) {
  Judgement j = judge(d, trial_run(trial, d->inputs, ldexp(1, power)), ldexp(1, power));
  j.is_sound &= !j.loses_gradient;
  return j;
}

static Scales search(const Diagnosis *d, Strings keep_f32) {
  Trial *trial = open_variant(d, d->cx, keep_f32);
  int highest = LEAST_POWER - 1;
  bool is_sound = false;
  for (int too_high = GREATEST_POWER + 1; too_high - highest > 1;) {
    int power = highest + (too_high - highest) / 2;
    Judgement judgement = judge_power(d, trial, power);
    *(judgement.is_finite ? &highest : &too_high) = power;
    is_sound = judgement.is_finite ? judgement.is_sound : is_sound;
  }
  int lowest = highest;
  for (int too_low = LEAST_POWER - 1; is_sound && lowest - too_low > 1;) {
    int power = too_low + (lowest - too_low) / 2;
    *(judge_power(d, trial, power).is_sound ? &lowest : &too_low) = power;
  }
  trial_close(trial);
  return (Scales){true, is_sound, keep_f32.count > 0, lowest, highest};
}

void find_scales(Diagnosis *d) {
  bool has_f16_gradients = false;
  FOR_EACH (probe, d->probes)
    has_f16_gradients |= probe->is_backward && probe->dtype == DTYPE_F16;
  if (!has_f16_gradients)
    return;
  if (d->judgement.result_error <= d->settings.tolerance)
    d->scales = search(d, (Strings){0});
  if (!d->scales.is_found && d->cure.is_found)
    d->scales = search(d, d->cure.keep_f32);
}
