#include "analysis/compare.h"

#include "runtime/tensor.h"

#include <float.h>
#include <math.h>

double relative_error(Squares squares) {
  return squares.error == 0 ? 0 : sqrt(squares.error / squares.reference);
}

DType dtype_of_tensor(const DLTensor *tensor) {
  for (DType dtype = DTYPE_BOOL; dtype < DTYPE_COUNT; dtype++)
    if (same_dtype(tensor->dtype, dtype_to_dlpack(dtype)))
      return dtype;
  return DTYPE_NONE;
}

Limits limits_of(DType dtype) {
  switch (dtype) {
  case DTYPE_F16: return (Limits){65504, 0x1p-14, 0x1p-24, 0x1p-11};
  case DTYPE_BF16: return (Limits){0x1.fep127, FLT_MIN, 0x1p-133, 0x1p-8};
  default: return (Limits){FLT_MAX, FLT_MIN, FLT_TRUE_MIN, 0x1p-24};
  }
}

typedef struct {
  const DLTensor *tensor;
  DType dtype;
  const char *data;
  int64_t first, step; // Of the present row, in elements.
} Reader;

static Reader reader_of(const DLTensor *tensor) {
  return (Reader){tensor, dtype_of_tensor(tensor), tensor_data(tensor), 0,
                  tensor->ndim ? tensor_stride(tensor, tensor->ndim - 1) : 0};
}

static void seek_row(Reader *r, int64_t row) {
  r->first = 0;
  for (int d = r->tensor->ndim - 2; d >= 0; row /= r->tensor->shape[d--])
    r->first += row % r->tensor->shape[d] * tensor_stride(r->tensor, d);
}

static inline double read_element(const Reader *r, int64_t column) {
  int64_t offset = r->first + column * r->step;
  if (r->dtype == DTYPE_F32)
    return ((const float *)r->data)[offset];
  Number number = number_load(r->data, offset, r->dtype);
  return dtype_is_float(r->dtype) ? number.real : (double)number.integer;
}

static void tally(Nonfinite *n, double x) {
  n->nans += isnan(x) != 0;
  n->above += x == INFINITY;
  n->below += x == -INFINITY;
}

static inline void compare_reals(Comparison *c, double x, double y, const Limits *limits) {
  if (!isfinite(x) || !isfinite(y)) {
    tally(&c->mixed, x);
    tally(&c->exact, y);
    if (x != y && !isnan(y))
      tally(&c->lost, x);
    return;
  }
  double error = (x - y) * (x - y);
  c->squares.error += error;
  c->squares.reference += y * y;
  c->mixed_squares += x * x;
  if (fabs(y) < limits->least_normal) {
    c->tiny_error += error;
    c->flushed += x == 0 && y != 0 && fabs(y) < limits->least;
  }
}

Comparison compare_tensors(const DLTensor *mixed, const DLTensor *exact, double factor) {
  Comparison c = {.count = tensor_elements(exact), .least = INFINITY, .most = -INFINITY};
  Reader ours = reader_of(mixed), theirs = reader_of(exact);
  Limits limits = limits_of(ours.dtype);
  int64_t columns = exact->ndim ? exact->shape[exact->ndim - 1] : 1;
  for (int64_t row = 0; row * columns < c.count; row++) {
    seek_row(&ours, row);
    seek_row(&theirs, row);
    for (int64_t column = 0; column < columns; column++) {
      double x = read_element(&ours, column) * factor, y = read_element(&theirs, column);
      c.least = y < c.least && y != -INFINITY ? y : c.least;
      c.most = y > c.most && y != INFINITY ? y : c.most;
      if (dtype_is_float(ours.dtype))
        compare_reals(&c, x, y, &limits);
      else
        c.squares = (Squares){c.squares.error + (x != y), c.squares.reference + 1};
    }
  }
  return c;
}

double largest_magnitude(const Comparison *c) { return fmax(fmax(-c->least, c->most), 0); }

// The mixed value may pass the limit a little sooner than the exact one.
bool exceeds_type(const Comparison *c, DType dtype) {
  return dtype_is_low(dtype) && largest_magnitude(c) > 0.99 * limits_of(dtype).largest;
}

bool is_mostly_tiny(const Comparison *c) { return c->tiny_error > c->squares.error / 2; }
