#include "runtime/cuda/program.h"

#include "runtime/error.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { FIRST_BF16_ARCH = 80 };

struct CudaProgram {
  char *object;
  CudaImage *images;
  int image_count;
  pthread_mutex_t loading;
  _Atomic(LoadedProgram *) loaded[CUDA_MAX_DEVICES];
};

static ampc_status out_of_memory(void) {
  return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory while loading a program");
}

// ---- Images ----

static ampc_status add_image(CudaProgram *cuda, size_t object_size, size_t *offset) {
  ImageHeader header = {0};
  size_t left = object_size - *offset;
  memcpy(&header, cuda->object + *offset, left < sizeof header ? left : sizeof header);
  const char *bytes = cuda->object + *offset + sizeof header;
  if (left < sizeof header || !header.bytes || header.bytes > left - sizeof header ||
      (header.is_ptx && bytes[header.bytes - 1]))
    return set_error(AMPC_INVALID_INPUT, "error: the program's code is malformed");
  CudaImage *images = realloc(cuda->images, (size_t)(cuda->image_count + 1) * sizeof *images);
  if (!images)
    return out_of_memory();
  cuda->images = images;
  images[cuda->image_count++] =
      (CudaImage){bytes, header.is_ptx, header.arch, (int)header.cuda_version};
  *offset += sizeof header + header.bytes + -header.bytes % sizeof header;
  return AMPC_OK;
}

ampc_status cuda_program_create(ampc_program *program, const void *object, size_t object_size) {
  CudaProgram *cuda = program->cuda = calloc(1, sizeof *cuda);
  if (!cuda)
    return out_of_memory();
  pthread_mutex_init(&cuda->loading, NULL);
  cuda->object = malloc(object_size + sizeof(ImageHeader));
  if (!cuda->object)
    return out_of_memory();
  if (object_size)
    memcpy(cuda->object, object, object_size);
  for (size_t offset = 0; offset < object_size;)
    TRY(add_image(cuda, object_size, &offset));
  return AMPC_OK;
}

static bool has_bf16(const Plan *plan) {
  for (int i = 0; i < plan->buffers.count; i++)
    if (plan->buffers.items[i].dtype.code == kDLBfloat)
      return true;
  return false;
}

static ampc_status no_image(const ampc_program *program, const CudaDevice *gpu) {
  if (gpu->arch < FIRST_BF16_ARCH && has_bf16(&program->plan))
    return set_error(
        AMPC_UNSUPPORTED,
        "error: the program uses bfloat16, which CUDA device %d lacks: it is an sm_%d, "
        "and sm_%d is the first to have it; compile with dtype f16 and arch sm_%d",
        gpu->ordinal, gpu->arch, FIRST_BF16_ARCH, gpu->arch);
  char archs[256] = "";
  for (int i = 0; i < program->cuda->image_count; i++) {
    const CudaImage *image = &program->cuda->images[i];
    size_t used = strlen(archs);
    if (!image->is_ptx)
      (void)snprintf(archs + used, sizeof archs - used, "%ssm_%d", used ? ", " : "", image->arch);
  }
  return set_error(AMPC_UNSUPPORTED,
                   "error: the program has no code for CUDA device %d, an sm_%d, only for %s; "
                   "compile with arch sm_%d",
                   gpu->ordinal, gpu->arch, archs, gpu->arch);
}

// ---- Loading. The device is current. ----

static ampc_status load_code_on_gpu(const ampc_program *program, LoadedProgram *loaded) {
  const Plan *plan = &program->plan;
  const CudaProgram *cuda = program->cuda;
  if (!plan->functions.count)
    return AMPC_OK;
  if (!cuda_has_image(loaded->gpu, cuda->images, cuda->image_count))
    return no_image(program, loaded->gpu);
  TRY(cuda_load_module(loaded->gpu, cuda->images, cuda->image_count, &loaded->module));
  loaded->functions = (CUfunction *)calloc((size_t)plan->functions.count, sizeof(CUfunction));
  if (!loaded->functions)
    return out_of_memory();
  // Asking for a function makes a lazy driver load it now, and not during a launch.
  for (int i = 0; i < plan->functions.count; i++) {
    const char *name = plan->strings.items + plan->functions.items[i];
    TRY(cuda_status(
        loaded->gpu->driver->cuModuleGetFunction(&loaded->functions[i], loaded->module, name),
        "load the kernels"));
  }
  return AMPC_OK;
}

static ampc_status upload_data(const ampc_program *program, CUstream stream,
                               LoadedProgram *loaded) {
  const CudaDriver *driver = loaded->gpu->driver;
  size_t start = program->data_bytes + -program->data_bytes % CUDA_ALIGNMENT;
  size_t bytes = start + (size_t)plan_constant_bytes(&program->plan);
  if (!program->data || !bytes)
    return AMPC_OK;
  char action[64];
  (void)snprintf(action, sizeof action, "upload %zu bytes of weights", bytes);
  TRY(cuda_status(driver->cuMemAlloc(&loaded->data, bytes), action));
  loaded->constants = calloc(1, sizeof *loaded->constants);
  if (!loaded->constants)
    return out_of_memory();
  loaded->constants->memory = cuda_pointer(loaded->data + start);
  pthread_mutex_init(&loaded->constants->lock, NULL);
  if (!program->data_bytes)
    return AMPC_OK;
  TRY(cuda_status(
      driver->cuMemcpyHtoDAsync(loaded->data, program->data, program->data_bytes, stream), action));
  return cuda_status(driver->cuStreamSynchronize(stream), action); // Other streams will read them.
}

static ampc_status fill(const ampc_program *program, CUstream stream, LoadedProgram *loaded) {
  const Plan *plan = &program->plan;
  for (int s = 0; s < plan->steps.count; s++) {
    const PlanStep *step = &plan->steps.items[s];
    int count = range_length(step->buffers) + range_length(step->parameters);
    loaded->max_parameters = count > loaded->max_parameters ? count : loaded->max_parameters;
  }
  TRY(load_code_on_gpu(program, loaded));
  TRY(upload_data(program, stream, loaded));
  return lane_create(loaded->gpu, plan, &loaded->lane);
}

// If the device cannot be entered, the process is ending, and holds nothing on it.
static void unload(LoadedProgram *loaded) {
  const CudaDevice *gpu;
  bool is_entered = cuda_enter(loaded->gpu->ordinal, &gpu) == AMPC_OK;
  if (is_entered) {
    cuda_drain(gpu);
    if (loaded->module)
      (void)gpu->driver->cuModuleUnload(loaded->module);
    if (loaded->data)
      (void)gpu->driver->cuMemFree(loaded->data);
  }
  lane_free(loaded->lane);
  if (is_entered)
    cuda_leave(gpu);
  if (loaded->constants)
    pthread_mutex_destroy(&loaded->constants->lock);
  free(loaded->constants);
  free((void *)loaded->functions);
  free(loaded);
}

static ampc_status load(const ampc_program *program, int ordinal, CUstream stream) {
  const CudaDevice *gpu;
  TRY(cuda_enter(ordinal, &gpu));
  LoadedProgram *loaded = calloc(1, sizeof *loaded);
  ampc_status status = loaded ? AMPC_OK : out_of_memory();
  if (loaded) {
    loaded->gpu = gpu;
    status = fill(program, stream, loaded);
    if (status == AMPC_OK)
      atomic_store(&program->cuda->loaded[ordinal], loaded);
    else
      unload(loaded);
  }
  cuda_leave(gpu);
  return status;
}

ampc_status cuda_program_load(const ampc_program *program, int ordinal, CUstream stream,
                              const LoadedProgram **out_loaded) {
  CudaProgram *cuda = program->cuda;
  *out_loaded = NULL;
  TRY(cuda_device(ordinal, &(const CudaDevice *){NULL}));
  if (!atomic_load(&cuda->loaded[ordinal])) {
    pthread_mutex_lock(&cuda->loading);
    ampc_status status = cuda->loaded[ordinal] ? AMPC_OK : load(program, ordinal, stream);
    pthread_mutex_unlock(&cuda->loading);
    TRY(status);
  }
  *out_loaded = atomic_load(&cuda->loaded[ordinal]);
  return AMPC_OK;
}

void cuda_program_free(CudaProgram *cuda) {
  if (!cuda)
    return;
  for (int i = 0; i < CUDA_MAX_DEVICES && !cuda_is_inherited(); i++)
    if (cuda->loaded[i])
      unload(cuda->loaded[i]);
  pthread_mutex_destroy(&cuda->loading);
  free(cuda->images);
  free(cuda->object);
  free(cuda);
}
