// Programs on which generated code once went wrong, or that take a path which random ones seldom
// do. A seed would not do: it changes its meaning whenever the generator changes.
#include "generator.h"

#define MLIR(...) #__VA_ARGS__

// clang-format off
const WrittenCase reduced_cases[] = {
    // The depth is too short to transpose, and the last panel of columns is ragged.
    {MLIR(func.func @main(%x: tensor<32x?xbf16> {amp.dims = [32, "n"]},
                          %w: tensor<33x?xbf16> {amp.dims = [33, "n"]}) -> tensor<32x33xbf16> {
       %y = "amp.linear"(%x, %w) : (tensor<32x?xbf16>, tensor<33x?xbf16>) -> tensor<32x33xbf16>
       return %y : tensor<32x33xbf16>
     }), 5},

    // The whole product is overwritten.
    {MLIR(func.func @main(%x: tensor<20x20xf32>, %new: tensor<20x20xf32>) -> tensor<20x20xf32> {
       %p = "amp.mm"(%x, %x) : (tensor<20x20xf32>, tensor<20x20xf32>) -> tensor<20x20xf32>
       %y = "amp.slice_scatter"(%p, %new) {dim = 0}
           : (tensor<20x20xf32>, tensor<20x20xf32>) -> tensor<20x20xf32>
       return %y : tensor<20x20xf32>
     }), 0},

    // Sums down long rows, in bands that neither the rows nor the columns fill.
    {MLIR(func.func @main(%x: tensor<251x531xf32>) -> tensor<531xf32> {
       %y = "amp.sum"(%x) {dims = [0]} : (tensor<251x531xf32>) -> tensor<531xf32>
       return %y : tensor<531xf32>
     }), 0},

    // A depth that is split into runs, with some left over.
    {MLIR(func.func @main(%x: tensor<2x8300xbf16>, %w: tensor<8300x3xbf16>) -> tensor<2x3xbf16> {
       %y = "amp.mm"(%x, %w) : (tensor<2x8300xbf16>, tensor<8300x3xbf16>) -> tensor<2x3xbf16>
       return %y : tensor<2x3xbf16>
     }), 0},

    // Each image is a band, whose taps share the packed gradient.
    {MLIR(func.func @main(%g: tensor<2x9x520xbf16>, %x: tensor<2x17x520xbf16>) -> tensor<9x17x3xf32> {
       %w = "amp.convolution_weight_gradient"(%g, %x) {padding = [1], dtype = f32}
           : (tensor<2x9x520xbf16>, tensor<2x17x520xbf16>) -> tensor<9x17x3xf32>
       return %w : tensor<9x17x3xf32>
     }), 0},

    // The weights are read in their own order, which is not that of the sum.
    {MLIR(func.func @main(%x: tensor<1x5x4x4xbf16>, %w: tensor<19x5x3x3xbf16>) -> tensor<1x19x2x2xbf16> {
       %y = "amp.conv2d"(%x, %w) : (tensor<1x5x4x4xbf16>, tensor<19x5x3x3xbf16>) -> tensor<1x19x2x2xbf16>
       return %y : tensor<1x19x2x2xbf16>
     }), 0},

    // A product is stored straight into the tensor that is then scattered onto.
    {MLIR(func.func @main(%x: tensor<20x20xf32>, %new: tensor<3x20xf32>) -> tensor<20x20xf32> {
       %p = "amp.mm"(%x, %x) : (tensor<20x20xf32>, tensor<20x20xf32>) -> tensor<20x20xf32>
       %y = "amp.slice_scatter"(%p, %new) {dim = 0, step = 2}
           : (tensor<20x20xf32>, tensor<3x20xf32>) -> tensor<20x20xf32>
       return %y : tensor<20x20xf32>
     }), 0},

    // A product is the same on every row, which its epilogue is not.
    {MLIR(func.func @main(%row: tensor<1x16xf32>, %w: tensor<16x16xf32>,
                          %z: tensor<20x16xf32>) -> tensor<20x16xf32> {
       %x = "amp.expand"(%row) {shape = [20, 16]} : (tensor<1x16xf32>) -> tensor<20x16xf32>
       %p = "amp.mm"(%x, %w) : (tensor<20x16xf32>, tensor<16x16xf32>) -> tensor<20x16xf32>
       %y = "amp.mul"(%p, %z) : (tensor<20x16xf32>, tensor<20x16xf32>) -> tensor<20x16xf32>
       return %y : tensor<20x16xf32>
     }), 0},

    {0},
};
// clang-format on
