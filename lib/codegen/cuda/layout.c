#include "codegen/cuda/layout.h"

#include <math.h>

enum { NARROW_VECTOR = 4, MAX_SLOT_REGISTERS = 96, MAX_SLOT_INSTRUCTIONS = 2000 };

// ---- Laying out ----

static Task *start_layout(const Task *t, Layout layout, const Expr *vectors, const Expr **axes) {
  Task *laid = task_create(t->k, t->k->kind);
  for (int axis = 0; axis < LAID_OUT_AXES; axis++) {
    AxisSet group = layout.groups[axis == AXIS_LANE ? layout.vector_axis : axis];
    const Expr *extent = axis == layout.vector_axis ? vectors : kernel_volume(t->k, group);
    if (axis == AXIS_LANE || (axis == AXIS_TILE && layout.peels))
      extent = expr_int(t->k->cx, axis == AXIS_LANE ? layout.lanes : LARGEST_BLOCK);
    axes[axis] =
        kernel_add_axis(laid->k, extent, group & inner_axes(t) ? ROLE_INNER : ROLE_PARALLEL);
  }
  if (layout.lanes > 1)
    axes[layout.vector_axis] = expr_add(
        t->k->cx, expr_scale(t->k->cx, axes[layout.vector_axis], layout.lanes), axes[AXIS_LANE]);
  return laid;
}

// The points that follow `start` along the vector axis.
static Task *lay_out_from(const Task *t, Layout layout, const Expr *start, const Expr *vectors) {
  const Expr *axes[LAID_OUT_AXES];
  Substitution *sub = substitution_create(t, start_layout(t, layout, vectors, axes));
  axes[layout.vector_axis] = expr_add(t->k->cx, axes[layout.vector_axis], start);
  for (int axis = 0; axis < LAID_OUT_AXES; axis++)
    substitute_position(sub, layout.groups[axis], axes[axis]);
  sub->lanes = layout.lanes;
  substitute_work(sub);
  return sub->to;
}

// Where the row starts in the first buffer that it runs straight through, or else 0.
static const Expr *row_start(const Task *t) {
  Context *cx = t->k->cx;
  const Expr *position = kernel_position(t->k, inner_axes(t));
  FOR_EACH (s, t->k->scalars) {
    const Expr *start = s->kind == SCALAR_LOAD ? expr_sub(cx, s->index, position) : NULL;
    if (start && !(start->axes & inner_axes(t)))
      return start;
  }
  return expr_int(cx, 0);
}

static void seed_reductions(Substitution *body, Substitution *edge, const Scalar *is_on_edge) {
  Kernel *k = body->to->k;
  FOR_EACH (s, body->from->k->scalars) {
    if (!scalar_is_reduction(s))
      continue;
    const Scalar *total = edge->scalars[s->id] = substitute_scalar(body, s);
    const Scalar *x = substitute_scalar(edge, s->operands[0]);
    if (s->operands[1])
      x = scalar_apply(k, OP_MUL, x, substitute_scalar(edge, s->operands[1]), NULL);
    x = scalar_apply(k, OP_WHERE, is_on_edge, x,
                     scalar_constant(k, s->dtype, op_identity(s->op, s->dtype)));
    *map_slot(k->cx, &body->to->seeds, &total->id, sizeof total->id) = (void *)x;
  }
}

static Task *lay_out_peeled(const Task *t, Layout layout, const Expr *vectors) {
  Context *cx = t->k->cx;
  const Expr *axes[LAID_OUT_AXES], *zero = expr_int(cx, 0), *lanes = expr_int(cx, layout.lanes);
  Task *laid = start_layout(t, layout, vectors, axes);
  Substitution *body = substitution_create(t, laid), *edge = substitution_create(t, laid);
  substitute_position(body, outer_axes(t), axes[AXIS_I]);
  substitute_position(edge, outer_axes(t), axes[AXIS_I]);
  const Expr *start = substitute_index(body, row_start(t));
  const Expr *length =
      t->length ? substitute_index(body, t->length->index) : kernel_volume(t->k, inner_axes(t));
  const Expr *head =
      expr_sub(cx, expr_mul(cx, expr_ceil_div(cx, start, layout.lanes), lanes), start);
  const Expr *middle =
      expr_mul(cx, expr_div(cx, expr_max(cx, expr_sub(cx, length, head), zero), lanes), lanes);
  substitute_position(body, inner_axes(t), expr_add(cx, head, axes[AXIS_J]));
  laid->length = scalar_index(laid->k, middle);

  Kernel *k = laid->k;
  const Scalar *early = scalar_index(k, axes[AXIS_TILE]);
  const Scalar *late = scalar_index(k, expr_add(cx, axes[AXIS_TILE], middle));
  const Scalar *point = scalar_apply(
      k, OP_WHERE, scalar_apply(k, OP_LT, early, scalar_index(k, head), NULL), early, late);
  const Scalar *is_on_edge = scalar_apply(k, OP_LT, point, scalar_index(k, length), NULL);
  point = scalar_apply(k, OP_WHERE, is_on_edge, point, scalar_index(k, zero));
  substitute_position(edge, inner_axes(t),
                      scalar_as_index(k, point, kernel_volume(t->k, inner_axes(t))));

  seed_reductions(body, edge, is_on_edge);
  substitute_outputs(body, t->outputs);
  FOR_EACH (output, t->outputs) {
    if (!(output_axes(output) & inner_axes(t)))
      continue;
    substitute_outputs(edge, (Outputs){&output, 1, 1});
    const Scalar **guard = &laid->outputs.items[laid->outputs.count - 1].guard;
    *guard = *guard ? scalar_apply(k, OP_BITWISE_AND, *guard, is_on_edge, NULL) : is_on_edge;
  }
  return laid;
}

static const Expr *count_vectors(const Task *t, Layout layout) {
  return expr_div(t->k->cx, kernel_volume(t->k, layout.groups[layout.vector_axis]),
                  expr_int(t->k->cx, layout.lanes));
}

Task *lay_out(const Task *t, Layout layout) {
  const Expr *vectors = count_vectors(t, layout);
  return layout.peels ? lay_out_peeled(t, layout, vectors)
                      : lay_out_from(t, layout, expr_int(t->k->cx, 0), vectors);
}

Task *lay_out_tail(const Task *t, Layout layout) {
  const Expr *start = expr_scale(t->k->cx, count_vectors(t, layout), layout.lanes);
  layout.lanes = 1;
  return lay_out_from(t, layout, start, expr_sub(t->k->cx, count_vectors(t, layout), start));
}

// ---- Accesses ----

const Expr *first_lane(const Kernel *k, const Expr *index) {
  return expr_sub(k->cx, index, kernel_axis(k, AXIS_LANE));
}

bool is_vector_access(const Kernel *k, const Expr *index, const Scalar *guard) {
  AxisSet lane = axis_bit(AXIS_LANE);
  if (!(index->axes & lane) || (guard && guard->axes & lane))
    return false;
  const Expr *first = first_lane(k, index);
  return !(first->axes & lane) && expr_exact_div(k->cx, first, k->axes.items[AXIS_LANE].extent);
}

typedef struct {
  Context *cx;
  int axis, coordinate;
} Probe;

static const Expr *probe_atom(const Atom *leaf, void *data) {
  enum { ANYWHERE = 1000 };
  const Probe *probe = data;
  if (leaf->kind == ATOM_SYMBOL)
    return NULL;
  int value = leaf->axes & axis_bit(probe->axis) ? probe->coordinate : 0;
  return expr_int(probe->cx, leaf->kind == ATOM_LOADED ? ANYWHERE * value : value);
}

double first_step(Context *cx, const Expr *index, int axis) {
  if (!(index->axes & axis_bit(axis)))
    return 0;
  const Expr *before = expr_rewrite(cx, index, probe_atom, &(Probe){cx, axis, 0}, &(Map){0});
  const Expr *after = expr_rewrite(cx, index, probe_atom, &(Probe){cx, axis, 1}, &(Map){0});
  return fabs(after->estimate - before->estimate);
}

typedef struct {
  const Expr *index;
  const Scalar *guard;
  DType dtype;
  bool is_store;
} Visit;

typedef LIST(Visit) Visits;

static Visits global_visits(const Task *t) {
  Visits visits = {0};
  FOR_EACH (s, t->k->scalars)
    if (s->kind == SCALAR_LOAD && s->number >= 0)
      PUSH(t->k->cx, visits, (Visit){s->index, s->operands[0], s->dtype, false});
  FOR_EACH (output, t->outputs)
    if (output.effect.buffer >= 0)
      PUSH(t->k->cx, visits, (Visit){output.effect.index, output.guard, output.effect.dtype, true});
  return visits;
}

int count_instructions(const Scalar *s) {
  if (s->kind != SCALAR_APPLY || !(op_table[s->op].traits & COSTLY))
    return s->kind != SCALAR_CONSTANT;
  bool is_quick = s->op == OP_DIV || s->op == OP_SQRT || s->op == OP_EXP || s->op == OP_NDTR;
  return (is_quick ? 10 : 40) * (dtype_bytes(s->dtype) == 8 ? 4 : 1);
}

static void add_visit(Traffic *traffic, const Kernel *k, Visit visit, int lanes) {
  int bytes = dtype_bytes(visit.dtype);
  if (!visit.is_store) {
    traffic->loaded_bytes += lanes * bytes;
    // What all rows share, such as a norm's weights, comes from the cache and is soon done with.
    bool is_shared = k->axes.items[AXIS_J].role == ROLE_INNER &&
                     !(visit.index->axes & axis_bit(AXIS_I)) &&
                     !expr_is(k->axes.items[AXIS_I].extent, 1);
    traffic->registers += (lanes * (bytes == 8 ? 2 : 1) + is_shared) / (1 + is_shared);
  }
  if (is_vector_access(k, visit.index, visit.guard)) {
    traffic->vectors++;
    traffic->narrowest = least_of(traffic->narrowest, bytes);
    traffic->widest = greatest_of(traffic->widest, bytes);
    traffic->widest_load = greatest_of(traffic->widest_load, visit.is_store ? 0 : bytes);
  } else if (lanes > 1) {
    traffic->scattered += first_step(k->cx, visit.index, AXIS_LANE) > 0;
    traffic->splits_a_store |= visit.is_store;
  }
}

Traffic measure_traffic(const Task *laid_out) {
  const Kernel *k = laid_out->k;
  int lanes = (int)expr_constant_term(k->axes.items[AXIS_LANE].extent);
  AxisSet busiest = inner_axes(laid_out) ? inner_axes(laid_out) : outer_axes(laid_out);
  Traffic traffic = {.narrowest = VECTOR_BYTES, .widest = 1};
  Visits visits = global_visits(laid_out);
  FOR_EACH (visit, visits) {
    AxisSet axes = visit.index->axes | (visit.guard ? visit.guard->axes : 0);
    if (axes & busiest)
      add_visit(&traffic, k, visit, axes & axis_bit(AXIS_LANE) ? lanes : 1);
  }
  FOR_EACH (s, k->scalars)
    if (s->axes & busiest)
      traffic.instructions += count_instructions(s) * (s->axes & axis_bit(AXIS_LANE) ? lanes : 1);
  return traffic;
}

// ---- Choices ----

// The registers of a thread's totals count too, where each lane has its own.
static bool try_lanes(const Task *t, Layout layout, Traffic *out_traffic) {
  Context *cx = t->k->cx;
  AxisSet group = layout.groups[layout.vector_axis];
  const Expr *volume = kernel_volume(t->k, group);
  bool is_whole = expr_exact_div(cx, volume, expr_int(cx, layout.lanes)) &&
                  !(t->length && group & inner_axes(t) && t->length_unit % layout.lanes);
  if (!is_whole && !layout.peels && !(layout.allows_tail && volume->estimate >= layout.lanes))
    return false;
  const Task *laid = lay_out(t, layout);
  Traffic traffic = *out_traffic = measure_traffic(laid);
  FOR_EACH (s, laid->k->scalars)
    if ((scalar_is_reduction(s) || s->kind == SCALAR_PREFIX) && s->axes & axis_bit(AXIS_LANE))
      traffic.registers += 2 * layout.lanes;
  return traffic.vectors && 2 * traffic.scattered <= traffic.vectors && !traffic.splits_a_store &&
         traffic.registers <= MAX_SLOT_REGISTERS && traffic.instructions <= MAX_SLOT_INSTRUCTIONS &&
         !(laid->length && laid->length->axes & axis_bit(AXIS_LANE));
}

int choose_lanes(const Task *t, Layout layout) {
  Traffic narrow, wide;
  layout.lanes = NARROW_VECTOR;
  if (!try_lanes(t, layout, &narrow))
    return 1;
  ENSURE(t->k->cx, narrow.narrowest > 0 && narrow.widest > 0);
  // The narrowest type should fill a vector, but a thread's share of a wider one is kept short.
  int longest =
      narrow.narrowest == 1 ? VECTOR_BYTES * (narrow.widest == 4 ? 2 : 1) : 2 * VECTOR_BYTES;
  int lanes = least_of(VECTOR_BYTES / narrow.narrowest, longest / narrow.widest);
  if (narrow.widest_load) // Some load must fill one, even if there is only a mask to read.
    lanes = greatest_of(lanes, VECTOR_BYTES / narrow.widest_load);
  for (layout.lanes = lanes; layout.lanes > NARROW_VECTOR; layout.lanes /= 2)
    if (try_lanes(t, layout, &wide) && wide.vectors == narrow.vectors)
      return layout.lanes;
  return NARROW_VECTOR;
}

// Memory comes in sectors, so beyond a few elements a longer stride wastes no more.
static double cost_along(const Task *t, Visits visits, int axis) {
  enum { SECTOR = 8 };
  double cost = 0, inner_points = fmax(kernel_volume(t->k, inner_axes(t))->estimate, 1);
  FOR_EACH (visit, visits)
    cost += fmin(fmax(first_step(t->k->cx, visit.index, axis), 1), SECTOR) *
            (visit.index->axes & inner_axes(t) ? inner_points : 1);
  return cost;
}

Task *orient(const Task *t, bool *out_is_inner) {
  AxisSet outer = outer_axes(t), inner = inner_axes(t);
  bool keeps_order = t->k->kind != KERNEL_REDUCE;
  AxisSet choices[] = {outer, keeps_order ? axis_bit(last_axis(inner)) : inner};
  Visits visits = global_visits(t);
  int best = -1;
  double least = INFINITY;
  for (int i = 0; i < (t->k->kind == KERNEL_SCATTER ? 1 : 2); i++) {
    for (int axis = last_axis(choices[i]); axis >= 0; axis--) {
      double cost = choices[i] & axis_bit(axis) ? cost_along(t, visits, axis) : INFINITY;
      best = cost < least ? axis : best;
      least = fmin(cost, least);
    }
  }
  *out_is_inner = inner & axis_bit(best);
  Task *oriented = task_create(t->k, t->k->kind);
  Substitution *sub = substitution_create(t, oriented);
  substitute_alike(sub, outer & ~axis_bit(best), ROLE_PARALLEL);
  substitute_alike(sub, outer & axis_bit(best), ROLE_PARALLEL);
  substitute_alike(sub, inner & ~axis_bit(best), ROLE_INNER);
  substitute_alike(sub, inner & axis_bit(best), ROLE_INNER);
  substitute_work(sub);
  return oriented;
}
