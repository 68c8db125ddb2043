// Writes the body of one CUDA kernel. A thread works on a few *slots*, which is what keeps several
// loads in flight, and each slot is a vector of a few *lanes*. Both are loops that NVRTC unrolls.
#ifndef AMPC_CODEGEN_CUDA_WRITER_H
#define AMPC_CODEGEN_CUDA_WRITER_H

#include "codegen/cuda/layout.h"

typedef struct {
  int buffer;
  DType dtype;
  bool is_written, needs_alignment;
} Operand;

// How a slot finds its place along an axis: first + step * slot.
typedef struct {
  int axis;
  const char *first;
  int step;
  const char *end; // NULL if it never gets there. Past it, a slot reads the last point again.
} SlotAxis;

typedef struct {
  const char **scalars; // By id: a C expression, or NULL if it has not been computed.
  int atom_count;
} Scope;

typedef struct {
  const Atom *atom;
  const char *name;
} NamedAtom;

typedef struct {
  Context *cx;
  Text text;
  int name_count;
  LIST(Scope) outer_scopes;
  Scope scope;
  LIST(NamedAtom) atoms;

  // What the launch must provide.
  LIST(Operand) operands;
  LIST(const Expr *) parameters;
  LIST(const Expr *) reach; // No index is larger in magnitude than all of these.
  bool can_fail;

  const Task *task;
  int lanes, slots;
  SlotAxis slot_axes[2];
  int slot_axis_count;
} Writer;

// ---- writer.c: text, loops and indices ----

#define WRITE(w, ...) write_line(w, format_string((w)->cx, __VA_ARGS__))
#define BEGIN_BLOCK(w, ...) begin_block(w, format_string((w)->cx, __VA_ARGS__))

void write_line(Writer *w, const char *line);
void begin_block(Writer *w, const char *head); // What is computed in it is forgotten at its end.
void end_block(Writer *w);
const char *new_name(Writer *w, const char *stem);
const char *all_of(Writer *w, const char *a, const char *b); // NULL is true.

// What follows is about this task, with one slot and no slot axes until the caller sets them.
void begin_task(Writer *w, const Task *laid_out, int lanes);

// Returns the condition that the slot is inside its axes, or NULL if it always is.
const char *begin_slots(Writer *w);
void begin_lanes(Writer *w); // Both end with end_block.
AxisSet slot_axes(const Writer *w);

// Declares an array over those of the slots and lanes that `axes` has, and returns its element.
const char *declare_array(Writer *w, const char *type, const char *name, AxisSet axes);

// A C expression of the unsigned type U, which wraps round on the way to a right result.
const char *write_index(Writer *w, const Expr *index);
const char *write_parameter(Writer *w, const Expr *size); // Of type long long.
void note_reach(Writer *w, const Expr *index);

// ---- scalars.c ----

const char *value_type(DType dtype);
const char *write_number(Writer *w, DType dtype, Number value);
const char *write_apply(Writer *w, Op op, DType dtype, const char *a, const char *b);
const char *write_scalar(Writer *w, const Scalar *s);

// What must still be computed for `roots`, operands first. It stops at reductions and prefixes.
Scalars missing_scalars(const Writer *w, Scalars roots);

// Computes what the lanes share, and begins their loop.
void begin_lanes_for(Writer *w, Scalars roots);

// ---- memory.c ----

const char *element_type(DType dtype);

const char *write_load(Writer *w, const Scalar *load);

// Issues, for all slots, the loads that `roots` need but for those along `excluded`.
void write_fetch(Writer *w, Scalars roots, AxisSet excluded);

// For all lanes of the current slot, if `condition` holds.
void write_outputs(Writer *w, Outputs outputs, const char *condition);

#endif
