!x = tensor<?x64xf32>
!w = tensor<64x64xf32>
!b = tensor<64xf32>

func.func @main(%x: !x {amp.dims = ["n", 64]}, %w1: !w {amp.param = "w1"}, %b1: !b {amp.param = "b1"},
                %w2: !w {amp.param = "w2"}, %w3: !w {amp.param = "w3"}) -> !x {
  %0 = "amp.matmul"(%x, %w1) : (!x, !w) -> !x
  %1 = "amp.add"(%0, %b1) : (!x, !b) -> !x
  %2 = "amp.relu"(%1) : (!x) -> !x
  %3 = "amp.matmul"(%2, %w2) : (!x, !w) -> !x
  %4 = "amp.exp"(%3) : (!x) -> !x
  %5 = "amp.add"(%4, %b1) : (!x, !b) -> !x
  %6 = "amp.matmul"(%5, %w3) : (!x, !w) -> !x
  return %6 : !x
}
