// Cuts one half of a training step into stages, between which its caller frees the saved values and
// temporaries that are dead and allocates what the next stage writes. A stage costs a launch, so
// each is as long as it can be without raising the peak.
#include "codegen/planner.h"

#include <math.h>

enum {
  LEAST_WORTH_STAGING = 1 << 20, // With fewer bytes to free in all, one arena does better.
  LEAST_WORTH_LENDING = 32 << 10,
  LEAST_SLACK = 128 << 10, // How far a stage may go over the peak: this many bytes,
  SLACK_DIVISOR = 128,     // or this part of it.
  TYPICAL_THREADS = 4,
};

// Steps that cannot be parted: one alone, a loop, or a step with its alternatives.
typedef struct {
  int first_step;
  BufferList temporaries; // The large ones that it is the first to write.
  double results;         // The same for results, in bytes.
  double scratch;
  double last_arguments, last_temporaries; // The bytes that it is the last to read.
  int pins_until;                          // The last step that reads what its externs return.
} Unit;

// Memory that the caller lends for some stages. Temporaries of its size take turns in it.
typedef struct {
  const Expr *bytes;
  int number;
  int last_step, last_stage; // Until which it is occupied, and held.
} Loan;

typedef struct {
  Planner *p;
  LIST(Unit) units;
  double arguments; // The bytes that the caller holds at the start, and can free.
  Loans loans;
  LIST(Loan *) at_hand; // Those of this stage and the one before.
  int stage;
} Staging;

static double estimate(const Expr *bytes) { return bytes ? fmax(bytes->estimate, 0) : 0; }

static double total_bytes(const Planner *p, BufferList buffers) {
  double bytes = 0;
  FOR_EACH (buffer, buffers)
    bytes += estimate(buffer_bytes(p, buffer));
  return bytes;
}

// ---- What is live ----

// Returns the unit of each step.
static int *list_units(Staging *s) {
  const Planner *p = s->p;
  int *unit_of = NEW_ARRAY(p->cx, int, p->steps.count);
  for (int step = p->prologue_end, end = step; step < p->steps.count; step++) {
    const Action *action = &p->steps.items[step].action;
    if (step == end)
      PUSH(p->cx, s->units, (Unit){.first_step = step, .pins_until = -1});
    end = step + 1 + action->body > end ? step + 1 + action->body : end;
    unit_of[step] = s->units.count - 1;
    Unit *unit = &s->units.items[unit_of[step]];
    unit->scratch = fmax(unit->scratch, TYPICAL_THREADS * estimate(action->scratch_bytes));
  }
  return unit_of;
}

static void survey(Staging *s) {
  const Planner *p = s->p;
  const int *unit_of = list_units(s);
  for (int i = 0; i < p->buffers.count; i++) {
    const Buffer *buffer = &p->buffers.items[i];
    if (buffer->first_step < p->prologue_end)
      continue;
    Unit *first = &s->units.items[unit_of[buffer->first_step]];
    Unit *last = &s->units.items[unit_of[buffer->last_step]];
    double bytes = estimate(buffer_bytes(p, i));
    if (i < p->graph->arguments.count) {
      bytes = is_freed_by_caller(p->graph, i) ? bytes : 0;
      s->arguments += bytes;
      last->last_arguments += bytes;
    } else if (buffer->place == PLACE_FRAME) {
      first->results += bytes;
    } else if (buffer->place == PLACE_ARENA && bytes >= LEAST_WORTH_LENDING) {
      PUSH(p->cx, first->temporaries, i);
      last->last_temporaries += bytes;
    } else if (buffer->place == PLACE_HOST && buffer->last_step > first->pins_until) {
      first->pins_until = buffer->last_step;
    }
  }
}

static double freeable_bytes(const Staging *s) {
  double bytes = s->arguments;
  FOR_EACH (unit, s->units)
    bytes += unit.last_temporaries;
  return bytes;
}

// The peak if every unit were a stage.
static double least_peak(const Staging *s) {
  double live = s->arguments, peak = live;
  FOR_EACH (unit, s->units) {
    live += unit.results + total_bytes(s->p, unit.temporaries);
    peak = fmax(peak, live + unit.scratch);
    live -= unit.last_arguments + unit.last_temporaries;
  }
  return peak;
}

// ---- Loans ----

static bool is_idle(const Loan *loan, int stage, const Unit *unit) {
  return loan->last_stage == stage && loan->last_step < unit->first_step;
}

// The idle loan of a temporary's size that was used last, and so is likeliest to be in cache.
static Loan *idle_loan(const Staging *s, int buffer, int stage, const Unit *unit) {
  const Expr *bytes = buffer_bytes(s->p, buffer);
  Loan *best = NULL;
  FOR_EACH (loan, s->at_hand)
    if (loan->bytes == bytes && is_idle(loan, stage, unit) &&
        (!best || loan->last_step > best->last_step))
      best = loan;
  return best;
}

static double idle_bytes(const Staging *s, const Unit *unit) {
  double bytes = 0;
  FOR_EACH (loan, s->at_hand)
    bytes += is_idle(loan, s->stage, unit) ? estimate(loan->bytes) : 0;
  return bytes;
}

static Loan *new_loan(Staging *s, int buffer) {
  Loan *loan = NEW(s->p->cx, Loan);
  *loan = (Loan){.bytes = buffer_bytes(s->p, buffer), .number = s->loans.sizes.count};
  PUSH(s->p->cx, s->loans.sizes, loan->bytes);
  PUSH(s->p->cx, s->at_hand, loan);
  return loan;
}

static void occupy(Staging *s, Loan *loan, int buffer) {
  loan->last_step = s->p->buffers.items[buffer].last_step;
  loan->last_stage = s->stage;
  s->loans.of_buffer[buffer] = 1 + loan->number;
}

// Puts temporaries in the idle loans of a stage, and returns those for which there is none.
static BufferList reuse_loans(Staging *s, BufferList temporaries, int stage, const Unit *unit) {
  BufferList rest = {0};
  FOR_EACH (buffer, temporaries) {
    Loan *loan = idle_loan(s, buffer, stage, unit);
    if (loan)
      occupy(s, loan, buffer);
    else
      PUSH(s->p->cx, rest, buffer);
  }
  return rest;
}

// The rest stay in their stage's arena.
static void lend_to_small_temporaries_that_cross(Staging *s) {
  Planner *p = s->p;
  int *stage_of = NEW_ARRAY(p->cx, int, p->steps.count);
  for (int step = 1; step < p->steps.count; step++)
    stage_of[step] = stage_of[step - 1] + p->steps.items[step - 1].ends_stage;
  for (int i = 0; i < p->buffers.count; i++) {
    const Buffer *buffer = &p->buffers.items[i];
    if (buffer->place == PLACE_ARENA && buffer->first_step >= 0 && !s->loans.of_buffer[i] &&
        stage_of[buffer->first_step] != stage_of[buffer->last_step])
      occupy(s, new_loan(s, i), i);
  }
}

// ---- Cuts ----

static void cut_before(Staging *s, const Unit *unit) {
  s->p->steps.items[unit->first_step - 1].ends_stage = true;
  int kept = 0;
  FOR_EACH (loan, s->at_hand) {
    if (loan->last_stage < s->stage)
      continue;
    s->at_hand.items[kept++] = loan;
    loan->last_stage += !is_idle(loan, s->stage, unit);
  }
  s->at_hand.count = kept;
  s->stage++;
}

// All that a stage uses is held from its start to its end.
static void choose_stages(Staging *s) {
  double peak = least_peak(s), slack = fmax(LEAST_SLACK, peak / SLACK_DIVISOR);
  double held = s->arguments, dead_arguments = 0, scratch = 0;
  int pinned_until = -1;
  for (const Unit *unit = s->units.items; unit < s->units.items + s->units.count; unit++) {
    BufferList homeless = reuse_loans(s, unit->temporaries, s->stage, unit);
    double wanted = unit->results + total_bytes(s->p, homeless);
    held += wanted;
    bool grows = wanted > 0 || unit->scratch > scratch;
    scratch = fmax(scratch, unit->scratch);
    if (grows && held + scratch > peak + slack && unit->first_step > pinned_until) {
      double dead = dead_arguments + idle_bytes(s, unit);
      if (dead + scratch - unit->scratch >= slack) {
        cut_before(s, unit);
        held -= dead;
        dead_arguments = 0;
        scratch = unit->scratch;
      }
    }
    // To keep a loan of the last stage costs no more than a new one, and its pages are mapped.
    homeless = reuse_loans(s, homeless, s->stage - 1, unit);
    FOR_EACH (buffer, homeless)
      occupy(s, new_loan(s, buffer), buffer);
    dead_arguments += unit->last_arguments;
    pinned_until = unit->pins_until > pinned_until ? unit->pins_until : pinned_until;
  }
}

void cut_stages(Planner *p) {
  Staging s = {.p = p, .loans.of_buffer = NEW_ARRAY(p->cx, int, p->buffers.count)};
  survey(&s);
  if (freeable_bytes(&s) < LEAST_WORTH_STAGING)
    return;
  choose_stages(&s);
  lend_to_small_temporaries_that_cross(&s);
  move_to_loans(p, &s.loans);
  find_lifetimes(p);
}
