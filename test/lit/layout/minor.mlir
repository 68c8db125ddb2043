// RUN: ampc opt %s --decompose --layout | FileCheck %s

!x = tensor<2x16x8x8xf32>
!w = tensor<16x16x3x3xf32>

// One copy at each end, and none between the convolutions.
// CHECK-LABEL: @convolutions_stay_channels_last
// CHECK: "amp.contiguous"{{.+}} -> tensor<2x8x8x16xf32>
// CHECK: "amp.matmul"
// CHECK: "amp.maximum"{{.+}} {minor = [1]}
// CHECK-NOT: amp.contiguous
// CHECK: "amp.matmul"
// CHECK: %[[COPY:.+]] = "amp.contiguous"({{[^{]+}} -> tensor<2x16x8x8xf32>
// CHECK: return %[[COPY]]
func.func @convolutions_stay_channels_last(%x: !x, %w: !w) -> !x {
  %a = "amp.conv2d"(%x, %w) {padding = [1, 1]} : (!x, !w) -> !x
  %r = "amp.relu"(%a) : (!x) -> !x
  %y = "amp.conv2d"(%r, %w) {padding = [1, 1]} : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @channels_last_ends_need_no_copy
// CHECK-NOT: amp.contiguous
// CHECK: return
func.func @channels_last_ends_need_no_copy(%x: !x {amp.strides = [1024, 1, 128, 16]}, %w: !w) -> (!x {amp.strides = [1024, 1, 128, 16]}) {
  %y = "amp.conv2d"(%x, %w) {padding = [1, 1]} : (!x, !w) -> !x
  return %y : !x
}

// CHECK-LABEL: @each_result_gets_its_own_memory
// CHECK: %[[E:.+]] = "amp.exp"
// CHECK: %[[A:.+]] = "amp.contiguous"(%arg0)
// CHECK: %[[B:.+]] = "amp.contiguous"(%[[E]])
// CHECK: return %[[A]], %[[E]], %[[B]]
func.func @each_result_gets_its_own_memory(%x: !x) -> (!x, !x, !x) {
  %e = "amp.exp"(%x) : (!x) -> !x
  return %x, %e, %e : !x, !x, !x
}

// CHECK-LABEL: @parts_of_a_cat_are_copied_apart
// CHECK: %[[PART:.+]] = "amp.contiguous"{{.+}} -> tensor<2x8x8x16xf32>
// CHECK: "amp.cat"(%[[PART]], %{{.+}}) {dim = 3
// CHECK-NOT: amp.contiguous
// CHECK: "amp.matmul"
func.func @parts_of_a_cat_are_copied_apart(%x: !x {amp.strides = [1024, 1, 128, 16]}, %y: !x, %w: tensor<16x32x3x3xf32>) -> !x {
  %c = "amp.cat"(%y, %x) {dim = 1} : (!x, !x) -> tensor<2x32x8x8xf32>
  %z = "amp.conv2d"(%c, %w) {padding = [1, 1]} : (tensor<2x32x8x8xf32>, tensor<16x32x3x3xf32>) -> !x
  return %z : !x
}

// CHECK-LABEL: @updates_of_zeros_keep_their_layout
// CHECK: "amp.index_put"{{.+}}minor = [1]
func.func @updates_of_zeros_keep_their_layout(%g: !x {amp.strides = [1024, 1, 128, 16]}, %rows: tensor<8xi64>) -> !x {
  %zero = "amp.constant"() {value = 0.0} : () -> f64
  %zeros = "amp.full"(%zero) {shape = [2, 16, 8, 8]} : (f64) -> !x
  %put = "amp.index_put"(%zeros, %g, %rows) {dim = 2, accumulate = true} : (!x, !x, tensor<8xi64>) -> !x
  %y = "amp.exp"(%put) : (!x) -> !x
  return %y : !x
}
