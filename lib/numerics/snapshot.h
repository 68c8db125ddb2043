// A module between two passes, and what it computes. It is kept as text and interpreted in an arena
// of its own, because the interpreter adds to a graph and frees nothing.
#ifndef AMPC_NUMERICS_SNAPSHOT_H
#define AMPC_NUMERICS_SNAPSHOT_H

#include "module/module.h"
#include "numerics/samples.h"

// The most elements that a function's values may have in all, at 8 bytes each and several copies.
enum { MAX_INTERPRETED_ELEMENTS = 1 << 26 };

typedef struct {
  const ampc_module *module;
  const char *text;
  LIST(bool) is_backward; // For each function: whether the split pass cut it off the one before.
  bool is_undecided;      // Autocast has yet to run, so the types are taken as float32.
} Snapshot;

// A result, a gradient, or an operand of an extern.
typedef struct {
  const char *name; // As in "result 0 of @main". It means the same in every snapshot.
  Location location;
  Tensor tensor;
  double step; // A small relative change, in the narrowest float of its function.
} Outcome;

typedef LIST(Outcome) Outcomes;

typedef enum {
  RUN_PLAIN,
  RUN_LIMITED, // Refuses a function past MAX_INTERPRETED_ELEMENTS.
  RUN_NUDGED,  // With each floating input moved by a step.
} RunKind;

Snapshot take_snapshot(ampc_module *module);

// The outcomes are in the arena of `samples`. A failure does not unwind.
ampc_status run_snapshot(const Snapshot *snapshot, Samples *samples, RunKind kind,
                         Outcomes *out_outcomes);

#endif
