// What becomes of each cast. One between f32 and bf16 moves 6 bytes for each element, so x takes
// 60 kB at n = 100, and each weight too. Both matmuls read the narrow x, so it is stored.
// RUN: ampc explain %s --dtype bf16 | FileCheck %s

// CHECK: Sizes: n = 100 (assumed).
// CHECK: 100% of 4e+06 matmul FLOPs in 16 bits
// CHECK-LABEL: Casts
// CHECK-NEXT: inserted by autocast 5 300 kB
// CHECK-NEXT: written by the author 1 60.0 kB
// CHECK-NEXT: of both, hoisted 2 120 kB
// CHECK-NEXT: removed: merged or cancelled 1 60.0 kB
// CHECK-NEXT: run once, on constants 2 120 kB
// CHECK-NEXT: left, fused into other kernels 2 120 kB
// CHECK-NEXT: left, alone in a kernel 1 60.0 kB

// cuBLASLt converts nothing, so there the casts of arguments are kernels.
// RUN: ampc explain %s --dtype bf16 --target cuda --freeze=false --dim n=200 \
// RUN:   | FileCheck %s --check-prefix=CUDA
// CUDA: Sizes: n = 200.
// CUDA: of both, hoisted 1 60.0 kB
// CUDA: run once, on constants 0 0 B
// CUDA-NEXT: left, fused into other kernels 2 240 kB
// CUDA-NEXT: left, alone in a kernel 3 240 kB
// CUDA-LABEL: Kernels
// CUDA: map_{{[0-9]+}} 1 120 kB f32 to bf16 for linear m.py:1

// The weight's gradient is one more matmul.
// RUN: ampc explain %s --dtype bf16 --backward | FileCheck %s --check-prefix=BACKWARD
// BACKWARD: with the backward
// BACKWARD: 100% of 6e+06 matmul FLOPs
// BACKWARD: f32 to bf16, backward m.py:3
// BACKWARD-LABEL: Kernels of the backward
// BACKWARD: contraction_{{.*}} linear

!x = tensor<?x100xf32>
!w = tensor<100x100xf32>
func.func @main(%x: !x {amp.dims = ["n", 100]}, %v: !w {amp.param = "v", amp.requires_grad},
                %w: !w {amp.param = "w"}) -> !x {
  %a = "amp.linear"(%x, %v) : (!x, !w) -> !x loc("m.py":1:0)
  %t = "amp.transpose"(%w) : (!w) -> !w loc("m.py":2:0)
  %b = "amp.mm"(%x, %t) : (!x, !w) -> !x loc("m.py":2:0)
  %c = "amp.cast"(%a) : (!x) -> !x loc("m.py":3:0)
  %d = "amp.add"(%b, %c) : (!x, !x) -> !x loc("m.py":4:0)
  return %d : !x
}
