// Chooses the axis that lanes run along, by a rough count of cycles.
#include "codegen/cpu/nest.h"
#include "codegen/cpu/templates.h"

#include <math.h>

// Cycles for each element, and for summing a vector's lanes.
static const double transposed_cost = 0.3, strided_cost = 1.5, irregular_cost = 3;
static const double horizontal_cost = 12, instructions_per_cycle = 2;

int scalar_cost(const Scalar *s) {
  if (s->kind == SCALAR_CONSTANT)
    return 0;
  if (s->kind == SCALAR_APPLY && op_table[s->op].traits & COSTLY)
    return 20;
  return s->kind == SCALAR_CONVERT && s->dtype == DTYPE_BF16 ? 5 : 1;
}

static double access_cost(const Emitter *e, const Expr *index, int axis) {
  const Expr *stride = expr_stride(e->cx, index, axis);
  if (!stride)
    return irregular_cost;
  return expr_is(stride, 0) || expr_is(stride, 1) ? 0 : strided_cost;
}

// How often something that depends on `axes` runs, for each point of the whole domain.
static double frequency(const Kernel *k, AxisSet axes) {
  AxisSet inner = kernel_axes(k, ROLE_INNER);
  return axes & inner ? 1 : 1 / fmax(kernel_volume(k, inner)->estimate, 1);
}

static bool wastes_little(Context *cx, const Expr *extent, int lanes) {
  double size = extent->estimate;
  return expr_exact_div(cx, extent, expr_int(cx, lanes)) ||
         (size >= (extent->is_static ? lanes : 8 * lanes) &&
          ceil(size / lanes) * lanes <= size * 1.15);
}

static Vectorization try_axis(const Emitter *e, int axis) {
  const Kernel *k = e->k;
  AxisSet inner = kernel_axes(k, ROLE_INNER);
  const Expr *extent = k->axes.items[axis].extent;
  int width = e->m->width, lanes = fitting_lanes(extent, width);
  int other = inner ? NO_AXIS : last_axis(axes_below(k->axes.count) & ~axis_bit(axis));

  double instructions = 2, cycles = 0;
  bool is_regular = true, is_costly = false;
  FOR_EACH (s, k->scalars) {
    instructions += scalar_cost(s) * frequency(k, s->axes);
    is_costly |=
        s->kind == SCALAR_APPLY && op_table[s->op].traits & COSTLY && s->axes & axis_bit(axis);
    if (s->kind == SCALAR_LOAD) {
      double cost =
          can_transpose(e, s, axis, other) ? transposed_cost : access_cost(e, s->index, axis);
      cycles += cost * frequency(k, s->axes);
      is_regular &= cost < strided_cost;
    }
    if (scalar_is_reduction(s) && inner & axis_bit(axis))
      cycles += horizontal_cost * frequency(k, 0);
  }
  FOR_EACH (effect, k->effects) {
    double cost = effect.index ? access_cost(e, effect.index, axis) : 0;
    cycles += cost * frequency(k, effect.index ? effect.index->axes : 0);
    is_regular &= cost == 0;
  }
  double size = fmax(extent->estimate, 1);
  cycles += instructions / instructions_per_cycle * ceil(size / lanes) / size;

  // Two registers at a time hide latencies and fill a whole one with 16-bit results. A polynomial
  // has more latency to hide, which is worth some spills on AVX2.
  int registers = is_costly ? 4 : 2;
  int most = is_regular && lanes == width ? registers * width : lanes;
  while (lanes < most && wastes_little(e->cx, extent, 2 * lanes))
    lanes *= 2;
  return (Vectorization){axis, lanes, cycles};
}

Vectorization choose_vectorization(const Emitter *e) {
  const Kernel *k = e->k;
  Vectorization best = {NO_AXIS, 1, 0};
  FOR_EACH (s, k->scalars)
    best.cycles += scalar_cost(s) / instructions_per_cycle;
  bool inner_is_ordered = k->kind == KERNEL_SCATTER || k->kind == KERNEL_PREFIX;
  for (int axis = 0; axis < k->axes.count; axis++) {
    if (inner_is_ordered && k->axes.items[axis].role == ROLE_INNER)
      continue;
    Vectorization tried = try_axis(e, axis);
    if (tried.lanes > 1 && (best.axis == NO_AXIS || tried.cycles <= best.cycles))
      best = tried;
  }
  return best;
}
