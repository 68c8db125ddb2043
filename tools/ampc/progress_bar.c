// The bar that long commands draw on standard error.
#include "tool.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { LEAST_BAR = 5, MOST_BAR = 40, USUAL_COLUMNS = 80 };

bool errors_go_to_terminal(void) {
  const char *terminal = getenv("TERM");
  return isatty(STDERR_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

// A line that wrapped could not be redrawn, so the bar gives way first and then the text.
void draw_progress_bar(Pool *pool, const char *count, double done, const char *text) {
  struct winsize window;
  bool is_known = ioctl(STDERR_FILENO, TIOCGWINSZ, &window) == 0 && window.ws_col;
  int columns = (is_known ? window.ws_col : USUAL_COLUMNS) - 1;
  const char *bar = "";
  int width = columns - (int)(strlen(count) + strlen(" [] ") + strlen(text));
  width = width < MOST_BAR ? width : MOST_BAR;
  if (width >= LEAST_BAR) {
    char *cells = pool_format(pool, "[%*s]", width, "");
    memset(cells + 1, '#', (size_t)(width * done));
    bar = cells;
  }
  fprintf(stderr, "\r%.*s\033[K", columns, pool_format(pool, "%s %s %s", count, bar, text));
}
