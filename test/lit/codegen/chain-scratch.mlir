// RUN: ampc opt %s --cpu x86-64-v3 --emit kernels | FileCheck %s

// The last block has 80 rows, and needs more scratch than one of 96. The second matmul packs 192
// rows of 240 floats for it, and 144 rows of 304 otherwise. The rest takes 1,315,328 bytes.
// CHECK: stage 1: arena 0 bytes, scratch [[#1315328 + mul(mul(192, 240), 4)]] bytes
// CHECK: chain of 8 runs of 368 rows, in blocks of 96
// CHECK: contraction (row $0 < 400, column $1 < 128, inner $2 < #rows, inner $3 < 3)

!q = tensor<8x368x8xf32>
!k = tensor<8x8x1200xf32>
!scores = tensor<8x368x1200xf32>
!u = tensor<8x3x368x128xf32>
func.func @main(%q: !q, %k: !k, %u: !u) -> tensor<8x400x128xf32> {
  %scores = "amp.matmul"(%q, %k) : (!q, !k) -> !scores
  %weights = "amp.softmax"(%scores) {dim = 2} : (!scores) -> !scores
  %a = "amp.reshape"(%weights) {shape = [8, 1104, 400]} : (!scores) -> tensor<8x1104x400xf32>
  %b = "amp.permute"(%a) {dims = [0, 2, 1]} : (tensor<8x1104x400xf32>) -> tensor<8x400x1104xf32>
  %c = "amp.permute"(%u) {dims = [0, 2, 1, 3]} : (!u) -> tensor<8x368x3x128xf32>
  %d = "amp.reshape"(%c) {shape = [8, 1104, 128]} : (tensor<8x368x3x128xf32>) -> tensor<8x1104x128xf32>
  %r = "amp.matmul"(%b, %d) : (tensor<8x400x1104xf32>, tensor<8x1104x128xf32>) -> tensor<8x400x128xf32>
  return %r : tensor<8x400x128xf32>
}
