// The kernel IR's scalars as C expressions, with the meaning that the op table gives them.
#include "codegen/cuda/writer.h"

#include <inttypes.h>
#include <math.h>

const char *value_type(DType dtype) {
  static const char *const names[DTYPE_COUNT] = {
      [DTYPE_BOOL] = "bool", [DTYPE_U8] = "u8",   [DTYPE_I8] = "i8",     [DTYPE_I16] = "short",
      [DTYPE_I32] = "int",   [DTYPE_I64] = "i64", [DTYPE_F32] = "float", [DTYPE_F64] = "double"};
  return names[dtype_arithmetic(dtype)];
}

const char *write_number(Writer *w, DType dtype, Number value) {
  Context *cx = w->cx;
  const char *type = value_type(dtype);
  if (!dtype_is_float(dtype))
    return value.integer == INT64_MIN ? "i64(1ull << 63)"
                                      : format_string(cx, "%s(%" PRId64 ")", type, value.integer);
  if (!isfinite(value.real))
    return format_string(cx, "%s(%s)", type,
                         isnan(value.real) ? "NOT_A_NUMBER"
                         : value.real < 0  ? "-INFINITE"
                                           : "INFINITE");
  // In hexadecimal, by hand, as printf would take the decimal point from the locale.
  int exponent;
  int64_t digits = (int64_t)ldexp(frexp(fabs(value.real), &exponent), 53);
  for (exponent = digits ? exponent - 53 : 0; digits && digits % 2 == 0; digits /= 2)
    exponent++;
  return format_string(cx, "%s(%s0x%" PRIx64 "p%d)", type, signbit(value.real) ? "-" : "",
                       (uint64_t)digits, exponent);
}

static const char *write_convert(Writer *w, const char *x, DType from, DType to) {
  if (from == to)
    return x;
  if (to == DTYPE_BOOL)
    return format_string(w->cx, "%s != 0", x);
  if (dtype_is_low(to))
    return format_string(w->cx, "round_to_%s(%s)", dtype_name(to), x);
  bool saturates = dtype_is_float(from) && !dtype_is_float(to);
  return format_string(w->cx, saturates ? "%s(saturate(%s))" : "%s(%s)", value_type(to), x);
}

// ---- Primitives ----

static const char *const operators[OP_COUNT] = {
    [OP_ADD] = "+",        [OP_SUB] = "-", [OP_MUL] = "*",         [OP_DIV] = "/",
    [OP_EQ] = "==",        [OP_NE] = "!=", [OP_LT] = "<",          [OP_LE] = "<=",
    [OP_GT] = ">",         [OP_GE] = ">=", [OP_BITWISE_AND] = "&", [OP_BITWISE_OR] = "|",
    [OP_BITWISE_XOR] = "^"};

static const char *call(Writer *w, const char *function, const char *a, const char *b) {
  return format_string(w->cx, "%s(%s%s%s)", function, a, b ? ", " : "", b ? b : "");
}

static const char *apply_to_reals(Writer *w, Op op, DType dtype, const char *a, const char *b) {
  const char *name = op_table[op].name;
  switch (op) {
  case OP_NEG: return format_string(w->cx, "-%s", a);
  case OP_TRUNC_DIVIDE: return format_string(w->cx, "trunc(%s / %s)", a, b);
  case OP_ABS: name = "fabs"; break;
  case OP_ROUND: name = "rint"; break;
  case OP_NDTR: return call(w, name, a, NULL);
  case OP_SIN:
  case OP_COS:
  case OP_TAN: // The prelude's need no stack.
    return call(w, dtype == DTYPE_F64 ? name : format_string(w->cx, "%s_f32", name), a, NULL);
  default: break;
  }
  if (operators[op])
    return format_string(w->cx, "%s %s %s", a, operators[op], b);
  return call(w, format_string(w->cx, "%s%s", name, dtype == DTYPE_F64 ? "" : "f"), a, b);
}

// Arithmetic is unsigned, so that it wraps round.
static const char *apply_to_integers(Writer *w, Op op, DType dtype, const char *a, const char *b) {
  Context *cx = w->cx;
  const char *type = value_type(dtype), *bits = dtype == DTYPE_I64 ? "u64" : "u32";
  switch (op) {
  case OP_FLOOR:
  case OP_CEIL:
  case OP_ROUND:
  case OP_TRUNC: return a;
  case OP_NEG: return format_string(cx, "%s(-%s(%s))", type, bits, a);
  case OP_ABS: return format_string(cx, "%s < 0 ? %s(-%s(%s)) : %s", a, type, bits, a, a);
  case OP_BITWISE_NOT: return format_string(cx, dtype == DTYPE_BOOL ? "!%s" : "~%s", a);
  case OP_TRUNC_DIVIDE: return call(w, "quotient", a, b);
  case OP_FMOD: return call(w, "leftover", a, b);
  case OP_POW: return call(w, "integer_power", a, b);
  case OP_ROTATE_LEFT: return format_string(cx, "__funnelshift_l(%s, %s, %s)", a, a, b);
  default:
    ENSURE(cx, operators[op]);
    return format_string(cx, "%s(%s(%s) %s %s(%s))", type, bits, a, operators[op], bits, b);
  }
}

const char *write_apply(Writer *w, Op op, DType dtype, const char *a, const char *b) {
  if (op_table[op].typing == TYPING_COMPARE)
    return format_string(w->cx, "%s %s %s", a, operators[op], b);
  if (op == OP_MAXIMUM || op == OP_MINIMUM)
    return call(w, op_table[op].name, a, b);
  return dtype_is_float(dtype) ? apply_to_reals(w, op, dtype, a, b)
                               : apply_to_integers(w, op, dtype, a, b);
}

// ---- Scalars ----

// As in a sigmoid.
static bool is_one_plus_exp(const Scalar *s) {
  if (s->kind != SCALAR_APPLY || s->op != OP_ADD || s->dtype != DTYPE_F32)
    return false;
  const Scalar *power = s->operands[0], *one = s->operands[1];
  return power->kind == SCALAR_APPLY && power->op == OP_EXP && one->kind == SCALAR_CONSTANT &&
         one->value.real == 1;
}

static const char *compute_scalar(Writer *w, const Scalar *s) {
  // Whoever writes the loop of a reduction or a prefix also provides its value.
  ENSURE(w->cx, !scalar_is_reduction(s) && s->kind != SCALAR_PREFIX);
  if (s->kind == SCALAR_LOAD)
    return write_load(w, s);
  if (s->kind == SCALAR_INDEX)
    return s->index->is_size ? write_parameter(w, s->index)
                             : format_string(w->cx, "I(%s)", write_index(w, s->index));
  ENSURE(w->cx, s->operands[0] && (s->op != OP_DIV || s->operands[1]));
  const char *x[3] = {0};
  for (int i = 0; i < 3 && s->operands[i]; i++)
    x[i] = write_scalar(w, s->operands[i]);
  if (s->kind == SCALAR_CONVERT)
    return write_convert(w, x[0], s->operands[0]->dtype, s->dtype);
  if (s->kind == SCALAR_CHECK) // Its effect reports a failure. The kernel goes on, harmlessly.
    return format_string(w->cx, "%s ? %s : %s", x[1], x[0], write_number(w, s->dtype, s->value));
  if (s->op == OP_WHERE)
    return format_string(w->cx, "%s ? %s : %s", x[0], x[1], x[2]);
  if (s->op == OP_DIV && is_one_plus_exp(s->operands[1]))
    return call(w, "shrink", x[0], x[1]);
  return write_apply(w, s->op, s->operands[0]->dtype, x[0], x[1]);
}

const char *write_scalar(Writer *w, const Scalar *s) {
  if (s->kind == SCALAR_CONSTANT)
    return write_number(w, s->dtype, s->value);
  if (!w->scope.scalars[s->id]) {
    const char *value = compute_scalar(w, s), *name = new_name(w, "v");
    WRITE(w, "const %s %s = %s;", value_type(s->dtype), name, value);
    w->scope.scalars[s->id] = name;
  }
  return w->scope.scalars[s->id];
}

Scalars missing_scalars(const Writer *w, Scalars roots) {
  const Kernel *k = w->task->k;
  bool *is_missing = NEW_ARRAY(w->cx, bool, k->scalars.count);
  FOR_EACH (root, roots)
    is_missing[root->id] = true;
  for (int id = k->scalars.count - 1; id >= 0; id--) {
    const Scalar *s = k->scalars.items[id];
    is_missing[id] &= !w->scope.scalars[id];
    if (!is_missing[id] || scalar_is_reduction(s) || s->kind == SCALAR_PREFIX)
      continue;
    Scalars inputs = scalar_inputs(k, s);
    FOR_EACH (input, inputs)
      is_missing[input->id] = true;
  }
  Scalars missing = {0};
  FOR_EACH (s, k->scalars)
    if (is_missing[s->id])
      PUSH(w->cx, missing, s);
  return missing;
}

void begin_lanes_for(Writer *w, Scalars roots) {
  Scalars missing = missing_scalars(w, roots);
  FOR_EACH (s, missing)
    if (w->lanes > 1 && !(s->axes & axis_bit(AXIS_LANE)))
      write_scalar(w, s);
  begin_lanes(w);
}
