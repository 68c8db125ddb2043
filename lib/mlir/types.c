#include "mlir/types.h"

MlirType write_dtype(const Bridge *bridge, DType dtype) {
  MlirContext mlir = bridge->mlir;
  switch (dtype) {
  case DTYPE_BOOL: return mlirIntegerTypeGet(mlir, 1);
  case DTYPE_U8: return mlirIntegerTypeUnsignedGet(mlir, 8);
  case DTYPE_F16: return mlirF16TypeGet(mlir);
  case DTYPE_BF16: return mlirBF16TypeGet(mlir);
  case DTYPE_F32: return mlirF32TypeGet(mlir);
  case DTYPE_F64: return mlirF64TypeGet(mlir);
  default: return mlirIntegerTypeGet(mlir, 8 * (unsigned)dtype_bytes(dtype));
  }
}

DType read_dtype(MlirType type) {
  Bridge owner = {.mlir = mlirTypeGetContext(type)};
  for (DType dtype = DTYPE_COUNT - 1; dtype > DTYPE_NONE; dtype--)
    if (mlirTypeEqual(type, write_dtype(&owner, dtype)))
      return dtype;
  return DTYPE_NONE;
}

Type read_type(Bridge *bridge, MlirType type, Location where) {
  Context *cx = bridge->cx;
  if (mlirTypeIsAUnrankedTensor(type))
    fail(cx, AMPC_INVALID_INPUT, where, "a tensor needs a rank: write ? for each unknown size");
  if (!mlirTypeIsARankedTensor(type)) {
    DType dtype = read_dtype(type);
    if (dtype != DTYPE_BOOL && dtype != DTYPE_I64 && dtype != DTYPE_F64)
      fail(cx, AMPC_INVALID_INPUT, where,
           "unsupported type: a value is a tensor, or a number of type i1, i64 or f64");
    return (Type){.dtype = dtype, .is_number = true};
  }
  DType dtype = read_dtype(mlirShapedTypeGetElementType(type));
  if (dtype == DTYPE_NONE)
    fail(cx, AMPC_INVALID_INPUT, where,
         "unsupported element type: use i1, ui8, i8, i16, i32, i64, f16, bf16, f32 or f64");
  if (!mlirAttributeIsNull(mlirRankedTensorTypeGetEncoding(type)))
    fail(cx, AMPC_INVALID_INPUT, where, "a tensor type may not have an encoding");
  ENSURE(cx, mlirShapedTypeGetRank(type) <= MAX_RANK); // The screen has checked it.
  Type result = {.dtype = dtype, .rank = (int)mlirShapedTypeGetRank(type)};
  result.sizes = NEW_ARRAY(cx, const Expr *, result.rank);
  for (int d = 0; d < result.rank; d++)
    if (!mlirShapedTypeIsDynamicDim(type, d))
      result.sizes[d] = expr_int(cx, mlirShapedTypeGetDimSize(type, d));
  return result;
}

MlirType write_type(const Bridge *bridge, Type type) {
  MlirType element = write_dtype(bridge, type.dtype);
  if (type.is_number)
    return element;
  int64_t sizes[MAX_RANK];
  for (int d = 0; d < type.rank; d++)
    sizes[d] = expr_is_constant(type.sizes[d]) ? expr_constant_term(type.sizes[d])
                                               : mlirShapedTypeGetDynamicSize();
  return mlirRankedTensorTypeGet(type.rank, sizes, element, mlirAttributeGetNull());
}

MlirType *write_types(const Bridge *bridge, Values values) {
  MlirType *types = NEW_ARRAY(bridge->cx, MlirType, values.count);
  for (int i = 0; i < values.count; i++)
    types[i] = write_type(bridge, values.items[i]->type);
  return types;
}

static const char *written_type_text(Context *cx, Type written) {
  if (written.is_number)
    return dtype_name(written.dtype);
  Text text = {0};
  for (int d = 0; d < written.rank; d++)
    text_append(cx, &text, "%sx", written.sizes[d] ? expr_text(cx, written.sizes[d]) : "?");
  return format_string(cx, "tensor<%s%s>", text.count ? text.items : "", dtype_name(written.dtype));
}

static bool shapes_can_match(Type written, Type actual) {
  if (written.is_number != actual.is_number || written.rank != actual.rank)
    return false;
  for (int d = 0; d < written.rank; d++)
    if (written.sizes[d] && written.sizes[d] != actual.sizes[d] &&
        expr_is_constant(actual.sizes[d]))
      return false;
  return true;
}

Type reconcile_type(Graph *graph, const Node *node, Type written, Type actual, const char *what) {
  if (!shapes_can_match(written, actual))
    node_fail(graph, node, "has %s of type %s, but it is written as %s", what,
              type_text(graph->cx, actual), written_type_text(graph->cx, written));
  for (int d = 0; d < written.rank; d++)
    if (written.sizes[d])
      require_equal(graph, node, actual.sizes[d], written.sizes[d],
                    "has a size that is not the written one");
  return type_with_dtype(actual, written.dtype);
}
