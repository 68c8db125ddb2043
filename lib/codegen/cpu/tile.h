// The innermost loop of a contraction: a tile of results held in registers.
//
// The second operand is packed in panels of PANEL columns. A panel holds its rows one after
// another, except that rows of bf16 go in pairs, each column's two elements side by side. That
// layout serves every instruction set, so packed weights do not depend on the CPU.
#ifndef AMPC_CODEGEN_CPU_TILE_H
#define AMPC_CODEGEN_CPU_TILE_H

#include "codegen/cpu/emitter.h"

enum { PANEL = 16, MAX_DEPTH_LOOPS = 5 };
enum { MAX_LISTED_ROWS = 12 }; // Each takes a register for its address.

typedef struct {
  const Expr *extent, *stride;
} DepthLoop;

typedef struct {
  DType left, right; // As packed. The left is f32 unless the CPU multiplies bf16.
  const Expr *depth; // Even for bf16.
  const Expr *left_stride;
  int sums_stride;
  int rows, panels;
  // With any loops, `left` is a table of the rows' addresses, and the loops walk each row. Pairs
  // of bf16 start anew with each run of the last loop.
  int loop_count;
  DepthLoop loops[MAX_DEPTH_LOOPS];
  int64_t row_step; // If not 0, listed rows are this far apart, and only the first is looked up.
  bool holds_pairs; // Each f32 of a row holds two bf16: its own and the next along the last loop.
  bool is_lanewise; // Each element of a row is a vector, with a lane for each column.
} Tile;

static inline DepthLoop last_loop(const Tile *tile) { return tile->loops[tile->loop_count - 1]; }

// void (left, right, sums, next, symbols): writes f32 sums, and prefetches the panel at `next`.
Ref tile_function(CpuModule *m, Tile tile);

#endif
