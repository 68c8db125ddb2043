// Arrays and their files. Nothing here prints or opens a file: a function that can fail returns the
// cause, or NULL on success.
#ifndef AMPC_TOOL_ARRAYS_H
#define AMPC_TOOL_ARRAYS_H

#include "pool.h"

#include <dlpack/dlpack.h>
#include <stdint.h>

enum { MAX_RANK = 64 }; // NumPy's.

// ---- elements.c ----

typedef struct {
  const char *name, *safetensors_name;
  const char *npy_name; // Without the byte order. NULL if NumPy lacks the type.
  DLDataTypeCode code;
  size_t size;
} ElementType;

extern const ElementType element_types[]; // Ends with a NULL name.
const ElementType *element_type_of(DLDataType dtype);
const ElementType *float_type(size_t size); // IEEE's.
bool is_float(const ElementType *type);

// An element travels as its bits, so that a copy changes none of them.
double real_from_bits(const ElementType *type, uint64_t bits);
uint64_t bits_from_real(const ElementType *type, double value); // Rounds as Tensor.to does.

// The integer in 64 bits, which are unsigned for kDLUInt and two's complement otherwise.
uint64_t widen_integer(const ElementType *type, uint64_t bits);
bool integer_fits(const ElementType *from, uint64_t bits, const ElementType *to);

const char *element_text(Pool *pool, const ElementType *type, uint64_t bits);

// ---- array.c ----

typedef struct {
  const char *name; // NULL in a .npy file.
  const ElementType *type;
  int rank;
  int64_t *shape;
  int64_t *strides; // In elements. NULL means row-major.
  size_t count;
  const unsigned char *data; // At any alignment.
  bool is_big_endian;
} Array;

typedef struct {
  Array *items;
  size_t count;
} Arrays;

// Sets `count` from the shape. False if a size is negative or the strides in bytes would overflow.
bool count_elements(Array *array);
size_t array_bytes(const Array *array);

uint64_t read_little_endian(const unsigned char *bytes, size_t size);
void write_little_endian(unsigned char *bytes, size_t size, uint64_t bits);

// `index` counts in row-major order.
uint64_t element_bits(const Array *array, size_t index);

// Writes the elements row-major and little-endian.
void pack_array(const Array *array, unsigned char *destination);

// Gives the array new zeroed memory, row-major and aligned, and returns it.
unsigned char *allocate_elements(Pool *pool, Array *array);

// Floats become any float, and the rest any integer or bool that holds every value.
// `*out_overflows` counts the finite values that became infinite.
const char *convert_array(Pool *pool, Array *array, const ElementType *to, size_t *out_overflows);

// A view of the array, or of a copy if the runtime could not use its memory as it is.
DLTensor tensor_from_array(Pool *pool, Array array, bool is_written);
Array array_from_tensor(const char *name, const DLTensor *tensor);

const Array *find_array(Arrays arrays, const char *name);
void sort_arrays(Arrays arrays); // By name.
const Array *find_sorted_array(Arrays arrays, const char *name);
const char *array_type_text(Pool *pool, const Array *array); // As in "float32[2, 3]".

// ---- npy.c, safetensors.c and array_formats.c. Parsed arrays point into `file`. ----

bool is_npy(Bytes file);
bool is_safetensors(Bytes file);
const char *parse_npy(Pool *pool, Bytes file, Array *out_array);
const char *parse_safetensors(Pool *pool, Bytes file, Arrays *out_arrays);

// Tells the format from the contents, since a pipe has no suffix.
const char *parse_arrays(Pool *pool, Bytes file, Arrays *out_arrays);

Bytes encode_npy(Pool *pool, const Array *array); // NumPy must have its type.
const char *encode_safetensors(Pool *pool, Arrays arrays, Bytes *out_file);

#endif
