// Lets buffers that are never live together share memory. Sizes are symbolic, so memory is a row of
// slots, each as large as the largest buffer that it ever holds.
#include "codegen/planner.h"

#include <math.h>

// Looking further back finds little, and would make planning quadratic.
enum { MAX_CANDIDATES = 32 };

// ---- Lifetimes ----

// `loops` are the STEP_REPEATs round the step, outermost first. What one of them takes from outside
// must last until it ends.
static void note_use(Planner *p, int index, int step, int stage, Ints loops) {
  for (; index != NO_BUFFER; index = p->buffers.items[index].base) {
    Buffer *buffer = &p->buffers.items[index];
    if (buffer->first_step < 0) {
      buffer->first_step = step;
      buffer->stage = stage;
    }
    int last = step;
    for (int i = loops.count - 1; i >= 0 && loops.items[i] >= buffer->first_step; i--)
      last = (int)loops.items[i] + p->steps.items[loops.items[i]].action.body;
    buffer->last_step = last > buffer->last_step ? last : buffer->last_step;
    if (buffer->place == PLACE_ARENA && buffer->stage == PROLOGUE_STAGE && stage > PROLOGUE_STAGE)
      buffer->place = PLACE_CONSTANTS;
  }
}

void find_lifetimes(Planner *p) {
  for (int i = 0; i < p->buffers.count; i++)
    p->buffers.items[i].first_step = p->buffers.items[i].last_step = -1;
  LIST(int64_t) loops = {0};
  for (int s = 0, stage = PROLOGUE_STAGE; s < p->steps.count; s++) {
    const Step *step = &p->steps.items[s];
    stage = s == p->prologue_end ? FIRST_STAGE : stage;
    for (; loops.count; loops.count--) {
      int64_t loop = loops.items[loops.count - 1];
      if (s <= loop + p->steps.items[loop].action.body)
        break;
    }
    if (step->action.kind == STEP_REPEAT)
      PUSH(p->cx, loops, s);
    FOR_EACH (buffer, step->action.buffers)
      note_use(p, buffer, s, stage, (Ints){loops.items, loops.count});
    stage += step->ends_stage;
  }
}

// ---- Slots ----

typedef struct {
  int32_t bytes, offset;
  double estimate;
} Slot;

typedef struct {
  Planner *p;
  LIST(Slot) slots;
  LIST(int) free_slots; // The last was freed last.
  Map slot_of;          // From a buffer to its slot's position in `slots`.
} Arena;

// The free slot closest in size. Among equals, the one freed last is likeliest to be in cache.
static int take_slot(Arena *arena, double bytes) {
  int best = -1, *free_slots = arena->free_slots.items, count = arena->free_slots.count;
  double least_misfit = INFINITY;
  for (int i = count - 1; i >= 0 && i >= count - MAX_CANDIDATES; i--) {
    double misfit = fabs(log((arena->slots.items[free_slots[i]].estimate + 1) / (bytes + 1)));
    if (misfit < least_misfit) {
      least_misfit = misfit;
      best = i;
    }
  }
  if (best < 0) {
    Planner *p = arena->p;
    PUSH(p->cx, arena->slots, (Slot){.bytes = plan_size(p, expr_int(p->cx, 0))});
    return arena->slots.count - 1;
  }
  int slot = free_slots[best];
  for (int i = best; i + 1 < count; i++)
    free_slots[i] = free_slots[i + 1];
  arena->free_slots.count--;
  return slot;
}

const Expr *buffer_bytes(const Planner *p, int buffer) {
  Type type = p->buffers.items[buffer].type;
  const Expr *bytes = expr_scale(p->cx, type_elements(p->cx, type), dtype_bytes(type.dtype));
  int alignment = p->backend->alignment;
  return expr_scale(p->cx, expr_ceil_div(p->cx, bytes, alignment), alignment);
}

static void occupy_slot(Arena *arena, int buffer) {
  Planner *p = arena->p;
  const Expr *bytes = buffer_bytes(p, buffer);
  int position = take_slot(arena, fmax(bytes->estimate, 0));
  Slot *slot = &arena->slots.items[position];
  slot->bytes = plan_operation(p, SIZE_GREATEST, slot->bytes, plan_size(p, bytes));
  slot->estimate = fmax(slot->estimate, bytes->estimate);
  *map_slot(p->cx, &arena->slot_of, &buffer, sizeof buffer) = COPY_ARRAY(p->cx, int, &position, 1);
}

int32_t place_buffers(Planner *p, Place place, int stage, Range steps) {
  Arena arena = {.p = p};
  LIST(int) placed = {0};
  BufferList *ending = NEW_ARRAY(p->cx, BufferList, steps.end - steps.first);
  for (int s = steps.first; s < steps.end; s++) {
    FOR_EACH (index, p->steps.items[s].action.buffers) {
      const Buffer *buffer = index == NO_BUFFER ? NULL : &p->buffers.items[index];
      if (!buffer || buffer->place != place || buffer->stage != stage ||
          map_find(&arena.slot_of, &index, sizeof index))
        continue;
      occupy_slot(&arena, index);
      PUSH(p->cx, placed, index);
      if (buffer->last_step < steps.end)
        PUSH(p->cx, ending[buffer->last_step - steps.first], index);
    }
    FOR_EACH (buffer, ending[s - steps.first])
      PUSH(p->cx, arena.free_slots, *(const int *)map_find(&arena.slot_of, &buffer, sizeof buffer));
  }

  int32_t total = plan_size(p, expr_int(p->cx, 0));
  for (int i = 0; i < arena.slots.count; i++) {
    arena.slots.items[i].offset = total;
    total = plan_operation(p, SIZE_ADD, total, arena.slots.items[i].bytes);
  }
  FOR_EACH (buffer, placed) {
    const int *slot = map_find(&arena.slot_of, &buffer, sizeof buffer);
    p->plan.buffers.items[buffer].offset = arena.slots.items[*slot].offset;
  }
  return total;
}
