// Stores that may collide. A few of them run in order in one thread. More are sorted by where they
// go, with a stable sort, and then one thread deals with each run of equal places: it stores the
// last, or adds them up. A long run is added up in pieces, and the pieces in one more launch.
#include "codegen/cuda/templates.h"

#include <math.h>

enum { FEW_STORES = 16 };

// These mirror the prelude.
enum { SORT_BLOCK = 128, MERGED_RUNS = 16, PIECE = 32 };
enum { ITEM_KEY, ITEM_POINT, ITEM_FIELDS };
enum { PIECE_LENGTH, PIECE_STARTS_RUN, PIECE_FOLLOWERS, PIECE_FIELDS };

typedef struct {
  RecipeBuilder *b;
  const Task *t;
  Effect store;
  AxisSet sorted, width; // The width only adds to the index, whatever the sorted axes make of it.
  const Expr *count;     // Of the points along the sorted axes.
  int items;             // A buffer.
} Scatter;

// ---- Sorting ----

static void append_keys(const Scatter *s) {
  Context *cx = s->b->cx;
  Task *keys = task_create(s->t->k, KERNEL_MAP), *checks = task_create(s->t->k, KERNEL_MAP);
  Substitution *sub = substitution_create(s->t, keys), *all = substitution_create(s->t, checks);
  substitute_alike(sub, s->sorted, ROLE_PARALLEL);
  substitute_position(sub, s->width, expr_int(cx, 0));
  substitute_alike(all, s->sorted | s->width, ROLE_PARALLEL);
  FOR_EACH (output, s->t->outputs)
    if (output.effect.buffer == NO_STORE)
      substitute_outputs(output_axes(output) & s->width ? all : sub, (Outputs){&output, 1, 1});
  const Expr *point = kernel_position(keys->k, outer_axes(keys));
  const Expr *fields[] = {[ITEM_KEY] = substitute_index(sub, s->store.index), [ITEM_POINT] = point};
  for (int i = 0; i < ITEM_FIELDS; i++)
    task_store(keys, s->items, expr_offset(cx, expr_scale(cx, point, ITEM_FIELDS), i),
               scalar_index(keys->k, fields[i]), NULL);
  append_task(s->b, keys);
  append_task(s->b, checks);
}

// A thread for each item, unless there are no more than `least`.
static void append_helper(const Scatter *s, const char *kind, const char *text, int from, int to,
                          Sizes sizes, int64_t least) {
  Context *cx = s->b->cx;
  const Expr *excess = expr_max(cx, expr_offset(cx, s->count, -least), expr_int(cx, 0));
  const Expr *blocks =
      expr_mul(cx, expr_ceil_div(cx, s->count, SORT_BLOCK), expr_min(cx, excess, expr_int(cx, 1)));
  BufferList buffers = {COPY_ARRAY(cx, int, ((int[]){from, to}), 2), 2, 2};
  PUSH(cx, s->b->recipe->actions,
       launch_action(cx, module_add_kernel(s->b->module, kind, SORT_BLOCK, text), NULL, blocks,
                     NULL, buffers, sizes));
}

// If the count is not known, merges are left out in pairs, so that the result's place is.
static void append_sort(Scatter *s) {
  static const char text[] = "(const Item *from, Item *to, i64 count, i64 run) {\n"
                             "  merge_runs(from, to, count, run);\n}\n";
  Context *cx = s->b->cx;
  int spare = recipe_temporary(s->b, DTYPE_I64, expr_scale(cx, s->count, ITEM_FIELDS));
  double most = s->count->is_static ? s->count->estimate : pow(MERGED_RUNS, 10);
  for (int64_t run = 1, merges = 0; (double)run < most; run *= MERGED_RUNS, merges++) {
    append_helper(s, "merge", text, s->items, spare,
                  (Sizes){(const Expr *[]){s->count, expr_int(cx, run)}, 2},
                  merges % 2 ? run / MERGED_RUNS : run);
    int merged = spare;
    spare = s->items;
    s->items = merged;
  }
}

// ---- Visiting the points in sorted order ----

static const Scalar *load_field(Task *t, int buffer, DType dtype, const Expr *row, int field,
                                int fields) {
  Context *cx = t->k->cx;
  return task_load(t, buffer, dtype, expr_offset(cx, expr_scale(cx, row, fields), field), NULL);
}

// Adds the axes of the width, and returns the position along them.
static const Expr *add_width(const Scatter *s, Task *t) {
  AxisSet before = outer_axes(t);
  FOR_EACH_AXIS (axis, s->width)
    kernel_add_axis(t->k, s->t->k->axes.items[axis].extent, ROLE_PARALLEL);
  return kernel_position(t->k, outer_axes(t) & ~before);
}

// The scatter at the point of an item.
static Substitution *visit(const Scatter *s, Task *t, const Expr *item) {
  Substitution *sub = substitution_create(s->t, t);
  int next = 1;
  FOR_EACH_AXIS (axis, s->width)
    sub->axes[axis] = expr_axis(t->k->cx, next++, s->t->k->axes.items[axis].extent);
  const Scalar *point = load_field(t, s->items, DTYPE_I64, item, ITEM_POINT, ITEM_FIELDS);
  substitute_position(sub, s->sorted, scalar_as_index(t->k, point, s->count));
  return sub;
}

static void store_at(const Scatter *s, Task *t, const Expr *item, const Scalar *x,
                     const Scalar *guard) {
  Effect store = s->store;
  store.value = x;
  store.index = substitute_index(visit(s, t, item), store.index);
  PUSH(t->k->cx, t->outputs, (Output){store, guard});
}

static void append_last_stores(const Scatter *s) {
  Context *cx = s->b->cx;
  Task *t = task_create(s->t->k, KERNEL_MAP);
  Kernel *k = t->k;
  const Expr *item = kernel_add_axis(t->k, s->count, ROLE_PARALLEL),
             *last = expr_offset(cx, s->count, -1);
  add_width(s, t);
  const Expr *next = expr_min(cx, expr_offset(cx, item, 1), last);
  const Scalar *differs =
      scalar_apply(k, OP_NE, load_field(t, s->items, DTYPE_I64, item, ITEM_KEY, ITEM_FIELDS),
                   load_field(t, s->items, DTYPE_I64, next, ITEM_KEY, ITEM_FIELDS), NULL);
  const Scalar *is_last =
      scalar_apply(k, OP_EQ, scalar_index(k, item), scalar_index(k, last), NULL);
  store_at(s, t, item, substitute_scalar(visit(s, t, item), s->store.value),
           scalar_apply(k, OP_BITWISE_OR, differs, is_last, NULL));
  append_task(s->b, t);
}

static const Scalar *compare_with_0(Task *t, Op op, const Scalar *x) {
  return scalar_apply(t->k, op, x, scalar_constant(t->k, x->dtype, (Number){0}), NULL);
}

// A piece ends with its run, or at a multiple of PIECE. The first of a run is added to the result,
// and the others are left in `partials`.
static void append_pieces(const Scatter *s, int pieces, int partials) {
  Context *cx = s->b->cx;
  Task *t = task_create(s->t->k, KERNEL_REDUCE);
  const Expr *item = kernel_add_axis(t->k, s->count, ROLE_PARALLEL), *across = add_width(s, t);
  const Expr *member = expr_add(cx, item, kernel_add_axis(t->k, expr_int(cx, PIECE), ROLE_INNER));
  const Scalar *sum =
      task_reduce(t, OP_ADD, substitute_scalar(visit(s, t, member), s->store.value));
  const Scalar *starts = load_field(t, pieces, DTYPE_I32, item, PIECE_STARTS_RUN, PIECE_FIELDS);
  t->length = load_field(t, pieces, DTYPE_I32, item, PIECE_LENGTH, PIECE_FIELDS);
  store_at(s, t, item, sum, compare_with_0(t, OP_NE, starts));
  const Expr *row =
      expr_mul(cx, expr_div(cx, item, expr_int(cx, PIECE)), kernel_volume(s->t->k, s->width));
  task_store(t, partials, expr_add(cx, row, across), sum,
             scalar_apply(t->k, OP_BITWISE_AND, compare_with_0(t, OP_EQ, starts),
                          compare_with_0(t, OP_NE, t->length), NULL));
  append_task(s->b, t);
}

static void append_followers(const Scatter *s, int pieces, int partials, const Expr *rows) {
  Context *cx = s->b->cx;
  Task *t = task_create(s->t->k, KERNEL_REDUCE);
  const Expr *first = kernel_add_axis(t->k, rows, ROLE_PARALLEL), *across = add_width(s, t);
  const Expr *row = expr_add(cx, first, kernel_add_axis(t->k, rows, ROLE_INNER));
  const Expr *item = expr_scale(cx, first, PIECE);
  const Scalar *partial =
      task_load(t, partials, dtype_arithmetic(s->store.dtype),
                expr_add(cx, expr_mul(cx, row, kernel_volume(s->t->k, s->width)), across), NULL);
  t->length = load_field(t, pieces, DTYPE_I32, item, PIECE_FOLLOWERS, PIECE_FIELDS);
  store_at(s, t, item, task_reduce(t, OP_ADD, partial), compare_with_0(t, OP_NE, t->length));
  append_task(s->b, t);
}

static void append_sums(const Scatter *s) {
  static const char text[] = "(const Item *items, Piece *pieces, i64 count) {\n"
                             "  measure_pieces(items, pieces, count);\n}\n";
  Context *cx = s->b->cx;
  const Expr *rows = expr_ceil_div(cx, s->count, PIECE);
  int pieces = recipe_temporary(s->b, DTYPE_I32, expr_scale(cx, s->count, PIECE_FIELDS));
  int partials = recipe_temporary(s->b, dtype_arithmetic(s->store.dtype),
                                  expr_mul(cx, rows, kernel_volume(s->t->k, s->width)));
  append_helper(s, "pieces", text, s->items, pieces, (Sizes){(const Expr *[]){s->count}, 1}, 0);
  append_pieces(s, pieces, partials);
  if (!expr_is(rows, 1))
    append_followers(s, pieces, partials, rows);
}

static void append_sorted(RecipeBuilder *b, const Task *t) {
  Scatter s = {.b = b, .t = t};
  FOR_EACH (output, t->outputs)
    if (output.effect.buffer != NO_STORE)
      s.store = output.effect;
  ENSURE(b->cx, s.store.index);
  FOR_EACH_AXIS (axis, outer_axes(t))
    s.width |= expr_stride(b->cx, s.store.index, axis) ? axis_bit(axis) : 0;
  s.sorted = (outer_axes(t) | inner_axes(t)) & ~s.width;
  s.count = kernel_volume(t->k, s.sorted);
  s.items = recipe_temporary(b, DTYPE_I64, expr_scale(b->cx, s.count, ITEM_FIELDS));
  append_keys(&s);
  append_sort(&s);
  if (s.store.accumulates)
    append_sums(&s);
  else
    append_last_stores(&s);
}

void append_scatter(RecipeBuilder *b, const Task *t) {
  const Expr *length = kernel_volume(t->k, inner_axes(t));
  if (length->is_static && length->estimate <= FEW_STORES) {
    append_rows(b, t, false);
    return;
  }
  int first = b->recipe->actions.count;
  if (!length->is_static)
    add_short_rows(b, t, FEW_STORES);
  append_sorted(b, t);
  if (!length->is_static)
    skip_to_end(b, first);
}
