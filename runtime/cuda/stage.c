// Queues the steps of a stage. They are walked twice: a survey plans the library calls and finds
// what memory they need, so that the second walk needs nothing more and can be captured.
#include "runtime/cuda/libraries.h"
#include "runtime/cuda/queue.h"
#include "runtime/error.h"
#include "runtime/steps.h"

#include <inttypes.h>

enum { MAX_GRID_Y = 65535, MAX_BLOCK = 1024, FAILURE_ARGUMENTS = 2 };

typedef struct {
  Call *call;
  Queue *queue;
  int stage;
  void *words; // Room for the arguments of a kernel, or the parameters of a library.

  // What the survey finds.
  int64_t launches;
  size_t workspace_bytes;
  bool has_fallbacks;

  char *workspace;
  CUstream stream;
  Timer *timer; // NULL unless the steps are timed.
} Run;

// What a step has decided to do.
typedef struct {
  bool accepts, launches;
  LibraryCall call;
  const LibraryPlan *plan;
} Choice;

static const char *origin(const Call *call, const PlanStep *step) {
  return call->plan->strings.items + step->origin;
}

// ---- Kernels ----

static bool is_aligned(const Call *call, const PlanStep *step) {
  const int32_t *buffers = call->plan->lists.items + step->buffers.first;
  for (int i = 0; i < range_length(step->buffers); i++) {
    int64_t alignment = call_parameter(call, step, LAUNCH_ALIGNMENTS + i);
    if (buffers[i] != NO_BUFFER && alignment > 1 &&
        (uintptr_t)call->addresses[buffers[i]] % (uint64_t)alignment)
      return false;
  }
  return true;
}

static ampc_status choose_kernel(const Call *call, const PlanStep *step, Choice *choice) {
  if (call_parameter(call, step, LAUNCH_CONDITION) <= 0)
    return AMPC_OK;
  bool is_empty = call_parameter(call, step, LAUNCH_GRID_X) <= 0 ||
                  call_parameter(call, step, LAUNCH_GRID_Y) <= 0;
  choice->accepts = is_empty || is_aligned(call, step);
  choice->launches = choice->accepts && !is_empty;
  if (!choice->accepts && !step->body)
    return set_error(AMPC_INVALID_INPUT, "error: a tensor is not aligned to its elements (%s)",
                     origin(call, step));
  return AMPC_OK;
}

static ampc_status read_dimensions(const Call *call, const PlanStep *step, unsigned *dimensions) {
  static const int64_t limits[] = {[LAUNCH_GRID_X] = INT32_MAX,
                                   [LAUNCH_GRID_Y] = MAX_GRID_Y,
                                   [LAUNCH_BLOCK_X] = MAX_BLOCK,
                                   [LAUNCH_BLOCK_Y] = MAX_BLOCK};
  for (int i = LAUNCH_GRID_X; i < LAUNCH_ALIGNMENTS; i++) {
    int64_t size = call_parameter(call, step, i);
    if (size > limits[i])
      return set_error(AMPC_UNSUPPORTED,
                       "error: a launch has a size of %" PRId64 ", and CUDA allows %" PRId64
                       " (%s)",
                       size, limits[i], origin(call, step));
    dimensions[i] = (unsigned)size;
  }
  return AMPC_OK;
}

static ampc_status launch_kernel(const Run *run, const PlanStep *step) {
  const Call *call = run->call;
  const int32_t *lists = call->plan->lists.items;
  unsigned size[LAUNCH_ALIGNMENTS] = {0};
  TRY(read_dimensions(call, step, size));

  // The driver copies each argument from where it is.
  void **arguments = (void **)run->words, **next = arguments;
  for (int i = step->buffers.first; i < step->buffers.end; i++)
    if (lists[i] != NO_BUFFER)
      *next++ = (void *)&call->addresses[lists[i]];
  for (int i = step->parameters.first + LAUNCH_ALIGNMENTS + range_length(step->buffers);
       i < step->parameters.end; i++)
    *next++ = &call->sizes[lists[i]];
  int32_t base = step->failures.first;
  if (range_length(step->failures)) {
    *next++ = &run->queue->lane->failure_on_gpu;
    *next = &base;
  }
  return cuda_status(run->queue->gpu->driver->cuLaunchKernel(
                         run->queue->loaded->functions[step->callee], size[LAUNCH_GRID_X],
                         size[LAUNCH_GRID_Y], 1, size[LAUNCH_BLOCK_X], size[LAUNCH_BLOCK_Y], 1, 0,
                         run->stream, arguments, NULL),
                     "launch a kernel");
}

// ---- Libraries ----

static ampc_status choose_library(const Run *run, const PlanStep *step, Choice *choice) {
  const Call *call = run->call;
  int64_t *parameters = run->words;
  choice->call = (LibraryCall){.routine = (int32_t)step->callee,
                               .parameter_count = range_length(step->parameters),
                               .tensor_count = range_length(step->buffers),
                               .parameters = parameters,
                               .tensors = call->tensors};
  for (int i = 0; i < choice->call.parameter_count; i++)
    parameters[i] = call_parameter(call, step, i);
  for (int i = 0; i < choice->call.tensor_count; i++)
    call->tensors[i] = call_describe(call, call->plan->lists.items[step->buffers.first + i],
                                     call->shapes + 2L * PLAN_MAX_RANK * i);
  TRY(library_plan(run->queue->gpu, &choice->call, &choice->plan));
  choice->accepts = choice->launches = choice->plan != NULL;
  return AMPC_OK;
}

// ---- The two walks ----

// Takes the first step off the range, with its alternatives if it accepts.
static ampc_status choose(const Run *run, Range *steps, Choice *choice) {
  const PlanStep *step = &run->call->plan->steps.items[steps->first++];
  *choice = (Choice){0};
  TRY(step->kind == STEP_KERNEL ? choose_kernel(run->call, step, choice)
                                : choose_library(run, step, choice));
  steps->first += choice->accepts ? step->body : 0;
  return AMPC_OK;
}

static ampc_status survey_step(void *data, Range *steps) {
  Run *run = data;
  bool is_library = run->call->plan->steps.items[steps->first].kind == STEP_LIBRARY;
  Choice choice;
  TRY(choose(run, steps, &choice));
  run->launches += choice.launches;
  run->has_fallbacks |= is_library && !choice.accepts;
  if (choice.plan && library_workspace_bytes(choice.plan) > run->workspace_bytes)
    run->workspace_bytes = library_workspace_bytes(choice.plan);
  return AMPC_OK;
}

static ampc_status queue_step(void *data, Range *steps) {
  const Run *run = data;
  int index = steps->first;
  const PlanStep *step = &run->call->plan->steps.items[index];
  Choice choice;
  TRY(choose(run, steps, &choice));
  if (step->kind == STEP_LIBRARY &&
      (choice.plan ? library_workspace_bytes(choice.plan) > run->workspace_bytes
                   : !run->has_fallbacks))
    return set_error(AMPC_INTERNAL, "internal error: a library changed its plan (%s)",
                     origin(run->call, step));
  if (!choice.launches)
    return AMPC_OK;
  if (run->timer)
    TRY(timer_start(run->timer, run->queue->gpu, run->stream, index));
  TRY(choice.plan ? library_run(choice.plan, &choice.call, run->workspace, run->stream)
                  : launch_kernel(run, step));
  return run->timer ? timer_stop(run->timer, run->queue->gpu, run->stream) : AMPC_OK;
}

static ampc_status queue_steps(void *data, CUstream stream) {
  Run *run = data;
  run->stream = stream;
  return walk_steps(&(Walk){run->call, run->stage, queue_step, run, true});
}

// Only the alignment of an address counts, so memory that does not exist yet gets a stand-in.
static ampc_status survey(Run *run) {
  Call *call = run->call;
  call_place_buffers(call, run->stage, UNREAD_ADDRESS);
  for (int i = 0; i < call->plan->buffers.count; i++) {
    const PlanBuffer *buffer = &call->plan->buffers.items[i];
    if (buffer->stage == run->stage &&
        (buffer->place == PLACE_HOST || buffer->place == PLACE_LATE_RESULT))
      call->addresses[i] = UNREAD_ADDRESS;
  }
  return walk_steps(&(Walk){call, run->stage, survey_step, run, false});
}

static ampc_status queue_and_time(Run *run) {
  Queue *queue = run->queue;
  run->timer = &queue->timer;
  TRY(timer_give_head_start(queue->gpu, queue->stream, run->launches));
  ampc_status status = queue_steps(run, queue->stream);
  ampc_status collected = timer_collect(run->timer, queue->gpu, run->call);
  return status == AMPC_OK ? collected : status;
}

ampc_status queue_run_stage(Call *call, int stage) {
  Queue *queue = (Queue *)call->device;
  Run run = {.call = call, .queue = queue, .stage = stage};
  char *words;
  TRY(call_allocate_on_cpu(
      call, (queue->loaded->max_parameters + FAILURE_ARGUMENTS) * (int64_t)sizeof(int64_t),
      &words));
  run.words = words;
  TRY(survey(&run));
  TRY(call_allocate_stage(call, stage, run.has_fallbacks, (int64_t)run.workspace_bytes,
                          &run.workspace));

  Replays *replays = queue->lane->replays[stage];
  bool may_replay =
      replays && run.launches >= MIN_REPLAYED_LAUNCHES && run.launches <= MAX_REPLAYED_LAUNCHES;
  bool is_capturing = false;
  if (may_replay || call->times)
    TRY(cuda_is_capturing(queue->gpu, queue->stream, &is_capturing));
  if (call->times && !is_capturing)
    return queue_and_time(&run);
  if (may_replay && !is_capturing)
    return replays_run(replays, call, queue->stream, queue_steps, &run);
  return queue_steps(&run, queue->stream);
}
