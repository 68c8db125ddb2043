// The way into the compiler, for every call that may use LLVM or MLIR.
#ifndef AMPC_MODULE_ENTRY_H
#define AMPC_MODULE_ENTRY_H

#include "ir/context.h"

// As context_try. It refuses a process that was forked while another thread was in here, since that
// one may have held a lock of LLVM's, which nothing in the child would release.
ampc_status enter_compiler(Context *cx, void (*body)(void *data), void *data);

#endif
