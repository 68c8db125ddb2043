#include "codegen/kernel.h"

// ---- Building scalars ----

const Scalar *scalar_intern(Kernel *k, Scalar s) {
  int64_t key[9] = {s.kind, s.op, s.dtype, s.number, s.value.integer, s.index ? s.index->id : -1};
  s.axes = s.index ? s.index->axes : 0;
  for (int i = 0; i < 3 && s.operands[i]; i++) {
    key[6 + i] = 1 + s.operands[i]->id;
    s.axes |= s.operands[i]->axes;
  }
  if (scalar_is_reduction(&s))
    s.axes &= ~kernel_axes(k, ROLE_INNER);
  else if (s.kind == SCALAR_PREFIX)
    s.axes |= kernel_axes(k, ROLE_INNER);

  void **slot = map_slot(k->cx, &k->interned, key, sizeof key);
  if (!*slot) {
    s.id = k->scalars.count;
    *slot = COPY_ARRAY(k->cx, Scalar, &s, 1);
    PUSH(k->cx, k->scalars, *slot);
  }
  return *slot;
}

const Scalar *scalar_constant(Kernel *k, DType dtype, Number value) {
  return scalar_intern(k, (Scalar){.kind = SCALAR_CONSTANT, .dtype = dtype, .value = value});
}

const Scalar *scalar_index(Kernel *k, const Expr *index) {
  if (expr_is_constant(index))
    return scalar_constant(k, DTYPE_I64, (Number){.integer = expr_constant_term(index)});
  return scalar_intern(k, (Scalar){.kind = SCALAR_INDEX, .dtype = DTYPE_I64, .index = index});
}

const Scalar *scalar_convert(Kernel *k, const Scalar *x, DType dtype) {
  if (x->dtype == dtype || dtype_arithmetic(x->dtype) == dtype)
    return x;
  if (x->kind == SCALAR_CONSTANT)
    return scalar_constant(k, dtype, number_convert(x->value, x->dtype, dtype));
  return scalar_intern(k, (Scalar){.kind = SCALAR_CONVERT, .dtype = dtype, .operands = {x}});
}

static bool fits_dtype(const Scalar *x, DType dtype) {
  return !x || x->dtype == dtype ||
         (x->kind == SCALAR_CONSTANT &&
          number_convert(x->value, x->dtype, dtype).integer == x->value.integer);
}

// An op that only picks a value or changes its sign needs no rounding afterwards.
static DType result_dtype(Op op, const Scalar *x, const Scalar *y) {
  if (op_table[op].typing == TYPING_COMPARE)
    return DTYPE_BOOL;
  DType narrow = y && !dtype_is_low(x->dtype) ? y->dtype : x->dtype;
  bool picks =
      op == OP_WHERE || op == OP_MAXIMUM || op == OP_MINIMUM || op == OP_NEG || op == OP_ABS;
  return picks && fits_dtype(x, narrow) && fits_dtype(y, narrow) ? narrow
                                                                 : dtype_arithmetic(narrow);
}

const Scalar *scalar_apply(Kernel *k, Op op, const Scalar *a, const Scalar *b, const Scalar *c) {
  ENSURE(k->cx, a && (op != OP_WHERE || (b && c)));
  if (op == OP_WHERE && a->kind == SCALAR_CONSTANT)
    return a->value.integer ? b : c;
  Scalar s = {.kind = SCALAR_APPLY, .op = op, .operands = {a, b, c}};
  s.dtype = op == OP_WHERE ? result_dtype(op, b, c) : result_dtype(op, a, b);
  Number values[3] = {0};
  for (int i = 0; i < 3 && s.operands[i]; i++) {
    if (s.operands[i]->kind != SCALAR_CONSTANT)
      return scalar_intern(k, s);
    values[i] = s.operands[i]->value;
  }
  return scalar_constant(k, s.dtype, op_apply(op, dtype_arithmetic(a->dtype), values));
}

const Expr *scalar_as_index(Kernel *k, const Scalar *checked, const Expr *extent) {
  return expr_loaded(k->cx, checked->id, extent, checked->axes);
}

// ---- Dependencies ----

typedef struct {
  const Kernel *k;
  Scalars found;
} Inputs;

static void note_loaded(const Atom *atom, void *data) {
  Inputs *inputs = data;
  if (atom->kind == ATOM_LOADED)
    PUSH(inputs->k->cx, inputs->found, inputs->k->scalars.items[atom->number]);
}

Scalars index_inputs(const Kernel *k, const Expr *index) {
  Inputs inputs = {.k = k};
  if (index && index->has_loads)
    expr_visit(k->cx, index, note_loaded, &inputs, &(Map){0});
  return inputs.found;
}

Scalars scalar_inputs(const Kernel *k, const Scalar *s) {
  Scalars inputs = index_inputs(k, s->index);
  for (int i = 0; i < 3 && s->operands[i]; i++)
    PUSH(k->cx, inputs, s->operands[i]);
  return inputs;
}

Scalars effect_inputs(const Kernel *k, Effect effect) {
  Scalars inputs = index_inputs(k, effect.index);
  PUSH(k->cx, inputs, effect.value);
  return inputs;
}

bool *kernel_reach(const Kernel *k, Scalars roots) {
  bool *is_needed = NEW_ARRAY(k->cx, bool, k->scalars.count);
  FOR_EACH (root, roots)
    is_needed[root->id] = true;
  for (int id = k->scalars.count - 1; id >= 0; id--) {
    if (!is_needed[id] || scalar_is_reduction(k->scalars.items[id]))
      continue;
    Scalars inputs = scalar_inputs(k, k->scalars.items[id]);
    FOR_EACH (input, inputs)
      is_needed[input->id] = true;
  }
  return is_needed;
}

Scalars scalar_parts(const Kernel *k, const Scalar *root) {
  const bool *is_needed = kernel_reach(k, only_scalar(k->cx, root));
  Scalars parts = {0};
  FOR_EACH (s, k->scalars)
    if (is_needed[s->id])
      PUSH(k->cx, parts, s);
  return parts;
}

bool scalar_is_fixed(const Kernel *k, const Scalar *s, const bool *is_constant) {
  Scalars parts = scalar_parts(k, s);
  FOR_EACH (part, parts)
    if ((part->kind == SCALAR_LOAD && !is_constant[part->number]) ||
        (part->index && !part->index->is_static))
      return false;
  return true;
}

int highest_level(const int *levels, Scalars scalars) {
  int level = 0;
  FOR_EACH (s, scalars)
    level = levels[s->id] > level ? levels[s->id] : level;
  return level;
}

const int *kernel_levels(const Kernel *k) {
  int *levels = NEW_ARRAY(k->cx, int, k->scalars.count);
  FOR_EACH (s, k->scalars)
    levels[s->id] = highest_level(levels, scalar_inputs(k, s)) + scalar_is_reduction(s);
  return levels;
}

// ---- Axes ----

Kernel *kernel_copy(const Kernel *k) {
  Kernel *copy = COPY_ARRAY(k->cx, Kernel, k, 1);
  copy->axes.items = COPY_ARRAY(k->cx, Axis, k->axes.items, k->axes.count);
  copy->axes.capacity = k->axes.count;
  return copy;
}

const Expr *kernel_axis(const Kernel *k, int axis) {
  return expr_axis(k->cx, axis, k->axes.items[axis].extent);
}

AxisSet kernel_axes(const Kernel *k, AxisRole role) {
  AxisSet axes = 0;
  for (int axis = 0; axis < k->axes.count; axis++)
    axes |= k->axes.items[axis].role == role ? axis_bit(axis) : 0;
  return axes;
}

const Expr *kernel_volume(const Kernel *k, AxisSet axes) {
  const Expr *volume = expr_int(k->cx, 1);
  FOR_EACH_AXIS (axis, axes)
    volume = expr_mul(k->cx, volume, k->axes.items[axis].extent);
  return volume;
}

const Expr *kernel_flops(const Kernel *k) {
  return expr_scale(k->cx, kernel_volume(k, axes_below(k->axes.count)), 2);
}

const Expr *kernel_position(const Kernel *k, AxisSet axes) {
  const Expr *position = expr_int(k->cx, 0);
  FOR_EACH_AXIS (axis, axes) {
    const Expr *extent = k->axes.items[axis].extent;
    position = expr_add(k->cx, expr_mul(k->cx, position, extent), expr_axis(k->cx, axis, extent));
  }
  return position;
}

bool index_runs_on(const Kernel *k, const Expr *index, int outer, int inner) {
  const Expr *outer_stride = expr_stride(k->cx, index, outer);
  const Expr *inner_stride = expr_stride(k->cx, index, inner);
  return outer_stride && inner_stride &&
         outer_stride == expr_mul(k->cx, inner_stride, k->axes.items[inner].extent);
}

bool index_is_adjacent(const Kernel *k, const Expr *index, int axis) {
  const Expr *stride = expr_stride(k->cx, index, axis);
  return stride && expr_is(stride, 1);
}

const Scalar *kernel_dot(const Kernel *k) {
  FOR_EACH (s, k->scalars)
    if (s->kind == SCALAR_DOT)
      return s;
  return NULL;
}
