// --verify-diagnostics, in mlir-opt's syntax: `// expected-error @+1 {{part of the message}}`.
#include "opt.h"

#include "runtime/error.h"

#include <ctype.h>
#include <regex.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ELSEWHERE = 0 }; // As a line: in another file, or in none.

typedef struct Expectation {
  struct Expectation *next;
  const char *place; // Of the comment.
  const char *kind, *text;
  bool is_pattern;
  bool is_for_next_line; // The next that has no expectation, which is yet to be read.
  long long line;
} Expectation;

static bool skip(const char **at, const char *word) {
  bool matches = strncmp(*at, word, strlen(word)) == 0;
  *at += matches ? strlen(word) : 0;
  return matches;
}

// ---- Reading the comments ----

// Returns what follows "expected-error" and its like in the line's comment, or NULL.
static const char *find_kind(const char *line, const char **out_kind) {
  static const char *const kinds[] = {"error", "warning", "note", "remark"};
  for (const char *at = strstr(line, "//"); at && (at = strstr(at, "expected-"));) {
    skip(&at, "expected-");
    for (size_t i = 0; i < sizeof kinds / sizeof *kinds; i++)
      if (skip(&at, kinds[i])) {
        *out_kind = kinds[i];
        return at;
      }
  }
  return NULL;
}

// `line` is the comment's own at first. `above` is the last line that had no expectation.
static bool read_expectation(Pool *pool, const char *at, long long above, Expectation *e) {
  e->is_pattern = skip(&at, "-re");
  at += strspn(at, " \t");
  if (skip(&at, "@below")) {
    e->is_for_next_line = true;
  } else if (skip(&at, "@above")) {
    e->line = above;
  } else if (skip(&at, "@unknown")) {
    e->line = ELSEWHERE;
  } else if (at[0] == '@' && (at[1] == '+' || at[1] == '-') && isdigit((unsigned char)at[2])) {
    char *end;
    long long offset = strtoll(at + 1, &end, 10);
    if (offset <= -e->line || offset > INT32_MAX)
      return false;
    e->line += offset;
    at = end;
  }
  at += strspn(at, " \t");
  size_t length = strlen(at);
  while (length && isspace((unsigned char)at[length - 1]))
    length--;
  if (length < strlen("{{}}") || strncmp(at + length - 2, "}}", 2) != 0 || !skip(&at, "{{"))
    return false;
  e->text = pool_format(pool, "%.*s", (int)(length - strlen("{{}}")), at);
  return true;
}

static ExitStatus read_expectations(Pool *pool, Case part, Expectation **out_first) {
  Expectation **end = out_first, **waiting = out_first;
  long long number = (long long)part.first_line, above = ELSEWHERE;
  for (Bytes line; take_line(&part.text, &line); number++) {
    const char *kind = NULL;
    const char *rest = find_kind(pool_format(pool, "%.*s", (int)line.size, line.data), &kind);
    if (!rest) {
      for (above = number; *waiting; waiting = &(*waiting)->next)
        (*waiting)->line = (*waiting)->is_for_next_line ? number : (*waiting)->line;
      continue;
    }
    Expectation *e = NEW_ARRAY(pool, Expectation, 1);
    *e = (Expectation){
        .place = pool_format(pool, "%s:%lld", part.file, number), .kind = kind, .line = number};
    if (!read_expectation(pool, rest, above, e))
      return report_error(e->place, "cannot read this expectation; write it as in "
                                    "'expected-error @+1 {{part of the message}}'");
    *end = e;
    end = &e->next;
  }
  return EXIT_OK;
}

// ---- Matching ----

// Only what is between {{ and }} is a regular expression.
static const char *as_regex(Pool *pool, const char *text) {
  char *regex = pool_allocate(pool, strlen(text) + 1, 2), *end = regex;
  for (bool is_inside = false; *text;) {
    if (strncmp(text, "}}}", 3) != 0 && skip(&text, is_inside ? "}}" : "{{")) {
      *end++ = is_inside ? ')' : '(';
      is_inside = !is_inside;
      continue;
    }
    if (!is_inside && strchr("\\^$.|?*+()[{", *text))
      *end++ = '\\';
    *end++ = *text++;
  }
  return regex;
}

static bool has_text(Pool *pool, const Expectation *e, const char *message) {
  if (!e->is_pattern)
    return strstr(message, e->text);
  regex_t regex;
  if (regcomp(&regex, as_regex(pool, e->text), REG_EXTENDED | REG_NOSUB) != 0) {
    report_note(e->place, "this is no valid regular expression");
    return false;
  }
  bool matches = regexec(&regex, message, 0, NULL, 0) == 0;
  regfree(&regex);
  return matches;
}

static long long line_of(const char *error, const char *file) {
  return skip(&error, file) && skip(&error, ":") ? strtoll(error, NULL, 10) : ELSEWHERE;
}

static ExitStatus match(Pool *pool, const Expectation *e, const char *file, const char *error) {
  ExitStatus status = EXIT_OK;
  for (; e; e = e->next) {
    if (error && strcmp(e->kind, "error") == 0 && e->line == line_of(error, file) &&
        has_text(pool, e, failure_cause(error)))
      error = NULL;
    else
      status = report_error(e->place, "the expected %s \"%s\" was not produced", e->kind, e->text);
  }
  if (!error)
    return status;
  const char *cause = failure_cause(error);
  fprintf(stderr, "%.*sunexpected error: %s\n", (int)(cause - error), error, cause);
  return EXIT_BAD_INPUT;
}

ExitStatus verify_diagnostics(Case part, const char *error) {
  Pool pool = {0};
  Expectation *expectations = NULL;
  ExitStatus status = read_expectations(&pool, part, &expectations);
  if (status == EXIT_OK)
    status = match(&pool, expectations, part.file, error);
  pool_clear(&pool);
  return status;
}
