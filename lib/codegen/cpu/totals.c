#include "codegen/cpu/totals.h"

#include <math.h>

// The error of a running f32 sum grows with its length, so a long one is emptied this often.
enum { CARRY_STEPS = 32 };

static bool is_real_extremum(const Scalar *s) {
  return dtype_is_float(s->dtype) && (s->op == OP_MAXIMUM || s->op == OP_MINIMUM);
}

// A maximum that ignores NaN is one quick instruction, so NaN is noted on the side.
static Ref combine(Emitter *e, const Scalar *s, Ref x, Ref total) {
  if (!is_real_extremum(s))
    return emit_apply(e, s->op, s->dtype, x, total, NULL);
  Ref wins = emit_apply(e, s->op == OP_MAXIMUM ? OP_GT : OP_LT, s->dtype, x, total, NULL);
  return emit_select(e, wins, x, total);
}

static Ref identity_of(Emitter *e, const Scalar *s, int lanes) {
  return splat(e, emit_number(e, s->dtype, op_identity(s->op, s->dtype)), lanes);
}

Totals start_totals(Emitter *e, Scalars reductions, Vectorization vector) {
  AxisSet inner = kernel_axes(e->k, ROLE_INNER), along = axis_bit(vector.axis);
  Totals totals = {.spans_lanes = inner & along};
  const Expr *length = kernel_volume(e->k, inner);
  bool is_long = !length->is_static ||
                 length->estimate > 4.0 * CARRY_STEPS * (totals.spans_lanes ? vector.lanes : 1);
  FOR_EACH (s, reductions) {
    int lanes = totals.spans_lanes || s->axes & along ? vector.lanes : 1;
    Total total = {.reduction = s, .running = variable_holding(e, identity_of(e, s, lanes))};
    if (is_real_extremum(s)) {
      int flags = totals.spans_lanes && lanes > e->m->width ? e->m->width : lanes;
      total.saw_nan = variable_holding(e, LLVMConstNull(with_lanes(e->m->i32, flags)));
    }
    if (is_long && s->op == OP_ADD && s->dtype == DTYPE_F32) {
      total.carried =
          variable_holding(e, LLVMConstNull(with_lanes(register_type(e->m, DTYPE_F64), lanes)));
      totals.steps = totals.steps ? totals.steps : variable_holding(e, count(e, 0));
    }
    PUSH(e->cx, totals.all, total);
  }
  FOR_EACH (s, e->k->scalars)
    if (s->kind == SCALAR_PREFIX)
      e->prefixes[s->id] =
          variable_holding(e, identity_of(e, s, s->axes & along ? vector.lanes : 1));
  return totals;
}

// One comparison looks at two registers. The flags are integers, since LLVM would pack booleans.
static void note_nans(Emitter *e, Ref saw_nan, Ref x) {
  Ref flags = load_variable(e, saw_nan);
  int part = lanes_of(flags), half = lanes_of(x) / 2;
  for (int at = 0; at == 0 || at < half; at += part) {
    Ref is_nan = half < part ? compare_reals(e, LLVMRealUNO, x, x)
                             : compare_reals(e, LLVMRealUNO, some_lanes(e, x, at, part),
                                             some_lanes(e, x, half + at, part));
    flags = emit_binary(e, LLVMOr, flags, emit_cast(e, LLVMSExt, is_nan, e->m->i32));
  }
  store_plain(e, flags, saw_nan);
}

static void add_point(Emitter *e, Total total, bool spans_lanes) {
  const Scalar *s = total.reduction;
  Ref x = emit_scalar(e, s->operands[0]);
  Ref y = s->operands[1] ? emit_scalar(e, s->operands[1]) : NULL;
  // Seeing an element twice does not change a maximum.
  Ref counts = s->op == OP_ADD || s->op == OP_MUL ? e->scope.fresh : e->scope.mask;
  if (spans_lanes && counts) {
    x = emit_select(e, counts, x, identity_of(e, s, 1));
    y = y ? emit_select(e, counts, y, identity_of(e, s, 1)) : NULL;
  }

  Ref before = load_variable(e, total.running);
  if (y && dtype_is_float(s->dtype))
    store_plain(e, emit_builtin(e, "llvm.fma", x, y, before), total.running);
  else
    store_plain(e, combine(e, s, y ? emit_apply(e, OP_MUL, s->dtype, x, y, NULL) : x, before),
                total.running);
  if (total.saw_nan)
    note_nans(e, total.saw_nan, x);
}

static Ref carried_sum(Emitter *e, Total total) {
  Ref part = emit_convert(e, load_variable(e, total.running), DTYPE_F32, DTYPE_F64);
  return emit_binary(e, LLVMFAdd, load_variable(e, total.carried), part);
}

void add_to_totals(Emitter *e, const Totals *totals) {
  FOR_EACH (total, totals->all)
    add_point(e, total, totals->spans_lanes);
  if (!totals->steps)
    return;
  Ref steps = plus(e, load_variable(e, totals->steps), count(e, 1));
  store_plain(e, steps, totals->steps);
  Branch is_due = begin_if(e, compare_integers(e, LLVMIntEQ, steps, count(e, CARRY_STEPS)));
  store_plain(e, count(e, 0), totals->steps);
  FOR_EACH (total, totals->all) {
    if (!total.carried)
      continue;
    // Volatile keeps it in memory, away from the loop's registers, and keeps this a branch.
    LLVMSetVolatile(LLVMBuildStore(e->b, carried_sum(e, total), total.carried), true);
    store_plain(e, LLVMConstNull(LLVMGetAllocatedType(total.running)), total.running);
  }
  end_if(e, is_due);
}

void finish_totals(Emitter *e, const Totals *totals) {
  FOR_EACH (total, totals->all) {
    const Scalar *s = total.reduction;
    Ref value = total.carried ? carried_sum(e, total) : load_variable(e, total.running);
    for (int half = totals->spans_lanes ? lanes_of(value) / 2 : 0; half > 0; half /= 2)
      value = combine(e, s, some_lanes(e, value, 0, half), some_lanes(e, value, half, half));
    if (total.saw_nan) {
      Ref saw_nan = emit_convert(e, load_variable(e, total.saw_nan), DTYPE_I32, DTYPE_BOOL);
      value = emit_select(e, totals->spans_lanes ? any_lane(e, saw_nan) : saw_nan,
                          real_like(e, value, NAN), value);
    }
    e->scope.scalars[s->id] = total.carried ? emit_convert(e, value, DTYPE_F64, DTYPE_F32) : value;
  }
}
