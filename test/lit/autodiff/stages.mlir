// RUN: ampc opt %s --cpu x86-64-v3 --emit plan | FileCheck %s

// The gradient of %wide is the first that can be computed. But it takes 8 MiB and needs less than
// 3, so it waits until the saved values and the temporaries of the other layer are gone.
// CHECK-LABEL: @f_backward
// CHECK: stage 1: arena
// CHECK-NOT: result1
// CHECK: result0
// CHECK: stage {{[2-9]}}: arena
// CHECK: result1
func.func @f(%x: tensor<64x4096xf32>, %scale: tensor<4096xf32> {amp.requires_grad},
             %narrow: tensor<4096x256xf32>, %wide: tensor<256x8192xf32> {amp.requires_grad})
    -> tensor<64x8192xf32> {
  %0 = "amp.mul"(%x, %scale) : (tensor<64x4096xf32>, tensor<4096xf32>) -> tensor<64x4096xf32>
  %1 = "amp.matmul"(%0, %narrow) : (tensor<64x4096xf32>, tensor<4096x256xf32>) -> tensor<64x256xf32>
  %2 = "amp.matmul"(%1, %wide) : (tensor<64x256xf32>, tensor<256x8192xf32>) -> tensor<64x8192xf32>
  return %2 : tensor<64x8192xf32>
}
