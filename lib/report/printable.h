// Keeps a name from a model, a file or a command line plain text. The command links this too.
#ifndef AMPC_REPORT_PRINTABLE_H
#define AMPC_REPORT_PRINTABLE_H

#include <stdbool.h>

enum { MAX_SPELLING = 4 }; // Of one byte.

// Copies `text` as valid UTF-8, spelling other bytes as in "\x1b". So are controls, including those
// that reorder text, unless they are kept. `out` has MAX_SPELLING bytes for each, and for the NUL.
char *spell_bytes(char *out, const char *text, bool keeps_controls);

#endif
