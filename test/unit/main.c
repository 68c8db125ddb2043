// The C tests:  ampc-unit-tests [GROUP...] [--seeds=COUNT] [--first-seed=SEED], or --list
#include "support.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The sanitizers make each graph several times as slow. --seeds runs longer sweeps.
#ifdef __SANITIZE_ADDRESS__
static Seeds seeds = {.first = 0, .count = 60};
#else
static Seeds seeds = {.first = 0, .count = 300};
#endif

static int test_failing_calls(void) { return test_shortages(seeds); }
static int test_passes(void) { return test_random_passes(seeds); }
static int test_code(void) { return test_random_code(seeds); }
static int test_cuda(void) { return test_random_cuda(seeds); }
static int test_gradients(void) { return test_random_gradients(seeds); }
static int test_backwards(void) { return test_random_backwards(seeds); }

static struct {
  const char *name;
  int (*run)(void);
  bool is_named;
} groups[] = {
    {"dtype", test_dtype, false},
    {"expr", test_expr, false},
    {"api", test_api, false},
    {"report", test_report, false},
    {"artifact", test_artifact, false},
    {"fuzz_seeds", test_fuzz_seeds, false},
    {"bodies", test_bodies, false},
    {"cache", test_cache, false},
    {"session", test_session, false},
    {"process", test_process, false},
    {"shortages", test_failing_calls, false},
    {"cuda_device", test_cuda_device, false},
    {"cuda_replay", test_cuda_replay, false},
    {"scaler", test_scaler, false},
    {"scaler_cuda", test_scaler_cuda, false},
    {"interpreter", test_interpreter, false},
    {"convolutions", test_convolutions, false},
    {"sim_cublas", test_sim_cublas, false},
    {"sim_faults", test_sim_faults, false},
    {"sim_maths", test_sim_maths, false},
    {"sim_threads", test_sim_threads, false},
    {"sim_instructions", test_sim_instructions, false},
    {"sim_driver", test_sim_driver, false},
    {"cublas", test_cublas, false},
    {"cudnn", test_cudnn, false},
    {"cuda_kernels", test_cuda_kernels, false},
    {"random_passes", test_passes, false},
    {"random_code", test_code, false},
    {"random_cuda", test_cuda, false},
    {"random_gradients", test_gradients, false},
    {"random_backwards", test_backwards, false},
};

static bool read_number(const char *word, const char *prefix, uint64_t *out_value) {
  if (strncmp(word, prefix, strlen(prefix)) != 0)
    return false;
  char *end;
  *out_value = strtoull(word + strlen(prefix), &end, 10);
  return end != word + strlen(prefix) && !*end;
}

static bool name_group(const char *word) {
  for (int i = 0; i < COUNT_OF(groups); i++)
    if (strcmp(word, groups[i].name) == 0)
      return groups[i].is_named = true;
  return false;
}

int main(int argc, char **argv) {
  if (argc == 2 && strcmp(argv[1], "--list") == 0) {
    for (int i = 0; i < COUNT_OF(groups); i++)
      puts(groups[i].name);
    return 0;
  }
  bool runs_all = true;
  for (int i = 1; i < argc; i++) {
    if (name_group(argv[i])) {
      runs_all = false;
    } else if (!read_number(argv[i], "--seeds=", &seeds.count) &&
               !read_number(argv[i], "--first-seed=", &seeds.first)) {
      fprintf(stderr, "usage: %s [GROUP...] [--seeds=COUNT] [--first-seed=SEED]\ngroups:", argv[0]);
      for (int g = 0; g < COUNT_OF(groups); g++)
        fprintf(stderr, " %s", groups[g].name);
      fputc('\n', stderr);
      return 2;
    }
  }
  setenv("AMPC_CACHE_MB", "0", true); // The user's cache must neither serve the tests nor fill up.
  int failures = 0;
  for (int i = 0; i < COUNT_OF(groups); i++)
    if (runs_all || groups[i].is_named)
      failures += groups[i].run();
  return failures ? 1 : 0;
}
