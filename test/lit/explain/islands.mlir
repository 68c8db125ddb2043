// RUN: ampc explain %s --dtype bf16 --cpu x86-64-v4-bf16 | FileCheck %s --implicit-check-not=warning:
// RUN: ampc explain %s --dtype bf16 --cpu x86-64-v3 | FileCheck %s --implicit-check-not=warning:
// RUN: ampc explain %s --dtype bf16 --target cuda --freeze=false \
// RUN:   | FileCheck %s --check-prefix=UNFROZEN --implicit-check-not=warning:
// RUN: ampc explain %s --dtype bf16 --keep-f32 m.py:1 | FileCheck %s --check-prefix=KEPT
// RUN: ampc explain %s --dtype bf16 --cpu x86-64-v4-bf16 --freeze=false \
// RUN:   | FileCheck %s --check-prefixes=CHECK,UNFROZEN --implicit-check-not=warning:

// CHECK: m.py:1: warning: island
// CHECK-NEXT: The casts round this bf16 island of 1 op cost more than it saves
// UNFROZEN: m.py:2: warning: island
// UNFROZEN: With freeze
// KEPT: 0 warnings

!thin = tensor<65536x2xf32>
!rows = tensor<2x1024xf32>
!square = tensor<1024x1024xf32>
func.func @main(%points: !thin, %turn: tensor<2x2xf32> {amp.param = "turn"}, %rows: !rows,
                %x: !square, %v: !square {amp.param = "v"}, %w: !square {amp.param = "w"})
    -> (!thin, !rows, !square) {
  // Two multiplications for each element that is converted.
  %turned = "amp.linear"(%points, %turn) : (!thin, tensor<2x2xf32>) -> !thin loc("m.py":1:0)
  %moved = "amp.add"(%turned, %points) : (!thin, !thin) -> !thin
  // Each weight is used only twice.
  %a = "amp.linear"(%rows, %v) : (!rows, !square) -> !rows loc("m.py":2:0)
  %b = "amp.linear"(%x, %w) : (!square, !square) -> !square loc("m.py":3:0)
  return %moved, %a, %b : !thin, !rows, !square
}
