// Policy files. What the reader accepts must give the same options when it is written and read
// again.
#include "fuzz.h"

#include "ir/policy_file.h"

#include <string.h>

typedef struct {
  Context cx;
  Options options;
  const char *text;
  size_t size;
} File;

static void read_file(void *data) {
  File *f = data;
  read_policy_text(&f->cx, &f->options, "fuzz.json", f->text, f->size);
}

static void write_and_read(void *data) {
  File *f = data;
  const char *text = policy_file_text(&f->cx, &f->options, (Strings){0});
  Options again = DEFAULT_OPTIONS;
  read_policy_text(&f->cx, &again, "again.json", text, strlen(text));
  PROMISE(strcmp(text, policy_file_text(&f->cx, &again, (Strings){0})) == 0);
}

static bool read_policy(const char *text, size_t size) {
  File f = {.options = DEFAULT_OPTIONS, .text = text, .size = size};
  ampc_status status = context_try(&f.cx, read_file, &f);
  PROMISE(status == AMPC_OK ? context_try(&f.cx, write_and_read, &f) == AMPC_OK
                            : strncmp(ampc_last_error(), "fuzz.json:", strlen("fuzz.json:")) == 0);
  context_clear(&f.cx);
  return status == AMPC_OK;
}

static void write_seed(void *data) {
  static const char *const settings[][2] = {
      {"dtype", "f16"},         {"policy", "cuda"},       {"keep_f32", "encoder.*.norm"},
      {"keep_f32", "m.py:3-9"}, {"force_low", "softmax"}, {"ignore_regions", "\"caf\xc3\xa9\\"}};
  File *f = data;
  Strings comment = {(const char *[]){"a comment"}, 1, 1};
  for (size_t i = 0; i < f->size; i++)
    options_set(&f->cx, &f->options, settings[i][0], settings[i][1]);
  f->text = policy_file_text(&f->cx, &f->options, comment);
}

static void make_seeds(SeedSink sink) {
  for (size_t settings = 0; settings <= 6; settings++) {
    File f = {.options = DEFAULT_OPTIONS, .size = settings};
    PROMISE(context_try(&f.cx, write_seed, &f) == AMPC_OK);
    sink.take(f.text, strlen(f.text), sink.data);
    context_clear(&f.cx);
  }
}

const FuzzTarget fuzz_policy = {"policy", read_policy, make_seeds, NULL, false};
