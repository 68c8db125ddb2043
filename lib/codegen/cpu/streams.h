// The arrays that a kernel goes through once, a row at a time, and that outgrow a core's cache.
//
// A kernel with several passes waits for memory in its first and leaves it idle in the others, so
// those fetch the next row.
#ifndef AMPC_CODEGEN_CPU_STREAMS_H
#define AMPC_CODEGEN_CPU_STREAMS_H

#include "codegen/cpu/emitter.h"

typedef struct {
  int buffer;
  DType dtype;
  const Expr *index;
} Stream;

typedef LIST(Stream) Streams;

// Those that are contiguous along the vector axis.
Streams find_streams(const Kernel *k, int vector);

// Fetches the current block of each stream, as it will be after a step along `axis`.
void prefetch_next_row(Emitter *e, Streams streams, int axis);

#endif
