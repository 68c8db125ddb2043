// .npy and safetensors, which is also the format of checkpoints. What a reader accepts must keep
// its elements when it is written and read again.
#include "fuzz.h"

#include "tools/ampc/arrays.h"

#include <string.h>

static void check_same(const Array *a, const Array *b) {
  PROMISE(b && a->type == b->type && a->rank == b->rank && a->count == b->count);
  for (int d = 0; d < a->rank; d++)
    PROMISE(a->shape[d] == b->shape[d]);
  for (size_t i = 0; i < a->count; i++)
    PROMISE(element_bits(a, i) == element_bits(b, i));
}

static void use_array(Pool *pool, Array array) {
  DLTensor tensor = tensor_from_array(pool, array, false);
  Array viewed = array_from_tensor(array.name, &tensor);
  check_same(&array, &viewed);
  size_t overflows;
  convert_array(pool, &array,
                is_float(array.type) ? float_type(2) : element_type_of((DLDataType){kDLInt, 8, 1}),
                &overflows);
}

static bool read_npy(const char *bytes, size_t size) {
  Pool pool = {0};
  Array array, again;
  bool is_accepted = !parse_npy(&pool, (Bytes){(const unsigned char *)bytes, size}, &array);
  if (is_accepted) {
    use_array(&pool, array);
    PROMISE(!parse_npy(&pool, encode_npy(&pool, &array), &again));
    check_same(&array, &again);
  }
  pool_clear(&pool);
  return is_accepted;
}

static bool read_safetensors(const char *bytes, size_t size) {
  Pool pool = {0};
  Bytes file = {(const unsigned char *)bytes, size};
  Arrays arrays, again;
  bool is_accepted = !is_npy(file) && !parse_arrays(&pool, file, &arrays);
  if (is_accepted) {
    PROMISE(!encode_safetensors(&pool, arrays, &file) && !parse_safetensors(&pool, file, &again));
    for (size_t i = 0; i < arrays.count; i++) {
      use_array(&pool, arrays.items[i]);
      check_same(&arrays.items[i], find_array(again, arrays.items[i].name));
    }
  }
  pool_clear(&pool);
  return is_accepted;
}

// ---- Seeds: arrays of each type, from the command's own writers ----

static Array sample_array(Pool *pool, const ElementType *type, int rank) {
  static int64_t shape[] = {2, 3, 0};
  Array array = {pool_format(pool, "rank%d", rank), type, rank, .shape = shape};
  count_elements(&array);
  unsigned char *data = allocate_elements(pool, &array);
  for (size_t i = 0; i < array_bytes(&array); i++)
    data[i] = (unsigned char)(37 * i);
  return array;
}

static void make_npy_seeds(SeedSink sink) {
  Pool pool = {0};
  for (const ElementType *type = element_types; type->name; type++) {
    for (int rank = 0; type->npy_name && rank <= 3; rank++) {
      Array array = sample_array(&pool, type, rank);
      Bytes file = encode_npy(&pool, &array);
      sink.take(file.data, file.size, sink.data);
      // The writer has only one order of bytes and of dimensions.
      char *header = (char *)file.data + strlen("_NUMPYvvll");
      *strchr(header, '<') = '>';
      memcpy(strstr(header, "False"), (char[]){'T', 'r', 'u', 'e', ' '}, strlen("False"));
      sink.take(file.data, file.size, sink.data);
    }
  }
  pool_clear(&pool);
}

static void make_safetensors_seeds(SeedSink sink) {
  Pool pool = {0};
  for (const ElementType *type = element_types; type->name; type++) {
    Array arrays[] = {sample_array(&pool, type, 2), sample_array(&pool, element_types, 0),
                      sample_array(&pool, type, 3)};
    for (size_t count = 1; count <= 3; count += 2) {
      Bytes file;
      PROMISE(!encode_safetensors(&pool, (Arrays){arrays, count}, &file));
      sink.take(file.data, file.size, sink.data);
    }
  }
  pool_clear(&pool);
  seed_from_files(sink, "python/checkpoints/*.checkpoint");
}

const FuzzTarget fuzz_npy = {"npy", read_npy, make_npy_seeds, NULL, false};
const FuzzTarget fuzz_safetensors = {"safetensors", read_safetensors, make_safetensors_seeds, NULL,
                                     false};
