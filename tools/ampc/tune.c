// ampc tune: finds the fastest types within an error budget, and writes them as a policy file.
#include "analysis.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

typedef struct {
  Inquiry inquiry;
  ampc_tune_options options;
  bool wants_lowest, is_quiet;
  const char **sources; // Each is FILE or NAME=FILE.
  size_t source_count;
  size_t *starts; // The first source of each batch, and then source_count.
  size_t batch_count;
} Request;

static void print_help(void) {
  puts("usage: ampc tune FILE INPUT... [--batch INPUT...]... [OPTION...]\n\n"
       "Finds the fastest types for the IR in FILE (- for standard input) whose error against\n"
       "float32 is within a budget, and says which of its disabled regions are needed. It runs\n"
       "the model on this CPU. As in 'ampc compile', weights are frozen, unless --freeze=false.\n");
  print_input_help();
  print_help_row("--batch", "", "Starts the next batch; files that each hold one need none");
  puts("\nOptions:");
  print_help_row("-o", " FILE", "Write the policy file there, for --policy");
  print_help_row("--tolerance", " ERROR", "The greatest relative error (default: 0.01)");
  print_help_row("--gradients", "", "The IR returns a loss, and its gradients count too");
  print_help_row("--lowest", "", "Write the lowest types within the budget, even if slower here");
  print_help_row("--weights", " FILE", "Default: the input's name with .safetensors");
  print_help_row("--quiet", "", "Show no progress");
  print_inquiry_help();
}

// ---- The command line ----

static bool take_tolerance(Arguments *arguments, double *out_tolerance) {
  const char *text = NULL;
  if (!take_value(arguments, "--tolerance", &text))
    return false;
  char *end = NULL;
  double value = text ? strtod(text, &end) : 0;
  if (text && (end == text || *end || !isfinite(value) || value < 0))
    usage_error(arguments, "error: --tolerance needs a number from 0 up, such as 1e-3, not '%s'",
                text);
  *out_tolerance = value;
  return true;
}

static bool take_switch(Arguments *arguments, const char *flag, bool *out_is_given) {
  bool is_given = take_flag(arguments, flag);
  *out_is_given |= is_given;
  return is_given;
}

static void take_word(Arguments *arguments, Request *request) {
  Inquiry *inquiry = &request->inquiry;
  if (take_flag(arguments, "--batch")) {
    if (request->source_count > request->starts[request->batch_count - 1])
      request->starts[request->batch_count++] = request->source_count;
  } else if (!take_tolerance(arguments, &request->options.tolerance) &&
             !take_switch(arguments, "--gradients", &request->options.gradients) &&
             !take_switch(arguments, "--lowest", &request->wants_lowest) &&
             !take_switch(arguments, "--quiet", &request->is_quiet) &&
             !take_value(arguments, "--weights", &inquiry->weights) &&
             !take_inquiry_flag(arguments, inquiry)) {
    const char *word = take_operand(arguments);
    *(inquiry->input ? &request->sources[request->source_count++] : &inquiry->input) = word;
  }
}

static ExitStatus read_request(Pool *pool, Arguments *arguments, Request *request) {
  const Inquiry *inquiry = &request->inquiry;
  request->sources = NEW_ARRAY(pool, const char *, count_words(arguments));
  request->starts = NEW_ARRAY(pool, size_t, count_words(arguments) + 2);
  request->batch_count = 1;
  while (has_next(arguments) && !inquiry->wants_help)
    take_word(arguments, request);
  request->starts[request->batch_count] = request->source_count;
  if (arguments->status != EXIT_OK || inquiry->wants_help)
    return arguments->status;
  if (!inquiry->input)
    return usage_error(arguments, "error: no input file; - is standard input");
  if (request->wants_lowest && !inquiry->output)
    return usage_error(arguments, "error: --lowest chooses the policy that -o writes; give -o");
  return EXIT_OK;
}

// ---- Batches ----

// Only a regular file can be read now and again later.
static ExitStatus holds_every_input(Pool *pool, const ampc_module *module, const char *path,
                                    bool *out_holds) {
  struct stat file;
  Arrays arrays = {0};
  *out_holds = !ampc_module_input(module, 1);
  if (*out_holds || stat(path, &file) != 0 || !S_ISREG(file.st_mode))
    return EXIT_OK;
  ExitStatus status = read_arrays(pool, path, &arrays);
  *out_holds = true;
  for (size_t i = 0; ampc_module_input(module, i); i++)
    *out_holds &= find_array(arrays, ampc_module_input(module, i)->name) != NULL;
  return status;
}

static ExitStatus read_batches(Pool *pool, Request *request, DLTensor **out_inputs) {
  const Inquiry *inquiry = &request->inquiry;
  bool each_is_a_batch = false;
  ExitStatus status = EXIT_OK;
  if (request->batch_count == 1 && request->source_count > 1)
    status = holds_every_input(pool, inquiry->module, request->sources[0], &each_is_a_batch);
  for (size_t i = 1; each_is_a_batch && i <= request->source_count; i++)
    request->starts[request->batch_count = i] = i;
  for (size_t i = 0; i < request->batch_count && status == EXIT_OK; i++) {
    Model model;
    status = read_inquiry_inputs(pool, inquiry, request->sources + request->starts[i],
                                 request->starts[i + 1] - request->starts[i], &model);
    if (!i)
      *out_inputs = NEW_ARRAY(pool, DLTensor, request->batch_count * model.input_count);
    memcpy(*out_inputs + i * model.input_count, model.inputs, model.input_count * sizeof(DLTensor));
  }
  return status;
}

// ---- Progress: a bar on a terminal, and otherwise a line for each stage ----

typedef struct {
  bool is_on_terminal;
  const char *stage; // The last that was shown.
} Display;

static int show_progress(void *context, const char *stage, double done) {
  Display *display = context;
  Pool pool = {0};
  if (display->is_on_terminal)
    draw_progress_bar(&pool, pool_format(&pool, "%3.0f%%", 100 * done), done,
                      pool_format(&pool, "%-30s", stage));
  else if (done < 1 && (!display->stage || strcmp(stage, display->stage) != 0))
    fprintf(stderr, "ampc tune: %s\n", stage);
  display->stage = stage;
  pool_clear(&pool);
  return 0;
}

static ExitStatus tune(Request *request, const DLTensor *inputs) {
  Display display = {errors_go_to_terminal(), NULL};
  ampc_tune_options options = request->options;
  options.progress = request->is_quiet ? NULL : show_progress;
  options.context = &display;
  ampc_status status = ampc_tune(request->inquiry.module, inputs, request->batch_count, &options,
                                 &request->inquiry.report);
  if (display.is_on_terminal && display.stage)
    fputs("\r\033[K", stderr);
  return report(status);
}

static ExitStatus carry_out(Pool *pool, Request *request) {
  Inquiry *inquiry = &request->inquiry;
  DLTensor *inputs = NULL;
  ExitStatus status = read_inquiry(pool, inquiry);
  if (status == EXIT_OK)
    status = read_batches(pool, request, &inputs);
  if (status == EXIT_OK)
    status = tune(request, inputs);
  const char *policy = inquiry->output, *text = NULL;
  if (status == EXIT_OK && !(policy && strcmp(policy, "-") == 0))
    status = write_report(inquiry, NULL);
  if (status != EXIT_OK || !policy)
    return status;
  if (ampc_report_render(inquiry->report, "policy", &text) != AMPC_OK)
    return report_error(policy, "no assignment is within the budget, so it was not written");
  return write_rendering(inquiry, request->wants_lowest ? "lowest-policy" : "policy", policy);
}

ExitStatus run_tune(Pool *pool, Arguments *arguments) {
  Request request = {.options = AMPC_TUNE_OPTIONS_INIT};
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
