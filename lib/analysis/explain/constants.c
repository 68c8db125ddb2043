// Finds constants that a 16-bit type would turn into infinity or zero.
//
// One walk forwards keeps, for each value, the largest and the smallest constant that its elements
// may still be close to, and warns at the first 16-bit result that cannot hold one.
#include "analysis/explain/explain.h"

#include "runtime/tensor.h"

#include <math.h>
#include <string.h>

typedef struct {
  double value;       // 0 if there is none.
  double written;     // Before any arithmetic.
  const char *weight; // The one that holds it, or NULL for a literal.
  Location location;  // Of the first op that made a tensor of it.
} Constant;

typedef struct {
  Constant largest, smallest;
} Extremes;

static double largest_element(Context *cx, const DLTensor *weight) {
  DLTensor dense = *weight;
  int64_t count = tensor_elements(weight);
  if (!tensor_is_dense(weight)) {
    dense.data = NEW_ARRAY(cx, float, count);
    dense.byte_offset = 0;
    dense.strides = NULL;
    tensor_copy(&dense, weight);
  }
  const char *data = tensor_data(&dense);
  float largest = 0;
  for (int64_t i = 0; i < count; i++) {
    float element;
    memcpy(&element, data + (size_t)i * sizeof element, sizeof element);
    if (fabsf(element) > fabsf(largest) && isfinite(element))
      largest = element;
  }
  return largest;
}

// Weights near zero are ordinary, so only the largest counts.
static void read_weights(const Explanation *e, Extremes *by_value) {
  for (int i = 0; i < e->graph->arguments.count; i++) {
    const char *name = e->graph->arguments.items[i].param;
    const Value *argument = e->graph->body.arguments.items[i];
    const DLTensor *weight = name ? map_find(e->weights, name, strlen(name)) : NULL;
    if (weight && argument->type.dtype == DTYPE_F32) {
      double largest = largest_element(e->cx, weight);
      by_value[argument->id].largest = (Constant){largest, largest, name, NOWHERE};
    }
  }
}

static Extremes read_literal(const Node *node) {
  double value = number_convert(node->attrs.value, node->attrs.dtype, DTYPE_F64).real;
  Constant constant = {.value = isfinite(value) ? value : 0, .written = value};
  return (Extremes){constant, constant};
}

static bool copies_elements(const Node *node) {
  switch (node->op) {
  case OP_CAST:
  case OP_FULL:
  case OP_ITEM:
  case OP_DETACH:
  case OP_CONTIGUOUS:
  case OP_PAD:
  case OP_CAT:
  case OP_INDEX:
  case OP_INDEX_PUT:
  case OP_EMBEDDING:
  case OP_SLICE_SCATTER:
  case OP_WHERE: return true;
  default: return node_info(node)->kind == KIND_VIEW;
  }
}

// What may be left in the result of a constant in operand `i`, or 0.
static double carried(const Node *node, int i, double value) {
  bool is_large = fabs(value) > 1, is_low = dtype_is_low(node_result(node)->type.dtype);
  switch (node->op) {
  case OP_NEG: return -value;
  case OP_MAXIMUM: return fmax(value, 0); // A bound that is never reached does no harm.
  case OP_MINIMUM: return fmin(value, 0);
  case OP_ADD: return is_large || is_low ? value : 0;
  case OP_SUB: return is_large || is_low ? (i ? -value : value) : 0;
  case OP_MUL: {
    const Node *other = node_operand(node, 1 - i)->node;
    if (other && other->op == OP_CONSTANT)
      return value * read_literal(other).largest.value;
    return is_low || value < -1 ? value : 0; // As in (1 - mask) * -1e9.
  }
  default: return copies_elements(node) ? value : 0;
  }
}

static void offer(const Node *node, int i, Constant constant, Extremes *result) {
  constant.value = constant.value != 0 ? carried(node, i, constant.value) : 0;
  if (constant.value == 0)
    return;
  if (!constant.location.file && !node_result(node)->type.is_number)
    constant.location = node->origin.location;
  if (fabs(constant.value) > fmax(fabs(result->largest.value), 1))
    result->largest = constant;
  double least = result->smallest.value != 0 ? fabs(result->smallest.value) : 1;
  if (!constant.weight && fabs(constant.value) < least)
    result->smallest = constant;
}

static void warn(Explanation *e, const Node *node, Constant constant, double rounded) {
  Context *cx = e->cx;
  const Tag *tag = tag_of(e, node);
  const char *dtype = dtype_name(node_result(node)->type.dtype);
  Location here = node->origin.location;
  Text text = {0};
  text_append(cx, &text, "The constant %g", constant.written);
  if (constant.weight)
    text_append(cx, &text, " in '%s'", constant.weight);
  text_append(cx, &text, " does not fit %s, and can become %g in ", dtype, rounded + 0.0);
  bool is_cast_for_op = tag->cast && tag->cast->is_inserted;
  text_append(cx, &text, "%s%s", is_cast_for_op ? "the cast for " : "",
              tag->op ? tag->op->name : "a result");
  if (strcmp(place_text(cx, here), place_text(cx, constant.location)) != 0)
    text_append(cx, &text, " at %s", place_text(cx, here));
  const char *limit = rounded < 0 ? "min" : "max";
  text_append(cx, &text, ". Stay within torch.finfo(torch.%s).%s, or keep that op in f32.",
              node_result(node)->type.dtype == DTYPE_F16 ? "float16" : "bfloat16",
              rounded == 0 ? "tiny" : limit);
  add_warning(e, rounded == 0 ? "underflow" : "overflow", constant.location, tag->op, text.items);
}

// A constant is reported only where it is first lost.
static void check_fit(Explanation *e, const Node *node, Constant *constant) {
  DType dtype = node_result(node)->type.dtype;
  double rounded = number_convert((Number){.real = constant->value}, DTYPE_F64, dtype).real;
  if (constant->value != 0 && (rounded == 0 || isinf(rounded))) {
    warn(e, node, *constant, rounded);
    *constant = (Constant){0};
  }
}

static void follow_op(Explanation *e, const Node *node, Extremes *by_value) {
  Type type = node_result(node)->type;
  Extremes *result = &by_value[node_result(node)->id];
  if (node->op == OP_CONSTANT)
    *result = read_literal(node);
  if (!dtype_is_float(type.dtype) && !type.is_number)
    return;
  for (int i = 0; i < node->operands.count; i++) {
    offer(node, i, by_value[node_operand(node, i)->id].largest, result);
    offer(node, i, by_value[node_operand(node, i)->id].smallest, result);
  }
  if (dtype_is_low(type.dtype)) {
    check_fit(e, node, &result->largest);
    check_fit(e, node, &result->smallest);
  }
}

static void follow_block(Explanation *e, const Block *block, Extremes *by_value) {
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_SCAN) {
      for (int i = 0; i < node->operands.count; i++)
        by_value[node->body->arguments.items[i]->id] = by_value[node_operand(node, i)->id];
      follow_block(e, node->body, by_value);
    } else if (!node->body && node->op != OP_EXTERN) {
      follow_op(e, node, by_value);
    }
  }
}

void warn_of_constants(Explanation *e) {
  Extremes *by_value = NEW_ARRAY(e->cx, Extremes, e->graph->value_count);
  read_weights(e, by_value);
  follow_block(e, &e->graph->body, by_value);
}
