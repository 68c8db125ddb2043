// MLIR parses, walks and prints recursively, with no limit. An alias (`#a = [#b, #b]`) nests
// without brackets, so each one counts as what it expands to. It also allocates by numbers in the
// text, and has many types and attributes that the IR does not, which are refused here unread.
#include "mlir/screen.h"

#include "ir/ops.h"

#include <string.h>

enum { WIDEST_INTEGER = 128 }; // Up to this, import gives a better message.

typedef struct {
  int depth, parts;
} Alias;

typedef struct {
  Context *cx;
  const char *file, *text, *end;
  const char *at;
  const char *last_token, *last_string;
  char previous; // The last character of the token before.
  bool names_op; // The last string does if a parenthesis follows, unlike a name in a location.
  int depth, ops, names;
  int64_t results; // The sum of all that `result_counts` has held.
  Map aliases, result_counts;
  Alias *defining;
} Screen;

static Location place(const Screen *s) {
  Location where = {s->file, 1, 1};
  const char *line = s->text;
  for (const char *end; (end = memchr(line, '\n', (size_t)(s->at - line))); line = end + 1)
    where.line++;
  where.column += (int)(s->at - line);
  return where;
}

static inline bool starts_with(const Screen *s, const char *at, const char *prefix) {
  for (; *prefix; at++, prefix++)
    if (at == s->end || *at != *prefix)
      return false;
  return true;
}

static bool is_space(char c) { return c == ' ' || c == '\t' || c == '\n' || c == '\r'; }
static bool is_digit(char c) { return c >= '0' && c <= '9'; }

static inline bool is_word_character(char c) {
  return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$' ||
         c == '.';
}

static inline const char *skip_blanks(const Screen *s, const char *at) {
  while (at < s->end) {
    if (starts_with(s, at, "//")) {
      while (at < s->end && *at != '\n' && *at != '\r')
        at++;
    } else if (is_space(*at)) {
      at++;
    } else {
      break;
    }
  }
  return at;
}

// Passes the digits at `*at`. Their value is -1 if it overflows.
static int64_t take_digits(const Screen *s, const char **at) {
  int64_t value = 0;
  for (; *at < s->end && is_digit(**at); ++*at)
    if (value < 0 || __builtin_mul_overflow(value, 10, &value) ||
        __builtin_add_overflow(value, **at - '0', &value))
      value = -1;
  return value;
}

static const char *token_end(const Screen *s) {
  const char *at = s->at + 1;
  char first = *s->at;
  if (first == '"') {
    while (at < s->end && *at != '"')
      at += *at == '\\' && at + 1 < s->end ? 2 : 1;
    return at < s->end ? at + 1 : at;
  }
  if (starts_with(s, s->at, "->"))
    return at + 1;
  bool has_sigil = first == '%' || first == '#' || first == '!' || first == '^' || first == '@';
  if (has_sigil || is_word_character(first))
    while (at < s->end && (is_word_character(*at) || (has_sigil && *at == '-')))
      at++;
  return at;
}

static void reach_depth(Screen *s, int depth) {
  if (depth > MAX_NESTING)
    fail(s->cx, AMPC_UNSUPPORTED, place(s), "brackets nest more than %d deep", MAX_NESTING);
  if (s->defining && depth > s->defining->depth)
    s->defining->depth = depth;
}

static void define_name(Screen *s, Map *map, const char *end, void *meaning) {
  if (++s->names > MAX_NAMES)
    fail(s->cx, AMPC_UNSUPPORTED, place(s), "there are more than %d aliases and groups of results",
         MAX_NAMES);
  *map_slot(s->cx, map, s->at, (size_t)(end - s->at)) = meaning;
}

static void screen_alias(Screen *s, const char *end) {
  if (s->depth == 0 && starts_with(s, skip_blanks(s, end), "=")) {
    s->defining = NEW(s->cx, Alias);
    define_name(s, &s->aliases, end, s->defining);
    return;
  }
  const Alias *alias = map_find(&s->aliases, s->at, (size_t)(end - s->at));
  if (!alias)
    return;
  reach_depth(s, s->depth + alias->depth);
  if (!s->defining)
    return;
  s->defining->parts += 1 + alias->parts;
  if (s->defining->parts > MAX_ALIAS_PARTS)
    fail(s->cx, AMPC_UNSUPPORTED, place(s), "an alias expands to more than %d others",
         MAX_ALIAS_PARTS);
}

// MLIR reads the rest of a shape again after each size.
static void screen_shape(const Screen *s) {
  int64_t elements = 1;
  const char *at = skip_blanks(s, s->at + 1);
  for (int rank = 1; at < s->end && (is_digit(*at) || *at == '?'); rank++) {
    if (rank > MAX_RANK)
      fail(s->cx, AMPC_UNSUPPORTED, place(s), "a tensor has more than %d dimensions", MAX_RANK);
    bool is_dynamic = *at == '?'; // It may be 0.
    int64_t size = take_digits(s, &at);
    if (size < 0 || __builtin_mul_overflow(elements, size, &elements))
      fail(s->cx, AMPC_INVALID_INPUT, place(s), "a size does not fit in 64 bits");
    at = skip_blanks(s, at + is_dynamic);
    at = skip_blanks(s, at + starts_with(s, at, "x"));
  }
}

static bool last_word_is(const Screen *s, const char *word) {
  if (!starts_with(s, s->last_token, word))
    return false;
  const char *end = s->last_token + strlen(word);
  return !is_word_character(*end);
}

static void screen_angle_bracket(const Screen *s) {
  if (s->previous == ')') {
    // The C API cannot see the properties of an unregistered op.
    if (starts_with(s, s->last_string, "\"amp."))
      fail(s->cx, AMPC_INVALID_INPUT, place(s),
           "an amp op has no properties: write its attributes as {...}, not <{...}>");
  } else if (last_word_is(s, "tensor")) {
    screen_shape(s);
  } else if (!last_word_is(s, "fused")) {
    const char *name = s->last_token;
    while (is_digit(*name) || *name == 'x') // The sizes before an element type.
      name++;
    int length = 0;
    while (!is_space(name[length]) && name[length] != '<' && length < 40)
      length++;
    fail(s->cx, AMPC_INVALID_INPUT, place(s), "unsupported type or attribute '%.*s<...>'", length,
         name);
  }
}

static void screen_opening_bracket(Screen *s) {
  if (*s->at == '<')
    screen_angle_bracket(s);
  if (*s->at == '(' && s->previous == '"' && s->names_op && ++s->ops > MAX_OPS)
    fail(s->cx, AMPC_UNSUPPORTED, place(s), "there are more than %d ops", MAX_OPS);
  if (starts_with(s, s->at, "{-#"))
    fail(s->cx, AMPC_INVALID_INPUT, place(s), "the IR has no resources: {-# ... #-}");
  // A brace that cannot start a dictionary inside an attribute belongs to an op.
  if (*s->at == '{' && !strchr("=[,<", s->previous))
    s->defining = NULL;
  reach_depth(s, ++s->depth);
}

// `%x#7` makes room for eight results, even if no `%x:8` has defined them.
static void screen_value(Screen *s, const char *end) {
  const char *mark = skip_blanks(s, end);
  if (!starts_with(s, mark, ":") && !starts_with(s, mark, "#"))
    return;
  const char *digits = skip_blanks(s, mark + 1);
  int64_t number = take_digits(s, &digits);
  if (!number)
    return;
  if (*mark == '#') {
    const int64_t *count = map_find(&s->result_counts, s->at, (size_t)(end - s->at));
    if (number < 0 || !count || number >= *count)
      fail(s->cx, AMPC_INVALID_INPUT, place(s), "no op before this defines the result %.*s",
           (int)(digits - s->at), s->at);
    return;
  }
  if (number < 0 || number > s->end - s->text - s->results) // Each has its type written.
    fail(s->cx, AMPC_INVALID_INPUT, place(s), "the op cannot have this many results");
  s->results += number;
  define_name(s, &s->result_counts, end, COPY_ARRAY(s->cx, int64_t, &number, 1));
}

// A number takes as much memory as its type is wide.
static void screen_integer_type(const Screen *s, const char *end) {
  const char *at = s->at + (*s->at != 'i');
  if (!starts_with(s, at++, "i"))
    return;
  int64_t bits = take_digits(s, &at);
  if (at == end && (bits < 0 || bits > WIDEST_INTEGER) && !starts_with(s, skip_blanks(s, end), "="))
    fail(s->cx, AMPC_INVALID_INPUT, place(s), "unsupported type: an integer has at most 64 bits");
}

static void screen_token(Screen *s, const char *end) {
  if (*s->at != '"' && end - s->at > MAX_WORD_BYTES)
    fail(s->cx, AMPC_UNSUPPORTED, place(s), "a name or a number is longer than %d characters",
         MAX_WORD_BYTES);
  switch (*s->at) {
  case '"':
    s->last_string = s->at;
    s->names_op = s->previous != '(' && s->previous != '[' && s->previous != ',';
    break;
  case '%': screen_value(s, end); break;
  case '#':
  case '!': screen_alias(s, end); break;
  case '(':
  case '[':
  case '{':
  case '<': screen_opening_bracket(s); break;
  case ')':
  case ']':
  case '}':
  case '>': s->depth -= s->depth > 0; break;
  case 'i':
  case 's':
  case 'u': screen_integer_type(s, end); break;
  default: break;
  }
}

void screen_text(Context *cx, const char *file, const char *text, size_t size) {
  Screen s = {.cx = cx, .file = file, .text = text, .end = text + size, .at = text};
  s.last_string = s.end;
  s.last_token = text;
  if (size > MAX_TEXT_BYTES)
    fail(cx, AMPC_UNSUPPORTED, place(&s), "the text is larger than %d MiB", MAX_TEXT_BYTES >> 20);
  if (starts_with(&s, text, "ML\xefR"))
    fail(cx, AMPC_UNSUPPORTED, place(&s), "this is MLIR bytecode; mlir-opt turns it into text");
  const char *nul = memchr(text, 0, size);
  if (nul) {
    s.at = nul;
    fail(cx, AMPC_INVALID_INPUT, place(&s), "this is not text: it holds a NUL byte");
  }
  for (s.at = skip_blanks(&s, text); s.at < s.end;) {
    const char *end = token_end(&s);
    screen_token(&s, end);
    s.last_token = s.at;
    s.previous = end[-1];
    s.at = skip_blanks(&s, end);
  }
}
