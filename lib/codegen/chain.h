// A chain runs several kernels a block of rows at a time, so that what one passes to the next stays
// in the thread's cache and is never stored whole. This is how attention becomes one tiled kernel,
// forward and backward, however it was written.
//
// Its *rows* are those of the scores: all batches, heads and queries. They form *runs*, along which
// every kernel is linear, and a *block* is part of one run. A kernel that sums over rows, as the
// gradient of a key does, adds up the blocks of a *group* of runs, all on one thread.
#ifndef AMPC_CODEGEN_CHAIN_H
#define AMPC_CODEGEN_CHAIN_H

#include "codegen/kernel.h"

typedef LIST(int) BufferList;

// ---- chain_rows.c: a kernel's axes in terms of the rows ----

typedef struct {
  Kernel *k;
  BufferList buffers;
  const Expr *row; // Which row a point belongs to. It is linear in its axes.
} Member;

typedef LIST(Member) Members;

// Sets the member's row from its use of a buffer that has `width` elements for each of `rows`.
// False if its axes cannot be cut into blocks of them.
bool find_row(Member *member, int buffer, const Expr *rows, const Expr *width);

// Whether every point touches only the `width` elements of the buffer that belong to its own row.
bool stays_in_row(const Member *member, int buffer, const Expr *width);

// The axis along which one row follows another.
int member_row_axis(const Member *member);

// How many rows in a row it sums over: 1 unless it does.
const Expr *summed_rows(const Member *member);

// ---- chain_blocks.c: the kernels for one block ----

// The symbols that say which block. They are numbered after the graph's.
enum { CHAIN_RUN, CHAIN_START, CHAIN_ROWS, CHAIN_SYMBOLS };

typedef enum { AT_GROUP_START, AT_EACH_BLOCK, AT_GROUP_END } Moment;

typedef struct {
  Kernel *k;
  BufferList buffers; // Positions among the chain's shared buffers, and then its private ones.
  Moment moment;
} ChainLink;

typedef struct {
  Context *cx;
  LIST(ChainLink) links;
  LIST(const Node *) fusions;       // Those that it was made from, for reports.
  BufferList shared;                // Buffers of the plan.
  LIST(const Expr *) private_bytes; // Each thread has its own of these.
  const Expr *runs, *run_rows;
  const Expr *group_runs; // NULL if the blocks are independent.
  const Expr *symbols[CHAIN_SYMBOLS];
  const Expr *flops;  // Of its contractions.
  int64_t block_rows; // The last block of a run may have fewer.
} Chain;

// A buffer that no other step uses.
typedef struct {
  int buffer;
  DType dtype;
  const Expr *width;
} Private;

typedef LIST(Private) Privates;

// NULL if the members' axes have no run in common, or there would be too few blocks.
Chain *build_chain(Members members, Privates privates, const Expr *rows, int first_symbol);

// The most that a size of one of its kernels can be, whatever the block.
const Expr *chain_bound(const Chain *chain, const Expr *size);

// For people, and as the key under which code is shared.
const char *chain_text(const Chain *chain);

#endif
