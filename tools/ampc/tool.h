// What the subcommands share. The tool uses the public API and runtime/transfer.h.
#ifndef AMPC_TOOL_H
#define AMPC_TOOL_H

#include "ampc/compiler.h"
#include "arrays.h"

#include <stdbool.h>

typedef enum { EXIT_OK = 0, EXIT_BAD_INPUT = 1, EXIT_BAD_USAGE = 2 } ExitStatus;

// The words of the command line that are still to be read.
typedef struct {
  const char *command; // As in "ampc opt".
  char **next;         // Ends with NULL.
  ExitStatus status;   // Of the words read so far.
} Arguments;

// ---- Subcommands ----

ExitStatus run_opt(Pool *pool, Arguments *arguments);
ExitStatus run_compile(Pool *pool, Arguments *arguments);
ExitStatus run_run(Pool *pool, Arguments *arguments);
ExitStatus run_train(Pool *pool, Arguments *arguments);
ExitStatus run_diagnose(Pool *pool, Arguments *arguments);
ExitStatus run_bench(Pool *pool, Arguments *arguments);
ExitStatus run_explain(Pool *pool, Arguments *arguments);
ExitStatus run_tune(Pool *pool, Arguments *arguments);

// ---- arguments.c ----

// Prints the message and where to find help, and sets `arguments->status`.
ExitStatus usage_error(Arguments *arguments, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// Takes the next word if it is `flag`.
bool take_flag(Arguments *arguments, const char *flag);
bool take_help(Arguments *arguments);

// Takes `flag value` or `flag=value`. Here and below, a missing or bad value is reported and sets
// `arguments->status`.
bool take_value(Arguments *arguments, const char *flag, const char **out_value);
bool take_count(Arguments *arguments, const char *flag, int max, int *out_count); // From 1 up.

// Takes one of the options of docs/options.md and sets it.
bool take_option(Arguments *arguments, ampc_options *options);
bool is_option_flag(const char *flag);

// Takes a word that no flag claimed. NULL if it looks like one.
const char *take_operand(Arguments *arguments);

// Whether a word is left, and none was wrong.
bool has_next(const Arguments *arguments);
size_t count_words(const Arguments *arguments);

bool parse_integer(const char *text, int64_t min, int64_t max, int64_t *out_value);
bool is_listed(const char *(*name_at)(size_t index), const char *name);
void print_option_help(void);
void print_help_row(const char *prefix, const char *name, const char *summary);

// ---- measure.c ----

double seconds_now(void); // On a clock that never goes back.

// ---- messages.c. These print to standard error. ----

// "place: error: cause", and the same for a note.
ExitStatus report_error(const char *place, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
void report_note(const char *place, const char *format, ...) __attribute__((format(printf, 2, 3)));

// Print the library's message if `status` is a failure: as it is, or blaming `place`.
ExitStatus report(ampc_status status);
ExitStatus report_at(const char *place, ampc_status status);

// Valid UTF-8 with no control characters: other bytes are spelled as in "\x1b".
const char *printable(Pool *pool, const char *text);

// ---- signals.c ----

// Has a hang-up, Ctrl-C or SIGTERM end the process only when it has no temporary file.
void end_between_writes(void);

void handle_signal(int number, void (*handler)(int number)); // One that is ignored stays so.
void end_by_signal(int number);

// ---- progress_bar.c ----

bool errors_go_to_terminal(void); // One that can redraw a line.
void draw_progress_bar(Pool *pool, const char *count, double done, const char *text);

// ---- files.c. Each of these reports its own failure, and takes "-" for a standard stream. ----

const char *input_name(const char *path);                                  // For messages.
const char *with_suffix(Pool *pool, const char *path, const char *suffix); // In place of its own.
ExitStatus read_text(Pool *pool, const char *path, Bytes *out_text);
ExitStatus read_module(const char *path, const ampc_options *options, ampc_module **out_module);

// A regular file is mapped, so its data is read only when it is used.
ExitStatus read_arrays(Pool *pool, const char *path, Arrays *out_arrays);

// The weights of the IR in `input`: `given`, or else the file beside it. NULL if there is neither.
const char *weights_path(Pool *pool, const char *input, const char *given);
ExitStatus read_weights(Pool *pool, const char *input, const char *path, ampc_module *module);

// Fails if both name one regular file, however they spell it.
ExitStatus protect_input(const char *input, const char *output);

// A reader of `path` sees either the old contents or all of the new.
ExitStatus write_file(const char *path, const void *bytes, size_t size);
ExitStatus flush_output(void); // Standard output.

#endif
