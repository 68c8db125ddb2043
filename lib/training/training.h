// Turns a function that returns a loss into one step of training. docs/train-command.md describes
// the step's signature.
#ifndef AMPC_TRAINING_TRAINING_H
#define AMPC_TRAINING_TRAINING_H

#include "ir/graph.h"

// Does nothing without the `train` option, or to a function that is a step already.
void pass_train_step(Graph *graph);

// The result named "loss", or else the first that is not a write. -1 if there is none.
int loss_position(const Graph *graph);

// Whether the argument is a weight that only counts up to seed the function's random numbers. A
// step has its own seed, and needs no value for it.
bool is_seed_argument(const Graph *graph, int index);

// For the graph's `source_hash`. Checkpoints depend on it, so it must never change.
uint64_t hash_source(const char *text, size_t size);

#endif
