// Replays a sample of each fuzz target's seeds, whole, edited and cut short.
#include "support.h"

#include "test/fuzz/fuzz.h"

#include <stdlib.h>
#include <string.h>

enum { SAMPLE = 16 };

typedef struct {
  const FuzzTarget *target;
  int seen, step;
  int accepted, refused;
} Replay;

static void count_seed(const void *bytes, size_t size, void *count) {
  (void)bytes, (void)size;
  ++*(int *)count;
}

static void replay_seed(const void *bytes, size_t size, void *data) {
  Replay *r = data;
  if (r->seen++ % r->step)
    return;
  r->accepted += r->target->read(bytes, size);
  r->refused += !r->target->read(bytes, size / 2);
  if (!r->target->edit)
    return;
  char *edited = malloc(2 * size);
  assert_non_null(edited);
  memcpy(edited, bytes, size);
  r->target->read(edited, r->target->edit(edited, size, 2 * size, (unsigned)r->seen));
  free(edited);
}

static void seeds_are_read_and_their_halves_refused(void **state) {
  (void)state;
  for (const FuzzTarget *const *target = fuzz_targets; *target; target++) {
    int count = 0;
    (*target)->make_seeds((SeedSink){count_seed, &count});
    Replay replay = {*target, .step = 1 + count / SAMPLE};
    (*target)->make_seeds((SeedSink){replay_seed, &replay});
    if (!replay.accepted || !replay.refused)
      assert_string_equal((*target)->name, "a target that accepts some and refuses some");
  }
}

int test_fuzz_seeds(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(seeds_are_read_and_their_halves_refused)};
  return cmocka_run_group_tests_name("fuzz_seeds", tests, NULL, NULL);
}
