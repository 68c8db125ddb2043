// Makes a port of each loan, and a view on it of each temporary that it holds.
#include "codegen/planner.h"

#include <string.h>

typedef struct {
  Planner *p;
  const Loans *loans;
  int first_loan; // Its buffer, which follows the results.
  Steps steps;
  const Step **binder; // By old buffer: the view step, outside any body, that gives its address.
  int *bound_in;       // By old buffer: the last stage that has been given its address.
  int stage;
} Rewriter;

static int renumbered(const Rewriter *r, int buffer) {
  return buffer < r->first_loan ? buffer : buffer + r->loans->sizes.count;
}

static void append(Rewriter *r, const Step *old) {
  Step step = *old;
  step.ends_stage = false;
  step.action.buffers = (BufferList){0};
  FOR_EACH (buffer, old->action.buffers)
    PUSH(r->p->cx, step.action.buffers, renumbered(r, buffer));
  PUSH(r->p->cx, r->steps, step);
}

// A launch knows no address from an earlier one, so each stage binds the views that it uses.
static void bind(Rewriter *r, int buffer, const Node *user) {
  if (buffer == NO_BUFFER || r->bound_in[buffer] == r->stage)
    return;
  r->bound_in[buffer] = r->stage;
  if (r->binder[buffer]) {
    bind(r, r->p->buffers.items[buffer].base, user);
    append(r, r->binder[buffer]);
  } else if (r->loans->of_buffer[buffer]) {
    Context *cx = r->p->cx;
    int loan = r->first_loan + r->loans->of_buffer[buffer] - 1;
    Action view = view_action(cx, loan, renumbered(r, buffer), expr_int(cx, 0));
    PUSH(cx, r->steps, (Step){.action = view, .node = user});
  }
}

static bool is_binder(const Rewriter *r, const Step *step) {
  return step->action.kind == STEP_VIEW && r->binder[step->action.buffers.items[1]];
}

// The views go first, where they do not break a run of kernels. An extern's result has no address
// that early, so a view of one keeps its place.
static void find_binders(Rewriter *r) {
  const Planner *p = r->p;
  for (int s = p->prologue_end, end = s; s < p->steps.count; s++) {
    const Step *step = &p->steps.items[s];
    if (s == end && step->action.kind == STEP_VIEW) {
      int base = step->action.buffers.items[0];
      Place place = p->buffers.items[base].place;
      if (r->binder[base] || (place != PLACE_HOST && place != PLACE_BOUND))
        r->binder[step->action.buffers.items[1]] = step;
    }
    end = s + 1 + step->action.body > end ? s + 1 + step->action.body : end;
  }
}

static void rewrite_stage(Rewriter *r, const Step *first, const Step *end) {
  int count = r->steps.count;
  for (const Step *step = first; step < end; step++)
    if (!is_binder(r, step))
      FOR_EACH (buffer, step->action.buffers)
        bind(r, buffer, step->node);
  for (const Step *step = first; step < end; step++)
    if (!is_binder(r, step))
      append(r, step);
  ENSURE(r->p->cx, r->steps.count > count);
  r->steps.items[r->steps.count - 1].ends_stage = end[-1].ends_stage;
  r->stage++;
}

static void rewrite_steps(Rewriter *r) {
  const Planner *p = r->p;
  const Step *first = p->steps.items + p->prologue_end, *end = p->steps.items + p->steps.count;
  find_binders(r);
  for (const Step *step = p->steps.items; step < first; step++)
    append(r, step);
  for (const Step *step = first; step < end; step++) {
    if (step->ends_stage || step + 1 == end) {
      rewrite_stage(r, first, step + 1);
      first = step + 1;
    }
  }
  r->p->steps = r->steps;
}

static void rewrite_buffers(const Rewriter *r) {
  Planner *p = r->p;
  const Buffer *old = p->buffers.items;
  int count = p->buffers.count;
  memset(&p->buffers, 0, sizeof p->buffers);
  for (int i = 0; i < r->first_loan; i++)
    PUSH(p->cx, p->buffers, old[i]);
  FOR_EACH (bytes, r->loans->sizes) {
    Type type = tensor_type(p->cx, DTYPE_U8, &bytes, 1);
    PUSH(p->cx, p->buffers,
         (Buffer){.type = type,
                  .strides = dense_strides(p->cx, type, -1),
                  .place = PLACE_FRAME,
                  .is_described = true,
                  .base = NO_BUFFER});
  }
  for (int i = r->first_loan; i < count; i++) {
    Buffer buffer = old[i];
    buffer.base = renumbered(r, buffer.base);
    buffer.place = r->loans->of_buffer[i] ? PLACE_BOUND : buffer.place;
    PUSH(p->cx, p->buffers, buffer);
  }
}

void move_to_loans(Planner *p, const Loans *loans) {
  Rewriter r = {.p = p,
                .loans = loans,
                .first_loan = p->graph->arguments.count + p->graph->results.count,
                .binder = NEW_ARRAY(p->cx, const Step *, p->buffers.count),
                .bound_in = NEW_ARRAY(p->cx, int, p->buffers.count),
                .stage = FIRST_STAGE};
  rewrite_steps(&r);
  rewrite_buffers(&r);
  p->is_cut = true;
  p->loan_count = loans->sizes.count;
}
