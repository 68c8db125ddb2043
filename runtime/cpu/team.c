#include "runtime/cpu/team.h"

#include <pthread.h>
#include <stdbool.h>
#include <sys/stat.h>

// OpenMP keeps a team for each thread that has asked for one.
static _Thread_local int largest_started = 1, least_refused; // 0 if none was.

// ---- Forks ----

static _Thread_local bool has_company;

// The team may be another library's, so any other thread counts. The folder has a link for each.
static void look_for_other_threads(void) {
  struct stat tasks;
  has_company = stat("/proc/self/task", &tasks) != 0 || tasks.st_nlink != 2 + 1;
}

static void forget_team(void) {
  if (has_company)
    least_refused = 1;
}

__attribute__((constructor)) static void watch_forks(void) {
  (void)pthread_atfork(look_for_other_threads, NULL, forget_team);
}

// ---- Limits on threads ----

static void *pass_through(void *gate) {
  pthread_mutex_lock(gate);
  pthread_mutex_unlock(gate);
  return NULL;
}

// The locked gate keeps them all alive until the last has started.
static bool can_start(int count, pthread_mutex_t *gate) {
  pthread_t thread;
  if (!count || pthread_create(&thread, NULL, pass_through, gate) != 0) {
    pthread_mutex_unlock(gate);
    return !count;
  }
  bool has_all = can_start(count - 1, gate);
  pthread_join(thread, NULL);
  return has_all;
}

int team_size(int wanted) {
  if (least_refused && wanted >= least_refused)
    return 1;
  if (wanted <= largest_started)
    return wanted;
  pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
  pthread_mutex_lock(&gate);
  bool has_all = can_start(wanted - largest_started, &gate);
  pthread_mutex_destroy(&gate);
  *(has_all ? &largest_started : &least_refused) = wanted;
  return has_all ? wanted : 1;
}
