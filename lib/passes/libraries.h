// What the passes know of the vendor's libraries on the CUDA target.
#ifndef AMPC_PASSES_LIBRARIES_H
#define AMPC_PASSES_LIBRARIES_H

#include "ir/builder.h"
#include "runtime/routines.h"

// ---- libraries.c ----

bool uses_libraries(const Graph *graph);

// Appends an amp.library. `*out_inside` appends to its body, whose yields the caller sets before
// finish_region.
Node *build_library(Builder *b, Routine routine, Values operands, Ints parameters,
                    Builder *out_inside);

// ---- libraries_attention.c ----

// What stands for the result of an attention, or NULL if cuDNN has no kernel for it.
Value *build_library_attention(Builder *b, const Node *node);

// Its query, key or value, or the smaller tensor whose heads that repeats.
Value *attention_source(const Node *node, int i);

// The gradients of those three, given that of its result, or none if cuDNN has no kernel. Autodiff
// passes its differentiate_block, which writes the call's fallback.
typedef Values Differentiate(Graph *graph, Block *block, Values seeds, const bool *is_wanted);
Values build_library_attention_gradient(Builder *b, const Node *node, Value *gradient,
                                        Differentiate *differentiate);

// ---- libraries_masks.c ----

// Gives `is_causal` to each attention in place of a mask that is known to say the same.
void fold_causal_masks(Graph *graph, Block *block);

// ---- libraries_products.c ----

typedef enum {
  PRODUCT_OUTSIDE,
  PRODUCT_OPERAND, // A view that has to be stored for cuBLASLt to read it.
  PRODUCT_INSIDE,  // A contraction, or a step of an epilogue that cuBLASLt has.
  PRODUCT_RESULT,  // The last of those, which it stores.
} ProductPart;

// By value, for a graph of core ops.
const ProductPart *find_product_parts(const Graph *graph);

#endif
