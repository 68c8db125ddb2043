// Appends nodes to a block, with their types inferred.
#ifndef AMPC_IR_BUILDER_H
#define AMPC_IR_BUILDER_H

#include "ir/graph.h"

struct Builder {
  Graph *graph;
  Block *block;
  Origin origin; // Given to every node built.
};

// Appends a node with no results yet. Operands and attributes are copied.
Node *build_node(Builder *b, Op op, Values operands, const Attrs *attrs);

// Appends a node with one result, of the inferred type.
Value *build(Builder *b, Op op, Values operands, Attrs attrs);

// Appends a copy of a node with one result, on other operands and with its type inferred again.
Value *build_like(Builder *b, const Node *node, Values operands);

// Returns what stands for the node's result from here on. That may be its own result, which keeps
// the node, as NULL does for any node. The operands are already up to date.
typedef Value *(*NodeRewrite)(Builder *b, Node *node, void *data);

// Calls `rewrite` on each node in order, with a builder that appends in its place.
void rewrite_block(Graph *graph, Block *block, NodeRewrite rewrite, void *data);

// The parts of rewrite_block, for a pass that inlines regions.
Nodes block_take_nodes(Block *block);

// Makes room in an empty block. The arena would keep every array that its list outgrows.
void block_reserve_nodes(Context *cx, Block *block, int count);
void resolve_values(Values *values);
void replace_values(Values old, Values replacements);

// Builds the node's decomposition and returns its result, in the node's type. The parts may have
// decompositions of their own.
Value *decompose_node(Builder *b, const Node *node);

Value *build_unary(Builder *b, Op op, Value *x);
Value *build_binary(Builder *b, Op op, Value *x, Value *y);
Value *build_where(Builder *b, Value *condition, Value *x, Value *y);
Value *build_number(Builder *b, DType dtype, Number value); // Of dtype's category.
Value *build_real(Builder *b, double value);
Value *build_integer(Builder *b, int64_t value);
Value *build_size(Builder *b, const Expr *size);
Value *build_iota(Builder *b, const Expr *size);
Value *build_steps(Builder *b, const Expr *count, int64_t first, int64_t step); // A scaled iota.
Value *build_zeros(Builder *b, Type type);
Value *build_reduction(Builder *b, Op op, Value *x, Ints dims, bool keepdim);

// These return `x` itself where they would change nothing. The casts are marked `inserted`.
Value *build_cast(Builder *b, Value *x, DType dtype);
Value *build_widen(Builder *b, Value *x); // 16-bit floats to f32.
Value *build_reshape(Builder *b, Value *x, Sizes shape);
Value *build_expand(Builder *b, Value *x, Sizes shape);
Value *build_permute(Builder *b, Value *x, Ints dims);
Value *build_transpose(Builder *b, Value *x, int dim0, int dim1);
Value *build_move_dim(Builder *b, Value *x, int from, int to);

// Reshapes `count` dimensions from `dim` on into `sizes`.
Value *build_regroup(Builder *b, Value *x, int dim, int count, Sizes sizes);
Value *build_unsqueeze(Builder *b, Value *x, int dim, int count);

// These work along one dimension. Spreading puts `step - 1` zeros after each element.
Value *build_slice(Builder *b, Value *x, int dim, const Expr *start, const Expr *size);
Value *build_flip(Builder *b, Value *x, int dim);
Value *build_spread(Builder *b, Value *x, int dim, int64_t step);

// Pads one dimension with a number.
Value *build_pad(Builder *b, Value *x, int dim, const Expr *before, const Expr *after, Value *fill);

#define SIZES(...)                                                                                 \
  ((Sizes){(const Expr *[]){__VA_ARGS__}, COUNT_OF(((const Expr *[]){__VA_ARGS__}))})

// The integers from `first` up to, but without, `end`.
Ints dim_range(Context *cx, int first, int end);

#endif
