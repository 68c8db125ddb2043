// Convolution and its gradients in terms of matmul and amp.unfold, over channels-last data. The
// windows are a view, so they are not stored: a contraction gathers them while it packs its
// operand.
#include "ir/decompositions.h"

#include <math.h>

// With fewer channels in a group, testing each tap for the padding costs more than the tap itself,
// so the padding is stored.
enum { FEW_CHANNELS = 16 };

// The windows along one spatial dimension.
typedef struct {
  const Expr *before, *after;
  int64_t stride, dilation;
} Sweep;

static void read_sweeps(Context *cx, const Node *node, Sweep *sweeps) {
  for (int i = 0; i < node->attrs.stride.count; i++) {
    const Expr *padding = expr_int(cx, node->attrs.padding.items[i]);
    sweeps[i] = (Sweep){padding, padding, node->attrs.stride.items[i], window_dilation(node, i)};
  }
}

static Value *channels_last(Builder *b, Value *x) {
  return build_move_dim(b, x, 1, x->type.rank - 1);
}

// (batch, channel, position...) to (batch, position..., [group], tap..., channel in the group).
// With one group, its dimension is left out.
static Value *build_windows(Builder *b, Value *x, Type weight, const Sweep *sweeps, int64_t groups,
                            bool is_read_once) {
  int rank = x->type.rank;
  bool pads_first = !is_read_once && weight.sizes[1]->estimate < FEW_CHANNELS;
  x = channels_last(b, x);
  if (!pads_first)
    x = build_unary(b, OP_CONTIGUOUS, x);
  for (int i = 0; i < rank - 2; i++)
    x = build_pad(b, x, 1 + i, sweeps[i].before, sweeps[i].after, build_integer(b, 0));
  if (pads_first)
    x = build_unary(b, OP_CONTIGUOUS, x);
  for (int i = 0; i < rank - 2; i++)
    x = build(b, OP_UNFOLD, VALUES(x),
              (Attrs){.dim = 1 + i,
                      .size = weight.sizes[2 + i],
                      .step = sweeps[i].stride,
                      .spacing = sweeps[i].dilation});
  const Expr *split[] = {expr_int(b->graph->cx, groups), weight.sizes[1]};
  int grouped = groups > 1;
  x = build_regroup(b, x, rank - 1, 1, (Sizes){split + !grouped, 1 + grouped});
  return build_move_dim(b, x, rank - 1 + grouped, x->type.rank - 1);
}

// The result is wide, with its channels last.
static Value *convolve(Builder *b, Value *x, Value *weight, const Sweep *sweeps,
                       int64_t group_count) {
  Context *cx = b->graph->cx;
  int rank = weight->type.rank, grouped = group_count > 1;
  const Expr *groups = expr_int(cx, group_count), *outputs = weight->type.sizes[0];
  const Expr *depth = expr_product(cx, weight->type.sizes + 1, rank - 1);
  const Expr *inputs = weight->type.sizes[1];
  bool is_depthwise = grouped && outputs == groups && expr_is(inputs, 1);
  Value *rows = build_windows(b, x, weight->type, sweeps, group_count,
                              is_depthwise || expr_exact_div(cx, inputs, expr_int(cx, 2)));
  rows = build_regroup(b, rows, rank - 1 + grouped, rank - 1, SIZES(depth));

  Value *columns = build_reshape(b, channels_last(b, weight),
                                 grouped ? SIZES(groups, expr_div(cx, outputs, groups), depth)
                                         : SIZES(outputs, depth));
  columns = build_transpose(b, columns, grouped, grouped + 1);
  // A depthwise convolution's lanes run across its groups, so those go innermost.
  if (grouped && outputs == groups)
    columns =
        build_move_dim(b, build_unary(b, OP_CONTIGUOUS, build_move_dim(b, columns, 0, 2)), 2, 0);

  // Groups are the matmul's last batch dimension.
  rows = build_transpose(b, rows, rank - 2, rank - 2 + grouped);
  Value *y = build_transpose(b, build_wide_matmul(b, rows, columns), rank - 2, rank - 2 + grouped);
  return build_regroup(b, y, rank - 1, 1 + grouped, SIZES(outputs));
}

Value *decompose_convolution(Builder *b, const Node *node) {
  Sweep sweeps[MAX_RANK] = {0};
  read_sweeps(b->graph->cx, node, sweeps);
  Value *y = convolve(b, node_operand(node, 0), node_operand(node, 1), sweeps, node->attrs.groups);
  if (node->operands.count > 2)
    y = build_binary(b, OP_ADD, y, build_widen(b, node_operand(node, 2)));
  return build_move_dim(b, y, y->type.rank - 1, 1);
}

// ---- The gradient of the weight ----

enum { BAND_POSITIONS = 1024 };

// How many positions one product sums over: whole lines of one image, few enough to stay in cache.
// Where images are small, all of them.
static const Expr *positions_in_band(Context *cx, Type gradient) {
  const Expr *image = expr_product(cx, gradient.sizes + 2, gradient.rank - 2);
  if (image->estimate < BAND_POSITIONS / 2.0)
    return expr_mul(cx, gradient.sizes[0], image);
  const Expr *line = expr_product(cx, gradient.sizes + 3, gradient.rank - 3);
  int64_t lines = expr_is_constant(gradient.sizes[2]) ? expr_constant_term(gradient.sizes[2]) : 0;
  int64_t wanted = (int64_t)fmax(1, BAND_POSITIONS / line->estimate);
  for (int64_t count = wanted; count < lines && count <= 4 * wanted; count++)
    if (lines % count == 0)
      return expr_scale(cx, line, count);
  return image;
}

// Positions are the contracted dimension, in bands whose products are summed.
Value *decompose_convolution_weight_gradient(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  Type weight = node_result(node)->type;
  Value *g = node_operand(node, 0);
  int rank = weight.rank, grouped = node->attrs.groups > 1;
  Sweep sweeps[MAX_RANK] = {0};
  read_sweeps(cx, node, sweeps);
  const Expr *groups = expr_int(cx, node->attrs.groups), *inputs = weight.sizes[1];
  const Expr *outputs = expr_div(cx, weight.sizes[0], groups);
  bool is_depthwise = grouped && expr_is(inputs, 1) && expr_is(outputs, 1);
  Value *windows =
      build_windows(b, node_operand(node, 1), weight, sweeps, node->attrs.groups, is_depthwise);
  const Expr *taps = expr_product(cx, weight.sizes + 2, rank - 2),
             *depth = expr_mul(cx, taps, inputs);
  const Expr *positions = expr_product(cx, windows->type.sizes, rank - 1);
  const Expr *band = positions_in_band(cx, g->type);
  const Expr *bands = band == positions ? NULL : expr_exact_div(cx, positions, band);
  band = bands ? band : positions;
  bands = bands ? bands : expr_int(cx, 1);

  g = build_unary(b, OP_CONTIGUOUS, channels_last(b, g));
  g = build_transpose(b, build_reshape(b, g, SIZES(bands, band, groups, outputs)), 1, 2);
  // The windows have their taps before their channels, and the weight the other way round. Either
  // they or the product must be copied: whichever is smaller.
  bool copies_windows = positions->estimate <= outputs->estimate && !expr_is(taps, 1);
  if (copies_windows)
    windows = build_move_dim(b, windows, windows->type.rank - 1, rank - 1 + grouped);
  windows = build_reshape(b, windows, SIZES(bands, band, groups, depth));
  if (copies_windows)
    windows = build_unary(b, OP_CONTIGUOUS, windows);
  windows = build_transpose(b, windows, 1, 2);

  // Vectors run along the input's channels, unless they are few.
  Value *product = NULL;
  if (copies_windows || inputs->estimate >= FEW_CHANNELS)
    product = build_wide_matmul(b, build_transpose(b, g, 2, 3), windows);
  else
    product = build_transpose(b, build_wide_matmul(b, build_transpose(b, windows, 2, 3), g), 2, 3);
  if (!expr_is(bands, 1))
    product = build_reduction(b, OP_SUM, product, INTS(0), true);
  if (copies_windows)
    return product;
  return build_transpose(b, build_regroup(b, product, 3, 1, SIZES(taps, inputs)), 3, 4);
}

// ---- The gradient of the input ----
//
// Number the padded input's positions `block * stride + phase`. Only every stride-th tap reaches a
// phase, so each phase is a plain convolution of the gradient with those taps, flipped. Phases with
// as many taps share one, as its channels. No product is spent on zeros.

// A run of phases along one dimension.
typedef struct {
  int64_t stride, first, count;
  const Expr *taps;
} Phases;

typedef struct {
  Builder *b;
  const Node *node;
  Type x;
  Value *gradient;
  int64_t strides[MAX_RANK]; // 1 where the gradient has been spread over zeros instead.
  Phases chosen[MAX_RANK];
} InputGradient;

// The blocks in which any of these phases lies inside the input.
static Sweep blocks_of(const InputGradient *in, int i, int64_t first, int64_t count) {
  Context *cx = in->b->graph->cx;
  int64_t stride = in->strides[i], padding = in->node->attrs.padding.items[i];
  const Expr *end = expr_offset(cx, in->x.sizes[2 + i], padding - first);
  return (Sweep){.before = expr_int(cx, (padding - first - count + stride) / stride),
                 .after = expr_ceil_div(cx, end, stride)};
}

// (group * phase... * input channel, output channel in the group, tap...)
static Value *phase_weights(const InputGradient *in) {
  Builder *b = in->b;
  Context *cx = b->graph->cx;
  Value *weight = node_operand(in->node, 1);
  int spatial = in->x.rank - 2;
  for (int i = 0; i < spatial; i++) {
    Phases phases = in->chosen[i];
    const Expr *rest = expr_offset(cx, weight->type.sizes[2 + i], -phases.first);
    weight = build_slice(b, weight, 2 + i, expr_int(cx, phases.first), rest);
    weight = build(
        b, OP_UNFOLD, VALUES(weight),
        (Attrs){
            .dim = 2 + i, .size = expr_int(cx, phases.count), .step = phases.stride, .spacing = 1});
    weight = build_flip(b, weight, 2 + i);
  }
  const Expr *groups = expr_int(cx, in->node->attrs.groups);
  weight =
      build_regroup(b, weight, 0, 1, SIZES(groups, expr_div(cx, weight->type.sizes[0], groups)));
  weight = build_move_dim(b, weight, 2, 1);
  for (int i = 0; i < spatial; i++)
    weight = build_move_dim(b, weight, weight->type.rank - 1, 1);
  return build_regroup(b, weight, 0, spatial + 2,
                       SIZES(expr_product(cx, weight->type.sizes, spatial + 2)));
}

// (batch, block, phase, block, phase..., channel), for the phases chosen in every dimension.
static Value *convolve_phases(const InputGradient *in) {
  Builder *b = in->b;
  Context *cx = b->graph->cx;
  int spatial = in->x.rank - 2;
  Sweep sweeps[MAX_RANK] = {0}, margins[MAX_RANK] = {0};
  const Expr *sizes[MAX_RANK] = {in->x.sizes[0]}, *channels[MAX_RANK];
  bool is_reached = true;
  for (int i = 0; i < spatial; i++) {
    Phases phases = in->chosen[i];
    Sweep all = blocks_of(in, i, 0, phases.stride),
          own = blocks_of(in, i, phases.first, phases.count);
    if (!expr_at_most(cx, expr_offset(cx, own.before, 1), own.after))
      own = all; // A convolution needs at least one window.
    int64_t dilation = window_dilation(in->node, i);
    const Expr *reach = expr_scale(cx, expr_offset(cx, phases.taps, -1), dilation);
    sweeps[i] = (Sweep){expr_sub(cx, reach, own.before),
                        expr_sub(cx, own.after, in->gradient->type.sizes[2 + i]), 1, dilation};
    margins[i].before = expr_sub(cx, own.before, all.before);
    margins[i].after = expr_sub(cx, all.after, own.after);
    sizes[1 + 2 * i] = expr_sub(cx, all.after, all.before);
    sizes[2 + 2 * i] = channels[1 + i] = expr_int(cx, phases.count);
    is_reached &= !expr_is(phases.taps, 0);
  }
  sizes[1 + 2 * spatial] = in->x.sizes[1];
  Type type = tensor_type(cx, in->x.dtype, sizes, 2 + 2 * spatial);
  if (!is_reached)
    return build_zeros(b, type);

  Value *y = convolve(b, in->gradient, phase_weights(in), sweeps, in->node->attrs.groups);
  y = build_cast(b, y, type.dtype);
  channels[0] = expr_int(cx, in->node->attrs.groups);
  channels[1 + spatial] = node_operand(in->node, 1)->type.sizes[1];
  y = build_regroup(b, y, 1 + spatial, 1, (Sizes){channels, 2 + spatial});
  for (int i = 0; i < spatial; i++) {
    y = build_pad(b, y, 1 + 2 * i, margins[i].before, margins[i].after, build_integer(b, 0));
    y = build_move_dim(b, y, 2 + spatial + i, 2 + 2 * i);
  }
  return build_reshape(b, y, type_sizes(type));
}

// The same with all the phases of dimension `i` and those after it.
static Value *join_phases(InputGradient *in, int i) {
  Context *cx = in->b->graph->cx;
  if (i == in->x.rank - 2)
    return convolve_phases(in);
  const Expr *kernel = node_operand(in->node, 1)->type.sizes[2 + i];
  int64_t stride = in->strides[i], longer = stride > 1 ? expr_constant_term(kernel) % stride : 0;
  const Expr *taps = expr_div(cx, kernel, expr_int(cx, stride));
  in->chosen[i] = (Phases){stride, longer, stride - longer, taps};
  Value *rest = join_phases(in, i + 1);
  if (!longer)
    return rest;
  in->chosen[i] = (Phases){stride, 0, longer, expr_offset(cx, taps, 1)};
  return build(in->b, OP_CAT, VALUES(join_phases(in, i + 1), rest), (Attrs){.dim = 2 + 2 * i});
}

Value *decompose_convolution_input_gradient(Builder *b, const Node *node) {
  Context *cx = b->graph->cx;
  InputGradient in = {b, node, node_result(node)->type, node_operand(node, 0), {0}, {{0}}};
  int spatial = in.x.rank - 2;
  if (expr_is(type_elements(cx, in.x), 0))
    return build_zeros(b, in.x);
  for (int i = 0; i < spatial; i++) {
    in.strides[i] = node->attrs.stride.items[i];
    if (window_dilation(node, i) > 1 ||
        !expr_is_constant(node_operand(node, 1)->type.sizes[2 + i])) {
      in.gradient = build_spread(b, in.gradient, 2 + i, in.strides[i]);
      in.strides[i] = 1;
    }
  }
  Value *x = join_phases(&in, 0);
  for (int i = 0; i < spatial; i++) {
    x = build_regroup(b, x, 1 + i, 2, SIZES(expr_product(cx, x->type.sizes + 1 + i, 2)));
    x = build_slice(b, x, 1 + i, expr_int(cx, node->attrs.padding.items[i] % in.strides[i]),
                    in.x.sizes[2 + i]);
  }
  return build_move_dim(b, x, x->type.rank - 1, 1);
}
