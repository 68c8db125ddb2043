#include "runtime/cpu/kernels.h"

#include "runtime/cpu/team.h"
#include "runtime/error.h"

#include <omp.h>
#include <stdatomic.h>
#include <stdbool.h>

// A part of fewer cycles than this costs less than waiting for another core does.
enum { MIN_WORK_PER_PART = 2000 };

// The step in the high half and its failure in the low, so that the earliest is the least.
#define NO_FAILURE INT64_MAX

static int count_parts(const Call *call, int step, int threads) {
  int64_t cycles = call_parameter(call, &call->plan->steps.items[step], KERNEL_CYCLES);
  int64_t parts = cycles / MIN_WORK_PER_PART;
  if (parts < 1)
    return 1;
  return parts < threads ? (int)parts : threads;
}

static void record_failure(_Atomic int64_t *first, int64_t failure) {
  int64_t known = atomic_load(first);
  while (failure < known && !atomic_compare_exchange_weak(first, &known, failure))
    continue;
}

static void run_share(const KernelCall *kernels, Range steps, int thread, int threads,
                      _Atomic int64_t *failure) {
  const Call *call = kernels->call;
  const Plan *plan = call->plan;
  for (int s = steps.first; s < steps.end; s++) {
    const PlanStep *step = &plan->steps.items[s];
    int parts = count_parts(call, s, threads);
    double start = call->times ? omp_get_wtime() : 0;
    if (thread < parts && atomic_load_explicit(failure, memory_order_relaxed) >> 32 >= s) {
      int32_t code = call->program->functions[step->callee](
          call->addresses, plan->lists.items + step->buffers.first, call->sizes, thread, parts,
          kernels->scratch + thread * kernels->scratch_bytes);
      if (code)
        record_failure(failure, (int64_t)s << 32 | code);
    }
    bool is_last = s + 1 == steps.end;
    if (threads > 1 &&
        (is_last ? call->times != NULL : parts > 1 || count_parts(call, s + 1, threads) > 1)) {
#pragma omp barrier
    }
    if (call->times && thread == 0)
      call_record(call, s, omp_get_wtime() - start);
  }
}

ampc_status run_kernels(const KernelCall *kernels, Range steps) {
  const Call *call = kernels->call;
  _Atomic int64_t failure = NO_FAILURE;
  bool is_parallel = false;
  for (int s = steps.first; s < steps.end && !is_parallel; s++)
    is_parallel = count_parts(call, s, call->threads) > 1;
  int threads = is_parallel ? team_size(call->threads) : 1;
  if (threads > 1) {
    // Always the same team: OpenMP would otherwise stop and start threads.
#pragma omp parallel num_threads(threads)
    run_share(kernels, steps, omp_get_thread_num(), omp_get_num_threads(), &failure);
  } else {
    run_share(kernels, steps, 0, 1, &failure);
  }
  if (failure == NO_FAILURE)
    return AMPC_OK;
  const Plan *plan = call->plan;
  int32_t entry = plan->steps.items[failure >> 32].failures.first + (int32_t)failure - 1;
  return set_error(AMPC_INVALID_INPUT, "%s", plan->strings.items + plan->lists.items[entry]);
}
