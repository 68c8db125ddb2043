// Reads and writes whole files.
#include "tool.h"

#include "artifact/file.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// A stream has no size to check first, and may be endless. The library refuses text of this size.
static const size_t max_text_bytes = (size_t)256 << 20;
static const size_t max_piped_array_bytes = (size_t)2 << 30;

static ExitStatus report_errno(const char *path, const char *verb) {
  return report_error(path, "cannot %s: %s", verb, strerror(errno));
}

static bool is_standard_stream(const char *path) { return strcmp(path, "-") == 0; }

const char *input_name(const char *path) { return is_standard_stream(path) ? "<stdin>" : path; }

const char *with_suffix(Pool *pool, const char *path, const char *suffix) {
  const char *slash = strrchr(path, '/'), *base = slash ? slash + 1 : path;
  const char *dot = strrchr(base, '.');
  size_t length = dot && dot != base ? (size_t)(dot - path) : strlen(path);
  return pool_format(pool, "%.*s%s", (int)length, path, suffix);
}

// Stops at `limit`, a power of two. False on failure, with errno set.
static bool read_stream(Pool *pool, FILE *stream, size_t limit, Bytes *out_bytes) {
  unsigned char *bytes = NULL;
  size_t size = 0;
  for (size_t capacity = 1 << 16;; capacity *= 2) {
    unsigned char *grown = realloc(bytes, capacity);
    if (!grown)
      break;
    bytes = grown;
    size += fread(bytes + size, 1, capacity - size, stream);
    if (ferror(stream))
      break;
    if (feof(stream) || capacity >= limit) {
      *out_bytes = (Bytes){pool_adopt(pool, bytes), size};
      return true;
    }
  }
  free(bytes);
  return false;
}

static ExitStatus read_file(Pool *pool, const char *path, size_t stream_limit, Bytes *out_bytes) {
  bool is_stdin = is_standard_stream(path);
  FILE *stream = is_stdin ? stdin : fopen(path, "rb");
  if (!stream)
    return report_errno(path, "read");
  struct stat file;
  bool is_mapped = !is_stdin && fstat(fileno(stream), &file) == 0 && S_ISREG(file.st_mode) &&
                   pool_map(pool, fileno(stream), (size_t)file.st_size, out_bytes);
  ExitStatus status = EXIT_OK;
  if (!is_mapped && !read_stream(pool, stream, stream_limit, out_bytes))
    status = report_errno(input_name(path), "read");
  else if (!is_mapped && out_bytes->size == stream_limit)
    status =
        report_error(input_name(path), "a stream must be smaller than %zu MiB", stream_limit >> 20);
  if (!is_stdin)
    fclose(stream);
  return status;
}

ExitStatus read_text(Pool *pool, const char *path, Bytes *out_text) {
  return read_file(pool, path, max_text_bytes, out_text);
}

ExitStatus read_module(const char *path, const ampc_options *options, ampc_module **out_module) {
  Pool pool = {0};
  Bytes text = {0};
  ExitStatus status = read_text(&pool, path, &text);
  if (status == EXIT_OK)
    status = report(ampc_module_parse(input_name(path), (const char *)text.data, text.size, options,
                                      out_module));
  pool_clear(&pool);
  return status;
}

ExitStatus read_arrays(Pool *pool, const char *path, Arrays *out_arrays) {
  Bytes file = {0};
  ExitStatus status = read_file(pool, path, max_piped_array_bytes, &file);
  const char *cause = status == EXIT_OK ? parse_arrays(pool, file, out_arrays) : NULL;
  return cause ? report_error(input_name(path), "%s", cause) : status;
}

const char *weights_path(Pool *pool, const char *input, const char *given) {
  return given || is_standard_stream(input) ? given : with_suffix(pool, input, ".safetensors");
}

ExitStatus read_weights(Pool *pool, const char *input, const char *path, ampc_module *module) {
  const char *name = ampc_module_weight_name(module, 0);
  if (!name)
    return EXIT_OK;
  Arrays weights = {0};
  ExitStatus status = path ? read_arrays(pool, path, &weights)
                           : report_error(input_name(input), "no weights were given");
  if (!path || (status != EXIT_OK && access(path, F_OK) != 0))
    report_note(input_name(input),
                "it needs weights such as '%s'; name their safetensors file with --weights", name);
  if (!path || status != EXIT_OK)
    return status;
  sort_arrays(weights);
  for (size_t i = 1; name && status == EXIT_OK; name = ampc_module_weight_name(module, i++)) {
    const Array *weight = find_sorted_array(weights, name);
    if (!weight)
      return report_error(input_name(path), "it lacks the weight '%s', which %s needs", name,
                          input_name(input));
    DLTensor *tensor = NEW_ARRAY(pool, DLTensor, 1);
    *tensor = tensor_from_array(pool, *weight, false);
    status = report_at(input_name(path), ampc_module_set_weight(module, name, tensor));
  }
  return status;
}

ExitStatus protect_input(const char *input, const char *output) {
  struct stat source, target;
  if (is_standard_stream(output) || stat(output, &target) != 0 || !S_ISREG(target.st_mode))
    return EXIT_OK;
  if ((is_standard_stream(input) ? fstat(STDIN_FILENO, &source) : stat(input, &source)) != 0 ||
      source.st_dev != target.st_dev || source.st_ino != target.st_ino)
    return EXIT_OK;
  return report_error(output, "the output would replace the input %s; give -o another name",
                      input_name(input));
}

ExitStatus flush_output(void) {
  return fflush(stdout) == 0 && !ferror(stdout) ? EXIT_OK : report_errno("<stdout>", "write");
}

ExitStatus write_file(const char *path, const void *bytes, size_t size) {
  if (is_standard_stream(path)) {
    fwrite(bytes, 1, size, stdout);
    return flush_output();
  }
  errno = replace_file(path, &(Piece){bytes, size}, 1);
  return errno ? report_errno(path, "write") : EXIT_OK;
}
