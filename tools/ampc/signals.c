// How a signal ends the command.
#include "tool.h"

#include <pthread.h>
#include <signal.h>

static pthread_t main_thread;

void handle_signal(int number, void (*handler)(int number)) {
  struct sigaction action = {.sa_handler = handler, .sa_flags = SA_RESTART}, before;
  if (sigaction(number, NULL, &before) == 0 && before.sa_handler != SIG_IGN)
    sigaction(number, &action, NULL);
}

// replace_file holds signals back from its own thread, so the kernel gives them to any other.
void end_by_signal(int number) {
  if (!pthread_equal(pthread_self(), main_thread))
    pthread_kill(main_thread, number); // NOLINT(bugprone-bad-signal-to-kill-thread): it is for all.
  else if (signal(number, SIG_DFL) != SIG_ERR)
    raise(number);
}

void end_between_writes(void) {
  main_thread = pthread_self();
  handle_signal(SIGHUP, end_by_signal);
  handle_signal(SIGINT, end_by_signal);
  handle_signal(SIGTERM, end_by_signal);
}
