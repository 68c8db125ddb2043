// exp, log, tanh, erf and ndtr as inline polynomials, because LLVM would call libm for each lane
// and a vector library would cost a call and spill every register round it.
//
// Each polynomial is a minimax fit over the stated range, weighted by its effect on the result's
// relative error, with the coefficients rounded to f32 one at a time. Highest power first.
#include "codegen/cpu/emitter.h"

#include <math.h>

// Adding a shifter rounds to an integer, and leaves that in the low bits with exponents' biases.
static const double one_bias = 0x1.8p23 + 127, two_biases = 0x1.8p23 + 254;
static const double ln2_high = 0x1.62e4p-1, ln2_low = M_LN2 - 0x1.62e4p-1;

static Ref fused(Emitter *e, Ref a, Ref b, Ref c) { return emit_builtin(e, "llvm.fma", a, b, c); }
static Ref add(Emitter *e, Ref a, double b) {
  return emit_binary(e, LLVMFAdd, a, real_like(e, a, b));
}
static Ref multiply(Emitter *e, Ref a, Ref b) { return emit_binary(e, LLVMFMul, a, b); }
static Ref bits_of(Emitter *e, Ref x) { return emit_cast(e, LLVMBitCast, x, e->m->i32); }
static Ref from_bits(Emitter *e, Ref x) { return emit_cast(e, LLVMBitCast, x, e->m->f32); }
static Ref shift(Emitter *e, LLVMOpcode opcode, Ref x, int bits) {
  return emit_binary(e, opcode, x, integer_like(e, x, bits));
}
static Ref is(Emitter *e, Ref x, LLVMRealPredicate predicate, double y) {
  return compare_reals(e, predicate, x, real_like(e, x, y));
}

// `limit` where x is beyond it, and otherwise x, even if that is NaN.
static Ref clamp(Emitter *e, Ref x, LLVMRealPredicate beyond, double limit) {
  return emit_select(e, is(e, x, beyond, limit), real_like(e, x, limit), x);
}

#define POLYNOMIAL(e, x, ...)                                                                      \
  horner(e, x, (const double[]){__VA_ARGS__}, COUNT_OF(((double[]){__VA_ARGS__})))

static Ref horner(Emitter *e, Ref x, const double *coefficients, int terms) {
  Ref sum = real_like(e, x, coefficients[0]);
  for (int i = 1; i < terms; i++)
    sum = fused(e, sum, x, real_like(e, x, coefficients[i]));
  return sum;
}

// exp(x) / 2^n for the n that brings it near 1. `*shifted` is n + shifter.
static Ref exp_fraction(Emitter *e, Ref x, double shifter, Ref *shifted) {
  *shifted = fused(e, x, real_like(e, x, M_LOG2E), real_like(e, x, shifter));
  Ref n = add(e, *shifted, -shifter);
  Ref r = fused(e, n, real_like(e, x, -ln2_low), fused(e, n, real_like(e, x, -ln2_high), x));
  // |r| <= ln(2) / 2
  return POLYNOMIAL(e, r, 0.00138198235, 0.00836868677, 0.0416682772, 0.166665211, 0.49999994, 1,
                    1);
}

// From the biased exponent in the low bits of `n`.
static Ref power_of_two(Emitter *e, Ref n) { return from_bits(e, shift(e, LLVMShl, n, 23)); }

// fraction * 2^n, where it does not vanish. Subnormal and infinite results come out right.
static Ref scale(Emitter *e, Ref fraction, Ref shifted, Ref vanishes) {
  enum { REGISTER = 16, CURRENT_ROUNDING = 4 };
  int lanes = lanes_of(fraction);
  Ref zero = real_like(e, fraction, 0);
  if (e->m->level < LEVEL_V4 || lanes < REGISTER) {
    // Subnormal products are slow on some CPUs, so lanes that vanish avoid them.
    Ref n = emit_select(e, vanishes, bits_of(e, zero), bits_of(e, shifted));
    Ref half = shift(e, LLVMAShr, n, 1);
    Ref result = multiply(e, multiply(e, fraction, power_of_two(e, half)),
                          power_of_two(e, minus(e, n, half)));
    return emit_select(e, vanishes, zero, result);
  }
  Ref n = add(e, shifted, -two_biases), keeps = LLVMBuildNot(e->b, vanishes, ""), result = zero;
  for (int first = 0; first < lanes; first += REGISTER) {
    Ref arguments[] = {some_lanes(e, fraction, first, REGISTER), some_lanes(e, n, first, REGISTER),
                       some_lanes(e, zero, first, REGISTER),
                       LLVMBuildBitCast(e->b, some_lanes(e, keeps, first, REGISTER), e->m->i16, ""),
                       LLVMConstInt(e->m->i32, CURRENT_ROUNDING, false)};
    Ref part = emit_intrinsic(e, "llvm.x86.avx512.mask.scalef.ps.512", NULL, 0, arguments, 5);
    result = emit_intrinsic(e, "llvm.vector.insert",
                            (LLVMTypeRef[]){LLVMTypeOf(result), LLVMTypeOf(part)}, 2,
                            (Ref[]){result, part, count(e, first)}, 3);
  }
  return result;
}

Ref emit_exp(Emitter *e, Ref x) {
  Ref shifted, fraction = exp_fraction(e, clamp(e, x, LLVMRealOGT, 89), two_biases, &shifted);
  return scale(e, fraction, shifted, is(e, x, LLVMRealOLT, -104));
}

Ref emit_log(Emitter *e, Ref x) {
  Ref is_subnormal = is(e, x, LLVMRealOLT, 0x1p-126);
  Ref bits = bits_of(e, emit_select(e, is_subnormal, multiply(e, x, real_like(e, x, 0x1p23)), x));
  // x = 2^n * (1 + f), with 1 + f between the square roots of 1/2 and 2.
  Ref exponent = shift(e, LLVMAShr, minus(e, bits, integer_like(e, bits, 0x3f3504f3)), 23);
  Ref f = add(e, from_bits(e, minus(e, bits, shift(e, LLVMShl, exponent, 23))), -1);
  Ref n = emit_cast(e, LLVMSIToFP, exponent, e->m->f32);
  n = emit_select(e, is_subnormal, add(e, n, -23), n);

  Ref curve = POLYNOMIAL(e, f, -0.0763694048, 0.127624854, -0.131595507, 0.142015398, -0.166234106,
                         0.200012431, -0.250008196, 0.333333313, -0.5);
  Ref small = fused(e, curve, multiply(e, f, f), multiply(e, n, real_like(e, x, ln2_low)));
  Ref result = fused(e, n, real_like(e, x, ln2_high), emit_binary(e, LLVMFAdd, f, small));

  result = emit_select(e, is(e, x, LLVMRealOEQ, INFINITY), x, result);
  result = emit_select(e, is(e, x, LLVMRealOEQ, 0), real_like(e, x, -INFINITY), result);
  return emit_select(e, is(e, x, LLVMRealULT, 0), real_like(e, x, NAN), result);
}

// An odd function from its forms for |x| below and above `boundary`. NaN takes the first.
static Ref odd(Emitter *e, Ref x, Ref magnitude, double boundary, Ref below, Ref above) {
  Ref result = emit_select(e, is(e, magnitude, LLVMRealOGE, boundary), above, below);
  return emit_builtin(e, "llvm.copysign", result, x, NULL);
}

Ref emit_tanh(Emitter *e, Ref x) {
  Ref a = clamp(e, emit_builtin(e, "llvm.fabs", x, NULL, NULL), LLVMRealOGT, 10);
  Ref square = multiply(e, a, a), shifted;
  Ref curve =
      POLYNOMIAL(e, square, -0.00571620278, 0.0206497088, -0.0537431724, 0.133314863, -0.333332837);
  Ref below = fused(e, multiply(e, curve, square), a, a);

  Ref fraction = exp_fraction(e, emit_binary(e, LLVMFAdd, a, a), one_bias, &shifted);
  Ref denominator = fused(e, fraction, power_of_two(e, bits_of(e, shifted)), real_like(e, x, 1));
  Ref above = add(e, emit_binary(e, LLVMFDiv, real_like(e, x, -2), denominator), 1);
  return odd(e, x, a, 0.625, below, above);
}

// 2^x for x from -127, which gives 0, up to 0.
static Ref small_power_of_two(Emitter *e, Ref x) {
  Ref shifted = add(e, x, one_bias);
  Ref r = emit_binary(e, LLVMFSub, x, add(e, shifted, -one_bias));
  // |r| <= 1 / 2
  Ref fraction =
      POLYNOMIAL(e, r, 0.0013269406, 0.00967129413, 0.0555071123, 0.240222469, 0.693147004, 1);
  return multiply(e, fraction, power_of_two(e, bits_of(e, shifted)));
}

Ref emit_erf(Emitter *e, Ref x) {
  Ref a = clamp(e, emit_builtin(e, "llvm.fabs", x, NULL, NULL), LLVMRealOGT, 4);
  Ref curve = POLYNOMIAL(e, multiply(e, a, a), 7.80690316e-05, -0.00079978531, 0.0051871622,
                         -0.0268533472, 0.112835787, -0.37612626, 0.128379166);
  Ref below = fused(e, curve, a, a);

  // From 1 to 4, 1 - erf(a) is 2 to the power of a polynomial in a - 1.
  Ref power = POLYNOMIAL(e, add(e, a, -1), -0.00167140074, 0.0130583653, -0.0592265725, -1.2165029,
                         -3.80721498, -2.66841674);
  Ref above = emit_binary(e, LLVMFSub, real_like(e, x, 1), small_power_of_two(e, power));
  return odd(e, x, a, 1, below, above);
}

// Half the work of erf, since only the absolute error counts, as in PyTorch's (1 + erf) / 2.
Ref emit_ndtr(Emitter *e, Ref x) {
  // Up to 6.5 the tail is 2 to the power of this. Beyond, both fall to nothing.
  Ref power = POLYNOMIAL(e, emit_builtin(e, "llvm.fabs", x, NULL, NULL), -1.38426265e-06,
                         2.27545479e-05, -0.000111275505, -0.00030653819, 0.00726788444,
                         -0.0526241288, -0.459170878, -1.1511091, -0.99999994);
  Ref tail = small_power_of_two(e, clamp(e, power, LLVMRealOLT, -127));
  return emit_select(e, is(e, x, LLVMRealOGT, 0),
                     emit_binary(e, LLVMFSub, real_like(e, x, 1), tail), tail);
}
