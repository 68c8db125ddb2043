// Messages, in which a name from a file or the command line stays plain text.
#include "tool.h"

#include "report/printable.h"
#include "runtime/error.h"

#include <stdio.h>
#include <string.h>

const char *printable(Pool *pool, const char *text) {
  return spell_bytes(pool_allocate(pool, strlen(text) + 1, MAX_SPELLING), text, false);
}

__attribute__((format(printf, 3, 0))) static void
print_message(const char *place, const char *kind, const char *format, va_list values) {
  Pool pool = {0};
  fprintf(stderr, "%s: %s: %s\n", printable(&pool, place), kind,
          printable(&pool, pool_format_list(&pool, format, values)));
  pool_clear(&pool);
}

ExitStatus report_error(const char *place, const char *format, ...) {
  va_list values;
  va_start(values, format);
  print_message(place, "error", format, values);
  va_end(values);
  return EXIT_BAD_INPUT;
}

void report_note(const char *place, const char *format, ...) {
  va_list values;
  va_start(values, format);
  print_message(place, "note", format, values);
  va_end(values);
}

ExitStatus report(ampc_status status) {
  if (status == AMPC_OK)
    return EXIT_OK;
  fprintf(stderr, "%s\n", ampc_last_error());
  return EXIT_BAD_INPUT;
}

ExitStatus report_at(const char *place, ampc_status status) {
  return status == AMPC_OK ? EXIT_OK : report_error(place, "%s", failure_cause(ampc_last_error()));
}
