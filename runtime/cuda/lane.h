// What lasts from one call of a program on a GPU to the next: the word in which kernels report a
// failed check, and the graphs of calls that repeat. Many threads may share a lane. Its device must
// be current.
#ifndef AMPC_RUNTIME_CUDA_LANE_H
#define AMPC_RUNTIME_CUDA_LANE_H

#include "runtime/cuda/replay.h"
#include "runtime/plan.h"

typedef struct {
  const CudaDevice *gpu;
  // One word of the CPU's memory, which is read without waiting. NULL if the plan has no checks.
  _Atomic int32_t *failure;
  CUdeviceptr failure_on_gpu;
  int stage_count;
  Replays *replays[]; // By stage. NULL for one that is never replayed.
} Lane;

// Free the lane even if this fails.
ampc_status lane_create(const CudaDevice *gpu, const Plan *plan, Lane **out_lane);

// Accepts NULL. No queued work may use it.
void lane_free(Lane *lane);

#endif
