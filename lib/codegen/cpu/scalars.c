// Emits the kernel IR's indices, scalars and effects at the current point of the loop nest.
#include "codegen/cpu/emitter.h"

// ---- Indices ----

static Ref index_value(Emitter *e, const Expr *index, bool first_lane);

static Ref floor_divide(Emitter *e, const Atom *atom, Ref a, Ref b) {
  if (expr_at_most(e->cx, expr_int(e->cx, 0), atom->left))
    return over(e, a, b);
  // For a negative a, floor(a / b) is ~(~a / b).
  Ref sign = emit_binary(e, LLVMAShr, a, count(e, 63));
  return emit_binary(e, LLVMXor, over(e, emit_binary(e, LLVMXor, a, sign), b), sign);
}

static Ref atom_value(Emitter *e, const Atom *atom, bool first_lane) {
  if (atom->kind == ATOM_SYMBOL)
    return emit_symbol(e, atom->number);
  if (atom->kind == ATOM_LOADED)
    return emit_scalar(e, e->k->scalars.items[atom->number]);
  if (atom->kind == ATOM_AXIS) {
    ENSURE(e->cx, e->scope.bound & atom->axes);
    Ref value = e->scope.axes[atom->number];
    bool is_spread = atom->number == e->scope.vector && !first_lane;
    return is_spread ? plus(e, value, lane_numbers(e->m->i64, e->scope.lanes)) : value;
  }
  Ref a = index_value(e, atom->left, first_lane), b = index_value(e, atom->right, first_lane);
  if (atom->kind == ATOM_DIV)
    return floor_divide(e, atom, a, b);
  return atom->kind == ATOM_MIN ? least(e, a, b) : greatest(e, a, b);
}

// Terms that are the same in every lane are summed first, as scalars.
static Ref index_value(Emitter *e, const Expr *index, bool first_lane) {
  Ref sums[2] = {count(e, 0), count(e, 0)};
  for (int t = 0; t < index->term_count; t++) {
    Ref product = count(e, index->terms[t].coefficient);
    for (int f = 0; f < index->terms[t].degree; f++)
      product = times(e, atom_value(e, index->terms[t].factors[f], first_lane), product);
    Ref *sum = &sums[lanes_of(product) > 1];
    *sum = plus(e, product, *sum);
  }
  return plus(e, sums[0], sums[1]);
}

Ref emit_index(Emitter *e, const Expr *index) { return index_value(e, index, false); }
Ref emit_first_index(Emitter *e, const Expr *index) { return index_value(e, index, true); }

// ---- Scalars ----

static Ref emit_check(Emitter *e, const Scalar *s, Ref x, Ref ok, Ref guard) {
  Ref is_wrong = emit_and(e, LLVMBuildNot(e->b, ok, ""), guard);
  if (lanes_of(is_wrong) > 1)
    is_wrong = emit_and(e, is_wrong, e->scope.mask);
  emit_failure(e, any_lane(e, is_wrong), s->number);
  return guard || e->scope.mask ? emit_select(e, ok, x, emit_number(e, s->dtype, s->value)) : x;
}

static Ref emit_prefix(Emitter *e, const Scalar *s, Ref x) {
  Ref variable = e->prefixes[s->id];
  Ref sum = emit_apply(e, s->op, s->dtype, load_variable(e, variable), x, NULL);
  store_plain(e, sum, variable);
  return sum;
}

// Measured from the first lane, both sides fit 32 bits, which takes half the registers.
static Ref compare_lane_numbers(Emitter *e, Op op, int side, const Expr *index, Ref other) {
  Ref first = emit_first_index(e, index), x[2];
  other = least(e, greatest(e, other, minus(e, first, count(e, 1))),
                plus(e, first, count(e, e->scope.lanes)));
  x[side] = lane_numbers(e->m->i32, e->scope.lanes);
  x[!side] = emit_cast(e, LLVMTrunc, minus(e, other, first), e->m->i32);
  return emit_apply(e, op, DTYPE_I32, x[0], x[1], NULL);
}

// NULL unless it compares an index that counts along the lanes with what is the same in all of
// them, as a one-hot or a causal mask does.
static Ref compare_with_count(Emitter *e, const Scalar *s, const Ref *x) {
  if (s->kind != SCALAR_APPLY || op_table[s->op].typing != TYPING_COMPARE || !s->operands[0] ||
      !s->operands[1])
    return NULL;
  for (int side = 0; side < 2; side++) {
    const Scalar *index = s->operands[side];
    if (index->kind == SCALAR_INDEX && lanes_of(x[side]) > 1 && lanes_of(x[!side]) == 1 &&
        index_is_adjacent(e->k, index->index, e->scope.vector))
      return compare_lane_numbers(e, s->op, side, index->index, x[!side]);
  }
  return NULL;
}

static Ref compute_scalar(Emitter *e, const Scalar *s) {
  ENSURE(e->cx, !scalar_is_reduction(s)); // Whoever writes its loop also provides its value.
  Ref x[3] = {0};
  for (int i = 0; i < 3 && s->operands[i]; i++)
    x[i] = emit_scalar(e, s->operands[i]);
  Ref compared = compare_with_count(e, s, x);
  if (compared)
    return compared;
  const Scalar *typed = s->operands[s->op == OP_WHERE];
  DType from = typed ? typed->dtype : DTYPE_NONE;
  switch (s->kind) {
  case SCALAR_CONSTANT: return emit_number(e, s->dtype, s->value);
  case SCALAR_INDEX: return emit_index(e, s->index);
  case SCALAR_LOAD: return emit_load(e, emit_buffer(e, s->number), s->dtype, s->index, x[0]);
  case SCALAR_CONVERT: return emit_convert(e, x[0], from, s->dtype);
  case SCALAR_CHECK: return emit_check(e, s, x[0], x[1], x[2]);
  case SCALAR_PREFIX: return emit_prefix(e, s, x[0]);
  default: return emit_apply(e, s->op, from, x[0], x[1], x[2]);
  }
}

Ref emit_scalar(Emitter *e, const Scalar *s) {
  if (!e->scope.scalars[s->id]) {
    Ref value = compute_scalar(e, s);
    e->scope.scalars[s->id] = value;
  }
  return e->scope.scalars[s->id];
}

void emit_effect(Emitter *e, Effect effect) {
  Ref value = emit_scalar(e, effect.value);
  if (effect.buffer == NO_STORE)
    return;
  Ref base = emit_buffer(e, effect.buffer);
  if (effect.accumulates) {
    Ref before = emit_load(e, base, effect.dtype, effect.index, e->scope.fresh);
    value = emit_convert(e, emit_apply(e, OP_ADD, effect.dtype, before, value, NULL),
                         dtype_arithmetic(effect.dtype), effect.dtype);
  }
  // Writing an element twice does no harm, unless a scatter has since written it again or
  // the first time changed what it is computed from.
  bool only_once = e->k->kind == KERNEL_SCATTER || e->k->overwrites_loads;
  emit_store(e, base, effect.dtype, effect.index, value,
             only_once ? e->scope.fresh : e->scope.mask);
}
