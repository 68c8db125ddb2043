// ampc compile: turns IR and its weights into an artifact, or shows the code that one would hold.
#include "tool.h"

#include "api/training.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  const char *input, *output;
  const char *weights; // NULL if the IR comes from standard input and none are named.
  const char *format;  // NULL for an artifact.
  ampc_options *options;
  bool wants_help;
} Request;

static void print_help(void) {
  puts("usage: ampc compile FILE [OPTION...] [-o FILE]\n\n"
       "Compiles the IR in FILE (- for standard input) and its weights into one artifact.\n"
       "Weights are frozen, or trained. Without --cpu the artifact runs on any x86-64-v3\n"
       "machine and uses AVX-512 where it finds it. With --target cuda it holds a cubin for\n"
       "each --arch and PTX for later GPUs; building it needs no GPU.\n\nOptions:");
  print_help_row("-o", " FILE", "Default: the input's name with .ampc");
  print_help_row("--weights", " FILE", "Default: the input's name with .safetensors");
  print_help_row("--emit", " FORMAT",
                 "Print the code instead: mlir, kernels, plan, llvm, asm, cuda or ptx");
  print_option_help();
}

static ExitStatus choose_default_files(Pool *pool, Arguments *arguments, Request *request) {
  bool reads_stdin = strcmp(request->input, "-") == 0;
  request->weights = weights_path(pool, request->input, request->weights);
  if (!request->output)
    request->output =
        request->format || reads_stdin ? "-" : with_suffix(pool, request->input, ".ampc");
  if (!request->format && strcmp(request->output, "-") == 0)
    return usage_error(arguments, "error: an artifact needs a file; name one with -o");
  return EXIT_OK;
}

static ExitStatus read_request(Pool *pool, Arguments *arguments, Request *request) {
  while (has_next(arguments)) {
    if (take_help(arguments)) {
      request->wants_help = true;
      return EXIT_OK;
    }
    if (take_flag(arguments, "--freeze=false"))
      return usage_error(arguments, "error: an artifact's weights are always frozen");
    if (take_value(arguments, "-o", &request->output) ||
        take_value(arguments, "--weights", &request->weights) ||
        take_value(arguments, "--emit", &request->format) ||
        take_option(arguments, request->options))
      continue;
    const char *word = take_operand(arguments);
    if (word && request->input)
      return usage_error(arguments,
                         "error: two input files, '%s' and '%s'; weights go after --weights",
                         request->input, word);
    request->input = word;
  }
  if (arguments->status != EXIT_OK)
    return arguments->status;
  if (!request->input)
    return usage_error(arguments, "error: no input file; - is standard input");
  if (request->format && !is_listed(ampc_format_name, request->format))
    return usage_error(arguments, "error: there is no format '%s'", request->format);
  return choose_default_files(pool, arguments, request);
}

static ExitStatus emit(const Request *request, ampc_module *module) {
  ExitStatus status = report(ampc_training_ignore_gradients(module));
  // The other formats run the pipeline themselves.
  if (strncmp(request->format, "mlir", strlen("mlir")) == 0)
    for (size_t i = 0; ampc_pass_name(i) && status == EXIT_OK; i++)
      status = report(ampc_module_run_pass(module, ampc_pass_name(i)));
  const char *text = "";
  if (status == EXIT_OK)
    status = report(ampc_module_emit(module, request->format, &text));
  return status == EXIT_OK ? write_file(request->output, text, strlen(text)) : status;
}

static ExitStatus write_artifact(Pool *pool, const Request *request, ampc_module *module) {
  ExitStatus status = read_weights(pool, request->input, request->weights, module);
  return status == EXIT_OK ? report(ampc_module_write_artifact(module, request->output)) : status;
}

static ExitStatus carry_out(Pool *pool, const Request *request) {
  ampc_module *module = NULL;
  ExitStatus status = protect_input(request->input, request->output);
  if (status == EXIT_OK && request->weights)
    status = protect_input(request->weights, request->output);
  if (status == EXIT_OK)
    status = report(ampc_options_set(request->options, "freeze", "true"));
  if (status == EXIT_OK)
    status = read_module(request->input, request->options, &module);
  if (status == EXIT_OK)
    status = request->format ? emit(request, module) : write_artifact(pool, request, module);
  ampc_module_free(module);
  return status;
}

ExitStatus run_compile(Pool *pool, Arguments *arguments) {
  Request request = {0};
  ExitStatus status = report(ampc_options_create(&request.options));
  if (status == EXIT_OK)
    status = read_request(pool, arguments, &request);
  if (status == EXIT_OK && request.wants_help)
    print_help();
  else if (status == EXIT_OK)
    status = carry_out(pool, &request);
  ampc_options_free(request.options);
  return status;
}
