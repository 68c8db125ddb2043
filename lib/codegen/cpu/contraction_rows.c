// Fills the table of rows and the patch that contraction_windows.c has planned.
#include "codegen/cpu/contraction.h"

static Ref start_of_row(Emitter *e, const Contraction *c, Ref row) {
  Scope outer = e->scope;
  bind_position(e, c->row_axes, row);
  Ref start = emit_index(e, c->row_start);
  e->scope = outer;
  return start;
}

// The lines of the patch that lie under these rows.
static Span lines_under(Emitter *e, const Contraction *c, Span rows) {
  Ref last = start_of_row(e, c, minus(e, rows.end, count(e, 1)));
  for (int i = 0; i < c->tile.loop_count; i++) {
    DepthLoop loop = c->tile.loops[i];
    last = plus(e, last,
                emit_index(e, expr_mul(e->cx, expr_offset(e->cx, loop.extent, -1), loop.stride)));
  }
  Ref pitch = emit_index(e, c->patch.pitch);
  return (Span){over(e, start_of_row(e, c, rows.first), pitch),
                plus(e, over(e, last, pitch), count(e, 1))};
}

// Where the whole patch would begin, if `lines` are at the start of the scratch memory.
static Ref patch_origin(Emitter *e, const Contraction *c, Span lines) {
  return offset_by(e, c->left, memory_type(e->m, c->tile.left),
                   times(e, minus(e, count(e, 0), lines.first), emit_index(e, c->patch.pitch)));
}

typedef struct {
  const Contraction *c;
  Ref origin, table; // Where element 0 of the operand and the entry of row 0 would be.
} Listing;

static void list_row(Emitter *e, void *data) {
  const Listing *listing = data;
  const Contraction *c = listing->c;
  Ref row = emit_index(e, kernel_position(e->k, c->row_axes));
  store_plain(
      e,
      offset_by(e, listing->origin, memory_type(e->m, c->tile.left), emit_index(e, c->row_start)),
      offset_by(e, listing->table, e->m->pointer, row));
}

void list_rows(Emitter *e, const Contraction *c, Span rows) {
  LLVMTypeRef pointer = e->m->pointer;
  Listing listing = {c,
                     c->patch.kernel ? patch_origin(e, c, lines_under(e, c, rows))
                                     : emit_buffer(e, c->dot->operands[0]->number),
                     offset_by(e, c->row_table, pointer, minus(e, count(e, 0), rows.first))};
  emit_nest(e, &(Nest){.shared = c->row_axes,
                       .positions = rows,
                       .vector = NO_AXIS,
                       .lanes = 1,
                       .body = list_row,
                       .data = &listing});
  // A tile that hangs over the end repeats the last row.
  Ref end = offset_by(e, listing.table, pointer, rows.end);
  Ref last = load_plain(e, pointer, offset_by(e, end, pointer, count(e, -1)));
  store_plain(e, splat(e, last, MAX_LISTED_ROWS), end);
}

static void pack_patch_point(Emitter *e, void *data) {
  const Contraction *c = data;
  const Scalar *s = c->patch.value;
  Ref value =
      emit_convert(e, emit_scalar(e, s), s->dtype, c->tile.holds_pairs ? DTYPE_BF16 : c->tile.left);
  if (!c->tile.is_lanewise) {
    emit_store(e, c->origin, c->tile.left, c->patch.place, value, e->scope.mask);
    return;
  }
  Ref place = plus(e, emit_index(e, c->patch.place), e->scope.slot);
  store_plain(e, splat(e, value, e->scope.lanes), offset_by(e, c->origin, e->m->f32, place));
}

// Gives each element of the patch, a bf16 in an f32's place, the one that a tile reads after it.
static void pair_elements(Emitter *e, const Contraction *c, Span lines) {
  LLVMTypeRef word = e->m->i32, words = with_lanes(word, PANEL);
  Ref end = times(e, minus(e, lines.end, lines.first), emit_index(e, c->patch.pitch));
  Loop at = begin_loop(e, count(e, 0), end, count(e, PANEL));
  Ref address = offset_by(e, c->left, word, at.index), own = load_plain(e, words, address);
  Ref next =
      load_plain(e, words, offset_by(e, address, word, emit_index(e, last_loop(&c->tile).stride)));
  store_plain(e,
              emit_binary(e, LLVMOr, emit_binary(e, LLVMLShr, own, integer_like(e, own, 16)),
                          emit_and(e, next, integer_like(e, next, 0xffff0000))),
              address);
  end_loop(e, at);
}

void pack_patch(Emitter *e, Contraction *c, Span rows, Span panels) {
  const Patch *patch = &c->patch;
  Branch has_depth = begin_if(e, is_less(e, count(e, 0), emit_index(e, c->depth)));
  const Expr *extent = patch->kernel->axes.items[patch->vector].extent;
  Nest nest = {.shared = patch->line_axes,
               .positions = lines_under(e, c, rows),
               .whole = patch->whole_axes,
               .vector = patch->vector,
               .lanes = fitting_lanes(extent, e->m->width << extent->is_static),
               .needs = only_scalar(e->cx, patch->value),
               .body = pack_patch_point,
               .data = c};
  c->origin = patch_origin(e, c, nest.positions);
  if (c->tile.is_lanewise) {
    c->origin = offset_by(e, c->origin, e->m->f32, times(e, panels.first, count(e, -PANEL)));
    nest.lanes = c->epilogue_lanes;
    nest.blocks = column_blocks(e, c, panels);
    nest.blocks_first = true;
    e->prefetch_distance = c->panels->estimate > c->tile.panels ? c->tile.sums_stride : 0;
  }
  const Kernel *k = e->k;
  Scope outer = e->scope;
  e->k = patch->kernel;
  e->scope.scalars = NEW_ARRAY(e->cx, Ref, e->k->scalars.count);
  emit_nest(e, &nest);
  e->prefetch_distance = 0;
  e->scope = outer;
  e->k = k;
  if (c->tile.holds_pairs)
    pair_elements(e, c, nest.positions);
  end_if(e, has_depth);
}
