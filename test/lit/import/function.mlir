// RUN: split-file %s %t
// RUN: ampc opt %t/free.mlir | ampc opt - | FileCheck %s --check-prefix=KEPT
// RUN: ampc opt %t/free.mlir --autocast | FileCheck %s --check-prefix=BF16
// RUN: ampc opt %t/free.mlir --autocast --dtype f16 | FileCheck %s --check-prefix=F16
// RUN: ampc opt %t/free.mlir --autocast | not ampc opt - --dtype f16 2>&1 | FileCheck %s --check-prefix=TYPED
// RUN: ampc opt %t/tied.mlir --dtype bf16
// RUN: not ampc opt %t/tied.mlir --dtype f16 2>&1 | FileCheck %s --check-prefix=TIED
// RUN: not ampc opt %t/untyped-tie.mlir 2>&1 | FileCheck %s --check-prefix=UNTYPED
// RUN: not ampc opt %t/integer.mlir 2>&1 | FileCheck %s --check-prefix=INTEGER
// RUN: not ampc opt %t/condition.mlir 2>&1 | FileCheck %s --check-prefix=CONDITION
// RUN: not ampc opt %t/typical.mlir 2>&1 | FileCheck %s --check-prefix=TYPICAL

// KEPT: {amp.dtype = bf16, amp.metadata = "{\22a\22: 1}", amp.requires = ["n <= 8", "n % 2 != 1"], amp.typical = {n = 6 : i64}}
// BF16: "amp.mm"{{.+}} -> tensor<?x2xbf16>
// F16: amp.dtype = f16
// F16: "amp.mm"{{.+}} -> tensor<?x2xf16>
// TYPED: error: cannot compile for f16: --autocast has already given this function its types, for bf16
// TIED: tied.mlir:1:1: error: cannot compile for f16: the code at model.py:12 read the autocast type
// UNTYPED: error: amp.tied_to_dtype needs amp.dtype
// INTEGER: error: amp.dtype must be bf16, f16 or f32, not i32
// CONDITION: error: amp.requires needs two sizes joined by ==, !=, <= or >=, not "1 < 2"
// TYPICAL: error: amp.typical names 'm', which is not a symbol

//--- free.mlir
func.func @main(%x: tensor<?x2xf32> {amp.dims = ["n", 2]}, %w: tensor<2x2xf32>) -> tensor<?x2xf32>
    attributes {amp.dtype = bf16, amp.metadata = "{\"a\": 1}", amp.requires = ["n <= 8", "n % 2 != 1"],
                amp.typical = {n = 6}} {
  %y = "amp.mm"(%x, %w) : (tensor<?x2xf32>, tensor<2x2xf32>) -> tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
//--- typical.mlir
func.func @main() attributes {amp.typical = {m = 8}} { return }
//--- tied.mlir
func.func @main() attributes {amp.dtype = bf16, amp.tied_to_dtype = "model.py:12"} { return }
//--- untyped-tie.mlir
func.func @main() attributes {amp.tied_to_dtype = "model.py:12"} { return }
//--- integer.mlir
func.func @main() attributes {amp.dtype = i32} { return }
//--- condition.mlir
func.func @main() attributes {amp.requires = ["1 < 2"]} { return }
