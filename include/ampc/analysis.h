// Questions about a module's precision. An analysis sees the module as it was parsed, with its
// options and its weights, and leaves it unchanged, even if it fails. Failures are reported as in
// compiler.h.
#ifndef AMPC_ANALYSIS_H
#define AMPC_ANALYSIS_H

#include "ampc/compiler.h"

#ifdef __cplusplus
extern "C" {
#endif

// The arguments that are not weights, in order, then NULL. An analysis that runs the module takes a
// CPU tensor for each, with any strides. The module owns what this returns.
AMPC_API const ampc_tensor_info *ampc_module_input(const ampc_module *module, size_t index);

// What an analysis found. It is immutable, and outlives the module.
typedef struct ampc_report ampc_report;

// The report in UTF-8, which lives as long as it does. Every report has the formats "text", for a
// terminal, and "json"; an analysis names any others.
AMPC_API ampc_status ampc_report_render(const ampc_report *report, const char *format,
                                        const char **out_text);
AMPC_API void ampc_report_free(ampc_report *report); // Accepts NULL.

// ---- explain: docs/explain.md ----

typedef struct {
  const char *name;
  int64_t size;
} ampc_dim;

// Start from AMPC_EXPLAIN_OPTIONS_INIT. Later versions may add fields, for which 0 is the default.
typedef struct {
  size_t struct_size;
  bool backward;        // Include the backward of the arguments that have amp.requires_grad.
  const ampc_dim *dims; // Values for dynamic sizes. Any other is taken to be 100.
  size_t dim_count;
} ampc_explain_options;

#define AMPC_EXPLAIN_OPTIONS_INIT {sizeof(ampc_explain_options), false, NULL, 0}

// Says which type each op has and why, and what the casts cost. It runs nothing, and needs no
// weights, but checks those that are set. `options` may be NULL. The report has the format "html".
AMPC_API ampc_status ampc_explain(const ampc_module *module, const ampc_explain_options *options,
                                  ampc_report **out_report);

// ---- Tuning: docs/tune.md ----

// One batch's results beside float32's, row-major. Those of the function come first, and then any
// gradients, named as their arguments are. All is valid until the metric returns.
typedef struct {
  size_t batch, count;
  const char *const *names;
  const DLTensor *results, *references;
} ampc_comparison;

// Start from AMPC_TUNE_OPTIONS_INIT.
typedef struct {
  size_t struct_size;
  double tolerance; // The greatest error on any batch. Default: 0.01.
  bool gradients;   // The function returns a loss, and its gradients count too.

  // Either may be NULL. They return 0, or anything else to stop with AMPC_HOST_FAILED. The metric
  // takes the place of the relative error. `done` rises from 0 to 1, and `stage` is static.
  int (*metric)(void *context, const ampc_comparison *comparison, double *out_error);
  int (*progress)(void *context, const char *stage, double done);
  void *context;
} ampc_tune_options;

#define AMPC_TUNE_OPTIONS_INIT {sizeof(ampc_tune_options), 0.01, false, NULL, NULL, NULL}

// Runs the module on the CPU to find the fastest types within the tolerance. `inputs` holds all
// those of the first batch, then those of the next. `options` may be NULL. If any assignment fits,
// the report also has the formats "policy" and "lowest-policy", which are policy files.
AMPC_API ampc_status ampc_tune(const ampc_module *module, const DLTensor *inputs,
                               size_t batch_count, const ampc_tune_options *options,
                               ampc_report **out_report);

// ---- Diagnosis: docs/diagnose.md ----

// Start from AMPC_DIAGNOSE_OPTIONS_INIT. In every field, 0 is the default.
typedef struct {
  size_t struct_size;
  double tolerance;  // The relative error, against float32, that is a fault. Default: 0.1.
  double loss_scale; // Default: 1.
  int max_trials;    // How often the search for a cure may compile the module. Default: 64.
  bool needs_loss;   // Fail if there is no loss to run the backward of.

  // In place of a loss: the float32 gradients that arrive at the first results, before scaling.
  // One with NULL data does not arrive.
  const DLTensor *gradients;
  size_t gradient_count;
} ampc_diagnose_options;

#define AMPC_DIAGNOSE_OPTIONS_INIT {sizeof(ampc_diagnose_options), 0, 0, 0, false, NULL, 0}

// Runs the module on the CPU in mixed precision and in float32, and finds where a fault begins and
// what cures it. The backward runs too if the module returns a loss and has arguments that require
// a gradient. A fault of the model is a finding, not a failure. `options` may be NULL.
AMPC_API ampc_status ampc_diagnose(const ampc_module *module, const DLTensor *inputs,
                                   size_t input_count, const ampc_diagnose_options *options,
                                   ampc_report **out_report);

#ifdef __cplusplus
}
#endif
#endif
