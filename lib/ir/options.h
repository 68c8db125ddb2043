// The options of one compilation; docs/options.md describes them.
#ifndef AMPC_IR_OPTIONS_H
#define AMPC_IR_OPTIONS_H

#include "ir/context.h"
#include "ir/dtype.h"

typedef enum { POLICY_CPU, POLICY_CUDA, POLICY_TRUE, POLICY_DOWNCAST } Policy;
typedef enum { PRECISION_HIGHEST, PRECISION_HIGH, PRECISION_MEDIUM } MatmulPrecision;
typedef enum { TARGET_CPU, TARGET_CUDA } Target;
typedef enum { OPTIMIZER_DEFAULT, OPTIMIZER_SGD, OPTIMIZER_ADAMW } Optimizer;
typedef enum { CPU_DEFAULT, CPU_HOST, CPU_V3, CPU_V4, CPU_V4_BF16 } CpuChoice;

typedef LIST(const char *) Strings;

// An option that a policy file has set.
typedef struct {
  const char *name, *value;
  Location place;
  bool is_pattern;
} FileSetting;

typedef struct {
  DType dtype; // DTYPE_NONE for no outer region.
  Policy policy;
  bool names_policy; // If not, the policy is the target's.
  Strings keep_f32, force_low, ignore_regions;
  LIST(FileSetting) policy_file; // For messages: the other fields hold all that it has set.
  MatmulPrecision matmul_precision;
  bool freeze, exact_rounding, fallback, cuda_graphs;
  bool train;
  Optimizer optimizer;
  Target target;
  CpuChoice cpu;
  LIST(int) archs; // Compute capabilities as in "sm_90", rising. options_copy fills in the default.
} Options;

#define DEFAULT_OPTIONS ((Options){.fallback = true, .cuda_graphs = true})

void options_set(Context *cx, Options *options, const char *name, const char *value);
void options_set_base_policy(Context *cx, Options *options, const char *value); // Never a file.
Options options_copy(Context *cx, const Options *options);

// Where a policy file has this pattern, or else `fallback`.
Location place_in_policy_file(const Options *options, const char *pattern, Location fallback);

const char *policy_name(Policy policy);
const char *matmul_precision_name(MatmulPrecision precision);

#endif
