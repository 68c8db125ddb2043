// ampc opt: reads IR, runs the passes in the order given, and prints the result.
#include "opt.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The words that no flag claims wait until every plugin is loaded, as they may name its passes.
typedef struct {
  const char **plugins, **others; // Each ends with NULL.
  PluginPass *plugin_passes;
} Words;

static const struct {
  const char *flag, *value, *summary;
} own_flags[] = {
    {"--load-pass", " FILE", "Load a shared library of passes; repeatable"},
    {"--print-after-all", "", "Print the IR after each pass, to standard error"},
    {"--time-passes", "", "Print the time of each pass, to standard error"},
    {"--split-input-file", "", "Take each part between " CASE_SEPARATOR " lines as a file"},
    {"--verify-diagnostics", "", "Compare errors with expected-error comments"},
    {"--check-numerics", "[=ERROR]", "Fail at the first pass that moves a result too far"},
    {"--dim", " NAME=N", "With it: a dynamic size; repeatable"},
    {"--input", " [NAME=]FILE", "With it: inputs instead of made-up ones; repeatable"},
    {"--weights", " FILE", "With it: weights; default: those beside the IR"},
    {0},
};

static bool is_taken(const char *flag) {
  for (size_t i = 0; own_flags[i].flag; i++)
    if (strcmp(flag, own_flags[i].flag) == 0)
      return true;
  return is_listed(ampc_pass_name, flag + 2) || is_option_flag(flag) ||
         strcmp(flag, "--emit") == 0 || strcmp(flag, "--help") == 0;
}

static void print_help(Pool *pool, const PluginPass *loaded) {
  puts("usage: ampc opt FILE [PASS...] [OPTION...] [-o FILE] [--emit FORMAT]\n\n"
       "Reads IR from FILE (- for standard input), runs the passes in the order given\n"
       "and prints the result, or writes it to the file after -o.\n\nPasses:");
  for (size_t i = 0; ampc_pass_name(i); i++)
    print_help_row("--", ampc_pass_name(i), ampc_pass_summary(i));
  for (; loaded; loaded = loaded->next)
    print_help_row("--", loaded->pass->name,
                   printable(pool, loaded->pass->summary ? loaded->pass->summary : loaded->path));
  puts("\nWorking on passes:");
  for (size_t i = 0; own_flags[i].flag; i++)
    print_help_row(own_flags[i].flag, own_flags[i].value, own_flags[i].summary);
  puts("\nOptions:");
  print_option_help();
  puts("\nFormats (default: mlir):");
  for (size_t i = 0; ampc_format_name(i); i++)
    print_help_row("", ampc_format_name(i), ampc_format_summary(i));
}

static bool take_switch(Arguments *arguments, const char *flag, bool *is_on) {
  bool is_next = take_flag(arguments, flag);
  *is_on |= is_next;
  return is_next;
}

static bool take_check_flag(Pool *pool, Arguments *arguments, OptRequest *request) {
  const char *text;
  if (take_switch(arguments, "--check-numerics", &request->checks_numerics) ||
      take_value(arguments, "--weights", &request->files.weights) ||
      take_dim(pool, arguments, &request->sizes))
    return true;
  if (take_value(arguments, "--input", &text)) {
    request->sources[request->source_count++] = text;
    return true;
  }
  if (!take_value(arguments, "--check-numerics", &text))
    return false;
  char *end;
  request->checks_numerics = true;
  request->tolerance = strtod(text, &end);
  if (*end || isnan(request->tolerance) || request->tolerance < 0)
    usage_error(arguments,
                "error: --check-numerics cannot be '%s'; expected a relative error, as "
                "in 1e-3",
                text);
  return true;
}

static ExitStatus read_flags(Pool *pool, Arguments *arguments, OptRequest *request, Words *words) {
  const char **plugin = words->plugins, **other = words->others;
  while (has_next(arguments)) {
    if (take_help(arguments))
      request->files.wants_help = true;
    else if (take_value(arguments, "--load-pass", plugin))
      plugin++;
    else if (!take_value(arguments, "-o", &request->files.output) &&
             !take_value(arguments, "--emit", &request->format) &&
             !take_switch(arguments, "--print-after-all", &request->prints_after_all) &&
             !take_switch(arguments, "--time-passes", &request->times_passes) &&
             !take_switch(arguments, "--split-input-file", &request->splits_input) &&
             !take_switch(arguments, "--verify-diagnostics", &request->verifies_diagnostics) &&
             !take_check_flag(pool, arguments, request) &&
             !take_option(arguments, request->files.options))
      *other++ = *arguments->next++;
  }
  return arguments->status;
}

// Only a plugin's pass takes an argument.
static bool find_step(Pool *pool, const Words *words, const char *word, Step *out_step) {
  if (strncmp(word, "--", 2) != 0)
    return false;
  word += 2;
  size_t length = strcspn(word, "=");
  const char *name = pool_format(pool, "%.*s", (int)length, word);
  const PluginPass *loaded = find_plugin_pass(words->plugin_passes, name);
  *out_step = (Step){name, word + length + (word[length] != 0), loaded ? loaded->pass : NULL};
  return loaded || is_listed(ampc_pass_name, word);
}

static ExitStatus read_others(Pool *pool, Arguments *arguments, const Words *words,
                              OptRequest *request) {
  const char **input = &request->files.input;
  for (const char **word = words->others; *word; word++) {
    if (find_step(pool, words, *word, &request->steps[request->step_count]))
      request->step_count++;
    else if ((*word)[0] == '-' && (*word)[1])
      return usage_error(arguments, "error: there is no pass or option '%s'", *word);
    else if (*input)
      return usage_error(arguments, "error: two input files, '%s' and '%s'", *input, *word);
    else
      *input = *word;
  }
  if (!*input)
    return usage_error(arguments, "error: no input file; - is standard input");
  if (!is_listed(ampc_format_name, request->format))
    return usage_error(arguments, "error: there is no format '%s'", request->format);
  if (request->checks_numerics && !request->step_count)
    return usage_error(arguments, "error: --check-numerics needs a pass to check");
  if (!request->checks_numerics &&
      (request->sizes || request->source_count || request->files.weights))
    return usage_error(arguments, "error: --dim, --input and --weights are for --check-numerics");
  if (request->sizes && request->source_count)
    return usage_error(arguments, "error: --dim is for made-up inputs; files have their own sizes");
  return EXIT_OK;
}

ExitStatus run_opt(Pool *pool, Arguments *arguments) {
  size_t room = count_words(arguments) + 1;
  Words words = {NEW_ARRAY(pool, const char *, room), NEW_ARRAY(pool, const char *, room), NULL};
  OptRequest request = {.format = "mlir",
                        .steps = NEW_ARRAY(pool, Step, room),
                        .tolerance = -1,
                        .sources = NEW_ARRAY(pool, const char *, room)};
  ExitStatus status = begin_inquiry(&request.files);
  request.files.output = "-";
  if (status == EXIT_OK)
    status = read_flags(pool, arguments, &request, &words);
  for (const char **path = words.plugins; *path && status == EXIT_OK; path++)
    status = load_plugin(pool, *path, is_taken, &words.plugin_passes);
  if (status == EXIT_OK && request.files.wants_help)
    print_help(pool, words.plugin_passes);
  else if (status == EXIT_OK)
    status = read_others(pool, arguments, &words, &request);
  if (status == EXIT_OK && !request.files.wants_help)
    status = carry_out_opt(pool, &request);
  end_inquiry(&request.files);
  return status;
}
