// Threads, forks and signals round the compiler and the runtime.
#include "failures.h"
#include "home.h"
#include "sample_model.h"

#include "artifact/file.h"
#include "module/entry.h"
#include "module/interrupt.h"
#include "runtime/cpu/team.h"

#ifdef AMPC_HAS_CUDA
#include "runtime/cuda/driver.h"
#endif

#include <limits.h>
#include <omp.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { THREADS = 8, SECONDS_TO_HANG = 120 };

static bool runs_right(const ampc_program *program, int threads) {
  SampleInputs inputs;
  fill_sample_inputs(&inputs, MAX_BATCH);
  ampc_session_options options = AMPC_SESSION_OPTIONS_INIT;
  options.threads = threads;
  ampc_session *session;
  bool is_right = ampc_session_create(program, &options, &session) == AMPC_OK &&
                  sample_runs_right(session, &inputs);
  ampc_session_free(session);
  return is_right;
}

static bool file_runs_right(const char *path, int threads) {
  ampc_program *program;
  bool is_right = ampc_program_load(path, &program) == AMPC_OK && runs_right(program, threads);
  ampc_program_free(program);
  return is_right;
}

static bool old_sample_runs_right(int threads) {
  return file_runs_right(AMPC_TEST_DIR "/artifacts/version-1.ampc", threads);
}

// Every caller writes to the same file. It frees the module.
static bool compiles_and_runs_right(ampc_module *module, int threads) {
  char path[PATH_MAX];
  (void)snprintf(path, sizeof path, "%s/m.ampc", home);
  omp_set_num_threads(threads);
  ampc_status status = ampc_module_write_artifact(module, path);
  ampc_module_free(module);
  return status == AMPC_OK && file_runs_right(path, threads);
}

// ---- Threads ----

static pthread_barrier_t meeting;

// These return their module if all went right.
static void *compile_with_the_others(void *module) {
  pthread_barrier_wait(&meeting);
  return compiles_and_runs_right(module, 2) ? module : NULL;
}

static void *compile_without_helpers(void *module) {
  refuse_threads(true);
  return compiles_and_runs_right(module, 4) && team_size(4) == 1 ? module : NULL;
}

static void run_on_threads(void *(*work)(void *module), int count) {
  pthread_t threads[THREADS];
  ampc_module *modules[THREADS];
  for (int i = 0; i < count; i++)
    modules[i] = sample_module(i % 2 ? "host" : "x86-64-v3");
  for (int i = 0; i < count; i++)
    assert_int_equal(pthread_create(&threads[i], NULL, work, modules[i]), 0);
  for (int i = 0; i < count; i++) {
    void *answer;
    pthread_join(threads[i], &answer);
    assert_non_null(answer);
  }
}

static void eight_threads_compile_and_run_at_once(void **state) {
  (void)state;
  pthread_barrier_init(&meeting, NULL, THREADS);
  run_on_threads(compile_with_the_others, THREADS);
  assert_int_equal(count_files("*.tmp"), 0);
}

static void threads_that_cannot_start_are_not_missed(void **state) {
  (void)state;
  run_on_threads(compile_without_helpers, 1);
  assert_int_equal(team_size(4), 4);
}

// ---- Forks ----

static int status_of_child(bool (*check)(void)) {
  pid_t child = fork();
  if (child == 0) {
    alarm(SECONDS_TO_HANG);
    _exit(check() ? 0 : 1);
  }
  int status = -1;
  assert_int_equal(waitpid(child, &status, 0), child);
  return status;
}

static bool works_alone(void) {
  return team_size(3) == 1 && compiles_and_runs_right(sample_module("host"), 3);
}

static void a_child_does_not_wait_for_its_parents_threads(void **state) {
  (void)state;
  assert_true(old_sample_runs_right(3));
  assert_int_equal(status_of_child(works_alone), 0);
  assert_int_equal(team_size(3), 3);
}

static void wait_for_a_fork(void *data) {
  (void)data;
  pthread_barrier_wait(&meeting);
  pthread_barrier_wait(&meeting);
}

// `hold` must call wait_for_a_fork.
static void fork_during(void *(*hold)(void *), bool (*check)(void)) {
  pthread_t thread;
  pthread_barrier_init(&meeting, NULL, 2);
  assert_int_equal(pthread_create(&thread, NULL, hold, NULL), 0);
  pthread_barrier_wait(&meeting);
  int status = status_of_child(check);
  pthread_barrier_wait(&meeting);
  pthread_join(thread, NULL);
  assert_int_equal(status, 0);
}

static void *stay_in_the_compiler(void *data) {
  (void)enter_compiler(&(Context){0}, wait_for_a_fork, NULL);
  return data;
}

static bool runs_but_refuses_to_compile(void) {
  ampc_module *module;
  return ampc_module_parse("m.mlir", "", 0, NULL, &module) == AMPC_UNSUPPORTED &&
         strstr(ampc_last_error(), "forked while another thread") && old_sample_runs_right(2);
}

static void a_fork_during_a_compilation_can_only_run(void **state) {
  (void)state;
  fork_during(stay_in_the_compiler, runs_but_refuses_to_compile);
  ampc_module_free(sample_module(NULL));
}

#ifdef AMPC_HAS_CUDA
static ampc_program *gpu_program;
static ampc_session *gpu_session;

static ampc_status wait_in_a_capture(void *data, CUstream stream) {
  (void)stream;
  wait_for_a_fork(data);
  return AMPC_HOST_FAILED;
}

// Freeing anything on the GPU needs the lock that a capture holds.
static void *stay_in_a_capture(void *data) {
  const CudaDevice *gpu;
  assert_int_equal(cuda_enter(0, &gpu), AMPC_OK);
  (void)cuda_capture(gpu, wait_in_a_capture, NULL);
  cuda_leave(gpu);
  return data;
}

static bool lets_go_of_the_gpu(void) {
  bool is_refused = ampc_session_wait(gpu_session) == AMPC_UNSUPPORTED &&
                    !runs_right(gpu_program, 1) && strstr(ampc_last_error(), "forked");
  ampc_session_free(gpu_session);
  ampc_program_free(gpu_program);
  return is_refused && old_sample_runs_right(2);
}

static void a_child_is_refused_its_parents_gpu(void **state) {
  (void)state;
  static SampleInputs inputs;
  fill_sample_inputs(&inputs, 2);
  assert_int_equal(ampc_program_load(AMPC_TEST_DIR "/artifacts/version-1-cuda.ampc", &gpu_program),
                   AMPC_OK);
  assert_int_equal(ampc_session_create(gpu_program, NULL, &gpu_session), AMPC_OK);
  assert_true(sample_runs_right(gpu_session, &inputs));
  fork_during(stay_in_a_capture, lets_go_of_the_gpu);
  assert_true(sample_runs_right(gpu_session, &inputs));
  ampc_session_free(gpu_session);
  ampc_program_free(gpu_program);
}
#endif

// ---- Signals ----

static volatile sig_atomic_t interrupts;

static void count_interrupt(int number) { interrupts += number == SIGINT; }

static void interrupt_and_go_on(void *cx) {
  (void)raise(SIGINT);
  allocate(cx, 1, 1 << 20);
}

static void ctrl_c_stops_only_a_thread_that_asks(void **state) {
  (void)state;
  void (*before)(int) = signal(SIGINT, count_interrupt);
  for (int round = 0; round < 3; round++) {
    Context cx = {0};
    ampc_binding_stop_on_interrupt(round == 1);
    ampc_status status = enter_compiler(&cx, interrupt_and_go_on, &cx);
    context_clear(&cx);
    assert_int_equal(status, round == 1 ? AMPC_HOST_FAILED : AMPC_OK);
  }
  assert_int_equal(interrupts, 3);
  assert_true(signal(SIGINT, before) == count_interrupt);
}

static bool is_ended_while_writing(void) {
  (void)signal(SIGTERM, SIG_DFL);
  signal_before_rename = SIGTERM;
  return chdir(home) == 0 && replace_file("written", &(Piece){"x", 1}, 1) == 0;
}

static void a_signal_waits_until_the_temporary_name_is_gone(void **state) {
  (void)state;
  assert_int_equal(status_of_child(is_ended_while_writing), SIGTERM);
  assert_int_equal(count_files("written"), 1);
  assert_int_equal(count_files("*.tmp"), 0);
}

int test_process(void) {
  const struct CMUnitTest tests[] = {
      IN_NEW_HOME(eight_threads_compile_and_run_at_once),
      IN_NEW_HOME(threads_that_cannot_start_are_not_missed),
      IN_NEW_HOME(a_child_does_not_wait_for_its_parents_threads),
      cmocka_unit_test(a_fork_during_a_compilation_can_only_run),
#ifdef AMPC_HAS_CUDA
      cmocka_unit_test(a_child_is_refused_its_parents_gpu),
#endif
      cmocka_unit_test(ctrl_c_stops_only_a_thread_that_asks),
      IN_NEW_HOME(a_signal_waits_until_the_temporary_name_is_gone),
  };
  return cmocka_run_group_tests_name("process", tests, NULL, NULL);
}
