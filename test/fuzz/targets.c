// The list of targets, and what they share.
#include "fuzz.h"

#include "ampc/runtime.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

const FuzzTarget *const fuzz_targets[] = {
    &fuzz_ir,          &fuzz_passes, &fuzz_artifact, &fuzz_npy,
    &fuzz_safetensors, &fuzz_policy, &fuzz_sizes,    NULL};

void seed_from_files(SeedSink sink, const char *pattern) {
  static char bytes[1 << 20];
  char path[PATH_MAX];
  snprintf(path, sizeof path, "%s/%s", AMPC_TEST_ROOT, pattern);
  glob_t found;
  PROMISE(glob(path, 0, NULL, &found) == 0);
  for (size_t i = 0; i < found.gl_pathc; i++) {
    FILE *file = fopen(found.gl_pathv[i], "rb");
    PROMISE(file);
    size_t size = fread(bytes, 1, sizeof bytes - 1, file);
    fclose(file);
    bytes[size] = 0;
    sink.take(bytes, size, sink.data);
  }
  globfree(&found);
}

void touch_bytes(const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    (void)((const volatile char *)bytes)[i];
}

_Noreturn void break_promise(const char *promise, const char *file, int line) {
  fprintf(stderr, "%s:%d: %s does not hold. The last error: %s\n", file, line, promise,
          ampc_last_error());
  abort();
}
