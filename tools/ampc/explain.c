// ampc explain: says which type each op has and why, and what the casts cost.
#include "analysis.h"

#include <stdio.h>
#include <string.h>

typedef struct {
  Inquiry inquiry;
  const char *page; // NULL unless --html names it.
  ampc_explain_options options;
} Request;

static void print_help(void) {
  puts("usage: ampc explain FILE [OPTION...]\n\n"
       "Says which type each op of the IR in FILE (- for standard input) has and why, and what\n"
       "becomes of the casts. Warns of constants that do not fit the low type, and of casts that\n"
       "cost more than they save. Nothing is run. As in 'ampc compile', weights are frozen,\n"
       "unless --freeze=false.\n\nOptions:");
  print_help_row("-o", " FILE", "Write the report there");
  print_help_row("--html", " FILE", "Also write a page with the graph");
  print_help_row("--weights", " FILE", "Default: the input's name with .safetensors, if it exists");
  print_help_row("--dim", " NAME=N", "A dynamic size (default: 100); repeatable");
  print_help_row("--backward", "", "Include the casts and kernels of the backward");
  print_inquiry_help();
}

static void list_dims(Pool *pool, const Symbol *symbols, ampc_explain_options *options) {
  for (const Symbol *symbol = symbols; symbol; symbol = symbol->next)
    options->dim_count++;
  ampc_dim *dim = NEW_ARRAY(pool, ampc_dim, options->dim_count);
  for (options->dims = dim; symbols; symbols = symbols->next)
    *dim++ = (ampc_dim){symbols->name, symbols->value};
}

static ExitStatus read_request(Pool *pool, Arguments *arguments, Request *request) {
  Inquiry *inquiry = &request->inquiry;
  Symbol *symbols = NULL;
  while (has_next(arguments) && !inquiry->wants_help) {
    if (take_flag(arguments, "--backward")) {
      request->options.backward = true;
    } else if (!take_value(arguments, "--html", &request->page) &&
               !take_value(arguments, "--weights", &inquiry->weights) &&
               !take_dim(pool, arguments, &symbols) && !take_inquiry_flag(arguments, inquiry)) {
      const char *word = take_operand(arguments);
      if (word && inquiry->input)
        return usage_error(arguments, "error: two input files, '%s' and '%s'", inquiry->input,
                           word);
      inquiry->input = word;
    }
  }
  if (arguments->status != EXIT_OK || inquiry->wants_help)
    return arguments->status;
  if (!inquiry->input)
    return usage_error(arguments, "error: no input file; - is standard input");
  if (request->page && inquiry->output && strcmp(request->page, inquiry->output) == 0)
    return usage_error(arguments, "error: -o and --html both name '%s'", request->page);
  list_dims(pool, symbols, &request->options);
  return EXIT_OK;
}

static ExitStatus carry_out(Pool *pool, Request *request) {
  Inquiry *inquiry = &request->inquiry;
  const char *page = request->page;
  inquiry->needs_no_weights = true;
  ExitStatus status = page ? protect_inquiry(pool, inquiry, page) : EXIT_OK;
  if (status == EXIT_OK)
    status = read_inquiry(pool, inquiry);
  if (status == EXIT_OK)
    status = report(ampc_explain(inquiry->module, &request->options, &inquiry->report));
  if (status == EXIT_OK && page)
    status = write_rendering(inquiry, "html", page);
  bool page_has_stdout = page && strcmp(page, "-") == 0 && !inquiry->output;
  return status == EXIT_OK && !page_has_stdout ? write_report(inquiry, inquiry->output) : status;
}

ExitStatus run_explain(Pool *pool, Arguments *arguments) {
  Request request = {.options = AMPC_EXPLAIN_OPTIONS_INIT};
  ExitStatus status = begin_inquiry(&request.inquiry);
  if (status == EXIT_OK)
    status = report(ampc_options_set(request.inquiry.options, "freeze", "true"));
  if (status == EXIT_OK)
    status = read_request(pool, arguments, &request);
  if (status == EXIT_OK && request.inquiry.wants_help)
    print_help();
  else if (status == EXIT_OK)
    status = carry_out(pool, &request);
  end_inquiry(&request.inquiry);
  return status;
}
