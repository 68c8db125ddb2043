#include "module/interrupt.h"

#include "ir/stop.h"

#include <signal.h>

static _Thread_local bool is_wanted;
static struct sigaction own_action; // The process's.
static atomic_bool has_arrived;

void ampc_binding_stop_on_interrupt(bool stops) { is_wanted = stops; }

static void note_interrupt(int number) {
  own_action.sa_handler(number); // First, so that it knows by the time the call returns.
  atomic_store(&has_arrived, true);
}

static bool start_listening(void) {
  if (sigaction(SIGINT, NULL, &own_action) != 0 || own_action.sa_flags & SA_SIGINFO ||
      own_action.sa_handler == SIG_DFL || own_action.sa_handler == SIG_IGN)
    return false;
  struct sigaction action = own_action;
  action.sa_handler = note_interrupt;
  atomic_store(&has_arrived, false);
  return sigaction(SIGINT, &action, NULL) == 0;
}

ampc_status try_until_interrupted(Context *cx, void (*body)(void *data), void *data) {
  if (!is_wanted || stop_request || !start_listening())
    return context_try(cx, body, data);
  stop_request = &has_arrived;
  ampc_status status = context_try(cx, body, data);
  stop_request = NULL;
  (void)sigaction(SIGINT, &own_action, NULL);
  return status;
}
