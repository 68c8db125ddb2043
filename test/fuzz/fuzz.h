// One target for each reader. `./dev fuzz` runs them under libFuzzer, and the unit tests replay
// their seeds.
#ifndef AMPC_TEST_FUZZ_H
#define AMPC_TEST_FUZZ_H

#include <stdbool.h>
#include <stddef.h>

typedef struct {
  void (*take)(const void *bytes, size_t size, void *data);
  void *data;
} SeedSink;

typedef struct {
  const char *name;
  // Says whether the reader accepted the input, and aborts if it broke a promise.
  bool (*read)(const char *bytes, size_t size);
  void (*make_seeds)(SeedSink sink);
  // Optional: one edit that is likely to leave the input well-formed. Returns the new size.
  size_t (*edit)(char *bytes, size_t size, size_t capacity, unsigned seed);
  bool keeps_only_accepted; // In its corpus.
} FuzzTarget;

extern const FuzzTarget fuzz_ir, fuzz_passes, fuzz_artifact, fuzz_npy, fuzz_safetensors,
    fuzz_policy, fuzz_sizes;
extern const FuzzTarget *const fuzz_targets[]; // Ends with NULL.

size_t edit_ir(char *bytes, size_t size, size_t capacity, unsigned seed);

// Gives the sink each file that matches a pattern under test/, with a NUL after it.
void seed_from_files(SeedSink sink, const char *pattern);

// Reads each byte, so that the sanitizer checks the range.
void touch_bytes(const void *bytes, size_t size);

_Noreturn void break_promise(const char *promise, const char *file, int line);
#define PROMISE(condition) ((condition) ? (void)0 : break_promise(#condition, __FILE__, __LINE__))

#endif
