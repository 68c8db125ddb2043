// A compiled program as flat tables: what the compiler hands to the runtime. Entries refer to one
// another by position and to text by its offset in `strings`, so the tables hold no addresses.
// Artifacts store them as they are: a change here needs a new version of that format.
#ifndef AMPC_RUNTIME_PLAN_H
#define AMPC_RUNTIME_PLAN_H

#include "runtime/relation.h"

#include <dlpack/dlpack.h>
#include <stdbool.h>
#include <stdint.h>

enum { PLAN_ALIGNMENT = 64, CUDA_ALIGNMENT = 256, PLAN_MAX_RANK = 16, NO_BUFFER = -1 };
enum { PROLOGUE_STAGE, FIRST_STAGE };

typedef struct {
  int32_t first, end;
} Range;

// Every size that a call needs is a step of one straight-line computation, which starts with the
// symbols.
typedef enum {
  SIZE_SYMBOL,
  SIZE_CONSTANT,
  SIZE_ADD,
  SIZE_MUL,
  SIZE_DIV,
  SIZE_LEAST,
  SIZE_GREATEST
} SizeOp;

// False on overflow. Only an empty tensor's sizes divide by 0.
static inline bool apply_size_op(SizeOp op, int64_t a, int64_t b, int64_t *out) {
  switch (op) {
  case SIZE_ADD: return !__builtin_add_overflow(a, b, out);
  case SIZE_MUL: return !__builtin_mul_overflow(a, b, out);
  case SIZE_LEAST: *out = a < b ? a : b; return true;
  case SIZE_GREATEST: *out = a > b ? a : b; return true;
  default: *out = b > 0 ? a / b - (a % b < 0) : 0; return true;
  }
}

typedef struct {
  int32_t op;
  int32_t left, right; // Earlier sizes. For a symbol, its name and whether an extern defines it.
  int32_t unused;
  int64_t constant;
} PlanSize;

typedef struct {
  int32_t left, right; // Sizes.
  int32_t relation;
  int32_t message;
} PlanRequirement;

typedef enum {
  PLACE_FRAME,       // The caller's: an argument or a result, at the buffer's own position.
  PLACE_LATE_RESULT, // A result that the host allocates once its size is known.
  PLACE_HOST,        // A result of an extern.
  PLACE_CONSTANTS,   // Written by the prologue and kept.
  PLACE_ARENA,       // In its stage's arena.
  PLACE_FALLBACK,    // In a second arena, which exists only once a library has refused a call.
  PLACE_BOUND,       // A view or a loop's step gives it its address.
} Place;

typedef struct {
  int32_t place;
  int32_t stage;  // The one in which it gets its address.
  int32_t offset; // A size: bytes into the constants or the arena.
  DLDataType dtype;
  int32_t rank;
  int32_t shape; // Where its sizes start in `lists`; its strides follow.
} PlanBuffer;

typedef enum {
  PORT_INPUT,
  PORT_WRITTEN_INPUT,
  PORT_CONSTANT,
  PORT_RESULT,
  PORT_WRITE, // A result that goes to a written input.
} PortRole;

// What callers are told of the buffer at the same position.
typedef struct {
  int32_t role;
  int32_t name;
  int32_t dim_names; // Where the text of each size starts in `lists`.
  int32_t kind;      // An ampc_input_kind.
  // Where an artifact keeps a constant or an input's first value. It is -1 for none, for zeros, and
  // for a constant that only the prologue reads.
  int64_t data_offset;
} PlanPort;

// How the inputs give the symbol at the same position: one size is scale * symbol + offset.
typedef struct {
  int32_t argument; // -1 if they do not.
  int32_t dim;      // -1 for the argument's value.
  int64_t scale, offset;
} PlanSymbol;

// A kernel or a library may refuse a step. The `body` steps after it do the same work in another
// way, and are skipped if it accepts.
typedef enum {
  STEP_KERNEL,  // A function of the object.
  STEP_HOST,    // An extern.
  STEP_VIEW,    // Its second buffer starts in its first, as many bytes in as its parameter says.
  STEP_REPEAT,  // Runs the `body` steps after it many times.
  STEP_LIBRARY, // A routine of runtime/routines.h. No buffer is NO_BUFFER.
} StepKind;

// The parameters of a CPU kernel: roughly the cycles that it takes on one core and, only if it
// multiplies matrices, the floating-point operations of that.
enum { KERNEL_CYCLES, KERNEL_FLOPS };

// The parameters of a STEP_REPEAT. A stride in bytes for each slice follows them.
enum { REPEAT_STEPS, REPEAT_IS_REVERSED, REPEAT_CARRIES, REPEAT_STRIDES };

// Its buffers: these for each carry, and then these for each slice. A carry goes back and forth
// between its result and its spare, so that it ends in the result.
enum { CARRY_FIRST, CARRY_RESULT, CARRY_SPARE, CARRY_IN, CARRY_OUT, CARRY_BUFFERS };
enum { SLICE_WHOLE, SLICE_PART, SLICE_BUFFERS };

// The parameters of a CUDA kernel. An alignment in bytes for each buffer follows them, and then the
// kernel's size arguments. It refuses unless the condition is positive and every address is so
// aligned. With an empty grid it accepts and does nothing.
//
// The function takes a pointer for each buffer but NO_BUFFER and an int64_t for each size argument.
// If the step has failures, `int32_t *failure, int32_t base` come last: for its nth failure,
// counted from 1, it stores base + n. Its shared memory is static.
enum {
  LAUNCH_CONDITION,
  LAUNCH_GRID_X,
  LAUNCH_GRID_Y,
  LAUNCH_BLOCK_X,
  LAUNCH_BLOCK_Y,
  LAUNCH_ALIGNMENTS
};

// A CUDA program's object is a series of images, each after this header and padded to a multiple of
// its size. It is empty if there are no kernels.
typedef struct {
  uint16_t arch;         // As in "sm_90".
  uint16_t is_ptx;       // Text with its NUL; else a cubin.
  uint32_t cuda_version; // Of its compiler: 1000 * major + 10 * minor.
  uint64_t bytes;
} ImageHeader;

typedef struct {
  int32_t kind;
  int32_t origin;       // Text for people.
  int64_t callee;       // A function, a routine, or the id of an extern.
  Range buffers;        // In `lists`. A kernel may have NO_BUFFER for one that it does not touch.
  int32_t result_count; // How many of an extern's buffers, the last ones, are results.
  int32_t body;
  Range parameters; // In `lists`: sizes.
  Range failures;   // In `lists`: the message for each way that a kernel can fail.
  int32_t traffic;  // A size: the bytes that it reads and writes, each counted once.
  int32_t unused;
} PlanStep;

// A run of steps whose sizes are all known when it starts. After the prologue and the first
// stage, a new one starts wherever an extern has defined a symbol.
typedef struct {
  int32_t size_end;
  Range requirements, steps;
  int32_t arena_bytes, fallback_bytes, scratch_bytes; // Sizes. Each thread has its own scratch.
} PlanStage;

// Does part `part` of `parts`. Its buffer i is at addresses[buffers[i]]. Returns 0, or n for its
// nth failure.
typedef int32_t KernelFunction(void *const *addresses, const int32_t *buffers,
                               const int64_t *symbols, int64_t part, int64_t parts, void *scratch);

typedef struct {
  int32_t argument_count;
  int32_t constant_bytes;   // A size.
  int32_t max_host_tensors; // In one call of the host or a library.
  int32_t metadata;
  int32_t device;  // A DLDeviceType.
  int32_t replays; // Whether repeated calls may be replayed as CUDA graphs.
} PlanHead;

#define PLAN_TABLES(TABLE)                                                                         \
  TABLE(PlanSize, sizes)                                                                           \
  TABLE(PlanRequirement, requirements)                                                             \
  TABLE(PlanBuffer, buffers) /* The arguments, the results, then the rest. */                      \
  TABLE(PlanPort, ports)                                                                           \
  TABLE(PlanSymbol, symbols)                                                                       \
  TABLE(PlanStep, steps)                                                                           \
  TABLE(PlanStage, stages)                                                                         \
  TABLE(int32_t, functions) /* Their names in the object. */                                       \
  TABLE(int32_t, lists)                                                                            \
  TABLE(char, strings)

typedef struct {
#define TABLE(T, name)                                                                             \
  struct {                                                                                         \
    T *items;                                                                                      \
    int count, capacity;                                                                           \
  } name;
  PLAN_TABLES(TABLE)
#undef TABLE
  PlanHead head;
} Plan;

static inline int range_length(Range range) { return range.end - range.first; }

static inline int64_t plan_constant_bytes(const Plan *plan) {
  return plan->sizes.items[plan->head.constant_bytes].constant;
}

#endif
