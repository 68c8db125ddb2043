// The kernel IR: axes to iterate over, and a DAG of scalars that says what to store at each point.
// It has no loops. Each back end chooses its own order, tiles and threads.
#ifndef AMPC_CODEGEN_KERNEL_H
#define AMPC_CODEGEN_KERNEL_H

#include "ir/access.h"

typedef enum {
  SCALAR_CONSTANT,
  SCALAR_INDEX,   // `index`, as an i64.
  SCALAR_LOAD,    // Element `index` of buffer `number`. Where a guard operand is false, 0 instead.
  SCALAR_CONVERT, // To `dtype`, with rounding.
  SCALAR_APPLY,   // The primitive `op`.
  SCALAR_CHECK,   // (x, ok, [guard]): x if ok, else `value`. Unless guarded off, failure `number`.
  SCALAR_REDUCE,  // Combines its operand with `op` over all inner axes.
  SCALAR_DOT,     // The sum over all inner axes of its operands' product.
  SCALAR_PREFIX,  // Combines its operand with `op` along the inner axis, up to here.
} ScalarKind;

// Scalars are interned within their kernel. An ATOM_LOADED's number is the id of a SCALAR_CHECK.
typedef struct Scalar {
  ScalarKind kind;
  Op op;
  DType dtype; // A 16-bit float is an f32 that is known to fit that type.
  int number;
  Number value;
  const Expr *index;
  const struct Scalar *operands[3]; // NULL after the last.
  int id;                           // Its position; whatever it uses comes before it.
  AxisSet axes;                     // Those it depends on.
} Scalar;

typedef LIST(const Scalar *) Scalars;

static inline Scalars only_scalar(Context *cx, const Scalar *s) {
  return (Scalars){COPY_ARRAY(cx, const Scalar *, &s, 1), 1, 1};
}

#define NO_STORE (-1)

// Stores a scalar, or with NO_STORE only evaluates it, for a check.
typedef struct {
  const Scalar *value;
  int buffer;
  DType dtype;
  const Expr *index;
  bool accumulates;
} Effect;

static inline AxisSet effect_axes(Effect effect) {
  return effect.value->axes | (effect.index ? effect.index->axes : 0);
}

enum { NO_AXIS = -1 };

static inline int last_axis(AxisSet axes) { return axes ? 63 - __builtin_clzll(axes) : NO_AXIS; }
static inline int count_axes(AxisSet axes) { return __builtin_popcountll(axes); }

typedef enum {
  ROLE_PARALLEL,
  ROLE_ROW,    // Parallel, and a contraction's second operand does not depend on it.
  ROLE_COLUMN, // Parallel, and its first does not. A contraction has exactly one.
  ROLE_INNER,  // Reduced over, or run in order.
} AxisRole;

typedef struct {
  const Expr *extent;
  AxisRole role;
} Axis;

typedef enum {
  KERNEL_MAP,
  KERNEL_REDUCE,      // Reductions, and maps over the same rows that use them.
  KERNEL_CONTRACTION, // One SCALAR_DOT, and a map over its results.
  KERNEL_SCATTER,     // Stores may collide along inner axes, and then happen in order.
  KERNEL_PREFIX,
} KernelKind;

typedef struct {
  Context *cx;
  KernelKind kind;
  LIST(Axis) axes; // Once normalised: by role, and the largest stride first.
  Scalars scalars;
  LIST(Effect) effects;
  LIST(const char *) failures; // By the number of a check.
  MatmulPrecision precision;   // How far an f32 contraction may round its operands.
  bool overwrites_loads;       // It stores where it has loaded, so no point may run twice.
  bool keeps_right;            // Later calls of a contraction reuse its packed second operand.
  Map interned;
} Kernel;

typedef LIST(Kernel *) Kernels;

// These fold constants and drop conversions that change nothing.
const Scalar *scalar_intern(Kernel *k, Scalar scalar);
const Scalar *scalar_constant(Kernel *k, DType dtype, Number value);
const Scalar *scalar_index(Kernel *k, const Expr *index);
const Scalar *scalar_convert(Kernel *k, const Scalar *x, DType dtype);

// The operands, a condition aside, must have the same arithmetic type.
const Scalar *scalar_apply(Kernel *k, Op op, const Scalar *a, const Scalar *b, const Scalar *c);

// The loaded atom for a checked index below `extent`.
const Expr *scalar_as_index(Kernel *k, const Scalar *checked, const Expr *extent);

static inline bool scalar_is_reduction(const Scalar *s) {
  return s->kind == SCALAR_REDUCE || s->kind == SCALAR_DOT;
}

// What a scalar is computed from: its operands, and the checks that its index reads.
Scalars scalar_inputs(const Kernel *k, const Scalar *s);
Scalars index_inputs(const Kernel *k, const Expr *index);

// Which scalars, by id, the roots need. Reductions count, but not what is inside them.
bool *kernel_reach(const Kernel *k, Scalars roots);

// Those that one root needs, itself included, in order.
Scalars scalar_parts(const Kernel *k, const Scalar *root);

// Whether it needs only static sizes and the buffers that `is_constant` marks.
bool scalar_is_fixed(const Kernel *k, const Scalar *s, const bool *is_constant);

// The scalars that evaluating an effect needs directly.
Scalars effect_inputs(const Kernel *k, Effect effect);

// By id: how many passes over the inner axes must end before the scalar is known.
const int *kernel_levels(const Kernel *k);
int highest_level(const int *levels, Scalars scalars);

const Expr *kernel_axis(const Kernel *k, int axis); // As an index.
AxisSet kernel_axes(const Kernel *k, AxisRole role);
const Expr *kernel_volume(const Kernel *k, AxisSet axes);
const Scalar *kernel_dot(const Kernel *k); // That of a contraction.
const Expr *kernel_flops(const Kernel *k); // Those of its dot product.

// The position of a point among all those of some axes, in row-major order.
const Expr *kernel_position(const Kernel *k, AxisSet axes);

// Whether a step along `outer` moves the index as far as all of `inner` does.
bool index_runs_on(const Kernel *k, const Expr *index, int outer, int inner);

// Whether a step along the axis moves the index by one.
bool index_is_adjacent(const Kernel *k, const Expr *index, int axis);

// Its axes can be changed in place. It shares the rest with `k`.
Kernel *kernel_copy(const Kernel *k);

// Returns the kernel as it was, and leaves it with no axes.
Kernel kernel_take_axes(Kernel *k);
const Expr *kernel_add_axis(Kernel *k, const Expr *extent, AxisRole role);

// Rebuilds the scalars and effects of `k` from those of `old`, whose axis i becomes `axes[i]`.
void kernel_substitute(Kernel *k, const Kernel *old, const Expr *const *axes);

void kernel_split_axis(Kernel *k, int split, const Expr *outer, const Expr *inner);

// Splits axes until indices are linear where they can be, gives them roles, sorts them by stride,
// merges those that are contiguous, and drops scalars that no effect needs.
void kernel_normalize(Kernel *k);

const char *kernel_kind_name(KernelKind kind);

// Kernels with the same text can share their code.
const char *kernel_text(const Kernel *k);

#endif
