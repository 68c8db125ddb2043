// The passes, one a file, in pipeline order. docs/passes.md describes them. lib/autodiff has two
// more.
#ifndef AMPC_PASSES_PASSES_H
#define AMPC_PASSES_PASSES_H

#include "ir/builder.h"

void pass_autocast(Graph *graph);
void pass_causal_bands(Graph *graph);
void pass_hoist_casts(Graph *graph);
void pass_libraries(Graph *graph);
void pass_decompose(Graph *graph);
void pass_simplify(Graph *graph);
void pass_layout(Graph *graph);
void pass_fuse(Graph *graph);

// The layout pass. Returns the innermost dimension of each value by its id, views included, or -1.
int *choose_layouts(Graph *graph);

// Rewrites long sums that do not run along the innermost dimension, for the CPU.
void split_column_sums(Graph *graph, const int *minors);

// A matmul as a sum over runs of its depth, or NULL if it is better left whole.
Value *split_deep_product(Builder *b, const Node *node);

// Runs a pass on the body of each opaque node, innermost first, with `graph->owner` set.
void run_on_bodies(Graph *graph, void (*pass)(Graph *graph));

// Whether the text or the options leave any type for autocast to decide.
bool needs_autocast(const Graph *graph);

bool has_static_attrs(const Node *node);

// Which values, by id, depend on constants and static sizes alone.
bool *find_constants(const Graph *graph);

// Sets `prologue` on exactly the nodes that give such a tensor.
void mark_prologue(Graph *graph);

#endif
