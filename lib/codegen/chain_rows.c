// Reads off a kernel's indices which of its axes run over a chain's rows.
#include "codegen/chain.h"

typedef LIST(const Expr *) Indices;

static Indices indices_into(const Member *member, int buffer) {
  const Kernel *k = member->k;
  Indices indices = {0};
  FOR_EACH (s, k->scalars)
    if (s->kind == SCALAR_LOAD && member->buffers.items[s->number] == buffer)
      PUSH(k->cx, indices, s->index);
  FOR_EACH (effect, k->effects)
    if (effect.buffer != NO_STORE && member->buffers.items[effect.buffer] == buffer)
      PUSH(k->cx, indices, effect.index);
  return indices;
}

// A map runs through rows and columns as one axis.
static void part_rows_from_columns(Member *member, const Expr *index, const Expr *width) {
  Kernel *k = member->k;
  for (int axis = 0; k->kind == KERNEL_MAP && axis < k->axes.count; axis++) {
    const Expr *stride = expr_stride(k->cx, index, axis);
    const Expr *inner = stride ? expr_exact_div(k->cx, width, stride) : NULL;
    const Expr *outer = inner ? expr_exact_div(k->cx, k->axes.items[axis].extent, inner) : NULL;
    if (outer && !expr_is(inner, 1) && !expr_is(outer, 1) && k->axes.count < MAX_AXES) {
      member->k = kernel_copy(k);
      kernel_split_axis(member->k, axis, outer, inner);
      return;
    }
  }
}

static int axis_with_stride(const Kernel *k, const Expr *index, AxisSet axes, const Expr *stride) {
  FOR_EACH_AXIS (axis, axes)
    if (expr_stride(k->cx, index, axis) == stride)
      return axis;
  return NO_AXIS;
}

int member_row_axis(const Member *member) {
  return axis_with_stride(member->k, member->row, member->row->axes, expr_int(member->k->cx, 1));
}

const Expr *summed_rows(const Member *member) {
  return kernel_volume(member->k, member->row->axes & kernel_axes(member->k, ROLE_INNER));
}

bool find_row(Member *member, int buffer, const Expr *rows, const Expr *width) {
  Context *cx = member->k->cx;
  Indices indices = indices_into(member, buffer);
  if (!indices.count || member->k->failures.count || member->k->kind > KERNEL_CONTRACTION)
    return false;
  part_rows_from_columns(member, indices.items[0], width);
  const Kernel *k = member->k;
  const Expr *index = indices_into(member, buffer).items[0], *covered = expr_int(cx, 1);
  member->row = expr_int(cx, 0);
  // Only a contraction can sum over rows, and only over those that follow one another.
  bool may_sum = k->kind == KERNEL_CONTRACTION;
  while (covered != rows) {
    int axis =
        axis_with_stride(k, index, index->axes & ~member->row->axes, expr_mul(cx, covered, width));
    if (axis == NO_AXIS)
      return false;
    Axis found = k->axes.items[axis];
    may_sum &= found.role == ROLE_INNER;
    bool is_dropped_column = found.role == ROLE_COLUMN && member->row->axes;
    if ((found.role == ROLE_INNER && !may_sum) || is_dropped_column)
      return false;
    member->row = expr_add(cx, member->row, expr_mul(cx, covered, kernel_axis(k, axis)));
    covered = expr_mul(cx, covered, found.extent);
  }
  if (!member->row->axes)
    return false;
  AxisSet dropped = member->row->axes & ~axis_bit(member_row_axis(member));
  return k->kind != KERNEL_CONTRACTION || kernel_axes(k, ROLE_ROW) & ~dropped;
}

bool stays_in_row(const Member *member, int buffer, const Expr *width) {
  Context *cx = member->k->cx;
  Indices indices = indices_into(member, buffer);
  FOR_EACH (index, indices) {
    const Expr *column = expr_sub(cx, index, expr_mul(cx, width, member->row));
    if (column->axes & member->row->axes || !expr_at_most(cx, expr_int(cx, 0), column) ||
        !expr_at_most(cx, expr_offset(cx, column, 1), width))
      return false;
  }
  return true;
}
