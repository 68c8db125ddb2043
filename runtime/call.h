// The executor: computes each stage's sizes, gives its buffers addresses and runs its steps.
// launch.c drives it for the JIT, and session.c for DLPack tensors.
#ifndef AMPC_RUNTIME_CALL_H
#define AMPC_RUNTIME_CALL_H

#include "runtime/device.h"
#include "runtime/launch.h"

// An aligned address for buffers that nothing reads or writes.
#define UNREAD_ADDRESS ((char *)CUDA_ALIGNMENT) // NOLINT(performance-no-int-to-ptr)

struct Call {
  // Set by the caller.
  const ampc_program *program;
  Device *device;       // It has been entered.
  Workspace *workspace; // On the CPU.
  Workspace *memory;    // On the device.
  bool borrows;         // That is the CPU's, and new for each call, as the results are.
  char *constants;
  int threads;
  HostFunction host;
  int only_stage;          // The one to run, or 0 for all.
  ampc_kernel_time *times; // By step, added to if not NULL.

  // Set by call_start. The caller then gives the symbols in `sizes`, and the arguments and results
  // in `addresses`.
  int64_t *sizes;
  void **addresses; // By buffer.
  const Plan *plan;
  int size_count;    // How many have been computed.
  DLTensor *tensors; // Room for the buffers of any one extern or library step.
  int64_t *shapes;
  char *arena; // That of the present stage.
};

ampc_status call_start(Call *call);

// Computes the sizes of a stage, if that has not been done.
ampc_status call_compute_sizes(Call *call, int stage);
ampc_status call_check_requirements(const Call *call, int stage);

// Describes a buffer as a tensor, whose shape and strides are written from `words` on.
DLTensor call_describe(const Call *call, int buffer, int64_t *words);

// `stage` is the one that knows the sizes of the results.
ampc_status call_run_extern(Call *call, const PlanStep *step, int stage);

static inline int64_t call_parameter(const Call *call, const PlanStep *step, int index) {
  return call->sizes[call->plan->lists.items[step->parameters.first + index]];
}

// Zeroed `times`, with a name for each step that a call may time. NULL without memory.
ampc_kernel_time *create_times(const Plan *plan);

// Adds a launch to `times`.
void call_record(const Call *call, int step, double seconds);

// Memory that lasts until the next call, on the device or on the CPU.
ampc_status call_allocate(Call *call, int64_t bytes, char **out_memory);
ampc_status call_allocate_on_cpu(Call *call, int64_t bytes, char **out_memory);

// Gives addresses to the stage's buffers in an arena. Its fallbacks follow the rest.
void call_place_buffers(Call *call, int stage, char *arena);

// Gives the stage its arena and its late results, and the device some scratch memory.
ampc_status call_allocate_stage(Call *call, int stage, bool has_fallbacks, int64_t scratch_bytes,
                                char **out_scratch);

// Fills `constants`, and waits for that.
ampc_status call_run_prologue(Call *call);
ampc_status call_run(Call *call);

// Runs one of those two on a frame, with `workspace` set for it. So is `memory` if it is NULL.
ampc_status call_launch(Call *call, const FrameWord *frame, ampc_status (*run)(Call *call));

#endif
