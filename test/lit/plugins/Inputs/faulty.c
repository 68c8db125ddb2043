// A plugin with whichever fault its macros give it.
#include <ampc/pass.h>

#ifdef VERSION
#undef AMPC_PASS_VERSION
#define AMPC_PASS_VERSION VERSION
#endif
#ifndef NAME
#define NAME "faulty"
#endif

void ampc_function_of_a_later_version(void);

static void run(ampc_function *function, const char *argument) {
  (void)function, (void)argument;
#ifdef CALLS_MORE
  ampc_function_of_a_later_version();
#endif
}

AMPC_PLUGIN({NAME, "Does nothing", run});
