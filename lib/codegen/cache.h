// Machine code kept on disk between processes; docs/cache.md describes it. Trouble with the disk is
// never an error: the code is then compiled again.
#ifndef AMPC_CODEGEN_CACHE_H
#define AMPC_CODEGEN_CACHE_H

#include "ir/context.h"

// Turns `source` into code. It may depend on nothing else but `settings` and this build of ampc.
typedef struct {
  Text source;
  const char *settings; // NULL if they cannot be told, which keeps the code out of the cache.
  Text (*compile)(void *data);
  void *data;
} CodeRequest;

Text cached_code(Context *cx, CodeRequest request);

// The linker's hash of the library or program that holds `address`, or NULL if it has none. Unlike
// anything read from its file, this still describes the running code after an upgrade.
const char *build_id(Context *cx, const void *address);

#endif
