// Reverse-mode differentiation of a typed graph. docs/passes.md describes the two passes.
#ifndef AMPC_AUTODIFF_AUTODIFF_H
#define AMPC_AUTODIFF_AUTODIFF_H

#include "ir/graph.h"

void pass_autodiff(Graph *graph);
void pass_split(Graph *graph);

// Appends the backward of a block to it. `seeds` has the gradient of each yield, as a value of that
// block, and `is_wanted` an entry for each of its arguments. Returns the gradient of each argument,
// in its type. NULL is a gradient that nothing gives or reaches.
Values differentiate_block(Graph *graph, Block *block, Values seeds, const bool *is_wanted);

// Which of the block's yields a gradient could flow from to a wanted argument.
bool *find_differentiable_yields(Graph *graph, Block *block, const bool *is_wanted);

// Removes each amp.detach and amp.custom, which matter only until gradients have been taken.
void drop_gradient_marks(Graph *graph);

// Leaves a backward only the work for the gradients of the forward's results in `arriving`, and
// only the results that those reach. Its arguments stay.
void specialize_backward(Graph *backward, Ints arriving);

#endif
