// Each transpose and reshape makes the index larger, so a long run of them needs several kernels.
// RUN: ampc opt %s --fuse --check-numerics | FileCheck %s
// RUN: ampc opt %s --emit plan

// CHECK-COUNT-2: "amp.fusion"
!a = tensor<6x10xf32>
!b = tensor<10x6xf32>
func.func @main(%v0: !a) -> !a {
  %u0 = "amp.transpose"(%v0) : (!a) -> !b
  %v1 = "amp.reshape"(%u0) : (!b) -> !a
  %u1 = "amp.transpose"(%v1) : (!a) -> !b
  %v2 = "amp.reshape"(%u1) : (!b) -> !a
  %u2 = "amp.transpose"(%v2) : (!a) -> !b
  %v3 = "amp.reshape"(%u2) : (!b) -> !a
  %u3 = "amp.transpose"(%v3) : (!a) -> !b
  %v4 = "amp.reshape"(%u3) : (!b) -> !a
  %u4 = "amp.transpose"(%v4) : (!a) -> !b
  %v5 = "amp.reshape"(%u4) : (!b) -> !a
  %u5 = "amp.transpose"(%v5) : (!a) -> !b
  %v6 = "amp.reshape"(%u5) : (!b) -> !a
  %u6 = "amp.transpose"(%v6) : (!a) -> !b
  %v7 = "amp.reshape"(%u6) : (!b) -> !a
  %u7 = "amp.transpose"(%v7) : (!a) -> !b
  %v8 = "amp.reshape"(%u7) : (!b) -> !a
  %u8 = "amp.transpose"(%v8) : (!a) -> !b
  %v9 = "amp.reshape"(%u8) : (!b) -> !a
  %u9 = "amp.transpose"(%v9) : (!a) -> !b
  %v10 = "amp.reshape"(%u9) : (!b) -> !a
  %u10 = "amp.transpose"(%v10) : (!a) -> !b
  %v11 = "amp.reshape"(%u10) : (!b) -> !a
  %u11 = "amp.transpose"(%v11) : (!a) -> !b
  %v12 = "amp.reshape"(%u11) : (!b) -> !a
  %u12 = "amp.transpose"(%v12) : (!a) -> !b
  %v13 = "amp.reshape"(%u12) : (!b) -> !a
  %u13 = "amp.transpose"(%v13) : (!a) -> !b
  %v14 = "amp.reshape"(%u13) : (!b) -> !a
  %u14 = "amp.transpose"(%v14) : (!a) -> !b
  %v15 = "amp.reshape"(%u14) : (!b) -> !a
  %u15 = "amp.transpose"(%v15) : (!a) -> !b
  %v16 = "amp.reshape"(%u15) : (!b) -> !a
  return %v16 : !a
}
