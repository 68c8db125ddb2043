// What `explain` learns by taking a function through the pipeline. docs/explain.md is its manual.
//
// Each op and each cast gets a tag, which whatever the passes make from it inherits. So the kernels
// at the end still say where their parts came from.
#ifndef AMPC_ANALYSIS_EXPLAIN_EXPLAIN_H
#define AMPC_ANALYSIS_EXPLAIN_EXPLAIN_H

#include "ampc/analysis.h"
#include "codegen/planner.h"
#include "report/report.h"

typedef struct OpNote OpNote;
typedef LIST(OpNote *) OpNotes;

// What decided an op's type.
typedef enum {
  CAUSE_LIST,
  CAUSE_REGION,
  CAUSE_OVERRIDE,
  CAUSE_PROMOTION,
  CAUSE_STORAGE,
  CAUSE_AUTHOR,
  CAUSE_OPERANDS,
  CAUSE_COUNT
} Cause;

// What becomes of a cast, cheapest first.
typedef enum { FATE_REMOVED, FATE_ONCE, FATE_FUSED, FATE_ALONE, FATE_COUNT } Fate;

typedef struct {
  int id, tag;
  OpNote *op; // The op that needs it, or that it is. May be NULL.
  Location location;
  DType from, to;
  const Value *operand; // Before hoisting.
  bool is_inserted, is_backward, is_hoisted;
  double elements, hoisted_elements; // On each call, before hoisting and after it.
  Fate fate;
} CastNote;

typedef struct {
  const OpNote *op; // NULL for an argument of the function.
  int argument;
  DType dtype;          // Before any cast.
  const CastNote *cast; // May be NULL.
} Input;

// The sums take in the modules inside it.
typedef struct ModuleNote {
  int id;
  const char *name; // Empty for the whole model.
  struct ModuleNote *parent;
  OpNotes ops; // Its own.
  int op_count, by_dtype[DTYPE_COUNT], by_cause[CAUSE_COUNT];
  double cast_bytes, flops;
} ModuleNote;

// An op as the author wrote it.
struct OpNote {
  int id, tag;
  const char *name;
  Location location;
  ModuleNote *module;
  Type type; // Of its first result. The dtype is DTYPE_NONE if there is none.
  Cause cause;
  const char *why;
  LIST(Input) inputs;
  LIST(int) kernels;
  double flops; // Of its matmuls, on each call.
  bool is_fallback;
};

typedef struct {
  const char *name;
  OpNotes ops;
  const CastNote *cast; // The first that it holds, or NULL.
  double launches, bytes;
  bool runs_once, is_backward, is_library;
} KernelNote;

// Ops and casts that hand each other 16-bit values. Times are given as the bytes that could be
// moved in them.
typedef struct {
  OpNotes ops;
  const CastNote *entry;    // The first narrowing cast that autocast inserted, or NULL.
  double cost, weight_cost; // Of the casts that are left, and of those among them on weights.
  double saving;
  double time_in_f32;
} Island;

typedef struct {
  const char *kind, *message;
  Location location;
  OpNotes ops; // One for each time that it applies.
} Warning;

typedef struct {
  const char *name;
  Type type;
  bool is_weight;
} ArgumentNote;

typedef struct {
  OpNote *op;     // NULL for a number, or for a part of no op.
  CastNote *cast; // May be NULL.
  int leader;     // A tag of the same island, or this one.
  Island *island; // Of a leader.
} Tag;

typedef struct {
  Context *cx;
  Graph *graph;
  Options options;     // Those in force, with the function's own defaults.
  const Map *weights;  // From a name to a DLTensor. Any may be missing.
  int64_t *sizes;      // By symbol.
  bool *is_size_given; // Otherwise it is a guess.
  LIST(Tag) tags;      // The first is that of whatever has none.
  LIST(ArgumentNote) arguments;
  OpNotes ops;                // In program order, a loop after its body.
  LIST(ModuleNote *) modules; // The whole model first, and each module before those inside it.
  LIST(CastNote *) casts;
  LIST(KernelNote) kernels;
  LIST(Island *) islands;
  LIST(Warning *) warnings;
  Map modules_by_name, known_warnings;
  double flops, low_flops;
} Explanation;

// ---- explain.c ----

// Uses up the graph.
void explain(Report *report, Graph *graph, const Map *weights, const ampc_explain_options *options);

int add_tag(Explanation *e, OpNote *op);
static inline Tag *tag_of(const Explanation *e, const Node *node) {
  return &e->tags.items[node->origin.tag];
}

double size_in_call(const Explanation *e, const Expr *size);
double elements_in_call(const Explanation *e, const Value *value);

// Visits the nodes of a block, and before each loop those of its body. `runs` is how often the node
// runs in one call.
typedef void NodeVisit(Explanation *e, Node *node, double runs, void *data);
void visit_nodes(Explanation *e, const Block *block, NodeVisit *visit, void *data);

// A repeated warning only gains an op.
void add_warning(Explanation *e, const char *kind, Location where, OpNote *op, const char *message);

// ---- ops.c ----

void type_and_list_ops(Explanation *e); // Runs autocast, and lists its casts too.
const char *cause_name(Cause cause);

// ---- modules.c ----

ModuleNote *module_named(Explanation *e, const char *name);
void sum_modules(const Explanation *e);

// ---- casts.c ----

typedef struct {
  int count;
  double bytes;
} Tally;

typedef struct {
  Tally inserted, written, hoisted, by_fate[FATE_COUNT];
} CastTotals;

// Lists the node if it changes a tensor from one floating type to another.
void list_cast(Explanation *e, Node *node, double runs);
void list_gradient_casts(Explanation *e);
void note_hoisting(Explanation *e);
void note_fates(Explanation *e, const Graph *fused);

// Whether a fusion computes nothing, but at most moves and converts data.
bool only_converts(const Node *fusion);

// Those that a cast would read and write as a kernel of its own.
double cast_bytes(const CastNote *cast, double elements);
CastTotals total_casts(const Explanation *e);
const char *fate_name(Fate fate);

// ---- kernels.c ----

void list_kernels(Explanation *e, const Planner *plan, bool is_backward);
Tally total_kernels(const Explanation *e, bool runs_once);

// ---- constants.c ----

void warn_of_constants(Explanation *e); // On the typed graph.

// ---- islands.c ----

void find_islands(Explanation *e); // On the typed graph.
void weigh_islands(Explanation *e, const Graph *fused);
void warn_of_islands(Explanation *e);

// ---- text.c, json.c and page.c, to be called in that order ----

const char *settings_text(const Explanation *e);
void write_explanation_text(Report *report, const Explanation *e);
void write_explanation_json(Report *report, const Explanation *e);
void write_explanation_page(Report *report);

#endif
