// Lays rows out for a CPU's cache.
#ifndef AMPC_CODEGEN_CACHE_LINES_H
#define AMPC_CODEGEN_CACHE_LINES_H

#include "ir/dtype.h"
#include "ir/expr.h"

enum { CACHE_LINE = 64 };

static inline int line_elements(DType dtype) { return CACHE_LINE / dtype_bytes(dtype); }

// Rounds up to an odd number of lines, so that neighbouring rows fall in different sets.
static inline const Expr *fill_odd_lines(Context *cx, const Expr *elements, DType dtype) {
  int64_t line = line_elements(dtype);
  const Expr *pairs = expr_div(cx, expr_offset(cx, elements, line - 1), expr_int(cx, 2 * line));
  return expr_offset(cx, expr_scale(cx, pairs, 2 * line), line);
}

#endif
