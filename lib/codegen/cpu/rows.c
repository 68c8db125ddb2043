// Every kernel but a contraction. Threads share the outer points. At each of them the kernel makes
// one pass over the inner axes for each level of reductions that depend on one another, keeping
// costly values of the row for the later passes, and then stores what belongs to the point itself.
#include "codegen/cpu/nest.h"
#include "codegen/cpu/streams.h"
#include "codegen/cpu/templates.h"
#include "codegen/cpu/totals.h"

#include <math.h>

enum { WORTH_KEEPING = 8, MAX_KEPT_BYTES = 1 << 19, PREFETCHED_ELEMENTS = 1024 };
enum { LONG_ROW = 256, MIN_SUMMED_ROWS = 8, MAX_SUMMED_ROWS = 128, MAX_DOT_ROWS = 1 << 14 };

typedef struct {
  Scalars reductions;
  LIST(Effect) effects;
  Scalars needs;
  Scalars saves, restores; // Values of the row that it keeps, and that it finds kept.
  int cost;
  Streams prefetches;
} Pass;

typedef struct {
  Vectorization vector;
  bool vector_is_inner;
  AxisSet inner;
  LIST(Pass) passes;
  Pass outer;
  Ref *kept_rows; // By scalar.
  Span own_blocks;
  const Pass *current;
  Totals totals; // Those of the current pass.
} Rows;

// ---- Planning the passes ----

static Pass *pass_at_level(Context *cx, Rows *rows, int level) {
  while (rows->passes.count <= level)
    PUSH(cx, rows->passes, (Pass){0});
  return &rows->passes.items[level];
}

static void add_needs(Context *cx, Pass *pass, Scalars needs) {
  FOR_EACH (s, needs)
    PUSH(cx, pass->needs, s);
}

static void plan_passes(const Kernel *k, Rows *rows) {
  Context *cx = k->cx;
  const int *levels = kernel_levels(k);
  FOR_EACH (s, k->scalars) {
    if (scalar_is_reduction(s)) {
      Pass *pass = pass_at_level(cx, rows, levels[s->id] - 1);
      PUSH(cx, pass->reductions, s);
      add_needs(cx, pass, scalar_inputs(k, s));
    }
  }
  FOR_EACH (effect, k->effects) {
    Scalars inputs = effect_inputs(k, effect);
    bool is_inner = effect_axes(effect) & rows->inner || (k->kind == KERNEL_SCATTER && rows->inner);
    Pass *pass = is_inner ? pass_at_level(cx, rows, highest_level(levels, inputs)) : &rows->outer;
    PUSH(cx, pass->effects, effect);
    add_needs(cx, pass, inputs);
  }
}

// ---- Keeping values of the row ----

typedef struct {
  const Kernel *k;
  Rows *rows;
  int *first_pass; // By scalar: 1 + the pass that first computes it, or 0.
  bool *is_kept;
} Keeper;

static int recomputing_cost(const Keeper *keeper, const Scalar *s, int budget) {
  if (!(s->axes & keeper->rows->inner) || keeper->is_kept[s->id])
    return 0;
  int cost = scalar_cost(s);
  for (int i = 0; i < 3 && s->operands[i] && cost < budget; i++)
    cost += recomputing_cost(keeper, s->operands[i], budget - cost);
  return cost;
}

static bool is_worth_keeping(const Keeper *keeper, const Scalar *s) {
  AxisSet axes = keeper->rows->inner | axis_bit(keeper->rows->vector.axis);
  return dtype_arithmetic(s->dtype) == DTYPE_F32 && !(axes & ~s->axes) &&
         recomputing_cost(keeper, s, WORTH_KEEPING) >= WORTH_KEEPING;
}

static void plan_pass_keeping(Keeper *keeper, int index) {
  const Kernel *k = keeper->k;
  Pass *pass = &keeper->rows->passes.items[index];
  bool *is_needed = NEW_ARRAY(k->cx, bool, k->scalars.count);
  FOR_EACH (s, pass->needs)
    is_needed[s->id] = true;
  for (int id = k->scalars.count - 1; id >= 0; id--) {
    const Scalar *s = k->scalars.items[id];
    if (!is_needed[id] || !(s->axes & keeper->rows->inner))
      continue;
    if (keeper->first_pass[id] && !keeper->is_kept[id] && is_worth_keeping(keeper, s)) {
      keeper->is_kept[id] = true;
      PUSH(k->cx, keeper->rows->passes.items[keeper->first_pass[id] - 1].saves, s);
    }
    if (keeper->is_kept[id]) {
      PUSH(k->cx, pass->restores, s);
      continue;
    }
    pass->cost += scalar_cost(s);
    keeper->first_pass[id] = keeper->first_pass[id] ? keeper->first_pass[id] : index + 1;
    Scalars inputs = scalar_inputs(k, s);
    FOR_EACH (input, inputs)
      is_needed[input->id] = true;
  }
}

static void plan_keeping(Emitter *e, Rows *rows) {
  const Kernel *k = e->k;
  // A short axis is written a whole vector at a time, hence the spare room.
  int lanes = rows->vector.lanes;
  const Expr *elements = kernel_volume(k, rows->inner);
  elements = rows->vector_is_inner ? expr_offset(e->cx, elements, lanes)
                                   : expr_scale(e->cx, elements, lanes);
  const Expr *bytes = expr_scale(e->cx, elements, sizeof(float));
  Keeper keeper = {k, rows, NEW_ARRAY(e->cx, int, k->scalars.count),
                   NEW_ARRAY(e->cx, bool, k->scalars.count)};
  for (int i = 0; i < rows->passes.count && bytes->estimate <= MAX_KEPT_BYTES; i++)
    plan_pass_keeping(&keeper, i);
  rows->kept_rows = NEW_ARRAY(e->cx, Ref, k->scalars.count);
  FOR_EACH (s, k->scalars)
    if (keeper.is_kept[s->id])
      rows->kept_rows[s->id] = emit_scratch(e, bytes);
}

static Ref kept_address(Emitter *e, const Rows *rows, const Scalar *s) {
  int axis = rows->vector.axis;
  Ref position = emit_index(e, kernel_position(e->k, rows->inner & ~axis_bit(axis)));
  if (rows->vector_is_inner)
    position = plus(e, times(e, position, emit_index(e, e->k->axes.items[axis].extent)),
                    e->scope.axes[axis]);
  else
    position = times(e, position, count(e, rows->vector.lanes));
  return offset_by(e, rows->kept_rows[s->id], e->m->f32, position);
}

// Spreads the streams over the passes, by how much arithmetic each has to hide them behind.
static void plan_prefetches(const Kernel *k, Rows *rows) {
  if (rows->passes.count < 2 || !rows->vector_is_inner || !kernel_axes(k, ROLE_PARALLEL))
    return;
  Pass *passes = rows->passes.items;
  int *bytes = NEW_ARRAY(k->cx, int, rows->passes.count);
  Streams streams = find_streams(k, rows->vector.axis);
  FOR_EACH (stream, streams) {
    int best = 0, size = dtype_bytes(stream.dtype);
    for (int i = 1; i < rows->passes.count; i++)
      if (passes[i].cost * (bytes[best] + size) > passes[best].cost * (bytes[i] + size))
        best = i;
    bytes[best] += size;
    PUSH(k->cx, passes[best].prefetches, stream);
  }
}

// ---- Emitting the passes ----

static void emit_inner_point(Emitter *e, void *data) {
  const Rows *rows = data;
  const Pass *pass = rows->current;
  int lanes = rows->vector.lanes;
  prefetch_next_row(e, pass->prefetches, last_axis(kernel_axes(e->k, ROLE_PARALLEL)));
  FOR_EACH (s, pass->restores)
    e->scope.scalars[s->id] = load_plain(e, with_lanes(e->m->f32, lanes), kept_address(e, rows, s));
  FOR_EACH (s, pass->saves)
    store_plain(e, splat(e, emit_scalar(e, s), lanes), kept_address(e, rows, s));
  add_to_totals(e, &rows->totals);
  FOR_EACH (effect, pass->effects)
    emit_effect(e, effect);
}

static void emit_pass(Emitter *e, Rows *rows, const Pass *pass) {
  rows->current = pass;
  rows->totals = start_totals(e, pass->reductions, rows->vector);
  int vector = rows->vector_is_inner ? rows->vector.axis : NO_AXIS;
  bool is_long = vector != NO_AXIS && e->k->axes.items[vector].extent->estimate >= LONG_ROW;
  emit_nest(e, &(Nest){.whole = rows->inner & ~axis_bit(vector),
                       .vector = vector,
                       .lanes = rows->vector.lanes,
                       .needs = pass->needs,
                       .peels_last = is_long && pass->reductions.count,
                       .body = emit_inner_point,
                       .data = rows});
  finish_totals(e, &rows->totals);
}

static void emit_outer_point(Emitter *e, void *data) {
  Rows *rows = data;
  for (int i = 0; i < rows->passes.count; i++)
    emit_pass(e, rows, &rows->passes.items[i]);
  FOR_EACH (effect, rows->outer.effects)
    emit_effect(e, effect);
}

// ---- Sums down long rows ----
//
// Lanes run along the rows, and a few rows are summed. Taking one vector through all of them would
// read from many places at once, so the rows are read in order and the totals wait in memory.

static bool sums_long_rows(const Kernel *k, const Rows *rows) {
  if (k->kind != KERNEL_REDUCE || rows->passes.count != 1 || rows->vector_is_inner ||
      rows->vector.axis == NO_AXIS)
    return false;
  // A plain sum of many rows needs a more accurate total, but a matmul's is always f32.
  bool are_dots = true;
  FOR_EACH (s, rows->passes.items[0].reductions) {
    if (s->op != OP_ADD || s->dtype != DTYPE_F32)
      return false;
    are_dots &= s->kind == SCALAR_DOT;
  }
  const Expr *terms = kernel_volume(k, rows->inner);
  return terms->is_static && terms->estimate >= MIN_SUMMED_ROWS &&
         terms->estimate <= (are_dots ? MAX_DOT_ROWS : MAX_SUMMED_ROWS) &&
         k->axes.items[rows->vector.axis].extent->estimate >= LONG_ROW;
}

static Ref total_address(Emitter *e, const Rows *rows, const Scalar *sum) {
  return offset_by(e, rows->kept_rows[sum->id], e->m->f32, e->scope.slot);
}

static Ref load_total(Emitter *e, const Rows *rows, const Scalar *sum) {
  return load_plain(e, with_lanes(e->m->f32, rows->vector.lanes), total_address(e, rows, sum));
}

static void clear_totals_point(Emitter *e, void *data) {
  const Rows *rows = data;
  FOR_EACH (sum, rows->current->reductions)
    store_plain(e, LLVMConstNull(with_lanes(e->m->f32, rows->vector.lanes)),
                total_address(e, rows, sum));
}

static void add_row_point(Emitter *e, void *data) {
  const Rows *rows = data;
  FOR_EACH (sum, rows->current->reductions) {
    Ref term = emit_scalar(e, sum->operands[0]), total = load_total(e, rows, sum);
    total = sum->operands[1]
                ? emit_builtin(e, "llvm.fma", term, emit_scalar(e, sum->operands[1]), total)
                : emit_binary(e, LLVMFAdd, total, term);
    store_plain(e, total, total_address(e, rows, sum));
  }
  FOR_EACH (effect, rows->current->effects)
    emit_effect(e, effect);
}

static void finish_totals_point(Emitter *e, void *data) {
  const Rows *rows = data;
  FOR_EACH (sum, rows->current->reductions)
    e->scope.scalars[sum->id] = load_total(e, rows, sum);
  FOR_EACH (effect, rows->outer.effects)
    emit_effect(e, effect);
}

static void emit_row_sums(Emitter *e, void *data) {
  Rows *rows = data;
  Nest nest = {.vector = rows->vector.axis,
               .lanes = rows->vector.lanes,
               .blocks = rows->own_blocks,
               .body = clear_totals_point,
               .data = rows};
  emit_nest(e, &nest);
  Nest summing = nest;
  summing.whole = rows->inner;
  summing.needs = rows->current->needs;
  summing.body = add_row_point;
  emit_nest(e, &summing);
  nest.body = finish_totals_point;
  emit_nest(e, &nest);
}

// Takes the vector axis out of the nest, for each of its points to loop over.
static void sum_rows_in_order(Emitter *e, Rows *rows, Nest *nest) {
  const Expr *length = expr_offset(e->cx, e->k->axes.items[nest->vector].extent, nest->lanes);
  rows->current = &rows->passes.items[0];
  FOR_EACH (sum, rows->current->reductions)
    rows->kept_rows[sum->id] = emit_scratch(e, expr_scale(e->cx, length, sizeof(float)));
  rows->own_blocks = nest->blocks;
  nest->vector = NO_AXIS;
  nest->body = emit_row_sums;
}

// ---- The kernel ----

// Threads share the outer axes, or the blocks of the vector axis if that divides more evenly.
static void share_work(Emitter *e, Nest *nest) {
  Ref zero = count(e, 0), positions = emit_index(e, kernel_volume(e->k, nest->shared));
  nest->positions = share_of(e, positions, e->part, e->parts);
  if (nest->vector == NO_AXIS)
    return;
  Ref blocks =
      emit_index(e, expr_ceil_div(e->cx, e->k->axes.items[nest->vector].extent, nest->lanes));
  Span own_blocks = share_of(e, blocks, e->part, e->parts);
  Ref by_blocks = is_less(e, positions, least(e, blocks, times(e, e->parts, count(e, 8))));
  nest->positions = (Span){emit_select(e, by_blocks, zero, nest->positions.first),
                           emit_select(e, by_blocks, positions, nest->positions.end)};
  nest->blocks = (Span){emit_select(e, by_blocks, own_blocks.first, zero),
                        emit_select(e, by_blocks, own_blocks.end, blocks)};
}

CpuKernel emit_rows(CpuModule *m, const Kernel *k, int buffer_count) {
  Emitter emitter = begin_kernel(m, k, buffer_count, kernel_kind_name(k->kind)), *e = &emitter;
  Rows rows = {.vector = choose_vectorization(e), .inner = kernel_axes(k, ROLE_INNER)};
  rows.vector_is_inner = rows.inner & axis_bit(rows.vector.axis);
  plan_passes(k, &rows);
  plan_keeping(e, &rows);
  plan_prefetches(k, &rows);

  int vector = rows.vector_is_inner ? NO_AXIS : rows.vector.axis;
  Nest nest = {.shared = kernel_axes(k, ROLE_PARALLEL) & ~axis_bit(vector),
               .vector = vector,
               .lanes = rows.vector.lanes,
               .needs = rows.inner ? (Scalars){0} : rows.outer.needs,
               .may_transpose = !rows.inner,
               .body = emit_outer_point,
               .data = &rows};
  share_work(e, &nest);
  if (sums_long_rows(k, &rows))
    sum_rows_in_order(e, &rows, &nest);
  // The hardware's own prefetching stops at the end of each page.
  if (rows.passes.count < 2 && rows.vector.axis != NO_AXIS &&
      find_streams(k, rows.vector.axis).count)
    e->prefetch_distance = PREFETCHED_ELEMENTS;
  emit_nest(e, &nest);

  enum { FRACTION = 16 };
  const Expr *points = kernel_volume(k, axes_below(k->axes.count));
  e->info->work = expr_scale(e->cx, expr_ceil_div(e->cx, points, FRACTION),
                             (int64_t)ceil(rows.vector.cycles * FRACTION));
  return (CpuKernel){.main = end_kernel(e)};
}
