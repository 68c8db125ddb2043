// The ampc runtime: loads a compiled model and runs it on DLPack tensors. Link libampc_runtime, or
// libampc, which includes it. A failing call returns a status, sets its `out_` parameters to NULL
// and leaves a message in ampc_last_error().
#ifndef AMPC_RUNTIME_H
#define AMPC_RUNTIME_H

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define AMPC_API __attribute__((visibility("default")))

typedef enum {
  AMPC_OK = 0,
  AMPC_INVALID_INPUT = 1, // The IR, an option or a tensor is wrong.
  AMPC_UNSUPPORTED = 2,   // Valid, but past a limit or beyond this machine.
  AMPC_OUT_OF_MEMORY = 3,
  AMPC_HOST_FAILED = 4, // A callback reported a failure.
  AMPC_INTERNAL = 5,    // A fault in ampc.
  AMPC_IO_FAILED = 6,   // A file could not be read or written.
} ampc_status;

// Describes this thread's last failure, as "file:line:column: error: cause" where it has a place.
// The text is valid until the thread's next failure.
AMPC_API const char *ampc_last_error(void);

// ---- Programs ----

// Compiled code, its plan and its weights. It is immutable, so many threads may run it at once.
typedef struct ampc_program ampc_program;

// Maps an artifact and verifies it. It holds machine code, so load only one that you trust. The
// file may be replaced or deleted while the program lives, but not modified in place.
AMPC_API ampc_status ampc_program_load(const char *path, ampc_program **out_program);

// The same from memory. The bytes are used in place, so they must outlive the program. Weights are
// read fastest if the bytes are aligned to 64.
AMPC_API ampc_status ampc_program_load_memory(const void *bytes, size_t size,
                                              ampc_program **out_program);

AMPC_API void ampc_program_free(ampc_program *program); // Accepts NULL.

// Only a program that was compiled with the `train` option has inputs other than data.
typedef enum {
  AMPC_INPUT_DATA = 0,
  AMPC_INPUT_WEIGHT = 1,  // One of the model's own tensors.
  AMPC_INPUT_STATE = 2,   // What the program remembers from call to call.
  AMPC_INPUT_SETTING = 3, // A hyper-parameter.
} ampc_input_kind;

// An input or a result. The program owns it, and later versions may add fields at the end.
typedef struct {
  const char *name; // "input0" or "output0" and so on, if the model gave none.
  DLDataType dtype;
  int32_t ndim;
  const int64_t *shape;         // -1 for a dynamic size.
  const char *const *dim_names; // Each size as text, such as "384", "batch" or "2 * n".
  bool is_written;              // An input that the model updates in place.

  // What an input that is not data starts as: row-major elements in the CPU's memory, which live as
  // long as the program, or NULL for zeros. Only an artifact has such values.
  ampc_input_kind kind;
  const void *initial_value;
} ampc_tensor_info;

// Frozen weights are not inputs. An index past the last gives NULL.
AMPC_API size_t ampc_program_input_count(const ampc_program *program);
AMPC_API size_t ampc_program_result_count(const ampc_program *program);
AMPC_API const ampc_tensor_info *ampc_program_input(const ampc_program *program, size_t index);
AMPC_API const ampc_tensor_info *ampc_program_result(const ampc_program *program, size_t index);

// The `amp.metadata` of the IR, or "".
AMPC_API const char *ampc_program_metadata(const ampc_program *program);

// kDLCPU or kDLCUDA. A CUDA program needs no driver until it gets a session.
AMPC_API DLDeviceType ampc_program_device(const ampc_program *program);

// The instruction set of the code that this machine runs, as the `cpu` option spells it. It is ""
// for a CUDA program.
AMPC_API const char *ampc_program_cpu(const ampc_program *program);

// ---- Running ----

// Settings and working memory for running one program. Use it from one thread at a time; to run a
// program from many threads, give each a session.
typedef struct ampc_session ampc_session;

// Start from AMPC_SESSION_OPTIONS_INIT. Later versions may add fields, for which 0 is the default.
typedef struct {
  size_t struct_size;
  int threads;  // 0 for OpenMP's default.
  bool profile; // Time each kernel.

  // For results and working memory: give both functions or neither. `allocate` returns NULL on
  // failure. Only the thread that runs the session, frees it or deletes a result calls them.
  // For a CUDA program they deal in the GPU's memory, in the order of `stream`: work that is queued
  // there may still use what is deallocated.
  void *(*allocate)(void *context, size_t bytes, size_t alignment);
  void (*deallocate)(void *context, void *memory);
  void *allocator_context;

  // A program for the CPU ignores these.
  int device;   // The GPU's ordinal.
  void *stream; // A CUstream or cudaStream_t of its primary context, or NULL for the default one.
} ampc_session_options;

#define AMPC_SESSION_OPTIONS_INIT                                                                  \
  {sizeof(ampc_session_options), 0, false, NULL, NULL, NULL, 0, NULL}

// `options` may be NULL. The program and the stream must outlive the session.
AMPC_API ampc_status ampc_session_create(const ampc_program *program,
                                         const ampc_session_options *options,
                                         ampc_session **out_session);
AMPC_API void ampc_session_free(ampc_session *session); // Accepts NULL.

// Inputs are CPU tensors of the listed types, with any strides; NULL strides mean row-major. Each
// result is a new tensor, with the strides that the IR gives it (row-major after ampc.export).
// Release it with `result->deleter(result)`, even after the session and the program are gone.
// Once the session has seen these sizes, a call allocates nothing but its results.
//
// A CUDA program also takes tensors on the session's GPU. Given any, it only queues its work on the
// stream, and the results are on the GPU. Given none, it waits, and they are on the CPU.
AMPC_API ampc_status ampc_session_run(ampc_session *session, const DLTensor *inputs,
                                      size_t input_count, DLManagedTensorVersioned **out_results,
                                      size_t result_count);

// Waits for all the work that is queued on the session's stream. Fails if a kernel has since met
// bad data, such as an index out of range; otherwise a later run reports that.
AMPC_API ampc_status ampc_session_wait(ampc_session *session);

// A step that runs a kernel or a library. The session owns it, and later versions may add fields at
// the end.
typedef struct {
  const char *name;   // Steps that share code share a name.
  const char *origin; // Its module, source line and main op.

  // Summed over every run of the session.
  double seconds;
  uint64_t launches; // 0 for an alternative that no run has needed.
  uint64_t bytes;    // Read and written, with each element counted once a launch.
  uint64_t flops;    // Those of its matmul or convolution. Only the CPU counts them.
} ampc_kernel_time;

// In the order of a run. NULL past the last, or without the `profile` option.
AMPC_API const ampc_kernel_time *ampc_session_kernel_time(const ampc_session *session,
                                                          size_t index);

#ifdef __cplusplus
}
#endif
#endif
