// Lists the kernels and library calls of a plan, each with the ops that it holds.
#include "analysis/explain/explain.h"

// Equal numbers are merged, so one says nothing of whose kernel this is.
static bool is_on_numbers(const Node *node) {
  FOR_EACH (operand, node->operands)
    if (!operand->type.is_number)
      return false;
  return node->op != OP_IOTA;
}

static void add_parts(Explanation *e, const Block *block, KernelNote *kernel) {
  int id = e->kernels.count;
  FOR_EACH (node, block->nodes) {
    if (is_on_numbers(node))
      continue;
    const Tag *tag = tag_of(e, node);
    OpNote *op = tag->cast && tag->cast->is_inserted ? NULL : tag->op;
    if (node->body)
      add_parts(e, node->body, kernel);
    if (!kernel->cast)
      kernel->cast = tag->cast;
    if (op && (!op->kernels.count || op->kernels.items[op->kernels.count - 1] != id)) {
      PUSH(e->cx, op->kernels, id);
      PUSH(e->cx, kernel->ops, op);
    }
  }
}

// What follows a step in case it refuses is left out.
static void list_steps_in(Explanation *e, const Planner *plan, Range steps, KernelNote like) {
  for (int s = steps.first; s < steps.end; s += 1 + plan->steps.items[s].action.body) {
    const Step *step = &plan->steps.items[s];
    const Action *action = &step->action;
    KernelNote kernel = like;
    if (action->kind == STEP_REPEAT) {
      kernel.launches *= size_in_call(e, action->parameters.items[REPEAT_STEPS]);
      list_steps_in(e, plan, (Range){s + 1, s + 1 + action->body}, kernel);
    } else if (action->kind == STEP_KERNEL || action->kind == STEP_LIBRARY) {
      kernel.name = action->name;
      kernel.bytes = action->traffic ? kernel.launches * size_in_call(e, action->traffic) : 0;
      kernel.runs_once = s < plan->prologue_end;
      kernel.is_library = action->kind == STEP_LIBRARY;
      if (action->chain)
        FOR_EACH (fusion, action->chain->fusions)
          add_parts(e, fusion->body, &kernel);
      else if (step->node && step->node->op != OP_SCAN)
        add_parts(e, step->node->body, &kernel);
      PUSH(e->cx, e->kernels, kernel);
    }
  }
}

void list_kernels(Explanation *e, const Planner *plan, bool is_backward) {
  list_steps_in(e, plan, (Range){0, plan->steps.count},
                (KernelNote){.launches = 1, .is_backward = is_backward});
}

Tally total_kernels(const Explanation *e, bool runs_once) {
  Tally total = {0};
  FOR_EACH (kernel, e->kernels)
    if (kernel.runs_once == runs_once) {
      total.count++;
      total.bytes += kernel.bytes;
    }
  return total;
}
