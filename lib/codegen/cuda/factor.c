// A map may repeat costly work that depends on few of its axes, such as the square root of each
// channel's variance. A thread has no loop to hoist it out of, so a small map before it does it
// once.
#include "codegen/cuda/templates.h"

// A launch takes as long as a large GPU needs for about this many instructions.
static const double launch_instructions = 1e8;

enum { LEAST_REUSE = 64, WORTH_A_LOAD = 8, SHARING_LANES = 8 };

static bool is_within(const Scalar *s, AxisSet axes) { return !(s->axes & ~axes); }

static int instructions_within(Scalars scalars, AxisSet axes) {
  int count = 0;
  FOR_EACH (s, scalars)
    if (s->kind == SCALAR_APPLY && s->axes && is_within(s, axes))
      count += count_instructions(s);
  return count;
}

// The axes within which most is to be saved, or none.
static AxisSet choose_axes(const Task *t) {
  const Kernel *k = t->k;
  double points = kernel_volume(k, outer_axes(t))->estimate, most = launch_instructions;
  AxisSet best = 0;
  FOR_EACH (s, k->scalars) {
    if (!s->axes || count_instructions(s) < WORTH_A_LOAD ||
        kernel_volume(k, s->axes)->estimate * LEAST_REUSE > points)
      continue;
    const Expr *run = kernel_volume(k, outer_axes(t) & ~axes_below(last_axis(s->axes) + 1));
    bool lanes_share = expr_exact_div(k->cx, run, expr_int(k->cx, SHARING_LANES));
    double saved =
        instructions_within(k->scalars, s->axes) * points / (lanes_share ? SHARING_LANES : 1);
    best = saved > most ? s->axes : best;
    most = saved > most ? saved : most;
  }
  return best;
}

const Task *factor_out(RecipeBuilder *b, const Task *t) {
  const Kernel *k = t->k;
  AxisSet axes = choose_axes(t);
  if (!axes)
    return t;
  Substitution *once = substitution_create(t, task_create(k, KERNEL_MAP));
  Substitution *rest = substitution_create(t, task_create(k, k->kind));
  substitute_alike(once, axes, ROLE_PARALLEL);
  substitute_alike(rest, outer_axes(t), ROLE_PARALLEL);
  const Expr *position = kernel_position(k, axes);
  FOR_EACH (user, k->scalars) {
    for (int i = 0; i < 3 && user->operands[i] && !is_within(user, axes); i++) {
      const Scalar *s = user->operands[i];
      if (!is_within(s, axes) || rest->scalars[s->id] ||
          instructions_within(scalar_parts(k, s), axes) < WORTH_A_LOAD)
        continue;
      int buffer = recipe_temporary(b, s->dtype, kernel_volume(k, axes));
      task_store(once->to, buffer, substitute_index(once, position), substitute_scalar(once, s),
                 NULL);
      rest->scalars[s->id] =
          task_load(rest->to, buffer, s->dtype, substitute_index(rest, position), NULL);
    }
  }
  append_task(b, once->to);
  substitute_work(rest);
  return rest->to;
}
