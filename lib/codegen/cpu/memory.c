// Loads and stores: one vector where the lanes are adjacent, and lane by lane where they are not.
// The gather instructions are no faster than that on most CPUs, and do not take 16-bit elements.
#include "codegen/cpu/emitter.h"

LLVMTypeRef memory_type(const CpuModule *m, DType dtype) {
  if (dtype_is_low(dtype))
    return m->i16;
  return dtype == DTYPE_BOOL ? m->i8 : register_type(m, dtype);
}

static LLVMTypeRef half_type(const Emitter *e) { return LLVMHalfTypeInContext(e->m->llvm); }

Ref from_memory(Emitter *e, Ref stored, DType dtype) {
  if (dtype == DTYPE_F16)
    return emit_cast(e, LLVMFPExt, emit_cast(e, LLVMBitCast, stored, half_type(e)), e->m->f32);
  if (dtype == DTYPE_BF16) {
    Ref bits = emit_cast(e, LLVMZExt, stored, e->m->i32);
    return emit_cast(e, LLVMBitCast, emit_binary(e, LLVMShl, bits, integer_like(e, bits, 16)),
                     e->m->f32);
  }
  return dtype == DTYPE_BOOL ? emit_convert(e, stored, DTYPE_U8, dtype) : stored;
}

Ref to_memory(Emitter *e, Ref value, DType dtype) {
  if (dtype == DTYPE_F16)
    return emit_cast(e, LLVMBitCast, emit_cast(e, LLVMFPTrunc, value, half_type(e)), e->m->i16);
  if (dtype == DTYPE_BF16) {
    Ref bits = emit_cast(e, LLVMBitCast, value, e->m->i32);
    return emit_cast(e, LLVMTrunc, emit_binary(e, LLVMLShr, bits, integer_like(e, bits, 16)),
                     e->m->i16);
  }
  return dtype == DTYPE_BOOL ? emit_convert(e, value, dtype, DTYPE_U8) : value;
}

// The elements that the lanes address.
typedef struct {
  LLVMTypeRef element;
  Ref base;
  const Expr *index;
  const Expr *stride; // From one lane to the next; NULL if irregular.
  Ref mask;           // May be NULL or a scalar.
} Lanes;

static Lanes find_lanes(Emitter *e, Ref base, DType dtype, const Expr *index, Ref mask) {
  const Expr *stride =
      e->scope.lanes > 1 ? expr_stride(e->cx, index, e->scope.vector) : expr_int(e->cx, 0);
  return (Lanes){memory_type(e->m, dtype), base, index, stride, mask};
}

static bool has_stride(Lanes lanes, int64_t stride) {
  return lanes.stride && expr_is(lanes.stride, stride);
}

static Ref first_address(Emitter *e, Lanes lanes) {
  return offset_by(e, lanes.base, lanes.element, emit_first_index(e, lanes.index));
}

static Ref lane_of(Emitter *e, Ref value, int lane) {
  return lanes_of(value) > 1 ? some_lanes(e, value, lane, 1) : value;
}

// Lanes that are masked off are sent to `dummy`, which needs no branch.
static void list_addresses(Emitter *e, Lanes lanes, Ref dummy, Ref *addresses) {
  Ref first = lanes.stride ? first_address(e, lanes) : lanes.base;
  Ref offsets = emit_index(e, lanes.stride ? lanes.stride : lanes.index);
  for (int i = 0; i < e->scope.lanes; i++) {
    addresses[i] =
        offset_by(e, first, lanes.element,
                  lanes.stride ? times(e, offsets, count(e, i)) : lane_of(e, offsets, i));
    if (lanes.mask)
      addresses[i] = emit_select(e, lane_of(e, lanes.mask, i), addresses[i], dummy);
  }
}

static bool has_masked_moves(const Emitter *e, DType dtype) {
  return e->m->level >= LEVEL_V4 || dtype_bytes(dtype) >= 4;
}

// ---- Prefetching ----

void emit_prefetch(Emitter *e, Ref address) {
  enum { READ = 0, INTO_L2 = 2, DATA = 1 };
  LLVMTypeRef i32 = e->m->i32;
  emit_intrinsic(e, "llvm.prefetch", &e->m->pointer, 1,
                 (Ref[]){address, LLVMConstInt(i32, READ, false), LLVMConstInt(i32, INTO_L2, false),
                         LLVMConstInt(i32, DATA, false)},
                 4);
}

static void prefetch_ahead(Emitter *e, Lanes lanes, DType dtype) {
  if (!e->prefetch_distance || !has_stride(lanes, 1) ||
      (lanes.index->axes == axis_bit(e->scope.vector) && e->k->axes.count > 1))
    return;
  for (int at = 0; at < e->scope.lanes; at += line_elements(dtype))
    emit_prefetch(e, offset_by(e, first_address(e, lanes), lanes.element,
                               count(e, e->prefetch_distance + at)));
}

// ---- Loads ----

static Ref load_each_lane(Emitter *e, Lanes lanes) {
  Ref addresses[MAX_LANES] = {0};
  list_addresses(e, lanes, module_zeros(e->m), addresses);
  Ref vector = LLVMGetPoison(with_lanes(lanes.element, e->scope.lanes));
  for (int i = 0; i < e->scope.lanes; i++)
    vector = LLVMBuildInsertElement(e->b, vector, load_plain(e, lanes.element, addresses[i]),
                                    count(e, i), "");
  return vector;
}

// All of the lanes, or zeros if the mask has none.
static Ref load_together(Emitter *e, Lanes lanes, int width) {
  Ref address = first_address(e, lanes);
  if (lanes.mask)
    address = emit_select(e, any_lane(e, lanes.mask), address, module_zeros(e->m));
  return load_plain(e, with_lanes(lanes.element, width), address);
}

static Ref load_some(Emitter *e, Lanes lanes, DType dtype) {
  LLVMTypeRef type = with_lanes(lanes.element, e->scope.lanes);
  if (has_masked_moves(e, dtype))
    return emit_intrinsic(e, "llvm.masked.load", (LLVMTypeRef[]){type, e->m->pointer}, 2,
                          (Ref[]){first_address(e, lanes), LLVMConstInt(e->m->i32, 1, false),
                                  lanes.mask, LLVMConstNull(type)},
                          4);
  // Most vectors lie wholly on one side of a mask's edge.
  Ref result = emit_variable(e, type);
  Ref is_mixed =
      emit_and(e, any_lane(e, lanes.mask), any_lane(e, LLVMBuildNot(e->b, lanes.mask, "")));
  emit_first_index(e, lanes.index); // Any index that it loads must be there for both branches.
  Branch branch = begin_if(e, is_mixed);
  store_plain(e, load_each_lane(e, lanes), result);
  begin_else(e, &branch);
  store_plain(e, load_together(e, lanes, e->scope.lanes), result);
  end_if(e, branch);
  return load_plain(e, type, result);
}

Ref emit_load(Emitter *e, Ref base, DType dtype, const Expr *index, Ref guard) {
  Lanes lanes = find_lanes(e, base, dtype, index, guard);
  if (!has_stride(lanes, 0) || (guard && lanes_of(guard) > 1))
    lanes.mask = emit_and(e, guard, e->scope.mask);
  bool is_partial = lanes.mask && lanes_of(lanes.mask) > 1;
  prefetch_ahead(e, lanes, dtype);
  Ref stored;
  if (has_stride(lanes, 0)) {
    stored = load_together(e, lanes, 1);
    if (is_partial)
      stored = emit_select(e, lanes.mask, stored, LLVMConstNull(lanes.element));
  } else if (!has_stride(lanes, 1)) {
    stored = load_each_lane(e, lanes);
  } else {
    stored = is_partial ? load_some(e, lanes, dtype) : load_together(e, lanes, e->scope.lanes);
  }
  return from_memory(e, stored, dtype);
}

// ---- Stores ----

void emit_store(Emitter *e, Ref base, DType dtype, const Expr *index, Ref value, Ref mask) {
  Lanes lanes = find_lanes(e, base, dtype, index, mask);
  prefetch_ahead(e, lanes, dtype);
  Ref stored = to_memory(e, value, dtype);
  if (has_stride(lanes, 0)) {
    store_plain(e, lane_of(e, stored, 0), first_address(e, lanes));
    return;
  }
  stored = splat(e, stored, e->scope.lanes);
  if (has_stride(lanes, 1) && !mask) {
    store_plain(e, stored, first_address(e, lanes));
  } else if (has_stride(lanes, 1) && has_masked_moves(e, dtype)) {
    emit_intrinsic(
        e, "llvm.masked.store", (LLVMTypeRef[]){LLVMTypeOf(stored), e->m->pointer}, 2,
        (Ref[]){stored, first_address(e, lanes), LLVMConstInt(e->m->i32, 1, false), mask}, 4);
  } else {
    Ref addresses[MAX_LANES] = {0};
    list_addresses(e, lanes, emit_variable(e, e->m->i64), addresses);
    for (int i = 0; i < e->scope.lanes; i++)
      store_plain(e, lane_of(e, stored, i), addresses[i]);
  }
}
