// The autodiff pass. It gives the function its own backward, so that the later passes see both
// together and merge what they have in common.
#include "autodiff/autodiff.h"
#include "ir/builder.h"
#include "passes/passes.h"

static bool awaits_gradients(const Graph *graph) {
  FOR_EACH (port, graph->arguments)
    if (port.requires_grad)
      return true;
  return false;
}

static void drop_marks(Graph *graph, Block *block) {
  Nodes nodes = block_take_nodes(block);
  block_reserve_nodes(graph->cx, block, nodes.count);
  FOR_EACH (node, nodes) {
    resolve_values(&node->operands);
    if (node->op == OP_DETACH || node->op == OP_CUSTOM) {
      if (awaits_gradients(graph))
        node_fail(graph, node, "would be lost: run --autodiff before any pass but --autocast");
      int first = node->body ? node->body->yields.count : 0;
      replace_values(node->results, (Values){.items = node->operands.items + first});
      continue;
    }
    if (node->body)
      drop_marks(graph, node->body);
    PUSH(graph->cx, block->nodes, node);
  }
  resolve_values(&block->yields);
}

void drop_gradient_marks(Graph *graph) { drop_marks(graph, &graph->body); }

// A value's own strides if they are dense, and otherwise dense ones in the same order.
static Sizes gradient_strides(Context *cx, Type type, Sizes given) {
  FOR_EACH (stride, given)
    if (expr_is(stride, 0))
      return (Sizes){0};
  Sizes strides = {NEW_ARRAY(cx, const Expr *, given.count), given.count};
  const Expr *next = expr_int(cx, 1);
  for (int placed = 0; placed < given.count; placed++) {
    int inner = -1;
    double least = 0;
    for (int d = given.count - 1; d >= 0; d--) {
      if (strides.items[d])
        continue;
      // A dimension of size 1 has the same stride as the next, and so goes before it.
      double stride = given.items[d]->estimate - (expr_is(type.sizes[d], 1) ? 0.5 : 0);
      if (inner < 0 || stride < least) {
        inner = d;
        least = stride;
      }
    }
    strides.items[inner] = next;
    next = expr_mul(cx, next, type.sizes[inner]);
  }
  return strides;
}

// An argument for the gradient of each result that has one.
static Values add_seeds(Graph *graph, const bool *is_wanted) {
  Context *cx = graph->cx;
  const bool *is_differentiable = find_differentiable_yields(graph, &graph->body, is_wanted);
  Values seeds = {0};
  for (int i = 0; i < graph->results.count; i++) {
    Type type = graph->body.yields.items[i]->type;
    PUSH(cx, seeds, is_differentiable[i] ? value_create(graph, type, NULL) : NULL);
    if (!is_differentiable[i])
      continue;
    PUSH(cx, graph->body.arguments, seeds.items[i]);
    PUSH(cx, graph->arguments,
         (Port){.strides = graph->results.items[i].strides, .link = LINK_GRADIENT, .linked = i});
  }
  return seeds;
}

static void add_backward(Graph *graph, const bool *is_wanted) {
  Context *cx = graph->cx;
  int count = graph->arguments.count;
  Values gradients =
      differentiate_block(graph, &graph->body, add_seeds(graph, is_wanted), is_wanted);
  for (int i = 0; i < count; i++) {
    if (!gradients.items[i])
      continue;
    Sizes strides =
        gradient_strides(cx, gradients.items[i]->type, graph->arguments.items[i].strides);
    PUSH(cx, graph->body.yields, gradients.items[i]);
    PUSH(cx, graph->results, (Port){.strides = strides, .link = LINK_GRADIENT, .linked = i});
  }
}

void pass_autodiff(Graph *graph) {
  // With room for the seeds.
  bool *is_wanted = NEW_ARRAY(graph->cx, bool, graph->arguments.count + graph->results.count);
  bool wants_any = awaits_gradients(graph);
  for (int i = 0; i < graph->arguments.count; i++) {
    Port *port = &graph->arguments.items[i];
    is_wanted[i] = port->requires_grad;
    port->requires_grad = false;
    // A weight that is being trained is an input like any other, whatever is frozen.
    if (is_wanted[i] && port->param && graph->options->freeze) {
      port->name = port->param;
      port->param = NULL;
    }
  }
  if (wants_any) {
    add_backward(graph, is_wanted);
    graph->has_final_types = true;
  }
  drop_gradient_marks(graph);
  graph_remove_dead(graph);
}
