// Shows how a run is going on standard error: a bar on a terminal, and otherwise a line now and
// then.
#include "train.h"

#include <inttypes.h>
#include <math.h>

static const double seconds_between_bars = 0.1, seconds_between_lines = 10;

// Skipping counts as permanent after this many steps in a row that could not lower the scale.
enum { STUCK_STEPS = 20 };
enum { SMOOTHED_STEPS = 20 }; // The loss that is shown is a moving average over about so many.

void start_progress(Progress *p) {
  p->is_on_terminal = errors_go_to_terminal();
  p->first_step = p->shown_step = p->step;
  p->started = p->shown = seconds_now();
}

static const char *clock_text(Pool *pool, double seconds) {
  int64_t whole = (int64_t)fmin(ceil(seconds), 1e15);
  if (whole < 3600)
    return pool_format(pool, "%" PRId64 ":%02" PRId64, whole / 60, whole % 60);
  return pool_format(pool, "%" PRId64 ":%02" PRId64 ":%02" PRId64, whole / 3600, whole / 60 % 60,
                     whole % 60);
}

static const char *figures(Pool *pool, const Progress *p) {
  double rate = (double)(p->step - p->first_step) / fmax(p->shown - p->started, 1e-9);
  return pool_format(pool, "loss %.4g  scale %.10g  skipped %" PRId64 "  %.*f/s  %s left",
                     p->losses ? p->mean_loss : fabs(p->latest.loss), p->latest.scale, p->skipped,
                     rate < 10 ? 2 : 0, rate,
                     clock_text(pool, (double)(p->steps - p->step) / rate));
}

static void show(Progress *p) {
  Pool pool = {0};
  p->shown = seconds_now();
  if (p->is_on_terminal)
    draw_progress_bar(&pool, pool_format(&pool, "%" PRId64 "/%" PRId64, p->step, p->steps),
                      (double)p->step / (double)p->steps, figures(&pool, p));
  else
    fprintf(stderr, "step %" PRId64 "/%" PRId64 "  epoch %" PRId64 "  %s\n", p->step, p->steps,
            (p->step - 1) / p->steps_per_epoch + 1, figures(&pool, p));
  pool_clear(&pool);
  p->has_open_line = p->is_on_terminal;
  p->shown_step = p->step;
}

void settle_progress(Progress *p) {
  if (p->step > p->shown_step)
    show(p);
  if (p->has_open_line)
    fputc('\n', stderr);
  p->has_open_line = false;
}

static void warn_if_stuck(Progress *p) {
  if (p->has_warned || p->stuck_steps < STUCK_STEPS)
    return;
  p->has_warned = true;
  settle_progress(p);
  fprintf(stderr,
          "ampc train: warning: %d steps in a row were skipped at scale %g, so the model is no "
          "longer learning: %s\n",
          STUCK_STEPS, p->latest.scale,
          isfinite(p->latest.loss)
              ? "the loss is finite, but its gradients are not"
              : "the loss itself is not finite; check the data, lower --lr, or compile with "
                "--dtype bf16 or --keep-f32");
}

void note_step(Progress *p, Outcome outcome) {
  bool has_backed_off = outcome.scale < p->latest.scale;
  p->stuck_steps = outcome.is_skipped ? (has_backed_off ? 0 : p->stuck_steps) + 1 : 0;
  p->step++;
  p->skipped += outcome.is_skipped;
  p->latest = outcome;
  if (isfinite(outcome.loss)) {
    p->losses += p->losses < SMOOTHED_STEPS;
    p->mean_loss += (outcome.loss - p->mean_loss) / (double)p->losses;
  }
  double pause = p->is_on_terminal ? seconds_between_bars : seconds_between_lines;
  if (p->step == p->first_step + 1 || seconds_now() - p->shown >= pause)
    show(p);
  warn_if_stuck(p);
}
