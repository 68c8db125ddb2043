// Runs a user's pass: shows it each block through handles, and makes its edits when it returns.
#include "module/module.h"
#include "pipeline/pipeline.h"
#include "plugin/handles.h"

#include <stdio.h>

// ---- Failures ----

static Location place_of(const ampc_function *function, const ampc_op *at) {
  return at ? at->node->origin.location : function->graph->location;
}

bool attempt(ampc_function *function, const ampc_op *at, void (*body)(void *data), void *data) {
  if (!function || function->status != AMPC_OK)
    return false;
  function->status = context_try(function->graph->cx, body, data);
  if (function->status == AMPC_OK)
    return true;
  function->failed_at = place_of(function, at);
  (void)snprintf(function->cause, sizeof function->cause, "%s", failure_cause(ampc_last_error()));
  return false;
}

void ampc_fail(ampc_function *function, const ampc_op *at, const char *format, ...) {
  if (!function || function->status != AMPC_OK)
    return;
  function->status = AMPC_INVALID_INPUT;
  function->failed_at = place_of(function, at);
  function->is_own_failure = true;
  va_list arguments;
  va_start(arguments, format);
  (void)vsnprintf(function->cause, sizeof function->cause, format, arguments);
  va_end(arguments);
}

// ---- Handles ----

ampc_value *value_handle(ampc_function *function, Value *value, ampc_op *place) {
  ampc_value handle = {.function = function, .value = value, .place = place};
  return COPY_ARRAY(function->graph->cx, ampc_value, &handle, 1);
}

static Handles define(ampc_function *function, Map *known, Values values, ampc_op *op) {
  Context *cx = function->graph->cx;
  Handles handles = {0};
  FOR_EACH (value, values) {
    ampc_value *handle = value_handle(function, value, op);
    handle->follows_op = op != NULL;
    *map_slot(cx, known, &value->id, sizeof value->id) = handle;
    PUSH(cx, handles, handle);
  }
  return handles;
}

static Handles look_up(Context *cx, const Map *known, Values values) {
  Handles handles = {0};
  FOR_EACH (value, values)
    PUSH(cx, handles, map_find(known, &value->id, sizeof value->id));
  return handles;
}

static void make_handles(ampc_function *function) {
  const Graph *graph = function->graph;
  Context *cx = graph->cx;
  Map known = {0};
  function->arguments = define(function, &known, function->block->arguments, NULL);
  for (int i = 0; function->block == &graph->body && i < function->arguments.count; i++)
    function->arguments.items[i]->weight_name = graph->arguments.items[i].param;
  FOR_EACH (node, function->block->nodes) {
    ampc_op *op = NEW(cx, ampc_op);
    *op = (ampc_op){.function = function, .node = node, .index = function->ops.count};
    op->operands = look_up(cx, &known, node->operands);
    op->next_operands = look_up(cx, &known, node->operands);
    op->results = define(function, &known, node->results, op);
    FOR_EACH (operand, op->operands)
      PUSH(cx, operand->users, op);
    PUSH(cx, function->ops, op);
  }
  function->results = look_up(cx, &known, function->block->yields);
}

// ---- Making the edits ----

// `successors` maps the id of each value that has been replaced so far to what stands for it.
static Value *successor(const Map *successors, Value *value) {
  Value *next = map_find(successors, &value->id, sizeof value->id);
  return next ? next : value;
}

static void update(const Map *successors, Values values) {
  for (int i = 0; i < values.count; i++)
    values.items[i] = successor(successors, values.items[i]);
}

static void append(ampc_function *function, const Map *successors, Nodes nodes) {
  FOR_EACH (node, nodes) {
    update(successors, node->operands);
    PUSH(function->graph->cx, function->block->nodes, node);
  }
}

static void make_edits(ampc_function *function) {
  Context *cx = function->graph->cx;
  Map successors = {0};
  function->block->nodes = (Nodes){0};
  FOR_EACH (op, function->ops) {
    for (int i = 0; i < op->next_operands.count; i++)
      op->node->operands.items[i] = op->next_operands.items[i]->value;
    append(function, &successors, op->before.nodes);
    append(function, &successors, (Nodes){&op->node, 1, 1});
    append(function, &successors, op->after.nodes);
    Values next = {0};
    FOR_EACH (result, op->results)
      PUSH(cx, next,
           result->replacement ? successor(&successors, result->replacement->value) : NULL);
    for (int i = 0; i < next.count; i++)
      *map_slot(cx, &successors, &op->node->results.items[i]->id, sizeof(int)) = next.items[i];
  }
  update(&successors, function->block->yields);
}

// ---- The pass ----

typedef struct {
  ampc_module *module;
  const ampc_pass *pass;
  const char *argument;
} Application;

// The body of a library call must stay what the library computes.
static void apply_to_block(const Application *a, Graph *graph, Block *block) {
  FOR_EACH (node, block->nodes)
    if (node->body && node->op != OP_LIBRARY)
      apply_to_block(a, graph, node->body);
  ampc_function *function = NEW(graph->cx, ampc_function);
  *function = (ampc_function){.graph = graph, .block = block};
  make_handles(function);
  a->pass->run(function, a->argument);
  if (function->status != AMPC_OK)
    fail(graph->cx, function->status, function->failed_at, "--%s%s: %s", a->pass->name,
         function->is_own_failure ? "" : " would break the IR", function->cause);
  make_edits(function);
}

static void apply(void *data) {
  const Application *a = data;
  Graphs graphs = module_functions(a->module);
  FOR_EACH (graph, graphs) {
    prepare_for_pass(graph, a->pass->name);
    apply_to_block(a, graph, &graph->body);
    graph_remove_dead(graph);
    verify_after_pass(graph, a->pass->name);
  }
}

ampc_status ampc_module_apply(ampc_module *module, const ampc_pass *pass, const char *argument) {
  if (!pass || !pass->name || !pass->run)
    return set_error(AMPC_INVALID_INPUT, "error: a pass needs a name and a function to run");
  if (find_pass(pass->name))
    return set_error(AMPC_INVALID_INPUT, "error: ampc has a pass '%s' of its own", pass->name);
  return module_try(module, apply, &(Application){module, pass, argument ? argument : ""});
}
