// The shapes that CPU kernels take.
#ifndef AMPC_CODEGEN_CPU_TEMPLATES_H
#define AMPC_CODEGEN_CPU_TEMPLATES_H

#include "codegen/cpu/emitter.h"

// Maps, reductions, scatters and prefix sums: passes over the inner axes, for each outer point.
CpuKernel emit_rows(CpuModule *m, const Kernel *k, int buffer_count);

// `is_constant` is by buffer.
CpuKernel emit_contraction(CpuModule *m, const Kernel *k, int buffer_count,
                           const bool *is_constant);

// The kernel as a contraction, if it is a reduction that tiles do faster; otherwise itself.
const Kernel *prefer_contraction(const Kernel *k, const bool *is_constant);

// `code` is by link.
CpuFunction *emit_chain(CpuModule *m, const Chain *chain, const CpuKernel *const *code);

// A guess at the instructions that one scalar takes.
int scalar_cost(const Scalar *s);

// The vector axis and its lanes for emit_rows, and the cycles that each point should then take.
typedef struct {
  int axis, lanes;
  double cycles;
} Vectorization;

Vectorization choose_vectorization(const Emitter *e);

#endif
