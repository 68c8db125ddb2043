// RUN: ampc opt %s --cpu x86-64-v3 --emit kernels | FileCheck %s

// Attention that is written out is one step, and its scores take no room in the arena.
// CHECK: stage 1: arena 0 bytes
// CHECK-NEXT: chain_{{[0-9]+}}(
// CHECK-NEXT: chain of 8 runs of 480 rows, in blocks of 48
// CHECK-NEXT: each block, on {{.*}} private0: contraction (row $0 < 48, column $1 < 512, inner $2 < 64)
// CHECK: each block, on private0 private1: reduce (parallel $0 < 48, inner $1 < 512)
// CHECK: each block, on private1 {{.*}}: contraction (row $0 < 48, column $1 < 64, inner $2 < 512)
// CHECK-NOT: contraction

// RUN: ampc explain %s --cpu x86-64-v3 | FileCheck %s --check-prefix=EXPLAIN
// EXPLAIN: chain_{{[0-9]+}} 1 {{.*}} matmul, softmax

!q = tensor<8x480x64xbf16>
!k = tensor<8x64x512xbf16>
!v = tensor<8x512x64xbf16>
!scores = tensor<8x480x512xbf16>
func.func @main(%q: !q, %k: !k, %v: !v) -> !q {
  %scores = "amp.matmul"(%q, %k) : (!q, !k) -> !scores
  %weights = "amp.softmax"(%scores) {dim = 2} : (!scores) -> !scores
  %result = "amp.matmul"(%weights, %v) : (!scores, !v) -> !q
  return %result : !q
}
