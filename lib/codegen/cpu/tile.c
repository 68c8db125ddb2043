#include "codegen/cpu/tile.h"

#include <inttypes.h>

enum { MAX_ROWS = 16, MAX_VECTORS = 4, MAX_UNROLLED_STEPS = 3 };

typedef struct {
  Tile tile;
  int vectors; // In a row of the tile.
  Ref rows[MAX_ROWS];
  Ref along_row, right; // Where this step is.
  int depth;            // 2 for a whole pair of bf16, and otherwise 1.
  Ref variables[MAX_ROWS][MAX_VECTORS], sums[MAX_ROWS][MAX_VECTORS];
} Step;

static Ref load_right(Emitter *e, const Step *step, int vector) {
  int column = vector * e->m->width;
  bool is_paired = step->tile.right == DTYPE_BF16;
  LLVMTypeRef element = memory_type(e->m, step->tile.right);
  const Expr *offset =
      expr_offset(e->cx, expr_scale(e->cx, step->tile.depth, column / PANEL * (int64_t)PANEL),
                  (int64_t)(column % PANEL) << is_paired);
  return load_plain(e, with_lanes(is_paired ? e->m->i32 : element, e->m->width),
                    offset_by(e, step->right, element, emit_index(e, offset)));
}

static bool lists_each_row(Tile tile) { return tile.loop_count && !tile.row_step; }

// Element `k` of the step, from that lane on.
static Ref load_left(Emitter *e, const Step *step, int row, int k, int lane, LLVMTypeRef type) {
  Context *cx = e->cx;
  const Tile *tile = &step->tile;
  const Expr *offset = expr_offset(cx, expr_scale(cx, tile->left_stride, row), k);
  if (tile->loop_count)
    offset =
        expr_offset(cx, expr_scale(cx, last_loop(tile).stride, k), row * tile->row_step + lane);
  LLVMTypeRef element = memory_type(e->m, tile->left);
  Ref address = offset_by(e, step->rows[lists_each_row(*tile) ? row : 0], element, step->along_row);
  return splat(e, load_plain(e, type, offset_by(e, address, element, emit_index(e, offset))),
               e->m->width);
}

static void multiply_pairs(Emitter *e, Step *step) {
  LLVMTypeRef pairs = with_lanes(LLVMBFloatTypeInContext(e->m->llvm), 2 * e->m->width);
  Ref right[MAX_VECTORS] = {0};
  for (int v = 0; v < step->vectors; v++)
    right[v] = LLVMBuildBitCast(e->b, load_right(e, step, v), pairs, "");
  for (int row = 0; row < step->tile.rows; row++) {
    // What follows a lone element may be infinite, so it must not meet the right's zero.
    Ref left = load_left(e, step, row, 0, 0, step->depth == 2 ? e->m->i32 : e->m->i16);
    left = LLVMBuildBitCast(e->b, emit_cast(e, LLVMZExt, left, e->m->i32), pairs, "");
    for (int v = 0; v < step->vectors; v++)
      step->sums[row][v] = emit_intrinsic(e, "llvm.x86.avx512bf16.dpbf16ps.512", NULL, 0,
                                          (Ref[]){step->sums[row][v], left, right[v]}, 3);
  }
}

// Row `k` of the step's one or two, widened.
static Ref widen_right(Emitter *e, const Step *step, int vector, int k) {
  Ref stored = load_right(e, step, vector);
  if (step->tile.right != DTYPE_BF16)
    return from_memory(e, stored, step->tile.right);
  // Holding both halves of a pair at once would spill AVX2's registers.
  LLVMSetVolatile(stored, true);
  return emit_cast(e, LLVMBitCast,
                   k ? emit_and(e, stored, integer_like(e, stored, 0xffff0000))
                     : emit_binary(e, LLVMShl, stored, integer_like(e, stored, 16)),
                   e->m->f32);
}

static void multiply_widened(Emitter *e, Step *step, int k) {
  Ref right[MAX_VECTORS] = {0};
  for (int v = 0; v < step->vectors; v++)
    right[v] = widen_right(e, step, v, k);
  int width = e->m->width;
  for (int row = 0; row < step->tile.rows; row++) {
    Ref shared = step->tile.is_lanewise ? NULL : load_left(e, step, row, k, 0, e->m->f32);
    for (int v = 0; v < step->vectors; v++) {
      Ref left =
          shared ? shared : load_left(e, step, row, k, v * width, with_lanes(e->m->f32, width));
      step->sums[row][v] = emit_builtin(e, "llvm.fma", left, right[v], step->sums[row][v]);
    }
  }
}

// `depth` rows of the right operand, from `position` on.
static void emit_step(Emitter *e, Step *step, int depth, Ref position, Ref along_row) {
  Tile tile = step->tile;
  step->depth = depth;
  step->along_row = along_row;
  LLVMTypeRef right_type = memory_type(e->m, tile.right);
  Ref in_panel = times(e, position, count(e, PANEL));
  step->right = offset_by(e, LLVMGetParam(e->function, 1), right_type, in_panel);
  // Where a panel is all that a tile reads, there is seldom another, and no load to spare.
  if (!tile.is_lanewise && (tile.rows <= 8 || tile.panels > 1))
    emit_prefetch(e, offset_by(e, LLVMGetParam(e->function, 3), right_type, in_panel));
  for (int row = 0; row < tile.rows; row++)
    for (int v = 0; v < step->vectors; v++)
      step->sums[row][v] = load_variable(e, step->variables[row][v]);
  bool has_pairs = tile.left == DTYPE_BF16 || tile.holds_pairs;
  if (has_pairs)
    multiply_pairs(e, step);
  for (int k = 0; !has_pairs && k < step->depth; k++)
    multiply_widened(e, step, k);
  for (int row = 0; row < tile.rows; row++)
    for (int v = 0; v < step->vectors; v++)
      store_plain(e, step->sums[row][v], step->variables[row][v]);
}

// The last loop, which is number `run` of those in a row.
static void emit_run(Emitter *e, Step *step, DepthLoop loop, Ref run, Ref along_row) {
  Context *cx = e->cx;
  int depth = step->tile.right == DTYPE_BF16 ? 2 : 1;
  const Expr *whole = expr_scale(cx, expr_div(cx, loop.extent, expr_int(cx, depth)), depth);
  const Expr *padded = expr_scale(cx, expr_ceil_div(cx, loop.extent, depth), depth);
  Ref first = times(e, run, emit_index(e, padded));
  Ref stride = emit_index(e, loop.stride), end = emit_index(e, whole);
  if (expr_is_constant(whole) && expr_constant_term(whole) <= (int64_t)MAX_UNROLLED_STEPS * depth) {
    for (int at = 0; at < expr_constant_term(whole); at += depth)
      emit_step(e, step, depth, plus(e, first, count(e, at)),
                plus(e, along_row, times(e, count(e, at), stride)));
  } else {
    Loop at = begin_loop(e, count(e, 0), end, count(e, depth));
    emit_step(e, step, depth, plus(e, first, at.index),
              plus(e, along_row, times(e, at.index, stride)));
    end_loop(e, at);
  }
  if (whole == loop.extent)
    return;
  Branch is_odd = begin_if(e, is_less(e, end, emit_index(e, loop.extent)));
  emit_step(e, step, 1, plus(e, first, end), plus(e, along_row, times(e, end, stride)));
  end_if(e, is_odd);
}

// `position` counts the points of the loops outside these, and `along_row` is where they lead.
static void emit_loops(Emitter *e, Step *step, const DepthLoop *loops, int loop_count, Ref position,
                       Ref along_row) {
  if (loop_count == 1) {
    emit_run(e, step, *loops, position, along_row);
    return;
  }
  Ref extent = emit_index(e, loops->extent), stride = emit_index(e, loops->stride);
  Loop loop = begin_loop(e, count(e, 0), extent, count(e, 1));
  emit_loops(e, step, loops + 1, loop_count - 1, plus(e, times(e, position, extent), loop.index),
             plus(e, along_row, times(e, loop.index, stride)));
  end_loop(e, loop);
}

static void emit_tile(Emitter *e, Tile tile) {
  CpuModule *m = e->m;
  Ref left = LLVMGetParam(e->function, 0), zero = count(e, 0);
  Step step = {.tile = tile, .vectors = tile.panels * PANEL / m->width, .rows = {left}};
  ENSURE(e->cx, tile.rows <= MAX_ROWS && step.vectors <= MAX_VECTORS);
  for (int row = 0; row < tile.rows; row++) {
    if (row ? lists_each_row(tile) : tile.loop_count > 0)
      step.rows[row] = load_plain(e, m->pointer, offset_by(e, left, m->pointer, count(e, row)));
    for (int v = 0; v < step.vectors; v++)
      step.variables[row][v] = variable_holding(e, LLVMConstNull(with_lanes(m->f32, m->width)));
  }
  if (tile.loop_count)
    emit_loops(e, &step, tile.loops, tile.loop_count, zero, zero);
  else
    emit_loops(e, &step, &(DepthLoop){tile.depth, expr_int(e->cx, 1)}, 1, zero, zero);
  for (int row = 0; row < tile.rows; row++)
    for (int v = 0; v < step.vectors; v++)
      store_plain(e, load_variable(e, step.variables[row][v]),
                  offset_by(e, LLVMGetParam(e->function, 2), m->f32,
                            count(e, row * tile.sums_stride + v * m->width)));
}

Ref tile_function(CpuModule *m, Tile tile) {
  const char *name = format_string(m->cx, "tile_%dx%d_%s_%s%s.%d.%d.%d", tile.rows,
                                   tile.panels * PANEL, dtype_name(tile.left),
                                   dtype_name(tile.right), tile.is_lanewise ? "_lanewise" : "",
                                   tile.depth->id, tile.left_stride->id, tile.sums_stride);
  for (int i = 0; i < tile.loop_count; i++)
    name =
        format_string(m->cx, "%s.%dx%d", name, tile.loops[i].extent->id, tile.loops[i].stride->id);
  if (tile.loop_count)
    name =
        format_string(m->cx, "%s.%" PRIx64 ".%d", name, (uint64_t)tile.row_step, tile.holds_pairs);
  Ref function = LLVMGetNamedFunction(m->module, name);
  if (function)
    return function;
  LLVMTypeRef pointers[] = {m->pointer, m->pointer, m->pointer, m->pointer, m->pointer};
  function = module_add_helper(m, name, m->nothing, pointers, COUNT_OF(pointers));
  Emitter e = begin_function(m, function);
  e.symbols = LLVMGetParam(function, 4);
  emit_tile(&e, tile);
  end_function(&e, NULL);
  return function;
}
