// The ampc command: finds the subcommand and runs it.
#include "tool.h"

#include <stdio.h>

typedef struct {
  const char *name, *summary;
  ExitStatus (*run)(Pool *pool, Arguments *arguments);
} Subcommand;

static const Subcommand subcommands[] = {
    {"compile", "Compile IR and its weights into an artifact", run_compile},
    {"run", "Run an artifact on .npy or safetensors files", run_run},
    {"train", "Train an artifact on a data set", run_train},
    {"bench", "Measure an artifact's latency and the time of each kernel", run_bench},
    {"explain", "Say which type each op has and why, and what the casts cost", run_explain},
    {"tune", "Find the fastest types within an error budget", run_tune},
    {"diagnose", "Find where mixed precision fails on some inputs, and a cure", run_diagnose},
    {"opt", "Run passes on IR and print the result", run_opt},
    {0},
};

static void print_help(void) {
  puts("usage: ampc COMMAND [ARGUMENT...]\n"
       "       ampc --version\n\n"
       "A compiler for automatic mixed precision.\n\nCommands:");
  for (const Subcommand *subcommand = subcommands; subcommand->name; subcommand++)
    print_help_row("", subcommand->name, subcommand->summary);
  puts("\n'ampc COMMAND --help' describes one. The exit status is 1 for bad input\n"
       "and 2 for bad usage.");
}

static ExitStatus run_subcommand(const Subcommand *subcommand, char **words) {
  end_between_writes();
  Pool pool = {0};
  Arguments arguments = {pool_format(&pool, "ampc %s", subcommand->name), words, EXIT_OK};
  ExitStatus status = subcommand->run(&pool, &arguments);
  pool_clear(&pool);
  return status == EXIT_OK ? flush_output() : status;
}

int main(int argc, char **argv) {
  Arguments arguments = {"ampc", argv + (argc > 0), EXIT_OK};
  if (take_help(&arguments)) {
    print_help();
    return (int)flush_output();
  }
  if (take_flag(&arguments, "--version")) {
    puts("ampc " AMPC_VERSION);
    return (int)flush_output();
  }
  for (const Subcommand *subcommand = subcommands; subcommand->name; subcommand++)
    if (take_flag(&arguments, subcommand->name))
      return (int)run_subcommand(subcommand, arguments.next);
  if (!*arguments.next)
    return (int)usage_error(&arguments, "error: no command");
  return (int)usage_error(&arguments, "error: there is no command '%s'", *arguments.next);
}
