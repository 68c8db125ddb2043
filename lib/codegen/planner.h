// Builds the runtime's Plan from a fused graph. plan_steps.c lists the steps and their buffers,
// plan_memory.c gives the buffers places, and plan_sizes.c compiles the sizes that both need.
#ifndef AMPC_CODEGEN_PLANNER_H
#define AMPC_CODEGEN_PLANNER_H

#include "codegen/backend.h"

typedef struct {
  Type type;
  Sizes strides;
  Place place;
  bool is_constant;
  bool is_described; // It is shown as a tensor, to the host or the caller.
  int base;          // The buffer that it is a view of, or NO_BUFFER.
  int reads;         // By nodes and as a result, if it is a temporary.
  int loop_depth;    // How many loops it changes in.
  int stage;         // That of its first step.
  int first_step, last_step;
} Buffer;

typedef struct {
  Action action;    // An extern's results are its last buffers.
  const Node *node; // NULL for the update of an argument.
  bool ends_stage;  // It defines a symbol.
} Step;

typedef LIST(Step) Steps;

typedef struct {
  Context *cx;
  Graph *graph;
  Backend *backend;
  LIST(Buffer) buffers;
  Steps steps; // The prologue's, and then the rest.
  int prologue_end, last_stage;
  int *symbol_stages; // By symbol: the first stage that knows it.
  Plan plan;
  Map known_sizes, known_operations;
} Planner;

// Generates the code in `backend` as it goes.
Planner *plan_graph(Graph *graph, Backend *backend);

// The code of all its kernels. Call it once.
static inline Text plan_code(const Planner *p, CodeFormat format) {
  return p->backend->finish(p->backend, format);
}

// The op that a step with a node is best known by.
const Node *step_main_op(const Step *step);

// For people: the steps with their buffers, or with their kernel IR.
const char *plan_text(const Planner *p, bool shows_kernels);

// ---- plan_sizes.c. These return positions in the plan's tables. ----

int32_t plan_size(Planner *p, const Expr *size);
int32_t plan_operation(Planner *p, SizeOp op, int32_t left, int32_t right);
int32_t plan_string(Planner *p, const char *text);

// The first stage in which the size can be computed.
int size_stage(const Planner *p, const Expr *size);

// ---- plan_steps.c ----

void list_steps(Planner *p);

// ---- plan_ports.c ----

void list_ports(Planner *p);

// ---- plan_memory.c ----

// Sets each buffer's stage and steps, and makes constants of those that outlive the prologue.
void find_lifetimes(Planner *p);

// Sets the offsets of a stage's buffers in that place, and returns the size of them all.
int32_t place_buffers(Planner *p, Place place, int stage, Range steps);

#endif
