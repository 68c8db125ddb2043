// ampc diagnose: finds where mixed precision fails on some inputs, and what cures it.
#include "analysis.h"

#include <float.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct {
  Inquiry inquiry;
  const char **sources;
  size_t source_count;
  const char *replay; // NULL unless --replay names a step.
  ampc_diagnose_options options;
} Request;

static void print_help(void) {
  puts("usage: ampc diagnose MODEL.mlir [INPUT...] [OPTION...]\n\n"
       "Runs the model in mixed precision and in float32, with its backward if it returns a\n"
       "loss. Names the op where a fault begins, and finds what cures it.\n");
  print_input_help();
  puts("\nOptions:");
  print_help_row("--replay", " FILE", "A step from 'ampc train --keep-failure', instead of inputs");
  print_help_row("--weights", " FILE", "Default: the model's name with .safetensors");
  print_help_row("--tolerance", " X", "The relative error that is a fault; default: 0.1");
  print_help_row("--loss-scale", " X", "Default: 1, or that of the replayed step");
  print_help_row("--max-trials", " N", "Compilations in search of a cure; default: 64");
  print_help_row("-o", " FILE", "Write the report there");
  print_inquiry_help();
}

static bool take_positive(Arguments *arguments, const char *flag, double limit, double *out_value) {
  const char *text;
  if (!take_value(arguments, flag, &text))
    return false;
  char *end;
  *out_value = strtod(text, &end);
  if (*text && (*end || !(*out_value >= FLT_MIN && *out_value < limit)))
    usage_error(arguments, "error: %s cannot be '%s'; expected a number between 0 and %g", flag,
                text, limit);
  return true;
}

static ExitStatus read_request(Arguments *arguments, Request *request) {
  Inquiry *inquiry = &request->inquiry;
  while (has_next(arguments) && !inquiry->wants_help) {
    if (take_inquiry_flag(arguments, inquiry) ||
        take_value(arguments, "--weights", &inquiry->weights) ||
        take_value(arguments, "--replay", &request->replay) ||
        take_positive(arguments, "--tolerance", 1, &request->options.tolerance) ||
        take_positive(arguments, "--loss-scale", FLT_MAX, &request->options.loss_scale) ||
        take_count(arguments, "--max-trials", INT_MAX, &request->options.max_trials))
      continue;
    *(inquiry->input ? &request->sources[request->source_count++] : &inquiry->input) =
        take_operand(arguments);
  }
  if (arguments->status != EXIT_OK || inquiry->wants_help)
    return arguments->status;
  if (!inquiry->input)
    return usage_error(arguments, "error: no input file");
  if (request->replay && (request->source_count || inquiry->weights))
    return usage_error(arguments, "error: a replayed step has its own inputs and weights");
  request->options.needs_loss = request->options.loss_scale != 0 || request->replay;
  if (request->replay)
    inquiry->weights = request->replay;
  return EXIT_OK;
}

// Its weights have been read. docs/diagnose.md describes the file.
static ExitStatus read_step(Pool *pool, Request *request) {
  Arrays arrays;
  if (read_arrays(pool, request->replay, &arrays) != EXIT_OK)
    return EXIT_BAD_INPUT;
  const Array *version = find_array(arrays, "train.failure.version");
  const Array *scale = find_array(arrays, "train.failure.scale");
  if (!version || version->count != 1 || !scale || scale->count != 1 || !is_float(scale->type))
    return report_error(request->replay, "it is not a step from 'ampc train --keep-failure'");
  if (element_bits(version, 0) != 1)
    return report_error(request->replay, "it is from a newer ampc");
  if (request->options.loss_scale == 0)
    request->options.loss_scale = real_from_bits(scale->type, element_bits(scale, 0));
  request->sources = NEW_ARRAY(pool, const char *, arrays.count);
  for (size_t i = 0; i < arrays.count && ampc_module_input(request->inquiry.module, i); i++)
    request->sources[request->source_count++] = pool_format(
        pool, "%s=%s", ampc_module_input(request->inquiry.module, i)->name, request->replay);
  return EXIT_OK;
}

static ExitStatus diagnose(Pool *pool, Request *request) {
  Inquiry *inquiry = &request->inquiry;
  Model model;
  ExitStatus status = read_inquiry(pool, inquiry);
  if (status == EXIT_OK && request->replay)
    status = read_step(pool, request);
  if (status == EXIT_OK)
    status = read_inquiry_inputs(pool, inquiry, request->sources, request->source_count, &model);
  if (status == EXIT_OK)
    status = report(ampc_diagnose(inquiry->module, model.inputs, model.input_count,
                                  &request->options, &inquiry->report));
  return status == EXIT_OK ? write_report(inquiry, inquiry->output) : status;
}

ExitStatus run_diagnose(Pool *pool, Arguments *arguments) {
  Request request = {.sources = NEW_ARRAY(pool, const char *, count_words(arguments)),
                     .options = AMPC_DIAGNOSE_OPTIONS_INIT};
  ExitStatus status = begin_inquiry(&request.inquiry);
  if (status == EXIT_OK)
    status = read_request(arguments, &request);
  if (status == EXIT_OK && request.inquiry.wants_help)
    print_help();
  else if (status == EXIT_OK)
    status = diagnose(pool, &request);
  end_inquiry(&request.inquiry);
  return status;
}
