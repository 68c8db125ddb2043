// Reads flags, and the options of a compilation among them.
#include "tool.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *flag, *name;
  const char *values; // NULL for a boolean.
  const char *summary;
} OptionFlag;

static const OptionFlag option_flags[] = {
    {"--dtype", "dtype", "TYPE", "An autocast region round the program: bf16, f16 or f32"},
    {"--policy", "policy", "NAME|FILE",
     "cpu, cuda, true, downcast or a policy file; default: the target's"},
    {"--keep-f32", "keep_f32", "PATTERN", "An op, a module glob or FILE:LINE[-LINE]; repeatable"},
    {"--force-low", "force_low", "PATTERN", "The same for ops to run in the 16-bit type"},
    {"--ignore-regions", "ignore_regions", "PATTERN",
     "The same for ops to take out of disabled regions"},
    {"--matmul-precision", "matmul_precision", "LEVEL", "highest (default), high or medium"},
    {"--target", "target", "NAME", "cpu (default) or cuda"},
    {"--arch", "arch", "NAME", "sm_75 to sm_121; repeatable; default: sm_80 and sm_90"},
    {"--cpu", "cpu", "NAME", "host, x86-64-v3, x86-64-v4 or x86-64-v4-bf16"},
    {"--freeze", "freeze", NULL, "Treat weights as constants"},
    {"--exact-rounding", "exact_rounding", NULL, "Round after every op"},
    {"--fallback", "fallback", NULL, "Allow ops that call the host (the default)"},
    {"--cuda-graphs", "cuda_graphs", NULL, "Replay repeated calls as CUDA graphs (the default)"},
    {"--train", "train", NULL, "Make a function that returns a loss into a training step"},
    {"--optimizer", "optimizer", "NAME", "sgd or adamw (default)"},
    {0},
};

ExitStatus usage_error(Arguments *arguments, const char *format, ...) {
  va_list values;
  va_start(values, format);
  fprintf(stderr, "%s: ", arguments->command);
  vfprintf(stderr, format, values);
  fprintf(stderr, "\nTry '%s --help'.\n", arguments->command);
  va_end(values);
  return arguments->status = EXIT_BAD_USAGE;
}

bool take_flag(Arguments *arguments, const char *flag) {
  if (!*arguments->next || strcmp(*arguments->next, flag) != 0)
    return false;
  arguments->next++;
  return true;
}

bool take_help(Arguments *arguments) {
  return take_flag(arguments, "--help") || take_flag(arguments, "-h");
}

bool take_value(Arguments *arguments, const char *flag, const char **out_value) {
  const char *word = *arguments->next;
  size_t length = strlen(flag);
  if (!word || strncmp(word, flag, length) != 0 || (word[length] && word[length] != '='))
    return false;
  arguments->next++;
  if (word[length])
    *out_value = word + length + 1;
  else
    *out_value = *arguments->next ? *arguments->next++ : "";
  if (!**out_value)
    usage_error(arguments, "error: %s needs a value", flag);
  return true;
}

bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *out_value) {
  char *end;
  errno = 0;
  *out_value = strtoll(text, &end, 10);
  return end != text && !*end && !errno && *out_value >= min && *out_value <= max;
}

bool take_count(Arguments *arguments, const char *flag, int max, int *out_count) {
  const char *text;
  int64_t count;
  if (!take_value(arguments, flag, &text))
    return false;
  if (parse_integer(text, 1, max, &count))
    *out_count = (int)count;
  else if (*text)
    usage_error(arguments, "error: %s cannot be '%s'; expected a whole number from 1 to %d", flag,
                text, max);
  return true;
}

bool take_option(Arguments *arguments, ampc_options *options) {
  for (const OptionFlag *option = option_flags; option->flag; option++) {
    const char *value = "true";
    bool is_bare_boolean = !option->values && take_flag(arguments, option->flag);
    if (!is_bare_boolean && !take_value(arguments, option->flag, &value))
      continue;
    ampc_status status = *value ? ampc_options_set(options, option->name, value) : AMPC_OK;
    if (status == AMPC_OK)
      return true;
    if (strncmp(ampc_last_error(), "error:", strlen("error:")) == 0)
      usage_error(arguments, "%s", ampc_last_error());
    else // It names a place in a policy file.
      arguments->status = report(status);
    return true;
  }
  return false;
}

bool is_option_flag(const char *flag) {
  for (const OptionFlag *option = option_flags; option->flag; option++)
    if (strcmp(flag, option->flag) == 0)
      return true;
  return false;
}

const char *take_operand(Arguments *arguments) {
  const char *word = *arguments->next++;
  if (word[0] != '-' || !word[1])
    return word;
  usage_error(arguments, "error: there is no option '%s'", word);
  return NULL;
}

bool has_next(const Arguments *arguments) {
  return *arguments->next && arguments->status == EXIT_OK;
}

size_t count_words(const Arguments *arguments) {
  size_t count = 0;
  while (arguments->next[count])
    count++;
  return count;
}

bool is_listed(const char *(*name_at)(size_t index), const char *name) {
  for (size_t i = 0; name_at(i); i++)
    if (strcmp(name, name_at(i)) == 0)
      return true;
  return false;
}

void print_help_row(const char *prefix, const char *name, const char *summary) {
  enum { SUMMARY_COLUMN = 29 };
  int width = printf("  %s%s", prefix, name);
  printf("%*s%s\n", width < SUMMARY_COLUMN ? SUMMARY_COLUMN - width : 1, "", summary);
}

void print_option_help(void) {
  for (const OptionFlag *option = option_flags; option->flag; option++) {
    char values[32] = "[=false]";
    if (option->values)
      snprintf(values, sizeof values, " %s", option->values);
    print_help_row(option->flag, values, option->summary);
  }
}
