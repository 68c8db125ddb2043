// Edits IR a token at a time. A change of bytes seldom gets past MLIR's parser, which is not ours
// and has no coverage to steer by.
#include "fuzz.h"

#include "ir/ops.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  char *text;
  size_t size, capacity;
  unsigned seed;
  char word[256]; // What takes the token's place.
} Editor;

typedef struct {
  size_t start, length;
} Token;

static const char *const sizes[] = {"0",
                                    "1",
                                    "2",
                                    "3",
                                    "16",
                                    "65536",
                                    "2147483647",
                                    "4294967296",
                                    "4611686018427387904",
                                    "9223372036854775807"};
static const char *const dtypes[] = {"i1", "ui8", "i8", "i32", "i64", "f16", "bf16", "f32", "f64"};
static const char *const values[] = {"0",
                                     "1",
                                     "-1",
                                     "2",
                                     "-9223372036854775808",
                                     "[]",
                                     "[0]",
                                     "[1, 0]",
                                     "[-1, 1]",
                                     "[2, 2, 2]",
                                     "true",
                                     "false",
                                     "bf16",
                                     "f64",
                                     "1.0e300",
                                     "\"n\"",
                                     "\"n // 2 - 1\"",
                                     "[\"n\", 1]",
                                     "\"\"",
                                     "unit"};
static const char *const marks[] = {
    "amp.requires_grad", "amp.constant",       "amp.param = \"w\"",   "amp.writes = 0",
    "amp.strides = [0]", "amp.symbol = \"n\"", "amp.gradient_of = 0", "amp.dims = [\"n\"]"};

static size_t below(Editor *e, size_t count) { return (size_t)rand_r(&e->seed) % count; }
#define PICK(e, list) (list)[below(e, COUNT_OF(list))]
#define SPELL(e, ...) snprintf((e)->word, sizeof(e)->word, __VA_ARGS__)

static bool is_in_name(char c) { return isalnum((unsigned char)c) || c == '_' || c == '.'; }

// The token that starts at `at`. Its length is 0 if it is of no kind that is edited.
static Token token_at(const Editor *e, size_t at) {
  char first = e->text[at], before = (char)(at ? e->text[at - 1] : ' ');
  size_t end = at + 1;
  if (isdigit((unsigned char)first) && (before == 'x' || !is_in_name(before)) && before != '%') {
    while (end < e->size && isdigit((unsigned char)e->text[end]))
      end++;
  } else if (first == '%' || first == '!' || (first == 'a' && before == '"') ||
             (strchr("fbiu", first) && (before == 'x' || before == '<'))) {
    while (end < e->size && is_in_name(e->text[end]))
      end++;
  } else if (first != '?' && first != '{' && first != ')' && first != '>') {
    end = at;
  }
  return (Token){at, end - at};
}

// One that starts with `first`, or with NUL any.
static Token random_token(Editor *e, char first) {
  for (int tries = 0; tries < 400; tries++) {
    Token token = token_at(e, below(e, e->size));
    if (token.length && (!first || e->text[token.start] == first))
      return token;
  }
  return (Token){0};
}

static const char *random_attribute(Editor *e) { return attr_table[below(e, ATTR_COUNT)].name; }

static void choose_word(Editor *e, char first) {
  if (first == '%' || first == '!') {
    Token other = random_token(e, first);
    SPELL(e, "%.*s", (int)other.length, e->text + other.start);
  } else if (first == 'a') {
    SPELL(e, "amp.%s", op_table[1 + below(e, OP_COUNT - 1)].name);
  } else if (first == '{') {
    SPELL(e, "{%s = %s, ", random_attribute(e), PICK(e, values));
  } else if (first == ')') {
    SPELL(e, ") {%s = %s}", random_attribute(e), PICK(e, values));
  } else if (first == '>') {
    SPELL(e, "> {%s}", PICK(e, marks));
  } else if (isalpha((unsigned char)first)) {
    SPELL(e, "%s", PICK(e, dtypes));
  } else if (below(e, 4)) {
    SPELL(e, "%s", PICK(e, sizes));
  } else {
    SPELL(e, "%s", PICK(e, ((const char *[]){"?", "-1", "-3", "1x1", "2x?"})));
  }
}

static void replace(Editor *e, Token token) {
  size_t length = strlen(e->word), end = token.start + token.length;
  if (e->size - token.length + length > e->capacity)
    return;
  memmove(e->text + token.start + length, e->text + end, e->size - end);
  memcpy(e->text + token.start, e->word, length);
  e->size = e->size - token.length + length;
}

// A type is written wherever its value is used, so a size or a dtype must change in all places.
static void replace_all(Editor *e, Token token) {
  char old[sizeof e->word];
  snprintf(old, sizeof old, "%.*s", (int)token.length, e->text + token.start);
  for (size_t at = e->size; at--;)
    if (e->text[at] == old[0] && token_at(e, at).length == strlen(old) &&
        memcmp(e->text + at, old, strlen(old)) == 0)
      replace(e, (Token){at, strlen(old)});
}

size_t edit_ir(char *bytes, size_t size, size_t capacity, unsigned seed) {
  Editor e = {.size = size, .capacity = capacity, .seed = seed};
  e.text = bytes;
  // Punctuation is common, and an edit of it less often valid.
  Token token = size ? random_token(&e, PICK(&e, "aaa%%1248f?!{)")) : (Token){0};
  if (size && (!token.length || !below(&e, 4)))
    token = random_token(&e, 0);
  if (!token.length)
    return size;
  char first = bytes[token.start];
  choose_word(&e, first);
  if (first != 'a' && (isalnum((unsigned char)first) || first == '?') && below(&e, 3))
    replace_all(&e, token);
  else
    replace(&e, token);
  return e.size;
}
