// What the commands that analyse IR share: their flags, their input and their report.
#ifndef AMPC_TOOL_ANALYSIS_H
#define AMPC_TOOL_ANALYSIS_H

#include "ampc/analysis.h"
#include "model.h"

typedef struct {
  const char *input;   // The IR.
  const char *weights; // NULL unless --weights names them.
  const char *output;  // NULL unless -o names it.
  bool is_json, wants_help;
  bool needs_no_weights; // They are then read only if they are named, or lie beside the IR.
  ampc_options *options;
  ampc_module *module;
  ampc_report *report;
} Inquiry;

// Call end_inquiry even if this fails.
ExitStatus begin_inquiry(Inquiry *out_inquiry);
void end_inquiry(Inquiry *inquiry);

// Takes --help, --json, -o or an option of the compiler.
bool take_inquiry_flag(Arguments *arguments, Inquiry *inquiry);
void print_inquiry_help(void); // --json and the compiler's options.

// Fails if `output` would replace the IR or the weights.
ExitStatus protect_inquiry(Pool *pool, const Inquiry *inquiry, const char *output);

// Sets `module`, with its weights. Fails if `output` would replace either file.
ExitStatus read_inquiry(Pool *pool, Inquiry *inquiry);

// After that, for an analysis that runs the model: matches files with its inputs, as `ampc run`
// does. Each source is FILE or NAME=FILE. This sets `inputs` and `input_count` of `out_model`.
ExitStatus read_inquiry_inputs(Pool *pool, const Inquiry *inquiry, const char **sources,
                               size_t source_count, Model *out_model);

// A NULL path is standard output.
ExitStatus write_rendering(const Inquiry *inquiry, const char *format, const char *path);
ExitStatus write_report(const Inquiry *inquiry, const char *path); // As text or JSON.

#endif
