// The parts of `ampc opt`.
#ifndef AMPC_TOOL_OPT_H
#define AMPC_TOOL_OPT_H

#include "ampc/pass.h"
#include "analysis.h"

// ---- opt_plugins.c ----

typedef struct PluginPass {
  struct PluginPass *next;
  const ampc_pass *pass;
  const char *path;
} PluginPass;

// Appends the plugin's passes to the list. No pass may have a flag that `is_taken`.
ExitStatus load_plugin(Pool *pool, const char *path, bool (*is_taken)(const char *flag),
                       PluginPass **passes);
const PluginPass *find_plugin_pass(const PluginPass *passes, const char *name);

// ---- opt_cases.c ----

// A part of the input that is a module of its own.
typedef struct {
  const char *file;
  Bytes text;
  size_t first_line; // From 1.
} Case;

#define CASE_SEPARATOR "// -----"

// Takes the line at the start of `rest`, without its end. False if nothing is left.
bool take_line(Bytes *rest, Bytes *out_line);

// Takes what is before the next separator, passing over parts that have only comments.
bool take_case(Case *rest, Case *out_case);

// Messages have the file's own line numbers.
ampc_status parse_case(Case part, const ampc_options *options, ampc_module **out_module);

// ---- opt_expectations.c ----

// Compares the case's `expected-error` comments with the error that it gave, or NULL.
ExitStatus verify_diagnostics(Case part, const char *error);

// ---- opt_run.c ----

typedef struct {
  const char *name, *argument;
  const ampc_pass *plugin_pass; // NULL for one of ampc's own.
} Step;

typedef struct {
  Inquiry files; // The input, its weights, the output and the options.
  const char *format;
  Step *steps;
  size_t step_count;
  bool prints_after_all, times_passes, splits_input, verifies_diagnostics;

  bool checks_numerics;
  double tolerance; // Negative for the default.
  const char **sources;
  size_t source_count;
  Symbol *sizes;
} OptRequest;

ExitStatus carry_out_opt(Pool *pool, const OptRequest *request);

#endif
