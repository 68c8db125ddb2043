// Joins relocatable ELF objects into one, as `ld -r` does.
#ifndef AMPC_CODEGEN_CPU_JOIN_H
#define AMPC_CODEGEN_CPU_JOIN_H

#include "ir/context.h"

// The objects come from LLVM, and are trusted.
Text join_objects(Context *cx, const Text *objects, int count);

#endif
