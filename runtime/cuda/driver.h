// The CUDA driver, loaded on first use so that one build serves machines with and without it.
// Everything here may be called from any thread.
#ifndef AMPC_RUNTIME_CUDA_DRIVER_H
#define AMPC_RUNTIME_CUDA_DRIVER_H

#include "ampc/runtime.h"

#include <cuda.h>

enum { CUDA_MAX_DEVICES = 64, CUDA_OLDEST_DRIVER = 12000 };

// cuda.h asks for a later version of it, which drivers before CUDA 12.8 lack.
#undef cuEventElapsedTime
CUresult cuEventElapsedTime(float *milliseconds, CUevent start, CUevent end);

// By the names that the library exports. The macros of cuda.h let callers leave out `_v2`.
#define CUDA_DRIVER_FUNCTIONS(X)                                                                   \
  X(cuInit)                                                                                        \
  X(cuGetErrorName)                                                                                \
  X(cuGetErrorString)                                                                              \
  X(cuDeviceGetCount)                                                                              \
  X(cuDeviceGet)                                                                                   \
  X(cuDeviceGetAttribute)                                                                          \
  X(cuDevicePrimaryCtxRetain)                                                                      \
  X(cuCtxPushCurrent_v2)                                                                           \
  X(cuCtxPopCurrent_v2)                                                                            \
  X(cuModuleLoadData)                                                                              \
  X(cuModuleUnload)                                                                                \
  X(cuModuleGetFunction)                                                                           \
  X(cuLaunchKernel)                                                                                \
  X(cuMemAlloc_v2)                                                                                 \
  X(cuMemFree_v2)                                                                                  \
  X(cuMemcpyHtoDAsync_v2)                                                                          \
  X(cuMemcpyDtoHAsync_v2)                                                                          \
  X(cuMemcpyDtoDAsync_v2)                                                                          \
  X(cuMemsetD32Async)                                                                              \
  X(cuMemHostAlloc)                                                                                \
  X(cuMemHostGetDevicePointer_v2)                                                                  \
  X(cuMemFreeHost)                                                                                 \
  X(cuDeviceGetName)                                                                               \
  X(cuCtxSynchronize)                                                                              \
  X(cuEventCreate)                                                                                 \
  X(cuEventRecord)                                                                                 \
  X(cuEventSynchronize)                                                                            \
  X(cuEventElapsedTime)                                                                            \
  X(cuEventDestroy_v2)                                                                             \
  X(cuGraphInstantiateWithFlags)                                                                   \
  X(cuGraphLaunch)                                                                                 \
  X(cuGraphDestroy)                                                                                \
  X(cuGraphExecDestroy)                                                                            \
  X(cuThreadExchangeStreamCaptureMode)                                                             \
  X(cuStreamCreate)                                                                                \
  X(cuStreamIsCapturing)                                                                           \
  X(cuStreamBeginCapture_v2)                                                                       \
  X(cuStreamEndCapture)                                                                            \
  X(cuStreamSynchronize)

typedef struct {
#define X(name) __typeof__(name) *name;
  CUDA_DRIVER_FUNCTIONS(X)
#undef X
  int version; // The newest CUDA that it supports: 1000 * major + 10 * minor.
  int device_count;
} CudaDriver;

// Loads and starts the driver. The outcome of the first call stands for the life of the process.
ampc_status cuda_driver(const CudaDriver **out_driver);

// Whether the driver was started before a fork made this process. Every device is then refused, and
// what the parent made must be left alone: one of its other threads may have held a lock.
bool cuda_is_inherited(void);

// AMPC_OK, or a failure that reads "cannot <action>: <cause>". The driver must have been loaded.
ampc_status cuda_status(CUresult result, const char *action);

// DLPack and the executor hold a GPU's addresses as pointers.
static inline void *cuda_pointer(CUdeviceptr address) {
  return (void *)address; // NOLINT(performance-no-int-to-ptr)
}

// ---- Devices ----

// Lives as long as the process, and so does its hold on the primary context.
typedef struct {
  const CudaDriver *driver;
  int ordinal;
  int arch; // The compute capability: 90 for sm_90.
  int multiprocessors;
  char name[128];
  double peak_bandwidth; // In bytes a second, or 0 if it is unknown.
  CUdevice handle;
  CUcontext context;
} CudaDevice;

ampc_status cuda_device(int ordinal, const CudaDevice **out_device);

// Makes the device current on this thread. If that succeeds, `cuda_leave` must follow, and restores
// what the caller had. Pairs may nest.
ampc_status cuda_enter(int ordinal, const CudaDevice **out_device);
void cuda_leave(const CudaDevice *device);

// ---- Captures. The device must be current. ----

ampc_status cuda_is_capturing(const CudaDevice *device, CUstream stream, bool *out_is_capturing);

// Waits for all the device's work, so that what it uses may be freed.
void cuda_drain(const CudaDevice *device);

// Records what `queue` puts on the stream that it is given. NULL if anything fails.
CUgraphExec cuda_capture(const CudaDevice *device, ampc_status (*queue)(void *data, CUstream),
                         void *data);

// ---- Modules ----

typedef struct {
  const void *bytes; // A cubin, or PTX with a NUL at its end.
  bool is_ptx;
  int arch;
  int cuda_version; // Of the compiler that made it, in the driver's form.
} CudaImage;

bool cuda_has_image(const CudaDevice *device, const CudaImage *images, int image_count);

// Loads the best image that the driver takes for this device, which must be current: cubins before
// PTX, and the newest architecture first.
ampc_status cuda_load_module(const CudaDevice *device, const CudaImage *images, int image_count,
                             CUmodule *out_module);

#endif
