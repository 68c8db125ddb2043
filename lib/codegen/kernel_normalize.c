// Rearranges a kernel's axes. Each step substitutes new axes for the old in every index, and the
// canonical form of expressions does the rest.
#include "codegen/kernel.h"

#include <math.h>
#include <stdlib.h>

// ---- Substitution ----

typedef struct {
  Kernel *to;
  const Expr *const *axes; // What each old axis becomes.
  const Scalar **scalars;  // And each old scalar.
  Map done;
} Substitution;

static const Expr *substitute_atom(const Atom *leaf, void *data) {
  Substitution *sub = data;
  if (leaf->kind == ATOM_LOADED)
    return scalar_as_index(sub->to, sub->scalars[leaf->number], leaf->extent);
  return leaf->kind == ATOM_AXIS ? sub->axes[leaf->number] : NULL;
}

static const Expr *substitute_index(Substitution *sub, const Expr *index) {
  return index ? expr_rewrite(sub->to->cx, index, substitute_atom, sub, &sub->done) : NULL;
}

static bool *find_live(const Kernel *k) {
  bool *is_live = NEW_ARRAY(k->cx, bool, k->scalars.count);
  FOR_EACH (effect, k->effects) {
    Scalars inputs = effect_inputs(k, effect);
    FOR_EACH (input, inputs)
      is_live[input->id] = true;
  }
  for (int id = k->scalars.count - 1; id >= 0; id--) {
    Scalars inputs = is_live[id] ? scalar_inputs(k, k->scalars.items[id]) : (Scalars){0};
    FOR_EACH (input, inputs)
      is_live[input->id] = true;
  }
  return is_live;
}

void kernel_substitute(Kernel *k, const Kernel *old, const Expr *const *axes) {
  Context *cx = k->cx;
  Substitution *sub = &(Substitution){
      .to = k, .axes = axes, .scalars = NEW_ARRAY(cx, const Scalar *, old->scalars.count)};
  const bool *is_live = find_live(old);
  k->scalars = (Scalars){0};
  k->interned = (Map){0};
  FOR_EACH (s, old->scalars) {
    if (!is_live[s->id])
      continue;
    Scalar copy = *s;
    copy.index = substitute_index(sub, s->index);
    for (int i = 0; i < 3 && s->operands[i]; i++)
      copy.operands[i] = sub->scalars[s->operands[i]->id];
    sub->scalars[s->id] = scalar_intern(k, copy);
  }
  k->effects.items = COPY_ARRAY(cx, Effect, old->effects.items, old->effects.count);
  k->effects.count = k->effects.capacity = old->effects.count;
  for (int i = 0; i < k->effects.count; i++) {
    Effect *effect = &k->effects.items[i];
    effect->value = sub->scalars[effect->value->id];
    effect->index = substitute_index(sub, effect->index);
  }
}

Kernel kernel_take_axes(Kernel *k) {
  Kernel old = *k;
  k->axes.items = NULL;
  k->axes.count = k->axes.capacity = 0;
  return old;
}

const Expr *kernel_add_axis(Kernel *k, const Expr *extent, AxisRole role) {
  PUSH(k->cx, k->axes, (Axis){extent, role});
  return expr_axis(k->cx, k->axes.count - 1, extent);
}

typedef LIST(const Expr *) Indices;

// The index of the main store comes first.
static Indices all_indices(const Kernel *k) {
  Indices indices = {0};
  FOR_EACH (effect, k->effects)
    if (effect.index)
      PUSH(k->cx, indices, effect.index);
  ENSURE(k->cx, indices.items);
  FOR_EACH (s, k->scalars)
    if (s->index)
      PUSH(k->cx, indices, s->index);
  return indices;
}

// ---- Splitting ----

typedef struct {
  Context *cx;
  int axis;
  const Expr *outer, *inner;
} Split;

static void find_split(const Atom *atom, void *data) {
  Split *split = data;
  const Atom *axis = atom->kind == ATOM_DIV ? expr_as_atom(atom->left) : NULL;
  if (split->outer || !axis || axis->kind != ATOM_AXIS || !atom->right->is_size)
    return;
  *split = (Split){split->cx, axis->number, expr_exact_div(split->cx, axis->extent, atom->right),
                   atom->right};
}

void kernel_split_axis(Kernel *k, int split, const Expr *outer, const Expr *inner) {
  Kernel old = kernel_take_axes(k);
  const Expr *axes[MAX_AXES] = {0};
  for (int a = 0; a < old.axes.count; a++) {
    Axis axis = old.axes.items[a];
    axes[a] = kernel_add_axis(k, a == split ? outer : axis.extent, axis.role);
    if (a == split)
      axes[a] =
          expr_add(k->cx, expr_mul(k->cx, axes[a], inner), kernel_add_axis(k, inner, axis.role));
  }
  kernel_substitute(k, &old, axes);
}

// An index with `i // 8` in it becomes linear when i is written as 8 * outer + inner.
static bool split_an_axis(Kernel *k) {
  Split split = {.cx = k->cx};
  Indices indices = all_indices(k);
  Map seen = {0};
  FOR_EACH (index, indices)
    expr_visit(k->cx, index, find_split, &split, &seen);
  if (!split.outer || k->axes.count >= MAX_AXES - 2)
    return false;
  kernel_split_axis(k, split.axis, split.outer, split.inner);
  return true;
}

// ---- Roles and order ----

enum { FEW_COLUMNS = 16 };

// Infinite if the index does not move along the axis, or not linearly.
static double stride_estimate(Context *cx, const Expr *index, int axis) {
  const Expr *stride = expr_stride(cx, index, axis);
  return stride && !expr_is(stride, 0) ? fabs(stride->estimate) : INFINITY;
}

static int choose_column(Kernel *k, AxisSet candidates) {
  const Expr *stored = all_indices(k).items[0];
  int column = NO_AXIS;
  FOR_EACH_AXIS (axis, candidates)
    if (column == NO_AXIS ||
        stride_estimate(k->cx, stored, axis) <= stride_estimate(k->cx, stored, column))
      column = axis;
  // Scattering the results costs less than leaving most of each vector empty.
  FOR_EACH_AXIS (axis, candidates) {
    double columns = kernel_volume(k, axis_bit(column))->estimate;
    if (columns < FEW_COLUMNS && kernel_volume(k, axis_bit(axis))->estimate >= 2 * columns)
      column = axis;
  }
  return column;
}

static void assign_contraction_roles(Kernel *k) {
  const Scalar *dot = kernel_dot(k);
  AxisSet left = dot ? dot->operands[0]->axes : 0, right = dot ? dot->operands[1]->axes : 0;
  AxisSet outer = kernel_axes(k, ROLE_PARALLEL);
  int column = choose_column(k, outer & right & ~left);
  if (column == NO_AXIS || !(outer & ~right)) {
    k->kind = KERNEL_REDUCE; // Views have taken away the reuse that tiles need.
    return;
  }
  k->axes.items[column].role = ROLE_COLUMN;
  FOR_EACH_AXIS (axis, outer & ~right)
    k->axes.items[axis].role = ROLE_ROW;
}

typedef struct {
  int axis;
  AxisRole role;
  double stride;
} Rank;

static int compare_ranks(const void *left, const void *right) {
  const Rank *a = left, *b = right;
  if (a->role != b->role)
    return a->role < b->role ? -1 : 1;
  if (a->stride != b->stride)
    return a->stride > b->stride ? -1 : 1;
  return a->axis - b->axis;
}

// The index that should run through memory in order along the inner axes, or NULL to keep theirs.
static const Expr *leading_inner_index(const Kernel *k) {
  const Expr *leading = NULL;
  AxisSet inner = kernel_axes(k, ROLE_INNER);
  if (k->kind == KERNEL_REDUCE)
    FOR_EACH (s, k->scalars)
      if (s->kind == SCALAR_LOAD && !(inner & ~s->axes) &&
          (!leading ||
           kernel_volume(k, s->axes)->estimate > kernel_volume(k, leading->axes)->estimate))
        leading = s->index;
  return leading;
}

static bool can_merge(const Kernel *k, Indices indices, int outer, int inner) {
  if (k->axes.items[outer].role != k->axes.items[inner].role)
    return false;
  FOR_EACH (index, indices)
    if (!index_runs_on(k, index, outer, inner))
      return false;
  return true;
}

static void sort_and_merge(Kernel *k) {
  Context *cx = k->cx;
  Indices indices = all_indices(k);
  const Expr *inner_index = leading_inner_index(k);
  Rank ranks[MAX_AXES];
  for (int axis = 0; axis < k->axes.count; axis++) {
    AxisRole role = k->axes.items[axis].role;
    const Expr *leading = role == ROLE_INNER ? inner_index : indices.items[0];
    ranks[axis] = (Rank){axis, role, leading ? stride_estimate(cx, leading, axis) : 0};
  }
  qsort(ranks, (size_t)k->axes.count, sizeof *ranks, compare_ranks);

  Kernel old = kernel_take_axes(k);
  const Expr *axes[MAX_AXES] = {0};
  const Expr *extent = expr_int(cx, 1);
  for (int i = 0; i < old.axes.count; i++) {
    int axis = ranks[i].axis;
    extent = expr_mul(cx, extent, old.axes.items[axis].extent);
    // The innermost of a contiguous run counts on through the others.
    axes[axis] = expr_int(cx, 0);
    if (i + 1 == old.axes.count || !can_merge(&old, indices, axis, ranks[i + 1].axis)) {
      axes[axis] = kernel_add_axis(k, extent, ranks[i].role);
      extent = expr_int(cx, 1);
    }
  }
  kernel_substitute(k, &old, axes);
}

void kernel_normalize(Kernel *k) {
  while (split_an_axis(k))
    continue;
  if (k->kind == KERNEL_CONTRACTION) {
    sort_and_merge(k); // The column may be several axes that run as one.
    assign_contraction_roles(k);
  }
  sort_and_merge(k);
  // The product may have turned out to be unused, as under a mask that folds to false.
  if (k->kind == KERNEL_CONTRACTION && !kernel_dot(k)) {
    k->kind = KERNEL_REDUCE;
    FOR_EACH_AXIS (axis, kernel_axes(k, ROLE_ROW) | kernel_axes(k, ROLE_COLUMN))
      k->axes.items[axis].role = ROLE_PARALLEL;
  }
}
