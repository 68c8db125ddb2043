// Runs a program on DLPack tensors.
#include "runtime/session.h"

#include "runtime/error.h"
#include "runtime/inputs.h"
#include "runtime/result.h"
#include "runtime/tensor.h"

#include <inttypes.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_THREADS = 4096 };

ampc_status session_call(ampc_session *session, ampc_status (*work)(Call *call, void *data),
                         void *data) {
  Device *device = session->device;
  const Plan *plan = &session->program->plan;
  Call call = {.program = session->program,
               .device = device,
               .workspace = &session->workspace,
               .memory = &session->memory,
               .constants = session->constants,
               .threads = session->threads ? session->threads : omp_get_max_threads(),
               .times = session->times};
  TRY(call_start(&call));
  for (int i = 0; i < plan->ports.count; i++)
    if (device->data && plan->ports.items[i].data_offset >= 0)
      call.addresses[i] = (char *)device->data + plan->ports.items[i].data_offset;
  TRY(device->functions->enter(device));
  ampc_status status = work(&call, data);
  device->functions->leave(device);
  return status;
}

// ---- Creating ----

// An artifact passes these checks by construction; a program straight from the compiler may not.
static ampc_status check_runnable(const ampc_program *program) {
  const Plan *plan = &program->plan;
  for (int i = 0; i < plan->ports.count; i++)
    if (plan->ports.items[i].role == PORT_CONSTANT && !program->data)
      return set_error(AMPC_UNSUPPORTED,
                       "error: the program has no value for its constant '%s'; write an artifact",
                       plan->strings.items + plan->ports.items[i].name);
  for (int i = 0; i < plan->symbols.count; i++)
    if (plan->symbols.items[i].argument < 0)
      return set_error(AMPC_UNSUPPORTED, "error: no input's shape gives the size '%s'",
                       plan->strings.items + plan->sizes.items[i].left);
  return AMPC_OK;
}

static ampc_status read_options(const ampc_session_options *given, ampc_session_options *options) {
  *options = (ampc_session_options)AMPC_SESSION_OPTIONS_INIT;
  if (!given)
    return AMPC_OK;
  if (given->struct_size < offsetof(ampc_session_options, allocator_context) + sizeof(void *))
    return set_error(AMPC_INVALID_INPUT,
                     "error: start ampc_session_options from AMPC_SESSION_OPTIONS_INIT");
  for (size_t i = sizeof *options; i < given->struct_size; i++)
    if (((const char *)given)[i])
      return set_error(AMPC_UNSUPPORTED, "error: a session option needs a newer runtime");
  memcpy(options, given,
         given->struct_size < sizeof *options ? given->struct_size : sizeof *options);
  if (options->threads < 0 || options->threads > MAX_THREADS)
    return set_error(AMPC_INVALID_INPUT, "error: threads must be from 0 to %d, not %d", MAX_THREADS,
                     options->threads);
  if (!options->allocate != !options->deallocate)
    return set_error(AMPC_INVALID_INPUT, "error: give both allocate and deallocate, or neither");
  return AMPC_OK;
}

static ampc_status start_profile(ampc_session *session) {
  const Plan *plan = &session->program->plan;
  session->times = create_times(plan);
  session->timed_steps = calloc((size_t)plan->steps.count + 1, sizeof *session->timed_steps);
  if (!session->times || !session->timed_steps)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  for (int s = 0; s < plan->steps.count; s++)
    if (session->times[s].name)
      session->timed_steps[session->timed_count++] = s;
  return AMPC_OK;
}

static ampc_status run_prologue(Call *call, void *data) {
  (void)data;
  return call_run_prologue(call);
}

static ampc_status make_own_constants(Call *call, void *data) {
  ampc_session *session = data;
  int64_t bytes = plan_constant_bytes(call->plan);
  call->constants = session->constants = session->own_constants =
      allocator_allocate(call->device->allocator, (size_t)bytes);
  if (!call->constants)
    return set_error(AMPC_OUT_OF_MEMORY,
                     "error: %sout of memory: the constants need %" PRId64 " bytes",
                     call->program->cuda ? "the GPU is " : "", bytes);
  return call_run_prologue(call);
}

static ampc_status find_constants(ampc_session *session) {
  const ampc_program *program = session->program;
  SharedConstants *shared = session->device->shared_constants;
  session->constants = shared ? shared->memory : (char *)program->data;
  // An artifact for the CPU holds what its prologue computed.
  if ((program->data && !program->cuda) ||
      !range_length(program->plan.stages.items[PROLOGUE_STAGE].steps))
    return AMPC_OK;
  if (!shared)
    return session_call(session, make_own_constants, session);
  pthread_mutex_lock(&shared->lock);
  ampc_status status = shared->is_filled ? AMPC_OK : session_call(session, run_prologue, NULL);
  shared->is_filled = status == AMPC_OK;
  pthread_mutex_unlock(&shared->lock);
  return status;
}

static ampc_status open_device(const ampc_program *program, const ampc_session_options *options,
                               Device **out_device) {
#ifdef AMPC_HAS_CUDA
  if (program->cuda)
    return cuda_open(program, options, out_device);
#endif
  return cpu_open(program, options, out_device);
}

static ampc_status prepare_session(ampc_session *session, const ampc_session_options *options) {
  const ampc_program *program = session->program;
  TRY(open_device(program, options, &session->device));
  session->memory.allocator = session->device->allocator;
  if (!program->cuda)
    session->workspace.allocator = session->device->allocator;
  TRY(find_constants(session));
  return options->profile ? start_profile(session) : AMPC_OK;
}

ampc_status ampc_session_create(const ampc_program *program, const ampc_session_options *options,
                                ampc_session **out_session) {
  *out_session = NULL;
  if (!program)
    return set_error(AMPC_INVALID_INPUT, "error: the program is NULL");
  ampc_session_options settings;
  TRY(read_options(options, &settings));
  TRY(check_runnable(program));
  ampc_session *session = calloc(1, sizeof *session);
  if (!session)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  session->program = program;
  session->threads = settings.threads;
  ampc_status status = prepare_session(session, &settings);
  if (status == AMPC_OK)
    *out_session = session;
  else
    ampc_session_free(session);
  return status;
}

void ampc_session_free(ampc_session *session) {
  if (!session)
    return;
  workspace_free(&session->workspace);
  workspace_free(&session->memory);
  allocator_free(session->memory.allocator, session->own_constants);
  if (session->device)
    session->device->functions->close(session->device);
  free(session->times);
  free(session->timed_steps);
  free(session);
}

// ---- Running ----

typedef struct {
  const DLTensor *inputs;
  DLManagedTensorVersioned **results;
} Run;

// A GPU's results come back to the CPU if no input was on it.
static bool brings_results_back(const Call *call, const DLTensor *inputs) {
  bool all_on_cpu = true;
  for (size_t i = 0; i < call->program->signature.input_count; i++)
    all_on_cpu &= is_on_cpu(&inputs[i]);
  return call->program->cuda && all_on_cpu;
}

static ampc_status allocate_result(Call *call, size_t index, bool is_brought_back,
                                   DLManagedTensorVersioned **out) {
  const Signature *signature = &call->program->signature;
  size_t port = signature->input_count + index;
  int buffer = signature->buffers[port];
  DLTensor like = call_describe(call, buffer, (int64_t[2 * PLAN_MAX_RANK]){0});
  if (is_brought_back)
    like.device = (DLDevice){kDLCPU, 0};
  TRY(result_create(is_brought_back ? (Allocator){0} : call->device->allocator, &like,
                    signature->tensors[port].name, out));
  char *memory = (*out)->dl_tensor.data;
  ByteSpan span;
  if (is_brought_back && tensor_span(&like, &span))
    TRY(call_allocate(call, span.end, &memory));
  call->addresses[buffer] = memory;
  return AMPC_OK;
}

static ampc_status bring_back(Call *call, DLManagedTensorVersioned **results) {
  const Signature *signature = &call->program->signature;
  TRY(call->device->functions->wait(call->device));
  for (size_t i = 0; i < signature->result_count; i++) {
    DLTensor computed = call_describe(call, signature->buffers[signature->input_count + i],
                                      (int64_t[2 * PLAN_MAX_RANK]){0});
    TRY(call->device->functions->copy(call, &results[i]->dl_tensor, &computed));
  }
  return AMPC_OK;
}

static ampc_status run(Call *call, void *data) {
  const Run *given = data;
  TRY(bind_inputs(call, given->inputs));
  bool is_brought_back = brings_results_back(call, given->inputs);
  for (size_t i = 0; i < call->program->signature.result_count; i++)
    TRY(allocate_result(call, i, is_brought_back, &given->results[i]));
  TRY(call_run(call));
  if (is_brought_back)
    TRY(bring_back(call, given->results));
  return update_inputs(call, given->inputs);
}

ampc_status ampc_session_run(ampc_session *session, const DLTensor *inputs, size_t input_count,
                             DLManagedTensorVersioned **out_results, size_t result_count) {
  if ((input_count && !inputs) || (result_count && !out_results))
    return set_error(AMPC_INVALID_INPUT, "error: the inputs or the results are NULL");
  for (size_t i = 0; i < result_count; i++)
    out_results[i] = NULL;
  if (!session)
    return set_error(AMPC_INVALID_INPUT, "error: the session is NULL");
  const Signature *signature = &session->program->signature;
  if (input_count != signature->input_count || result_count != signature->result_count)
    return set_error(AMPC_INVALID_INPUT,
                     "error: the model has %zu inputs and %zu results, not %zu and %zu",
                     signature->input_count, signature->result_count, input_count, result_count);
  ampc_status status = session_call(session, run, &(Run){inputs, out_results});
  for (size_t i = 0; status != AMPC_OK && i < result_count && out_results[i]; i++) {
    out_results[i]->deleter(out_results[i]);
    out_results[i] = NULL;
  }
  return status;
}

ampc_status ampc_session_wait(ampc_session *session) {
  if (!session)
    return set_error(AMPC_INVALID_INPUT, "error: the session is NULL");
  Device *device = session->device;
  TRY(device->functions->enter(device));
  ampc_status status = device->functions->wait(device);
  device->functions->leave(device);
  return status;
}

const ampc_kernel_time *ampc_session_kernel_time(const ampc_session *session, size_t index) {
  return index < (size_t)session->timed_count ? &session->times[session->timed_steps[index]] : NULL;
}
