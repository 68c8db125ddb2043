// Runs a program on raw pointers. The caller vouches for every tensor's type, sizes and strides,
// as Dynamo's guards do. The Python binding uses these functions; they are not public.
#ifndef AMPC_RUNTIME_LAUNCH_H
#define AMPC_RUNTIME_LAUNCH_H

#include "ampc/runtime.h"

#include <dlpack/dlpack.h>
#include <stdint.h>

// A frame is an array of words: the address of each argument, the address of each result, then the
// value of each symbol. A number is passed by the address of its value. A result with `amp.writes`
// has a word too, which is ignored, as are those of symbols that an extern defines.
typedef union {
  void *address;
  int64_t value;
} FrameWord;

typedef struct {
  int64_t id;
  const DLTensor *operands;
  DLTensor *results;
  int operand_count, result_count;
} HostRequest;

// Carries out the `amp.extern` with this `id` and returns 0, or nonzero to fail the call. Operands
// are strided and valid until it returns. Each result comes with its dtype, ndim and shape, with -1
// for a size that the extern defines. The host fills in those, and `data`: row-major memory that
// shares nothing with the operands and stays valid until the call ends.
//
// A result whose size depends on an extern has no address in the frame. The host is asked for it
// with `id` = -1 - (its position), no operands and one result, whose `data` it sets.
typedef int (*HostFunction)(const HostRequest *request);

// What the prologue computed from one set of frozen weights. Many threads may share it.
typedef struct Constants Constants;

// On a GPU, what the host gives must be so aligned: libraries are planned before it exists.
enum { HOST_RESULT_ALIGNMENT = 16 };

AMPC_API bool ampc_launch_reads_argument(const ampc_program *program, int index);
AMPC_API size_t ampc_launch_constant_bytes(const ampc_program *program);
AMPC_API int ampc_launch_symbol_count(const ampc_program *program);
AMPC_API const char *ampc_launch_symbol_name(const ampc_program *program, int index);
AMPC_API void ampc_launch_result_dtype(const ampc_program *program, int index, DLDataType *out);

// Runs the prologue, which reads only the constant arguments of `frame`.
AMPC_API ampc_status ampc_launch_prepare(const ampc_program *program, const FrameWord *frame,
                                         int threads, Constants **out_constants);
AMPC_API void ampc_launch_free_constants(Constants *constants); // Accepts NULL.

// `host` may be NULL for a program without externs.
AMPC_API ampc_status ampc_launch(const ampc_program *program, const Constants *constants,
                                 const FrameWord *frame, int threads, HostFunction host);

// Returns memory on the program's device, or NULL. Its owner may reuse it once the launch has
// returned; on a GPU, in the order of the stream.
typedef void *LendMemory(void *context, size_t bytes, size_t alignment);

// As ampc_launch, but a large arena is borrowed, so that the thread does not go on holding it.
AMPC_API ampc_status ampc_launch_borrowing(const ampc_program *program, const Constants *constants,
                                           const FrameWord *frame, int threads, LendMemory *lend,
                                           void *context, HostFunction host);

// Has every later launch of this thread on the CPU time its kernels and report each that ran, until
// this is called with NULL.
typedef void Profiler(const ampc_program *program, int step, const ampc_kernel_time *time);
AMPC_API void ampc_launch_set_profiler(Profiler *profiler);

// ---- Stages. Only a module that was given to ampc_training_use_stages has these. ----
//
// Such a program may have more results than its function: loans, in which it keeps temporaries. If
// it has several stages, each is a launch of its own, whose number is one more word of the frame.
// A stage needs only the addresses of the ports that it uses, so the caller may allocate a result
// just before its first stage, and free an argument or a loan after its last.

AMPC_API int ampc_launch_stage_count(const ampc_program *program);
AMPC_API int ampc_launch_port_count(const ampc_program *program); // Arguments, results and loans.

// Sets a flag for each port. The program must have several stages.
AMPC_API void ampc_launch_stage_ports(const ampc_program *program, int stage, bool *out_is_used);

// The size of the loan at this port, as an expression of the symbols.
AMPC_API const char *ampc_launch_loan_bytes(const ampc_program *program, int port);

// ---- CUDA. Every address that a step reads is the GPU's, even that of a number. ----

// Runs the prologue and waits for it. `constants` has ampc_launch_constant_bytes, aligned to 256.
AMPC_API ampc_status ampc_launch_cuda_prepare(const ampc_program *program, void *constants,
                                              const FrameWord *frame, int device, void *stream,
                                              LendMemory *lend, void *context);

// Queues a call. It fails instead if a check has failed in an earlier one on this device.
AMPC_API ampc_status ampc_launch_cuda(const ampc_program *program, void *constants,
                                      const FrameWord *frame, int device, void *stream,
                                      LendMemory *lend, void *context, HostFunction host);

// Waits for the stream, and reports such a failure.
AMPC_API ampc_status ampc_launch_cuda_wait(const ampc_program *program, int device, void *stream);

#endif
