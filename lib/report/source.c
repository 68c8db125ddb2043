// Finds the lines of the user's source that a report quotes.
#include "report/report.h"

#include <ctype.h>
#include <fcntl.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum { MAX_SOURCE_BYTES = 16 << 20 };

typedef LIST(const char *) Lines;

static bool is_source_file(const char *path, struct stat *out_file) {
  const char *suffix = strrchr(path, '.');
  return suffix && (strcmp(suffix, ".py") == 0 || strcmp(suffix, ".mlir") == 0) &&
         stat(path, out_file) == 0 && S_ISREG(out_file->st_mode) &&
         out_file->st_size <= MAX_SOURCE_BYTES;
}

// Empty if it cannot be read.
static char *read_source(Context *cx, const char *path) {
  struct stat file;
  size_t size = is_source_file(path, &file) ? (size_t)file.st_size : 0;
  char *text = allocate(cx, size + 1, 1);
  int descriptor = size ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
  if (descriptor >= 0) {
    if (read(descriptor, text, size) < 0)
      *text = '\0';
    close(descriptor);
  }
  return text;
}

static Lines *split_lines(Context *cx, char *text) {
  static const char byte_order_mark[] = "\xef\xbb\xbf";
  if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
    text += strlen(byte_order_mark);
  Lines *lines = NEW(cx, Lines);
  while (text) {
    char *line = strsep(&text, "\n"), *end = line + strlen(line);
    while (end > line && isspace((unsigned char)end[-1]))
      *--end = '\0';
    PUSH(cx, *lines, line + strspn(line, " \t"));
  }
  return lines;
}

const char *source_line(Report *report, Location where) {
  if (!where.file)
    return NULL;
  void **slot = map_slot(report->cx, &report->source_files, where.file, strlen(where.file));
  if (!*slot)
    *slot = split_lines(report->cx, read_source(report->cx, where.file));
  const Lines *lines = *slot;
  bool exists = where.line >= 1 && where.line <= lines->count && *lines->items[where.line - 1];
  return exists ? lines->items[where.line - 1] : NULL;
}

bool is_same_line(Location a, Location b) {
  return a.line == b.line && (a.file && b.file ? strcmp(a.file, b.file) == 0 : a.file == b.file);
}

static const char *short_path(const char *path) {
  static const char *const installed[] = {"/site-packages/", "/dist-packages/"};
  for (int i = 0; i < COUNT_OF(installed); i++) {
    const char *found = strstr(path, installed[i]);
    if (found)
      return found + strlen(installed[i]);
  }
  char directory[PATH_MAX];
  size_t length = getcwd(directory, sizeof directory) ? strlen(directory) : 0;
  bool is_inside = length && strncmp(path, directory, length) == 0 && path[length] == '/';
  return is_inside ? path + length + 1 : path;
}

const char *place_text(Context *cx, Location where) {
  return where.file ? format_string(cx, "%s:%d", short_path(where.file), where.line)
                    : "an unknown line";
}
