// Compares a tensor with its float32 form, element by element.
#ifndef AMPC_ANALYSIS_COMPARE_H
#define AMPC_ANALYSIS_COMPARE_H

#include "ir/dtype.h"

#include <dlpack/dlpack.h>

// The squares of a tensor's distance from a reference, and of the reference.
typedef struct {
  double error, reference;
} Squares;

double relative_error(Squares squares);

DType dtype_of_tensor(const DLTensor *tensor); // DTYPE_NONE if the IR has no such type.

typedef struct {
  int64_t nans, above, below; // The last two count infinities.
} Nonfinite;

// A tensor beside its float32 form, which is called exact.
typedef struct {
  int64_t count;
  Nonfinite mixed, exact;
  Nonfinite lost;     // Elements of `mixed` that are not what the exact ones are.
  int64_t flushed;    // Those that are zero because the exact ones are too small for the type.
  double least, most; // Of the finite exact elements. Infinite if there are none.
  Squares squares;    // Where both are finite. For integers, the counts of misses and elements.
  double mixed_squares;
  double tiny_error; // The part of `squares.error` from below the type's normal numbers.
} Comparison;

// The tensors have one shape, and any strides. `mixed` is multiplied by `factor` first.
Comparison compare_tensors(const DLTensor *mixed, const DLTensor *exact, double factor);

static inline int64_t count_nonfinite(Nonfinite n) { return n.nans + n.above + n.below; }
double largest_magnitude(const Comparison *c);
bool exceeds_type(const Comparison *c, DType dtype);
bool is_mostly_tiny(const Comparison *c); // Whether underflow explains its error.

typedef struct {
  double largest, least_normal, least, precision;
} Limits;

Limits limits_of(DType dtype); // Those of float32 for any type that is not 16-bit.

#endif
