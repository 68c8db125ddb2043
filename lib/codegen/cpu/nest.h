// Loops over a kernel's axes. Every kind of kernel is built from these nests.
//
// The vector axis goes in blocks of `lanes`. The last block is moved back to end with the axis, so
// there is no scalar tail, and masks are needed only where the whole axis is shorter than a block.
#ifndef AMPC_CODEGEN_CPU_NEST_H
#define AMPC_CODEGEN_CPU_NEST_H

#include "codegen/cpu/emitter.h"

typedef struct {
  Ref first, end;
} Span;

typedef struct {
  AxisSet shared; // Outermost. Only `positions` of their points, in row-major order, are visited.
  Span positions;
  AxisSet whole;
  int vector, lanes; // Innermost, or NO_AXIS.
  Span blocks;       // Of the vector axis; all of them if `first` is NULL.
  bool blocks_first; // Puts the vector axis outermost instead, which suits a few blocks.
  Scalars needs;     // What the body will compute. Invariant parts of it are hoisted.
  bool may_transpose;
  bool peels_last; // Emits the moved block apart, so that the others need no `fresh` mask.
  void (*body)(Emitter *e, void *data);
  void *data;
} Nest;

void emit_nest(Emitter *e, const Nest *nest);

// Part `part` of `total` things divided into `parts`.
Span share_of(Emitter *e, Ref total, Ref part, Ref parts);

// Binds axes to the point at a row-major position.
void bind_position(Emitter *e, AxisSet axes, Ref position);

// The lanes to use along an axis, at most `most`.
int fitting_lanes(const Expr *extent, int most);

// Whether a load that strides along `vector` can be read along `other` and transposed.
bool can_transpose(const Emitter *e, const Scalar *load, int vector, int other);

#endif
