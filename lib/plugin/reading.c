// The functions of include/ampc/pass.h that read.
#include "mlir/origins.h"
#include "plugin/handles.h"

#include <string.h>

#define SAME_DTYPE(name) ((int)AMPC_##name == (int)DTYPE_##name)
_Static_assert(SAME_DTYPE(BOOL) && SAME_DTYPE(U8) && SAME_DTYPE(I8) && SAME_DTYPE(I16) &&
                   SAME_DTYPE(I32) && SAME_DTYPE(I64) && SAME_DTYPE(F16) && SAME_DTYPE(BF16) &&
                   SAME_DTYPE(F32) && SAME_DTYPE(F64) && AMPC_F64 + 1 == DTYPE_COUNT,
               "an ampc_dtype is converted to and from a DType by a cast");

#define ITEM_AT(list, index) ((index) < (size_t)(list).count ? (list).items[index] : NULL)

static const char *or_empty(const char *text) { return text ? text : ""; }

// ---- Text that has to be made ----

typedef struct {
  Context *cx;
  const Expr *size; // If NULL, the location is wanted.
  Location location;
  const char *text;
} Spelling;

static void spell(void *data) {
  Spelling *s = data;
  if (s->size)
    s->text = expr_text(s->cx, s->size);
  else if (s->location.file)
    s->text =
        format_string(s->cx, "%s:%d:%d", s->location.file, s->location.line, s->location.column);
}

static const char *spelled(ampc_function *function, const Expr *size, Location location) {
  Spelling spelling = {function->graph->cx, size, location, ""};
  attempt(function, NULL, spell, &spelling);
  return spelling.text;
}

// ---- Functions ----

const char *ampc_function_name(const ampc_function *function) {
  return function ? function->graph->name : "";
}

size_t ampc_function_op_count(const ampc_function *function) {
  return function ? (size_t)function->ops.count : 0;
}

ampc_op *ampc_function_op(const ampc_function *function, size_t index) {
  return function ? ITEM_AT(function->ops, index) : NULL;
}

ampc_value *ampc_function_argument(const ampc_function *function, size_t index) {
  return function ? ITEM_AT(function->arguments, index) : NULL;
}

ampc_value *ampc_function_result(const ampc_function *function, size_t index) {
  return function ? ITEM_AT(function->results, index) : NULL;
}

// ---- Ops ----

const char *ampc_op_name(const ampc_op *op) { return op ? node_info(op->node)->name : ""; }
size_t ampc_op_index(const ampc_op *op) { return op ? (size_t)op->index : 0; }
size_t ampc_op_operand_count(const ampc_op *op) { return op ? (size_t)op->operands.count : 0; }

ampc_value *ampc_op_operand(const ampc_op *op, size_t index) {
  return op ? ITEM_AT(op->operands, index) : NULL;
}

ampc_value *ampc_op_result(const ampc_op *op, size_t index) {
  return op ? ITEM_AT(op->results, index) : NULL;
}

const char *ampc_op_location(const ampc_op *op) {
  return op ? spelled(op->function, NULL, op->node->origin.location) : "";
}

const char *ampc_op_module(const ampc_op *op) {
  return or_empty(op ? op->node->origin.module : NULL);
}

ampc_dtype ampc_op_scope(const ampc_op *op) {
  return op ? (ampc_dtype)op->node->origin.scope : AMPC_NO_DTYPE;
}

const char *ampc_op_reason(const ampc_op *op) {
  return op ? reason_name(op->node->origin.reason) : "";
}

// ---- Attributes ----

// An attribute or an item of one. A static size is both an integer and a size.
typedef struct {
  bool is_integer, is_real;
  Number number;
  const Expr *size;
  const char *string;
} Item;

static Item integer_item(int64_t value) {
  return (Item){.is_integer = true, .number.integer = value};
}

static Item size_item(const Expr *size) {
  Item item = size && expr_is_constant(size) ? integer_item(expr_constant_term(size)) : (Item){0};
  item.size = size;
  return item;
}

static Item item_of(const Node *node, Attr attr, size_t index) {
  const void *field = attr_field(&node->attrs, attr);
  AttrKind kind = attr_table[attr].kind;
  if (index > 0 && kind != ATTR_KIND_INTS && kind != ATTR_KIND_SIZES)
    return (Item){0};
  bool is_float = dtype_is_float(node->attrs.dtype);
  switch (kind) {
  case ATTR_KIND_FLAG:
  case ATTR_KIND_BOOL: return integer_item(*(const bool *)field);
  case ATTR_KIND_INT: return integer_item(*(const int64_t *)field);
  case ATTR_KIND_REAL: return (Item){.is_real = true, .number.real = *(const double *)field};
  case ATTR_KIND_NUMBER: return (Item){!is_float, is_float, .number = *(const Number *)field};
  case ATTR_KIND_DTYPE:
    return *(const DType *)field ? integer_item(*(const DType *)field) : (Item){0};
  case ATTR_KIND_STRING: return (Item){.string = *(const char *const *)field};
  case ATTR_KIND_SIZE: return size_item(*(const Expr *const *)field);
  case ATTR_KIND_SIZES: return size_item(ITEM_AT(*(const Sizes *)field, index));
  case ATTR_KIND_INTS: break;
  }
  const Ints *ints = field;
  return index < (size_t)ints->count ? integer_item(ints->items[index]) : (Item){0};
}

static Item find_item(const ampc_op *op, const char *name, size_t index) {
  for (Attr attr = 0; op && name && attr < ATTR_COUNT; attr++)
    if (op_attrs(op->node->op) >> attr & 1 && strcmp(name, attr_table[attr].name) == 0)
      return item_of(op->node, attr, index);
  return (Item){0};
}

bool ampc_op_integer(const ampc_op *op, const char *name, size_t index, int64_t *out_value) {
  Item item = find_item(op, name, index);
  *out_value = item.is_integer ? item.number.integer : 0;
  return item.is_integer;
}

bool ampc_op_real(const ampc_op *op, const char *name, double *out_value) {
  Item item = find_item(op, name, 0);
  *out_value = item.is_real ? item.number.real : 0;
  return item.is_real;
}

const char *ampc_op_string(const ampc_op *op, const char *name, size_t index) {
  Item item = find_item(op, name, index);
  return item.size ? spelled(op->function, item.size, NOWHERE) : or_empty(item.string);
}

// ---- Values ----

ampc_op *ampc_value_op(const ampc_value *value) {
  return value && value->place && value->place->node == value->value->node ? value->place : NULL;
}

ampc_op *ampc_value_user(const ampc_value *value, size_t index) {
  return value ? ITEM_AT(value->users, index) : NULL;
}

const char *ampc_value_weight_name(const ampc_value *value) {
  return or_empty(value ? value->weight_name : NULL);
}

ampc_dtype ampc_value_dtype(const ampc_value *value) {
  return value ? (ampc_dtype)value->value->type.dtype : AMPC_NO_DTYPE;
}

bool ampc_value_is_number(const ampc_value *value) { return value && value->value->type.is_number; }

size_t ampc_value_rank(const ampc_value *value) {
  return value ? (size_t)value->value->type.rank : 0;
}

int64_t ampc_value_size(const ampc_value *value, size_t dim) {
  if (dim >= ampc_value_rank(value))
    return 0;
  Item item = size_item(value->value->type.sizes[dim]);
  return item.is_integer ? item.number.integer : -1;
}

const char *ampc_value_size_text(const ampc_value *value, size_t dim) {
  return dim < ampc_value_rank(value)
             ? spelled(value->function, value->value->type.sizes[dim], NOWHERE)
             : "";
}
