#include "runtime/cuda/queue.h"

#include "runtime/error.h"

#include <stdatomic.h>
#include <stdlib.h>

// ---- Failed checks ----

// The stream has been waited for, so the kernel that failed will not say so again.
static ampc_status report_failure(const Queue *queue, const char *when) {
  const Plan *plan = queue->plan;
  int32_t failure = queue->lane->failure ? atomic_exchange(queue->lane->failure, 0) : 0;
  if (!failure)
    return AMPC_OK;
  // Only a step's failures are text, among all that `lists` holds.
  for (int s = 0; s < plan->steps.count; s++)
    if (failure > plan->steps.items[s].failures.first &&
        failure <= plan->steps.items[s].failures.end)
      return set_error(AMPC_INVALID_INPUT, "%s%s",
                       plan->strings.items + plan->lists.items[failure - 1], when);
  return set_error(AMPC_INTERNAL, "internal error: a kernel reported the failure %d", failure);
}

static ampc_status synchronize(const Queue *queue) {
  return cuda_status(queue->gpu->driver->cuStreamSynchronize(queue->stream), "wait for the GPU");
}

ampc_status queue_check_may_wait(const Queue *queue) {
  bool is_capturing;
  TRY(cuda_is_capturing(queue->gpu, queue->stream, &is_capturing));
  if (is_capturing)
    return set_error(AMPC_INVALID_INPUT,
                     "error: cannot wait for the GPU while a graph is being captured; run once "
                     "before the capture, and give it tensors on the GPU");
  return AMPC_OK;
}

ampc_status queue_wait(Device *device) {
  const Queue *queue = (Queue *)device;
  TRY(queue_check_may_wait(queue));
  TRY(synchronize(queue));
  return report_failure(queue, "");
}

static ampc_status report_earlier_failure(const Queue *queue) {
  if (!queue->lane->failure || !atomic_load_explicit(queue->lane->failure, memory_order_relaxed))
    return AMPC_OK;
  bool is_capturing;
  TRY(cuda_is_capturing(queue->gpu, queue->stream, &is_capturing));
  if (!is_capturing)
    TRY(synchronize(queue));
  return report_failure(queue, " (in an earlier call)");
}

// ---- The device ----

static ampc_status enter(Device *device) {
  const Queue *queue = (Queue *)device;
  TRY(cuda_enter(queue->gpu->ordinal, &(const CudaDevice *){NULL}));
  ampc_status status = report_earlier_failure(queue);
  if (status != AMPC_OK)
    cuda_leave(queue->gpu);
  return status;
}

static void leave(Device *device) { cuda_leave(((Queue *)device)->gpu); }

static void close_queue(Device *device) {
  Queue *queue = (Queue *)device;
  if (cuda_is_inherited())
    return;
  bool is_entered = cuda_enter(queue->gpu->ordinal, &(const CudaDevice *){NULL}) == AMPC_OK;
  if (is_entered)
    cuda_drain(queue->gpu);
  timer_free(&queue->timer, queue->gpu);
  lane_free(queue->lane);
  pool_close(queue->pool);
  if (is_entered)
    cuda_leave(queue->gpu);
  free(queue);
}

ampc_status queue_start(const ampc_program *program, int ordinal, CUstream stream, Queue *queue) {
  static const DeviceFunctions functions = {enter,      leave,      queue_run_stage,
                                            queue_copy, queue_wait, close_queue};
  const LoadedProgram *loaded;
  TRY(cuda_program_load(program, ordinal, stream, &loaded));
  *queue = (Queue){.device = {.functions = &functions,
                              .place = {kDLCUDA, ordinal},
                              .data = cuda_pointer(loaded->data),
                              .shared_constants = loaded->constants,
                              .name = loaded->gpu->name,
                              .peak_bandwidth = loaded->gpu->peak_bandwidth},
                   .plan = &program->plan,
                   .loaded = loaded,
                   .gpu = loaded->gpu,
                   .stream = stream,
                   .lane = loaded->lane};
  return AMPC_OK;
}

// With a lane of its own, a session hears only of its own failures.
static ampc_status equip(Queue *queue, const ampc_session_options *options) {
  queue->lane = NULL;
  queue->device.allocator = (Allocator){options->allocate, options->deallocate,
                                        options->allocator_context, CUDA_ALIGNMENT};
  if (!options->allocate) {
    queue->pool = pool_open(queue->gpu, queue->stream);
    if (!queue->pool)
      return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
    queue->device.allocator = pool_allocator(queue->pool);
  }
  TRY(cuda_enter(queue->gpu->ordinal, &(const CudaDevice *){NULL}));
  ampc_status status = lane_create(queue->gpu, queue->plan, &queue->lane);
  cuda_leave(queue->gpu);
  return status;
}

ampc_status cuda_open(const ampc_program *program, const ampc_session_options *options,
                      Device **out_device) {
  Queue started;
  TRY(queue_start(program, options->device, options->stream, &started));
  Queue *queue = malloc(sizeof *queue);
  if (!queue)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  *queue = started;
  *out_device = &queue->device;
  return equip(queue, options);
}
