// f16 holds 6e-8 to 65504. bf16 has the range of f32, less its very largest values.
// RUN: ampc explain %s --dtype f16 --target cuda --policy cpu | FileCheck %s --implicit-check-not=overflow --implicit-check-not=underflow
// RUN: ampc explain %s --dtype bf16 | FileCheck %s --check-prefix=BF16 --implicit-check-not=overflow --implicit-check-not=underflow
// RUN: ampc explain %s --dtype f32 | FileCheck %s --check-prefix=F32

// CHECK: m.py:1: warning: overflow in layers.0, and at 1 more op
// CHECK-NEXT: The constant -1e+09 does not fit f16, and can become -inf in where.
// CHECK: m.py:2: warning: overflow
// CHECK-NEXT: The constant -100000 does not fit f16, and can become -inf in the cast for mm at m.py:3.
// CHECK: m.py:4: warning: underflow
// CHECK-NEXT: The constant 1e-12 does not fit f16, and can become 0 in add.
// CHECK: m.py:5: warning: overflow
// BF16: m.py:5: warning: overflow
// BF16-NEXT: The constant -3.40282e+38 does not fit bf16
// F32: 0 warnings

!t = tensor<8x8xf32>
!mask = tensor<8x8xi1>
func.func @main(%x: !t, %mask: !mask) -> (!t, !t, !t, !t, !t, !t, !t, !t) {
  %huge = "amp.constant"() {value = -1.0e9} : () -> f64
  %large = "amp.constant"() {value = -100000} : () -> i64
  %tiny = "amp.constant"() {value = 1.0e-12} : () -> f64
  %least = "amp.constant"() {value = -3.4028234663852886e38} : () -> f64
  %fits = "amp.constant"() {value = -65504.0} : () -> f64
  %infinity = "amp.constant"() {value = 0xFFF0000000000000 : f64} : () -> f64
  %low = "amp.mm"(%x, %x) : (!t, !t) -> !t

  %0 = "amp.where"(%mask, %huge, %low) : (!mask, f64, !t) -> !t loc("layers.0"("m.py":1:0))
  %1 = "amp.where"(%mask, %huge, %0) : (!mask, f64, !t) -> !t loc("layers.1"("m.py":1:0))
  %bias = "amp.mul"(%x, %large) : (!t, i64) -> !t loc("m.py":2:0)
  %turned = "amp.transpose"(%bias) : (!t) -> !t
  %2 = "amp.mm"(%turned, %x) : (!t, !t) -> !t loc("m.py":3:0)
  %3 = "amp.add"(%low, %tiny) : (!t, f64) -> !t loc("m.py":4:0)
  %4 = "amp.where"(%mask, %least, %low) : (!mask, f64, !t) -> !t loc("m.py":5:0)

  // These do no harm.
  %5 = "amp.where"(%mask, %fits, %low) : (!mask, f64, !t) -> !t
  %6 = "amp.where"(%mask, %infinity, %low) : (!mask, f64, !t) -> !t
  %7 = "amp.maximum"(%low, %huge) : (!t, f64) -> !t
  %wide = "amp.where"(%mask, %huge, %x) : (!mask, f64, !t) -> !t
  %shares = "amp.softmax"(%wide) : (!t) -> !t
  %shifted = "amp.add"(%shares, %tiny) : (!t, f64) -> !t
  %8 = "amp.mm"(%shifted, %x) : (!t, !t) -> !t
  return %1, %2, %3, %4, %5, %6, %7, %8 : !t, !t, !t, !t, !t, !t, !t, !t
}
