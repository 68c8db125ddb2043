// Names, loads and runs the artifact of `ampc run` and `ampc bench`.
#include "model.h"

#include "ampc/analysis.h"

#include <stdio.h>
#include <string.h>

enum { MAX_THREADS = 1024 };

Model model_for_arguments(Pool *pool, const Arguments *arguments) {
  return (Model){.sources = NEW_ARRAY(pool, const char *, count_words(arguments)),
                 .files = NEW_ARRAY(pool, const char *, count_words(arguments))};
}

void take_model_word(Arguments *arguments, Model *model) {
  if (take_count(arguments, "--threads", MAX_THREADS, &model->threads))
    return;
  const char *word = take_operand(arguments);
  if (model->path)
    model->sources[model->source_count++] = word;
  else
    model->path = word;
}

bool take_dim(Pool *pool, Arguments *arguments, Symbol **symbols) {
  const char *text;
  if (!take_value(arguments, "--dim", &text))
    return false;
  size_t length = strcspn(text, "=");
  Symbol *symbol = symbol_named(pool, symbols, text, length);
  symbol->is_given =
      length && text[length] && parse_integer(text + length + 1, 0, INT64_MAX, &symbol->value);
  if (*text && !symbol->is_given)
    usage_error(arguments, "error: --dim cannot be '%s'; expected a name and a size, as in batch=8",
                text);
  return true;
}

ExitStatus finish_model_words(Arguments *arguments, const Model *model) {
  if (arguments->status == EXIT_OK && !model->path)
    usage_error(arguments, "error: no artifact; 'ampc compile' makes one");
  return arguments->status;
}

void print_input_help(void) {
  puts("Inputs (a FILE is .npy or safetensors, or - for standard input):");
  print_help_row("", "NAME=FILE", "The input of that name");
  print_help_row("", "FILE", "The inputs that its tensors are named for, or else the next");
}

void print_model_help(void) {
  print_input_help();
  puts("\nOptions:");
  print_help_row("--threads", " N", "Default: OMP_NUM_THREADS, or one for each processor");
}

ExitStatus load_model(Pool *pool, Model *model) {
  ExitStatus status = report(ampc_program_load(model->path, &model->program));
  if (status != EXIT_OK)
    return status;
  model->input_count = ampc_program_input_count(model->program);
  model->result_count = ampc_program_result_count(model->program);
  model->inputs = NEW_ARRAY(pool, DLTensor, model->input_count);
  model->results = NEW_ARRAY(pool, DLManagedTensorVersioned *, model->result_count);
  return EXIT_OK;
}

void unload_model(Model *model) {
  release_results(model);
  ampc_program_free(model->program);
}

const ampc_tensor_info *model_input(const Model *model, size_t index) {
  return model->program ? ampc_program_input(model->program, index)
                        : ampc_module_input(model->module, index);
}

const char *port_type_text(Pool *pool, const ampc_tensor_info *port) {
  const char *sizes = "";
  for (int d = 0; d < port->ndim; d++)
    sizes = pool_format(pool, "%s%s%s", sizes, d ? ", " : "", port->dim_names[d]);
  return pool_format(pool, "%s[%s]", element_type_of(port->dtype)->name, sizes);
}

static void print_port(Pool *pool, const char *role, const ampc_tensor_info *port) {
  fprintf(stderr, "  %-6s %s: %s%s\n", role, printable(pool, port->name),
          port_type_text(pool, port), port->is_written ? ", written" : "");
}

void note_signature(Pool *pool, const Model *model) {
  report_note(model->path, "its signature is");
  for (size_t i = 0; i < model->input_count; i++)
    print_port(pool, "input", model_input(model, i));
  for (size_t i = 0; i < model->result_count; i++)
    print_port(pool, "result", ampc_program_result(model->program, i));
}

ExitStatus create_session(const Model *model, bool profile, ampc_session **out_session) {
  ampc_session_options options = AMPC_SESSION_OPTIONS_INIT;
  options.threads = model->threads;
  options.profile = profile;
  return report(ampc_session_create(model->program, &options, out_session));
}

ExitStatus run_model(Model *model, ampc_session *session) {
  return report(ampc_session_run(session, model->inputs, model->input_count, model->results,
                                 model->result_count));
}

void release_results(Model *model) {
  for (size_t i = 0; i < model->result_count; i++) {
    if (model->results[i])
      model->results[i]->deleter(model->results[i]);
    model->results[i] = NULL;
  }
}
