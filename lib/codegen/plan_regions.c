// The steps that are not kernels: views, loops and library calls.
#include "codegen/lister.h"
#include "ir/regions.h"
#include "runtime/routines.h"

#include <string.h>

static Buffer *buffer_at(const Lister *l, int index) { return &l->p->buffers.items[index]; }

static const Expr *in_bytes(const Lister *l, int buffer, const Expr *elements) {
  return expr_scale(l->p->cx, elements, dtype_bytes(buffer_at(l, buffer)->type.dtype));
}

// ---- Views ----

bool only_views(const Node *node) {
  if (node->op != OP_FUSION)
    return false;
  FOR_EACH (part, node->body->nodes)
    if (node_info(part)->kind != KIND_VIEW)
      return false;
  return true;
}

// An argument is updated from what the function returns, so that must be a copy.
static bool is_returned(const Graph *graph, const Value *value) {
  FOR_EACH (yield, graph->body.yields)
    if (yield == value)
      return true;
  return false;
}

// The strides of a chain of views on a buffer, and its offset, if it has such and none is negative.
static const Expr *view_offset(Context *cx, const Value *view, Sizes base, Sizes strides) {
  Domain domain = {.cx = cx};
  Access whole = access_whole(&domain, view->type), access = whole;
  for (; view->node; view = node_operand(view->node, 0))
    access = operand_access(cx, view->node, 0, access, NULL);
  const Expr *zero = expr_int(cx, 0), *offset = zero;
  for (int d = 0; d < access.rank; d++)
    offset = expr_add(cx, offset, expr_mul(cx, access.index[d], base.items[d]));
  for (int d = 0; d < whole.rank; d++) {
    const Atom *axis = expr_as_atom(whole.index[d]);
    const Expr *stride = axis ? expr_stride(cx, offset, axis->number) : expr_int(cx, 1);
    if (!stride || !stride->is_size || !expr_at_most(cx, zero, stride))
      return NULL;
    strides.items[d] = stride;
    offset = expr_sub(cx, offset, expr_mul(cx, stride, whole.index[d]));
  }
  return offset->is_size ? offset : NULL;
}

Action view_action(Context *cx, int base, int view, const Expr *offset) {
  return (Action){STEP_VIEW, "view",
                  .buffers = {COPY_ARRAY(cx, int, ((int[]){base, view}), 2), 2, 2},
                  .parameters = {COPY_ARRAY(cx, const Expr *, &offset, 1), 1}};
}

bool list_view(const Lister *l, const Node *fusion) {
  Context *cx = l->p->cx;
  const Value *result = node_result(fusion);
  if (!only_views(fusion) || fusion->attrs.prologue || fusion->results.count != 1 ||
      l->buffer_of[result->id] || node_operand(fusion, 0)->type.is_number ||
      is_returned(l->p->graph, result))
    return false;
  int base = l->buffer_of[node_operand(fusion, 0)->id] - 1;
  Sizes strides = {NEW_ARRAY(cx, const Expr *, result->type.rank), result->type.rank};
  const Expr *offset =
      view_offset(cx, fusion->body->yields.items[0], buffer_at(l, base)->strides, strides);
  if (!offset)
    return false;
  int view = add_bound(l, result->type, strides);
  buffer_at(l, view)->base = base;
  l->buffer_of[result->id] = 1 + view;
  Action action = view_action(cx, base, view, in_bytes(l, base, offset));
  PUSH(cx, *l->steps, (Step){action, fusion, false});
  return true;
}

// ---- Regions ----

static void add_with_body(const Lister *l, const Node *node, Action action, Steps body) {
  action.body = body.count;
  PUSH(l->p->cx, *l->steps, (Step){action, node, false});
  FOR_EACH (step, body)
    PUSH(l->p->cx, *l->steps, step);
}

static bool is_row_major(Context *cx, const Buffer *buffer) {
  Sizes dense = dense_strides(cx, buffer->type, -1);
  for (int d = 0; d < dense.count; d++)
    if (buffer->strides.items[d] != dense.items[d] && !expr_is(buffer->type.sizes[d], 1))
      return false;
  return true;
}

static int row_major_stand_in(const Lister *l, int buffer) {
  return is_row_major(l->p->cx, buffer_at(l, buffer))
             ? buffer
             : add_temporary(l, buffer_at(l, buffer)->type, -1);
}

static int bind_value(const Lister *inside, const Value *value, Sizes strides) {
  int buffer = add_bound(inside, value->type, strides);
  inside->buffer_of[value->id] = 1 + buffer;
  return buffer;
}

// All the buffers of a carry have the same strides, as each step takes them in turn. Returns the
// one in which it ends.
static int add_carry(const Lister *l, const Lister *inside, const Node *scan, int i,
                     BufferList ends, BufferList *buffers) {
  Context *cx = l->p->cx;
  Type type = node_operand(scan, i)->type;
  Sizes strides = dense_strides(cx, type, -1);
  int carry[CARRY_BUFFERS];
  carry[CARRY_FIRST] = row_major_stand_in(l, ends.items[i]);
  carry[CARRY_RESULT] = row_major_stand_in(l, ends.items[scan->operands.count + i]);
  carry[CARRY_SPARE] = add_temporary(l, type, -1);
  carry[CARRY_IN] = bind_value(inside, scan->body->arguments.items[i], strides);
  carry[CARRY_OUT] = bind_value(inside, scan->body->yields.items[i], strides);
  if (carry[CARRY_FIRST] != ends.items[i])
    list_copy(l, scan, ends.items[i], carry[CARRY_FIRST]);
  for (int role = 0; role < CARRY_BUFFERS; role++)
    PUSH(cx, *buffers, carry[role]);
  return carry[CARRY_RESULT];
}

static void add_slice(const Lister *inside, int whole, const Value *part, Action *repeat) {
  Sizes strides = buffer_at(inside, whole)->strides;
  PUSH(inside->p->cx, repeat->buffers, whole);
  PUSH(inside->p->cx, repeat->buffers,
       bind_value(inside, part, (Sizes){strides.items + 1, strides.count - 1}));
  repeat->parameters.items[repeat->parameters.count++] = in_bytes(inside, whole, strides.items[0]);
}

void list_scan(const Lister *l, const Node *scan) {
  Context *cx = l->p->cx;
  BufferList ends = node_buffers(l, scan);
  const int *results = ends.items + scan->operands.count;
  int carries = (int)scan->attrs.carries, *lasts = NEW_ARRAY(cx, int, carries);
  Steps body = {0};
  Lister inside = *l;
  inside.steps = &body;
  inside.before_loop = l->steps;
  inside.loop_depth++;

  const Expr **parameters = NEW_ARRAY(cx, const Expr *, REPEAT_STRIDES + ends.count);
  parameters[REPEAT_STEPS] = scan->attrs.size;
  parameters[REPEAT_IS_REVERSED] = expr_int(cx, scan->attrs.reverse);
  parameters[REPEAT_CARRIES] = expr_int(cx, carries);
  Action repeat = {STEP_REPEAT, "repeat", .parameters = {parameters, REPEAT_STRIDES}};
  for (int i = 0; i < scan->operands.count; i++) {
    const Value *argument = scan->body->arguments.items[i];
    if (i < carries)
      lasts[i] = add_carry(l, &inside, scan, i, ends, &repeat.buffers);
    else if (scan_slices_operand(scan, i))
      add_slice(&inside, ends.items[i], argument, &repeat);
    else
      l->buffer_of[argument->id] = 1 + ends.items[i];
  }
  for (int i = carries; i < scan->results.count; i++)
    add_slice(&inside, results[i], scan->body->yields.items[i], &repeat);
  list_block(&inside, scan->body);
  add_with_body(l, scan, repeat, body);
  for (int i = 0; i < carries; i++) {
    if (lasts[i] != results[i])
      list_copy(l, scan, lasts[i], results[i]);
  }
}

static Routine find_routine(const Graph *graph, const Node *library) {
  for (Routine routine = 0; routine < ROUTINE_COUNT; routine++)
    if (strcmp(library->attrs.routine, routine_name(routine)) == 0)
      return routine;
  node_fail(graph, library, "knows no routine '%s'", library->attrs.routine);
}

void list_library(const Lister *l, const Node *library) {
  Context *cx = l->p->cx;
  Ints written = library->attrs.parameters;
  Action call = {STEP_LIBRARY, library->attrs.routine, find_routine(l->p->graph, library),
                 .buffers = node_buffers(l, library),
                 .parameters = {NEW_ARRAY(cx, const Expr *, written.count), written.count}};
  for (int i = 0; i < written.count; i++)
    call.parameters.items[i] = expr_int(cx, written.items[i]);
  for (int i = 0; i < call.buffers.count; i++) {
    int result = i - library->operands.count;
    const Value *value =
        result < 0 ? library->body->arguments.items[i] : library->body->yields.items[result];
    l->buffer_of[value->id] = 1 + call.buffers.items[i];
    buffer_at(l, call.buffers.items[i])->is_described = true;
  }
  call.traffic = whole_traffic(l->p, call.buffers);
  Steps body = {0};
  Lister inside = *l;
  inside.steps = &body;
  inside.is_fallback = true;
  list_block(&inside, library->body);
  add_with_body(l, library, call, body);
}
