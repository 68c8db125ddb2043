// Gives each value a buffer and turns each node into steps.
#include "codegen/lister.h"
#include "codegen/lower.h"

// ---- Buffers ----

static int add_buffer(Planner *p, Buffer buffer) {
  buffer.base = NO_BUFFER;
  PUSH(p->cx, p->buffers, buffer);
  return p->buffers.count - 1;
}

int add_temporary(const Lister *l, Type type, int minor) {
  return add_buffer(l->p, (Buffer){.type = type,
                                   .strides = dense_strides(l->p->cx, type, minor),
                                   .place = l->is_fallback ? PLACE_FALLBACK : PLACE_ARENA,
                                   .loop_depth = l->loop_depth});
}

int add_bound(const Lister *l, Type type, Sizes strides) {
  return add_buffer(l->p, (Buffer){.type = type,
                                   .strides = strides,
                                   .place = PLACE_BOUND,
                                   .loop_depth = l->loop_depth});
}

static int add_port(Planner *p, const Port *port, Type type, bool is_constant) {
  Sizes strides = port->strides.count ? port->strides : dense_strides(p->cx, type, -1);
  return add_buffer(p, (Buffer){.type = type,
                                .strides = strides,
                                .place = PLACE_FRAME,
                                .is_described = true,
                                .is_constant = is_constant});
}

static void add_ports(const Lister *l) {
  const Graph *graph = l->p->graph;
  for (int i = 0; i < graph->arguments.count; i++) {
    const Value *value = graph->body.arguments.items[i];
    l->buffer_of[value->id] = 1 + add_port(l->p, &graph->arguments.items[i], value->type,
                                           graph_argument_is_constant(graph, i));
  }
  for (int i = 0; i < graph->results.count; i++) {
    const Value *value = graph->body.yields.items[i];
    int buffer = add_port(l->p, &graph->results.items[i], value->type, false);
    // Other kernels may still need what a written argument held, so it is updated at the end.
    if (!graph->results.items[i].is_written)
      l->buffer_of[value->id] = 1 + buffer;
  }
}

BufferList node_buffers(const Lister *l, const Node *node) {
  Context *cx = l->p->cx;
  BufferList buffers = {0};
  FOR_EACH (operand, node->operands)
    PUSH(cx, buffers, l->buffer_of[operand->id] - 1);
  for (int i = 0; i < node->results.count; i++) {
    const Value *result = node->results.items[i];
    if (!l->buffer_of[result->id]) {
      int minor = node->op == OP_FUSION ? value_minor(node->body->yields.items[i]) : -1;
      int index = add_temporary(l, result->type, minor);
      Buffer *buffer = &l->p->buffers.items[index];
      buffer->reads = l->reads[result->id];
      buffer->is_constant = node->attrs.prologue;
      buffer->place = node->op == OP_EXTERN ? PLACE_HOST : buffer->place;
      l->buffer_of[result->id] = 1 + index;
    }
    PUSH(cx, buffers, l->buffer_of[result->id] - 1);
  }
  return buffers;
}

static const Sizes *strides_of(const Planner *p, BufferList buffers) {
  Sizes *strides = NEW_ARRAY(p->cx, Sizes, buffers.count);
  for (int i = 0; i < buffers.count; i++)
    strides[i] = p->buffers.items[buffers.items[i]].strides;
  return strides;
}

// ---- Kernels ----

// A fallback seldom runs, so nothing is prepared for it.
static bool is_fixed(const Lister *l, const Buffer *buffer) {
  return !l->is_fallback && (buffer->is_constant || buffer->loop_depth < l->loop_depth);
}

// Where the actions that run once go: to the prologue, unless they read what only a loop holds
// fixed.
static Steps *steps_for_once(const Lister *l, Recipe recipe, BufferList buffers) {
  if (l->is_fallback)
    return l->steps;
  FOR_EACH (action, recipe.actions)
    FOR_EACH (at, action.buffers)
      if (action.runs_once && at >= 0 && at < buffers.count &&
          !l->p->buffers.items[buffers.items[at]].is_constant)
        return l->before_loop;
  return l->prologue;
}

void list_kernel(const Lister *l, const Node *node, const Kernel *k, BufferList buffers) {
  Planner *p = l->p;
  bool *is_constant = NEW_ARRAY(p->cx, bool, buffers.count);
  bool *is_aligned = NEW_ARRAY(p->cx, bool, buffers.count);
  BufferList all = {COPY_ARRAY(p->cx, int, buffers.items, buffers.count), buffers.count,
                    buffers.count};
  for (int i = 0; i < all.count; i++) {
    const Buffer *buffer = &p->buffers.items[all.items[i]];
    is_constant[i] = is_fixed(l, buffer);
    // Constants are left out, as a CUDA artifact has them as arguments and the same kernels.
    is_aligned[i] =
        !buffer->is_constant && (buffer->place == PLACE_ARENA || buffer->place == PLACE_FALLBACK);
  }
  Recipe recipe = p->backend->add_kernel(p->backend, k, buffers.count, is_constant, is_aligned);
  FOR_EACH (type, recipe.temporaries)
    PUSH(p->cx, all, add_temporary(l, type, -1));

  Steps *each_time = node && node->attrs.prologue ? l->prologue : l->steps;
  Steps *once = each_time == l->prologue ? each_time : steps_for_once(l, recipe, buffers);
  ENSURE(p->cx, once);
  FOR_EACH (action, recipe.actions) {
    Step step = {action, node, false};
    step.action.traffic = kernel_traffic(p, k, all, action.buffers);
    step.action.buffers = (BufferList){0};
    FOR_EACH (at, action.buffers)
      PUSH(p->cx, step.action.buffers, at == NO_BUFFER ? NO_BUFFER : all.items[at]);
    Steps *steps = action.runs_once ? once : each_time;
    PUSH(p->cx, *steps, step);
  }
}

void list_copy(const Lister *l, const Node *node, int from, int to) {
  BufferList buffers = {(int[]){from, to}, 2, 2};
  Type type = l->p->buffers.items[from].type;
  list_kernel(l, node, lower_copy(l->p->graph, type, strides_of(l->p, buffers)), buffers);
}

static void list_fusion(const Lister *l, const Node *node, Queue *queue) {
  BufferList buffers = node_buffers(l, node);
  Kernels kernels = lower_fusion(l->p->graph, node, strides_of(l->p, buffers));
  if (kernels.count == 1)
    overwrite_state(l, node, kernels.items[0], buffers);
  FOR_EACH (k, kernels)
    if (node->attrs.prologue)
      list_kernel(l, node, k, buffers);
    else
      PUSH(l->p->cx, *queue, (Waiting){node, k, buffers, kernels.count == 1});
}

// ---- The function ----

static void list_extern(const Lister *l, const Node *node) {
  Planner *p = l->p;
  Step step = {
      .action = {STEP_HOST, node->attrs.aten, node->attrs.id, .buffers = node_buffers(l, node)},
      .node = node};
  FOR_EACH (buffer, step.action.buffers)
    p->buffers.items[buffer].is_described = true;
  FOR_EACH (size, node->attrs.shape) {
    const Atom *symbol = expr_as_atom(size);
    if (symbol && symbol->kind == ATOM_SYMBOL && !p->symbol_stages[symbol->number]) {
      p->symbol_stages[symbol->number] = p->last_stage + 1;
      step.ends_stage = true;
    }
  }
  p->last_stage += step.ends_stage;
  PUSH(p->cx, *l->steps, step);
}

void list_block(const Lister *l, const Block *block) {
  Queue queue = {0};
  FOR_EACH (node, block->nodes) {
    if (node->op != OP_FUSION || only_views(node))
      list_waiting(l, &queue);
    if (node->op == OP_EXTERN)
      list_extern(l, node);
    else if (node->op == OP_SCAN)
      list_scan(l, node);
    else if (node->op == OP_LIBRARY)
      list_library(l, node);
    else if (!list_view(l, node))
      list_fusion(l, node, &queue);
  }
  list_waiting(l, &queue);
}

static void count_reads(const Block *block, int *reads) {
  FOR_EACH (node, block->nodes) {
    FOR_EACH (operand, node->operands)
      reads[operand->id]++;
    if (node->body && node->op != OP_FUSION)
      count_reads(node->body, reads);
  }
  FOR_EACH (value, block->yields)
    reads[value->id]++;
}

static void note_given(const Atom *atom, void *data) {
  if (atom->kind == ATOM_SYMBOL)
    ((int *)data)[atom->number] = FIRST_STAGE;
}

// The caller gives every symbol that the arguments mention.
static void find_given_symbols(Planner *p) {
  Map seen = {0};
  for (int i = 0; i < p->graph->arguments.count; i++) {
    Port *port = &p->graph->arguments.items[i];
    Sizes lists[] = {type_sizes(p->graph->body.arguments.items[i]->type),
                     port->strides,
                     {&port->symbol, port->symbol != NULL}};
    for (int list = 0; list < COUNT_OF(lists); list++)
      FOR_EACH (size, lists[list])
        expr_visit(p->cx, size, note_given, p->symbol_stages, &seen);
  }
}

static void write_arguments(const Lister *l) {
  const Graph *graph = l->p->graph;
  for (int i = 0; i < graph->results.count; i++) {
    const Port *port = &graph->results.items[i];
    int buffer = l->buffer_of[graph->body.yields.items[i]->id] - 1;
    if (port->is_written && buffer != port->writes)
      list_copy(l, NULL, buffer, port->writes);
  }
}

void list_steps(Planner *p) {
  Graph *graph = p->graph;
  Steps prologue = {0}, steps = {0};
  int *reads = NEW_ARRAY(p->cx, int, graph->value_count);
  count_reads(&graph->body, reads);
  Lister l = {.p = p,
              .reads = reads,
              .buffer_of = NEW_ARRAY(p->cx, int, graph->value_count),
              .overwrites = find_overwrites(graph),
              .prologue = &prologue,
              .steps = &steps};
  p->last_stage = FIRST_STAGE;
  p->symbol_stages = NEW_ARRAY(p->cx, int, graph->symbols.count);
  find_given_symbols(p);
  add_ports(&l);
  list_block(&l, &graph->body);
  write_arguments(&l);

  p->steps = prologue;
  p->prologue_end = prologue.count;
  FOR_EACH (step, steps)
    PUSH(p->cx, p->steps, step);
}
