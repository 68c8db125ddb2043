// Arrays as files hold them, and their way to and from DLPack tensors.
#include "arrays.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

bool count_elements(Array *array) {
  // An empty array still has strides, and may yet be converted to the widest type.
  int64_t span = sizeof(double);
  array->count = 1;
  for (int d = 0; d < array->rank; d++) {
    int64_t size = array->shape[d];
    if (size < 0 || __builtin_mul_overflow(span, size ? size : 1, &span))
      return false;
    array->count *= (size_t)size;
  }
  return true;
}

size_t array_bytes(const Array *array) { return array->count * array->type->size; }

uint64_t read_little_endian(const unsigned char *bytes, size_t size) {
  uint64_t bits = 0;
  for (size_t i = 0; i < size; i++)
    bits |= (uint64_t)bytes[i] << (8 * i);
  return bits;
}

static uint64_t read_big_endian(const unsigned char *bytes, size_t size) {
  uint64_t bits = 0;
  for (size_t i = 0; i < size; i++)
    bits = bits << 8 | bytes[i];
  return bits;
}

void write_little_endian(unsigned char *bytes, size_t size, uint64_t bits) {
  for (size_t i = 0; i < size; i++)
    bytes[i] = (unsigned char)(bits >> (8 * i));
}

static int64_t element_offset(const Array *array, int64_t index) {
  if (!array->strides)
    return index;
  int64_t offset = 0;
  for (int d = array->rank - 1; d >= 0; index /= array->shape[d--])
    offset += index % array->shape[d] * array->strides[d];
  return offset;
}

uint64_t element_bits(const Array *array, size_t index) {
  size_t size = array->type->size;
  const unsigned char *bytes = array->data + element_offset(array, (int64_t)index) * (int64_t)size;
  if (array->type->code == kDLBool)
    return *bytes != 0; // A view of bytes can hold any, and kernels expect 0 or 1.
  return array->is_big_endian ? read_big_endian(bytes, size) : read_little_endian(bytes, size);
}

static bool has_native_elements(const Array *array) {
  return !array->is_big_endian && array->type->code != kDLBool;
}

static bool is_row_major(const Array *array) {
  int64_t stride = 1;
  for (int d = array->rank - 1; array->strides && d >= 0; stride *= array->shape[d--])
    if (array->shape[d] != 1 && array->strides[d] != stride)
      return false;
  return true;
}

void pack_array(const Array *array, unsigned char *destination) {
  if (array->count && has_native_elements(array) && is_row_major(array)) {
    memcpy(destination, array->data, array_bytes(array));
    return;
  }
  size_t size = array->type->size;
  for (size_t i = 0; i < array->count; i++)
    write_little_endian(destination + i * size, size, element_bits(array, i));
}

unsigned char *allocate_elements(Pool *pool, Array *array) {
  unsigned char *data = pool_allocate(pool, array->count, array->type->size);
  array->data = data;
  array->strides = NULL;
  array->is_big_endian = false;
  return data;
}

const char *convert_array(Pool *pool, Array *array, const ElementType *to, size_t *out_overflows) {
  const Array source = *array;
  const ElementType *from = source.type;
  *out_overflows = 0;
  if (is_float(from) != is_float(to))
    return "floats and integers are not converted to each other";
  array->type = to;
  unsigned char *data = allocate_elements(pool, array);
  for (size_t i = 0; i < source.count; i++) {
    uint64_t bits = element_bits(&source, i);
    if (is_float(from)) {
      double value = real_from_bits(from, bits);
      bits = bits_from_real(to, value);
      *out_overflows += isfinite(value) && isinf(real_from_bits(to, bits));
    } else if (integer_fits(from, bits, to)) {
      bits = widen_integer(from, bits);
    } else {
      return pool_format(pool, "element %zu is %s, which does not fit", i,
                         element_text(pool, from, bits));
    }
    write_little_endian(data + i * to->size, to->size, bits);
  }
  return NULL;
}

DLTensor tensor_from_array(Pool *pool, Array array, bool is_written) {
  if (is_written || !has_native_elements(&array) || (uintptr_t)array.data % array.type->size) {
    const Array source = array;
    pack_array(&source, allocate_elements(pool, &array));
  }
  return (DLTensor){.data = (void *)array.data,
                    .device = {kDLCPU, 0},
                    .ndim = array.rank,
                    .dtype = {(uint8_t)array.type->code, (uint8_t)(8 * array.type->size), 1},
                    .shape = array.shape,
                    .strides = array.strides};
}

Array array_from_tensor(const char *name, const DLTensor *tensor) {
  Array array = {.name = name,
                 .type = element_type_of(tensor->dtype),
                 .rank = tensor->ndim,
                 .shape = tensor->shape,
                 .strides = tensor->strides,
                 .count = 1};
  for (int d = 0; d < array.rank; d++)
    array.count *= (size_t)array.shape[d];
  if (array.count)
    array.data = (const unsigned char *)tensor->data + tensor->byte_offset;
  return array;
}

const Array *find_array(Arrays arrays, const char *name) {
  for (size_t i = 0; i < arrays.count; i++)
    if (arrays.items[i].name && strcmp(arrays.items[i].name, name) == 0)
      return &arrays.items[i];
  return NULL;
}

static int compare_names(const void *left, const void *right) {
  const Array *a = left, *b = right;
  return strcmp(a->name ? a->name : "", b->name ? b->name : "");
}

void sort_arrays(Arrays arrays) {
  if (arrays.count)
    qsort(arrays.items, arrays.count, sizeof *arrays.items, compare_names);
}

const Array *find_sorted_array(Arrays arrays, const char *name) {
  const Array *found = arrays.count ? bsearch(&(Array){.name = name}, arrays.items, arrays.count,
                                              sizeof *found, compare_names)
                                    : NULL;
  return found && found->name ? found : NULL;
}

const char *array_type_text(Pool *pool, const Array *array) {
  const char *sizes = "";
  for (int d = 0; d < array->rank; d++)
    sizes = pool_format(pool, "%s%s%" PRId64, sizes, d ? ", " : "", array->shape[d]);
  return pool_format(pool, "%s[%s]", array->type->name, sizes);
}
