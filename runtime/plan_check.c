// Checks every reference in a plan, so that the executor need not.
#include "runtime/program.h"
#include "runtime/routines.h"

static bool is_below(int64_t index, int64_t count) { return index >= 0 && index < count; }

static bool is_within(Range range, int count) {
  return range.first >= 0 && range.first <= range.end && range.end <= count;
}

static bool is_text(const Plan *plan, int32_t offset) {
  return is_below(offset, plan->strings.count);
}

static bool is_size(const Plan *plan, int32_t index) { return is_below(index, plan->sizes.count); }

// Whether the range is one of `lists`, with every entry from `least` up to `end`.
static bool is_list(const Plan *plan, int32_t first, int64_t count, int least, int end) {
  if (first < 0 || count < 0 || first + count > plan->lists.count)
    return false;
  for (int i = first; i < first + count; i++)
    if (plan->lists.items[i] < least || plan->lists.items[i] >= end)
      return false;
  return true;
}

static bool sizes_is_valid(const Plan *plan, const PlanSize *size, int index) {
  if (index < plan->symbols.count)
    return size->op == SIZE_SYMBOL && is_text(plan, size->left);
  return size->op == SIZE_CONSTANT || (size->op > SIZE_CONSTANT && size->op <= SIZE_GREATEST &&
                                       is_below(size->left, index) && is_below(size->right, index));
}

static bool requirements_is_valid(const Plan *plan, const PlanRequirement *requirement, int index) {
  (void)index;
  return is_size(plan, requirement->left) && is_size(plan, requirement->right) &&
         is_below(requirement->relation, REQUIRE_UNEQUAL + 1) &&
         is_text(plan, requirement->message);
}

static bool is_dtype(DLDataType dtype) {
  if (dtype.lanes != 1 || dtype.bits < 8 || dtype.bits > 64 || dtype.bits & (dtype.bits - 1))
    return false;
  switch (dtype.code) {
  case kDLInt: return true;
  case kDLFloat: return dtype.bits >= 16;
  case kDLBfloat: return dtype.bits == 16;
  default: return (dtype.code == kDLUInt || dtype.code == kDLBool) && dtype.bits == 8;
  }
}

static bool has_negative_size(const Plan *plan, const PlanBuffer *buffer) {
  for (int d = 0; d < buffer->rank; d++) {
    const PlanSize *size = &plan->sizes.items[plan->lists.items[buffer->shape + d]];
    if (size->op == SIZE_CONSTANT && size->constant < 0)
      return true;
  }
  return false;
}

static bool buffers_is_valid(const Plan *plan, const PlanBuffer *buffer, int index) {
  return is_below(buffer->place, PLACE_BOUND + 1) &&
         (buffer->place <= PLACE_LATE_RESULT) == (index < plan->ports.count) &&
         is_size(plan, buffer->offset) && is_below(buffer->rank, PLAN_MAX_RANK + 1) &&
         is_list(plan, buffer->shape, 2L * buffer->rank, 0, plan->sizes.count) &&
         !has_negative_size(plan, buffer) && is_dtype(buffer->dtype);
}

static bool ports_is_valid(const Plan *plan, const PlanPort *port, int index) {
  return is_below(port->role, PORT_WRITE + 1) &&
         (port->role < PORT_RESULT) == (index < plan->head.argument_count) &&
         is_below(port->kind, AMPC_INPUT_SETTING + 1) && is_text(plan, port->name) &&
         is_list(plan, port->dim_names, plan->buffers.items[index].rank, 0, plan->strings.count);
}

static bool symbols_is_valid(const Plan *plan, const PlanSymbol *symbol, int index) {
  (void)index;
  return symbol->argument == -1 ||
         (is_below(symbol->argument, plan->head.argument_count) && symbol->scale > 0 &&
          plan->ports.items[symbol->argument].role != PORT_CONSTANT && symbol->dim >= -1 &&
          symbol->dim < plan->buffers.items[symbol->argument].rank);
}

static int64_t length(Range range) { return (int64_t)range.end - range.first; }

static bool is_loop(const Plan *plan, const PlanStep *step) {
  int64_t slices = length(step->parameters) - REPEAT_STRIDES;
  if (slices < 0)
    return false;
  const PlanSize *carries =
      &plan->sizes.items[plan->lists.items[step->parameters.first + REPEAT_CARRIES]];
  return carries->op == SIZE_CONSTANT && is_below(carries->constant, plan->lists.count) &&
         length(step->buffers) == carries->constant * CARRY_BUFFERS + slices * SLICE_BUFFERS;
}

static bool steps_is_valid(const Plan *plan, const PlanStep *step, int index) {
  int64_t count = length(step->buffers), parameters = length(step->parameters);
  int least = step->kind == STEP_KERNEL ? NO_BUFFER : 0;
  if (!is_text(plan, step->origin) || !is_below(step->body, plan->steps.count - index) ||
      !is_size(plan, step->traffic) ||
      !is_list(plan, step->buffers.first, count, least, plan->buffers.count) ||
      !is_list(plan, step->parameters.first, parameters, 0, plan->sizes.count) ||
      !is_list(plan, step->failures.first, length(step->failures), 0, plan->strings.count))
    return false;
  switch (step->kind) {
  case STEP_KERNEL:
    return is_below(step->callee, plan->functions.count) &&
           parameters >= (plan->head.device == kDLCUDA ? LAUNCH_ALIGNMENTS + count : 1);
  case STEP_HOST:
    return count <= plan->head.max_host_tensors && is_below(step->result_count, count + 1);
  case STEP_VIEW: return count == 2 && parameters == 1;
  case STEP_REPEAT: return is_loop(plan, step);
  case STEP_LIBRARY:
    return count <= plan->head.max_host_tensors && is_below(step->callee, ROUTINE_COUNT);
  default: return false;
  }
}

static bool stages_is_valid(const Plan *plan, const PlanStage *stage, int index) {
  (void)index;
  return is_below(stage->size_end, plan->sizes.count + 1L) &&
         is_within(stage->requirements, plan->requirements.count) &&
         is_within(stage->steps, plan->steps.count) && is_size(plan, stage->arena_bytes) &&
         is_size(plan, stage->fallback_bytes) && is_size(plan, stage->scratch_bytes);
}

#define EVERY_ENTRY_IS_VALID(table)                                                                \
  for (int i = 0; i < plan->table.count; i++)                                                      \
    if (!table##_is_valid(plan, &plan->table.items[i], i))                                         \
  return false

bool plan_is_valid(const Plan *plan) {
  const PlanHead *head = &plan->head;
  if (!is_text(plan, head->metadata) || plan->strings.items[plan->strings.count - 1] ||
      !is_size(plan, head->constant_bytes) ||
      plan->sizes.items[head->constant_bytes].op != SIZE_CONSTANT ||
      plan_constant_bytes(plan) < 0 || plan->stages.count <= FIRST_STAGE ||
      !is_below(head->argument_count, plan->ports.count + 1L) ||
      !is_below(head->max_host_tensors - 1L, plan->lists.count + 1L) ||
      plan->ports.count > plan->buffers.count || plan->symbols.count > plan->sizes.count)
    return false;
  EVERY_ENTRY_IS_VALID(sizes);
  EVERY_ENTRY_IS_VALID(requirements);
  EVERY_ENTRY_IS_VALID(buffers);
  EVERY_ENTRY_IS_VALID(ports);
  EVERY_ENTRY_IS_VALID(symbols);
  EVERY_ENTRY_IS_VALID(steps);
  EVERY_ENTRY_IS_VALID(stages);
  for (int i = 0; i < plan->functions.count; i++)
    if (!is_text(plan, plan->functions.items[i]))
      return false;
  return true;
}
