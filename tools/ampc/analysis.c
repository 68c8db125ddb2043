#include "analysis.h"

#include <string.h>
#include <unistd.h>

ExitStatus begin_inquiry(Inquiry *out_inquiry) {
  *out_inquiry = (Inquiry){0};
  return report(ampc_options_create(&out_inquiry->options));
}

void end_inquiry(Inquiry *inquiry) {
  ampc_report_free(inquiry->report);
  ampc_module_free(inquiry->module);
  ampc_options_free(inquiry->options);
}

bool take_inquiry_flag(Arguments *arguments, Inquiry *inquiry) {
  if (take_help(arguments))
    return inquiry->wants_help = true;
  if (take_flag(arguments, "--json"))
    return inquiry->is_json = true;
  return take_value(arguments, "-o", &inquiry->output) || take_option(arguments, inquiry->options);
}

void print_inquiry_help(void) {
  print_help_row("--json", "", "Give the report as JSON");
  print_option_help();
}

ExitStatus protect_inquiry(Pool *pool, const Inquiry *inquiry, const char *output) {
  const char *weights = weights_path(pool, inquiry->input, inquiry->weights);
  ExitStatus status = protect_input(inquiry->input, output);
  return status == EXIT_OK && weights ? protect_input(weights, output) : status;
}

ExitStatus read_inquiry(Pool *pool, Inquiry *inquiry) {
  const char *weights = weights_path(pool, inquiry->input, inquiry->weights);
  ExitStatus status = protect_inquiry(pool, inquiry, inquiry->output ? inquiry->output : "-");
  if (status == EXIT_OK)
    status = read_module(inquiry->input, inquiry->options, &inquiry->module);
  if (inquiry->needs_no_weights && !inquiry->weights && (!weights || access(weights, F_OK) != 0))
    return status;
  return status == EXIT_OK ? read_weights(pool, inquiry->input, weights, inquiry->module) : status;
}

ExitStatus read_inquiry_inputs(Pool *pool, const Inquiry *inquiry, const char **sources,
                               size_t source_count, Model *out_model) {
  size_t count = 0;
  while (ampc_module_input(inquiry->module, count))
    count++;
  *out_model = (Model){.path = input_name(inquiry->input),
                       .sources = sources,
                       .source_count = source_count,
                       .files = NEW_ARRAY(pool, const char *, source_count),
                       .module = inquiry->module,
                       .input_count = count,
                       .inputs = NEW_ARRAY(pool, DLTensor, count)};
  return read_inputs(pool, out_model, inquiry->output ? inquiry->output : "-");
}

ExitStatus write_rendering(const Inquiry *inquiry, const char *format, const char *path) {
  const char *text = "";
  ExitStatus status = report(ampc_report_render(inquiry->report, format, &text));
  return status == EXIT_OK ? write_file(path ? path : "-", text, strlen(text)) : status;
}

ExitStatus write_report(const Inquiry *inquiry, const char *path) {
  return write_rendering(inquiry, inquiry->is_json ? "json" : "text", path);
}
