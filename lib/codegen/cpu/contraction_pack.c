// Evaluates a contraction's operands into the layouts that its tiles read.
#include "codegen/cpu/contraction.h"

enum { ROWS_AHEAD = 16 };

static Ref packed_value(Emitter *e, const Scalar *operand, DType dtype) {
  return emit_convert(e, emit_scalar(e, operand), operand->dtype, dtype);
}

static void fill_zero(Emitter *e, Ref address, Ref bytes) {
  LLVMBuildMemSet(e->b, address, LLVMConstNull(e->m->i8), bytes, 1);
}

static void pack_left_point(Emitter *e, void *data) {
  const Contraction *c = data;
  const Expr *row = expr_mul(e->cx, kernel_position(e->k, c->row_axes), c->tile.left_stride);
  emit_store(e, c->origin, c->tile.left, expr_add(e->cx, row, c->depth_position),
             packed_value(e, c->dot->operands[0], c->tile.left), e->scope.mask);
}

// The kernel as its left operand alone sees it. Depth axes that only the right operand keeps apart
// run as one, which fills vectors with a convolution's taps where its channels are few.
static const Kernel *left_view(const Kernel *k, const Contraction *c) {
  Context *cx = k->cx;
  Kernel *view = kernel_copy(k);
  Scalars left = scalar_parts(k, c->dot->operands[0]);
  int last = last_axis(c->depth_axes);
  for (int axis = last - 1; c->depth_axes & axis_bit(axis); axis--) {
    FOR_EACH (s, left)
      if (s->index && !index_runs_on(k, s->index, axis, axis + 1))
        return view;
    Axis *axes = view->axes.items;
    axes[last].extent = expr_mul(cx, axes[last].extent, axes[axis].extent);
    axes[axis].extent = expr_int(cx, 1);
  }
  return view;
}

// Binds the axes that a view has merged away, and returns the others.
static AxisSet bind_single_points(Emitter *e, AxisSet axes) {
  AxisSet rest = axes;
  FOR_EACH_AXIS (axis, axes)
    if (expr_is(e->k->axes.items[axis].extent, 1)) {
      bind_position(e, axis_bit(axis), count(e, 0));
      rest &= ~axis_bit(axis);
    }
  return rest;
}

void pack_left(Emitter *e, Contraction *c, Span rows) {
  LLVMTypeRef element = memory_type(e->m, c->tile.left);
  Ref stride = emit_index(e, c->tile.left_stride);
  c->origin = offset_by(e, c->left, element, times(e, minus(e, count(e, 0), rows.first), stride));
  if (c->tile.depth != c->depth) {
    // An odd depth ends in a zero. An even one overwrites it.
    Loop row = begin_loop(e, rows.first, rows.end, count(e, 1));
    Ref last =
        emit_index(e, expr_max(e->cx, expr_offset(e->cx, c->tile.depth, -1), expr_int(e->cx, 0)));
    store_plain(e, LLVMConstNull(element),
                offset_by(e, c->origin, element, plus(e, times(e, row.index, stride), last)));
    end_loop(e, row);
  }
  const Kernel *k = e->k;
  e->k = left_view(k, c);
  int vector = last_axis(c->depth_axes);
  const Expr *extent = e->k->axes.items[vector].extent;
  Scope outer = enter_scope(e);
  AxisSet whole = bind_single_points(e, c->depth_axes & ~axis_bit(vector));
  emit_nest(e, &(Nest){.shared = c->row_axes,
                       .positions = rows,
                       .whole = whole,
                       .vector = vector,
                       .lanes = fitting_lanes(extent, e->m->width << extent->is_static),
                       .needs = only_scalar(e->cx, c->dot->operands[0]),
                       .may_transpose = true,
                       .body = pack_left_point,
                       .data = c});
  e->scope = outer;
  e->k = k;
}

static void pack_right_point(Emitter *e, void *data) {
  const Contraction *c = data;
  Ref value = splat(e, packed_value(e, c->dot->operands[1], c->tile.right), c->column_lanes);
  Ref at = emit_index(e, expr_scale(e->cx, c->panel_row, PANEL));
  if (c->column_lanes < PANEL)
    at = plus(e, at, e->scope.slot);
  else
    at = plus(e, at, times(e, e->scope.slot, emit_index(e, c->tile.depth)));
  store_plain(e, to_memory(e, value, c->tile.right),
              offset_by(e, c->origin, memory_type(e->m, c->tile.right), at));
}

static void pair_rows(Emitter *e, Ref panels, Ref rows) {
  int picks[2 * PANEL];
  for (int i = 0; i < 2 * PANEL; i++)
    picks[i] = i / 2 + i % 2 * PANEL;
  LLVMTypeRef row = with_lanes(e->m->i16, PANEL);
  Loop pair = begin_loop(e, count(e, 0), rows, count(e, 2));
  Ref address = offset_by(e, panels, row, pair.index);
  Ref second = load_plain(e, row, offset_by(e, address, row, count(e, 1)));
  store_plain(e, emit_shuffle(e, load_plain(e, row, address), second, picks, 2 * PANEL), address);
  end_loop(e, pair);
}

// ---- The order in which the right operand is read ----
//
// A convolution sums over its taps and then its channels, but its weights lie the other way round.

// NULL unless the operand is one load with no guard.
static const Scalar *plain_load(const Scalar *operand) {
  while (operand->kind == SCALAR_CONVERT)
    operand = operand->operands[0];
  return operand->kind == SCALAR_LOAD && !operand->operands[0] ? operand : NULL;
}

// If the depth axes together run through memory with no gaps, in any order, the kernel with the
// innermost of them standing for all. That one can then be read in vectors and transposed.
static const Kernel *right_view(const Kernel *k, Contraction *c) {
  Context *cx = k->cx;
  const Scalar *load = plain_load(c->dot->operands[1]);
  int order[MAX_AXES] = {0}, placed = 0;
  const Expr *run = expr_int(cx, 1);
  for (AxisSet rest = c->depth_axes; rest; rest &= ~axis_bit(order[placed++])) {
    order[placed] = NO_AXIS;
    FOR_EACH_AXIS (axis, rest)
      if (load && c->depth->is_static && expr_stride(cx, load->index, axis) == run)
        order[placed] = axis;
    if (order[placed] == NO_AXIS)
      return k;
    run = expr_mul(cx, run, k->axes.items[order[placed]].extent);
  }
  Kernel *view = kernel_copy(k);
  const Expr *position = expr_axis(cx, order[0], c->depth);
  c->panel_row = expr_int(cx, 0);
  for (int i = 0; i < placed; i++) {
    const Expr *extent = k->axes.items[order[i]].extent;
    const Expr *step = expr_stride(cx, c->depth_position, order[i]);
    c->panel_row = expr_add(cx, c->panel_row, expr_mul(cx, expr_mod(cx, position, extent), step));
    position = expr_div(cx, position, extent);
    view->axes.items[order[i]].extent = i ? expr_int(cx, 1) : c->depth;
  }
  return view;
}

// From one row of the operand to the next, if each is contiguous; otherwise NULL.
static const Expr *row_stride(const Kernel *k, const Contraction *c) {
  const Scalar *load = plain_load(c->dot->operands[1]);
  bool has_rows = load && index_is_adjacent(k, load->index, c->column_axis);
  return has_rows ? expr_stride(k->cx, load->index, last_axis(c->depth_axes)) : NULL;
}

Prefetch right_source(Emitter *e, const Contraction *c, Ref panel) {
  const Scalar *load = plain_load(c->dot->operands[1]);
  int depth_axis = last_axis(c->depth_axes);
  if (!load || !index_is_adjacent(e->k, load->index, depth_axis) ||
      c->depth_axes != axis_bit(depth_axis) ||
      expr_stride(e->cx, load->index, c->column_axis) != c->depth ||
      index_inputs(e->k, load->index).count)
    return (Prefetch){0};
  Scope outer = enter_scope(e);
  bind_position(e, c->depth_axes, count(e, 0));
  bind_position(e, axis_bit(c->column_axis), times(e, panel, count(e, PANEL)));
  Ref first = offset_by(e, emit_buffer(e, load->number), memory_type(e->m, load->dtype),
                        emit_index(e, load->index));
  e->scope = outer;
  int packed_bytes = dtype_bytes(c->tile.right);
  return (Prefetch){first,
                    (c->tile.panels * dtype_bytes(load->dtype) + packed_bytes - 1) / packed_bytes};
}

static void read_right(Emitter *e, Contraction *c, Span blocks) {
  const Kernel *k = e->k;
  Scope outer = enter_scope(e);
  c->panel_row = c->depth_position;
  e->k = right_view(k, c);
  AxisSet axes = bind_single_points(e, c->depth_axes);
  // Each row gives only a few lines, too little for the hardware to fetch ahead.
  const Expr *stride = row_stride(k, c);
  e->prefetch_distance = stride ? (int64_t)(ROWS_AHEAD * stride->estimate) : 0;
  emit_nest(e, &(Nest){.whole = axes,
                       .vector = c->column_axis,
                       .lanes = c->column_lanes,
                       .blocks = blocks,
                       .needs = only_scalar(e->cx, c->dot->operands[1]),
                       .may_transpose = true,
                       .body = pack_right_point,
                       .data = c});
  e->prefetch_distance = 0;
  e->scope = outer;
  e->k = k;
}

// ---- Panels ----

Span column_blocks(Emitter *e, const Contraction *c, Span panels) {
  Ref lanes = count(e, c->epilogue_lanes), panel = count(e, PANEL);
  return (Span){over(e, times(e, panels.first, panel), lanes),
                over(e, times(e, panels.end, panel), lanes)};
}

static void clear_padding(Emitter *e, const Contraction *c, Ref panel) {
  if (c->column_lanes < PANEL) {
    fill_zero(e, panel, emit_index(e, right_bytes(e->cx, c, expr_int(e->cx, 1))));
  } else if (c->tile.depth != c->depth) {
    LLVMTypeRef element = memory_type(e->m, c->tile.right);
    // An odd run ends in a row of zeros. An even one overwrites it.
    Ref length = emit_index(e, expr_scale(e->cx, c->run_length, PANEL));
    Loop run = begin_loop(e, count(e, 0), emit_index(e, c->panel_elements), length);
    Ref last = plus(e, run.index, minus(e, length, count(e, PANEL)));
    store_plain(e, LLVMConstNull(with_lanes(element, PANEL)), offset_by(e, panel, element, last));
    end_loop(e, run);
  }
}

// How many panels are read in one sweep. Memory is read in the longest runs that it has.
static int panels_together(const Kernel *k, const Contraction *c) {
  return row_stride(k, c) ? c->tile.panels : 1;
}

void pack_panels(Emitter *e, Contraction *c, Span panels, Ref packed) {
  c->origin = panel_address(e, c, packed, minus(e, count(e, 0), panels.first));
  Loop sweep = begin_loop(e, panels.first, panels.end, count(e, panels_together(e->k, c)));
  Ref end = least(e, plus(e, sweep.index, sweep.step), panels.end);
  Loop panel = begin_loop(e, sweep.index, end, count(e, 1));
  clear_padding(e, c, panel_address(e, c, c->origin, panel.index));
  end_loop(e, panel);
  // The last panel ends with the last column, as the last block does.
  Ref per_panel = count(e, PANEL / c->column_lanes);
  read_right(e, c, (Span){times(e, sweep.index, per_panel), times(e, end, per_panel)});
  if (c->tile.right == DTYPE_BF16)
    pair_rows(e, panel_address(e, c, c->origin, sweep.index),
              times(e, minus(e, end, sweep.index), emit_index(e, c->tile.depth)));
  end_loop(e, sweep);
}

Ref panel_address(Emitter *e, const Contraction *c, Ref panels, Ref number) {
  return offset_by(e, panels, memory_type(e->m, c->tile.right),
                   times(e, number, emit_index(e, c->panel_elements)));
}

CpuFunction *emit_packing(CpuModule *m, const Kernel *k, Contraction *c) {
  Emitter emitter = begin_kernel(m, k, c->packed_buffer, "pack"), *e = &emitter;
  const Expr *total = expr_mul(e->cx, c->batches, c->panels);
  Span share = share_of(e, emit_index(e, total), e->part, e->parts);
  Ref panels = emit_index(e, c->panels);
  Branch has_work = begin_if(e, is_less(e, share.first, share.end));
  Loop batch =
      begin_loop(e, over(e, share.first, panels), over_up(e, share.end, panels), count(e, 1));
  bind_position(e, c->batch_axes, batch.index);
  Ref start = times(e, batch.index, panels), first = greatest(e, share.first, start);
  pack_panels(e, c, (Span){minus(e, first, start), least(e, minus(e, share.end, start), panels)},
              panel_address(e, c, emit_buffer(e, c->packed_buffer), first));
  end_loop(e, batch);
  end_if(e, has_work);
  e->info->work = expr_mul(e->cx, total, expr_scale(e->cx, c->depth, 4));
  return end_kernel(e);
}
