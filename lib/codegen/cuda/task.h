// A task is the kernel IR of one launch. Whatever the back end does to an iteration space, be it
// cutting it into vectors, splitting a reduction or visiting it in sorted order, is a substitution
// of axes. The canonical form of indices then shows which accesses are contiguous and aligned.
#ifndef AMPC_CODEGEN_CUDA_TASK_H
#define AMPC_CODEGEN_CUDA_TASK_H

#include "codegen/kernel.h"

typedef struct {
  Effect effect;
  const Scalar *guard; // If not NULL, the effect happens only where this holds.
} Output;

typedef LIST(Output) Outputs;

typedef struct {
  Kernel *k; // Its axes are parallel or inner, the slowest first. `outputs` replaces its effects.
  Outputs outputs;
  const Scalar *length; // If not NULL, only so many inner points exist at each outer point.
  int length_unit;      // It is a multiple of this.
  Map seeds;            // From a reduction's id to a scalar that it takes in once for each thread.
} Task;

// A task with no axes, whose checks are numbered as those of `like`.
Task *task_create(const Kernel *like, KernelKind kind);

// The same work as `k`.
Task *task_of_kernel(const Kernel *k);

const Scalar *task_load(Task *t, int buffer, DType dtype, const Expr *index, const Scalar *guard);
const Scalar *task_reduce(Task *t, Op op, const Scalar *x);
void task_store(Task *t, int buffer, const Expr *index, const Scalar *x, const Scalar *guard);

static inline AxisSet outer_axes(const Task *t) { return kernel_axes(t->k, ROLE_PARALLEL); }
static inline AxisSet inner_axes(const Task *t) { return kernel_axes(t->k, ROLE_INNER); }

AxisSet output_axes(Output output);
Scalars output_inputs(const Task *t, Outputs outputs);

// ---- Sweeps ----

// One sweep over the inner axes. It needs only the reductions of earlier ones.
typedef struct {
  Scalars reductions;
  Outputs outputs;
} Sweep;

typedef struct {
  LIST(Sweep) sweeps;
  Outputs outer; // Those that belong to the outer point itself. They come last.
} Sweeps;

Sweeps plan_sweeps(const Task *t);

// ---- Substitution ----

// Copies what is asked for from one task into another.
typedef struct {
  const Task *from;
  Task *to;
  const Expr *axes[MAX_AXES]; // What each old axis becomes. The caller sets these,
  const Scalar **scalars;     // and any old scalar that it wants replaced, by id.
  int lanes; // If above 1, bounds are compared in units of this where that loses nothing.
  Map done;
} Substitution;

Substitution *substitution_create(const Task *from, Task *to);

// Gives each of the old axes a new one with the same extent.
void substitute_alike(Substitution *sub, AxisSet axes, AxisRole role);

// Sets the old axes to the coordinates of a position among their points, in row-major order.
void substitute_position(Substitution *sub, AxisSet axes, const Expr *position);

const Expr *substitute_index(Substitution *sub, const Expr *index);
const Scalar *substitute_scalar(Substitution *sub, const Scalar *s);
void substitute_outputs(Substitution *sub, Outputs outputs);
void substitute_work(Substitution *sub); // All the outputs, and the length.

#endif
