// Runs the passes of `ampc opt` on each case, with whatever is to watch them.
#include "opt.h"

#include "numerics/check.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct {
  Pool *pool;
  const OptRequest *request;
  FILE *output;
  size_t printed_cases;
  double parse_seconds, emit_seconds, *step_seconds; // Over all the cases.
} Session;

// ---- Watching the passes ----

static ampc_status print_after(const Session *s, ampc_module *module, const Step *step) {
  const char *format = s->request->format, *text;
  ampc_status status =
      ampc_module_emit(module, strcmp(format, "mlir-locations") == 0 ? format : "mlir", &text);
  if (status == AMPC_OK)
    fprintf(stderr, "// ----- IR after --%s\n%s", step->name, text);
  return status;
}

// Weights and inputs that no file gives are made up.
static ExitStatus read_values(const Session *s, ampc_module *module, const DLTensor **out_inputs) {
  const OptRequest *request = s->request;
  Inquiry files = request->files;
  files.module = module;
  const char *weights = weights_path(s->pool, files.input, files.weights);
  ExitStatus status = EXIT_OK;
  if (weights && (files.weights || access(weights, F_OK) == 0)) {
    status = protect_input(weights, files.output);
    if (status == EXIT_OK)
      status = read_weights(s->pool, files.input, weights, module);
  }
  Model model = {0};
  if (status == EXIT_OK && request->source_count)
    status = read_inquiry_inputs(s->pool, &files, request->sources, request->source_count, &model);
  *out_inputs = model.inputs;
  return status;
}

static ampc_status begin_checks(const Session *s, ampc_module *module, const DLTensor *inputs,
                                ampc_numerics **out_check) {
  ampc_status status = ampc_numerics_begin(module, inputs, s->request->tolerance, out_check);
  for (Symbol *size = s->request->sizes; size && status == AMPC_OK; size = size->next) {
    bool is_known;
    status = ampc_numerics_set_size(*out_check, size->name, size->value, &is_known);
    size->is_used |= is_known;
  }
  return status;
}

static void print_time(const char *prefix, const char *name, double seconds, double total) {
  fprintf(stderr, "%10.3f  %5.1f%%  %s%s\n", 1e3 * seconds, total > 0 ? 100 * seconds / total : 0,
          prefix, name);
}

static void print_times(const Session *s) {
  double total = s->parse_seconds + s->emit_seconds;
  for (size_t i = 0; i < s->request->step_count; i++)
    total += s->step_seconds[i];
  fprintf(stderr, "%10s  %6s  %s\n", "ms", "share", "stage");
  print_time("", "parse", s->parse_seconds, total);
  for (size_t i = 0; i < s->request->step_count; i++)
    print_time("--", s->request->steps[i].name, s->step_seconds[i], total);
  print_time("--emit ", s->request->format, s->emit_seconds, total);
  print_time("", "total", total, total);
}

// ---- One case ----

static ampc_status run_steps(Session *s, ampc_module *module, const char *file,
                             const DLTensor *inputs) {
  const OptRequest *request = s->request;
  ampc_numerics *check = NULL;
  ampc_status status = request->checks_numerics ? begin_checks(s, module, inputs, &check) : AMPC_OK;
  for (size_t i = 0; i < request->step_count && status == AMPC_OK; i++) {
    const Step *step = &request->steps[i];
    double start = seconds_now();
    status = step->plugin_pass ? ampc_module_apply(module, step->plugin_pass, step->argument)
                               : ampc_module_run_pass(module, step->name);
    s->step_seconds[i] += seconds_now() - start;
    if (status == AMPC_OK && request->prints_after_all)
      status = print_after(s, module, step);
    const char *finding = NULL;
    if (status == AMPC_OK && check)
      status = ampc_numerics_check(check, step->name, &finding);
    if (finding)
      report_note(file, "%s", finding);
  }
  return status;
}

static ampc_status emit(Session *s, ampc_module *module) {
  const char *text;
  double start = seconds_now();
  ampc_status status = ampc_module_emit(module, s->request->format, &text);
  s->emit_seconds += seconds_now() - start;
  if (status == AMPC_OK)
    fprintf(s->output, "%s%s", s->printed_cases++ ? CASE_SEPARATOR "\n" : "", text);
  return status;
}

static ExitStatus run_case(Session *s, Case part) {
  const OptRequest *request = s->request;
  ampc_module *module = NULL;
  const DLTensor *inputs = NULL;
  double start = seconds_now();
  ampc_status status = parse_case(part, request->files.options, &module);
  s->parse_seconds += seconds_now() - start;
  if (status == AMPC_OK && request->checks_numerics && read_values(s, module, &inputs) != EXIT_OK) {
    ampc_module_free(module);
    return EXIT_BAD_INPUT;
  }
  if (status == AMPC_OK)
    status = run_steps(s, module, part.file, inputs);
  if (status == AMPC_OK)
    status = emit(s, module);
  ampc_module_free(module);
  if (request->verifies_diagnostics)
    return verify_diagnostics(part, status == AMPC_OK ? NULL : ampc_last_error());
  return report(status);
}

// ---- The file ----

// A case that fails does not stop the others. A file with none fails as it would if it were whole.
static ExitStatus run_cases(Session *s, const Case whole) {
  ExitStatus status = EXIT_OK;
  bool has_case = false;
  for (Case rest = whole, part; s->request->splits_input && take_case(&rest, &part);
       has_case = true)
    if (run_case(s, part) != EXIT_OK)
      status = EXIT_BAD_INPUT;
  if (!has_case)
    status = run_case(s, whole);
  for (const Symbol *size = s->request->sizes; size && status == EXIT_OK; size = size->next)
    if (!size->is_used)
      status = report_error(whole.file, "no function has the dynamic size '%s'", size->name);
  return status;
}

ExitStatus carry_out_opt(Pool *pool, const OptRequest *request) {
  const Inquiry *files = &request->files;
  Case whole = {input_name(files->input), .first_line = 1};
  ExitStatus status = read_text(pool, files->input, &whole.text);
  if (status != EXIT_OK)
    return status;
  char *text = NULL;
  size_t size = 0;
  Session session = {pool, request, open_memstream(&text, &size),
                     .step_seconds = NEW_ARRAY(pool, double, request->step_count)};
  if (!session.output)
    return report_error(whole.file, "out of memory");
  status = run_cases(&session, whole);
  bool is_whole = !ferror(session.output);
  is_whole &= fclose(session.output) == 0;
  if (request->times_passes)
    print_times(&session);
  // Standard output shows the cases that went well. A file is replaced only if all did.
  if (!is_whole)
    status = report_error(whole.file, "out of memory");
  else if ((status == EXIT_OK || strcmp(files->output, "-") == 0) &&
           write_file(files->output, text, size) != EXIT_OK)
    status = EXIT_BAD_INPUT;
  free(text);
  return status;
}
