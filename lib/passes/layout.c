// Chooses which dimension of each value is innermost in memory, should the value be stored.
//
// The choice flows forward, as strides do in PyTorch, from the arguments and from matmuls, whose
// columns are innermost. A convolution is a matmul over channels, so a convolutional network comes
// out channels-last, with copies only at its ends.
#include "ir/access.h"
#include "ir/builder.h"
#include "ir/shapes.h"
#include "passes/passes.h"

#include <math.h>

typedef struct {
  int minor;  // -1 for no preference.
  int source; // The id of the matmul or copy that it comes from, or 0. The latest one wins.
} Layout;

enum { REPEATED = -1 }; // The source of an expand, which yields to any tensor that is really there.

static const Layout no_layout = {-1, 0};

typedef struct {
  Context *cx;
  LIST(Layout) by_value;
} Layouts;

static Layout *layout_of(Layouts *layouts, const Value *value) {
  while (layouts->by_value.count <= value->id)
    PUSH(layouts->cx, layouts->by_value, no_layout);
  return &layouts->by_value.items[value->id];
}

static int port_minor(const Port *port, Type type) {
  int minor = default_minor(type);
  double smallest = INFINITY;
  for (int d = port->strides.count - 1; d >= 0; d--) {
    double stride = fabs(port->strides.items[d]->estimate);
    if (!expr_is(type.sizes[d], 1) && stride > 0 && stride < smallest) {
      smallest = stride;
      minor = d;
    }
  }
  return minor;
}

static const Expr *elements_after(Context *cx, Type type, int dim) {
  return expr_product(cx, type.sizes + dim + 1, type.rank - dim - 1);
}

// Where dimension `dim` of an operand ends up in the result, or -1.
static int follow_dim(Context *cx, const Node *node, int position, int dim) {
  Type operand = node_operand(node, position)->type, result = node_result(node)->type;
  if (node->op == OP_PERMUTE || node->op == OP_RESHAPE) {
    for (int d = 0; d < result.rank; d++)
      if (node->op == OP_PERMUTE
              ? node->attrs.dims.items[d] == dim
              : !expr_is(result.sizes[d], 1) &&
                    elements_after(cx, result, d) == elements_after(cx, operand, dim))
        return d;
    return -1;
  }
  if (node_info(node)->kind == KIND_REDUCTION) {
    int kept = dim;
    FOR_EACH (reduced, node->attrs.dims)
      kept -= reduced < dim && !node->attrs.keepdim;
    return ints_contain(node->attrs.dims, dim) ? -1 : kept;
  }
  if (node->op == OP_MATMUL && dim == operand.rank - 1 - position)
    return -1;
  if (node->op == OP_UNFOLD || (node->op == OP_INDEX && dim < node->attrs.dim))
    return dim;
  if (node->op == OP_INDEX && dim < node->attrs.dim + node->operands.count - 1)
    return -1;
  return dim + result.rank - operand.rank;
}

// The layout of the largest operand.
static Layout inherited_layout(Layouts *layouts, const Node *node) {
  Context *cx = layouts->cx;
  Type result = node_result(node)->type;
  bool all_count =
      node_info(node)->kind == KIND_ELEMENTWISE || node->op == OP_CAT || node->op == OP_MATMUL;
  Layout best = no_layout;
  double best_size = -1;
  for (int i = 0; i < (all_count ? node->operands.count : node->operands.count > 0); i++) {
    Type type = node_operand(node, i)->type;
    Layout layout = *layout_of(layouts, node_operand(node, i));
    double size = node->op == OP_CAT ? 0 : type_elements(cx, type)->estimate;
    layout.minor = layout.minor < 0 ? -1 : follow_dim(cx, node, i, layout.minor);
    if (layout.minor < 0 || expr_is(result.sizes[layout.minor], 1))
      continue;
    // What a broadcast operand prefers says nothing about the dimensions that it lacks.
    if (node_info(node)->kind == KIND_ELEMENTWISE && size < type_elements(cx, result)->estimate)
      continue;
    if (size > best_size || (size == best_size && layout.source > best.source)) {
      best = layout;
      best_size = size;
    }
  }
  return best;
}

// Updates of zeros, such as an interpolation's gradient, keep a dimension that is not indexed
// innermost if the updates have it there.
static Layout layout_of_updates(Layouts *layouts, Graph *graph, const Node *put) {
  const Value *updates = node_operand(put, 1);
  Layout layout = *layout_of(layouts, updates);
  bool follows = updates->type.rank == indexed_type(graph, put).rank && layout.minor >= 0 &&
                 layout.minor < put->attrs.dim && !expr_is(updates->type.sizes[layout.minor], 1);
  return follows ? layout : no_layout;
}

static void set_minor(Context *cx, Node *node, int minor) {
  int64_t *dim = NEW(cx, int64_t);
  *dim = minor;
  node->attrs.minor = (Ints){dim, minor != default_minor(node_result(node)->type)};
}

// A copy of such a view gives each element an address of its own.
static bool is_repeated_view(const Value *x) {
  for (; x->node && node_info(x->node)->kind == KIND_VIEW; x = node_operand(x->node, 0))
    if (x->node->op == OP_EXPAND || x->node->op == OP_UNFOLD)
      return true;
  return false;
}

static Value *choose_layout(Builder *b, Node *node, void *data);

// What stands for a value that this pass has just built.
static Value *laid_out(Builder *b, Layouts *layouts, Value *value) {
  Value *replacement = choose_layout(b, value->node, layouts);
  return replacement ? replacement : value;
}

// A permuted cat as a cat of permuted copies. A copy of the whole would test each element for its
// part and gather it, where each part alone is a plain copy or a transposition.
static Value *copy_each_part(Builder *b, Layouts *layouts, const Node *permute) {
  const Node *cat = node_operand(permute, 0)->node;
  Values parts = {0};
  FOR_EACH (part, cat->operands) {
    Value *view = laid_out(b, layouts, build_like(b, permute, VALUES(part)));
    PUSH(b->graph->cx, parts, laid_out(b, layouts, build_unary(b, OP_CONTIGUOUS, view)));
  }
  Attrs attrs = {0};
  while (permute->attrs.dims.items[attrs.dim] != cat->attrs.dim)
    attrs.dim++;
  return laid_out(b, layouts, build(b, OP_CAT, parts, attrs));
}

static Value *choose_layout(Builder *b, Node *node, void *data) {
  Layouts *layouts = data;
  if (node_is_opaque(node)) {
    FOR_EACH (result, node->results)
      layout_of(layouts, result)->minor = default_minor(result->type);
    return NULL;
  }
  Value *result = node_result(node);
  Layout layout = inherited_layout(layouts, node);
  if (node->op == OP_INDEX_PUT && (layout.minor < 0 || layout.source == REPEATED))
    layout = layout_of_updates(layouts, b->graph, node);
  if (node->op == OP_CONTIGUOUS) {
    // A stored pad spares its readers their bounds checks, whatever its layout.
    Value *operand = node_operand(node, 0);
    if (layout.minor == value_minor(result) && !operand->type.is_number &&
        value_op(operand) != OP_PAD && !is_repeated_view(operand))
      return operand;
    if (value_op(operand) == OP_PERMUTE && value_op(node_operand(operand->node, 0)) == OP_CAT &&
        !node->attrs.minor.count)
      return copy_each_part(b, layouts, operand->node);
    layout = (Layout){value_minor(result), result->id};
  } else if (is_contraction(node)) {
    layout = (Layout){default_minor(result->type), result->id};
  } else if (layout.minor < 0) {
    layout.minor = default_minor(result->type);
  }
  if (node->op == OP_EXPAND)
    layout.source = REPEATED;
  bool is_view = node_info(node)->kind == KIND_VIEW;
  set_minor(b->graph->cx, node,
            is_view || layout.minor < 0 ? default_minor(result->type) : layout.minor);
  *layout_of(layouts, result) = layout;
  return NULL;
}

// A kernel writes each result straight into the caller's memory. One that no kernel computes on
// each call needs a copy for that, and so does a matmul's result that the caller wants transposed.
static void place_results(Graph *graph, Layouts *layouts) {
  const bool *is_constant = find_constants(graph);
  bool *is_taken = NEW_ARRAY(graph->cx, bool, graph->value_count);
  for (int i = 0; i < graph->results.count; i++) {
    Value *value = graph->body.yields.items[i];
    Layout layout = *layout_of(layouts, value);
    int minor = port_minor(&graph->results.items[i], value->type);
    bool needs_copy = !value->node || value_op(value) == OP_EXTERN || is_constant[value->id] ||
                      is_taken[value->id] ||
                      ((layout.source > 0 || node_is_opaque(value->node)) && layout.minor != minor);
    is_taken[value->id] = true;
    if (needs_copy) {
      Origin origin = value->node ? value->node->origin : (Origin){.location = graph->location};
      Op copy = value->type.is_number ? OP_ITEM : OP_CONTIGUOUS;
      value = graph->body.yields.items[i] =
          build_unary(&(Builder){graph, &graph->body, origin}, copy, value);
    }
    if (!node_is_opaque(value->node))
      set_minor(graph->cx, value->node, minor);
  }
}

int *choose_layouts(Graph *graph) {
  Layouts layouts = {.cx = graph->cx};
  for (int i = 0; i < graph->arguments.count; i++) {
    const Value *argument = graph->body.arguments.items[i];
    const Port *port = &graph->arguments.items[i];
    // A saved value has the layout that the forward chose, which outranks a caller's.
    *layout_of(&layouts, argument) =
        (Layout){port_minor(port, argument->type), port->link == LINK_RESULT};
  }
  rewrite_block(graph, &graph->body, choose_layout, &layouts);
  graph_remove_dead(graph);
  place_results(graph, &layouts);
  mark_prologue(graph);
  int *minors = NEW_ARRAY(graph->cx, int, graph->value_count);
  for (int id = 0; id < graph->value_count; id++)
    minors[id] = id < layouts.by_value.count ? layouts.by_value.items[id].minor : -1;
  return minors;
}

void pass_layout(Graph *graph) { choose_layouts(graph); }
