#include "runtime/cuda/lane.h"

#include "runtime/error.h"

#include <stdlib.h>

static ampc_status map_failure(Lane *lane) {
  const CudaDriver *driver = lane->gpu->driver;
  const char *action = "map memory for the kernels' checks";
  void *word;
  TRY(cuda_status(driver->cuMemHostAlloc(&word, sizeof *lane->failure,
                                         CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP),
                  action));
  lane->failure = word;
  *lane->failure = 0;
  return cuda_status(driver->cuMemHostGetDevicePointer(&lane->failure_on_gpu, word, 0), action);
}

ampc_status lane_create(const CudaDevice *gpu, const Plan *plan, Lane **out_lane) {
  bool has_checks = false, calls_host = false;
  for (int s = 0; s < plan->steps.count; s++) {
    has_checks |= range_length(plan->steps.items[s].failures) > 0;
    calls_host |= plan->steps.items[s].kind == STEP_HOST;
  }
  Lane *lane = *out_lane = calloc(1, sizeof *lane + (size_t)plan->stages.count * sizeof(Replays *));
  if (!lane)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  lane->gpu = gpu;
  lane->stage_count = plan->stages.count;
  for (int s = FIRST_STAGE; s < lane->stage_count && plan->head.replays && !calls_host; s++)
    TRY(replays_create(gpu, plan, &lane->replays[s]));
  return has_checks ? map_failure(lane) : AMPC_OK;
}

void lane_free(Lane *lane) {
  if (!lane)
    return;
  for (int s = 0; s < lane->stage_count; s++)
    replays_free(lane->replays[s]);
  if (lane->failure)
    (void)lane->gpu->driver->cuMemFreeHost((void *)lane->failure);
  free(lane);
}
