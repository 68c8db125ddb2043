// Stopping a compilation from outside.
#ifndef AMPC_IR_STOP_H
#define AMPC_IR_STOP_H

#include "ir/context.h"

#include <stdatomic.h>

// NULL, or a flag that makes this thread's contexts fail once it is set. The arena looks at it
// whenever it grows, so only long work that allocates nothing there needs to.
extern _Thread_local const atomic_bool *stop_request;

static inline bool is_stopped(const atomic_bool *request) {
  return request && atomic_load(request);
}
void fail_if_stopped(Context *cx);

#endif
