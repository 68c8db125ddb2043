// What the groups of tests share.
#ifndef AMPC_TEST_SUPPORT_H
#define AMPC_TEST_SUPPORT_H

#include "eval/tensor.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

// cmocka's macro `fail` would hide the compiler's function.
#include <cmocka.h>
#undef fail

// ---- Groups, each of which returns its number of failures ----

int test_api(void);
int test_report(void);
int test_artifact(void);
int test_fuzz_seeds(void);
int test_bodies(void);
int test_cache(void);
int test_session(void);
int test_process(void);
int test_convolutions(void);
int test_cuda_device(void);
int test_cuda_replay(void);
int test_scaler(void);
int test_scaler_cuda(void);
int test_cublas(void);
int test_cudnn(void);
int test_cuda_kernels(void);
int test_dtype(void);
int test_expr(void);
int test_interpreter(void);
int test_sim_cublas(void);
int test_sim_faults(void);
int test_sim_maths(void);
int test_sim_threads(void);
int test_sim_instructions(void);
int test_sim_driver(void);

typedef struct {
  uint64_t first, count;
} Seeds;

int test_shortages(Seeds chosen);
int test_random_passes(Seeds chosen);
int test_random_code(Seeds chosen);
int test_random_cuda(Seeds chosen);
int test_random_backwards(Seeds chosen);
int test_random_gradients(Seeds chosen);

// ---- Contexts ----

// Fails the test if `body` fails. The context is cleared afterwards.
void run_in_context(void (*body)(Context *cx));

// Defines a test whose body has a context `cx`.
#define CONTEXT_TEST(name)                                                                         \
  static void name##_body(Context *cx);                                                            \
  static void name(void **state) {                                                                 \
    (void)state;                                                                                   \
    run_in_context(name##_body);                                                                   \
  }                                                                                                \
  static void name##_body(Context *cx)

// The last error's message must hold `part`.
#define assert_error_holds(part)                                                                   \
  assert_string_equal(strstr(ampc_last_error(), part) ? (part) : ampc_last_error(), part)

// ---- Random numbers: SplitMix64 ----

typedef struct {
  uint64_t state;
} Random;

uint64_t random_bits(Random *random);
int random_below(Random *random, int limit);
int random_between(Random *random, int least, int most);
bool random_chance(Random *random, int percent);
double random_unit(Random *random); // In [0, 1).

#define RANDOM_PICK(random, T, ...)                                                                \
  (((T[]){__VA_ARGS__})[random_below(random, COUNT_OF(((T[]){__VA_ARGS__})))])

#endif
