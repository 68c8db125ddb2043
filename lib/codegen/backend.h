// What the planner asks of a back end: how to carry out each kernel, and then all the code.
#ifndef AMPC_CODEGEN_BACKEND_H
#define AMPC_CODEGEN_BACKEND_H

#include "codegen/chain.h"
#include "runtime/plan.h"

// A step of the plan, as runtime/plan.h describes it.
typedef struct {
  StepKind kind;
  const char *name;
  int64_t callee;     // Functions are numbered from 0, without gaps.
  BufferList buffers; // In a recipe: positions among the kernel's buffers and then the temporaries.
  Sizes parameters;
  int body;                  // How many of the next actions it skips if it accepts, or repeats.
  const Expr *scratch_bytes; // For each thread of the CPU. May be NULL.
  const Expr *flops;         // Of the matmuls of a CPU kernel, for profiles. May be NULL.
  const Kernel *kernel;      // Whose failures it reports, or NULL.
  const Chain *chain;        // NULL unless it runs one.
  bool runs_once; // It reads only constants, and writes only temporaries that later actions read.
  const Expr *traffic; // The bytes that it reads and writes. The planner sets it.
} Action;

typedef struct {
  LIST(Type) temporaries; // Row-major.
  LIST(Action) actions;
} Recipe;

typedef enum {
  CODE_OBJECT,   // What the runtime loads.
  CODE_SOURCE,   // LLVM IR or CUDA C.
  CODE_ASSEMBLY, // x86-64 assembly or PTX.
} CodeFormat;

// The first member of each back end's own state.
typedef struct Backend Backend;
struct Backend {
  int alignment; // Of each buffer that the plan places.

  // `is_constant` is by buffer: it is the same on every call, or on every step of the loop round
  // the kernel. So is `is_aligned`: the plan places it. The recipe is read before the next call.
  Recipe (*add_kernel)(Backend *backend, const Kernel *k, int buffer_count, const bool *is_constant,
                       const bool *is_aligned);

  // Call it once.
  Text (*finish)(Backend *backend, CodeFormat format);

  // The planner gives the action its buffers, the chain's shared ones. NULL if it has no chains.
  Action (*add_chain)(Backend *backend, const Chain *chain);
};

// That of the graph's options: its target, and on the CPU its instruction set.
Backend *backend_for(const Graph *graph);

#endif
