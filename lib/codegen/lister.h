// What the planner's files share while they turn nodes into steps.
#ifndef AMPC_CODEGEN_LISTER_H
#define AMPC_CODEGEN_LISTER_H

#include "codegen/planner.h"

// Where the steps of a block go. A nested block gets a changed copy.
typedef struct {
  Planner *p;
  int *buffer_of;           // By value: 1 + its buffer.
  const int *reads;         // By value.
  const Value **overwrites; // By value: the argument whose memory it may take, or NULL.
  Steps *prologue, *steps;
  Steps *before_loop; // NULL outside loops.
  int loop_depth;
  bool is_fallback;
} Lister;

// ---- plan_steps.c ----

int add_temporary(const Lister *l, Type type, int minor);
int add_bound(const Lister *l, Type type, Sizes strides);

// Those of the operands and then of the results, which get one unless they have one.
BufferList node_buffers(const Lister *l, const Node *node);

void list_kernel(const Lister *l, const Node *node, const Kernel *k, BufferList buffers);
void list_copy(const Lister *l, const Node *node, int from, int to);
void list_block(const Lister *l, const Block *block);

// ---- plan_chains.c ----

// A kernel that is lowered but not listed, as it may yet join a chain.
typedef struct {
  const Node *node;
  Kernel *k;
  BufferList buffers;
  bool is_whole; // It is its node's only kernel.
} Waiting;

typedef LIST(Waiting) Queue;

// Empties the queue.
void list_waiting(const Lister *l, Queue *queue);

// ---- plan_traffic.c ----

// The bytes that a step reads and writes. `positions` are among `buffers`, which start with the
// kernel's.
const Expr *kernel_traffic(const Planner *p, const Kernel *k, BufferList buffers,
                           BufferList positions);

// The same for a step that takes all of each buffer.
const Expr *whole_traffic(const Planner *p, BufferList buffers);

// ---- plan_updates.c ----

// For the lister's `overwrites`.
const Value **find_overwrites(const Graph *graph);

// Where it is safe, changes a fusion's only kernel and its buffers so that results go to those.
void overwrite_state(const Lister *l, const Node *fusion, Kernel *k, BufferList buffers);

// The same for a temporary of a training step. Call it just before the kernel is listed.
void overwrite_temporary(const Lister *l, const Waiting *w);

// ---- plan_regions.c ----

bool only_views(const Node *node); // Whether it is a fusion of views alone.

// Whether the fusion only views its operand, and so has been listed without a kernel.
bool list_view(const Lister *l, const Node *fusion);
void list_scan(const Lister *l, const Node *scan);
void list_library(const Lister *l, const Node *library);

#endif
