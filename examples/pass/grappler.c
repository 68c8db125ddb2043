// A precision policy in the style of TensorFlow's Grappler. PyTorch's autocast decides each op
// alone; this one paints the graph, so that an op's type depends on what is round it.
// docs/writing-a-pass.md walks through it.
#include <ampc/pass.h>

#include <stdlib.h>
#include <string.h>

enum {
  ALLOW = 1 << 0, // Runs in 16 bits.
  DENY = 1 << 1,  // Needs float32's range, and so may whatever is computed from it.
  INFER = 1 << 2, // Safe in 16 bits, unless it comes after a denied op.
  CLEAR = 1 << 3, // Only moves or picks values.
  AFTER = 1 << 4,
  BEFORE = 1 << 5,
};

static const struct {
  unsigned colour;
  const char *names[16];
} lists[] = {
    {ALLOW,
     {"linear", "matmul", "mm", "bmm", "addmm", "convolution", "conv1d", "conv2d", "conv3d",
      "scaled_dot_product_attention"}},
    {DENY, {"exp", "expm1", "pow", "sum", "mean", "variance", "cumsum", "log_softmax"}},
    {INFER,
     {"add", "sub", "mul", "div", "sqrt", "log", "tanh", "sigmoid", "gelu", "silu", "softmax",
      "avg_pool", "batch_norm"}},
    {CLEAR,
     {"relu", "neg", "abs", "maximum", "minimum", "where", "max_pool", "reshape", "expand",
      "permute", "transpose", "slice", "cat", "pad", "contiguous"}},
};

typedef struct {
  ampc_function *function;
  size_t count;
  unsigned *colours; // By ampc_op_index.
} Canvas;

static bool is_f32_tensor(const ampc_value *value) {
  return ampc_value_dtype(value) == AMPC_F32 && !ampc_value_is_number(value);
}

// Ops that are in no list, and those whose type the author chose, stay as they are.
static unsigned first_colour(const ampc_op *op) {
  int64_t dtype;
  if (!is_f32_tensor(ampc_op_result(op, 0)))
    return 0;
  if (strcmp(ampc_op_reason(op), "keep_f32") == 0 || ampc_op_integer(op, "dtype", 0, &dtype))
    return DENY;
  for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
    for (const char *const *name = lists[i].names; *name; name++)
      if (strcmp(*name, ampc_op_name(op)) == 0)
        return lists[i].colour;
  return 0;
}

static unsigned colour_of(const Canvas *canvas, const ampc_op *op) {
  return op ? canvas->colours[ampc_op_index(op)] : 0;
}

// The colours of the ops that `op` comes straight after, or straight before.
static unsigned neighbours(const Canvas *canvas, const ampc_op *op, unsigned side) {
  unsigned colours = 0;
  for (size_t i = 0; side == AFTER && ampc_op_operand(op, i); i++)
    colours |= colour_of(canvas, ampc_value_op(ampc_op_operand(op, i)));
  for (size_t i = 0; side == BEFORE && ampc_value_user(ampc_op_result(op, 0), i); i++)
    colours |= colour_of(canvas, ampc_value_user(ampc_op_result(op, 0), i));
  return colours;
}

// Marks the ops that lie on that side of one with `source`, along a path of ops with `through`.
static void mark(Canvas *canvas, unsigned side, unsigned source, unsigned through) {
  for (size_t step = 0; step < canvas->count; step++) {
    size_t i = side == AFTER ? step : canvas->count - 1 - step;
    canvas->colours[i] &= ~side;
    if (canvas->colours[i] & through &&
        neighbours(canvas, ampc_function_op(canvas->function, i), side) & (source | side))
      canvas->colours[i] |= side;
  }
}

// Repaints the ops that have all of `marks`. Returns whether there was one.
static bool paint(Canvas *canvas, unsigned marks, unsigned colour) {
  bool has_painted = false;
  for (size_t i = 0; i < canvas->count; i++)
    if ((canvas->colours[i] & marks) == marks) {
      canvas->colours[i] = colour;
      has_painted = true;
    }
  return has_painted;
}

static void decide(Canvas *canvas) {
  // Danger flows forward, as far as the last op that does arithmetic on it.
  mark(canvas, AFTER, DENY, INFER | CLEAR);
  paint(canvas, INFER | AFTER, DENY);
  mark(canvas, BEFORE, DENY, CLEAR);
  paint(canvas, AFTER | BEFORE, DENY);

  // What lies between two allowed ops joins them, which saves two casts.
  mark(canvas, AFTER, ALLOW, INFER | CLEAR);
  mark(canvas, BEFORE, ALLOW, INFER | CLEAR);
  paint(canvas, AFTER | BEFORE, ALLOW);

  // Clear ops join any allowed op that they touch.
  for (bool has_grown = true; has_grown;) {
    mark(canvas, AFTER, ALLOW, CLEAR);
    mark(canvas, BEFORE, ALLOW, CLEAR);
    has_grown = paint(canvas, AFTER, ALLOW);
    has_grown |= paint(canvas, BEFORE, ALLOW);
  }
}

// Casts down, computes and casts back up. --hoist-casts then removes the casts between two such
// ops.
static void lower(ampc_function *function, ampc_op *op, ampc_dtype low) {
  size_t count = ampc_op_operand_count(op);
  ampc_value *operands[count];
  for (size_t i = 0; i < count; i++) {
    ampc_value *operand = ampc_op_operand(op, i);
    operands[i] = is_f32_tensor(operand) ? ampc_build_cast(function, op, operand, low) : operand;
  }
  ampc_value *narrow = ampc_build_like(function, op, operands);
  ampc_replace(function, ampc_op_result(op, 0), ampc_build_cast(function, op, narrow, AMPC_F32));
}

static void run(ampc_function *function, const char *argument) {
  ampc_dtype low = strcmp(argument, "f16") == 0 ? AMPC_F16 : AMPC_BF16;
  if (low == AMPC_BF16 && *argument && strcmp(argument, "bf16") != 0) {
    ampc_fail(function, NULL, "the type cannot be '%s'; expected bf16 or f16", argument);
    return;
  }
  size_t count = ampc_function_op_count(function);
  Canvas canvas = {function, count, calloc(count + 1, sizeof(unsigned))};
  if (!canvas.colours) {
    ampc_fail(function, NULL, "out of memory");
    return;
  }
  for (size_t i = 0; i < count; i++)
    canvas.colours[i] = first_colour(ampc_function_op(function, i));
  decide(&canvas);
  for (size_t i = 0; i < count; i++)
    if (canvas.colours[i] & ALLOW)
      lower(function, ampc_function_op(function, i), low);
  free(canvas.colours);
}

AMPC_PLUGIN({"grappler", "Lower ops by their neighbours, to =bf16 (default) or =f16", run});
