// Each op's type and the reason for it. Types are those of eager autocast with PyTorch's CUDA lists.
// RUN: ampc explain %s --dtype f16 --policy cuda --keep-f32 'kept.*' --force-low log \
// RUN:   --ignore-regions m.py:9 > %t.txt
// RUN: FileCheck %s < %t.txt

// CHECK: Precision: f16, the cuda policy, for x86-64-v{{.*}}, with frozen weights
// CHECK-NEXT: 12 ops: 4 f16, 1 bf16, 7 f32
// CHECK: 1 fallback,

// CHECK-LABEL: Modules
// CHECK: (the model) 4 f16, 1 bf16, 7 f32 3 list, 1 region, 3 override, 2 promotion, 1 author
// CHECK-NEXT: kept 1 f32 1 override
// CHECK-NEXT: kept.fc 1 f32 1 override

// CHECK-LABEL: Ops
// CHECK: m.py:1
// CHECK-NEXT: f16 mm: on the lower list; casts 2 operands from f32
// CHECK-NEXT: f16 relu: follows its operands
// CHECK-NEXT: m.py:2
// CHECK-NEXT: f32 exp: on the fp32 list; casts 1 operand from f16
// CHECK-NEXT: m.py:3
// CHECK-NEXT: f32 add: promotion of f16 and f32; casts 1 operand from f16
// CHECK-NEXT: m.py:4
// CHECK-NEXT: f32 atan2: on the promote list; casts 1 operand from f16
// CHECK-NEXT: m.py:6
// CHECK-NEXT: f16 log: force_low 'log'; casts 1 operand from f32
// CHECK-NEXT: m.py:7
// CHECK-NEXT: f32 cast: the author's cast
// CHECK-NEXT: m.py:8
// CHECK-NEXT: f32 mm: in a disabled region
// CHECK-NEXT: m.py:9
// CHECK-NEXT: f16 mm: on the lower list, with ignore_regions 'm.py:9'; casts 2 operands from f32
// CHECK-NEXT: m.py:10
// CHECK-NEXT: bf16 mm: on the lower list, in a region of bf16; casts 2 operands from f16
// CHECK-NEXT: m.py:11
// CHECK-NEXT: f32 sort: follows its operands; runs in PyTorch
// CHECK-NEXT: kept.fc
// CHECK-NEXT: m.py:5
// CHECK-NEXT: f32 mm: keep_f32 'kept.*'{{$}}

// CHECK-LABEL: Fallbacks
// CHECK-NEXT: m.py:11: sort runs in PyTorch

// RUN: ampc explain %s --policy true | FileCheck %s --check-prefix=STORAGE
// STORAGE: Precision: no outer region, the true policy
// STORAGE: bf16 mm: stored as the policy says; casts 2 operands from f32

// RUN: ampc explain %s | FileCheck %s --check-prefix=PLAIN
// PLAIN: f32 mm, relu: outside any region

// Typed IR keeps its reasons in its locations, and its inserted casts are not ops.
// RUN: ampc opt %s --dtype f16 --policy cuda --autocast --emit mlir-locations | ampc explain - \
// RUN:   | FileCheck %s --check-prefix=TYPED
// TYPED: 12 ops
// TYPED: f16 mm: on the lower list

!t = tensor<8x8xf32>
func.func @main(%x: !t, %w: !t) -> (!t, !t) {
  %a = "amp.mm"(%x, %w) : (!t, !t) -> !t loc("m.py":1:0)
  %b = "amp.relu"(%a) : (!t) -> !t loc("m.py":1:0)
  %c = "amp.exp"(%b) : (!t) -> !t loc("m.py":2:0)
  %d = "amp.add"(%b, %c) : (!t, !t) -> !t loc("m.py":3:0)
  %e = "amp.atan2"(%b, %d) : (!t, !t) -> !t loc("m.py":4:0)
  %f = "amp.mm"(%e, %w) : (!t, !t) -> !t loc("kept.fc"("m.py":5:0))
  %g = "amp.log"(%f) : (!t) -> !t loc("m.py":6:0)
  %j = "amp.autocast"() ({
    %h = "amp.cast"(%g) : (!t) -> !t loc("m.py":7:0)
    %i = "amp.mm"(%h, %w) : (!t, !t) -> !t loc("m.py":8:0)
    %y = "amp.mm"(%i, %w) : (!t, !t) -> !t loc("m.py":9:0)
    "amp.yield"(%y) : (!t) -> ()
  }) {enabled = false} : () -> !t
  %k = "amp.autocast"() ({
    %y = "amp.mm"(%j, %j) : (!t, !t) -> !t loc("m.py":10:0)
    "amp.yield"(%y) : (!t) -> ()
  }) {dtype = bf16} : () -> !t
  %l = "amp.extern"(%x) {aten = "sort", id = 0, shape = [8, 8]} : (!t) -> !t loc("m.py":11:0)
  return %k, %l : !t, !t
}
