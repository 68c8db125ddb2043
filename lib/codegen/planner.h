// Builds the runtime's Plan from a fused graph. In order: the steps and their buffers are listed
// (lister.h), their lifetimes are found, a training step is cut into stages, and plan.c fills the
// tables with the buffers' places and the sizes that they need.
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
  int reads_listed;  // Those of them by the kernels so far. It may miss some.
  int loop_depth;    // How many loops it changes in.
  int stage;         // That of its first step.
  int first_step, last_step;
} Buffer;

typedef struct {
  Action action;    // An extern's results are its last buffers.
  const Node *node; // NULL for the update of an argument.
  bool ends_stage;  // It defines a symbol, or the caller frees memory after it.
} Step;

typedef LIST(Step) Steps;

typedef struct {
  Context *cx;
  Graph *graph;
  Backend *backend;
  LIST(Buffer) buffers;
  Steps steps; // The prologue's, and then the rest.
  int prologue_end, last_stage;
  bool runs_in_stages; // See plan_in_stages.
  bool is_cut;         // It has enough to free for that.
  int loan_count;      // The buffers after the results that are results too, for temporaries.
  int *symbol_stages;  // By symbol: the first stage that knows it.
  Plan plan;
  Map known_sizes, known_operations;
} Planner;

// Generates the code in `backend` as it goes.
Planner *plan_graph(Graph *graph, Backend *backend);

// The same for one half of a training step, whose caller launches each stage and lends the memory
// for temporaries, as runtime/launch.h describes. It may reorder the graph.
Planner *plan_in_stages(Graph *graph, Backend *backend);

// The code of all its kernels. Call it once.
static inline Text plan_code(const Planner *p, CodeFormat format) {
  return p->backend->finish(p->backend, format);
}

// ---- plan_text.c ----

// The op that a step with a node is best known by, and the same with its type and line.
const Node *step_main_op(const Step *step);
const char *step_origin(Context *cx, const Step *step);

// The steps with their buffers, or with their kernel IR.
const char *plan_text(const Planner *p, bool shows_kernels);

// ---- plan_sizes.c. These return positions in the plan's tables. ----

int32_t plan_size(Planner *p, const Expr *size);
int32_t plan_operation(Planner *p, SizeOp op, int32_t left, int32_t right);
int32_t plan_string(Planner *p, const char *text);

// The first stage in which the size can be computed.
int size_stage(const Planner *p, const Expr *size);

// ---- plan_steps.c ----

void list_steps(Planner *p);

// ---- plan_regions.c ----

Action view_action(Context *cx, int base, int view, const Expr *offset);

// ---- plan_order.c ----

void postpone_large_results(Graph *graph);

// ---- plan_stages.c ----

// Whether the argument is a saved value or a gradient, which a backward is the last to need.
static inline bool is_freed_by_caller(const Graph *graph, int argument) {
  Link link = graph->arguments.items[argument].link;
  return link == LINK_RESULT || link == LINK_GRADIENT;
}

// Needs the lifetimes, and finds them anew.
void cut_stages(Planner *p);

// ---- plan_loans.c ----

// Tensors that the caller allocates for the temporaries of a program in stages.
typedef struct {
  LIST(const Expr *) sizes; // In bytes.
  int *of_buffer;           // 1 + the position of the loan that holds it, or 0.
} Loans;

// It renumbers the buffers and the steps, and so outdates the lifetimes.
void move_to_loans(Planner *p, const Loans *loans);

// ---- plan_ports.c ----

void list_ports(Planner *p);

// ---- plan_memory.c ----

// Sets each buffer's stage and steps, and makes constants of those that outlive the prologue.
void find_lifetimes(Planner *p);

// Rounded up to the back end's alignment.
const Expr *buffer_bytes(const Planner *p, int buffer);

// Sets the offsets of a stage's buffers in that place, and returns the size of them all.
int32_t place_buffers(Planner *p, Place place, int stage, Range steps);

#endif
