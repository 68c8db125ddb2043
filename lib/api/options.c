#include "module/module.h"
#include "runtime/error.h"

#include <stdlib.h>

ampc_status ampc_options_create(ampc_options **out_options) {
  *out_options = calloc(1, sizeof **out_options);
  if (!*out_options)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  (*out_options)->options = DEFAULT_OPTIONS;
  return AMPC_OK;
}

void ampc_options_free(ampc_options *options) {
  if (options)
    context_clear(&options->cx);
  free(options);
}

typedef struct {
  ampc_options *options;
  const char *name, *value;
} Setting;

static void set_option(void *data) {
  Setting *s = data;
  s->options->cx.where = NOWHERE; // A failure may have left it in a policy file.
  options_set(&s->options->cx, &s->options->options, s->name, s->value);
}

ampc_status ampc_options_set(ampc_options *options, const char *name, const char *value) {
  if (!options || !name || !value)
    return set_error(AMPC_INVALID_INPUT, "error: ampc_options_set was given NULL");
  return context_try(&options->cx, set_option, &(Setting){options, name, value});
}
