#include "codegen/cuda/contraction.h"

#include "codegen/cuda/task.h"
#include "runtime/routines.h"

#include <math.h>

enum {
  MATRICES = MATMUL_RESULT + 1,
  ALIGNED_BYTES = 16,
  LEAST_ROWS = 64, // Of each matrix, if rows are to be cut into a batch.
  // cuBLASLt is several times slower on rows that are not aligned. Copying them pays once each
  // element takes part in this many products, in a problem that outlasts a launch.
  MUCH_REUSE = 256,
  MANY_PRODUCTS = 1 << 28,
};

// A matrix of the call. Without a buffer it is yet to be packed.
typedef struct {
  int buffer;
  DType dtype;
  const Expr *fields[MATRIX_FIELDS];
} Matrix;

// The axes of the kernel that make up each size of the call.
typedef struct {
  AxisSet batches, rows, columns, depth;
} Shape;

typedef struct {
  Context *cx;
  const Kernel *k;
  const Scalar *dot;
  DType operands;
  Epilogue epilogue;
  Shape shape;
  Matrix matrices[MATRICES + 1]; // Then the bias, as a row.

  Backend *backend;
  LaunchAdder *add_launches;
  int buffer_count;
  const bool *is_constant;
  Recipe recipe;
} Mapping;

// The axes that each of a matrix's strides steps along.
static AxisSet axes_of(Shape shape, int which, int field) {
  if (field == MATRIX_BATCH_STRIDE)
    return which == MATMUL_BIAS ? 0 : shape.batches;
  if (field == MATRIX_ROW_STRIDE && which != MATMUL_RIGHT)
    return which == MATMUL_BIAS ? 0 : shape.rows;
  return field == MATRIX_ROW_STRIDE || which == MATMUL_LEFT ? shape.depth : shape.columns;
}

static const Scalar *scalar_of(const Mapping *m, int which) {
  if (which == MATMUL_BIAS)
    return m->epilogue.bias;
  return which == MATMUL_RESULT ? m->epilogue.value : m->dot->operands[which];
}

static DType dtype_of(const Mapping *m, int which) {
  return which < MATMUL_RESULT ? m->operands : m->epilogue.dtype;
}

static bool is_fixed(const Mapping *m, int which) {
  return which != MATMUL_RESULT && scalar_is_fixed(m->k, scalar_of(m, which), m->is_constant);
}

// ---- Matrices that are used in place ----

// False unless each group of axes moves the index as one axis would.
static bool find_fields(const Mapping *m, int which, const Expr *index, Matrix *matrix) {
  Context *cx = m->cx;
  const Expr *zero = expr_int(cx, 0), *offset = index;
  for (int field = MATRIX_BATCH_STRIDE; field < MATRIX_FIELDS; field++) {
    AxisSet axes = axes_of(m->shape, which, field);
    const Expr *stride = axes ? expr_stride(cx, index, last_axis(axes)) : zero;
    if (!stride || !stride->is_size || !expr_at_most(cx, zero, stride))
      return false;
    matrix->fields[field] = stride;
    offset = expr_sub(cx, offset, expr_mul(cx, stride, kernel_position(m->k, axes)));
  }
  matrix->fields[MATRIX_OFFSET] = offset;
  return offset->is_size;
}

static bool is_badly_aligned(const Mapping *m, int which, const Matrix *matrix) {
  AxisSet reuse = which == MATMUL_LEFT ? m->shape.columns : m->shape.rows;
  reuse = which == MATMUL_RESULT ? m->shape.depth : reuse;
  if (!is_fixed(m, which) &&
      (kernel_volume(m->k, reuse)->estimate < MUCH_REUSE ||
       kernel_volume(m->k, axes_below(m->k->axes.count))->estimate < MANY_PRODUCTS))
    return false;
  for (int field = 0; field < MATRIX_FIELDS; field++) {
    const Expr *step = matrix->fields[field];
    if (expr_is_constant(step) && (field == MATRIX_OFFSET || !expr_is(step, 1)) &&
        expr_constant_term(step) % (ALIGNED_BYTES / dtype_bytes(matrix->dtype)))
      return true;
  }
  return false;
}

// Whether elements are adjacent along one stride, in lines that do not overlap. A stride that only
// the call knows is taken on trust, as cuBLASLt can still refuse it.
static bool has_lines(const Mapping *m, int which, const Matrix *matrix, int along) {
  const Expr *between = matrix->fields[MATRIX_ROW_STRIDE + MATRIX_COLUMN_STRIDE - along];
  const Expr *length = kernel_volume(m->k, axes_of(m->shape, which, along));
  return expr_is(matrix->fields[along], 1) &&
         (!between->is_static || expr_at_most(m->cx, length, between));
}

static bool suits_library(const Mapping *m, int which, const Matrix *matrix) {
  if (which == MATMUL_BIAS)
    return expr_is(matrix->fields[MATRIX_COLUMN_STRIDE], 1);
  bool may_transpose = which != MATMUL_RESULT || !m->epilogue.bias;
  return (has_lines(m, which, matrix, MATRIX_COLUMN_STRIDE) ||
          (may_transpose && has_lines(m, which, matrix, MATRIX_ROW_STRIDE))) &&
         !is_badly_aligned(m, which, matrix);
}

static Matrix matrix_in_place(const Mapping *m, int which) {
  const Scalar *s = scalar_of(m, which);
  Matrix matrix = {s->number, dtype_of(m, which), {0}};
  const Expr *index = s->index;
  bool is_plain = s->kind == SCALAR_LOAD && !s->operands[0] && s->dtype == matrix.dtype;
  if (which == MATMUL_RESULT) {
    Effect store = m->k->effects.items[0];
    is_plain = m->k->effects.count == 1 && store.value == s && store.dtype == matrix.dtype;
    matrix.buffer = store.buffer;
    index = store.index;
  }
  if (!is_plain || !find_fields(m, which, index, &matrix) || !suits_library(m, which, &matrix))
    matrix.buffer = NO_BUFFER;
  return matrix;
}

// ---- The shape of the call ----

// An operand that all batches share is packed once.
static AxisSet packed_axes(const Mapping *m, int which, int field) {
  AxisSet axes = axes_of(m->shape, which, field);
  bool is_shared = which != MATMUL_RESULT && !(scalar_of(m, which)->axes & axes);
  return field == MATRIX_BATCH_STRIDE && is_shared ? 0 : axes;
}

static AxisSet all_packed_axes(const Mapping *m, int which) {
  return packed_axes(m, which, MATRIX_BATCH_STRIDE) | packed_axes(m, which, MATRIX_ROW_STRIDE) |
         packed_axes(m, which, MATRIX_COLUMN_STRIDE);
}

static double copied_bytes(const Mapping *m) {
  double bytes = 0;
  for (int which = 0; which < MATRICES; which++)
    if (matrix_in_place(m, which).buffer == NO_BUFFER && !is_fixed(m, which))
      bytes += kernel_volume(m->k, all_packed_axes(m, which))->estimate *
               dtype_bytes(dtype_of(m, which));
  return bytes;
}

// Rows that do not lie evenly may still do so within a batch, which shares the right operand.
static void choose_shape(Mapping *m) {
  const Kernel *k = m->k;
  Shape best = m->shape = (Shape){kernel_axes(k, ROLE_PARALLEL), kernel_axes(k, ROLE_ROW),
                                  kernel_axes(k, ROLE_COLUMN), kernel_axes(k, ROLE_INNER)};
  double least = copied_bytes(m);
  FOR_EACH_AXIS (axis, kernel_axes(k, ROLE_ROW)) {
    m->shape.batches |= axis_bit(axis);
    m->shape.rows &= ~axis_bit(axis);
    if (kernel_volume(k, m->shape.rows)->estimate >= LEAST_ROWS && copied_bytes(m) < least) {
      least = copied_bytes(m);
      best = m->shape;
    }
  }
  m->shape = best;
}

// ---- Temporaries ----

// Which stride of a packed operand should be 1, so that packing it is no transposition.
static int adjacent_field(const Mapping *m, int which) {
  Scalars parts = which < MATMUL_RESULT ? scalar_parts(m->k, scalar_of(m, which)) : (Scalars){0};
  FOR_EACH (s, parts)
    FOR_EACH_AXIS (axis, axes_of(m->shape, which, MATRIX_ROW_STRIDE))
      if (s->kind == SCALAR_LOAD && index_is_adjacent(m->k, s->index, axis))
        return MATRIX_ROW_STRIDE;
  return MATRIX_COLUMN_STRIDE;
}

static Matrix add_temporary_matrix(Mapping *m, int which) {
  Context *cx = m->cx;
  Matrix matrix = {m->buffer_count + m->recipe.temporaries.count, dtype_of(m, which), {0}};
  int along = adjacent_field(m, which), across = MATRIX_ROW_STRIDE + MATRIX_COLUMN_STRIDE - along;
  int unit = ALIGNED_BYTES / dtype_bytes(matrix.dtype);
  AxisSet batches = packed_axes(m, which, MATRIX_BATCH_STRIDE);
  const Expr *length = kernel_volume(m->k, packed_axes(m, which, along));
  const Expr *sizes[] = {kernel_volume(m->k, batches),
                         kernel_volume(m->k, packed_axes(m, which, across)),
                         expr_scale(cx, expr_ceil_div(cx, length, unit), unit)};
  PUSH(cx, m->recipe.temporaries, tensor_type(cx, matrix.dtype, sizes, COUNT_OF(sizes)));
  matrix.fields[MATRIX_OFFSET] = expr_int(cx, 0);
  matrix.fields[MATRIX_BATCH_STRIDE] = expr_scale(cx, expr_mul(cx, sizes[1], sizes[2]), !!batches);
  matrix.fields[across] = sizes[2];
  matrix.fields[along] = expr_int(cx, 1);
  return matrix;
}

// ---- Generated kernels ----

// Starts a kernel over some of the contraction's axes.
static Substitution *start_kernel(const Mapping *m, KernelKind kind, AxisSet outer, AxisSet inner) {
  Task *whole = COPY_ARRAY(m->cx, Task, &(Task){.k = (Kernel *)m->k}, 1);
  Substitution *sub = substitution_create(whole, task_create(m->k, kind));
  substitute_alike(sub, outer, ROLE_PARALLEL);
  substitute_alike(sub, inner, ROLE_INNER);
  return sub;
}

static const Expr *element_of(const Mapping *m, Substitution *sub, int which) {
  const Expr *const *fields = m->matrices[which].fields, *index = fields[MATRIX_OFFSET];
  for (int field = MATRIX_BATCH_STRIDE; field < MATRIX_FIELDS; field++)
    index = expr_add(
        m->cx, index,
        expr_mul(m->cx, fields[field], kernel_position(m->k, axes_of(m->shape, which, field))));
  return substitute_index(sub, index);
}

static const Scalar *load_matrix(const Mapping *m, Substitution *sub, int which) {
  const Matrix *matrix = &m->matrices[which];
  return task_load(sub->to, matrix->buffer, matrix->dtype, element_of(m, sub, which), NULL);
}

static void store_matrix(const Mapping *m, Substitution *sub, int which) {
  const Matrix *matrix = &m->matrices[which];
  PUSH(m->cx, sub->to->k->effects,
       (Effect){substitute_scalar(sub, scalar_of(m, which)), matrix->buffer, matrix->dtype,
                element_of(m, sub, which), false});
}

// Returns how many actions it took.
static int finish_kernel(Mapping *m, Substitution *sub, bool runs_once) {
  int first = m->recipe.actions.count;
  kernel_normalize(sub->to->k);
  m->add_launches(m->backend, &m->recipe, sub->to->k, m->buffer_count);
  for (int i = first; i < m->recipe.actions.count; i++)
    m->recipe.actions.items[i].runs_once = runs_once;
  return m->recipe.actions.count - first;
}

static void add_packing(Mapping *m, int which) {
  AxisSet axes = all_packed_axes(m, which);
  Substitution *sub = start_kernel(m, KERNEL_MAP, axes, 0);
  store_matrix(m, sub, which);
  finish_kernel(m, sub, is_fixed(m, which) && kernel_volume(m->k, axes)->is_static);
}

// Does what the call does, on the same matrices.
static int add_fallback(Mapping *m) {
  AxisSet depth = m->shape.depth;
  Substitution *sub =
      start_kernel(m, KERNEL_CONTRACTION, axes_below(m->k->axes.count) & ~depth, depth);
  Scalar dot = *m->dot;
  dot.operands[0] = load_matrix(m, sub, MATMUL_LEFT);
  dot.operands[1] = load_matrix(m, sub, MATMUL_RIGHT);
  sub->scalars[m->dot->id] = scalar_intern(sub->to->k, dot);
  if (m->epilogue.bias)
    sub->scalars[m->epilogue.bias->id] = load_matrix(m, sub, MATMUL_BIAS);
  store_matrix(m, sub, MATMUL_RESULT);
  return finish_kernel(m, sub, false);
}

static void add_rest_of_epilogue(Mapping *m) {
  Substitution *sub =
      start_kernel(m, KERNEL_MAP, axes_below(m->k->axes.count) & ~m->shape.depth, 0);
  sub->scalars[m->epilogue.value->id] = load_matrix(m, sub, MATMUL_RESULT);
  FOR_EACH (effect, m->k->effects) {
    effect.value = substitute_scalar(sub, effect.value);
    effect.index = substitute_index(sub, effect.index);
    PUSH(m->cx, sub->to->k->effects, effect);
  }
  finish_kernel(m, sub, false);
}

// ---- The call ----

static void add_call(Mapping *m, int matrix_count) {
  Context *cx = m->cx;
  const Expr **p = NEW_ARRAY(cx, const Expr *, MATMUL_PARAMETERS);
  Action call = {STEP_LIBRARY, routine_name(ROUTINE_MATMUL), ROUTINE_MATMUL,
                 .parameters = {p, MATMUL_PARAMETERS}};
  p[MATMUL_BATCHES] = kernel_volume(m->k, m->shape.batches);
  p[MATMUL_ROWS] = kernel_volume(m->k, m->shape.rows);
  p[MATMUL_COLUMNS] = kernel_volume(m->k, m->shape.columns);
  p[MATMUL_DEPTH] = kernel_volume(m->k, m->shape.depth);
  p[MATMUL_ALLOWS_TF32] = expr_int(cx, m->k->precision != PRECISION_HIGHEST);
  p[MATMUL_HAS_GELU] = expr_int(cx, m->epilogue.has_gelu);
  p[MATMUL_BIAS_OFFSET] =
      m->epilogue.bias ? m->matrices[MATMUL_BIAS].fields[MATRIX_OFFSET] : expr_int(cx, 0);
  for (int i = 0; i < MATRICES * MATRIX_FIELDS; i++)
    p[MATMUL_MATRICES + i] = m->matrices[i / MATRIX_FIELDS].fields[i % MATRIX_FIELDS];
  for (int which = 0; which < matrix_count; which++)
    PUSH(cx, call.buffers, m->matrices[which].buffer);

  int position = m->recipe.actions.count;
  PUSH(cx, m->recipe.actions, call);
  int fallback_actions = add_fallback(m);
  m->recipe.actions.items[position].body = fallback_actions;
}

// An index that is checked for each product belongs to neither operand.
static bool has_inner_effects(const Kernel *k) {
  FOR_EACH (effect, k->effects)
    if (effect.value->axes & kernel_axes(k, ROLE_INNER))
      return true;
  return false;
}

Recipe contraction_recipe(Backend *backend, const Kernel *k, int buffer_count,
                          const bool *is_constant, LaunchAdder *add_launches) {
  Mapping m = {.cx = k->cx,
               .k = k,
               .dot = kernel_dot(k),
               .backend = backend,
               .add_launches = add_launches,
               .buffer_count = buffer_count,
               .is_constant = is_constant};
  if (has_inner_effects(k)) {
    add_launches(backend, &m.recipe, k, buffer_count);
    return m.recipe;
  }
  DType left = m.dot->operands[0]->dtype;
  m.operands = left == m.dot->operands[1]->dtype ? left : DTYPE_F32;
  m.epilogue = find_epilogue(k, m.operands);
  choose_shape(&m);

  int matrix_count = MATRICES + (m.epilogue.bias != NULL);
  for (int which = 0; which < matrix_count; which++) {
    m.matrices[which] = matrix_in_place(&m, which);
    if (m.matrices[which].buffer != NO_BUFFER)
      continue;
    m.matrices[which] = add_temporary_matrix(&m, which);
    if (which != MATMUL_RESULT)
      add_packing(&m, which);
  }
  add_call(&m, matrix_count);
  if (m.matrices[MATMUL_RESULT].buffer >= buffer_count)
    add_rest_of_epilogue(&m);
  return m.recipe;
}
