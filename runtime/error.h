// The message behind ampc_last_error().
#ifndef AMPC_RUNTIME_ERROR_H
#define AMPC_RUNTIME_ERROR_H

#include "ampc/runtime.h"

#include <string.h>

enum { MAX_ERROR_BYTES = 2048 };

// Records the message for this thread and returns `status`.
ampc_status set_error(ampc_status status, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// A message without its place and "error: ".
static inline const char *failure_cause(const char *message) {
  static const char kind[] = "error: ";
  const char *cause = strstr(message, kind);
  return cause ? cause + strlen(kind) : message;
}

// Returns from the calling function if a call fails.
#define TRY(call)                                                                                  \
  do {                                                                                             \
    ampc_status tried = (call);                                                                    \
    if (tried != AMPC_OK)                                                                          \
      return tried;                                                                                \
  } while (0)

#endif
