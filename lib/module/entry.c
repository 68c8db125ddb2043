#include "module/entry.h"

#include "module/interrupt.h"
#include "runtime/error.h"

#include <pthread.h>
#include <stdatomic.h>

static atomic_int calls;            // In progress, on any thread.
static _Thread_local int own_calls; // A callback may call again.
static bool has_lost_a_call;

static void look_for_lost_calls(void) { has_lost_a_call |= atomic_load(&calls) > own_calls; }

__attribute__((constructor)) static void watch_forks(void) {
  (void)pthread_atfork(NULL, NULL, look_for_lost_calls);
}

ampc_status enter_compiler(Context *cx, void (*body)(void *data), void *data) {
  if (has_lost_a_call)
    return set_error(AMPC_UNSUPPORTED,
                     "error: this process cannot compile, as it was forked while another thread "
                     "was compiling; fork before or after that, or spawn the process");
  atomic_fetch_add(&calls, 1);
  own_calls++;
  ampc_status status = try_until_interrupted(cx, body, data);
  own_calls--;
  atomic_fetch_sub(&calls, 1);
  return status;
}
