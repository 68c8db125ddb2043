// What gradient rules are written with. rules.c lists them; an op with none is differentiated
// through its decomposition.
//
// A rule builds whatever it needs of the forward anew. Simplify merges that with the forward's own,
// and split then decides whether it is saved or recomputed.
#ifndef AMPC_AUTODIFF_RULES_H
#define AMPC_AUTODIFF_RULES_H

#include "ir/builder.h"

// The state of one sweep over a block.
typedef struct Backward Backward;

// Appends to the block, with the origin of the node that is being differentiated.
Builder *backward_builder(Backward *ad);

// Whether the value depends on an argument whose gradient is wanted.
bool wants_gradient(Backward *ad, const Value *value);

// The type that the value's gradient is kept in: its own, but f32 for the narrowed copy of a wider
// argument. That is what keeps a weight's gradient from ever being rounded.
DType gradient_dtype(Backward *ad, const Value *value);

// The sum of all that has been added, in the gradient's type, or NULL.
Value *gradient_of(Backward *ad, const Value *value);

// Adds to a gradient, if it is wanted. `term` may be of any floating type, and of any shape that
// the value broadcasts to or from.
void add_gradient(Backward *ad, const Value *value, Value *term);

// Adds to the elements from `start` on along one dimension.
void add_gradient_slice(Backward *ad, const Value *value, Value *term, int dim, const Expr *start);

// Adds to the elements that an amp.index with these indices and attributes reads.
void add_gradient_at(Backward *ad, const Value *value, Value *term, Values indices, Attrs attrs);

// ---- Rules ----

// Asks for the gradient of one operand of a node with one result.
typedef struct {
  Builder *b;
  const Node *node;
  int operand;
  Value *gradient; // Of the result.
  DType dtype;     // That the answer will be cast to.
} Request;

typedef Value *OperandRule(const Request *r); // Returns a term for add_gradient.

// Runs if any result has a gradient. It may change the node, and give it more results.
typedef void NodeRule(Backward *ad, Node *node);

typedef struct {
  OperandRule *for_operand;
  NodeRule *for_node;
} Rule;

Rule find_rule(Op op); // Both are NULL if there is none.

// rules_elementwise.c
OperandRule *elementwise_rule(Op op);

// rules_movement.c
OperandRule pass_gradient, reshape_gradient, permute_gradient, pad_gradient, slice_scatter_gradient,
    index_put_gradient;
NodeRule differentiate_cat, differentiate_slice, differentiate_unfold, differentiate_index;

// rules_reductions.c
OperandRule sum_gradient, prod_gradient, extremum_gradient, cumsum_gradient, softmax_gradient,
    log_softmax_gradient;
NodeRule differentiate_norm;

// rules_products.c
OperandRule matmul_gradient, linear_gradient, addmm_gradient;
NodeRule differentiate_attention;

// rules_windows.c
OperandRule convolution_gradient, max_pool_gradient, avg_pool_gradient;

// rules_regions.c
NodeRule differentiate_custom, differentiate_extern;

// scan.c
NodeRule differentiate_scan;

#endif
