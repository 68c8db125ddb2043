// Lets Ctrl-C stop a compilation in an interpreter, whose own handler only notes the signal until
// the call returns. This is not public.
#ifndef AMPC_MODULE_INTERRUPT_H
#define AMPC_MODULE_INTERRUPT_H

#include "ir/context.h"

// Whether SIGINT makes this thread's later compilations fail. The process's handler still gets it.
// At most one thread may ask for that.
AMPC_API void ampc_binding_stop_on_interrupt(bool stops);

// context_try, which SIGINT stops if the thread has asked for that.
ampc_status try_until_interrupted(Context *cx, void (*body)(void *data), void *data);

#endif
