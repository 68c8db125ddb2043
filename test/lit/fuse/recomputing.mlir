// A value with readers in several kernels is stored only if that is cheaper than computing it again.
// RUN: ampc opt %s --fuse | FileCheck %s

!m = tensor<64x32xf32>
!h = tensor<64x32xbf16>

// CHECK-LABEL: @cheap
// CHECK-NOT: :2 = "amp.fusion"
// CHECK-COUNT-2: "amp.mul"
func.func @cheap(%x: !h, %w: tensor<32xf32>) -> (tensor<64xf32>, tensor<32xf32>) {
  %y = "amp.mul"(%x, %w) : (!h, tensor<32xf32>) -> !m
  %rows = "amp.sum"(%y) {dims = [1]} : (!m) -> tensor<64xf32>
  %columns = "amp.sum"(%y) {dims = [0]} : (!m) -> tensor<32xf32>
  return %rows, %columns : tensor<64xf32>, tensor<32xf32>
}

// CHECK-LABEL: @costly
// CHECK: "amp.sin"
// CHECK-NOT: "amp.sin"
// CHECK: return
func.func @costly(%x: !m) -> (tensor<64xf32>, tensor<32xf32>) {
  %y = "amp.sin"(%x) : (!m) -> !m
  %rows = "amp.sum"(%y) {dims = [1]} : (!m) -> tensor<64xf32>
  %columns = "amp.sum"(%y) {dims = [0]} : (!m) -> tensor<32xf32>
  return %rows, %columns : tensor<64xf32>, tensor<32xf32>
}

// CHECK-LABEL: @long_columns
// CHECK: "amp.sum"({{.+}}) {{.+}} : (tensor<16x64x512xf32>) -> tensor<16x1x512xf32>
// CHECK: "amp.sum"({{.+}}) {{.+}} : (tensor<16x1x512xf32>) -> tensor<1x1x512xf32>
func.func @long_columns(%x: tensor<1024x512xf32>) -> tensor<512xf32> {
  %y = "amp.sum"(%x) {dims = [0]} : (tensor<1024x512xf32>) -> tensor<512xf32>
  return %y : tensor<512xf32>
}

// Only the sine is stored: the products negate and double it as they pack it.
// CHECK-LABEL: @rescaled_operands
// CHECK-NOT: :2 = "amp.fusion"
// CHECK: "amp.sin"
// CHECK-NEXT: "amp.yield"
// CHECK: "amp.neg"
// CHECK-NEXT: "amp.matmul"
// CHECK: "amp.mul"
// CHECK-NEXT: "amp.matmul"
func.func @rescaled_operands(%x: !m, %w: tensor<32x32xf32>) -> (!m, !m) {
  %y = "amp.sin"(%x) : (!m) -> !m
  %negative = "amp.neg"(%y) : (!m) -> !m
  %a = "amp.matmul"(%negative, %w) : (!m, tensor<32x32xf32>) -> !m
  %two = "amp.constant"() {value = 2.0 : f64} : () -> f64
  %double = "amp.mul"(%y, %two) : (!m, f64) -> !m
  %b = "amp.matmul"(%double, %w) : (!m, tensor<32x32xf32>) -> !m
  return %a, %b : !m, !m
}
