// What libFuzzer calls:  ampc-fuzz TARGET CORPUS [-FLAG=VALUE...], or ampc-fuzz --list
// It adds the target's seeds to CORPUS first. A file in its place is only replayed.
#include "fuzz.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int LLVMFuzzerInitialize(int *argc, char ***argv);
int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed);
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

static const FuzzTarget *target;
static unsigned long accepted;

static void write_seed(const void *bytes, size_t size, void *folder) {
  static int count;
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/seed-%d", (const char *)folder, count++);
  FILE *file = fopen(path, "wb");
  if (file)
    PROMISE(fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static void report_accepted(void) { fprintf(stderr, "stat::accepted: %lu\n", accepted); }

int LLVMFuzzerInitialize(int *argc, char ***argv) {
  for (const FuzzTarget *const *each = fuzz_targets; *each; each++) {
    if (*argc < 3)
      puts((*each)->name);
    else if (strcmp((*argv)[1], (*each)->name) == 0)
      target = *each;
  }
  if (!target)
    exit(*argc == 2 && strcmp((*argv)[1], "--list") == 0 ? 0 : 2);
  (*argv)[1] = (*argv)[0];
  --*argc, ++*argv;
  target->make_seeds((SeedSink){write_seed, (*argv)[1]});
  return atexit(report_accepted);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
  bool is_accepted = target->read((const char *)bytes, size);
  accepted += is_accepted;
  return is_accepted || !target->keeps_only_accepted ? 0 : -1;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
  return target->edit && seed % 8 ? target->edit((char *)bytes, size, capacity, seed)
                                  : LLVMFuzzerMutate(bytes, size, capacity);
}
