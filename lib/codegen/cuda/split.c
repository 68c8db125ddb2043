// Rows that are too few to fill the GPU are cut into chunks. One launch reduces each chunk and the
// next combines the partial results in a fixed order, so that no float is added atomically.
#include "codegen/cuda/templates.h"

#include <float.h>

typedef struct {
  RecipeBuilder *b;
  const Task *t;
  int64_t chunk;
  const Expr *chunks, *rows; // How many there are.
  int *totals;               // By scalar: 1 + the buffer that holds a finished reduction.
} Split;

// A task over the same outer points, to which the caller adds axes.
typedef struct {
  Task *task;
  Substitution *sub;
  const Expr *row, *chunk;
} Part;

static bool has_kind(const Task *t, ScalarKind kind) {
  FOR_EACH (s, t->k->scalars)
    if (s->kind == kind)
      return true;
  return false;
}

bool can_split(const Task *t) {
  bool reduces = has_kind(t, SCALAR_REDUCE) || has_kind(t, SCALAR_DOT);
  return !t->length && reduces != has_kind(t, SCALAR_PREFIX);
}

static Part begin_part(const Split *split, KernelKind kind) {
  Task *task = task_create(split->t->k, kind);
  return (Part){task, .sub = substitution_create(split->t, task)};
}

static void add_outer_axes(const Split *split, Part *part) {
  const Task *t = split->t;
  substitute_alike(part->sub, outer_axes(t), ROLE_PARALLEL);
  part->row = substitute_index(part->sub, kernel_position(t->k, outer_axes(t)));
}

// Has the reductions that are finished read from memory.
static void use_totals(const Split *split, Part *part, Scalars roots) {
  const Kernel *k = split->t->k;
  Scalars inputs = {0};
  FOR_EACH (root, roots) {
    PUSH(k->cx, inputs, root);
    for (int i = 0; i < 2 && scalar_is_reduction(root) && !split->totals[root->id]; i++)
      if (root->operands[i])
        PUSH(k->cx, inputs, root->operands[i]);
  }
  const bool *is_needed = kernel_reach(k, inputs);
  FOR_EACH (s, k->scalars)
    if (split->totals[s->id] && is_needed[s->id] && !part->sub->scalars[s->id])
      part->sub->scalars[s->id] =
          task_load(part->task, split->totals[s->id] - 1, s->dtype, part->row, NULL);
}

// Each chunk is an outer point of its own.
static Part begin_chunks(const Split *split, KernelKind kind) {
  Context *cx = split->b->cx;
  Part part = begin_part(split, kind);
  part.chunk = kernel_add_axis(part.task->k, split->chunks, ROLE_PARALLEL);
  add_outer_axes(split, &part);
  const Expr *size = expr_int(cx, split->chunk), *start = expr_mul(cx, part.chunk, size);
  const Expr *length = kernel_volume(split->t->k, inner_axes(split->t));
  substitute_position(part.sub, inner_axes(split->t),
                      expr_add(cx, start, kernel_add_axis(part.task->k, size, ROLE_INNER)));
  if (expr_exact_div(cx, length, size))
    return part;
  part.task->length = scalar_index(part.task->k, expr_min(cx, size, expr_sub(cx, length, start)));
  for (int unit = 2; unit <= VECTOR_BYTES && split->chunk % unit == 0; unit *= 2)
    if (expr_exact_div(cx, length, expr_int(cx, unit)))
      part.task->length_unit = unit;
  return part;
}

// The chunks are the inner axis.
static Part begin_across_chunks(const Split *split, KernelKind kind) {
  Part part = begin_part(split, kind);
  add_outer_axes(split, &part);
  part.chunk = kernel_add_axis(part.task->k, split->chunks, ROLE_INNER);
  return part;
}

static const Expr *place_of(const Split *split, const Part *part) {
  Context *cx = split->b->cx;
  return expr_add(cx, expr_mul(cx, part->chunk, split->rows), part->row);
}

// Returns the buffer.
static int store_by_chunk(const Split *split, const Part *part, const Scalar *x) {
  int buffer =
      recipe_temporary(split->b, x->dtype, expr_mul(split->b->cx, split->chunks, split->rows));
  task_store(part->task, buffer, place_of(split, part), x, NULL);
  return buffer;
}

// ---- Two sweeps in one ----

// A sum of f(x - c), where c follows from an earlier reduction of x. A chunk can take it round a
// centre of its own, to be moved afterwards, which saves a sweep of a softmax or a variance.
typedef struct {
  const Scalar *leader;     // The maximum of x if f is exp, and its sum if f is the square.
  const Scalar *difference; // NULL if the reduction is no such sum.
} Centring;

static Centring find_centring(const Task *t, const Scalar *s, Scalars leaders) {
  const Scalar *term = s->operands[0], *difference = term->operands[0];
  bool is_exp = term->op == OP_EXP,
       is_square = term->op == OP_MUL && difference == term->operands[1];
  if (s->kind != SCALAR_REDUCE || s->op != OP_ADD || s->dtype != DTYPE_F32 ||
      term->kind != SCALAR_APPLY || !(is_exp || is_square) || difference->kind != SCALAR_APPLY ||
      difference->op != OP_SUB || difference->operands[1]->axes & inner_axes(t))
    return (Centring){0};
  FOR_EACH (leader, leaders)
    if (leader->kind == SCALAR_REDUCE && leader->operands[0] == difference->operands[0] &&
        leader->op == (is_exp ? OP_MAXIMUM : OP_ADD))
      return (Centring){leader, difference};
  return (Centring){0};
}

static bool can_merge(const Task *t, Sweep first, Sweep second) {
  FOR_EACH (s, second.reductions)
    if (!find_centring(t, s, first.reductions).difference)
      return false;
  return second.reductions.count && !second.outputs.count;
}

static const Scalar *chunk_length(const Split *split, const Part *part) {
  Kernel *k = part->task->k;
  const Expr *rest = expr_sub(k->cx, kernel_volume(split->t->k, inner_axes(split->t)),
                              expr_scale(k->cx, part->chunk, split->chunk));
  return scalar_convert(k, scalar_index(k, expr_min(k->cx, rest, expr_int(k->cx, split->chunk))),
                        DTYPE_F32);
}

// `leader` is the chunk's own. A chunk that is all masked out still needs a finite centre.
static const Scalar *chunk_centre(const Split *split, const Part *part, Op op,
                                  const Scalar *leader) {
  Kernel *k = part->task->k;
  if (op == OP_ADD)
    return scalar_apply(k, OP_DIV, leader, chunk_length(split, part), NULL);
  return scalar_apply(k, OP_MAXIMUM, leader,
                      scalar_constant(k, DTYPE_F32, (Number){.real = -FLT_MAX}), NULL);
}

static void centre_chunk(const Split *split, const Part *chunks, Centring c) {
  const Scalar *centre =
      chunk_centre(split, chunks, c.leader->op, substitute_scalar(chunks->sub, c.leader));
  chunks->sub->scalars[c.difference->id] =
      scalar_apply(chunks->task->k, OP_SUB,
                   substitute_scalar(chunks->sub, c.difference->operands[0]), centre, NULL);
}

// What a chunk's sum would have been round the true centre.
static const Scalar *recentre(const Split *split, const Part *ends, Centring c,
                              const Scalar *leader, const Scalar *sum) {
  Kernel *k = ends->task->k;
  const Scalar *own = c.leader->op == OP_ADD ? chunk_centre(split, ends, OP_ADD, leader) : leader;
  const Scalar *shift =
      scalar_apply(k, OP_SUB, own, substitute_scalar(ends->sub, c.difference->operands[1]), NULL);
  if (c.leader->op == OP_MAXIMUM)
    return scalar_apply(k, OP_MUL, sum, scalar_apply(k, OP_EXP, shift, NULL, NULL), NULL);
  const Scalar *square = scalar_apply(k, OP_MUL, shift, shift, NULL);
  return scalar_apply(k, OP_ADD, sum,
                      scalar_apply(k, OP_MUL, square, chunk_length(split, ends), NULL), NULL);
}

// ---- Reductions ----

static const Scalar *combine_chunks(const Part *ends, const Scalar *s, const Scalar *partial) {
  Kernel *k = ends->task->k;
  if (s->op == OP_ADD && s->dtype == DTYPE_F32)
    partial = scalar_convert(k, partial, DTYPE_F64);
  return scalar_convert(k, task_reduce(ends->task, s->op, partial), s->dtype);
}

// `followers` are the reductions of a next sweep that is merged into this one.
static void split_sweep(Split *split, Sweep sweep, Scalars followers, Outputs outer, bool is_last) {
  Context *cx = split->b->cx;
  Part chunks = begin_chunks(split, KERNEL_REDUCE);
  Part ends = begin_across_chunks(split, KERNEL_REDUCE);
  use_totals(split, &chunks, sweep.reductions);
  use_totals(split, &chunks, output_inputs(split->t, sweep.outputs));
  use_totals(split, &ends, output_inputs(split->t, outer));
  substitute_outputs(chunks.sub, sweep.outputs);

  int count = split->t->k->scalars.count, *totals = COPY_ARRAY(cx, int, split->totals, count);
  const Scalar **partials = NEW_ARRAY(cx, const Scalar *, count);
  Scalars reductions = sweep.reductions;
  FOR_EACH (s, followers)
    PUSH(cx, reductions, s);
  for (int i = 0; i < reductions.count; i++) {
    const Scalar *s = reductions.items[i];
    bool follows = i >= sweep.reductions.count;
    Centring c = follows ? find_centring(split->t, s, sweep.reductions) : (Centring){0};
    if (c.leader)
      centre_chunk(split, &chunks, c);
    int buffer = store_by_chunk(split, &chunks, substitute_scalar(chunks.sub, s));
    const Scalar *x = partials[s->id] =
        task_load(ends.task, buffer, s->dtype, place_of(split, &ends), NULL);
    if (c.leader)
      x = recentre(split, &ends, c, partials[c.leader->id], x);
    ends.sub->scalars[s->id] = combine_chunks(&ends, s, x);
    if (is_last)
      continue;
    totals[s->id] = 1 + recipe_temporary(split->b, s->dtype, split->rows);
    task_store(ends.task, totals[s->id] - 1, ends.row, ends.sub->scalars[s->id], NULL);
  }
  substitute_outputs(ends.sub, outer);
  split->totals = totals;
  append_rows(split->b, chunks.task, false);
  append_rows(split->b, ends.task, false);
}

// With all reductions finished, what is left of the row is a map.
static void finish_rows(const Split *split, Outputs outputs, bool along_inner) {
  Part part = begin_part(split, KERNEL_MAP);
  substitute_alike(part.sub, along_inner ? 0 : inner_axes(split->t), ROLE_PARALLEL);
  add_outer_axes(split, &part);
  substitute_alike(part.sub, along_inner ? inner_axes(split->t) : 0, ROLE_PARALLEL);
  use_totals(split, &part, output_inputs(split->t, outputs));
  substitute_outputs(part.sub, outputs);
  append_task(split->b, part.task);
}

static void split_reductions(Split *split, bool along_inner) {
  Sweeps plan = plan_sweeps(split->t);
  int count = plan.sweeps.count, last = count - 1 - !plan.sweeps.items[count - 1].reductions.count;
  for (int i = 0; i <= last; i++) {
    Sweep sweep = plan.sweeps.items[i];
    bool merges = i == 0 && last > 0 && can_merge(split->t, sweep, plan.sweeps.items[1]);
    i += merges;
    split_sweep(split, sweep, merges ? plan.sweeps.items[i].reductions : (Scalars){0},
                i == last ? plan.outer : (Outputs){0}, i == count - 1);
  }
  if (last < count - 1)
    finish_rows(split, plan.sweeps.items[count - 1].outputs, along_inner);
}

// ---- Prefix sums ----

// Each chunk starts from the running sum of the totals of those before it.
static void split_prefixes(const Split *split) {
  Context *cx = split->b->cx;
  Part sums = begin_chunks(split, KERNEL_REDUCE),
       starts = begin_across_chunks(split, KERNEL_PREFIX);
  Part rest = begin_chunks(split, KERNEL_PREFIX);
  Kernel *k = rest.task->k;
  const Scalar *is_later =
      scalar_apply(k, OP_LE, scalar_index(k, expr_int(cx, 1)), scalar_index(k, rest.chunk), NULL);
  FOR_EACH (s, split->t->k->scalars) {
    if (s->kind != SCALAR_PREFIX)
      continue;
    const Scalar *x = substitute_scalar(sums.sub, s->operands[0]);
    int totals = store_by_chunk(split, &sums, task_reduce(sums.task, s->op, x));
    Scalar running = *s;
    running.operands[0] = task_load(starts.task, totals, s->dtype, place_of(split, &starts), NULL);
    int ends = store_by_chunk(split, &starts, scalar_intern(starts.task->k, running));
    const Expr *previous = expr_sub(cx, place_of(split, &rest), split->rows);
    const Scalar *before = task_load(rest.task, ends, s->dtype, previous, is_later);
    rest.sub->scalars[s->id] = scalar_apply(k, s->op, before, substitute_scalar(rest.sub, s), NULL);
  }
  substitute_outputs(rest.sub, split->t->outputs);
  append_rows(split->b, sums.task, false);
  append_rows(split->b, starts.task, false);
  append_rows(split->b, rest.task, false);
}

void append_split(RecipeBuilder *b, const Task *t, bool along_inner, int64_t chunk) {
  Split split = {.b = b,
                 .t = t,
                 .chunk = chunk,
                 .chunks = expr_ceil_div(b->cx, kernel_volume(t->k, inner_axes(t)), chunk),
                 .rows = kernel_volume(t->k, outer_axes(t)),
                 .totals = NEW_ARRAY(b->cx, int, t->k->scalars.count)};
  if (has_kind(t, SCALAR_PREFIX))
    split_prefixes(&split);
  else
    split_reductions(&split, along_inner);
}
