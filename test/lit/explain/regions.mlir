// Composites, loops and repeated layers.
// RUN: ampc explain %s --dtype bf16 | FileCheck %s

// CHECK: 8 ops
// CHECK: layers.{0-1,3} 1 bf16 operands
// CHECK: layers.2 1 bf16 operands

// One kernel of PyTorch's is one op. The parts of an op that is in no list are ops themselves.
// CHECK-LABEL: Ops
// CHECK: m.py:1
// CHECK-NEXT: bf16 mm: on the lower list; casts 2 operands from f32
// CHECK-NEXT: bf16 softplus: follows its operands{{$}}
// CHECK-NEXT: m.py:2
// CHECK-NEXT: bf16 mm: on the lower list; casts 1 operand from f32
// CHECK-NEXT: bf16 scan: follows its operands
// CHECK-NEXT: layers.{0-1,3}
// CHECK-NEXT: m.py:3
// CHECK-NEXT: bf16 tanh

// The cast in the loop counts 5 times: 7 casts of 64 elements, at 6 bytes each.
// CHECK-LABEL: Casts
// CHECK-NEXT: inserted by autocast 3 2.7 kB
// CHECK-LABEL: Kernels
// CHECK: contraction_{{[0-9]+}} 5 {{.*}} mm m.py:2

!t = tensor<8x8xf32>
func.func @main(%x: !t, %w: !t) -> !t {
  %a = "amp.composite"(%x, %w) ({
  ^bb0(%p: !t, %q: !t):
    %y = "amp.mm"(%p, %q) : (!t, !t) -> !t loc("m.py":1:0)
    "amp.yield"(%y) : (!t) -> ()
  }) {aten = "inner", implicit} : (!t, !t) -> !t loc("m.py":1:0)
  %b = "amp.composite"(%a) ({
  ^bb0(%p: !t):
    %e = "amp.exp"(%p) : (!t) -> !t
    %y = "amp.log1p"(%e) : (!t) -> !t
    "amp.yield"(%y) : (!t) -> ()
  }) {aten = "softplus"} : (!t) -> !t loc("m.py":1:0)
  %c = "amp.scan"(%b, %w) ({
  ^bb0(%h: !t, %q: !t):
    %y = "amp.mm"(%h, %q) : (!t, !t) -> !t loc("m.py":2:0)
    "amp.yield"(%y) : (!t) -> ()
  }) {size = 5, carries = 1} : (!t, !t) -> !t loc("m.py":2:0)
  %0 = "amp.tanh"(%c) : (!t) -> !t loc("layers.0"("m.py":3:0))
  %1 = "amp.tanh"(%0) : (!t) -> !t loc("layers.1"("m.py":3:0))
  %2 = "amp.relu"(%1) : (!t) -> !t loc("layers.2"("m.py":3:0))
  %3 = "amp.tanh"(%2) : (!t) -> !t loc("layers.3"("m.py":3:0))
  return %3 : !t
}
