// The table of passes, and the pipeline that runs them all.
#ifndef AMPC_PIPELINE_PIPELINE_H
#define AMPC_PIPELINE_PIPELINE_H

#include "ir/graph.h"

typedef struct {
  const char *name, *summary;
  void (*run)(Graph *graph);
  bool is_local; // It runs on the body of each opaque node too, as if that were a function.
} Pass;

const Pass *pass_at(size_t index);       // In pipeline order, then NULL.
const Pass *find_pass(const char *name); // NULL if there is none.

// Takes a graph at any stage and verifies the result. No pass sees an amp.fusion.
void run_pass(Graph *graph, const Pass *pass);
void run_pipeline(Graph *graph);

// What run_pass does first and last, for a pass that is not in the table.
void prepare_for_pass(Graph *graph, const char *name);
void verify_after_pass(Graph *graph, const char *name);

#endif
