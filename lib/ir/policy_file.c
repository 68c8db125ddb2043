#include "ir/policy_file.h"

#include "runtime/error.h"

#include <ctype.h>
#include <errno.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>

enum { POLICY_VERSION = 1, MAX_BYTES = 1 << 20, MAX_PATTERNS = 4096, MAX_STRING_BYTES = 1024 };

typedef enum { VERSION, COMMENT, DTYPE, BASE, KEEP_F32, FORCE_LOW, IGNORE_REGIONS, KEY_COUNT } Key;
static const char *const keys[KEY_COUNT] = {"version",  "comment",   "dtype",         "base",
                                            "keep_f32", "force_low", "ignore_regions"};

static void release_json(void *json) { json_decref(json); }

// ---- Messages ----

// The length of the control character at `text`, or 0.
static int control_length(const char *text) {
  unsigned char first = (unsigned char)text[0];
  if (first == 0xc2)
    return (unsigned char)text[1] < 0xa0 ? 2 : 0;
  return first < ' ' || first == 0x7f;
}

static const char *without_controls(Context *cx, const char *text) {
  char *copy = copy_string(cx, text, strlen(text));
  for (char *at = copy; *at; at++)
    memset(at, '?', at[1] || *at != '\xc2' ? (size_t)control_length(at) : 1);
  return copy;
}

// Levenshtein's, from a word of any case to a key.
static int edit_distance(const char *word, const char *key) {
  int row[sizeof "ignore_regions"], length = (int)strlen(key);
  for (int j = 0; j < COUNT_OF(row); j++)
    row[j] = j;
  for (; *word; word++) {
    int diagonal = row[0]++;
    for (int j = 1; j <= length; j++) {
      int replaced = diagonal + (tolower((unsigned char)*word) != key[j - 1]);
      int shifted = 1 + (row[j] < row[j - 1] ? row[j] : row[j - 1]);
      diagonal = row[j];
      row[j] = replaced < shifted ? replaced : shifted;
    }
  }
  return row[length];
}

static Key find_key(Context *cx, const char *word) {
  Key nearest = VERSION;
  for (Key key = VERSION; key < KEY_COUNT; key++) {
    if (strcmp(word, keys[key]) == 0)
      return key;
    if (edit_distance(word, keys[key]) < edit_distance(word, keys[nearest]))
      nearest = key;
  }
  if (2 * edit_distance(word, keys[nearest]) <= (int)strlen(keys[nearest]))
    fail(cx, AMPC_INVALID_INPUT, cx->where, "there is no key \"%.80s\"; did you mean \"%s\"?",
         without_controls(cx, word), keys[nearest]);
  fail(cx, AMPC_INVALID_INPUT, cx->where,
       "there is no key \"%.80s\"; expected version, comment, dtype, base, keep_f32, force_low or "
       "ignore_regions",
       without_controls(cx, word));
}

// ---- Reading ----

// Jansson keeps no positions, but it keeps the order of the text. So the reader visits the keys and
// strings in that order, and follows them through the text.
typedef struct {
  Context *cx;
  Options *options;
  const char *at;
  Location place; // Of `at`.
  int patterns;
} Reader;

static void advance(Reader *r) {
  char passed = *r->at++;
  if (passed == '\n' || (passed == '\r' && *r->at != '\n'))
    r->place = (Location){r->place.file, r->place.line + 1, 1};
  else if ((passed & 0xc0) != 0x80)
    r->place.column++;
}

// Makes the next string of the text the place of failures.
static void visit_string(Reader *r) {
  while (*r->at != '"')
    advance(r);
  r->cx->where = r->place;
  for (advance(r); *r->at != '"'; advance(r))
    if (*r->at == '\\')
      advance(r);
  advance(r);
}

static void read_string(Reader *r, Key key, const json_t *json) {
  Context *cx = r->cx;
  if (!json_is_string(json))
    fail(cx, AMPC_INVALID_INPUT, cx->where, "\"%s\" must be %s", keys[key],
         key == DTYPE || key == BASE ? "a string" : "a list of strings");
  visit_string(r);
  if (key == COMMENT)
    return;
  const char *value = without_controls(cx, json_string_value(json));
  if (strlen(value) > MAX_STRING_BYTES)
    fail(cx, AMPC_INVALID_INPUT, cx->where, "this is longer than %d bytes", MAX_STRING_BYTES);
  if (strcmp(value, json_string_value(json)) != 0)
    fail(cx, AMPC_INVALID_INPUT, cx->where, "'%s' holds a control character", value);
  FileSetting setting = {key == BASE ? "policy" : keys[key], value, cx->where, key >= KEEP_F32};
  if (setting.is_pattern && ++r->patterns > MAX_PATTERNS)
    fail(cx, AMPC_INVALID_INPUT, cx->where, "there are more than %d patterns", MAX_PATTERNS);
  DType given = r->options->dtype;
  if (key == BASE)
    options_set_base_policy(cx, r->options, value);
  else
    options_set(cx, r->options, setting.name, value);
  if (given)
    r->options->dtype = given;
  PUSH(cx, r->options->policy_file, setting);
}

static void read_entry(Reader *r, const char *word, const json_t *json) {
  visit_string(r);
  Key key = find_key(r->cx, word);
  if (key == VERSION) {
    if (json_number_value(json) != POLICY_VERSION)
      fail(r->cx, AMPC_INVALID_INPUT, r->cx->where, "\"version\" must be the number %d",
           POLICY_VERSION);
    PUSH(r->cx, r->options->policy_file, (FileSetting){keys[key], "1", r->cx->where, false});
  } else if (json_is_array(json) && key != DTYPE && key != BASE) {
    for (size_t i = 0; i < json_array_size(json); i++)
      read_string(r, key, json_array_get(json, i));
  } else if (!json_is_null(json)) {
    read_string(r, key, json);
  }
}

// Jansson may call a lack of memory bad input, but leaves malloc's errno.
static void require_memory(Context *cx) {
  if (errno == ENOMEM)
    fail(cx, AMPC_OUT_OF_MEMORY, NOWHERE, "out of memory for a policy file");
}

static _Noreturn void fail_to_parse(Reader *r, const json_error_t *error) {
  const char *end = r->at + error->position, *hint = "";
  while (r->at + 1 < end)
    advance(r);
  if (json_error_code(error) == json_error_invalid_utf8)
    hint = "; save the file as UTF-8";
  else if (*r->at == '/' || *r->at == '#')
    hint = "; JSON has no comments, but there is a \"comment\" key";
  else if (*r->at == ']' || *r->at == '}')
    hint = "; is there a comma after the last item?";
  fail(r->cx, AMPC_INVALID_INPUT, r->place, "%s%s", without_controls(r->cx, error->text), hint);
}

void read_policy_text(Context *cx, Options *options, const char *file, const char *text,
                      size_t size) {
  static const char utf8_mark[] = "\xef\xbb\xbf";
  Location outer = cx->where, start = {file, 1, 1};
  if (size > MAX_BYTES)
    fail(cx, AMPC_INVALID_INPUT, start, "a policy file holds at most %d bytes", MAX_BYTES);
  if (memchr(text, 0, size))
    fail(cx, AMPC_INVALID_INPUT, start, "this is UTF-16, or not text; save the file as UTF-8");
  Reader r = {cx, options, copy_string(cx, text, size), start, 0};
  if (strncmp(r.at, utf8_mark, strlen(utf8_mark)) == 0)
    r.at += strlen(utf8_mark);
  json_error_t error;
  errno = 0;
  json_t *root = json_loads(r.at, JSON_REJECT_DUPLICATES, &error);
  if (!root) {
    require_memory(cx);
    fail_to_parse(&r, &error);
  }
  context_defer(cx, release_json, root);

  // A later version may have other keys, so it is refused first.
  const json_t *version = json_object_get(root, keys[VERSION]);
  if (json_number_value(version) > POLICY_VERSION)
    fail(cx, AMPC_UNSUPPORTED, start, "the file has version %g, and this ampc reads version %d",
         json_number_value(version), POLICY_VERSION);
  for (void *it = json_object_iter(root); it; it = json_object_iter_next(root, it))
    read_entry(&r, json_object_iter_key(it), json_object_iter_value(it));
  if (!version)
    fail(cx, AMPC_INVALID_INPUT, start, "a policy file must be an object with \"version\": %d",
         POLICY_VERSION);
  cx->where = outer;
}

void read_policy_file(Context *cx, Options *options, const char *path) {
  const char *name = without_controls(cx, path);
  char *text = allocate(cx, MAX_BYTES + 1, 1);
  FILE *file = fopen(path, "rbe");
  size_t size = file ? fread(text, 1, MAX_BYTES + 1, file) : 0;
  int error = !file || ferror(file) ? errno : 0;
  if (file)
    (void)fclose(file);
  if (error == ENOENT && !strpbrk(path, "./"))
    fail(cx, AMPC_INVALID_INPUT, NOWHERE,
         "policy cannot be '%s'; expected cpu, cuda, true or downcast, or a policy file", name);
  if (error) {
    char reason[128] = "";
    strerror_r(error, reason, sizeof reason);
    fail_unless_ok(cx, set_error(AMPC_IO_FAILED, "%s: error: cannot read it: %s", name, reason));
  }
  read_policy_text(cx, options, name, text, size);
}

// ---- Writing ----

static void write_list(Context *cx, Text *text, Key key, Strings items) {
  text_append(cx, text, ",\n  \"%s\": [", keys[key]);
  for (int i = 0; i < items.count; i++) {
    size_t room = strlen(items.items[i]) * strlen("\\u0000") + strlen("\"\"");
    char *quoted = allocate(cx, room + 1, 1);
    errno = 0;
    json_t *string = json_string(items.items[i]);
    size_t size = string ? json_dumpb(string, quoted, room, JSON_ENCODE_ANY) : 0;
    json_decref(string);
    if (!size) {
      require_memory(cx);
      fail(cx, AMPC_INVALID_INPUT, NOWHERE, "a policy file cannot hold a name that is not UTF-8");
    }
    text_append(cx, text, "%s\n    %s", i ? "," : "", quoted);
  }
  text_append(cx, text, items.count ? "\n  ]" : "]");
}

const char *policy_file_text(Context *cx, const Options *options, Strings comment) {
  Text text = {0};
  text_append(cx, &text, "{\n  \"%s\": %d", keys[VERSION], POLICY_VERSION);
  if (comment.count)
    write_list(cx, &text, COMMENT, comment);
  if (options->dtype)
    text_append(cx, &text, ",\n  \"%s\": \"%s\"", keys[DTYPE], dtype_name(options->dtype));
  text_append(cx, &text, ",\n  \"%s\": \"%s\"", keys[BASE], policy_name(options->policy));
  write_list(cx, &text, KEEP_F32, options->keep_f32);
  write_list(cx, &text, FORCE_LOW, options->force_low);
  write_list(cx, &text, IGNORE_REGIONS, options->ignore_regions);
  text_append(cx, &text, "\n}\n");
  return text.items;
}
