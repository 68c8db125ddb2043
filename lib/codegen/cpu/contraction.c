// The loops of a contraction: its threads, blocks, tiles and epilogue.
#include "codegen/cpu/contraction.h"

#include "codegen/cpu/templates.h"

enum { MIN_ROWS_PER_THREAD = 96 }; // With fewer, threads share columns instead.

// Calls the tile that fits: a whole one, or one with half the rows or with fewer panels.
static void call_tile(Emitter *e, const Contraction *c, Tile tile, Ref rows, Ref panels,
                      Ref *arguments) {
  Tile smaller = tile;
  Ref is_smaller = NULL;
  int64_t known_panels = expr_constant_term(c->panels), known_rows = expr_constant_term(c->rows);
  if (panels && tile.panels > 1) {
    smaller.panels = c->panels->is_static ? (int)(known_panels % tile.panels) : tile.panels - 1;
    if (c->panels->is_static && known_panels < tile.panels && smaller.panels)
      tile = smaller;
    else if (smaller.panels)
      is_smaller = is_less(e, panels, count(e, tile.panels));
  }
  if (!is_smaller) {
    panels = NULL;
    smaller = tile;
    smaller.rows = tile.rows / 2;
    int64_t left_over = c->rows->is_static ? known_rows % tile.rows : 1;
    if (rows && left_over && left_over <= smaller.rows)
      is_smaller = is_less(e, rows, count(e, smaller.rows + 1));
    rows = NULL;
  }
  if (!is_smaller) {
    emit_call(e, tile_function(e->m, tile), arguments, 5);
    return;
  }
  Branch branch = begin_if(e, is_smaller);
  call_tile(e, c, smaller, rows, c->panels->is_static ? NULL : panels, arguments);
  begin_else(e, &branch);
  call_tile(e, c, tile, rows, NULL, arguments);
  end_if(e, branch);
}

static void epilogue_point(Emitter *e, void *data) {
  const Contraction *c = data;
  Ref row =
      emit_index(e, expr_scale(e->cx, kernel_position(e->k, c->row_axes), c->tile.sums_stride));
  e->scope.scalars[c->dot->id] =
      load_plain(e, with_lanes(e->m->f32, c->epilogue_lanes),
                 offset_by(e, c->origin, e->m->f32, plus(e, row, e->scope.slot)));
  FOR_EACH (effect, e->k->effects)
    emit_effect(e, effect);
}

static void emit_epilogue(Emitter *e, Contraction *c, Span rows, Span panels) {
  Scalars needs = {0};
  FOR_EACH (effect, e->k->effects)
    PUSH(e->cx, needs, effect.value);
  Ref corner = plus(e, times(e, rows.first, count(e, c->tile.sums_stride)),
                    times(e, panels.first, count(e, PANEL)));
  c->origin = offset_by(e, c->sums, e->m->f32, minus(e, count(e, 0), corner));
  // The next group of panels will want what lies beside this one's, in every row.
  e->prefetch_distance = c->panels->estimate > c->tile.panels ? c->tile.sums_stride : 0;
  emit_nest(e, &(Nest){.shared = c->row_axes,
                       .positions = rows,
                       .vector = c->column_axis,
                       .lanes = c->epilogue_lanes,
                       .blocks = column_blocks(e, c, panels),
                       .blocks_first = c->tile.sums_stride <= 2 * c->epilogue_lanes,
                       .needs = needs,
                       .body = epilogue_point,
                       .data = c});
  e->prefetch_distance = 0;
}

// A packed block of rows times one group of panels, which starts at `right`.
static void multiply_group(Emitter *e, Contraction *c, Span block, Span panels, Ref right) {
  Ref tile_rows = count(e, c->tile.rows), group = count(e, c->tile.panels);
  // The first tiles of a block fetch what the next group needs.
  Prefetch next = c->packs_in_place ? right_source(e, c, panels.end)
                                    : (Prefetch){panel_address(e, c, right, group), c->tile.panels};
  Loop strip = begin_loop(e, block.first, block.end, count(e, c->strip_rows));
  Span rows = {strip.index, least(e, plus(e, strip.index, strip.step), block.end)};
  Loop row = begin_loop(e, rows.first, rows.end, tile_rows);
  Ref in_block = minus(e, row.index, block.first);
  Ref number = over(e, in_block, tile_rows);
  Ref arguments[] = {
      c->row_start ? offset_by(e, c->row_table, e->m->pointer, in_block)
                   : offset_by(e, c->left, memory_type(e->m, c->tile.left),
                               times(e, in_block, emit_index(e, c->tile.left_stride))),
      right,
      offset_by(e, c->sums, e->m->f32,
                times(e, minus(e, row.index, rows.first), count(e, c->tile.sums_stride))),
      next.start ? emit_select(e, is_less(e, number, count(e, next.tiles)),
                               panel_address(e, c, next.start, number), right)
                 : right,
      e->symbols,
  };
  call_tile(e, c, c->tile, minus(e, rows.end, row.index), minus(e, panels.end, panels.first),
            arguments);
  end_loop(e, row);
  emit_epilogue(e, c, rows, panels);
  end_loop(e, strip);
}

// How many batches in a row have the same left operand, as the taps of a weight's gradient do.
static const Expr *batches_sharing_left(const Kernel *k, const Contraction *c) {
  AxisSet own = c->batch_axes & c->dot->operands[0]->axes;
  return kernel_volume(k, c->batch_axes & ~axes_below(last_axis(own) + 1));
}

static void prepare_left(Emitter *e, Contraction *c, Span block) {
  if (!c->row_start) {
    pack_left(e, c, block);
    return;
  }
  list_rows(e, c, block);
  if (c->patch.kernel && !c->tile.is_lanewise)
    pack_patch(e, c, block, (Span){0});
}

static void prepare_left_unless_held(Emitter *e, Contraction *c, Ref batch, Span block) {
  const Expr *sharing = batches_sharing_left(e->k, c);
  if (expr_is(sharing, 1)) {
    prepare_left(e, c, block);
    return;
  }
  Ref wanted[] = {over(e, batch, emit_index(e, sharing)), block.first, block.end}, is_held = NULL;
  for (int i = 0; i < COUNT_OF(wanted); i++) {
    is_held = emit_and(e, is_held,
                       compare_integers(e, LLVMIntEQ, load_variable(e, c->held[i]), wanted[i]));
    store_plain(e, wanted[i], c->held[i]);
  }
  Branch is_new = begin_if(e, LLVMBuildNot(e->b, is_held, ""));
  prepare_left(e, c, block);
  end_if(e, is_new);
}

static void multiply_block(Emitter *e, Contraction *c, Ref batch, Span block, Span groups) {
  prepare_left_unless_held(e, c, batch, block);
  Ref group = count(e, c->tile.panels), all_panels = emit_index(e, c->panels);
  Loop loop = begin_loop(e, times(e, groups.first, group), times(e, groups.end, group), group);
  Span panels = {loop.index, least(e, plus(e, loop.index, group), all_panels)};
  Ref right = c->right;
  if (c->packs_in_place)
    pack_panels(e, c, panels, right);
  else
    right = panel_address(e, c, right, plus(e, times(e, batch, all_panels), panels.first));
  if (c->tile.is_lanewise)
    pack_patch(e, c, block, panels);
  multiply_group(e, c, block, panels, right);
  end_loop(e, loop);
}

// Lays the threads out as a grid over `units` of rows and over groups of panels. Sharing rows keeps
// each thread on the activations that it wrote itself, so it comes first.
static void share_grid(Emitter *e, const Contraction *c, Ref units, Span *own_units,
                       Span *own_groups) {
  Context *cx = e->cx;
  Ref groups = emit_index(e, expr_ceil_div(cx, c->panels, c->tile.panels));
  const Expr *wanted = c->batches;
  if (!c->packs_in_place)
    wanted = expr_max(
        cx, wanted,
        expr_div(cx, expr_mul(cx, c->batches, c->rows), expr_int(cx, MIN_ROWS_PER_THREAD)));
  Ref down = greatest(e, emit_index(e, wanted), over_up(e, e->parts, groups));
  Ref across = over(e, e->parts, least(e, down, least(e, units, e->parts)));
  down = over(e, e->parts, across);
  Ref row = over(e, e->part, across);
  *own_units = share_of(e, units, row, down);
  own_units->end = least(e, own_units->end, units); // Leaves any thread outside the grid idle.
  *own_groups = share_of(e, groups, minus(e, e->part, times(e, row, across)), across);
}

static CpuFunction *emit_multiplication(CpuModule *m, const Kernel *k, Contraction *c) {
  Emitter emitter = begin_kernel(m, k, c->packed_buffer, "contraction"), *e = &emitter;
  Context *cx = e->cx;
  const Expr *left_elements =
      c->row_start ? expr_int(cx, 0) : expr_mul(cx, c->block_rows, c->tile.left_stride);
  if (c->patch.kernel)
    left_elements = patch_elements(k, c, c->block_rows);
  c->left = emit_scratch(e, expr_scale(cx, left_elements, dtype_bytes(c->tile.left)));
  if (c->row_start)
    c->row_table = emit_scratch(
        e, expr_scale(cx, expr_offset(cx, c->block_rows, MAX_LISTED_ROWS), sizeof(void *)));
  c->sums =
      emit_scratch(e, expr_int(cx, (int64_t)sizeof(float) * c->strip_rows * c->tile.sums_stride));
  c->right = c->packs_in_place ? emit_scratch(e, right_bytes(cx, c, expr_int(cx, c->tile.panels)))
                               : emit_buffer(e, c->packed_buffer);
  for (int i = 0; i < COUNT_OF(c->held); i++)
    c->held[i] = variable_holding(e, count(e, -1));

  Ref rows = emit_index(e, c->rows), tile_rows = count(e, c->tile.rows);
  // Packing in place is repeated by whoever shares the rows, so a lone group is all they share.
  bool shares_rows = !c->packs_in_place || c->panels->estimate <= c->tile.panels;
  Ref unit_rows = shares_rows ? tile_rows : rows, per_batch = over_up(e, rows, unit_rows);
  Span units, groups;
  share_grid(e, c, times(e, emit_index(e, c->batches), per_batch), &units, &groups);
  Branch has_work = begin_if(
      e, emit_and(e, is_less(e, units.first, units.end), is_less(e, groups.first, groups.end)));

  Loop batch =
      begin_loop(e, over(e, units.first, per_batch), over_up(e, units.end, per_batch), count(e, 1));
  bind_position(e, c->batch_axes, batch.index);
  Ref start = times(e, batch.index, per_batch);
  Span own = {times(e, greatest(e, minus(e, units.first, start), count(e, 0)), unit_rows),
              least(e, times(e, minus(e, units.end, start), unit_rows), rows)};
  // Blocks of equal size, in whole tiles.
  Ref total = minus(e, own.end, own.first);
  Ref even = over_up(e, total, over_up(e, total, emit_index(e, c->block_rows)));
  Loop block = begin_loop(e, own.first, own.end, times(e, over_up(e, even, tile_rows), tile_rows));
  multiply_block(e, c, batch.index,
                 (Span){block.index, least(e, plus(e, block.index, block.step), own.end)}, groups);
  end_loop(e, block);
  end_loop(e, batch);
  end_if(e, has_work);

  const Expr *vectors = expr_mul(cx, expr_mul(cx, c->batches, c->rows), c->panels);
  e->info->work = expr_mul(cx, vectors, expr_offset(cx, expr_ceil_div(cx, c->depth, 2), 4));
  return end_kernel(e);
}

CpuKernel emit_contraction(CpuModule *m, const Kernel *k, int buffer_count,
                           const bool *is_constant) {
  Contraction c = plan_contraction(m, k, buffer_count, is_constant);
  CpuKernel kernel = {.packs_constants = c.packs_constants};
  if (!c.packs_in_place) {
    kernel.pack = emit_packing(m, k, &c);
    kernel.packed_bytes = right_bytes(m->cx, &c, expr_mul(m->cx, c.batches, c.panels));
  }
  kernel.main = emit_multiplication(m, k, &c);
  return kernel;
}
