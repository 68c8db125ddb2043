// Cuts a file into cases, for --split-input-file.
#include "opt.h"

#include <ctype.h>
#include <string.h>

bool take_line(Bytes *rest, Bytes *out_line) {
  if (!rest->size)
    return false;
  const unsigned char *end = memchr(rest->data, '\n', rest->size);
  *out_line = (Bytes){rest->data, end ? (size_t)(end - rest->data) : rest->size};
  size_t taken = out_line->size + (end != NULL);
  *rest = (Bytes){rest->data + taken, rest->size - taken};
  return true;
}

static Bytes trimmed(Bytes line) {
  while (line.size && isspace(line.data[0]))
    line = (Bytes){line.data + 1, line.size - 1};
  while (line.size && isspace(line.data[line.size - 1]))
    line.size--;
  return line;
}

static bool starts_with(Bytes line, const char *prefix) {
  return line.size >= strlen(prefix) && memcmp(line.data, prefix, strlen(prefix)) == 0;
}

bool take_case(Case *rest, Case *out_case) {
  bool has_content = false;
  while (!has_content && rest->text.size) {
    *out_case = (Case){rest->file, {rest->text.data, 0}, rest->first_line};
    for (Bytes line; take_line(&rest->text, &line);) {
      rest->first_line++;
      line = trimmed(line);
      if (line.size == strlen(CASE_SEPARATOR) && starts_with(line, CASE_SEPARATOR))
        break;
      // An expectation must not be passed over in silence, so it counts as more than a comment.
      has_content |= (line.size && !starts_with(line, "//")) || starts_with(line, "// expected-");
      out_case->text.size = (size_t)(rest->text.data - out_case->text.data);
    }
  }
  return has_content;
}

ampc_status parse_case(Case part, const ampc_options *options, ampc_module **out_module) {
  Pool pool = {0};
  size_t blank_lines = part.first_line - 1;
  char *text = pool_allocate(&pool, blank_lines + part.text.size + 1, 1);
  memset(text, '\n', blank_lines);
  if (part.text.size)
    memcpy(text + blank_lines, part.text.data, part.text.size);
  ampc_status status =
      ampc_module_parse(part.file, text, blank_lines + part.text.size, options, out_module);
  pool_clear(&pool);
  return status;
}
