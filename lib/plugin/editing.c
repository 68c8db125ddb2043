// The functions of include/ampc/pass.h that edit. Each checks its edit at once, while the op to
// blame is known, and leaves it in the handles for apply.c to make.
#include "ir/builder.h"
#include "ir/verify.h"
#include "mlir/import.h"
#include "plugin/handles.h"

#define REFUSE(function, ...) fail((function)->graph->cx, AMPC_INVALID_INPUT, NOWHERE, __VA_ARGS__)

static void require_op(const ampc_function *function, const ampc_op *op) {
  if (!op || op->function != function)
    REFUSE(function, "it names an op that is %s", op ? "of another function" : "NULL");
}

// `role` is the subject of the message.
static void require_defined(const ampc_op *at, const ampc_value *value, const char *role) {
  if (!value || value->function != at->function)
    REFUSE(at->function, "%s is %s", role, value ? "of another function" : "NULL");
  if (value->place && value->place->index > at->index)
    REFUSE(at->function, "%s is not defined until the 'amp.%s' at %s", role,
           ampc_op_name(value->place), ampc_op_location(value->place));
}

static bool needs_results(const ampc_op *op, const ampc_value *value) {
  return value->place == op && value->follows_op;
}

static void require_type(const ampc_function *function, const ampc_value *old,
                         const ampc_value *next) {
  Type was = old->value->type, is = next->value->type;
  Context *cx = function->graph->cx;
  bool has_sizes = same_sizes(was, is) && was.is_number == is.is_number;
  if (!has_sizes || was.dtype != is.dtype)
    REFUSE(function, "a value of %s cannot be replaced by one of %s%s", type_text(cx, was),
           type_text(cx, is), has_sizes ? "; cast it back" : "");
}

// ---- Building ----

typedef struct Request {
  ampc_function *function;
  ampc_op *at;
  void (*describe)(const struct Request *request, Node *node); // Sets its op and attributes.
  ampc_value *const *operands;
  size_t operand_count;
  const char *name, *attributes;
  ampc_dtype dtype;
  double number;
  ampc_value *result;
} Request;

static void require_plain(const ampc_function *function, const Node *node) {
  if (!node_info(node)->shape)
    node_fail(function->graph, node, "cannot be built; ampc_set_operand changes its operands");
}

static void describe_named(const Request *request, Node *node) {
  node->op = request->name ? op_from_name(request->name) : OP_NONE;
  if (node->op == OP_NONE)
    REFUSE(request->function, "there is no op '%s'; names are as in \"matmul\"",
           request->name ? request->name : "");
  require_plain(request->function, node);
  import_attributes(request->function->graph, node, request->attributes);
}

// The marks of earlier passes need not hold for other operands.
static void describe_copy(const Request *request, Node *node) {
  node->op = request->at->node->op;
  require_plain(request->function, node);
  node->attrs = request->at->node->attrs;
  node->attrs.prologue = false;
  node->attrs.minor = (Ints){0};
}

static void describe_cast(const Request *request, Node *node) {
  if (request->dtype < AMPC_BOOL || request->dtype > AMPC_F64)
    REFUSE(request->function, "it casts to %d, which is no type", (int)request->dtype);
  node->op = OP_CAST;
  node->attrs = (Attrs){.dtype = (DType)request->dtype, .inserted = true};
}

static void describe_real(const Request *request, Node *node) {
  node->op = OP_CONSTANT;
  node->attrs = (Attrs){.dtype = DTYPE_F64, .value.real = request->number};
}

static void build_requested(void *data) {
  Request *request = data;
  ampc_op *at = request->at;
  Graph *graph = request->function->graph;
  require_op(request->function, at);
  Node draft = {.origin = at->node->origin};
  request->describe(request, &draft);
  bool follows_op = false;
  for (size_t i = 0; i < request->operand_count; i++) {
    const ampc_value *operand = request->operands ? request->operands[i] : NULL;
    require_defined(
        at, operand,
        format_string(graph->cx, "operand %zu of a new 'amp.%s'", i, node_info(&draft)->name));
    follows_op |= needs_results(at, operand);
    PUSH(graph->cx, draft.operands, operand->value);
  }
  verify_operand_count(graph, &draft);
  const Value *other = disagreeing_operand(&draft);
  if (other)
    node_fail(graph, &draft, "needs operands of one type, not %s and %s",
              dtype_name(node_operand(&draft, 0)->type.dtype), dtype_name(other->type.dtype));
  Builder b = {graph, follows_op ? &at->after : &at->before, draft.origin};
  request->result = value_handle(request->function, build_like(&b, &draft, draft.operands), at);
  request->result->follows_op = follows_op;
}

static ampc_value *fulfil(Request request) {
  return attempt(request.function, request.at, build_requested, &request) ? request.result : NULL;
}

ampc_value *ampc_build(ampc_function *function, ampc_op *at, const char *name,
                       ampc_value *const *operands, size_t operand_count, const char *attributes) {
  return fulfil((Request){function, at, describe_named, operands, operand_count, .name = name,
                          .attributes = attributes});
}

ampc_value *ampc_build_like(ampc_function *function, ampc_op *at, ampc_value *const *operands) {
  return fulfil(
      (Request){function, at, describe_copy, operands, .operand_count = ampc_op_operand_count(at)});
}

ampc_value *ampc_build_cast(ampc_function *function, ampc_op *at, ampc_value *value,
                            ampc_dtype dtype) {
  if (value && ampc_value_dtype(value) == dtype && !ampc_value_is_number(value))
    return value;
  return fulfil((Request){function, at, describe_cast, &value, 1, .dtype = dtype});
}

ampc_value *ampc_build_real(ampc_function *function, ampc_op *at, double number) {
  return fulfil((Request){function, at, describe_real, .number = number});
}

// ---- Replacing ----

typedef struct {
  ampc_function *function;
  ampc_op *op;
  ampc_value *old, *next;
  size_t index;
} Change;

static void replace_result(void *data) {
  const Change *c = data;
  if (!c->op)
    REFUSE(c->function, "it replaces a value that is no result of the function's own ops");
  require_op(c->function, c->op);
  require_defined(c->op, c->next, "the replacement");
  require_type(c->function, c->old, c->next);
  c->old->replacement = c->next;
}

void ampc_replace(ampc_function *function, ampc_value *result, ampc_value *replacement) {
  Change change = {function, ampc_value_op(result), .old = result, .next = replacement};
  attempt(function, change.op, replace_result, &change);
}

static void replace_operand(void *data) {
  const Change *c = data;
  require_op(c->function, c->op);
  if (!c->old)
    node_fail(c->function->graph, c->op->node, "has no operand %zu", c->index);
  require_defined(c->op, c->next, "the new operand");
  if (needs_results(c->op, c->next))
    node_fail(c->function->graph, c->op->node, "cannot use its own result");
  require_type(c->function, c->old, c->next);
  c->op->next_operands.items[c->index] = c->next;
}

void ampc_set_operand(ampc_function *function, ampc_op *op, size_t index, ampc_value *operand) {
  attempt(function, op, replace_operand,
          &(Change){function, op, ampc_op_operand(op, index), operand, index});
}
