// RUN: ampc opt %s --decompose | FileCheck %s
// RUN: ampc opt %s --decompose > %t && ampc opt %t --decompose | diff - %t
// RUN: ampc opt %s --decompose --decompose --matmul-precision medium | FileCheck %s --check-prefix=MEDIUM

!b = tensor<8x32xbf16>

// The bias is added before the one rounding.
// CHECK-LABEL: @linear_rounds_once
// CHECK: %[[WT:.+]] = "amp.permute"(%arg1)
// CHECK: %[[P:.+]] = "amp.matmul"(%arg0, %[[WT]]) {dtype = f32}
// CHECK: %[[S:.+]] = "amp.add"(%[[P]], %{{.+}}) {{.+}} -> tensor<8x32xf32>
// CHECK: "amp.cast"(%[[S]]) {inserted} {{.+}} -> tensor<8x32xbf16>
func.func @linear_rounds_once(%x: !b, %w: tensor<32x32xbf16>, %bias: tensor<32xbf16>) -> !b {
  %y = "amp.linear"(%x, %w, %bias) : (!b, tensor<32x32xbf16>, tensor<32xbf16>) -> !b
  return %y : !b
}

// CHECK-LABEL: @softmax_runs_in_f32
// CHECK: %[[X:.+]] = "amp.cast"(%arg0) {inserted} {{.+}} -> tensor<8x32xf32>
// CHECK: "amp.amax"(%[[X]])
// CHECK: "amp.exp"{{.+}} -> tensor<8x32xf32>
// CHECK: "amp.sum"{{.+}} -> tensor<8x1xf32>
// CHECK: "amp.cast"{{.+}} -> tensor<8x32xbf16>
func.func @softmax_runs_in_f32(%x: !b) -> !b {
  %y = "amp.softmax"(%x) : (!b) -> !b
  return %y : !b
}

// MEDIUM-LABEL: @convolution_is_a_matmul_of_windows
// MEDIUM: "amp.matmul"{{.+}} {precision = "highest"}
// CHECK-LABEL: @convolution_is_a_matmul_of_windows
// CHECK-COUNT-2: "amp.unfold"
// CHECK: "amp.matmul"{{.+}} (tensor<2x4x4x144xf32>, tensor<144x8xf32>)
func.func @convolution_is_a_matmul_of_windows(%x: tensor<2x16x8x8xf32>, %w: tensor<8x16x3x3xf32>) -> tensor<2x8x4x4xf32> {
  %y = "amp.conv2d"(%x, %w) {stride = [2, 2], padding = [1, 1]} : (tensor<2x16x8x8xf32>, tensor<8x16x3x3xf32>) -> tensor<2x8x4x4xf32>
  return %y : tensor<2x8x4x4xf32>
}

// MEDIUM-LABEL: @a_vector_becomes_a_matrix
// MEDIUM: "amp.matmul"{{.+}} {precision = "medium"}
// CHECK-LABEL: @a_vector_becomes_a_matrix
// CHECK: "amp.matmul"{{.+}} (tensor<3x5xf32>, tensor<5x1xf32>)
func.func @a_vector_becomes_a_matrix(%a: tensor<3x5xf32>, %v: tensor<5xf32>) -> tensor<3xf32> {
  %y = "amp.matmul"(%a, %v) : (tensor<3x5xf32>, tensor<5xf32>) -> tensor<3xf32>
  return %y : tensor<3xf32>
}

// CHECK-LABEL: @a_long_sum_has_two_stages
// CHECK: "amp.sum"{{.+}} (tensor<25x4096xf32>) -> tensor<25xf32>
// CHECK: "amp.sum"{{.+}} (tensor<25xf32>) -> tensor<f32>
func.func @a_long_sum_has_two_stages(%x: tensor<100000xbf16>) -> tensor<bf16> {
  %y = "amp.sum"(%x) : (tensor<100000xbf16>) -> tensor<bf16>
  return %y : tensor<bf16>
}

// CHECK-LABEL: @a_deep_product_sums_runs
// CHECK: "amp.matmul"{{.+}} (tensor<4x64x768xbf16>, tensor<4x768x32xbf16>) -> tensor<4x64x32xf32>
// CHECK: "amp.sum"{{.+}} -> tensor<64x32xf32>
func.func @a_deep_product_sums_runs(%a: tensor<64x3072xbf16>, %b: tensor<3072x32xbf16>) -> tensor<64x32xbf16> {
  %y = "amp.matmul"(%a, %b) : (tensor<64x3072xbf16>, tensor<3072x32xbf16>) -> tensor<64x32xbf16>
  return %y : tensor<64x32xbf16>
}

// MEDIUM-LABEL: @a_deep_convolution_stays_whole
// MEDIUM-NOT: "amp.sum"
// MEDIUM: return
func.func @a_deep_convolution_stays_whole(%x: tensor<1x1024x8x8xf32>, %w: tensor<64x1024x3x3xf32>) -> tensor<1x64x6x6xf32> {
  %y = "amp.conv2d"(%x, %w) : (tensor<1x1024x8x8xf32>, tensor<64x1024x3x3xf32>) -> tensor<1x64x6x6xf32>
  return %y : tensor<1x64x6x6xf32>
}

// CHECK-LABEL: @a_large_result_adds_runs_in_turn
// CHECK-COUNT-2: "amp.matmul"{{.+}} (tensor<512x1536xbf16>, tensor<1536x32xbf16>) -> tensor<512x32xf32>
// CHECK: "amp.add"
func.func @a_large_result_adds_runs_in_turn(%a: tensor<512x3072xbf16>, %b: tensor<3072x32xbf16>) -> tensor<512x32xbf16> {
  %y = "amp.matmul"(%a, %b) : (tensor<512x3072xbf16>, tensor<3072x32xbf16>) -> tensor<512x32xbf16>
  return %y : tensor<512x32xbf16>
}

// CHECK-LABEL: @a_scatter_adds_in_f32
// CHECK: "amp.index_put"{{.+}} -> tensor<8x32xf32>
func.func @a_scatter_adds_in_f32(%x: !b, %v: !b, %i: tensor<8xi64>) -> !b {
  %y = "amp.index_put"(%x, %v, %i) {dim = 0, accumulate = true} : (!b, !b, tensor<8xi64>) -> !b
  return %y : !b
}
