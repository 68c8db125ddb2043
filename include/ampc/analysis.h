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

#ifdef __cplusplus
}
#endif
#endif
