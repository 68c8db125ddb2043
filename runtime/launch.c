#include "runtime/call.h"
#include "runtime/error.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

// ---- Each thread keeps one workspace for all programs, which finds the memory warm. ----

static pthread_key_t spare_workspace;
static bool has_key;

static void destroy_workspace(void *workspace) {
  workspace_free(workspace);
  free(workspace);
}

static void create_key(void) {
  has_key = pthread_key_create(&spare_workspace, destroy_workspace) == 0;
}

// A call made from inside another's extern gets a new one.
static Workspace *take_workspace(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, create_key);
  Workspace *workspace = has_key ? pthread_getspecific(spare_workspace) : NULL;
  if (!workspace)
    return calloc(1, sizeof *workspace);
  pthread_setspecific(spare_workspace, NULL);
  return workspace;
}

static void return_workspace(Workspace *workspace) {
  if (!has_key || pthread_getspecific(spare_workspace) ||
      pthread_setspecific(spare_workspace, workspace) != 0)
    destroy_workspace(workspace);
}

// ---- Frames ----

static ampc_status read_frame(Call *call, const FrameWord *frame, bool reads_symbols) {
  const Plan *plan = call->plan;
  for (int i = 0; i < plan->ports.count; i++)
    call->addresses[i] = frame[i].address;
  for (int i = 0; reads_symbols && i < plan->symbols.count; i++) {
    if (plan->sizes.items[i].right)
      continue;
    call->sizes[i] = frame[plan->ports.count + i].value;
    if (call->sizes[i] < 0)
      return set_error(AMPC_INVALID_INPUT, "error: the size '%s' cannot be %" PRId64,
                       ampc_launch_symbol_name(call->program, i), call->sizes[i]);
  }
  int stages = reads_symbols ? ampc_launch_stage_count(call->program) : 1;
  if (stages == 1)
    return AMPC_OK;
  int64_t stage = frame[plan->ports.count + plan->symbols.count].value;
  if (stage < 0 || stage >= stages)
    return set_error(AMPC_INVALID_INPUT, "error: the program has no stage %" PRId64, stage);
  call->only_stage = FIRST_STAGE + (int)stage;
  return AMPC_OK;
}

ampc_status call_launch(Call *call, const FrameWord *frame, ampc_status (*run)(Call *call)) {
  call->workspace = take_workspace();
  if (!call->workspace)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  call->memory = call->memory ? call->memory : call->workspace;
  ampc_status status = call_start(call);
  if (status == AMPC_OK)
    status = read_frame(call, frame, run == call_run);
  if (status == AMPC_OK)
    status = run(call);
  return_workspace(call->workspace);
  return status;
}

static ampc_status launch_on_cpu(Call call, const FrameWord *frame,
                                 ampc_status (*run)(Call *call)) {
  static Device cpu = {.functions = &cpu_functions, .place = {kDLCPU, 0}};
  if (call.program->cuda)
    return set_error(AMPC_INVALID_INPUT, "error: the program is for CUDA, not the CPU");
  call.device = &cpu;
  call.threads = call.threads < 1 ? 1 : call.threads;
  return call_launch(&call, frame, run);
}

ampc_status ampc_launch_prepare(const ampc_program *program, const FrameWord *frame, int threads,
                                Constants **out_constants) {
  *out_constants = NULL;
  size_t bytes = ampc_launch_constant_bytes(program);
  char *constants = allocator_allocate((Allocator){0}, bytes);
  if (!constants)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory: the constants need %zu bytes",
                     bytes);
  memset(constants, 0, bytes); // An artifact stores the gaps too.
  Call call = {.program = program, .constants = constants, .threads = threads};
  ampc_status status = launch_on_cpu(call, frame, call_run_prologue);
  if (status == AMPC_OK)
    *out_constants = (Constants *)constants;
  else
    free(constants);
  return status;
}

void ampc_launch_free_constants(Constants *constants) { free(constants); }

static _Thread_local Profiler *thread_profiler;

void ampc_launch_set_profiler(Profiler *profiler) { thread_profiler = profiler; }

static ampc_status launch_profiled(Call call, const FrameWord *frame, Profiler *profiler) {
  const Plan *plan = &call.program->plan;
  call.times = create_times(plan);
  if (!call.times)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  ampc_status status = launch_on_cpu(call, frame, call_run);
  for (int s = 0; s < plan->steps.count; s++)
    if (call.times[s].launches)
      profiler(call.program, s, &call.times[s]);
  free(call.times);
  return status;
}

static ampc_status launch_steps(Call call, const FrameWord *frame) {
  return thread_profiler ? launch_profiled(call, frame, thread_profiler)
                         : launch_on_cpu(call, frame, call_run);
}

ampc_status ampc_launch(const ampc_program *program, const Constants *constants,
                        const FrameWord *frame, int threads, HostFunction host) {
  Call call = {
      .program = program, .constants = (char *)constants, .threads = threads, .host = host};
  return launch_steps(call, frame);
}

ampc_status ampc_launch_borrowing(const ampc_program *program, const Constants *constants,
                                  const FrameWord *frame, int threads, LendMemory *lend,
                                  void *context, HostFunction host) {
  keep_freed_memory_mapped();
  Workspace borrowed = {.allocator = {.allocate = lend, .context = context}};
  Call call = {.program = program,
               .memory = &borrowed,
               .borrows = true,
               .constants = (char *)constants,
               .threads = threads,
               .host = host};
  ampc_status status = launch_steps(call, frame);
  workspace_free(&borrowed);
  return status;
}

// ---- What a caller must know of a program ----

size_t ampc_launch_constant_bytes(const ampc_program *program) {
  return (size_t)plan_constant_bytes(&program->plan);
}

bool ampc_launch_reads_argument(const ampc_program *program, int index) {
  return program->signature.is_used[index];
}

int ampc_launch_symbol_count(const ampc_program *program) { return program->plan.symbols.count; }

const char *ampc_launch_symbol_name(const ampc_program *program, int index) {
  return program->plan.strings.items + program->plan.sizes.items[index].left;
}

void ampc_launch_result_dtype(const ampc_program *program, int index, DLDataType *out) {
  *out = program->plan.buffers.items[program->plan.head.argument_count + index].dtype;
}

// The stages that follow from an extern's sizes all run in one launch.
int ampc_launch_stage_count(const ampc_program *program) {
  const Plan *plan = &program->plan;
  for (int i = 0; i < plan->symbols.count; i++)
    if (plan->sizes.items[i].right)
      return 1;
  return plan->stages.count - FIRST_STAGE;
}

int ampc_launch_port_count(const ampc_program *program) { return program->plan.ports.count; }

void ampc_launch_stage_ports(const ampc_program *program, int stage, bool *out_is_used) {
  const Plan *plan = &program->plan;
  memset(out_is_used, 0, (size_t)plan->ports.count * sizeof *out_is_used);
  Range steps = plan->stages.items[FIRST_STAGE + stage].steps;
  for (int s = steps.first; s < steps.end; s++)
    for (int i = plan->steps.items[s].buffers.first; i < plan->steps.items[s].buffers.end; i++)
      if (plan->lists.items[i] != NO_BUFFER && plan->lists.items[i] < plan->ports.count)
        out_is_used[plan->lists.items[i]] = true;
}

const char *ampc_launch_loan_bytes(const ampc_program *program, int port) {
  const Plan *plan = &program->plan;
  return plan->strings.items + plan->lists.items[plan->ports.items[port].dim_names];
}
