#include "codegen/cuda/task.h"

// ---- Building ----

Task *task_create(const Kernel *like, KernelKind kind) {
  Task *t = NEW(like->cx, Task);
  t->k = NEW(like->cx, Kernel);
  *t->k = (Kernel){.cx = like->cx, .kind = kind, .failures = like->failures};
  t->length_unit = 1;
  return t;
}

const Scalar *task_load(Task *t, int buffer, DType dtype, const Expr *index, const Scalar *guard) {
  return scalar_intern(t->k, (Scalar){.kind = SCALAR_LOAD,
                                      .dtype = dtype,
                                      .number = buffer,
                                      .index = index,
                                      .operands = {guard}});
}

const Scalar *task_reduce(Task *t, Op op, const Scalar *x) {
  DType dtype = dtype_arithmetic(x->dtype);
  return scalar_intern(t->k,
                       (Scalar){.kind = SCALAR_REDUCE, .op = op, .dtype = dtype, .operands = {x}});
}

void task_store(Task *t, int buffer, const Expr *index, const Scalar *x, const Scalar *guard) {
  Effect effect = {.value = x, .buffer = buffer, .dtype = x->dtype, .index = index};
  PUSH(t->k->cx, t->outputs, (Output){effect, guard});
}

// A store that some inner axes only repeat happens at their start, so that threads do not race.
static const Scalar *guard_against_repeats(Task *t, Effect effect) {
  Kernel *k = t->k;
  AxisSet inner = inner_axes(t), axes = effect.index ? effect.index->axes : 0;
  if (k->kind == KERNEL_SCATTER || !(axes & inner) || !(inner & ~axes))
    return NULL;
  return scalar_apply(k, OP_LE, scalar_index(k, kernel_position(k, inner & ~axes)),
                      scalar_index(k, expr_int(k->cx, 0)), NULL);
}

Task *task_of_kernel(const Kernel *k) {
  Task *t = task_create(k, k->kind == KERNEL_CONTRACTION ? KERNEL_REDUCE : k->kind);
  Substitution *sub = substitution_create(&(Task){.k = kernel_copy(k)}, t);
  AxisSet inner = kernel_axes(k, ROLE_INNER);
  substitute_alike(sub, axes_below(k->axes.count) & ~inner, ROLE_PARALLEL);
  substitute_alike(sub, inner, ROLE_INNER);
  FOR_EACH (effect, k->effects) {
    substitute_outputs(sub, (Outputs){&(Output){.effect = effect}, 1, 1});
    Output *output = &t->outputs.items[t->outputs.count - 1];
    output->guard = guard_against_repeats(t, output->effect);
  }
  return t;
}

// ---- Dependencies ----

AxisSet output_axes(Output output) {
  return effect_axes(output.effect) | (output.guard ? output.guard->axes : 0);
}

Scalars output_inputs(const Task *t, Outputs outputs) {
  Scalars all = {0};
  FOR_EACH (output, outputs) {
    Scalars inputs = effect_inputs(t->k, output.effect);
    FOR_EACH (input, inputs)
      PUSH(t->k->cx, all, input);
    if (output.guard)
      PUSH(t->k->cx, all, output.guard);
  }
  return all;
}

static Sweep *sweep_at(Context *cx, Sweeps *plan, int level) {
  while (plan->sweeps.count <= level)
    PUSH(cx, plan->sweeps, (Sweep){0});
  return &plan->sweeps.items[level];
}

Sweeps plan_sweeps(const Task *t) {
  const Kernel *k = t->k;
  Sweeps plan = {0};
  const int *levels = kernel_levels(k);
  FOR_EACH (s, k->scalars) {
    if (scalar_is_reduction(s)) {
      Sweep *sweep = sweep_at(k->cx, &plan, levels[s->id] - 1);
      PUSH(k->cx, sweep->reductions, s);
    }
  }
  AxisSet inner = inner_axes(t);
  FOR_EACH (output, t->outputs) {
    int level = highest_level(levels, output_inputs(t, (Outputs){&output, 1, 1}));
    bool is_inner = output_axes(output) & inner || (k->kind == KERNEL_SCATTER && inner);
    Outputs *outputs = is_inner ? &sweep_at(k->cx, &plan, level)->outputs : &plan.outer;
    PUSH(k->cx, *outputs, output);
  }
  return plan;
}

// ---- Substitution ----

Substitution *substitution_create(const Task *from, Task *to) {
  Context *cx = to->k->cx;
  Substitution *sub = NEW(cx, Substitution);
  sub->from = from;
  sub->to = to;
  sub->scalars = NEW_ARRAY(cx, const Scalar *, from->k->scalars.count);
  return sub;
}

void substitute_alike(Substitution *sub, AxisSet axes, AxisRole role) {
  FOR_EACH_AXIS (axis, axes)
    sub->axes[axis] = kernel_add_axis(sub->to->k, sub->from->k->axes.items[axis].extent, role);
}

void substitute_position(Substitution *sub, AxisSet axes, const Expr *position) {
  Context *cx = sub->to->k->cx;
  while (axes) {
    int axis = last_axis(axes);
    const Expr *extent = sub->from->k->axes.items[axis].extent;
    axes &= ~axis_bit(axis);
    const Expr *rest =
        axes && !expr_is(extent, 0) ? expr_div(cx, position, extent) : expr_int(cx, 0);
    sub->axes[axis] = expr_sub(cx, position, expr_mul(cx, rest, extent));
    position = rest;
  }
}

static const Expr *substitute_atom(const Atom *leaf, void *data) {
  Substitution *sub = data;
  if (leaf->kind == ATOM_LOADED)
    return scalar_as_index(sub->to->k,
                           substitute_scalar(sub, sub->from->k->scalars.items[leaf->number]),
                           leaf->extent);
  ENSURE(sub->to->k->cx, leaf->kind != ATOM_AXIS || sub->axes[leaf->number]);
  return leaf->kind == ATOM_AXIS ? sub->axes[leaf->number] : NULL;
}

const Expr *substitute_index(Substitution *sub, const Expr *index) {
  return index ? expr_rewrite(sub->to->k->cx, index, substitute_atom, sub, &sub->done) : NULL;
}

static const Expr *as_index(Context *cx, const Scalar *s) {
  enum { LARGEST_BOUND = INT32_MAX };
  if (s->kind == SCALAR_CONSTANT && s->dtype == DTYPE_I64 && s->value.integer <= LARGEST_BOUND &&
      s->value.integer >= -LARGEST_BOUND)
    return expr_int(cx, s->value.integer);
  return s->kind == SCALAR_INDEX ? s->index : NULL;
}

// a <= b is 0 <= (b - a) // lanes. Where the edge of a pad or a cat lies between two vectors, that
// no longer depends on the lane, and the loads that it guards can be whole vectors.
static const Scalar *compare_by_vectors(const Substitution *sub, const Scalar *const *operands) {
  Kernel *k = sub->to->k;
  const Expr *a = as_index(k->cx, operands[0]), *b = as_index(k->cx, operands[1]);
  if (!a || !b)
    return NULL;
  const Expr *slack = expr_div(k->cx, expr_sub(k->cx, b, a), expr_int(k->cx, sub->lanes));
  if (slack->axes == (a->axes | b->axes))
    return NULL;
  return scalar_apply(k, OP_LE, scalar_index(k, expr_int(k->cx, 0)), scalar_index(k, slack), NULL);
}

const Scalar *substitute_scalar(Substitution *sub, const Scalar *s) {
  if (!s || sub->scalars[s->id])
    return s ? sub->scalars[s->id] : NULL;
  Scalar copy = *s;
  copy.index = substitute_index(sub, s->index);
  for (int i = 0; i < 3; i++)
    copy.operands[i] = substitute_scalar(sub, s->operands[i]);
  bool is_bound = sub->lanes > 1 && s->kind == SCALAR_APPLY && s->op == OP_LE;
  const Scalar *simpler = is_bound ? compare_by_vectors(sub, copy.operands) : NULL;
  return sub->scalars[s->id] = simpler ? simpler : scalar_intern(sub->to->k, copy);
}

void substitute_outputs(Substitution *sub, Outputs outputs) {
  FOR_EACH (output, outputs) {
    output.effect.value = substitute_scalar(sub, output.effect.value);
    output.effect.index = substitute_index(sub, output.effect.index);
    output.guard = substitute_scalar(sub, output.guard);
    PUSH(sub->to->k->cx, sub->to->outputs, output);
  }
}

void substitute_work(Substitution *sub) {
  substitute_outputs(sub, sub->from->outputs);
  sub->to->length = substitute_scalar(sub, sub->from->length);
  sub->to->length_unit = sub->from->length_unit;
}
