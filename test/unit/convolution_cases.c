// Convolutions wide enough for each way in which the CPU's tiles read their windows. Random graphs
// are too small to reach most of them.
#include "generator.h"

#define MLIR(...) #__VA_ARGS__

// clang-format off
#define PRODUCT(op, a, b, result, ...)                                                             \
  MLIR(func.func @main(%x: tensor<a>, %w: tensor<b>) -> tensor<result> {                           \
    %y =) " \"amp." #op "\"" MLIR((%x, %w) {__VA_ARGS__} : (tensor<a>, tensor<b>) -> tensor<result> \
    return %y : tensor<result>                                                                     \
  })

const WrittenCase convolution_cases[] = {
    // Patches: in several blocks that cross images, strided, dilated, and for each group.
    {PRODUCT(conv2d, 3x2x17x19xbf16, 2x2x3x3xbf16, 3x2x17x19xbf16, padding = [1, 1]), 0},
    {PRODUCT(conv2d, 1x9x5x7xf16, 19x9x3x3xf16, 1x19x3x5xf16,
             stride = [2, 1], padding = [1, 1], dilation = [1, 2]), 0},
    {PRODUCT(conv2d, 1x8x6x7xbf16, 16x4x3x3xbf16, 1x16x6x7xbf16, padding = [1, 1], groups = 2), 0},

    // Odd runs of bf16, under a tile of evenly spaced rows.
    {PRODUCT(conv2d, 1x3x9x20xbf16, 16x3x3x3xbf16, 1x16x5x10xbf16,
             stride = [2, 2], padding = [1, 1]), 0},

    // A weight's gradient walks its patch across the channels: of several images, and with a stride.
    {PRODUCT(convolution_weight_gradient, 3x16x87xbf16, 3x32x88xbf16, 16x32x2xf32, dtype = f32), 0},
    {PRODUCT(convolution_weight_gradient, 1x17x4x5xbf16, 1x3x8x10xbf16, 17x3x3x3xf32,
             stride = [2, 2], padding = [1, 1], dtype = f32), 0},

    // With no padding, float32 windows are read where they lie.
    {PRODUCT(conv1d, 2x4x41xf32, 18x4x3xf32, 2x18x20xf32, stride = [2]), 0},

    // Depthwise, with channels that do not fill the last vector.
    {PRODUCT(conv2d, 2x40x7x6xbf16, 40x1x3x3xbf16, 2x40x4x3xbf16,
             stride = [2, 2], padding = [1, 1], groups = 40), 0},
    {PRODUCT(convolution_weight_gradient, 2x24x5x4xbf16, 2x24x5x4xbf16, 24x1x3x3xf32,
             padding = [1, 1], groups = 24, dtype = f32), 0},

    // Transposed and depthwise, so each phase is one more output of a group.
    {PRODUCT(convolution_input_gradient, 1x20x3x4xbf16, 20x1x4x4xbf16, 1x20x6x8xbf16,
             stride = [2, 2], padding = [1, 1], groups = 20), 0},

    // The line is shorter than the window's reach.
    {MLIR(func.func @main(%x: tensor<2x12x?xbf16> {amp.dims = [2, 12, "n"]}, %w: tensor<12x1x5xbf16>,
                          %v: tensor<9x12x3xbf16>) -> tensor<2x9x?xbf16> {
       %h = "amp.conv1d"(%x, %w) {padding = [2], groups = 12}
           : (tensor<2x12x?xbf16>, tensor<12x1x5xbf16>) -> tensor<2x12x?xbf16>
       %y = "amp.conv1d"(%h, %v) {padding = [4], dilation = [4]}
           : (tensor<2x12x?xbf16>, tensor<9x12x3xbf16>) -> tensor<2x9x?xbf16>
       return %y : tensor<2x9x?xbf16>
     }), 3},

    // One row times a constant, as in squeeze and excitation on one image.
    {MLIR(func.func @main(%x: tensor<1x67x1x1xbf16>, %w: tensor<70x67x1x1xbf16> {amp.constant})
         -> tensor<1x70x1x1xbf16> {
       %y = "amp.conv2d"(%x, %w)
           : (tensor<1x67x1x1xbf16>, tensor<70x67x1x1xbf16>) -> tensor<1x70x1x1xbf16>
       return %y : tensor<1x70x1x1xbf16>
     }), 0},

    {0},
};
// clang-format on
