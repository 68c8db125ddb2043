// Evaluates a fusion's body symbolically: each value, at the index where it is read, becomes a
// scalar. This is also where the rounding rules of docs/numerics.md are applied.
#include "codegen/lower.h"

#include "ir/infer.h"
#include "ir/shapes.h"

#include <string.h>

typedef struct {
  Graph *graph;
  Context *cx;
  const Block *body;
  const Sizes *strides;
  Map buffers;  // From a value's id to 1 + its buffer.
  Map lowered;  // From a value, an access and a guard to a scalar.
  Map complete; // From a value's id to an access that reaches each of its elements once.
  Domain domain;
  Kernel *k;
} Lowering;

// Where a value is read, and the condition under which that is in bounds, if there is one.
typedef struct {
  Access access;
  const Scalar *guard;
} Read;

static const Scalar *lower_value(Lowering *l, const Value *value, Read read);

static int buffer_of(const Lowering *l, const Value *value) {
  return (int)(intptr_t)map_find(&l->buffers, &value->id, sizeof value->id) - 1;
}

static const Expr *element_offset(const Lowering *l, int buffer, Access access) {
  const Expr *offset = expr_int(l->cx, 0);
  for (int d = 0; d < access.rank; d++)
    offset = expr_add(l->cx, offset, expr_mul(l->cx, access.index[d], l->strides[buffer].items[d]));
  return offset;
}

static void update_axes(Lowering *l) {
  l->k->axes.count = 0;
  for (int axis = 0; axis < l->domain.extents.count; axis++)
    PUSH(l->cx, l->k->axes,
         (Axis){l->domain.extents.items[axis],
                l->domain.inner & axis_bit(axis) ? ROLE_INNER : ROLE_PARALLEL});
}

// ---- Conditions ----

static const Scalar *integer(Lowering *l, DType dtype, int64_t value) {
  return scalar_constant(l->k, dtype, number_convert((Number){.integer = value}, DTYPE_I64, dtype));
}

static const Scalar *binary(Lowering *l, Op op, const Scalar *a, const Scalar *b) {
  return scalar_apply(l->k, op, a, b, NULL);
}

// NULL is the condition that always holds.
static const Scalar *both(Lowering *l, const Scalar *a, const Scalar *b) {
  if (a && b)
    return binary(l, OP_BITWISE_AND, a, b);
  return a ? a : b;
}

static const Scalar *is_at_most(Lowering *l, const Expr *a, const Expr *b) {
  if (expr_at_most(l->cx, a, b))
    return NULL;
  return binary(l, OP_LE, scalar_index(l->k, a), scalar_index(l->k, b));
}

static const Scalar *is_within(Lowering *l, const Expr *index, const Expr *size) {
  return both(l, is_at_most(l, expr_int(l->cx, 0), index),
              is_at_most(l, index, expr_offset(l->cx, size, -1)));
}

// `x` where `ok` holds. Elsewhere the call fails, or if guarded off goes on with `instead`.
static const Scalar *checked(Lowering *l, const Node *node, const Scalar *x, const Scalar *ok,
                             const Scalar *guard, int64_t instead, const char *cause) {
  const Scalar *check = scalar_intern(l->k, (Scalar){.kind = SCALAR_CHECK,
                                                     .dtype = x->dtype,
                                                     .number = l->k->failures.count,
                                                     .value = {.integer = instead},
                                                     .operands = {x, ok, guard}});
  PUSH(l->cx, l->k->failures, message_at(l->cx, node->origin.location, cause));
  PUSH(l->cx, l->k->effects, (Effect){.value = check, .buffer = NO_STORE});
  return check;
}

// ---- Ops ----

static const Scalar *lower_operand(Lowering *l, const Node *node, int i, Read read,
                                   const Expr *const *coordinates) {
  read.access = operand_access(l->cx, node, i, read.access, coordinates);
  return lower_value(l, node_operand(node, i), read);
}

// An operand with no more precision than its type has.
static const Scalar *lower_rounded(Lowering *l, const Node *node, int i, Read read,
                                   const Expr *const *coordinates) {
  return scalar_convert(l->k, lower_operand(l, node, i, read, coordinates),
                        node_operand(node, i)->type.dtype);
}

static const Scalar *lower_cast(Lowering *l, const Node *node, Read read) {
  DType dtype = node_result(node)->type.dtype;
  if (!dtype_is_float(dtype))
    return scalar_convert(l->k, lower_rounded(l, node, 0, read, NULL), dtype);
  const Scalar *x = lower_operand(l, node, 0, read, NULL);
  bool may_stay_wide = node->attrs.inserted && dtype_is_float(x->dtype);
  return scalar_convert(l->k, x, may_stay_wide ? dtype_arithmetic(dtype) : dtype);
}

static const Scalar *lower_primitive(Lowering *l, const Node *node, Read read) {
  unsigned traits = node_info(node)->traits;
  DType dtype = infer_operand_dtype(node);
  const Scalar *x[3] = {0};
  for (int i = 0; i < node->operands.count; i++) {
    if (traits & DISCRETE)
      x[i] = scalar_convert(l->k, lower_rounded(l, node, i, read, NULL), dtype);
    else
      x[i] = lower_operand(l, node, i, read, NULL);
    if (node->op != OP_WHERE || i > 0)
      x[i] = scalar_convert(l->k, x[i], dtype_arithmetic(dtype));
  }
  if (x[1] && traits & NONZERO_DIVISOR && !dtype_is_float(dtype) &&
      (x[1]->kind != SCALAR_CONSTANT || !x[1]->value.integer))
    x[1] = checked(l, node, x[1], binary(l, OP_NE, x[1], integer(l, dtype, 0)), read.guard, 1,
                   "an integer is divided by zero");
  return scalar_apply(l->k, node->op, x[0], x[1], x[2]);
}

// Operand `i` of a pad or a cat where it has an element, and `elsewhere` where it has none.
static const Scalar *lower_part(Lowering *l, const Node *node, int i, Read read,
                                const Scalar *elsewhere) {
  Type part = node_operand(node, i)->type, whole = node_result(node)->type;
  if (expr_is(type_elements(l->cx, part), 0))
    return elsewhere;
  read.access = operand_access(l->cx, node, i, read.access, NULL);
  const Scalar *inside = NULL;
  for (int d = 0; d < part.rank; d++)
    if (node->op == OP_CAT
            ? d == node->attrs.dim
            : !expr_is(node->attrs.before.items[d], 0) || !expr_is(node->attrs.after.items[d], 0))
      inside = both(l, inside, is_within(l, read.access.index[d], part.sizes[d]));
  read.guard = both(l, read.guard, inside);
  const Scalar *x = scalar_convert(l->k, lower_value(l, node_operand(node, i), read),
                                   dtype_arithmetic(whole.dtype));
  // A guarded load gives zero by itself.
  if (x->kind == SCALAR_LOAD && x->operands[0] && elsewhere && elsewhere->kind == SCALAR_CONSTANT &&
      !elsewhere->value.integer)
    return x;
  return inside && elsewhere ? scalar_apply(l->k, OP_WHERE, inside, x, elsewhere) : x;
}

static const Scalar *lower_cat(Lowering *l, const Node *node, Read read) {
  const Scalar *x = NULL;
  for (int i = node->operands.count - 1; i >= 0; i--)
    x = lower_part(l, node, i, read, x);
  return x;
}

static const Expr *lower_index(Lowering *l, const Node *node, const Value *indices, Read read,
                               const Expr *size) {
  const Scalar *x = scalar_convert(l->k, lower_value(l, indices, read), DTYPE_I64);
  if (x->kind == SCALAR_INDEX && !is_within(l, x->index, size))
    return x->index;
  const Scalar *zero = integer(l, DTYPE_I64, 0), *end = scalar_index(l->k, size);
  if (node->attrs.wrap)
    x = scalar_apply(l->k, OP_WHERE, binary(l, OP_LT, x, zero), binary(l, OP_ADD, x, end), x);
  const Scalar *ok = both(l, binary(l, OP_GE, x, zero), binary(l, OP_LT, x, end));
  const char *op = node->origin.op ? node->origin.op : node->attrs.aten;
  const char *cause =
      format_string(l->cx, "an index is out of range for a dimension of size %s in '%s'",
                    expr_text(l->cx, size), op ? op : "index");
  return scalar_as_index(l->k, checked(l, node, x, ok, read.guard, 0, cause), size);
}

// The access to operand 0 of an index or an index_put, for the element of the gathered shape.
static Access indexed_access(Lowering *l, const Node *node, Read read) {
  Type x = node_operand(node, 0)->type;
  int first = node->op == OP_INDEX ? 1 : 2, count = node->operands.count - first;
  const Expr **loaded = NEW_ARRAY(l->cx, const Expr *, count);
  for (int i = 0; i < count; i++) {
    Read of_index = {gather_access(l->cx, node, first + i, read.access, NULL), read.guard};
    loaded[i] =
        lower_index(l, node, node_operand(node, first + i), of_index, x.sizes[node->attrs.dim + i]);
  }
  return gather_access(l->cx, node, 0, read.access, loaded);
}

// An operand of a reduction, a matmul or a prefix sum, in the type that is accumulated.
static const Scalar *lower_summand(Lowering *l, const Node *node, Read read,
                                   const Expr *const *coordinates) {
  DType dtype = node_result(node)->type.dtype;
  const Scalar *x = lower_operand(l, node, 0, read, coordinates);
  if (node_operand(node, 0)->type.dtype != dtype)
    x = scalar_convert(l->k, x, dtype);
  return x;
}

static const Scalar *lower_reduction(Lowering *l, const Node *node, Read read) {
  Sizes sizes = reduced_sizes(l->cx, node);
  const Expr *volume = expr_product(l->cx, sizes.items, sizes.count);
  Scalar s = {.kind = node->op == OP_MATMUL ? SCALAR_DOT : SCALAR_REDUCE,
              .op = node_info(node)->combine,
              .dtype = dtype_arithmetic(node_result(node)->type.dtype)};
  if (expr_is(volume, 0))
    return scalar_constant(l->k, s.dtype, op_identity(s.op, s.dtype));
  const Expr **coordinates = domain_reduce(&l->domain, sizes);
  update_axes(l);
  if (s.kind == SCALAR_REDUCE)
    s.operands[0] = lower_summand(l, node, read, coordinates);
  for (int i = 0; s.kind == SCALAR_DOT && i < 2; i++)
    s.operands[i] = scalar_convert(l->k, lower_rounded(l, node, i, read, coordinates), s.dtype);
  if (expr_is(volume, 1))
    return s.operands[1] ? binary(l, OP_MUL, s.operands[0], s.operands[1]) : s.operands[0];

  l->k->kind = is_contraction(node) && s.dtype == DTYPE_F32 ? KERNEL_CONTRACTION : KERNEL_REDUCE;
  for (MatmulPrecision p = PRECISION_HIGH; node->attrs.precision && p <= PRECISION_MEDIUM; p++)
    if (strcmp(node->attrs.precision, matmul_precision_name(p)) == 0)
      l->k->precision = p;
  return scalar_intern(l->k, s);
}

static const Scalar *lower_prefix(Lowering *l, const Node *node, Read read) {
  const Scalar *x = lower_summand(l, node, read, NULL);
  l->domain.inner = read.access.index[node->attrs.dim]->axes;
  if (!l->domain.inner)
    return x;
  update_axes(l);
  l->k->kind = KERNEL_PREFIX;
  // A running sum has no lanes to spread its error over, so it is kept in the widest type.
  x = scalar_convert(l->k, x, dtype_is_float(x->dtype) ? DTYPE_F64 : x->dtype);
  Scalar sum = {.kind = SCALAR_PREFIX, .op = OP_ADD, .dtype = x->dtype, .operands = {x}};
  return scalar_convert(l->k, scalar_intern(l->k, sum),
                        dtype_arithmetic(node_result(node)->type.dtype));
}

static const Scalar *lower_node(Lowering *l, const Node *node, Read read) {
  DType dtype = node_result(node)->type.dtype;
  switch (node->op) {
  case OP_CONSTANT: return scalar_constant(l->k, dtype, node->attrs.value);
  case OP_SIZE: return scalar_index(l->k, node->attrs.size);
  case OP_IOTA: return scalar_index(l->k, read.access.index[0]);
  case OP_CAST: return lower_cast(l, node, read);
  case OP_ITEM: return scalar_convert(l->k, lower_rounded(l, node, 0, read, NULL), dtype);
  case OP_CAT: return lower_cat(l, node, read);
  case OP_PAD:
    return lower_part(l, node, 0, read,
                      scalar_convert(l->k, lower_operand(l, node, 1, read, NULL), dtype));
  case OP_INDEX:
    return lower_value(l, node_operand(node, 0), (Read){indexed_access(l, node, read), read.guard});
  case OP_CUMSUM: return lower_prefix(l, node, read);
  default:
    if (node_info(node)->combine)
      return lower_reduction(l, node, read);
    if (node_info(node)->real)
      return lower_primitive(l, node, read);
    return lower_operand(l, node, 0, read, NULL); // A view, or the operand of an index_put.
  }
}

static const Scalar *lower_unseen(Lowering *l, const Value *value, Read read) {
  DType dtype = value->type.dtype;
  if (expr_is(type_elements(l->cx, value->type), 0) && !value->node)
    return integer(l, dtype, 0);
  int buffer = buffer_of(l, value);
  if (!value->node)
    return scalar_intern(l->k, (Scalar){.kind = SCALAR_LOAD,
                                        .dtype = dtype,
                                        .number = buffer,
                                        .index = element_offset(l, buffer, read.access),
                                        .operands = {read.guard}});
  const Scalar *x = lower_node(l, value->node, read);
  x = x ? x : integer(l, dtype, 0); // An empty cat.
  // Other kernels see a stored value, and may recompute one of rank 0.
  bool rounds = l->graph->options->exact_rounding || buffer >= 0 || !value->type.rank;
  return scalar_convert(l->k, x, rounds ? dtype : dtype_arithmetic(dtype));
}

static const Scalar *lower_value(Lowering *l, const Value *value, Read read) {
  int key[3 + MAX_RANK] = {value->id, read.guard ? read.guard->id : -1, read.access.covers};
  for (int d = 0; d < read.access.rank; d++)
    key[3 + d] = read.access.index[d]->id;
  size_t key_size = (size_t)(3 + read.access.rank) * sizeof *key;
  const Scalar *x = map_find(&l->lowered, key, key_size);
  if (x)
    return x;
  bool has_side_results = l->body && l->body->yields.count > 1;
  if (has_side_results && access_is_complete(&l->domain, read.access, value->type))
    *map_slot(l->cx, &l->complete, &value->id, sizeof value->id) =
        COPY_ARRAY(l->cx, Access, &read.access, 1);
  x = lower_unseen(l, value, read);
  *map_slot(l->cx, &l->lowered, key, key_size) = (void *)x;
  return x;
}

// ---- Kernels ----

// Starts a kernel that iterates over a value of `type`.
static Read start_kernel(Lowering *l, Type type) {
  l->k = NEW(l->cx, Kernel);
  l->k->cx = l->cx;
  l->domain = (Domain){.cx = l->cx};
  l->lowered = l->complete = (Map){0};
  Read read = {.access = access_whole(&l->domain, type)};
  update_axes(l);
  return read;
}

static Effect *store(Lowering *l, int buffer, DType dtype, Access access, const Scalar *x) {
  PUSH(l->cx, l->k->effects,
       (Effect){scalar_convert(l->k, x, dtype), buffer, dtype, element_offset(l, buffer, access),
                false});
  return &l->k->effects.items[l->k->effects.count - 1];
}

static Kernel *finish_kernel(Lowering *l) {
  if (l->k->kind == KERNEL_MAP)
    l->domain.inner = 0;
  update_axes(l);
  kernel_normalize(l->k);
  return l->k;
}

// Where a value that the root does not iterate over is stored: where the kernel reads it, or else
// where the kernel reads one of its operands.
static Access side_access(const Lowering *l, const Value *value) {
  const Access *access = map_find(&l->complete, &value->id, sizeof value->id);
  FOR_EACH (operand, value->node->operands)
    if (!access && same_sizes(operand->type, value->type))
      access = map_find(&l->complete, &operand->id, sizeof operand->id);
  ENSURE(l->cx, access);
  return *access;
}

static Kernel *lower_results(Lowering *l, Ints inner_dims) {
  Values yields = l->body->yields;
  Read read = start_kernel(l, yields.items[yields.count - 1]->type);
  FOR_EACH (dim, inner_dims)
    l->domain.inner |= read.access.index[dim]->axes;
  for (int i = yields.count - 1; i >= 0; i--) {
    const Value *value = yields.items[i];
    if (i < yields.count - 1)
      read.access = side_access(l, value);
    store(l, buffer_of(l, value), value->type.dtype, read.access, lower_value(l, value, read));
  }
  return finish_kernel(l);
}

// Copies one part of a cat into its place.
static Kernel *lower_cat_part(Lowering *l, const Node *cat, int i, const Expr *start) {
  Read read = start_kernel(l, node_operand(cat, i)->type);
  const Scalar *x = lower_value(l, node_operand(cat, i), read);
  Access place = read.access;
  place.index = COPY_ARRAY(l->cx, const Expr *, place.index, place.rank);
  place.index[cat->attrs.dim] = expr_add(l->cx, place.index[cat->attrs.dim], start);
  store(l, buffer_of(l, node_result(cat)), node_result(cat)->type.dtype, place, x);
  return finish_kernel(l);
}

// Applies an index_put's updates to a result that already holds its first operand.
static Kernel *lower_updates(Lowering *l, const Node *put) {
  Read read = start_kernel(l, indexed_type(l->graph, put));
  const Value *values = node_operand(put, 1);
  const Scalar *x =
      lower_value(l, values, (Read){.access = broadcast_access(l->cx, values->type, read.access)});
  Access place = indexed_access(l, put, read);
  store(l, buffer_of(l, node_result(put)), node_result(put)->type.dtype, place, x)->accumulates =
      put->attrs.accumulate;
  // Two points that differ in an axis which is an index by itself cannot collide.
  l->domain.inner = axes_below(l->domain.extents.count);
  for (int d = 0; d < place.rank; d++) {
    const Atom *alone = expr_as_atom(place.index[d]);
    l->domain.inner &= alone && alone->kind == ATOM_AXIS ? ~alone->axes : ~(AxisSet)0;
  }
  l->k->kind = KERNEL_SCATTER;
  return finish_kernel(l);
}

static void number_buffers(Lowering *l, Values values, int first) {
  for (int i = 0; i < values.count; i++)
    *map_slot(l->cx, &l->buffers, &values.items[i]->id, sizeof(int)) =
        (void *)(intptr_t)(1 + first + i); // NOLINT(performance-no-int-to-ptr)
}

Kernels lower_fusion(Graph *graph, const Node *fusion, const Sizes *strides) {
  Lowering l = {.graph = graph, .cx = graph->cx, .body = fusion->body, .strides = strides};
  l.cx->where = fusion->origin.location;
  number_buffers(&l, l.body->arguments, 0);
  number_buffers(&l, l.body->yields, l.body->arguments.count);
  const Node *root = l.body->yields.items[l.body->yields.count - 1]->node;
  Kernels kernels = {0};
  if (root->op == OP_CAT) {
    const Expr *start = expr_int(l.cx, 0);
    for (int i = 0; i < root->operands.count; i++) {
      PUSH(l.cx, kernels, lower_cat_part(&l, root, i, start));
      start = expr_add(l.cx, start, node_operand(root, i)->type.sizes[root->attrs.dim]);
    }
    return kernels;
  }
  PUSH(l.cx, kernels, lower_results(&l, fusion->attrs.dims));
  if (root->op == OP_INDEX_PUT)
    PUSH(l.cx, kernels, lower_updates(&l, root));
  return kernels;
}

Kernel *lower_copy(Graph *graph, Type type, const Sizes *strides) {
  Lowering l = {.graph = graph, .cx = graph->cx, .strides = strides};
  Value *source = value_create(graph, type, NULL);
  number_buffers(&l, VALUES(source), 0);
  Read read = start_kernel(&l, type);
  store(&l, 1, type.dtype, read.access, lower_value(&l, source, read));
  return finish_kernel(&l);
}
