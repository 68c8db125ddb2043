#include "ir/context.h"

#include "ir/stop.h"
#include "runtime/error.h"

#include <limits.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// ---- Errors ----

struct Cleanup {
  struct Cleanup *next;
  void (*release)(void *resource);
  void *resource;
};

ampc_status context_try(Context *cx, void (*body)(void *data), void *data) {
  jmp_buf recovery;
  jmp_buf *const outer = cx->recovery;
  cx->recovery = &recovery;
  cx->status = AMPC_OK;
  if (setjmp(recovery) == 0) {
    body(data);
    cx->status = AMPC_OK;
  }
  cx->recovery = outer;
  return cx->status;
}

_Noreturn void fail(Context *cx, ampc_status status, Location where, const char *format, ...) {
  char cause[MAX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  cx->status = where.file ? set_error(status, "%s:%d:%d: error: %s", where.file, where.line,
                                      where.column, cause)
                          : set_error(status, "error: %s", cause);
  longjmp(*cx->recovery, 1);
}

void fail_unless_ok(Context *cx, ampc_status status) {
  if (status != AMPC_OK) {
    cx->status = status;
    longjmp(*cx->recovery, 1);
  }
}

_Thread_local const atomic_bool *stop_request;

void fail_if_stopped(Context *cx) {
  if (is_stopped(stop_request))
    fail(cx, AMPC_HOST_FAILED, NOWHERE, "the compilation was interrupted");
}

char *message_at(Context *cx, Location where, const char *cause) {
  return where.file
             ? format_string(cx, "%s:%d:%d: error: %s", where.file, where.line, where.column, cause)
             : format_string(cx, "error: %s", cause);
}

static _Noreturn void out_of_memory(Context *cx) {
  fail(cx, AMPC_OUT_OF_MEMORY, NOWHERE, "out of memory while compiling");
}

void context_defer(Context *cx, void (*release)(void *resource), void *resource) {
  struct Cleanup *cleanup = malloc(sizeof *cleanup);
  if (!cleanup) {
    release(resource);
    out_of_memory(cx);
  }
  *cleanup = (struct Cleanup){cx->cleanups, release, resource};
  cx->cleanups = cleanup;
}

// ---- The arena ----

struct Chunk {
  struct Chunk *next;
  size_t used, capacity;
  max_align_t bytes[];
};

#ifdef __SANITIZE_ADDRESS__
enum { CHUNK_BYTES = 0 }; // One block for each allocation, so that overruns are seen.
#else
enum { CHUNK_BYTES = 1 << 16 };
#endif

void context_clear(Context *cx) {
  for (struct Cleanup *cleanup = cx->cleanups, *next; cleanup; cleanup = next) {
    next = cleanup->next;
    cleanup->release(cleanup->resource);
    free(cleanup);
  }
  for (struct Chunk *chunk = cx->chunks, *next; chunk; chunk = next) {
    next = chunk->next;
    free(chunk);
  }
  *cx = (Context){0};
}

void *allocate(Context *cx, size_t count, size_t size) {
  size_t bytes;
  if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX / 2)
    out_of_memory(cx);
  struct Chunk *chunk = cx->chunks;
  if (!chunk || chunk->used + bytes > chunk->capacity) {
    fail_if_stopped(cx);
    size_t capacity = bytes > CHUNK_BYTES ? bytes : CHUNK_BYTES;
    chunk = calloc(1, sizeof *chunk + capacity);
    if (!chunk)
      out_of_memory(cx);
    *chunk = (struct Chunk){.next = cx->chunks, .capacity = capacity};
    cx->chunks = chunk;
  }
  void *memory = (char *)chunk->bytes + chunk->used;
  chunk->used += (bytes + alignof(max_align_t) - 1) & ~(alignof(max_align_t) - 1);
  return memory;
}

void *duplicate(Context *cx, const void *items, size_t count, size_t size) {
  void *copy = allocate(cx, count, size);
  return count ? memcpy(copy, items, count * size) : copy;
}

char *copy_string(Context *cx, const char *text, size_t size) {
  char *copy = allocate(cx, size + 1, 1);
  return size ? memcpy(copy, text, size) : copy;
}

// ---- Lists and text ----

void *list_reserve(Context *cx, void *items, int count, int *capacity, size_t item_size) {
  if (count < *capacity)
    return items;
  if (count > INT_MAX / 4)
    out_of_memory(cx);
  *capacity = 2 * count + 4;
  void *grown = allocate(cx, (size_t)*capacity, item_size);
  return count ? memcpy(grown, items, (size_t)count * item_size) : grown;
}

// Returns room for `size` more bytes and a NUL, and counts them.
static char *text_extend(Context *cx, Text *text, size_t size) {
  size_t needed = (size_t)text->count + size + 1;
  if (needed > INT_MAX / 2)
    out_of_memory(cx);
  if (needed > (size_t)text->capacity) {
    char *grown = allocate(cx, 2 * needed, 1);
    if (text->count)
      memcpy(grown, text->items, (size_t)text->count);
    text->items = grown;
    text->capacity = (int)(2 * needed);
  }
  char *end = text->items + text->count;
  text->count += (int)size;
  end[size] = '\0';
  return end;
}

void text_append_bytes(Context *cx, Text *text, const void *bytes, size_t size) {
  char *end = text_extend(cx, text, size);
  if (size)
    memcpy(end, bytes, size);
}

void text_append_list(Context *cx, Text *text, const char *format, va_list arguments) {
  va_list again;
  va_copy(again, arguments);
  size_t size = (size_t)vsnprintf(NULL, 0, format, again);
  va_end(again);
  (void)vsnprintf(text_extend(cx, text, size), size + 1, format, arguments);
}

void text_append(Context *cx, Text *text, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  text_append_list(cx, text, format, arguments);
  va_end(arguments);
}

char *format_string(Context *cx, const char *format, ...) {
  Text text = {0};
  va_list arguments;
  va_start(arguments, format);
  text_append_list(cx, &text, format, arguments);
  va_end(arguments);
  return text.items;
}

// ---- Maps ----

struct MapEntry {
  const void *key; // NULL in a free entry.
  size_t size;
  uint64_t hash;
  void *value;
};

static uint64_t hash_bytes(const char *bytes, size_t size) {
  uint64_t hash = size;
  for (size_t at = 0; at < size; at += sizeof hash) {
    uint64_t word = 0;
    memcpy(&word, bytes + at, size - at < sizeof word ? size - at : sizeof word);
    hash = (hash ^ word) * 0x9e3779b97f4a7c15;
    hash ^= hash >> 32;
  }
  return hash;
}

static struct MapEntry *map_probe(const Map *map, const void *key, size_t size, uint64_t hash) {
  for (size_t at = hash;; at++) {
    struct MapEntry *entry = &map->entries[at & (map->capacity - 1)];
    if (!entry->key ||
        (entry->hash == hash && entry->size == size && (!size || !memcmp(entry->key, key, size))))
      return entry;
  }
}

static void map_grow(Context *cx, Map *map) {
  Map grown = {.count = map->count, .capacity = map->capacity ? 2 * map->capacity : 8};
  grown.entries = NEW_ARRAY(cx, struct MapEntry, grown.capacity);
  for (size_t i = 0; i < map->capacity; i++) {
    const struct MapEntry *entry = &map->entries[i];
    if (entry->key)
      *map_probe(&grown, entry->key, entry->size, entry->hash) = *entry;
  }
  *map = grown;
}

void **map_slot(Context *cx, Map *map, const void *key, size_t size) {
  if (2 * map->count >= map->capacity)
    map_grow(cx, map);
  uint64_t hash = hash_bytes(key, size);
  struct MapEntry *entry = map_probe(map, key, size, hash);
  if (!entry->key) {
    *entry = (struct MapEntry){duplicate(cx, key, size, 1), size, hash, NULL};
    map->count++;
  }
  return &entry->value;
}

void *map_find(const Map *map, const void *key, size_t size) {
  return map->count ? map_probe(map, key, size, hash_bytes(key, size))->value : NULL;
}
