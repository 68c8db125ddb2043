// The graph IR: blocks of nodes in execution order, over pure values.
//
// There are no use lists. A pass rewrites a block by taking its nodes and appending each of them
// again, or something in its place; see `rewrite_block` in builder.h.
#ifndef AMPC_IR_GRAPH_H
#define AMPC_IR_GRAPH_H

#include "ir/ops.h"
#include "ir/options.h"
#include "runtime/relation.h"

enum { IR_VERSION = 1 };

struct Value {
  Type type;
  Node *node;         // NULL for an argument of a block.
  int id;             // Below graph->value_count, to index a pass's own tables.
  Value *replacement; // Set by a pass: later uses take this instead.
};

typedef LIST(Value *) Values;
typedef LIST(Node *) Nodes;

#define VALUES(...) ((Values){(Value *[]){__VA_ARGS__}, COUNT_OF(((Value *[]){__VA_ARGS__})), 0})

typedef struct {
  Values arguments;
  Nodes nodes;
  Values yields;
} Block;

// Why a node has its type.
typedef enum {
  REASON_OPERANDS, // No policy: the op's own rule.
  REASON_LOWER,    // The op classes of docs/numerics.md.
  REASON_FP32,
  REASON_PROMOTE,
  REASON_KEEP_F32,
  REASON_STORAGE, // The `true` and `downcast` policies.
  REASON_FORCE_LOW,
  REASON_COUNT
} Reason;

// Where a node came from. Whatever a pass makes from the node inherits it.
typedef struct {
  Location location;
  const char *module; // As named_modules() spells it; NULL if unknown.
  DType scope;        // The dtype of the enabled region round it, or DTYPE_NONE. Set by autocast.
  Reason reason;
  const char *op;     // The author's op that it is a part of. Set by autocast, and never printed.
  int64_t checkpoint; // If not 0, a backward recomputes whatever has this number, and saves none.
  int tag;            // An analysis's own mark, to follow an op through the passes.
} Origin;

struct Node {
  Op op;
  Values operands, results;
  Attrs attrs;
  Block *body; // For KIND_REGION.
  Origin origin;
};

// How a port of a backward, or of a joint function, relates to one of the forward.
typedef enum {
  LINK_NONE,
  LINK_ARGUMENT, // An argument that is the forward's argument.
  LINK_RESULT,   // An argument that is the forward's result.
  LINK_GRADIENT, // An argument that is a result's gradient, or a result that is an argument's.
  LINK_COUNT
} Link;

// What the signature says of an argument or a result.
typedef struct {
  const char *name;  // May be NULL.
  const char *param; // The name of a weight, or NULL.
  bool is_constant, requires_grad;
  const Expr *symbol; // The symbol whose value a number argument is, or NULL.
  Sizes strides;      // Empty for row-major.
  bool is_written;    // An argument that a result writes, or such a result.
  int writes;         // Which argument.
  ampc_input_kind kind;
  double initial; // The first value of a setting or of state.
  Link link;
  int linked; // The position of the forward's port.
} Port;

// Something about the sizes that each call must check.
typedef struct {
  const Expr *left, *right;
  Relation relation;
  Location location;
  const char *message;
} Requirement;

struct Graph {
  Context *cx;
  const Options *options;
  const char *name;
  Location location;
  Block body;
  LIST(Port) arguments, results; // One for each of body.arguments and body.yields.
  LIST(const Expr *) symbols;    // By number.
  LIST(Requirement) requirements;
  Map symbols_by_name, known_requirements;
  Map typical_sizes; // By name, an int64_t. A symbol takes its own when it is made.
  int value_count;
  const Node *owner;    // While an opaque node's body stands in for the function's: that node.
  Graph *backward;      // What the split pass has cut off.
  bool has_final_types; // Autocast has run, and does nothing if it runs again.

  uint64_t source_hash; // Of the text that it was read from. Only training needs it.

  // The function's attributes in docs/ir.md. Its conditions are among the requirements too.
  DType captured_dtype;
  const char *tied_to_dtype, *metadata, *policy;
  LIST(const char *) conditions;
};

typedef LIST(Graph *) Graphs;

Graph *graph_create(Context *cx, const Options *options, const char *name, Location location);

// Gives the graph options of its own, to be changed.
Options *graph_own_options(Graph *graph);

// The symbol with this name, made if it is new. With NULL, a fresh one.
const Expr *graph_symbol(Graph *graph, const char *name);
const Expr *graph_find_symbol(const Graph *graph, const char *name); // NULL if unknown.

// Fails now if the relation cannot hold, and otherwise has each call check what is not proved.
// `what` completes "...: 3 is not 4". require_equal returns the simpler of the two sizes.
const Expr *require_equal(Graph *graph, const Node *node, const Expr *a, const Expr *b,
                          const char *what);
void require_at_most(Graph *graph, const Node *node, const Expr *a, const Expr *b,
                     const char *what);

Value *value_create(Graph *graph, Type type, Node *node);

// The end of the chain of replacements.
Value *value_resolve(Value *value);

// Fails with AMPC_INVALID_INPUT at the node's location: "'amp.add' " and then the message.
_Noreturn void node_fail(const Graph *graph, const Node *node, const char *format, ...)
    PRINTF_LIKE(3);

static inline const OpInfo *node_info(const Node *node) { return &op_table[node->op]; }
static inline Value *node_operand(const Node *node, int i) { return node->operands.items[i]; }
static inline Value *node_result(const Node *node) { return node->results.items[0]; }
static inline Op value_op(const Value *value) { return value->node ? value->node->op : OP_NONE; }

static inline bool is_floating_tensor(const Value *value) {
  return dtype_is_float(value->type.dtype) && !value->type.is_number;
}

// No kernel reaches across such a node: its operands and results are stored.
static inline bool op_is_opaque(Op op) {
  return op == OP_EXTERN || op == OP_SCAN || op == OP_LIBRARY;
}
static inline bool node_is_opaque(const Node *node) { return op_is_opaque(node->op); }

// Removes nodes that no result and no extern needs.
void graph_remove_dead(Graph *graph);

// Whether the argument is a constant: marked so, or a frozen weight that nothing writes.
bool graph_argument_is_constant(const Graph *graph, int index);

Type type_with_dtype(Type type, DType dtype);
Type tensor_type(Context *cx, DType dtype, const Expr *const *sizes, int rank);
static inline Sizes type_sizes(Type type) { return (Sizes){type.sizes, type.rank}; }
const Expr *type_elements(Context *cx, Type type);
bool type_is_static(Type type);
bool same_sizes(Type a, Type b);
const char *type_text(Context *cx, Type type); // As in "bf16[n, 64]", for messages.

#endif
