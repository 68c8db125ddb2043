// Moves to the end the results that are larger than what they are computed from, such as the
// gradient of a wide layer's weight. By then the saved values have been freed.
#include "codegen/planner.h"

#include <math.h>
#include <stdlib.h>

// A node, with those before it that would wait with it.
typedef struct {
  Node *node;
  int position;
  int reader;    // The position of the only node that reads its results, or one of these:
  double held;   // The fewest bytes that must be kept to run it later.
  double stored; // The bytes of its results.
} Branch;

enum { NO_READER = -1, MANY_READERS = -2 };

typedef struct {
  const Graph *graph;
  Branch *branches; // By position.
  int *made_by;     // By value: 1 + the position of its node.
  bool *is_kept;    // By value: it stays in memory anyway.
} Order;

static double bytes_of(Context *cx, const Value *value) {
  return fmax(type_elements(cx, value->type)->estimate, 0) * dtype_bytes(value->type.dtype);
}

static Branch *maker(const Order *o, const Value *value) {
  return o->made_by[value->id] ? &o->branches[o->made_by[value->id] - 1] : NULL;
}

static bool waits_for_reader(const Branch *branch) {
  return branch && branch->reader >= 0 && branch->held < branch->stored;
}

static void find_readers(Order *o) {
  const Block *body = &o->graph->body;
  for (int i = 0; i < body->nodes.count; i++) {
    Node *node = body->nodes.items[i];
    o->branches[i] = (Branch){.node = node, .position = i, .reader = NO_READER};
    FOR_EACH (result, node->results) {
      o->made_by[result->id] = 1 + i;
      o->branches[i].stored += bytes_of(o->graph->cx, result);
    }
    FOR_EACH (operand, node->operands) {
      Branch *branch = maker(o, operand);
      if (branch)
        branch->reader = branch->reader == NO_READER || branch->reader == i ? i : MANY_READERS;
    }
  }
  for (int i = 0; i < body->arguments.count; i++)
    o->is_kept[body->arguments.items[i]->id] = !is_freed_by_caller(o->graph, i);
}

static void find_held_bytes(const Order *o, Branch *branch) {
  branch->held = branch->node->op == OP_EXTERN ? INFINITY : 0; // Externs keep their order.
  FOR_EACH (operand, branch->node->operands) {
    const Branch *from = maker(o, operand);
    if (waits_for_reader(from))
      branch->held += from->held;
    else if (!o->is_kept[operand->id])
      branch->held += bytes_of(o->graph->cx, operand);
  }
}

typedef struct {
  const Branch *branch;
  const Branch *root; // The result that it waits for, or NULL if it stays.
} Turn;

// Each result adds to the bytes in use, so those that hold the least come last.
static int compare_turns(const void *left, const void *right) {
  const Turn *a = left, *b = right;
  if (a->root == b->root)
    return a->branch->position - b->branch->position;
  if (!a->root || !b->root)
    return a->root ? 1 : -1;
  if (a->root->held != b->root->held)
    return a->root->held > b->root->held ? -1 : 1;
  return a->root->position - b->root->position;
}

void postpone_large_results(Graph *graph) {
  Context *cx = graph->cx;
  Nodes nodes = graph->body.nodes;
  if (!nodes.count)
    return;
  Order o = {graph, NEW_ARRAY(cx, Branch, nodes.count), NEW_ARRAY(cx, int, graph->value_count),
             NEW_ARRAY(cx, bool, graph->value_count)};
  find_readers(&o);
  for (int i = 0; i < nodes.count; i++)
    find_held_bytes(&o, &o.branches[i]);

  Turn *turns = NEW_ARRAY(cx, Turn, nodes.count);
  for (int i = nodes.count - 1; i >= 0; i--) {
    const Branch *branch = turns[i].branch = &o.branches[i];
    if (branch->reader == NO_READER && branch->held < branch->stored)
      turns[i].root = branch;
    else if (waits_for_reader(branch))
      turns[i].root = turns[branch->reader].root;
  }
  qsort(turns, (size_t)nodes.count, sizeof *turns, compare_turns);
  for (int i = 0; i < nodes.count; i++)
    nodes.items[i] = turns[i].branch->node;
}
