// NVRTC, loaded on first use so that one build serves machines with and without it.
#ifndef AMPC_CODEGEN_CUDA_NVRTC_H
#define AMPC_CODEGEN_CUDA_NVRTC_H

#include "ir/context.h"

typedef struct {
  Text ptx; // Its count includes the NUL.
  Text cubin;
  int cuda_version; // 1000 * major + 10 * minor.
} CompiledCuda;

// Making the cubin is about half of the work.
CompiledCuda compile_cuda(Context *cx, const char *source, int arch, bool makes_cubin);

// Tells one NVRTC from another. NULL if nothing does.
const char *nvrtc_build_id(Context *cx);

#endif
