// Plans a left operand that tiles read through a table of where each row starts.
//
// A convolution's windows overlap, so packing them as rows would copy each element once for each
// tap. The patch of the input that lies under a block of rows is packed instead, once, with its
// padding. An operand that already lies in memory as a tile wants it is not packed at all.
#include "codegen/cpu/contraction.h"

// With more panels than this, a packed copy is read often enough to repay its better layout.
enum { FEW_PANELS = 8 };
enum { ALIASING_PITCH = 256, HALOS_IN_BLOCK = 6, MIN_BLOCK_ROWS = 384 };

// ---- Finding windows ----

// Whether `far` moves each index of the left operand the same number of times as far as `near`.
// Returns that number, or 0.
static int64_t step_ratio(const Kernel *k, Scalars left, int far, int near) {
  int64_t ratio = 0;
  FOR_EACH (s, left) {
    if (!s->index || !(s->index->axes & (axis_bit(far) | axis_bit(near))))
      continue;
    const Expr *long_step = expr_stride(k->cx, s->index, far);
    const Expr *step = expr_stride(k->cx, s->index, near);
    const Expr *times =
        long_step && step && !expr_is(step, 0) ? expr_exact_div(k->cx, long_step, step) : NULL;
    if (!times || !expr_is_constant(times) || expr_constant_term(times) < 1 ||
        (ratio && ratio != expr_constant_term(times)))
      return 0;
    ratio = expr_constant_term(times);
  }
  return ratio;
}

static bool find_window(const Kernel *k, Scalars left, int row, int tap, Window *window) {
  int64_t stride = step_ratio(k, left, row, tap), spacing = step_ratio(k, left, tap, row);
  if (stride && k->axes.items[tap].extent->estimate > (double)stride)
    *window = (Window){row, tap, stride, 1};
  else if (spacing && k->axes.items[row].extent->estimate > (double)spacing)
    *window = (Window){row, tap, 1, spacing};
  else
    return false;
  return true;
}

Windows find_windows(const Kernel *k) {
  Windows windows = {0};
  Scalars left = scalar_parts(k, kernel_dot(k)->operands[0]);
  FOR_EACH (s, left)
    if (s->kind == SCALAR_CHECK)
      return windows;
  AxisSet taps = kernel_axes(k, ROLE_INNER);
  FOR_EACH_AXIS (row, kernel_axes(k, ROLE_ROW))
    FOR_EACH_AXIS (tap, taps) {
      Window window;
      if (find_window(k, left, row, tap, &window)) {
        PUSH(k->cx, windows, window);
        taps &= ~axis_bit(tap);
        break;
      }
    }
  return windows;
}

bool runs_along(const Kernel *k, const Scalar *operand, int axis) {
  Scalars parts = scalar_parts(k, operand);
  FOR_EACH (s, parts)
    if (s->kind == SCALAR_LOAD && s->axes & axis_bit(axis) && !index_is_adjacent(k, s->index, axis))
      return false;
  return true;
}

// ---- The patch as a kernel ----

// How many places of the patch one window covers.
static const Expr *window_reach(const Kernel *k, Window window) {
  const Expr *taps = expr_max(k->cx, k->axes.items[window.tap].extent, expr_int(k->cx, 1));
  return expr_offset(k->cx, expr_scale(k->cx, taps, window.spacing), 1 - window.spacing);
}

static const Expr *replace_axis(const Atom *leaf, void *replacements) {
  return leaf->kind == ATOM_AXIS ? ((const Expr **)replacements)[leaf->number] : NULL;
}

// The left operand alone, over axes in which each window's row runs along the patch, and its taps
// are gone.
static void build_patch_kernel(const Kernel *k, Contraction *c) {
  Context *cx = k->cx;
  Kernel *patch = NEW(cx, Kernel);
  patch->cx = cx;
  FOR_EACH (axis, k->axes)
    PUSH(cx, patch->axes, axis);
  const Expr *replacements[MAX_AXES] = {0};
  FOR_EACH (window, c->windows) {
    const Expr *rows = expr_max(cx, k->axes.items[window.row].extent, expr_int(cx, 1));
    patch->axes.items[window.row].extent = expr_add(
        cx, expr_scale(cx, expr_offset(cx, rows, -1), window.stride), window_reach(k, window));
    patch->axes.items[window.tap].extent = expr_int(cx, 1);
    replacements[window.row] = replacements[window.tap] = expr_int(cx, 0);
    replacements[window.spacing == 1 ? window.tap : window.row] = kernel_axis(patch, window.row);
  }

  Scalars left = scalar_parts(k, c->dot->operands[0]);
  const Scalar **copies = NEW_ARRAY(cx, const Scalar *, k->scalars.count);
  Map done = {0};
  FOR_EACH (s, left) {
    Scalar copy = *s;
    copy.index = s->index ? expr_rewrite(cx, s->index, replace_axis, replacements, &done) : NULL;
    for (int i = 0; i < 3 && s->operands[i]; i++)
      copy.operands[i] = copies[s->operands[i]->id];
    copies[s->id] = scalar_intern(patch, copy);
  }
  c->patch.kernel = patch;
  c->patch.value = copies[c->dot->operands[0]->id];
}

// The axis that the patch is packed along: the channels, which are the depth of a convolution and
// the rows of its weight's gradient.
static int choose_patch_vector(const Kernel *k, const Contraction *c, AxisSet depth_axes) {
  if (c->tile.is_lanewise)
    return c->column_axis;
  const Scalar *left = c->dot->operands[0];
  int row = last_axis(c->row_axes), depth = last_axis(depth_axes);
  bool takes_row = depth == NO_AXIS || (!runs_along(k, left, depth) && runs_along(k, left, row));
  return takes_row ? row : depth;
}

// Decides where each element of the patch lies, and returns that place in the axes of `k`.
static const Expr *lay_out_patch(const Kernel *k, Contraction *c) {
  Context *cx = k->cx;
  Patch *patch = &c->patch;
  const Kernel *view = patch->kernel;
  AxisSet within = c->depth_axes;
  FOR_EACH (window, c->windows)
    within &= ~axis_bit(window.tap);
  patch->vector = choose_patch_vector(k, c, within);
  patch->line_axes = c->row_axes & ~axis_bit(patch->vector);
  patch->whole_axes = within & ~axis_bit(patch->vector);
  if (c->tile.left == DTYPE_BF16 && patch->vector != last_axis(c->depth_axes)) {
    c->tile.left = DTYPE_F32;
    c->tile.holds_pairs = true;
  }

  const Expr *lanes = c->tile.is_lanewise ? expr_int(cx, c->tile.sums_stride)
                                          : view->axes.items[patch->vector].extent;
  patch->pitch = expr_mul(cx, kernel_volume(view, patch->whole_axes), lanes);
  // Keeps the rows of a tile in different sets of the cache.
  if (expr_exact_div(cx, patch->pitch, expr_int(cx, ALIASING_PITCH)))
    patch->pitch = expr_offset(cx, patch->pitch, line_elements(c->tile.left));
  patch->place = expr_add(cx, expr_mul(cx, kernel_position(view, patch->line_axes), patch->pitch),
                          expr_mul(cx, kernel_position(view, patch->whole_axes), lanes));
  if (!c->tile.is_lanewise)
    patch->place = expr_add(cx, patch->place, kernel_axis(view, patch->vector));

  const Expr *replacements[MAX_AXES] = {0};
  FOR_EACH (window, c->windows)
    replacements[window.row] =
        expr_add(cx, expr_scale(cx, kernel_axis(k, window.row), window.stride),
                 expr_scale(cx, kernel_axis(k, window.tap), window.spacing));
  return expr_rewrite(cx, patch->place, replace_axis, replacements, &(Map){0});
}

// ---- Planning ----

// Gives the tile the loops that walk a row, whose elements lie at `place`, if it can walk them.
static bool plan_walk(const Kernel *k, Contraction *c, const Expr *place) {
  Context *cx = k->cx;
  Tile *tile = &c->tile;
  const Expr *zeros[MAX_AXES] = {0};
  FOR_EACH_AXIS (axis, c->depth_axes) {
    DepthLoop loop = {k->axes.items[axis].extent, expr_stride(cx, place, axis)};
    if (!loop.stride || !loop.stride->is_size)
      return false;
    if (tile->loop_count && last_loop(&c->tile).stride == expr_mul(cx, loop.stride, loop.extent))
      loop.extent = expr_mul(cx, loop.extent, tile->loops[--tile->loop_count].extent);
    else
      c->run_axes = 0;
    c->run_axes |= axis_bit(axis);
    tile->loops[tile->loop_count++] = loop;
    zeros[axis] = expr_int(cx, 0);
  }
  c->row_start = expr_rewrite(cx, place, replace_axis, zeros, &(Map){0});
  return true;
}

static bool has_odd_runs(Context *cx, const Contraction *c) {
  return c->tile.right == DTYPE_BF16 &&
         !expr_exact_div(cx, last_loop(&c->tile).extent, expr_int(cx, 2));
}

static bool plan_reading_in_place(const Kernel *k, Contraction *c) {
  const Scalar *left = c->dot->operands[0];
  if (c->tile.is_lanewise || left->kind != SCALAR_LOAD || left->operands[0] ||
      left->dtype != c->tile.left || index_inputs(k, left->index).count ||
      (!c->windows.count && c->panels->estimate > FEW_PANELS))
    return false;
  return plan_walk(k, c, left->index) && expr_is(last_loop(&c->tile).stride, 1) &&
         !has_odd_runs(k->cx, c);
}

// Packs a line of few channels as one long vector, if the operand holds it that way too.
static void join_lines(Contraction *c) {
  Patch *patch = &c->patch;
  Kernel *view = patch->kernel;
  int line = last_axis(patch->line_axes);
  Axis *lines = &view->axes.items[line], *vector = &view->axes.items[patch->vector];
  if (c->tile.is_lanewise || patch->pitch != vector->extent || line == c->windows.items[0].row ||
      patch->whole_axes)
    return;
  FOR_EACH (s, view->scalars)
    if (s->index && !index_runs_on(view, s->index, line, patch->vector))
      return;
  patch->pitch = vector->extent = expr_mul(view->cx, vector->extent, lines->extent);
  lines->extent = expr_int(view->cx, 1);
  patch->line_axes &= ~axis_bit(line);
  patch->whole_axes = axis_bit(line);
}

static bool plan_patch(const Kernel *k, Contraction *c) {
  if (!c->windows.count)
    return false;
  build_patch_kernel(k, c);
  const Expr *place = lay_out_patch(k, c);
  // A block packs whole lines, so they must be shorter than the windows' outermost axis.
  if (!(c->patch.line_axes & axis_bit(c->windows.items[0].row)))
    return false;
  join_lines(c);
  return plan_walk(k, c, place);
}

bool plan_row_table(const Kernel *k, Contraction *c) {
  if (!c->depth_axes || count_axes(c->depth_axes) > MAX_DEPTH_LOOPS)
    return false;
  Contraction patched = *c, in_place = *c;
  bool has_patch = plan_patch(k, &patched);
  // Only some CPUs can read in place, and the others must agree with them on where pairs start.
  if (!(has_patch && has_odd_runs(k->cx, &patched)) && plan_reading_in_place(k, &in_place))
    *c = in_place;
  else if (has_patch)
    *c = patched;
  return c->row_start;
}

static AxisSet rows_inside(const Contraction *c, Window window) {
  return c->row_axes & ~axes_below(window.row + 1);
}

const Expr *choose_patch_rows(const Kernel *k, const Contraction *c, int64_t budget) {
  Context *cx = k->cx;
  Window outer = c->windows.items[0];
  AxisSet image = rows_inside(c, outer) | axis_bit(outer.row);
  const Expr *one = expr_int(cx, 1), *rows = kernel_volume(k, image);
  const Expr *elements =
      expr_mul(cx, kernel_volume(c->patch.kernel, image & c->patch.line_axes), c->patch.pitch);
  const Expr *fitting = expr_div(cx, expr_scale(cx, rows, budget), expr_max(cx, elements, one));
  // A patch also holds what lies under this many rows after its own.
  const Expr *halo = expr_ceil_div(cx, expr_offset(cx, window_reach(k, outer), -1), outer.stride);
  halo = expr_min(cx, expr_mul(cx, halo, kernel_volume(k, rows_inside(c, outer))), rows);
  const Expr *wanted =
      expr_max(cx, expr_scale(cx, halo, HALOS_IN_BLOCK), expr_int(cx, MIN_BLOCK_ROWS));
  return expr_max(cx, expr_min(cx, wanted, fitting), expr_max(cx, halo, one));
}

// A bound: `rows` take that many steps along the outermost window's axis, and cross that many of
// its ends.
const Expr *patch_elements(const Kernel *k, const Contraction *c, const Expr *rows) {
  Context *cx = k->cx;
  Window outer = c->windows.items[0];
  const Expr *one = expr_int(cx, 1);
  const Expr *steps = expr_offset(
      cx, expr_div(cx, rows, expr_max(cx, kernel_volume(k, rows_inside(c, outer)), one)), 1);
  const Expr *ends =
      expr_offset(cx, expr_div(cx, steps, expr_max(cx, k->axes.items[outer.row].extent, one)), 1);
  const Expr *places = expr_add(cx, expr_scale(cx, steps, outer.stride),
                                expr_mul(cx, expr_offset(cx, ends, 1), window_reach(k, outer)));
  AxisSet inside = rows_inside(c, outer) & c->patch.line_axes;
  places = expr_min(cx, places, kernel_volume(c->patch.kernel, c->patch.line_axes & ~inside));
  const Expr *elements =
      expr_mul(cx, expr_mul(cx, places, kernel_volume(c->patch.kernel, inside)), c->patch.pitch);
  // Pairing reads one step and a vector past the end.
  return c->tile.holds_pairs
             ? expr_add(cx, elements, expr_offset(cx, last_loop(&c->tile).stride, PANEL))
             : elements;
}
