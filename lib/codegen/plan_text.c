// Describes a plan and its steps for people.
#include "codegen/planner.h"

#include <inttypes.h>
#include <string.h>

// ---- Where a step comes from ----

static const Node *weightiest_op(const Node *fusion) {
  const Node *main = NULL;
  FOR_EACH (node, fusion->body->nodes)
    if (!main || !node_info(main)->combine || is_contraction(node))
      main = node;
  return main;
}

const Node *step_main_op(const Step *step) {
  const Node *main = step->node->op == OP_FUSION ? weightiest_op(step->node) : NULL;
  return main ? main : step->node;
}

const char *step_origin(Context *cx, const Step *step) {
  const Node *node = step->node;
  if (!node)
    return "update of an input";
  if (!node->body)
    return message_at(cx, node->origin.location, format_string(cx, "'%s'", node->attrs.aten));
  const Node *main = step_main_op(step);
  Text text = {0};
  Origin origin = main->origin;
  text_append(cx, &text, "%s", main->attrs.routine ? main->attrs.routine : node_info(main)->name);
  if (main->results.count)
    text_append(cx, &text, " %s", type_text(cx, node_result(main)->type));
  if (origin.module && *origin.module)
    text_append(cx, &text, " in %s", origin.module);
  const char *file = origin.location.file, *slash = file ? strrchr(file, '/') : NULL;
  if (file)
    text_append(cx, &text, " at %s:%d", slash ? slash + 1 : file, origin.location.line);
  return text.items;
}

// ---- The plan ----

// Its value if that is known now, or else its position.
static const char *size_text(const Planner *p, int32_t size) {
  PlanSize entry = p->plan.sizes.items[size];
  return entry.op == SIZE_CONSTANT ? format_string(p->cx, "%" PRId64, entry.constant)
                                   : format_string(p->cx, "size%d", size);
}

static const char *buffer_text(const Planner *p, int index) {
  int loan = index - (p->plan.ports.count - p->loan_count);
  if (loan >= 0 && loan < p->loan_count)
    return format_string(p->cx, "loan%d", loan);
  const PlanBuffer *buffer = &p->plan.buffers.items[index];
  int result = index - p->plan.head.argument_count;
  switch (buffer->place) {
  case PLACE_HOST: return format_string(p->cx, "host%d", index);
  case PLACE_CONSTANTS: return format_string(p->cx, "constants+%s", size_text(p, buffer->offset));
  case PLACE_ARENA: return format_string(p->cx, "arena+%s", size_text(p, buffer->offset));
  case PLACE_FALLBACK: return format_string(p->cx, "fallback+%s", size_text(p, buffer->offset));
  case PLACE_BOUND: return format_string(p->cx, "bound%d", index);
  default:
    return result < 0 ? format_string(p->cx, "argument%d", index)
                      : format_string(p->cx, "result%d", result);
  }
}

static void print_step(const Planner *p, Text *text, const Action *action, bool shows_kernel) {
  static const char *const kinds[] = {"", "extern ", "", "", "library "};
  const char *separator = "";
  text_append(p->cx, text, "%s%s(", kinds[action->kind], action->name);
  FOR_EACH (buffer, action->buffers) {
    text_append(p->cx, text, "%s%s", separator, buffer == NO_BUFFER ? "_" : buffer_text(p, buffer));
    separator = ", ";
  }
  text_append(p->cx, text, ")");
  for (int i = 0; action->kind != STEP_KERNEL && i < action->parameters.count; i++)
    text_append(p->cx, text, "%s%s", i ? ", " : " with ",
                expr_text(p->cx, action->parameters.items[i]));
  if (action->body)
    text_append(p->cx, text, "%s the next %d", action->kind == STEP_REPEAT ? ":" : ", or else",
                action->body);
  text_append(p->cx, text, "\n");
  if (shows_kernel && action->kernel)
    text_append(p->cx, text, "%s", kernel_text(action->kernel));
  if (shows_kernel && action->chain)
    text_append(p->cx, text, "%s", chain_text(action->chain));
}

// What the caller holds during a stage, leaving out the arguments that it cannot free.
static const Expr *held_bytes(const Planner *p, Range steps) {
  const Expr *bytes = expr_int(p->cx, 0);
  for (int i = 0; i < p->plan.ports.count; i++) {
    const Buffer *buffer = &p->buffers.items[i];
    bool is_argument = i < p->plan.head.argument_count;
    bool is_result = !is_argument && i < p->plan.ports.count - p->loan_count;
    bool has_begun = is_argument ? is_freed_by_caller(p->graph, i)
                                 : buffer->first_step >= 0 && buffer->first_step < steps.end;
    if (has_begun && (is_result || buffer->last_step >= steps.first))
      bytes = expr_add(p->cx, bytes, buffer_bytes(p, i));
  }
  return bytes;
}

const char *plan_text(const Planner *p, bool shows_kernels) {
  Text text = {0};
  text_append(p->cx, &text, "constants: %s bytes\n", size_text(p, p->plan.head.constant_bytes));
  for (int i = 0; i < p->plan.stages.count; i++) {
    const PlanStage *stage = &p->plan.stages.items[i];
    text_append(p->cx, &text, "%s: arena %s bytes, scratch %s bytes",
                i == PROLOGUE_STAGE ? "prologue" : format_string(p->cx, "stage %d", i),
                size_text(p, stage->arena_bytes), size_text(p, stage->scratch_bytes));
    if (p->is_cut && i != PROLOGUE_STAGE)
      text_append(p->cx, &text, ", tensors %s bytes",
                  expr_text(p->cx, held_bytes(p, stage->steps)));
    text_append(p->cx, &text, "\n");
    for (int s = stage->steps.first; s < stage->steps.end; s++)
      print_step(p, &text, &p->steps.items[s].action, shows_kernels);
  }
  return text.items;
}
