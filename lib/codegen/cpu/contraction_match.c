// Finds the reductions that run faster in a contraction's tiles.
#include "codegen/cpu/contraction.h"
#include "codegen/cpu/templates.h"

enum { MIN_COLUMNS = 8, MIN_VECTOR_PRODUCT = 1 << 12 };

// Whether the kernel is one dot product and a map over its results.
static bool has_lone_dot(const Kernel *k) {
  const Scalar *dot = kernel_dot(k);
  if (k->kind != KERNEL_REDUCE || !dot || dot->dtype != DTYPE_F32 || k->overwrites_loads)
    return false;
  FOR_EACH (s, k->scalars)
    if (scalar_is_reduction(s) && s != dot)
      return false;
  FOR_EACH (effect, k->effects)
    if (effect_axes(effect) & kernel_axes(k, ROLE_INNER))
      return false;
  return true;
}

static Kernel *with_column(const Kernel *k, int column) {
  Kernel *copy = kernel_copy(k);
  copy->kind = KERNEL_CONTRACTION;
  FOR_EACH_AXIS (axis, kernel_axes(k, ROLE_PARALLEL) & ~kernel_dot(k)->operands[1]->axes)
    copy->axes.items[axis].role = ROLE_ROW;
  copy->axes.items[column].role = ROLE_COLUMN;
  return copy;
}

// A depthwise convolution or its weight's gradient, with the channels as columns.
static const Kernel *match_lanewise(const Kernel *k) {
  const Scalar *left = kernel_dot(k)->operands[0], *right = kernel_dot(k)->operands[1];
  FOR_EACH_AXIS (axis, kernel_axes(k, ROLE_PARALLEL) & left->axes & right->axes) {
    if (k->axes.items[axis].extent->estimate < MIN_COLUMNS || !runs_along(k, left, axis))
      continue;
    const Kernel *matched = with_column(k, axis);
    int depth_axes = count_axes(kernel_axes(k, ROLE_INNER));
    return depth_axes <= MAX_DEPTH_LOOPS && find_windows(matched).count ? matched : NULL;
  }
  return NULL;
}

// One row times constants, which once packed stream through in order, however they lay before.
static const Kernel *match_single_row(const Kernel *k, const bool *is_constant) {
  const Scalar *left = kernel_dot(k)->operands[0], *right = kernel_dot(k)->operands[1];
  AxisSet outer = kernel_axes(k, ROLE_PARALLEL);
  int column = last_axis(outer & right->axes & ~left->axes);
  if (column == NO_AXIS || outer & ~right->axes || k->axes.items[column].extent->estimate < PANEL ||
      kernel_volume(k, right->axes)->estimate < MIN_VECTOR_PRODUCT)
    return NULL;
  const Kernel *matched = with_column(k, column);
  return has_fixed_right(matched, is_constant) ? matched : NULL;
}

const Kernel *prefer_contraction(const Kernel *k, const bool *is_constant) {
  if (!has_lone_dot(k))
    return k;
  const Kernel *matched = match_lanewise(k);
  matched = matched ? matched : match_single_row(k, is_constant);
  return matched ? matched : k;
}
