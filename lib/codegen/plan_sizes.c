// Compiles size expressions into the plan's straight-line program.
#include "codegen/planner.h"

#include <string.h>

int32_t plan_string(Planner *p, const char *text) {
  int32_t start = p->plan.strings.count;
  for (size_t i = 0, length = strlen(text); i <= length; i++)
    PUSH(p->cx, p->plan.strings, text[i]);
  return start;
}

// The position that `map` has for a key, which is -1 at first.
static int32_t *known_position(Context *cx, Map *map, const void *key, size_t size) {
  int32_t *position = map_find(map, key, size);
  if (!position) {
    position = NEW(cx, int32_t);
    *position = -1;
    *map_slot(cx, map, key, size) = position;
  }
  return position;
}

static int32_t add_size(Planner *p, PlanSize size) {
  int64_t key[] = {size.op, size.left, size.right, size.constant};
  int32_t *position = known_position(p->cx, &p->known_operations, key, sizeof key);
  if (*position < 0) {
    *position = p->plan.sizes.count;
    PUSH(p->cx, p->plan.sizes, size);
  }
  return *position;
}

static int32_t plan_constant(Planner *p, int64_t value) {
  return add_size(p, (PlanSize){.op = SIZE_CONSTANT, .constant = value});
}

int32_t plan_operation(Planner *p, SizeOp op, int32_t left, int32_t right) {
  PlanSize a = p->plan.sizes.items[left], b = p->plan.sizes.items[right];
  int64_t folded;
  if (a.op == SIZE_CONSTANT && b.op == SIZE_CONSTANT &&
      apply_size_op(op, a.constant, b.constant, &folded))
    return plan_constant(p, folded);
  if (a.op == SIZE_CONSTANT && (op == SIZE_ADD || op == SIZE_MUL) && a.constant == (op == SIZE_MUL))
    return right;
  if (op == SIZE_GREATEST && left == right)
    return left;
  return add_size(p, (PlanSize){.op = op, .left = left, .right = right});
}

static int32_t plan_atom(Planner *p, const Atom *atom) {
  if (atom->kind == ATOM_SYMBOL)
    return atom->number;
  static const SizeOp ops[] = {
      [ATOM_DIV] = SIZE_DIV, [ATOM_MIN] = SIZE_LEAST, [ATOM_MAX] = SIZE_GREATEST};
  int32_t left = plan_size(p, atom->left);
  return plan_operation(p, ops[atom->kind], left, plan_size(p, atom->right));
}

int32_t plan_size(Planner *p, const Expr *size) {
  ENSURE(p->cx, size->is_size);
  int32_t *position = known_position(p->cx, &p->known_sizes, &size->id, sizeof size->id);
  if (*position < 0) {
    *position = plan_constant(p, 0);
    for (int t = 0; t < size->term_count; t++) {
      int32_t product = plan_constant(p, size->terms[t].coefficient);
      for (int f = 0; f < size->terms[t].degree; f++)
        product = plan_operation(p, SIZE_MUL, product, plan_atom(p, size->terms[t].factors[f]));
      *position = plan_operation(p, SIZE_ADD, *position, product);
    }
  }
  return *position;
}

typedef struct {
  const Planner *p;
  int stage;
} Latest;

static void note_stage(const Atom *atom, void *data) {
  Latest *latest = data;
  if (atom->kind == ATOM_SYMBOL && latest->p->symbol_stages[atom->number] > latest->stage)
    latest->stage = latest->p->symbol_stages[atom->number];
}

int size_stage(const Planner *p, const Expr *size) {
  Latest latest = {p, FIRST_STAGE};
  expr_visit(p->cx, size, note_stage, &latest, &(Map){0});
  return latest.stage;
}
