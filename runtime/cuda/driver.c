#include "runtime/cuda/driver.h"

#include "runtime/error.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

// The arguments of "%d.%d".
#define VERSION_PARTS(version) (version) / 1000, (version) % 1000 / 10

static CudaDriver driver;

// ---- Failures ----

static ampc_status old_driver(const char *action, int needed) {
  return set_error(AMPC_UNSUPPORTED,
                   "error: cannot %s: the NVIDIA driver is too old; it supports CUDA %d.%d, and "
                   "%d.%d is needed",
                   action, VERSION_PARTS(driver.version), VERSION_PARTS(needed));
}

static const struct {
  CUresult result;
  ampc_status status;
  const char *cause;
} known_failures[] = {
    {CUDA_ERROR_OUT_OF_MEMORY, AMPC_OUT_OF_MEMORY, "the GPU is out of memory"},
    {CUDA_ERROR_NO_DEVICE, AMPC_UNSUPPORTED,
     "there is no CUDA device, or CUDA_VISIBLE_DEVICES hides them all"},
    {CUDA_ERROR_STUB_LIBRARY, AMPC_UNSUPPORTED,
     "libcuda.so.1 is the toolkit's stub, not the NVIDIA driver"},
    {CUDA_ERROR_SYSTEM_DRIVER_MISMATCH, AMPC_UNSUPPORTED,
     "libcuda.so.1 and the NVIDIA kernel module have different versions"},
    {CUDA_ERROR_DEVICE_UNAVAILABLE, AMPC_UNSUPPORTED, "the GPU is reserved for another process"},
    {CUDA_ERROR_NOT_INITIALIZED, AMPC_UNSUPPORTED,
     "the driver is not running; a forked process cannot use its parent's"},
    {CUDA_ERROR_NOT_SUPPORTED, AMPC_UNSUPPORTED, "the driver or the GPU does not support it"},
    {CUDA_ERROR_INVALID_HANDLE, AMPC_INVALID_INPUT,
     "the stream is not valid, or belongs to another device"},
    {CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, AMPC_INVALID_INPUT,
     "a graph is being captured; run once before the capture"},
};

ampc_status cuda_status(CUresult result, const char *action) {
  if (result == CUDA_SUCCESS)
    return AMPC_OK;
  ampc_status status = AMPC_INTERNAL;
  const char *name = NULL, *cause = NULL;
  (void)driver.cuGetErrorName(result, &name);
  (void)driver.cuGetErrorString(result, &cause);
  for (size_t i = 0; i < sizeof known_failures / sizeof *known_failures; i++) {
    if (known_failures[i].result == result) {
      status = known_failures[i].status;
      cause = known_failures[i].cause;
    }
  }
  return set_error(status, "error: cannot %s: %s (%s, %d)", action,
                   cause ? cause : "the driver failed", name ? name : "CUDA error", (int)result);
}

// ---- Loading ----

// ISO C has no cast from `void *` to a function.
static ampc_status find_function(void *library, const char *name, void *out_function) {
  void *address = dlsym(library, name);
  memcpy(out_function, &address, sizeof address);
  return address
             ? AMPC_OK
             : set_error(AMPC_UNSUPPORTED, "error: cannot use CUDA: libcuda.so.1 has no %s", name);
}

static ampc_status load_driver(void) {
  void *library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library)
    return set_error(AMPC_UNSUPPORTED, "error: cannot use CUDA: no NVIDIA driver was found (%s)",
                     dlerror());

  // The version comes first, as it explains why an old driver lacks a function.
  __typeof__(cuDriverGetVersion) *get_version;
  TRY(find_function(library, "cuDriverGetVersion", (void *)&get_version));
  if (get_version(&driver.version) == CUDA_SUCCESS && driver.version < CUDA_OLDEST_DRIVER)
    return old_driver("use CUDA", CUDA_OLDEST_DRIVER);
#define X(name) TRY(find_function(library, #name, (void *)&driver.name));
  CUDA_DRIVER_FUNCTIONS(X)
#undef X

  TRY(cuda_status(driver.cuInit(0), "use CUDA"));
  TRY(cuda_status(driver.cuDeviceGetCount(&driver.device_count), "use CUDA"));
  return cuda_status(driver.device_count ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE, "use CUDA");
}

static ampc_status load_status;
static char load_error[MAX_ERROR_BYTES];

static bool is_inherited;

static void note_fork(void) { is_inherited = true; }

bool cuda_is_inherited(void) { return is_inherited; }

static void load_once(void) {
  (void)pthread_atfork(NULL, NULL, note_fork);
  load_status = load_driver();
  if (load_status != AMPC_OK)
    (void)snprintf(load_error, sizeof load_error, "%s", ampc_last_error());
}

ampc_status cuda_driver(const CudaDriver **out_driver) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  *out_driver = NULL;
  if (is_inherited)
    return set_error(AMPC_UNSUPPORTED, "error: cannot use CUDA in a process that was forked after "
                                       "its parent had used it; spawn the process instead");
  pthread_once(&once, load_once);
  *out_driver = load_status == AMPC_OK ? &driver : NULL;
  return load_status == AMPC_OK ? AMPC_OK : set_error(load_status, "%s", load_error);
}

// ---- Devices ----

static ampc_status read_attribute(const CudaDevice *device, CUdevice_attribute which, int *out) {
  return cuda_status(driver.cuDeviceGetAttribute(out, which, device->handle), "query the GPU");
}

// These only inform a report, so a driver need not know them.
static void describe_device(CudaDevice *device) {
  int kilohertz = 0, bits = 0;
  (void)driver.cuDeviceGetName(device->name, sizeof device->name, device->handle);
  (void)driver.cuDeviceGetAttribute(&kilohertz, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
                                    device->handle);
  (void)driver.cuDeviceGetAttribute(&bits, CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH,
                                    device->handle);
  device->peak_bandwidth = 2 * (kilohertz * 1e3) * (bits / 8.0); // It moves on both clock edges.
}

static ampc_status open_device(int ordinal, CudaDevice *device) {
  int major, minor;
  *device = (CudaDevice){.driver = &driver, .ordinal = ordinal};
  TRY(cuda_status(driver.cuDeviceGet(&device->handle, ordinal), "open the GPU"));
  TRY(read_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, &major));
  TRY(read_attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, &minor));
  TRY(read_attribute(device, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, &device->multiprocessors));
  device->arch = 10 * major + minor;
  describe_device(device);
  // The primary context is the one that PyTorch and the CUDA runtime use, so memory is shared.
  return cuda_status(driver.cuDevicePrimaryCtxRetain(&device->context, device->handle),
                     "open the GPU");
}

ampc_status cuda_device(int ordinal, const CudaDevice **out_device) {
  static CudaDevice devices[CUDA_MAX_DEVICES];
  static atomic_bool is_open[CUDA_MAX_DEVICES];
  static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;

  *out_device = NULL;
  TRY(cuda_driver(&(const CudaDriver *){NULL}));
  int count = driver.device_count < CUDA_MAX_DEVICES ? driver.device_count : CUDA_MAX_DEVICES;
  if (ordinal < 0 || ordinal >= count) {
    set_error(AMPC_INVALID_INPUT, "error: there is no CUDA device %d; the last is %d", ordinal,
              count - 1);
    return AMPC_INVALID_INPUT; // Spelled out, so that the analyser knows that it is a failure.
  }
  if (!atomic_load(&is_open[ordinal])) {
    pthread_mutex_lock(&opening);
    ampc_status status = is_open[ordinal] ? AMPC_OK : open_device(ordinal, &devices[ordinal]);
    atomic_store(&is_open[ordinal], status == AMPC_OK);
    pthread_mutex_unlock(&opening);
    TRY(status);
  }
  *out_device = &devices[ordinal];
  return AMPC_OK;
}

ampc_status cuda_enter(int ordinal, const CudaDevice **out_device) {
  TRY(cuda_device(ordinal, out_device));
  CUresult result = driver.cuCtxPushCurrent((*out_device)->context);
  if (result != CUDA_SUCCESS)
    *out_device = NULL;
  return cuda_status(result, "select the GPU");
}

void cuda_leave(const CudaDevice *device) {
  (void)device->driver->cuCtxPopCurrent(&(CUcontext){NULL});
}

// ---- Captures ----

// Waiting for a device is an error while any of its streams is being captured.
static pthread_mutex_t capturing = PTHREAD_MUTEX_INITIALIZER;

ampc_status cuda_is_capturing(const CudaDevice *device, CUstream stream, bool *out_is_capturing) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  CUresult result = device->driver->cuStreamIsCapturing(stream, &status);
  *out_is_capturing = status != CU_STREAM_CAPTURE_STATUS_NONE;
  return cuda_status(result, "use the stream");
}

void cuda_drain(const CudaDevice *device) {
  pthread_mutex_lock(&capturing);
  (void)device->driver->cuCtxSynchronize();
  pthread_mutex_unlock(&capturing);
}

// The stream is private and does not block the default one, and the mode restricts no other thread.
static CUgraph record(CUstream *stream, ampc_status (*queue)(void *data, CUstream), void *data) {
  if ((!*stream && driver.cuStreamCreate(stream, CU_STREAM_NON_BLOCKING) != CUDA_SUCCESS) ||
      driver.cuStreamBeginCapture(*stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL) != CUDA_SUCCESS)
    return NULL;
  ampc_status status = queue(data, *stream);
  CUgraph graph = NULL;
  if (driver.cuStreamEndCapture(*stream, &graph) != CUDA_SUCCESS)
    return NULL;
  if (status == AMPC_OK)
    return graph;
  (void)driver.cuGraphDestroy(graph);
  return NULL;
}

CUgraphExec cuda_capture(const CudaDevice *device, ampc_status (*queue)(void *data, CUstream),
                         void *data) {
  static CUstream streams[CUDA_MAX_DEVICES];
  pthread_mutex_lock(&capturing);
  CUgraph graph = record(&streams[device->ordinal], queue, data);
  pthread_mutex_unlock(&capturing);
  if (!graph)
    return NULL;
  CUgraphExec executable = NULL;
  CUresult result = driver.cuGraphInstantiateWithFlags(&executable, graph, 0);
  (void)driver.cuGraphDestroy(graph);
  return result == CUDA_SUCCESS ? executable : NULL;
}

// ---- Modules ----

// Higher is better, and 0 cannot run. A cubin serves later minor versions, PTX all later ones.
static int merit(const CudaImage *image, int arch) {
  if (image->arch > arch || (!image->is_ptx && image->arch / 10 != arch / 10))
    return 0;
  return image->is_ptx ? image->arch : arch + image->arch;
}

static const CudaImage *best_image_below(const CudaImage *images, int count, int arch, int limit) {
  const CudaImage *best = NULL;
  int most = 0;
  for (int i = 0; i < count; i++) {
    int value = merit(&images[i], arch);
    if (value > most && value < limit) {
      best = &images[i];
      most = value;
    }
  }
  return best;
}

bool cuda_has_image(const CudaDevice *device, const CudaImage *images, int image_count) {
  return best_image_below(images, image_count, device->arch, INT32_MAX) != NULL;
}

ampc_status cuda_load_module(const CudaDevice *device, const CudaImage *images, int image_count,
                             CUmodule *out_module) {
  const char *action = "load the kernels";
  ampc_status status = AMPC_OK;
  const CudaImage *image;
  for (int limit = INT32_MAX; (image = best_image_below(images, image_count, device->arch, limit));
       limit = merit(image, device->arch)) {
    CUresult result = driver.cuModuleLoadData(out_module, image->bytes);
    if (result == CUDA_SUCCESS)
      return AMPC_OK;
    // A cubin loads on any driver of its major version.
    int needed = image->is_ptx ? image->cuda_version : image->cuda_version / 1000 * 1000;
    bool is_too_new = result != CUDA_ERROR_OUT_OF_MEMORY && driver.version < needed;
    status = is_too_new ? old_driver(action, needed) : cuda_status(result, action);
    if (status == AMPC_OUT_OF_MEMORY)
      break;
  }
  *out_module = NULL;
  if (status != AMPC_OK)
    return status;
  return set_error(AMPC_UNSUPPORTED, "error: cannot %s: none is built for device %d, an sm_%d",
                   action, device->ordinal, device->arch);
}
