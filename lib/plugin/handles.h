// What the handles of include/ampc/pass.h hold: a block as the pass found it, and its edits so far.
#ifndef AMPC_PLUGIN_HANDLES_H
#define AMPC_PLUGIN_HANDLES_H

#include "ampc/pass.h"
#include "ir/graph.h"
#include "runtime/error.h"

typedef LIST(ampc_value *) Handles;

struct ampc_value {
  ampc_function *function;
  Value *value;
  ampc_op *place;  // The op that defines it, or that it was built at. NULL for an argument.
  bool follows_op; // It is a result of that op, or is computed from one.
  const char *weight_name;
  LIST(ampc_op *) users;
  ampc_value *replacement;
};

struct ampc_op {
  ampc_function *function;
  Node *node;
  int index;
  Handles operands, results;
  Handles next_operands; // As ampc_set_operand has left them.
  Block before, after;   // What was built here, by whether it needs the op's results.
};

struct ampc_function {
  Graph *graph;
  Block *block;
  LIST(ampc_op *) ops;
  Handles arguments, results;

  // The first failure, which waits until the pass has returned.
  ampc_status status;
  Location failed_at;
  bool is_own_failure; // From ampc_fail.
  char cause[MAX_ERROR_BYTES];
};

ampc_value *value_handle(ampc_function *function, Value *value, ampc_op *place);

// Runs `body` unless the pass has failed, and records its failure: nothing may unwind through the
// pass's own frames. Returns whether it ran to its end. `at` may be NULL.
bool attempt(ampc_function *function, const ampc_op *at, void (*body)(void *data), void *data);

#endif
