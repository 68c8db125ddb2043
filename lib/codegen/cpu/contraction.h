// Matmul and convolution. For each block of rows:
//
//   pack the block of the left operand                       (stays in L2)
//   for each group of panels of the right operand            (streams through L2, prefetched)
//     for each strip of rows: run its tiles, then its epilogue (sums stay in L1)
//
// Packing and the epilogue evaluate arbitrary scalars, so they take in casts, views, padding and a
// convolution's windows at no extra pass over memory.
//
// In a depthwise convolution the left operand varies along the columns too. It is then "lanewise",
// and is packed again for each group of panels.
#ifndef AMPC_CODEGEN_CPU_CONTRACTION_H
#define AMPC_CODEGEN_CPU_CONTRACTION_H

#include "codegen/cpu/nest.h"
#include "codegen/cpu/tile.h"

// A row axis and a depth axis that the left operand sees only as `stride * row + spacing * tap`.
// One of the two factors is 1.
typedef struct {
  int row, tap;
  int64_t stride, spacing;
} Window;

typedef LIST(Window) Windows; // The outermost first.

// The elements that the windows cover, each once. It is packed in lines of `pitch` elements.
typedef struct {
  Kernel *kernel; // Its axes have the numbers of the contraction's.
  const Scalar *value;
  AxisSet line_axes, whole_axes;
  int vector;
  const Expr *pitch, *place;
} Patch;

typedef struct {
  const Scalar *dot;
  AxisSet batch_axes, row_axes, depth_axes;
  int column_axis, column_lanes, epilogue_lanes;
  const Expr *batches, *rows, *depth, *panels;
  AxisSet run_axes; // The last depth axes, whose elements go in pairs if they are bf16.
  const Expr *depth_position, *run_length, *panel_elements; // With any odd run made even.
  Tile tile;
  const Expr *block_rows;
  int strip_rows;
  bool packs_constants;
  bool packs_in_place; // The right operand is packed a group at a time, just before its use.
  int packed_buffer;
  Windows windows;
  const Expr *row_start; // If rows are listed in a table: where each starts in the patch.
  Patch patch;           // With no kernel, listed rows are read where they lie.

  // Set while emitting.
  Ref left, right, sums, row_table;
  const Expr *panel_row; // The depth position, in the axes that the right operand is read along.
  Ref held[3];           // Variables: which left operand `left` holds, and from which row to which.
  Ref origin; // Where the row or column at position 0 would be, in what is being read or written.
} Contraction;

// ---- contraction_plan.c ----

Contraction plan_contraction(const CpuModule *m, const Kernel *k, int buffer_count,
                             const bool *is_constant);

// Of that many panels of the right operand.
const Expr *right_bytes(Context *cx, const Contraction *c, const Expr *panels);

// Whether the right operand can be packed once, for all calls.
bool has_fixed_right(const Kernel *k, const bool *is_constant);

// ---- contraction_windows.c ----

Windows find_windows(const Kernel *k);

// Whether each load of the operand that moves along the axis reads adjacent elements.
bool runs_along(const Kernel *k, const Scalar *operand, int axis);

// Sets `row_start`, the patch, the tile's loops and `run_axes`, or returns false if rows are better
// packed. The runs are the same on every CPU, as packed weights must be.
bool plan_row_table(const Kernel *k, Contraction *c);

// Enough rows that little of their patch is halo, if it then has no more than `budget` elements.
const Expr *choose_patch_rows(const Kernel *k, const Contraction *c, int64_t budget);
const Expr *patch_elements(const Kernel *k, const Contraction *c, const Expr *rows);

// ---- contraction_rows.c ----

// These fill `c->row_table` and `c->left`. Only a lanewise patch needs `panels`.
void list_rows(Emitter *e, const Contraction *c, Span rows);
void pack_patch(Emitter *e, Contraction *c, Span rows, Span panels);

// ---- contraction_pack.c ----

// The vectors of the epilogue that cover these panels.
Span column_blocks(Emitter *e, const Contraction *c, Span panels);

// Packs rows of the left operand into `c->left`.
void pack_left(Emitter *e, Contraction *c, Span rows);

// Packs panels of the right operand, for the batch that is bound. The first goes to `packed`.
void pack_panels(Emitter *e, Contraction *c, Span panels, Ref packed);

// Memory that tiles fetch while they multiply. Each takes as many bytes as a panel has.
typedef struct {
  Ref start;
  int tiles;
} Prefetch;

// What packing the group that starts at `panel` will read, or nothing unless that is contiguous.
Prefetch right_source(Emitter *e, const Contraction *c, Ref panel);

Ref panel_address(Emitter *e, const Contraction *c, Ref panels, Ref number);

// A function that packs the whole right operand into its buffer.
CpuFunction *emit_packing(CpuModule *m, const Kernel *k, Contraction *c);

#endif
