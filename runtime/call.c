#include "runtime/call.h"

#include "runtime/error.h"
#include "runtime/routines.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum { UNKNOWN = -1, LEAST_WORTH_BORROWING = 128 << 10 };

static ampc_status too_large(void) {
  return set_error(AMPC_INVALID_INPUT, "error: a size does not fit in 64 bits");
}

// ---- Sizes ----

ampc_status call_compute_sizes(Call *call, int stage) {
  int64_t *sizes = call->sizes;
  for (; call->size_count < call->plan->stages.items[stage].size_end; call->size_count++) {
    const PlanSize *size = &call->plan->sizes.items[call->size_count];
    int64_t *out = &sizes[call->size_count];
    if (size->op == SIZE_CONSTANT)
      *out = size->constant;
    else if (!apply_size_op((SizeOp)size->op, sizes[size->left], sizes[size->right], out))
      return too_large();
  }
  return AMPC_OK;
}

ampc_status call_check_requirements(const Call *call, int stage) {
  Range requirements = call->plan->stages.items[stage].requirements;
  for (int i = requirements.first; i < requirements.end; i++) {
    const PlanRequirement *requirement = &call->plan->requirements.items[i];
    Relation relation = (Relation)requirement->relation;
    int64_t left = call->sizes[requirement->left], right = call->sizes[requirement->right];
    if (!relation_holds(relation, left, right))
      return set_error(AMPC_INVALID_INPUT, "%s: %" PRId64 " %s %" PRId64,
                       call->plan->strings.items + requirement->message, left,
                       relation_breach(relation), right);
  }
  return AMPC_OK;
}

// ---- The host ----

DLTensor call_describe(const Call *call, int buffer, int64_t *words) {
  const PlanBuffer *entry = &call->plan->buffers.items[buffer];
  for (int d = 0; d < 2 * entry->rank; d++)
    words[d] = call->sizes[call->plan->lists.items[entry->shape + d]];
  return (DLTensor){.data = call->addresses[buffer],
                    .device = call->device->place,
                    .ndim = entry->rank,
                    .dtype = entry->dtype,
                    .shape = words,
                    .strides = words + entry->rank};
}

static ampc_status call_host(const Call *call, int64_t id, int operand_count, int result_count,
                             const char *name) {
  if (!call->host)
    return set_error(AMPC_UNSUPPORTED, "%s needs a host to run it", name);
  DLTensor *results = call->tensors + operand_count;
  if (call->host(&(HostRequest){id, call->tensors, results, operand_count, result_count}))
    return set_error(AMPC_HOST_FAILED, "%s failed in the host", name);
  for (int i = operand_count; call->program->cuda && i < operand_count + result_count; i++)
    if ((uintptr_t)call->tensors[i].data % HOST_RESULT_ALIGNMENT)
      return set_error(AMPC_HOST_FAILED, "%s gave memory that is not aligned", name);
  return AMPC_OK;
}

ampc_status call_run_extern(Call *call, const PlanStep *step, int stage) {
  const Plan *plan = call->plan;
  const int32_t *buffers = plan->lists.items + step->buffers.first;
  const char *name = plan->strings.items + step->origin;
  int count = step->buffers.end - step->buffers.first, first_result = count - step->result_count;
  for (int i = 0; i < count; i++)
    call->tensors[i] = call_describe(call, buffers[i], call->shapes + 2L * PLAN_MAX_RANK * i);
  TRY(call_host(call, step->callee, first_result, step->result_count, name));

  for (int is_checking = 0; is_checking < 2; is_checking++) {
    for (int i = first_result; i < count; i++) {
      const PlanBuffer *buffer = &plan->buffers.items[buffers[i]];
      call->addresses[buffers[i]] = call->tensors[i].data;
      for (int d = 0; d < buffer->rank; d++) {
        int64_t *size = &call->sizes[plan->lists.items[buffer->shape + d]];
        int64_t given = call->tensors[i].shape[d];
        if (!is_checking && *size == UNKNOWN)
          *size = given;
        if (is_checking && (given != *size || given < 0))
          return set_error(AMPC_HOST_FAILED, "%s gave a size of %" PRId64 " instead of %" PRId64,
                           name, given, *size);
      }
    }
    TRY(call_compute_sizes(call, stage));
  }
  return AMPC_OK;
}

// ---- Memory ----

static ampc_status allocate(Workspace *workspace, bool is_on_gpu, int64_t bytes, char **out) {
  *out = workspace_allocate(workspace, (size_t)bytes);
  if (!*out) {
    set_error(AMPC_OUT_OF_MEMORY, "error: %sout of memory: a call needs %" PRId64 " bytes",
              is_on_gpu ? "the GPU is " : "", bytes);
    return AMPC_OUT_OF_MEMORY; // Spelled out, so that the analyser knows that it is a failure.
  }
  if (is_on_gpu && (uintptr_t)*out % CUDA_ALIGNMENT)
    return set_error(AMPC_HOST_FAILED, "error: the allocator must align memory to %d bytes",
                     CUDA_ALIGNMENT);
  return AMPC_OK;
}

ampc_status call_allocate(Call *call, int64_t bytes, char **out_memory) {
  if (call->borrows && bytes < LEAST_WORTH_BORROWING)
    return call_allocate_on_cpu(call, bytes, out_memory);
  return allocate(call->memory, call->program->cuda != NULL, bytes, out_memory);
}

ampc_status call_allocate_on_cpu(Call *call, int64_t bytes, char **out_memory) {
  return allocate(call->workspace, false, bytes, out_memory);
}

void call_place_buffers(Call *call, int stage, char *arena) {
  const Plan *plan = call->plan;
  int64_t arena_bytes = call->sizes[plan->stages.items[stage].arena_bytes];
  call->arena = arena;
  for (int32_t i = 0; i < plan->buffers.count; i++) {
    const PlanBuffer *buffer = &plan->buffers.items[i];
    if (buffer->place == PLACE_CONSTANTS)
      call->addresses[i] = call->constants + call->sizes[buffer->offset];
    else if (buffer->place == PLACE_ARENA && buffer->stage == stage)
      call->addresses[i] = arena + call->sizes[buffer->offset];
    else if (buffer->place == PLACE_FALLBACK && buffer->stage == stage)
      call->addresses[i] = arena + arena_bytes + call->sizes[buffer->offset];
  }
}

static ampc_status allocate_late_results(Call *call, int stage) {
  const Plan *plan = call->plan;
  for (int32_t i = plan->head.argument_count; i < plan->ports.count; i++) {
    const PlanBuffer *buffer = &plan->buffers.items[i];
    if (buffer->place == PLACE_LATE_RESULT && buffer->stage == stage) {
      call->tensors[0] = call_describe(call, i, call->shapes);
      TRY(call_host(call, plan->head.argument_count - i - 1, 0, 1, "error: allocating a result"));
      call->addresses[i] = call->tensors[0].data;
    }
  }
  return AMPC_OK;
}

// malloc maps a large block anew each time, and its page faults cost more than most kernels.
static void advise_on_results(const Call *call) {
  const Plan *plan = call->plan;
  for (int32_t i = plan->head.argument_count; i < plan->ports.count; i++) {
    const PlanBuffer *buffer = &plan->buffers.items[i];
    size_t bytes = call->addresses[i] && buffer->place == PLACE_FRAME ? buffer->dtype.bits / 8 : 0;
    for (int d = 0; bytes && d < buffer->rank; d++)
      bytes *= (size_t)call->sizes[plan->lists.items[buffer->shape + d]];
    prefer_huge_pages(call->addresses[i], bytes);
  }
}

ampc_status call_allocate_stage(Call *call, int stage, bool has_fallbacks, int64_t scratch_bytes,
                                char **out_scratch) {
  const PlanStage *listed = &call->plan->stages.items[stage];
  int64_t fallback_bytes = has_fallbacks ? call->sizes[listed->fallback_bytes] : 0, bytes;
  if (__builtin_add_overflow(call->sizes[listed->arena_bytes], fallback_bytes, &bytes) ||
      __builtin_add_overflow(bytes, scratch_bytes, &bytes))
    return too_large();
  char *arena = NULL;
  if (bytes)
    TRY(call_allocate(call, bytes, &arena));
  else // Its buffers are empty, so any address will do.
    arena = UNREAD_ADDRESS;
  if (call->borrows) {
    prefer_huge_pages(arena, (size_t)bytes);
    advise_on_results(call);
  }
  call_place_buffers(call, stage, arena);
  *out_scratch = arena + (bytes - scratch_bytes);
  return allocate_late_results(call, stage);
}

// ---- Stages ----

ampc_kernel_time *create_times(const Plan *plan) {
  ampc_kernel_time *times = calloc((size_t)plan->steps.count + 1, sizeof *times);
  for (int s = plan->stages.items[FIRST_STAGE].steps.first; times && s < plan->steps.count; s++) {
    const PlanStep *step = &plan->steps.items[s];
    if (step->kind != STEP_KERNEL && step->kind != STEP_LIBRARY)
      continue;
    times[s].name = step->kind == STEP_KERNEL
                        ? plan->strings.items + plan->functions.items[step->callee]
                        : routine_name((Routine)step->callee);
    times[s].origin = plan->strings.items + step->origin;
  }
  return times;
}

void call_record(const Call *call, int step, double seconds) {
  const PlanStep *listed = &call->plan->steps.items[step];
  ampc_kernel_time *time = &call->times[step];
  time->seconds += seconds;
  time->launches++;
  time->bytes += (uint64_t)call->sizes[listed->traffic];
  bool is_cpu_kernel = listed->kind == STEP_KERNEL && !call->program->cuda;
  if (is_cpu_kernel && range_length(listed->parameters) > KERNEL_FLOPS)
    time->flops += (uint64_t)call_parameter(call, listed, KERNEL_FLOPS);
}

static ampc_status run_stage(Call *call, int stage) {
  TRY(call_compute_sizes(call, stage));
  TRY(call_check_requirements(call, stage));
  return call->device->functions->run_stage(call, stage);
}

ampc_status call_start(Call *call) {
  const Plan *plan = call->plan = &call->program->plan;
  workspace_reset(call->workspace);
  workspace_reset(call->memory);
  size_t tensors = (size_t)plan->head.max_host_tensors, shape_words = tensors * 2 * PLAN_MAX_RANK;
  size_t words = (size_t)plan->sizes.count + (size_t)plan->buffers.count + shape_words;
  char *tables;
  TRY(call_allocate_on_cpu(call, (int64_t)(words * sizeof(int64_t) + tensors * sizeof(DLTensor)),
                           &tables));
  call->sizes = (int64_t *)tables;
  call->shapes = call->sizes + plan->sizes.count;
  call->addresses = (void **)(call->shapes + shape_words);
  call->tensors = (DLTensor *)(call->addresses + plan->buffers.count);
  for (int i = 0; i < plan->sizes.count; i++)
    call->sizes[i] = UNKNOWN;
  memset((void *)call->addresses, 0, (size_t)plan->buffers.count * sizeof(void *));
  call->size_count = plan->symbols.count;
  return AMPC_OK;
}

ampc_status call_run_prologue(Call *call) {
  if (!range_length(call->plan->stages.items[PROLOGUE_STAGE].steps))
    return AMPC_OK;
  // It runs once, so its memory is not worth keeping.
  Workspace *kept = call->memory, memory = {.allocator = kept->allocator};
  call->memory = &memory;
  ampc_status status = run_stage(call, PROLOGUE_STAGE);
  workspace_free(&memory);
  call->memory = kept;
  return status == AMPC_OK ? call->device->functions->wait(call->device) : status;
}

ampc_status call_run(Call *call) {
  if (call->only_stage)
    return run_stage(call, call->only_stage);
  for (int stage = FIRST_STAGE; stage < call->plan->stages.count; stage++)
    TRY(run_stage(call, stage));
  return AMPC_OK;
}
