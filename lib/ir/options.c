#include "ir/options.h"

#include "ir/policy_file.h"

#include <stdlib.h>
#include <string.h>

// Each list is in the order of its enum and ends with NULL.
static const char *const booleans[] = {"false", "true", NULL};
static const char *const dtypes[] = {"bf16", "f16", "f32", NULL};
static const char *const policies[] = {"cpu", "cuda", "true", "downcast", NULL};
static const char *const precisions[] = {"highest", "high", "medium", NULL};
static const char *const cpus[] = {"host", "x86-64-v3", "x86-64-v4", "x86-64-v4-bf16", NULL};
static const char *const targets[] = {"cpu", "cuda", NULL};
static const char *const optimizers[] = {"sgd", "adamw", NULL};
static const char *const archs[] = {"sm_75",  "sm_80",  "sm_86",  "sm_87",  "sm_89",  "sm_90",
                                    "sm_100", "sm_103", "sm_110", "sm_120", "sm_121", NULL};

enum {
  DTYPE,
  POLICY,
  KEEP_F32,
  FORCE_LOW,
  IGNORE_REGIONS,
  MATMUL_PRECISION,
  FREEZE,
  EXACT_ROUNDING,
  FALLBACK,
  CPU,
  TARGET,
  ARCH,
  CUDA_GRAPHS,
  TRAIN,
  OPTIMIZER
};
static const char *const names[] = {
    "dtype",       "policy",         "keep_f32",  "force_low", "ignore_regions", "matmul_precision",
    "freeze",      "exact_rounding", "fallback",  "cpu",       "target",         "arch",
    "cuda_graphs", "train",          "optimizer", NULL};

static int choose(Context *cx, const char *what, const char *value, const char *const *choices) {
  Text expected = {0};
  for (int i = 0; choices[i]; i++) {
    if (strcmp(value, choices[i]) == 0)
      return i;
    const char *separator = choices[i + 1] ? ", " : " or ";
    text_append(cx, &expected, "%s%s", i ? separator : "", choices[i]);
  }
  fail(cx, AMPC_INVALID_INPUT, cx->where, "%s cannot be '%s'; expected %s", what, value,
       expected.items);
}

static void add_arch(Context *cx, Options *options, int arch) {
  FOR_EACH (known, options->archs)
    if (known == arch)
      return;
  PUSH(cx, options->archs, arch);
  int *sorted = options->archs.items;
  for (int i = options->archs.count - 1; i > 0 && sorted[i - 1] > arch; i--) {
    sorted[i] = sorted[i - 1];
    sorted[i - 1] = arch;
  }
}

static const char *own_string(Context *cx, const char *text) {
  return copy_string(cx, text, strlen(text));
}

static void add_pattern(Context *cx, Strings *patterns, const char *name, const char *value) {
  if (!*value)
    fail(cx, AMPC_INVALID_INPUT, cx->where, "a pattern of %s cannot be empty", name);
  PUSH(cx, *patterns, own_string(cx, value));
}

void options_set_base_policy(Context *cx, Options *options, const char *value) {
  options->policy = (Policy)choose(cx, "the base policy", value, policies);
  options->names_policy = true;
}

static void set_policy(Context *cx, Options *options, const char *value) {
  for (int i = 0; policies[i]; i++)
    if (strcmp(value, policies[i]) == 0) {
      options_set_base_policy(cx, options, value);
      return;
    }
  Options changed = *options; // A bad file sets nothing.
  read_policy_file(cx, &changed, value);
  *options = changed;
}

void options_set(Context *cx, Options *options, const char *name, const char *value) {
  switch (choose(cx, "an option's name", name, names)) {
  case DTYPE: options->dtype = dtype_from_name(dtypes[choose(cx, name, value, dtypes)]); break;
  case POLICY: set_policy(cx, options, value); break;
  case TARGET:
    options->target = (Target)choose(cx, name, value, targets);
    if (!options->names_policy)
      options->policy = options->target == TARGET_CUDA ? POLICY_CUDA : POLICY_CPU;
    break;
  case ARCH:
    add_arch(cx, options, (int)strtol(archs[choose(cx, name, value, archs)] + 3, NULL, 10));
    break;
  case KEEP_F32: add_pattern(cx, &options->keep_f32, name, value); break;
  case FORCE_LOW: add_pattern(cx, &options->force_low, name, value); break;
  case IGNORE_REGIONS: add_pattern(cx, &options->ignore_regions, name, value); break;
  case MATMUL_PRECISION:
    options->matmul_precision = (MatmulPrecision)choose(cx, name, value, precisions);
    break;
  case FREEZE: options->freeze = choose(cx, name, value, booleans); break;
  case EXACT_ROUNDING: options->exact_rounding = choose(cx, name, value, booleans); break;
  case CUDA_GRAPHS: options->cuda_graphs = choose(cx, name, value, booleans); break;
  case TRAIN: options->train = choose(cx, name, value, booleans); break;
  case OPTIMIZER:
    options->optimizer = (Optimizer)(OPTIMIZER_SGD + choose(cx, name, value, optimizers));
    break;
  case FALLBACK: options->fallback = choose(cx, name, value, booleans); break;
  default: options->cpu = (CpuChoice)(CPU_HOST + choose(cx, name, value, cpus)); break;
  }
}

static Strings own_strings(Context *cx, Strings strings) {
  Strings copy = {0};
  FOR_EACH (text, strings)
    PUSH(cx, copy, own_string(cx, text));
  return copy;
}

Options options_copy(Context *cx, const Options *options) {
  Options copy = *options;
  copy.keep_f32 = own_strings(cx, options->keep_f32);
  copy.force_low = own_strings(cx, options->force_low);
  copy.ignore_regions = own_strings(cx, options->ignore_regions);
  memset(&copy.policy_file, 0, sizeof copy.policy_file);
  FOR_EACH (setting, options->policy_file) {
    setting.value = own_string(cx, setting.value);
    setting.place.file = own_string(cx, setting.place.file);
    PUSH(cx, copy.policy_file, setting);
  }
  memset(&copy.archs, 0, sizeof copy.archs);
  FOR_EACH (arch, options->archs)
    PUSH(cx, copy.archs, arch);
  if (!copy.archs.count) {
    PUSH(cx, copy.archs, 80);
    PUSH(cx, copy.archs, 90);
  }
  return copy;
}

Location place_in_policy_file(const Options *options, const char *pattern, Location fallback) {
  FOR_EACH (setting, options->policy_file)
    if (setting.is_pattern && strcmp(setting.value, pattern) == 0)
      return setting.place;
  return fallback;
}

const char *policy_name(Policy policy) { return policies[policy]; }
const char *matmul_precision_name(MatmulPrecision precision) { return precisions[precision]; }
