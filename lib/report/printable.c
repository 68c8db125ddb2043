#include "report/printable.h"

#include <stdint.h>
#include <stdio.h>
#include <string.h>

// The length of the UTF-8 character at `text`, or 0 if it is malformed.
static size_t decode(const unsigned char *text, uint32_t *out_code) {
  static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
  *out_code = *text;
  if (*text < 0x80)
    return 1;
  if (*text < 0xc0 || *text >= 0xf8)
    return 0;
  size_t length = 2 + (size_t)(*text >= 0xe0) + (*text >= 0xf0);
  uint32_t code = *text & (0x7fU >> length);
  for (size_t i = 1; i < length; i++) {
    if ((text[i] & 0xc0) != 0x80)
      return 0;
    code = code << 6 | (text[i] & 0x3f);
  }
  *out_code = code;
  bool is_surrogate = code >= 0xd800 && code < 0xe000;
  return code >= least[length] && code <= 0x10ffff && !is_surrogate ? length : 0;
}

static bool is_control(uint32_t code) {
  bool sets_direction = (code >= 0x202a && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return code < 0x20 || (code >= 0x7f && code < 0xa0) || sets_direction;
}

char *spell_bytes(char *out, const char *text, bool keeps_controls) {
  char *end = out;
  for (const unsigned char *next = (const unsigned char *)text; *next;) {
    uint32_t code;
    size_t length = decode(next, &code);
    if (length && (keeps_controls || !is_control(code))) {
      memcpy(end, next, length);
      end += length;
      next += length;
    } else {
      end += snprintf(end, MAX_SPELLING + 1, "\\x%02x", *next++);
    }
  }
  *end = '\0';
  return out;
}
