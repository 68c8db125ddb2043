// Memory and errors for one compilation. Everything is allocated in the context's arena and freed
// with it, so `fail` can unwind to the API boundary from any depth and no caller checks a status.
#ifndef AMPC_IR_CONTEXT_H
#define AMPC_IR_CONTEXT_H

#include "ampc/runtime.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PRINTF_LIKE(position) __attribute__((format(printf, (position), (position) + 1)))
#define COUNT_OF(array) ((int)(sizeof(array) / sizeof(array)[0]))

typedef struct {
  const char *file; // NULL if unknown.
  int line, column;
} Location;

#define NOWHERE ((Location){0})

// A hash table from byte strings to pointers. Zero is the empty map.
typedef struct {
  struct MapEntry *entries;
  size_t count, capacity;
} Map;

typedef struct Context {
  struct Chunk *chunks;
  struct Cleanup *cleanups;
  jmp_buf *recovery;
  ampc_status status;
  Map atoms, exprs; // Interned by expr.c.
  Location where;   // What is being worked on: the place of failures that know no better one.
} Context;

// Runs `body`. If it fails, returns the status and leaves the message in ampc_last_error().
ampc_status context_try(Context *cx, void (*body)(void *data), void *data);

// Runs the deferred releases, last first, and frees the arena.
void context_clear(Context *cx);

// Ties a resource from outside the arena to the context, even if this call fails.
void context_defer(Context *cx, void (*release)(void *resource), void *resource);

// Unwinds to context_try. Never call it from a callback of MLIR or LLVM.
_Noreturn void fail(Context *cx, ampc_status status, Location where, const char *format, ...)
    PRINTF_LIKE(4);

// Unwinds if a call of the runtime failed, keeping its message.
void fail_unless_ok(Context *cx, ampc_status status);

// The message that `fail` would leave, for a failure that can only happen at run time.
char *message_at(Context *cx, Location where, const char *cause);

// For the compiler's own invariants.
#define ENSURE(cx, condition)                                                                      \
  ((condition) ? (void)0                                                                           \
               : fail(cx, AMPC_INTERNAL, (cx)->where, "internal error: %s does not hold (%s:%d)",  \
                      #condition, __func__, __LINE__))

// Zeroed memory, never NULL.
void *allocate(Context *cx, size_t count, size_t size);
void *duplicate(Context *cx, const void *items, size_t count, size_t size);
char *copy_string(Context *cx, const char *text, size_t size);
char *format_string(Context *cx, const char *format, ...) PRINTF_LIKE(2);

#define NEW(cx, T) ((T *)allocate(cx, 1, sizeof(T)))
#define NEW_ARRAY(cx, T, count) ((T *)allocate(cx, (size_t)(count), sizeof(T)))
#define COPY_ARRAY(cx, T, items, count)                                                            \
  ((T *)duplicate(cx, (const void *)(items), (size_t)(count), sizeof(T)))

// A growable array. Zero is the empty one.
#define LIST(T)                                                                                    \
  struct {                                                                                         \
    T *items;                                                                                      \
    int count, capacity;                                                                           \
  }

void *list_reserve(Context *cx, void *items, int count, int *capacity, size_t item_size);

// The item is evaluated first, so computing it may push to the same list.
#define PUSH(cx, list, ...)                                                                        \
  do {                                                                                             \
    __typeof__(*(list).items) pushed = __VA_ARGS__;                                                \
    (list).items = (__typeof__((list).items))list_reserve(cx, (void *)(list).items, (list).count,  \
                                                          &(list).capacity, sizeof pushed);        \
    (list).items[(list).count++] = pushed;                                                         \
  } while (0)

// Declares `item` as a copy of each element of anything with `items` and `count`.
#define FOR_EACH(item, list)                                                                       \
  for (int item##_at = 0, item##_more = 1; item##_more && item##_at < (list).count; item##_at++)   \
    for (__typeof__(*(list).items) item = (item##_more = 0, (list).items[item##_at]);              \
         !item##_more; item##_more = 1)

// Where the value for `key` is kept, NULL at first. The key is copied. The slot moves at the next
// call on this map.
void **map_slot(Context *cx, Map *map, const void *key, size_t size);
void *map_find(const Map *map, const void *key, size_t size);

// A growable string. `items` is NUL-terminated after the first append.
typedef LIST(char) Text;

void text_append(Context *cx, Text *text, const char *format, ...) PRINTF_LIKE(3);
void text_append_list(Context *cx, Text *text, const char *format, va_list arguments);
void text_append_bytes(Context *cx, Text *text, const void *bytes, size_t size);

#endif
