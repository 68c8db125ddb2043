#include "api/policy.h"

#include "module/module.h"
#include "passes/patterns.h"

const FileSetting *ampc_policy_setting(const ampc_options *options, size_t index) {
  const Options *own = &options->options;
  return index < (size_t)own->policy_file.count ? &own->policy_file.items[index] : NULL;
}

typedef struct {
  ampc_module *module;
  const char *option, *pattern;
  bool applies;
} Question;

static void answer(void *data) {
  Question *q = data;
  q->applies = pattern_applies(module_entry(q->module), q->option, q->pattern);
}

ampc_status ampc_policy_pattern_applies(ampc_module *module, const char *option,
                                        const char *pattern, bool *out_applies) {
  Question question = {module, option, pattern, false};
  ampc_status status = module_try(module, answer, &question);
  *out_applies = question.applies;
  return status;
}
