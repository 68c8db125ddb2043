#include "failures.h"

#include "support.h"

#include <dirent.h>
#include <errno.h>
#include <execinfo.h>
#include <jansson.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

// Deep enough to reach from calloc through the arena's helpers to the pass that called them.
enum { FRAMES = 8, MAX_STACKS = 1 << 17 };

static _Thread_local int stacks_to_go; // Until the failure. 0 if none is due.
static _Thread_local int failed_with;  // The errno.
static _Thread_local bool refuses_threads;
static atomic_int mappings;
static uint64_t outcome, work_id;
int signal_before_rename;

static uint64_t add_to_hash(uint64_t hash, const void *bytes, size_t size) {
  for (size_t i = 0; i < size; i++)
    hash = (hash ^ ((const unsigned char *)bytes)[i]) * 0x100000001b3 + 1;
  return hash;
}

void note_outcome(const void *bytes, size_t size) { outcome = add_to_hash(outcome, bytes, size); }
void refuse_threads(bool refuses) { refuses_threads = refuses; }

void end_of_own_code(void);

static bool is_own(const void *caller) { return (uintptr_t)caller < (uintptr_t)end_of_own_code; }

__attribute__((noinline)) static bool fails(const void *caller, int error) {
  static uint64_t seen[MAX_STACKS];
  if (!stacks_to_go || !is_own(caller))
    return false;
  void *frames[FRAMES] = {0};
  backtrace(frames, FRAMES);
  uint64_t hash = add_to_hash(work_id, (const void *)frames, sizeof frames), at = hash >> 32;
  while (seen[at % MAX_STACKS] && seen[at % MAX_STACKS] != hash)
    at++;
  if (seen[at % MAX_STACKS])
    return false;
  seen[at % MAX_STACKS] = hash;
  if (--stacks_to_go)
    return false;
  errno = failed_with = error;
  return true;
}

// ---- The wrappers, which CMakeLists.txt lists too ----

#define CALLER __builtin_return_address(0)
#define WRAPPER(name, type, parameters)                                                            \
  type __real_##name parameters;                                                                   \
  type __wrap_##name parameters;                                                                   \
  type __wrap_##name parameters
#define FAILING(name, type, parameters, arguments, error, failure)                                 \
  WRAPPER(name, type, parameters) {                                                                \
    return fails(CALLER, error) ? failure : __real_##name arguments;                               \
  }

// NOLINTBEGIN(bugprone-reserved-identifier)
// clang-format off
FAILING(malloc, void *, (size_t size), (size), ENOMEM, NULL)
FAILING(calloc, void *, (size_t count, size_t size), (count, size), ENOMEM, NULL)
FAILING(realloc, void *, (void *old, size_t size), (old, size), ENOMEM, NULL)
FAILING(posix_memalign, int, (void **out, size_t to, size_t size), (out, to, size), ENOMEM, ENOMEM)
FAILING(strdup, char *, (const char *text), (text), ENOMEM, NULL)
FAILING(open_memstream, FILE *, (char **text, size_t *size), (text, size), ENOMEM, NULL)
FAILING(opendir, DIR *, (const char *path), (path), ENOMEM, NULL)
FAILING(write, ssize_t, (int file, const void *bytes, size_t size), (file, bytes, size), ENOSPC, -1)
FAILING(fdatasync, int, (int file), (file), ENOSPC, -1)
FAILING(linkat, int, (int at, const char *from, int to_at, const char *to, int flags),
        (at, from, to_at, to, flags), EPERM, -1)
// clang-format on

WRAPPER(rename, int, (const char *from, const char *to)) {
  if (signal_before_rename)
    (void)raise(signal_before_rename);
  return fails(CALLER, ENOSPC) ? -1 : __real_rename(from, to);
}

WRAPPER(mmap, void *, (void *at, size_t size, int access, int flags, int file, off_t offset)) {
  void *memory =
      fails(CALLER, ENOMEM) ? MAP_FAILED : __real_mmap(at, size, access, flags, file, offset);
  mappings += is_own(CALLER) && memory != MAP_FAILED;
  return memory;
}

WRAPPER(munmap, int, (void *memory, size_t size)) {
  mappings -= is_own(CALLER);
  return __real_munmap(memory, size);
}

WRAPPER(pthread_create, int,
        (pthread_t * thread, const pthread_attr_t *attributes, void *(*run)(void *), void *data)) {
  return refuses_threads ? EAGAIN : __real_pthread_create(thread, attributes, run, data);
}

static void *allocate_for_jansson(size_t size) {
  return fails(NULL, ENOMEM) ? NULL : __real_malloc(size);
}
// NOLINTEND(bugprone-reserved-identifier)

// ---- The sweep ----

static int count_open_files(void) {
  int count = 0;
  DIR *folder = opendir("/proc/self/fd");
  while (folder && readdir(folder))
    count++;
  assert_int_equal(folder ? closedir(folder) : -1, 0);
  return count;
}

static void assert_reported(ampc_status status) {
  if (failed_with == ENOMEM && status == AMPC_OUT_OF_MEMORY) {
    assert_error_holds("out of memory");
  } else {
    const char *reason = strerror(failed_with);
    assert_error_holds(reason);
    assert_int_equal(status, AMPC_IO_FAILED);
  }
}

int sweep_failures(ampc_status (*work)(void), int stride) {
  json_set_alloc_funcs(allocate_for_jansson, free);
  int files = count_open_files(), mapped = mappings;
  uint64_t expected = 0;
  work_id = (uintptr_t)work;
  for (int count = 0;; count++) {
    outcome = 0;
    failed_with = 0;
    stacks_to_go = count ? stride : 1;
    ampc_status status = work();
    stacks_to_go = 0;
    assert_int_equal(count_open_files(), files);
    assert_int_equal(mappings, mapped);
    if (failed_with && (status != AMPC_OK || !outcome)) {
      assert_int_not_equal(status, AMPC_OK);
      assert_reported(status);
      continue;
    }
    assert_string_equal(status == AMPC_OK ? "" : ampc_last_error(), "");
    expected = expected ? expected : outcome;
    assert_int_equal(outcome, expected);
    if (!failed_with) {
      print_message("%d calls failed\n", count);
      return count;
    }
  }
}
