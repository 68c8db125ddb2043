// Checks text before MLIR sees it.
#ifndef AMPC_MLIR_SCREEN_H
#define AMPC_MLIR_SCREEN_H

#include "ir/context.h"

enum {
  MAX_TEXT_BYTES = 128 << 20,
  MAX_OPS = 1000 * 1000,
  MAX_NAMES = MAX_OPS,    // Aliases and groups of results.
  MAX_NESTING = 256,      // Brackets of any kind. A region opens two.
  MAX_WORD_BYTES = 1024,  // A name or a number.
  MAX_ALIAS_PARTS = 4096, // Aliases that one alias expands to.
};

// Fails on text past a limit, or that would make MLIR's parser crash, hang, run out of memory or
// misread it.
void screen_text(Context *cx, const char *file, const char *text, size_t size);

#endif
