#include "ir/graph.h"

#include "runtime/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

Graph *graph_create(Context *cx, const Options *options, const char *name, Location location) {
  Graph *graph = NEW(cx, Graph);
  *graph = (Graph){.cx = cx, .options = options, .name = name, .location = location};
  return graph;
}

Options *graph_own_options(Graph *graph) {
  Options *options = COPY_ARRAY(graph->cx, Options, graph->options, 1);
  graph->options = options;
  return options;
}

const Expr *graph_find_symbol(const Graph *graph, const char *name) {
  return map_find(&graph->symbols_by_name, name, strlen(name));
}

const Expr *graph_symbol(Graph *graph, const char *name) {
  Context *cx = graph->cx;
  for (int suffix = graph->symbols.count; !name; suffix++) {
    const char *fresh = format_string(cx, "_%d", suffix);
    name = graph_find_symbol(graph, fresh) ? NULL : fresh;
  }
  const Expr *symbol = graph_find_symbol(graph, name);
  if (!symbol) {
    const int64_t *typical = map_find(&graph->typical_sizes, name, strlen(name));
    symbol = expr_symbol(cx, graph->symbols.count, name, typical ? *typical : 0);
    PUSH(cx, graph->symbols, symbol);
    *map_slot(cx, &graph->symbols_by_name, name, strlen(name)) = (void *)symbol;
  }
  return symbol;
}

static void require(Graph *graph, const Node *node, Requirement requirement, const char *what) {
  Context *cx = graph->cx;
  const Expr *left = requirement.left, *right = requirement.right;
  if (expr_at_most(cx, expr_offset(cx, right, 1), left) ||
      (requirement.relation == REQUIRE_EQUAL && expr_at_most(cx, expr_offset(cx, left, 1), right)))
    node_fail(graph, node, "%s: %s %s %s", what, expr_text(cx, left),
              relation_breach(requirement.relation), expr_text(cx, right));

  int key[] = {left->id, right->id, requirement.relation};
  void **known = map_slot(cx, &graph->known_requirements, key, sizeof key);
  if (*known)
    return;
  *known = graph;
  requirement.location = node->origin.location;
  requirement.message = format_string(cx, "'amp.%s' %s", node_info(node)->name, what);
  PUSH(cx, graph->requirements, requirement);
}

const Expr *require_equal(Graph *graph, const Node *node, const Expr *a, const Expr *b,
                          const char *what) {
  if (a != b)
    require(graph, node, (Requirement){.left = a, .right = b, .relation = REQUIRE_EQUAL}, what);
  // A symbol that must be 1 stays a symbol, or it would start to broadcast.
  return b->weight < a->weight && !expr_is(b, 1) ? b : a;
}

void require_at_most(Graph *graph, const Node *node, const Expr *a, const Expr *b,
                     const char *what) {
  if (!expr_at_most(graph->cx, a, b))
    require(graph, node, (Requirement){.left = a, .right = b}, what);
}

Value *value_create(Graph *graph, Type type, Node *node) {
  Value *value = NEW(graph->cx, Value);
  *value = (Value){.type = type, .node = node, .id = graph->value_count++};
  return value;
}

Value *value_resolve(Value *value) {
  while (value->replacement)
    value = value->replacement;
  return value;
}

_Noreturn void node_fail(const Graph *graph, const Node *node, const char *format, ...) {
  char cause[MAX_ERROR_BYTES];
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  fail(graph->cx, AMPC_INVALID_INPUT, node->origin.location, "'amp.%s' %s", node_info(node)->name,
       cause);
}

// ---- Dead nodes ----

static bool calls_host(const Node *node) {
  if (node->body)
    FOR_EACH (inner, node->body->nodes)
      if (calls_host(inner))
        return true;
  return node->op == OP_EXTERN;
}

static void remove_dead(Block *block, bool *is_live) {
  FOR_EACH (value, block->yields)
    is_live[value->id] = true;
  int first_kept = block->nodes.count;
  for (int i = block->nodes.count - 1; i >= 0; i--) {
    Node *node = block->nodes.items[i];
    bool is_needed = calls_host(node);
    FOR_EACH (result, node->results)
      is_needed |= is_live[result->id];
    if (!is_needed)
      continue;
    if (node->body)
      remove_dead(node->body, is_live);
    FOR_EACH (operand, node->operands)
      is_live[operand->id] = true;
    block->nodes.items[--first_kept] = node;
  }
  block->nodes.count -= first_kept;
  for (int i = 0; i < block->nodes.count; i++)
    block->nodes.items[i] = block->nodes.items[first_kept + i];
}

void graph_remove_dead(Graph *graph) {
  remove_dead(&graph->body, NEW_ARRAY(graph->cx, bool, graph->value_count));
}

bool graph_argument_is_constant(const Graph *graph, int index) {
  const Port *port = &graph->arguments.items[index];
  bool is_frozen = port->param && graph->options->freeze && port->kind == AMPC_INPUT_DATA;
  return !port->is_written && (port->is_constant || is_frozen);
}

// ---- Types ----

Type type_with_dtype(Type type, DType dtype) {
  type.dtype = dtype;
  return type;
}

Type tensor_type(Context *cx, DType dtype, const Expr *const *sizes, int rank) {
  if (rank > MAX_RANK)
    fail(cx, AMPC_UNSUPPORTED, cx->where, "a tensor has %d dimensions; the limit is %d", rank,
         MAX_RANK);
  return (Type){.dtype = dtype, .rank = rank, .sizes = COPY_ARRAY(cx, const Expr *, sizes, rank)};
}

const Expr *type_elements(Context *cx, Type type) {
  return expr_product(cx, type.sizes, type.rank);
}

bool type_is_static(Type type) {
  for (int d = 0; d < type.rank; d++)
    if (!expr_is_constant(type.sizes[d]))
      return false;
  return true;
}

bool same_sizes(Type a, Type b) {
  for (int d = 0; a.rank == b.rank && d < a.rank; d++)
    if (a.sizes[d] != b.sizes[d])
      return false;
  return a.rank == b.rank;
}

const char *type_text(Context *cx, Type type) {
  if (type.is_number)
    return dtype_name(type.dtype);
  Text text = {0};
  text_append(cx, &text, "%s[", dtype_name(type.dtype));
  for (int d = 0; d < type.rank; d++)
    text_append(cx, &text, "%s%s", d ? ", " : "", expr_text(cx, type.sizes[d]));
  text_append(cx, &text, "]");
  return text.items;
}
