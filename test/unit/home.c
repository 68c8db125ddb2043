#define _GNU_SOURCE // For nftw and GLOB_PERIOD.
#include "home.h"

#include <ftw.h>
#include <glob.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>

char home[NAME_MAX];

int enter_new_home(void **state) {
  (void)state;
  (void)snprintf(home, sizeof home, "%s/ampc-home-XXXXXX", P_tmpdir);
  return !mkdtemp(home) || setenv("XDG_CACHE_HOME", home, true) || unsetenv("AMPC_CACHE_MB");
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
  (void)status, (void)kind, (void)place;
  return remove(path);
}

int leave_home(void **state) {
  (void)state;
  return nftw(home, remove_one, 8, FTW_DEPTH | FTW_PHYS) || setenv("AMPC_CACHE_MB", "0", true);
}

int count_files(const char *pattern) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/%s", home, pattern);
  glob_t found = {0};
  glob(path, GLOB_PERIOD, NULL, &found);
  int count = (int)found.gl_pathc;
  globfree(&found);
  return count;
}
