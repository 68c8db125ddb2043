// Types that are unsupported, or not those that the rules give.
// RUN: %each-fails %s | FileCheck %s

!v = tensor<4xf32>
!h = tensor<4xbf16>
!i = tensor<4xi64>
!b = tensor<4xi1>
!d = tensor<?xf32>

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: a tensor needs a rank: write ? for each unknown size
func.func @f(%x: tensor<*xf32>) { return }

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: unsupported type: a value is a tensor, or a number of type i1, i64 or f64
func.func @f(%x: f32) { return }

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: unsupported type
func.func @f(%x: memref<4xf32>) { return }

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: unsupported type or attribute 'complex<...>'
func.func @f(%x: tensor<4xcomplex<f32>>) { return }

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: unsupported element type: use i1, ui8, i8, i16, i32, i64, f16, bf16, f32 or f64
func.func @f(%x: tensor<4xui16>) { return }

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: a tensor type may not have an encoding
func.func @f(%x: tensor<4xf32, "sparse">) { return }

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: a tensor has more than 16 dimensions
func.func @f(%x: tensor<1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1x1xf32>) { return }

// CHECK: <stdin>:[[@LINE+1]]:{{[0-9]+}}: error: a size does not fit in 64 bits
func.func @f(%x: tensor<4294967296x4294967296xf32>) { return }

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.neg' has a result of type f32[4], but it is written as tensor<5xf32>
func.func @f(%a: !v) {
  "amp.neg"(%a) : (!v) -> tensor<5xf32>
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.neg' has a result of type f32[4], but it is written as tensor<?x4xf32>
func.func @f(%a: !v) {
  "amp.neg"(%a) : (!v) -> tensor<?x4xf32>
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.neg' has a result of type f64, but it is written as tensor<f64>
func.func @f(%a: f64) {
  "amp.neg"(%a) : (f64) -> tensor<f64>
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.cast' has a result of type f64[4], but it is written as f64
func.func @f(%a: !v) {
  "amp.cast"(%a) : (!v) -> f64
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.add' has a result of type f32[4], but it is written as bf16[4]
func.func @f(%a: !v, %b: !h) {
  "amp.add"(%a, %b) : (!v, !h) -> !h
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.lt' has a result of type i1[4], but it is written as f32[4]
func.func @f(%a: !v, %b: !v) {
  "amp.lt"(%a, %b) : (!v, !v) -> !v
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.pad' has a size that is not the written one: _0 + 2 is not 1
func.func @f(%a: !d, %b: f64) {
  "amp.pad"(%a, %b) {before = [1], after = [1]} : (!d, f64) -> tensor<1xf32>
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.matmul' needs operands of one type, not f32 and i64
func.func @f(%a: !v, %b: !i) {
  "amp.matmul"(%a, %b) : (!v, !i) -> tensor<f32>
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.neg' is not defined on i1
func.func @f(%a: !b) {
  "amp.neg"(%a) : (!b) -> !b
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.bitwise_not' is not defined on f32
func.func @f(%a: !v) {
  "amp.bitwise_not"(%a) : (!v) -> !v
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.softmax' is not defined on i64
func.func @f(%a: !i) {
  "amp.softmax"(%a) : (!i) -> !i
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.where' needs a condition of i1, not i64
func.func @f(%a: !i, %b: !v, %c: !v) {
  "amp.where"(%a, %b, %c) : (!i, !v, !v) -> !v
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.constant' cannot give a number of f32; numbers are i1, i64 or f64
func.func @f() {
  "amp.constant"() {value = 1.0} : () -> tensor<f32>
  return
}

// CHECK: <stdin>:[[@LINE+2]]:{{[0-9]+}}: error: 'amp.matmul' needs operands of one type, not f32 and bf16
func.func @f(%a: !v, %b: !h) attributes {amp.typed} {
  "amp.matmul"(%a, %b) : (!v, !h) -> tensor<f32>
  return
}
