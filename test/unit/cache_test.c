// The cache of compiled code, with a compiler that copies its source and counts its runs.
#define _GNU_SOURCE // For memmem.
#include "home.h"
#include "support.h"

#include "codegen/cache.h"

#include <fcntl.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MEGABYTE = 1 << 20, PAGE = 4096 };

static int compilations;

static Text copy_source(void *source) {
  compilations++;
  return *(const Text *)source;
}

static Text numbered(Context *cx, int number, int size) {
  Text source = {0};
  text_append(cx, &source, "%0*d", size, number);
  return source;
}

typedef enum { HIT, MISS, WRONG_CODE } Outcome;

static Outcome ask_with(Context *cx, Text source, const char *settings) {
  int before = compilations;
  Text code = cached_code(cx, (CodeRequest){source, settings, copy_source, &source});
  if (code.count != source.count || memcmp(code.items, source.items, (size_t)code.count) != 0)
    return WRONG_CODE;
  return compilations > before ? MISS : HIT;
}

static Outcome ask(Context *cx, int number) { return ask_with(cx, numbered(cx, number, 8), ""); }

static void assert_miss_then_hit(Context *cx, int number) {
  assert_int_equal(ask(cx, number), MISS);
  assert_int_equal(ask(cx, number), HIT);
}

static void assert_never_kept(Context *cx) {
  assert_int_equal(ask(cx, 0), MISS);
  assert_int_equal(ask(cx, 0), MISS);
}

typedef LIST(const char *) Paths;

static Paths list_files(Context *cx, const char *pattern) {
  Paths paths = {0};
  glob_t found = {0};
  glob(format_string(cx, "%s/%s", home, pattern), 0, NULL, &found);
  for (size_t i = 0; i < found.gl_pathc; i++)
    PUSH(cx, paths, format_string(cx, "%s", found.gl_pathv[i]));
  globfree(&found);
  return paths;
}

static Paths list_entries(Context *cx) { return list_files(cx, "ampc/code/*/*"); }

static const char *only_entry(Context *cx) {
  Paths paths = list_entries(cx);
  ENSURE(cx, paths.count == 1);
  return paths.items[0];
}

static int64_t size_of(const char *path) {
  struct stat status;
  assert_int_equal(stat(path, &status), 0);
  return status.st_size;
}

static void create_file(const char *path) { assert_int_equal(close(creat(path, S_IRWXU)), 0); }

CONTEXT_TEST(the_key_holds_the_source_and_the_settings) {
  assert_miss_then_hit(cx, 1);
  assert_miss_then_hit(cx, 2);
  assert_int_equal(ask_with(cx, numbered(cx, 1, 8), "other"), MISS);
  assert_int_equal(ask(cx, 1), HIT);
  assert_int_equal(ask_with(cx, numbered(cx, 1, 8), NULL), MISS);
  assert_int_equal(list_entries(cx).count, 3);
}

// This program plays a rebuilt one by changing its own build id.
CONTEXT_TEST(another_build_shares_nothing) {
  extern char __ehdr_start[]; // NOLINT(bugprone-reserved-identifier)
  const char *text = build_id(cx, home);
  uint8_t id[8];
  for (size_t i = 0; i < sizeof id; i++)
    id[i] = (uint8_t)strtol(copy_string(cx, text + 2 * i, 2), NULL, 16);
  char *stored = memmem(__ehdr_start, PAGE, id, sizeof id);
  assert_non_null(stored);
  assert_int_equal(mprotect(__ehdr_start, PAGE, PROT_READ | PROT_WRITE), 0);

  assert_miss_then_hit(cx, 0);
  *stored ^= 1;
  assert_miss_then_hit(cx, 0);
  *stored ^= 1;
  assert_int_equal(list_entries(cx).count, 2);
}

CONTEXT_TEST(a_damaged_entry_is_replaced) {
  assert_miss_then_hit(cx, 0);
  const char *path = only_entry(cx);
  int64_t size = size_of(path);
  for (off_t at = 0; at < size; at++) {
    int file = open(path, O_RDWR);
    char byte = 0;
    assert_int_equal(pread(file, &byte, 1, at), 1);
    byte ^= 1;
    assert_int_equal(pwrite(file, &byte, 1, at), 1);
    close(file);
    assert_miss_then_hit(cx, 0);
    assert_int_equal(truncate(path, at), 0);
    assert_miss_then_hit(cx, 0);
  }
  const off_t longer[] = {size + 1, (off_t)INT32_MAX + size};
  for (int i = 0; i < COUNT_OF(longer); i++) {
    assert_int_equal(truncate(path, longer[i]), 0);
    assert_miss_then_hit(cx, 0);
  }
}

CONTEXT_TEST(only_an_entry_of_its_own_is_trusted) {
  assert_miss_then_hit(cx, 0);
  const char *path = only_entry(cx);
  assert_int_equal(chmod(path, DEFFILEMODE), 0);
  assert_miss_then_hit(cx, 0);

  assert_int_equal(unlink(path), 0);
  assert_miss_then_hit(cx, 1);
  assert_int_equal(rename(only_entry(cx), path), 0);
  assert_miss_then_hit(cx, 0);

  assert_int_equal(unlink(path) || mkfifo(path, S_IRWXU), 0);
  assert_miss_then_hit(cx, 0);
  assert_int_equal(unlink(path) || mkdir(path, S_IRWXU), 0);
  assert_never_kept(cx);
  assert_int_equal(list_entries(cx).count, 1);
}

CONTEXT_TEST(a_disk_that_takes_nothing_is_no_error) {
  struct rlimit before, none;
  getrlimit(RLIMIT_FSIZE, &before);
  none = (struct rlimit){0, before.rlim_max};
  setrlimit(RLIMIT_FSIZE, &none);
  Outcome outcome = ask(cx, 0);
  setrlimit(RLIMIT_FSIZE, &before);
  assert_int_equal(outcome, MISS);

  create_file(format_string(cx, "%s/ampc", home));
  assert_never_kept(cx);
}

static void set_modes(Paths folders, mode_t mode) {
  FOR_EACH (folder, folders)
    assert_int_equal(chmod(folder, mode), 0);
}

// Root may write anywhere, so it acts as nobody.
CONTEXT_TEST(a_read_only_cache_still_serves) {
  enum { NOBODY = 65534 };
  uid_t user = geteuid();
  if (user == 0 && (chown(home, NOBODY, (gid_t)-1) != 0 || seteuid(NOBODY) != 0))
    skip();
  for (int i = 0; i < 100; i++)
    ask(cx, i);
  Paths folders = list_files(cx, "ampc/code/*");
  PUSH(cx, folders, format_string(cx, "%s/ampc/code", home));
  set_modes(folders, S_IRUSR | S_IXUSR);
  Outcome old = ask(cx, 0), first = ask(cx, 100), second = ask(cx, 100);
  set_modes(folders, S_IRWXU);
  assert_int_equal(seteuid(user), 0);
  assert_true(old == HIT && first == MISS && second == MISS);
  assert_int_equal(list_entries(cx).count, 100);
}

// A file's time comes from a coarse clock, which would leave ties.
static void age_by_a_second(Paths paths) {
  FOR_EACH (path, paths) {
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    status.st_mtim.tv_sec--;
    utimensat(AT_FDCWD, path, (struct timespec[]){status.st_atim, status.st_mtim}, 0);
  }
}

CONTEXT_TEST(the_least_recently_used_entries_go) {
  setenv("AMPC_CACHE_MB", "1", true);
  assert_miss_then_hit(cx, 0);
  const char *path = only_entry(cx);
  const char *abandoned = format_string(cx, "%s.a1B2c3", path);
  const char *foreign = format_string(cx, "%.*s/notes", (int)(strrchr(path, '/') - path), path);
  create_file(abandoned);
  create_file(foreign);
  for (int i = 1; i <= 500; i++) {
    assert_int_equal(ask_with(cx, numbered(cx, i, 10000), ""), MISS);
    age_by_a_second(list_files(cx, format_string(cx, "ampc/code/%c/*", strrchr(path, '/')[1])));
    assert_int_equal(ask(cx, 0), HIT);
  }
  assert_int_equal(ask_with(cx, numbered(cx, 0, MEGABYTE), ""), MISS);

  int64_t bytes = 0;
  Paths paths = list_entries(cx);
  FOR_EACH (entry, paths)
    bytes += size_of(entry);
  assert_true(bytes > MEGABYTE / 2 && bytes <= MEGABYTE);
  assert_int_not_equal(access(abandoned, F_OK), 0);
  assert_int_equal(access(foreign, F_OK), 0);
}

// The cache is too small for the entries, so they are also evicted under their readers.
CONTEXT_TEST(processes_share_it_without_a_lock) {
  enum { PROCESSES = 4, ENTRIES = 40 };
  setenv("AMPC_CACHE_MB", "1", true);
  pid_t children[PROCESSES];
  for (int p = 0; p < PROCESSES; p++) {
    children[p] = fork();
    assert_true(children[p] >= 0);
    for (int i = 0; !children[p]; i++) {
      if (ask_with(cx, numbered(cx, i % ENTRIES, 30000), "") == WRONG_CODE)
        _exit(1);
      if (i == 4 * ENTRIES)
        _exit(0);
    }
  }
  for (int p = 0; p < PROCESSES; p++) {
    int status = -1;
    waitpid(children[p], &status, 0);
    assert_int_equal(status, 0);
  }
  assert_true(list_entries(cx).count > 0);
  assert_int_equal(list_files(cx, "ampc/code/*/*.*").count, 0);
}

int test_cache(void) {
  const struct CMUnitTest tests[] = {
      IN_NEW_HOME(the_key_holds_the_source_and_the_settings),
      IN_NEW_HOME(another_build_shares_nothing),
      IN_NEW_HOME(a_damaged_entry_is_replaced),
      IN_NEW_HOME(only_an_entry_of_its_own_is_trusted),
      IN_NEW_HOME(a_disk_that_takes_nothing_is_no_error),
      IN_NEW_HOME(a_read_only_cache_still_serves),
      IN_NEW_HOME(the_least_recently_used_entries_go),
      IN_NEW_HOME(processes_share_it_without_a_lock),
  };
  return cmocka_run_group_tests_name("cache", tests, NULL, NULL);
}
