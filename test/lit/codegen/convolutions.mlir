// RUN: ampc opt %s --freeze --cpu x86-64-v4-bf16 --emit asm | FileCheck %s --check-prefix=BF16
// RUN: ampc opt %s --freeze --cpu x86-64-v3 --emit asm | FileCheck %s --check-prefix=AVX2

// A stem's runs of 9 elements and a weight's gradient multiply pairs too. A depthwise convolution
// has tiles of its own. Sums stay in registers.
// BF16: {{^"?}}tile_16x16_bf16_bf16
// BF16-NOT: mm{{.+}}(%rsp)
// BF16: vdpbf16ps
// BF16: {{^"?}}tile_8x16_f32_f32_lanewise
// BF16-NOT: mm{{.+}}(%rsp)
// BF16: {{^"?}}tile_16x16_f32_bf16
// BF16-NOT: vfmadd
// BF16-COUNT-16: vdpbf16ps

// AVX2: {{^"?}}tile_6x16_f32_bf16
// AVX2-NOT: mm{{.+}}(%rsp)
// AVX2-COUNT-24: vfmadd231ps
// AVX2: {{^"?}}tile_6x16_f32_f32_lanewise
// AVX2-NOT: mm{{.+}}(%rsp)
// AVX2-COUNT-36: vfmadd231ps

!image = tensor<1x3x18x18xbf16>
!x = tensor<1x16x16x16xbf16>
func.func @main(%image: !image, %stem: tensor<16x3x3x3xbf16> {amp.param = "stem"},
                %taps: tensor<16x1x3x3xbf16> {amp.param = "taps"}) -> tensor<16x16x3x3xf32> {
  %x = "amp.conv2d"(%image, %stem) : (!image, tensor<16x3x3x3xbf16>) -> !x
  %y = "amp.conv2d"(%x, %taps) {padding = [1, 1], groups = 16} : (!x, tensor<16x1x3x3xbf16>) -> !x
  %w = "amp.convolution_weight_gradient"(%y, %x) {padding = [1, 1], dtype = f32}
      : (!x, !x) -> tensor<16x16x3x3xf32>
  return %w : tensor<16x16x3x3xf32>
}
