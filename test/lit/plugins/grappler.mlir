// The example of docs/writing-a-pass.md.
// RUN: %cc-plugin %examples/pass/grappler.c -o %t.so
// RUN: ampc opt %s --load-pass %t.so --keep-f32 kept --autocast --grappler --hoist-casts | FileCheck %s
// RUN: ampc opt %s --load-pass %t.so --grappler=f16 | FileCheck %s --check-prefix=F16 --implicit-check-not=bf16
// F16: "amp.matmul"{{.*}} -> tensor<8x8xf16>
// RUN: not ampc opt %s --load-pass %t.so --grappler=f8 2>&1 | FileCheck %s --check-prefix=F8
// F8: error: --grappler: the type cannot be 'f8'; expected bf16 or f16

// The tutorial's own commands.
// RUN: ampc opt %examples/pass/model.mlir --load-pass %t.so --grappler --hoist-casts \
// RUN:   --check-numerics=0.01 -o %t.mlir 2>&1 | FileCheck %s --check-prefix=ALLOWED
// ALLOWED: note: --grappler changes result 0 of @main by a relative error of 0.0048
// ALLOWED-NEXT: note: --hoist-casts changes no result
// RUN: FileCheck %s --check-prefix=MODEL < %t.mlir
// MODEL: "amp.add"{{.*}} -> tensor<?x64xbf16>
// MODEL: "amp.exp"{{.*}} -> tensor<?x64xf32>
// MODEL-NEXT: "amp.add"{{.*}} -> tensor<?x64xf32>
// RUN: not ampc opt %examples/pass/model.mlir --load-pass %t.so --grappler --check-numerics 2>&1 \
// RUN:   | FileCheck %s --check-prefix=REFUSED
// REFUSED: model.mlir:13:8: error: --grappler changes result 0 of @main by a relative error of 0.0048
// RUN: ampc compile %t.mlir --emit kernels | FileCheck %s --check-prefix=KERNELS
// KERNELS: contraction

!t = tensor<8x8xf32>

// CHECK-LABEL: @ops_between_allowed_ones_join_them
// CHECK: %[[A:.+]] = "amp.matmul"{{.*}} -> tensor<8x8xbf16>
// CHECK-NEXT: %[[T:.+]] = "amp.tanh"(%[[A]]) {{.*}} -> tensor<8x8xbf16>
// CHECK-NEXT: %[[B:.+]] = "amp.matmul"(%[[T]], %[[T]]) {{.*}} -> tensor<8x8xbf16>
// CHECK-NEXT: %[[W:.+]] = "amp.cast"(%[[B]]) {{.*}} -> tensor<8x8xf32>
// CHECK-NEXT: "amp.tanh"(%[[W]]) {{.*}} -> tensor<8x8xf32>
func.func @ops_between_allowed_ones_join_them(%x: !t) -> !t {
  %a = "amp.matmul"(%x, %x) : (!t, !t) -> !t
  %t = "amp.tanh"(%a) : (!t) -> !t
  %b = "amp.matmul"(%t, %t) : (!t, !t) -> !t
  %u = "amp.tanh"(%b) : (!t) -> !t
  return %u : !t
}

// CHECK-LABEL: @danger_flows_to_the_last_arithmetic
// CHECK: "amp.exp"{{.*}} -> tensor<8x8xf32>
// CHECK-NEXT: "amp.relu"{{.*}} -> tensor<8x8xf32>
// CHECK: "amp.add"{{.*}} -> tensor<8x8xf32>
// CHECK: "amp.neg"{{.*}} -> tensor<8x8xbf16>
// CHECK-NEXT: "amp.matmul"{{.*}} -> tensor<8x8xbf16>
func.func @danger_flows_to_the_last_arithmetic(%x: !t) -> !t {
  %a = "amp.matmul"(%x, %x) : (!t, !t) -> !t
  %e = "amp.exp"(%a) : (!t) -> !t
  %r = "amp.relu"(%e) : (!t) -> !t
  %s = "amp.add"(%r, %a) : (!t, !t) -> !t
  %n = "amp.neg"(%s) : (!t) -> !t
  %b = "amp.matmul"(%n, %n) : (!t, !t) -> !t
  return %b : !t
}

// CHECK-LABEL: @clear_ops_join_what_they_touch
// CHECK: "amp.relu"{{.*}} -> tensor<8x8xbf16>
// CHECK: "amp.abs"{{.*}} -> tensor<8x8xbf16>
// CHECK: "amp.neg"{{.*}} -> tensor<8x8xf32>
func.func @clear_ops_join_what_they_touch(%x: !t) -> (!t, !t, !t) {
  %r = "amp.relu"(%x) : (!t) -> !t
  %a = "amp.matmul"(%r, %r) : (!t, !t) -> !t
  %sibling = "amp.abs"(%r) : (!t) -> !t
  %apart = "amp.neg"(%x) : (!t) -> !t
  return %a, %sibling, %apart : !t, !t, !t
}

// CHECK-LABEL: @kept_ops_and_other_types_stay
// CHECK-NOT: amp.cast
// CHECK: return
func.func @kept_ops_and_other_types_stay(%x: !t, %d: tensor<4xf64>) -> (!t, tensor<f64>) {
  %a = "amp.matmul"(%x, %x) : (!t, !t) -> !t loc("kept"("net.py":1:0))
  %b = "amp.matmul"(%d, %d) : (tensor<4xf64>, tensor<4xf64>) -> tensor<f64>
  return %a, %b : !t, tensor<f64>
}
