#include "codegen/cpu/nest.h"

typedef struct {
  const Nest *nest;
  const bool *is_needed; // By scalar.
  bool is_masked;        // The version for an axis that is too short.
  Scalars transposed;
} Walk;

static Ref extent_of(Emitter *e, int axis) { return emit_index(e, e->k->axes.items[axis].extent); }

static void bind_axis(Emitter *e, int axis, Ref value) {
  e->scope.axes[axis] = value;
  e->scope.bound |= axis_bit(axis);
}

Span share_of(Emitter *e, Ref total, Ref part, Ref parts) {
  return (Span){over(e, times(e, total, part), parts),
                over(e, times(e, total, plus(e, part, count(e, 1))), parts)};
}

void bind_position(Emitter *e, AxisSet axes, Ref position) {
  while (axes) {
    int axis = last_axis(axes);
    axes &= ~axis_bit(axis);
    Ref above = axes ? over(e, position, extent_of(e, axis)) : count(e, 0);
    bind_axis(e, axis, minus(e, position, times(e, above, extent_of(e, axis))));
    position = above;
  }
}

int fitting_lanes(const Expr *extent, int most) {
  while (most > 1 && expr_is_constant(extent) && expr_constant_term(extent) < most)
    most /= 2;
  return most;
}

// The body provides a dot's value, even if that is the same on every row.
static void hoist_invariants(Emitter *e, const Walk *walk) {
  FOR_EACH (s, e->k->scalars) {
    if (!walk->is_needed[s->id] || s->axes & ~e->scope.bound || scalar_is_reduction(s))
      continue;
    Scalars inputs = scalar_inputs(e->k, s);
    bool is_ready = true;
    FOR_EACH (input, inputs)
      is_ready &= e->scope.scalars[input->id] != NULL;
    if (is_ready)
      emit_scalar(e, s);
  }
}

// ---- The vector axis ----

static bool is_ragged(Emitter *e, const Nest *nest) {
  return !expr_exact_div(e->cx, e->k->axes.items[nest->vector].extent,
                         expr_int(e->cx, nest->lanes));
}

static Span slots_of(Emitter *e, const Nest *nest) {
  Ref lanes = count(e, nest->lanes), extent = extent_of(e, nest->vector);
  if (!nest->blocks.first)
    return (Span){count(e, 0), extent};
  return (Span){times(e, nest->blocks.first, lanes),
                least(e, times(e, nest->blocks.end, lanes), extent)};
}

static Loop begin_slots(Emitter *e, const Walk *walk, Span slots, bool may_move_back) {
  const Nest *nest = walk->nest;
  Ref lanes = count(e, nest->lanes), extent = extent_of(e, nest->vector);
  Loop loop = begin_loop(e, slots.first, slots.end, lanes);

  Scope *scope = &e->scope;
  scope->vector = nest->vector;
  scope->lanes = nest->lanes;
  scope->slot = loop.index;
  Ref first = loop.index, numbers = lane_numbers(e->m->i32, nest->lanes);
  // Both versions move the last block back, so that they put each point in the same slot.
  if (may_move_back) {
    Ref last = minus(e, extent, lanes);
    first = least(e, first, walk->is_masked ? greatest(e, last, count(e, 0)) : last);
    Ref repeated = emit_cast(e, LLVMTrunc, minus(e, loop.index, first), e->m->i32);
    scope->fresh = compare_integers(e, LLVMIntSGE, numbers, repeated);
  }
  if (walk->is_masked) {
    Ref left = least(e, minus(e, extent, first), lanes);
    scope->mask = is_less(e, numbers, emit_cast(e, LLVMTrunc, left, e->m->i32));
    scope->fresh = emit_and(e, scope->fresh, scope->mask);
  }
  bind_axis(e, nest->vector, first);
  return loop;
}

static Loop begin_blocks(Emitter *e, const Walk *walk) {
  return begin_slots(e, walk, slots_of(e, walk->nest), is_ragged(e, walk->nest));
}

static void emit_slots(Emitter *e, const Walk *walk, Span slots, bool may_move_back) {
  Scope outer = enter_scope(e);
  Loop blocks = begin_slots(e, walk, slots, may_move_back);
  walk->nest->body(e, walk->nest->data);
  end_loop(e, blocks);
  e->scope = outer;
}

static void emit_blocks(Emitter *e, const Walk *walk) {
  const Nest *nest = walk->nest;
  Span slots = slots_of(e, nest);
  if (nest->peels_last && is_ragged(e, nest) && !walk->is_masked) {
    Ref lanes = count(e, nest->lanes), last = times(e, over(e, slots.end, lanes), lanes);
    emit_slots(e, walk, (Span){slots.first, last}, false);
    slots.first = last;
  }
  emit_slots(e, walk, slots, is_ragged(e, nest));
}

// ---- Transposing ----

bool can_transpose(const Emitter *e, const Scalar *load, int vector, int other) {
  if (load->kind != SCALAR_LOAD || load->operands[0] || other == NO_AXIS ||
      dtype_arithmetic(load->dtype) != DTYPE_F32)
    return false;
  const Expr *along = expr_stride(e->cx, load->index, vector);
  int width = e->m->width;
  return along && !expr_is(along, 0) && !expr_is(along, 1) &&
         index_is_adjacent(e->k, load->index, other) &&
         fitting_lanes(e->k->axes.items[vector].extent, width) == width &&
         fitting_lanes(e->k->axes.items[other].extent, width) == width;
}

// Each step trades one bit of the row number for the same bit of the lane number.
static void transpose_square(Emitter *e, Ref *rows) {
  int width = e->m->width;
  for (int bit = 1; bit < width; bit *= 2) {
    int low[MAX_LANES], high[MAX_LANES];
    for (int lane = 0; lane < width; lane++) {
      low[lane] = lane & bit ? width + lane - bit : lane;
      high[lane] = low[lane] + bit;
    }
    for (int row = 0; row < width; row++) {
      if (row & bit)
        continue;
      Ref a = rows[row], b = rows[row + bit];
      rows[row] = emit_shuffle(e, a, b, low, width);
      rows[row + bit] = emit_shuffle(e, a, b, high, width);
    }
  }
}

// (source, stride, tile): reads `lanes` rows of one register each and writes them as f32 columns.
static Ref transpose_function(CpuModule *m, DType dtype, int lanes) {
  const char *name = format_string(m->cx, "transpose_%dx%d_%s", lanes, m->width, dtype_name(dtype));
  Ref function = LLVMGetNamedFunction(m->module, name);
  if (function)
    return function;
  function =
      module_add_helper(m, name, m->nothing, (LLVMTypeRef[]){m->pointer, m->i64, m->pointer}, 3);
  Emitter emitter = begin_function(m, function), *e = &emitter;
  LLVMTypeRef element = memory_type(m, dtype);
  Loop square = begin_loop(e, count(e, 0), count(e, lanes), count(e, m->width));
  Ref rows[MAX_LANES] = {0};
  for (int row = 0; row < m->width; row++) {
    Ref offset = times(e, plus(e, square.index, count(e, row)), LLVMGetParam(function, 1));
    Ref address = offset_by(e, LLVMGetParam(function, 0), element, offset);
    rows[row] = from_memory(e, load_plain(e, with_lanes(element, m->width), address), dtype);
  }
  transpose_square(e, rows);
  for (int row = 0; row < m->width; row++)
    store_plain(e, rows[row],
                offset_by(e, LLVMGetParam(function, 2), m->f32,
                          plus(e, square.index, count(e, (int64_t)row * lanes))));
  end_loop(e, square);
  end_function(e, NULL);
  return function;
}

// The two innermost loops in tiles, with the strided loads of each tile done first.
static void emit_tiles(Emitter *e, const Walk *walk, int axis, Span span) {
  const Nest *nest = walk->nest;
  Ref width = count(e, e->m->width);
  LLVMTypeRef row_type = with_lanes(e->m->f32, nest->lanes);
  Loop tile = begin_loop(e, span.first, span.end, width);
  Ref corner = least(e, tile.index, minus(e, extent_of(e, axis), width));
  Loop blocks = begin_blocks(e, walk);
  hoist_invariants(e, walk);

  bind_axis(e, axis, corner);
  Ref *tiles = NEW_ARRAY(e->cx, Ref, e->k->scalars.count);
  FOR_EACH (load, walk->transposed) {
    tiles[load->id] = emit_variable(e, LLVMArrayType2(row_type, (uint64_t)e->m->width));
    Ref arguments[] = {offset_by(e, emit_buffer(e, load->number), memory_type(e->m, load->dtype),
                                 emit_first_index(e, load->index)),
                       emit_index(e, expr_stride(e->cx, load->index, nest->vector)),
                       tiles[load->id]};
    emit_call(e, transpose_function(e->m, load->dtype, nest->lanes), arguments, 3);
  }
  Loop row = begin_loop(e, tile.index, least(e, plus(e, tile.index, width), span.end), count(e, 1));
  bind_axis(e, axis, row.index);
  FOR_EACH (load, walk->transposed)
    e->scope.scalars[load->id] = load_plain(
        e, row_type, offset_by(e, tiles[load->id], row_type, minus(e, row.index, corner)));
  nest->body(e, nest->data);
  end_loop(e, row);
  end_loop(e, blocks);
  end_loop(e, tile);
}

// ---- The other axes ----

static void emit_axis(Emitter *e, const Walk *walk, int axis, Span span, AxisSet rest);

static void emit_whole_axes(Emitter *e, const Walk *walk, AxisSet axes) {
  if (axes) {
    int axis = __builtin_ctzll(axes);
    emit_axis(e, walk, axis, (Span){count(e, 0), extent_of(e, axis)}, axes & ~axis_bit(axis));
  } else if (walk->nest->vector != NO_AXIS && !walk->nest->blocks_first) {
    hoist_invariants(e, walk);
    emit_blocks(e, walk);
  } else {
    walk->nest->body(e, walk->nest->data);
  }
}

static void emit_axis(Emitter *e, const Walk *walk, int axis, Span span, AxisSet rest) {
  hoist_invariants(e, walk);
  if (!rest && walk->transposed.count && !walk->is_masked) {
    emit_tiles(e, walk, axis, span);
    return;
  }
  Loop loop = begin_loop(e, span.first, span.end, count(e, 1));
  bind_axis(e, axis, loop.index);
  emit_whole_axes(e, walk, rest);
  end_loop(e, loop);
}

// The last shared axis is a loop of its own, so the others are decoded once for each run of it.
static void emit_version(Emitter *e, const Walk *walk) {
  const Nest *nest = walk->nest;
  Scope outer = enter_scope(e);
  Loop blocks = nest->blocks_first ? begin_blocks(e, walk) : (Loop){0};
  int axis = last_axis(nest->shared);
  if (axis == NO_AXIS) {
    emit_whole_axes(e, walk, nest->whole);
  } else if (nest->shared == axis_bit(axis)) {
    emit_axis(e, walk, axis, nest->positions, nest->whole);
  } else {
    hoist_invariants(e, walk);
    Ref extent = extent_of(e, axis);
    Loop run = begin_loop(e, over(e, nest->positions.first, extent),
                          over_up(e, nest->positions.end, extent), count(e, 1));
    bind_position(e, nest->shared & ~axis_bit(axis), run.index);
    Ref start = times(e, run.index, extent);
    Span span = {greatest(e, minus(e, nest->positions.first, start), count(e, 0)),
                 least(e, minus(e, nest->positions.end, start), extent)};
    emit_axis(e, walk, axis, span, nest->whole);
    end_loop(e, run);
  }
  if (nest->blocks_first)
    end_loop(e, blocks);
  e->scope = outer;
}

// The condition, at run time, that an axis has at least `size` points. NULL if it always has.
static Ref is_long_enough(Emitter *e, int axis, int size) {
  if (size == 1 || expr_at_most(e->cx, expr_int(e->cx, size), e->k->axes.items[axis].extent))
    return NULL;
  return is_less(e, count(e, size - 1), extent_of(e, axis));
}

void emit_nest(Emitter *e, const Nest *nest) {
  Walk walk = {.nest = nest, .is_needed = kernel_reach(e->k, nest->needs)};
  ENSURE(e->cx, !nest->blocks_first || !nest->may_transpose);
  Ref is_regular = NULL;
  if (nest->vector != NO_AXIS) {
    int other = last_axis(nest->whole ? nest->whole : nest->shared);
    FOR_EACH (s, e->k->scalars)
      if (nest->may_transpose && walk.is_needed[s->id] && can_transpose(e, s, nest->vector, other))
        PUSH(e->cx, walk.transposed, s);
    is_regular = emit_and(e, is_long_enough(e, nest->vector, nest->lanes),
                          walk.transposed.count ? is_long_enough(e, other, e->m->width) : NULL);
  }

  // What is hoisted must not run for an empty nest.
  AxisSet axes = nest->shared | nest->whole | axis_bit(nest->vector);
  Ref has_points = is_less(e, count(e, 0), emit_index(e, kernel_volume(e->k, axes)));
  if (nest->positions.first)
    has_points = emit_and(e, has_points, is_less(e, nest->positions.first, nest->positions.end));
  Branch entered = begin_if(e, has_points);
  Branch regular = is_regular ? begin_if(e, is_regular) : entered;
  emit_version(e, &walk);
  if (is_regular) {
    begin_else(e, &regular);
    walk.is_masked = true;
    emit_version(e, &walk);
    end_if(e, regular);
  }
  end_if(e, entered);
}
