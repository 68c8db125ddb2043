// Chooses a contraction's types, tile and blocks.
#include "codegen/cpu/contraction.h"

#include <math.h>

enum {
  STRIP_ROWS = 48,
  MAX_BLOCK_ROWS = 8 * STRIP_ROWS,
  SHALLOW_DEPTH = 256,
  SMALL_RIGHT_BYTES = 128 << 10, // A right operand this small stays in cache between blocks.
};

static double round_up(double value, double step) { return ceil(value / step) * step; }

// Each product loads its own left vector, so rows share only the right one and hide latency.
static void choose_lanewise_shape(const CpuModule *m, Contraction *c) {
  bool is_wide = m->level >= LEVEL_V4;
  c->tile.panels = is_wide && c->panels->estimate > 1 ? 2 : 1;
  c->tile.rows = is_wide ? 8 : 6;
  double rows = c->rows->estimate;
  // A weight's gradient has a row for each tap.
  for (int tried = is_wide ? 9 : 5; c->rows->is_static && rows <= STRIP_ROWS + 1 && tried > 4;
       tried--)
    if (round_up(rows, tried) < round_up(rows, c->tile.rows))
      c->tile.rows = tried;
}

// The shape that fills the registers and wastes the least at the edges.
static void choose_shape(const CpuModule *m, Contraction *c) {
  static const struct {
    int rows, panels;
    double speed;
  } wide[] = {{8, 3, 1}, {6, 4, 1}, {12, 2, 0.95}, {16, 1, 0.6}};
  c->tile.rows = 6;
  c->tile.panels = 1;
  double best = INFINITY, rows = c->rows->estimate, panels = c->panels->estimate;
  for (int i = 0; m->level >= LEVEL_V4 && i < COUNT_OF(wide); i++) {
    // A stride that is not a constant takes a register for each row.
    if (wide[i].rows > 8 && !c->depth->is_static)
      continue;
    int tile_rows = c->row_start && wide[i].rows > MAX_LISTED_ROWS ? MAX_LISTED_ROWS : wide[i].rows;
    double spare_panels = round_up(panels, wide[i].panels) - panels;
    double cost = (c->rows->is_static ? round_up(rows, tile_rows / 2.0) : rows) *
                  (panels + spare_panels / 4) / wide[i].speed;
    if (cost < best) {
      best = cost;
      c->tile.rows = tile_rows;
      c->tile.panels = wide[i].panels;
    }
  }
}

// Listed rows that lie evenly spaced need only one register. With a single panel, that also keeps
// each load inside its multiplication, so such a tile changes its height to get them.
static void space_rows_evenly(const CpuModule *m, const Kernel *k, Contraction *c) {
  int axis = last_axis(c->row_axes);
  const Expr *step = c->row_start && c->row_axes ? expr_stride(m->cx, c->row_start, axis) : NULL;
  // AVX2 has no registers to spare for the loads that such rows would share.
  if (m->level < LEVEL_V4 || !step || !expr_is_constant(step) || expr_is(step, 0))
    return;
  bool may_change = c->tile.panels == 1 && !c->tile.is_lanewise;
  for (int rows = may_change ? 16 : c->tile.rows; rows >= (may_change ? 8 : c->tile.rows); rows--)
    if (expr_exact_div(m->cx, k->axes.items[axis].extent, expr_int(m->cx, rows))) {
      c->tile.rows = rows;
      c->tile.row_step = expr_constant_term(step);
      return;
    }
}

static void choose_tile(const CpuModule *m, const Kernel *k, Contraction *c) {
  (c->tile.is_lanewise ? choose_lanewise_shape : choose_shape)(m, c);
  if (expr_is(c->panels, 1))
    c->tile.panels = 1;
  space_rows_evenly(m, k, c);
  double rows = c->rows->estimate;
  if (c->rows->is_static && rows >= 1 && rows < c->tile.rows)
    c->tile.rows = (int)rows;
  c->tile.sums_stride = c->tile.panels * PANEL;
  c->strip_rows = STRIP_ROWS / c->tile.rows * c->tile.rows;
}

const Expr *right_bytes(Context *cx, const Contraction *c, const Expr *panels) {
  return expr_mul(cx, panels, expr_scale(cx, c->panel_elements, dtype_bytes(c->tile.right)));
}

static int64_t left_budget(const CpuModule *m) {
  return m->level >= LEVEL_V4 ? 400 << 10 : 200 << 10;
}

static const Expr *choose_block_rows(const CpuModule *m, const Kernel *k, const Contraction *c) {
  Context *cx = m->cx;
  if (c->packs_in_place)
    return expr_scale(cx, expr_ceil_div(cx, c->rows, c->tile.rows), c->tile.rows);
  int strip = c->strip_rows;
  if (c->patch.kernel) {
    const Expr *rows = choose_patch_rows(k, c, left_budget(m) / dtype_bytes(c->tile.left));
    return expr_scale(cx, expr_ceil_div(cx, rows, strip), strip);
  }
  const Expr *strips = expr_int(cx, 1);
  if (!c->panels->is_static || right_bytes(cx, c, c->panels)->estimate > SMALL_RIGHT_BYTES) {
    const Expr *bytes =
        expr_scale(cx, c->tile.left_stride, (int64_t)strip * dtype_bytes(c->tile.left));
    const Expr *fitting = expr_div(cx, expr_int(cx, left_budget(m)), bytes);
    strips = expr_max(cx, strips, expr_min(cx, fitting, expr_int(cx, MAX_BLOCK_ROWS / strip)));
  }
  return expr_scale(cx, strips, strip);
}

bool has_fixed_right(const Kernel *k, const bool *is_constant) {
  return scalar_is_fixed(k, kernel_dot(k)->operands[1], is_constant) &&
         kernel_volume(k, ~kernel_axes(k, ROLE_ROW) & axes_below(k->axes.count))->is_static;
}

// A long chain of arithmetic runs at the pace of its latency, unless several vectors go together.
// After a shallow product, even the epilogue's loop counts.
static int choose_epilogue_lanes(const Kernel *k, const Contraction *c) {
  bool is_costly = c->tile.is_lanewise || c->depth->estimate <= SHALLOW_DEPTH;
  FOR_EACH (s, k->scalars) {
    is_costly |= s->kind == SCALAR_APPLY && op_table[s->op].traits & COSTLY;
    if (s->index && !expr_stride(k->cx, s->index, c->column_axis))
      return c->column_lanes;
  }
  const Expr *columns = k->axes.items[c->column_axis].extent;
  bool divides = expr_exact_div(k->cx, columns, expr_int(k->cx, c->tile.sums_stride));
  return is_costly && divides ? c->tile.sums_stride : c->column_lanes;
}

static void lay_out_depth(const Kernel *k, Contraction *c) {
  Context *cx = k->cx;
  AxisSet outer = c->depth_axes & ~c->run_axes;
  c->run_length = kernel_volume(k, c->run_axes);
  if (c->tile.right == DTYPE_BF16)
    c->run_length = expr_scale(cx, expr_ceil_div(cx, c->run_length, 2), 2);
  c->depth_position = expr_add(cx, expr_mul(cx, kernel_position(k, outer), c->run_length),
                               kernel_position(k, c->run_axes));
  c->tile.depth = expr_mul(cx, kernel_volume(k, outer), c->run_length);
  c->panel_elements = expr_scale(cx, c->tile.depth, PANEL);
}

Contraction plan_contraction(const CpuModule *m, const Kernel *k, int buffer_count,
                             const bool *is_constant) {
  Context *cx = m->cx;
  Contraction c = {.packed_buffer = buffer_count,
                   .dot = kernel_dot(k),
                   .batch_axes = kernel_axes(k, ROLE_PARALLEL),
                   .row_axes = kernel_axes(k, ROLE_ROW),
                   .depth_axes = kernel_axes(k, ROLE_INNER),
                   .column_axis = last_axis(kernel_axes(k, ROLE_COLUMN))};
  const Expr *columns = k->axes.items[c.column_axis].extent;
  c.column_lanes = fitting_lanes(columns, PANEL);
  c.batches = kernel_volume(k, c.batch_axes);
  c.rows = kernel_volume(k, c.row_axes);
  c.depth = kernel_volume(k, c.depth_axes);
  c.run_axes = c.depth_axes;
  c.panels = expr_ceil_div(cx, columns, PANEL);

  bool narrows = k->precision == PRECISION_MEDIUM && m->narrows;
  DType left = narrows ? DTYPE_BF16 : c.dot->operands[0]->dtype;
  c.tile.right = narrows ? DTYPE_BF16 : c.dot->operands[1]->dtype;
  c.tile.is_lanewise = c.dot->operands[0]->axes & axis_bit(c.column_axis);
  if (c.tile.is_lanewise)
    c.tile.right = DTYPE_F32;
  bool multiplies_bf16 = m->level == LEVEL_V4_BF16 && left == DTYPE_BF16 && left == c.tile.right;
  c.tile.left = multiplies_bf16 ? DTYPE_BF16 : DTYPE_F32;
  c.tile.left_stride = fill_odd_lines(cx, c.depth, c.tile.left);
  // A lanewise patch is as wide as the tile, and a tile of listed rows has a limit on them.
  choose_tile(m, k, &c);
  c.windows = find_windows(k);
  if (plan_row_table(k, &c))
    choose_tile(m, k, &c);
  lay_out_depth(k, &c);
  ENSURE(cx, c.patch.kernel || !c.tile.is_lanewise);
  c.epilogue_lanes = choose_epilogue_lanes(k, &c);
  c.packs_constants = has_fixed_right(k, is_constant);
  // With a single block of rows each panel is used once, so it need never leave the cache.
  c.packs_in_place = !c.packs_constants && !k->keeps_right &&
                     expr_at_most(cx, c.rows, expr_int(cx, MAX_BLOCK_ROWS));
  c.block_rows = choose_block_rows(m, k, &c);
  return c;
}
