// Writes one LLVM function. A value that does not depend on the vector axis stays a scalar, and
// the helpers here splat it when it meets a vector.
#ifndef AMPC_CODEGEN_CPU_EMITTER_H
#define AMPC_CODEGEN_CPU_EMITTER_H

#include "codegen/cache_lines.h"
#include "codegen/cpu/module.h"

typedef LLVMValueRef Ref;

enum { MAX_LANES = 64 };

// What is known at a point in the loop nest.
typedef struct {
  Ref *scalars;       // By id; NULL if not yet computed.
  Ref axes[MAX_AXES]; // For the vector axis, that of lane 0.
  AxisSet bound;
  int vector, lanes; // The axis that lanes run along, or NO_AXIS and 1.
  Ref slot;          // Where this block would start if the last were not moved back.
  Ref mask;          // The lanes that are inside the axis. NULL means all, here and below.
  Ref fresh;         // Those of them that no earlier block has covered.
} Scope;

typedef struct {
  CpuModule *m;
  Context *cx;
  LLVMBuilderRef b;
  Ref function;
  LLVMBasicBlockRef resume; // Where the builder was before this function began.
  Ref symbols;
  Map entry_values;

  // Only in a kernel's function.
  const Kernel *k;
  CpuFunction *info;
  Ref addresses, buffers, part, parts, scratch;
  Ref *prefixes;             // By id: the variable of each running sum.
  int64_t prefetch_distance; // If not 0, each access also fetches what is this far along the lanes.
  Scope scope;
} Emitter;

// ---- emitter.c: functions, control flow and small helpers ----

Emitter begin_function(CpuModule *m, Ref function);
void end_function(Emitter *e, Ref result); // NULL for none.

Emitter begin_kernel(CpuModule *m, const Kernel *k, int buffer_count, const char *kind);
CpuFunction *end_kernel(Emitter *e);

// These are placed in the entry block.
Ref emit_variable(Emitter *e, LLVMTypeRef type);
Ref emit_buffer(Emitter *e, int buffer);
Ref emit_symbol(Emitter *e, int number);

// Reserves part of the thread's scratch memory.
Ref emit_scratch(Emitter *e, const Expr *bytes);

typedef struct {
  LLVMBasicBlockRef otherwise, after;
} Branch;

Branch begin_if(Emitter *e, Ref condition);
void begin_else(Emitter *e, Branch *branch);
void end_if(Emitter *e, Branch branch);
void emit_failure(Emitter *e, Ref condition, int number);

typedef struct {
  Ref index, end, step;
  LLVMBasicBlockRef body, after; // No body if it cannot repeat.
} Loop;

Loop begin_loop(Emitter *e, Ref first, Ref end, Ref step);
void end_loop(Emitter *e, Loop loop);

// Returns the current scope, to be put back when the code that follows no longer dominates.
Scope enter_scope(Emitter *e);

Ref emit_call(Emitter *e, Ref function, Ref *arguments, int count);
Ref emit_intrinsic(Emitter *e, const char *name, LLVMTypeRef *overloads, int overload_count,
                   Ref *arguments, int count);

// An intrinsic that is overloaded on the type of its arguments, which are matched first.
Ref emit_builtin(Emitter *e, const char *name, Ref a, Ref b, Ref c);

int lanes_of(Ref value);
LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes);
Ref splat(Emitter *e, Ref value, int lanes);
Ref emit_shuffle(Emitter *e, Ref a, Ref b, const int *picks, int count);
Ref some_lanes(Emitter *e, Ref vector, int first, int lanes); // A scalar if there is one.
Ref lane_numbers(LLVMTypeRef element, int lanes);
Ref any_lane(Emitter *e, Ref mask);

// Constants of the type of `like`.
Ref integer_like(Emitter *e, Ref like, int64_t value);
Ref real_like(Emitter *e, Ref like, double value);

Ref emit_binary(Emitter *e, LLVMOpcode opcode, Ref a, Ref b);
Ref compare_integers(Emitter *e, LLVMIntPredicate predicate, Ref a, Ref b);
Ref compare_reals(Emitter *e, LLVMRealPredicate predicate, Ref a, Ref b);
Ref emit_select(Emitter *e, Ref condition, Ref a, Ref b);
Ref emit_and(Emitter *e, Ref a, Ref b); // Either may be NULL, for true.
Ref emit_cast(Emitter *e, LLVMOpcode opcode, Ref value, LLVMTypeRef element);

// On i64 counts that are not negative.
Ref count(Emitter *e, int64_t value);
Ref plus(Emitter *e, Ref a, Ref b);
Ref minus(Emitter *e, Ref a, Ref b);
Ref times(Emitter *e, Ref a, Ref b);
Ref over(Emitter *e, Ref a, Ref b);
Ref over_up(Emitter *e, Ref a, Ref b);
Ref least(Emitter *e, Ref a, Ref b);
Ref greatest(Emitter *e, Ref a, Ref b);
Ref is_less(Emitter *e, Ref a, Ref b);

Ref offset_by(Emitter *e, Ref pointer, LLVMTypeRef element, Ref offset);
Ref load_plain(Emitter *e, LLVMTypeRef type, Ref pointer); // With no promise of alignment.
Ref variable_holding(Emitter *e, Ref value);
Ref load_variable(Emitter *e, Ref variable);
void store_plain(Emitter *e, Ref value, Ref pointer);

// ---- scalars.c: the kernel IR's expressions ----

Ref emit_scalar(Emitter *e, const Scalar *s);
void emit_effect(Emitter *e, Effect effect);

// A vector if it depends on the vector axis; emit_first_index gives lane 0's of a linear one.
Ref emit_index(Emitter *e, const Expr *index);
Ref emit_first_index(Emitter *e, const Expr *index);

// ---- arithmetic.c ----

LLVMTypeRef register_type(const CpuModule *m, DType dtype);
Ref emit_number(Emitter *e, DType dtype, Number value);
Ref emit_convert(Emitter *e, Ref x, DType from, DType to);

// A primitive on operands of `dtype`.
Ref emit_apply(Emitter *e, Op op, DType dtype, Ref a, Ref b, Ref c);

// ---- vector_math.c: on f32, to about one unit in the last place ----

Ref emit_exp(Emitter *e, Ref x);
Ref emit_log(Emitter *e, Ref x);
Ref emit_tanh(Emitter *e, Ref x);
Ref emit_erf(Emitter *e, Ref x);
Ref emit_ndtr(Emitter *e, Ref x); // Of 1, not of its result.

// ---- memory.c ----

LLVMTypeRef memory_type(const CpuModule *m, DType dtype);
Ref from_memory(Emitter *e, Ref stored, DType dtype);
Ref to_memory(Emitter *e, Ref value, DType dtype);

void emit_prefetch(Emitter *e, Ref address); // Into L2. Any address will do.

// Element `index` of the array at `base`, for each lane.
Ref emit_load(Emitter *e, Ref base, DType dtype, const Expr *index, Ref guard);
void emit_store(Emitter *e, Ref base, DType dtype, const Expr *index, Ref value, Ref mask);

#endif
