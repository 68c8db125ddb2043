// Lets a pass that knows nothing of loops or library calls work inside them.
#include "passes/passes.h"

#include <stdlib.h>

static void list_values(Context *cx, const Block *block, Values *values) {
  FOR_EACH (argument, block->arguments)
    PUSH(cx, *values, argument);
  FOR_EACH (node, block->nodes) {
    if (node->body)
      list_values(cx, node->body, values);
    FOR_EACH (result, node->results)
      PUSH(cx, *values, result);
  }
}

static int oldest_first(const void *a, const void *b) {
  return (*(Value *const *)a)->id - (*(Value *const *)b)->id;
}

// Numbers the values of the graph's body from `first`, in the order that they had.
static void renumber_values(Graph *graph, int first) {
  Values values = {0};
  list_values(graph->cx, &graph->body, &values);
  if (values.count)
    qsort((void *)values.items, (size_t)values.count, sizeof(Value *), oldest_first);
  graph->value_count = first;
  FOR_EACH (value, values)
    value->id = graph->value_count++;
}

// The body stands in for the function's, with plain ports, so it shares the graph's symbols and
// requirements. It numbers its own values meanwhile: passes keep tables by value, and each body
// would otherwise pay for the whole graph.
static void run_on_body(Graph *graph, Node *node, void (*pass)(Graph *graph)) {
  Graph outer = *graph;
  graph->owner = node;
  graph->body = *node->body;
  graph->arguments.count = graph->arguments.capacity = graph->body.arguments.count;
  graph->arguments.items = NEW_ARRAY(graph->cx, Port, graph->arguments.count);
  graph->results.count = graph->results.capacity = graph->body.yields.count;
  graph->results.items = NEW_ARRAY(graph->cx, Port, graph->results.count);
  renumber_values(graph, 1); // Layouts take 0 for no value.
  run_on_bodies(graph, pass);
  pass(graph);
  renumber_values(graph, outer.value_count);
  *node->body = graph->body;
  graph->owner = outer.owner;
  graph->body = outer.body;
  graph->arguments = outer.arguments;
  graph->results = outer.results;
}

void run_on_bodies(Graph *graph, void (*pass)(Graph *graph)) {
  FOR_EACH (node, graph->body.nodes)
    if (node->body && node_is_opaque(node))
      run_on_body(graph, node, pass);
}
