// Fills the plan's tables, a stage at a time, so that each size comes after the symbols it needs.
#include "codegen/planner.h"

_Static_assert((int)MAX_RANK <= (int)PLAN_MAX_RANK, "the runtime must hold any shape");

static int shape_stage(const Planner *p, const Buffer *buffer) {
  int stage = FIRST_STAGE;
  FOR_EACH (size, type_sizes(buffer->type))
    stage = size_stage(p, size) > stage ? size_stage(p, size) : stage;
  return stage;
}

static void list_buffers(Planner *p) {
  Plan *plan = &p->plan;
  for (int i = 0; i < p->buffers.count; i++) {
    Buffer *buffer = &p->buffers.items[i];
    if (buffer->place == PLACE_FRAME && shape_stage(p, buffer) > FIRST_STAGE) {
      buffer->place = PLACE_LATE_RESULT;
      buffer->stage = shape_stage(p, buffer);
    }
    PUSH(p->cx, plan->buffers,
         (PlanBuffer){.place = buffer->place,
                      .stage = buffer->stage,
                      .offset = plan_size(p, expr_int(p->cx, 0)),
                      .dtype = dtype_to_dlpack(buffer->type.dtype),
                      .rank = buffer->is_described ? buffer->type.rank : 0});
  }
}

// Lists the sizes and strides that the host will be shown, once this stage knows them.
static void describe_buffers(Planner *p, int stage) {
  for (int i = 0; i < p->buffers.count; i++) {
    const Buffer *buffer = &p->buffers.items[i];
    if (!buffer->is_described || shape_stage(p, buffer) != stage)
      continue;
    p->plan.buffers.items[i].shape = p->plan.lists.count;
    FOR_EACH (size, type_sizes(buffer->type))
      PUSH(p->cx, p->plan.lists, plan_size(p, size));
    FOR_EACH (stride, buffer->strides)
      PUSH(p->cx, p->plan.lists, plan_size(p, stride));
  }
}

static Range list_requirements(Planner *p, int stage) {
  Range range = {p->plan.requirements.count, 0};
  FOR_EACH (needed, p->graph->requirements) {
    int left = size_stage(p, needed.left), right = size_stage(p, needed.right);
    if ((left > right ? left : right) != stage)
      continue;
    PlanRequirement requirement = {.left = plan_size(p, needed.left), .relation = needed.relation};
    requirement.right = plan_size(p, needed.right);
    requirement.message = plan_string(p, message_at(p->cx, needed.location, needed.message));
    PUSH(p->cx, p->plan.requirements, requirement);
  }
  range.end = p->plan.requirements.count;
  return range;
}

static void list_step(Planner *p, const Step *step) {
  Context *cx = p->cx;
  Plan *plan = &p->plan;
  const Action *action = &step->action;
  PlanStep listed = {.kind = action->kind,
                     .origin = plan_string(p, step_origin(cx, step)),
                     .callee = action->callee,
                     .result_count = action->kind == STEP_HOST ? step->node->results.count : 0,
                     .body = action->body,
                     .traffic = plan_size(p, action->traffic ? action->traffic : expr_int(cx, 0))};
  listed.buffers.first = plan->lists.count;
  FOR_EACH (buffer, action->buffers)
    PUSH(cx, plan->lists, buffer);
  listed.buffers.end = listed.parameters.first = plan->lists.count;
  FOR_EACH (parameter, action->parameters)
    PUSH(cx, plan->lists, plan_size(p, parameter));
  if (action->flops) {
    ENSURE(cx, action->parameters.count == KERNEL_FLOPS);
    PUSH(cx, plan->lists, plan_size(p, action->flops));
  }
  listed.parameters.end = listed.failures.first = plan->lists.count;
  if (action->kernel)
    FOR_EACH (failure, action->kernel->failures)
      PUSH(cx, plan->lists, plan_string(p, failure));
  listed.failures.end = plan->lists.count;
  PUSH(cx, plan->steps, listed);

  if (action->kind == STEP_KERNEL) {
    while (plan->functions.count <= action->callee)
      PUSH(cx, plan->functions, -1);
    int32_t *name = &plan->functions.items[action->callee];
    *name = *name < 0 ? plan_string(p, action->name) : *name;
  } else if (action->kind != STEP_REPEAT && action->buffers.count > plan->head.max_host_tensors) {
    plan->head.max_host_tensors = action->buffers.count;
  }
}

static void add_stage(Planner *p, Range steps) {
  int index = p->plan.stages.count;
  PlanStage stage = {.steps = steps, .requirements = list_requirements(p, index)};
  describe_buffers(p, index);
  stage.scratch_bytes = plan_size(p, expr_int(p->cx, 0));
  for (int s = steps.first; s < steps.end; s++) {
    const Step *step = &p->steps.items[s];
    list_step(p, step);
    if (step->action.scratch_bytes)
      stage.scratch_bytes = plan_operation(p, SIZE_GREATEST, stage.scratch_bytes,
                                           plan_size(p, step->action.scratch_bytes));
  }
  stage.arena_bytes = place_buffers(p, PLACE_ARENA, index, steps);
  stage.fallback_bytes = place_buffers(p, PLACE_FALLBACK, index, steps);
  if (index == PROLOGUE_STAGE)
    p->plan.head.constant_bytes = place_buffers(p, PLACE_CONSTANTS, index, steps);
  stage.size_end = p->plan.sizes.count;
  PUSH(p->cx, p->plan.stages, stage);
}

static Planner *build_plan(Graph *graph, Backend *backend, bool in_stages) {
  Planner *p = NEW(graph->cx, Planner);
  *p = (Planner){.cx = graph->cx, .graph = graph, .backend = backend, .runs_in_stages = in_stages};
  list_steps(p);
  find_lifetimes(p);
  if (in_stages && p->last_stage == FIRST_STAGE) // A size from an extern lasts for one launch.
    cut_stages(p);

  p->plan.head.argument_count = graph->arguments.count;
  p->plan.head.max_host_tensors = 1;
  p->plan.head.device = graph->options->target == TARGET_CUDA ? kDLCUDA : kDLCPU;
  p->plan.head.replays = graph->options->cuda_graphs;
  for (int i = 0; i < graph->symbols.count; i++)
    PUSH(p->cx, p->plan.sizes,
         (PlanSize){SIZE_SYMBOL, plan_string(p, expr_as_atom(graph->symbols.items[i])->name),
                    p->symbol_stages[i] > FIRST_STAGE, 0, 0});
  list_buffers(p);
  list_ports(p);

  add_stage(p, (Range){0, p->prologue_end});
  int first = p->prologue_end;
  for (int s = first; s < p->steps.count; s++) {
    if (p->steps.items[s].ends_stage) {
      add_stage(p, (Range){first, s + 1});
      first = s + 1;
    }
  }
  add_stage(p, (Range){first, p->steps.count});
  return p;
}

Planner *plan_graph(Graph *graph, Backend *backend) { return build_plan(graph, backend, false); }

Planner *plan_in_stages(Graph *graph, Backend *backend) {
  postpone_large_results(graph);
  return build_plan(graph, backend, true);
}
