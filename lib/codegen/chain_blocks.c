// Cuts the members of a chain down to one block of rows.
#include "codegen/cache_lines.h"
#include "codegen/chain.h"

#include <inttypes.h>

enum { MIN_BLOCKS = 4 }; // Fewer blocks would leave threads idle.

typedef struct {
  Chain *chain;
  Privates privates;
  const Expr *block; // Its rows: a number, or the symbol if the last block has fewer.
} Cutter;

// ---- Blocks ----

// Multiples of 24 fill every tile. Sums over rows want a greater depth, and best of all one block.
static void choose_blocks(Cutter *c, bool sums_rows) {
  static const int64_t sizes[][4] = {{48, 72, 64, 32}, {96, 128, 72, 64}}, whole[] = {80, 256};
  Chain *chain = c->chain;
  int64_t rows = expr_is_constant(chain->run_rows) ? expr_constant_term(chain->run_rows) : 0;
  int64_t even = rows <= whole[sums_rows] ? rows : 0;
  for (int i = 0; rows && !even && i < COUNT_OF(*sizes); i++)
    even = rows % sizes[sums_rows][i] ? 0 : sizes[sums_rows][i];
  chain->block_rows = even ? even : sizes[sums_rows][0];
  c->block = even ? expr_int(chain->cx, even) : chain->symbols[CHAIN_ROWS];
}

static bool is_one_block(const Cutter *c) { return c->block == c->chain->run_rows; }

// Where a row axis stands in the first row of the block.
static const Expr *first_position(const Cutter *c, const Member *member, int axis) {
  const Chain *chain = c->chain;
  Context *cx = chain->cx;
  const Expr *run = chain->symbols[CHAIN_RUN], *extent = member->k->axes.items[axis].extent;
  const Expr *stride = expr_stride(cx, member->row, axis);
  const Expr *runs_through = expr_exact_div(cx, expr_mul(cx, stride, extent), chain->run_rows);
  if (runs_through != chain->runs)
    run = expr_mod(cx, run, runs_through);
  if (!expr_is(stride, 1))
    return expr_div(cx, run, expr_exact_div(cx, stride, chain->run_rows));
  const Expr *first = expr_mul(cx, run, chain->run_rows);
  return is_one_block(c) ? first : expr_add(cx, first, chain->symbols[CHAIN_START]);
}

// ---- Buffers ----

static const Expr *padded_width(Context *cx, Private buffer) {
  bool is_narrow = buffer.width->estimate < line_elements(buffer.dtype);
  return is_narrow ? buffer.width : fill_odd_lines(cx, buffer.width, buffer.dtype);
}

static int find_private(const Cutter *c, int buffer) {
  for (int i = 0; i < c->privates.count; i++)
    if (c->privates.items[i].buffer == buffer)
      return i;
  return -1;
}

static int find_shared(const Chain *chain, int buffer) {
  for (int i = 0; i < chain->shared.count; i++)
    if (chain->shared.items[i] == buffer)
      return i;
  return -1;
}

static int add_private(Chain *chain, const Expr *elements, DType dtype) {
  PUSH(chain->cx, chain->private_bytes, expr_scale(chain->cx, elements, dtype_bytes(dtype)));
  return chain->shared.count + chain->private_bytes.count - 1;
}

static BufferList positions_of(const Cutter *c, const Member *member) {
  BufferList positions = {0};
  FOR_EACH (buffer, member->buffers) {
    int own = find_private(c, buffer);
    PUSH(c->chain->cx, positions,
         own < 0 ? find_shared(c->chain, buffer) : c->chain->shared.count + own);
  }
  return positions;
}

// A private buffer holds only the block.
static const Expr *block_index(const Cutter *c, const Member *member, int at, const Expr *index) {
  Context *cx = c->chain->cx;
  int own = find_private(c, member->buffers.items[at]), axis = member_row_axis(member);
  if (own < 0)
    return index;
  Private buffer = c->privates.items[own];
  const Expr *column = expr_sub(cx, index, expr_mul(cx, buffer.width, member->row));
  const Expr *row = expr_sub(cx, kernel_axis(member->k, axis), first_position(c, member, axis));
  return expr_add(cx, column, expr_mul(cx, row, padded_width(cx, buffer)));
}

// ---- Kernels ----

// A copy whose scalars and effects can be changed, for kernel_substitute to read.
static Kernel draft_of(const Kernel *k) {
  Kernel draft = *k;
  draft.scalars.items = COPY_ARRAY(k->cx, const Scalar *, k->scalars.items, k->scalars.count);
  draft.effects.items = COPY_ARRAY(k->cx, Effect, k->effects.items, k->effects.count);
  return draft;
}

static void redraft(Kernel *draft, int id, Scalar s) {
  s.id = id;
  draft->scalars.items[id] = COPY_ARRAY(draft->cx, Scalar, &s, 1);
}

static Kernel *cut_to_block(const Cutter *c, const Member *member) {
  Context *cx = c->chain->cx;
  Kernel draft = draft_of(member->k), *k = kernel_copy(member->k);
  FOR_EACH (s, draft.scalars)
    if (s->kind == SCALAR_LOAD) {
      Scalar load = *s;
      load.index = block_index(c, member, s->number, s->index);
      redraft(&draft, s->id, load);
    }
  for (int i = 0; i < draft.effects.count; i++) {
    Effect *effect = &draft.effects.items[i];
    effect->index = block_index(c, member, effect->buffer, effect->index);
  }
  kernel_take_axes(k);
  const Expr *axes[MAX_AXES] = {0};
  for (int a = 0; a < draft.axes.count; a++) {
    Axis axis = draft.axes.items[a];
    bool is_row = member->row->axes & axis_bit(a);
    axes[a] = is_row ? first_position(c, member, a) : kernel_add_axis(k, axis.extent, axis.role);
    if (a == member_row_axis(member))
      axes[a] = expr_add(cx, axes[a], kernel_add_axis(k, c->block, axis.role));
  }
  kernel_substitute(k, &draft, axes);
  return k;
}

// The draft with the same axes, or as a map over the outer ones.
static Kernel *finish_draft(const Kernel *draft, bool is_map) {
  Kernel *k = kernel_copy(draft);
  kernel_take_axes(k);
  k->kind = is_map ? KERNEL_MAP : k->kind;
  const Expr *axes[MAX_AXES] = {0};
  for (int a = 0; a < draft->axes.count; a++) {
    Axis axis = draft->axes.items[a];
    if (!is_map || axis.role != ROLE_INNER)
      axes[a] = kernel_add_axis(k, axis.extent, is_map ? ROLE_PARALLEL : axis.role);
  }
  kernel_substitute(k, draft, axes);
  if (is_map)
    kernel_normalize(k);
  return k;
}

// The contraction adds each block to f32 totals, and its epilogue runs once the group is done.
static void add_summing_links(Chain *chain, const Kernel *k, BufferList buffers) {
  Context *cx = chain->cx;
  AxisSet outer = axes_below(k->axes.count) & ~kernel_axes(k, ROLE_INNER);
  const Scalar *dot = kernel_dot(k);
  Effect total = {dot, buffers.count, DTYPE_F32, kernel_position(k, outer), true};
  PUSH(cx, buffers, add_private(chain, kernel_volume(k, outer), DTYPE_F32));

  Kernel adding = draft_of(k), clearing = draft_of(k), finishing = draft_of(k);
  adding.effects.items[0] = total;
  adding.overwrites_loads = true;
  total.accumulates = false;
  clearing.effects.items[0] = total;
  adding.effects.count = clearing.effects.count = 1;
  redraft(&clearing, dot->id, (Scalar){.kind = SCALAR_CONSTANT, .dtype = DTYPE_F32});
  redraft(
      &finishing, dot->id,
      (Scalar){
          .kind = SCALAR_LOAD, .dtype = DTYPE_F32, .number = total.buffer, .index = total.index});
  PUSH(cx, chain->links, (ChainLink){finish_draft(&clearing, true), buffers, AT_GROUP_START});
  PUSH(cx, chain->links, (ChainLink){finish_draft(&adding, false), buffers, AT_EACH_BLOCK});
  PUSH(cx, chain->links, (ChainLink){finish_draft(&finishing, true), buffers, AT_GROUP_END});
}

static bool right_is_same_along_run(const Member *member) {
  const Scalar *dot = member->k->kind == KERNEL_CONTRACTION ? kernel_dot(member->k) : NULL;
  return dot && !(dot->operands[1]->axes & axis_bit(member_row_axis(member)));
}

// ---- The chain ----

static bool find_runs(Chain *chain, Members members, const Expr *rows) {
  Context *cx = chain->cx;
  FOR_EACH (member, members) {
    const Expr *extent = member.k->axes.items[member_row_axis(&member)].extent;
    if (!chain->run_rows || expr_exact_div(cx, chain->run_rows, extent))
      chain->run_rows = extent;
    else if (!expr_exact_div(cx, extent, chain->run_rows))
      return false;
  }
  chain->runs = expr_exact_div(cx, rows, chain->run_rows);
  FOR_EACH (member, members)
    if (!expr_is(summed_rows(&member), 1))
      chain->group_runs = expr_exact_div(cx, summed_rows(&member), chain->run_rows);
  return true;
}

Chain *build_chain(Members members, Privates privates, const Expr *rows, int first_symbol) {
  static const char *const names[] = {"#run", "#start", "#rows"};
  Context *cx = members.items[0].k->cx;
  Chain *chain = NEW(cx, Chain);
  chain->cx = cx;
  if (!find_runs(chain, members, rows))
    return NULL;
  for (int i = 0; i < CHAIN_SYMBOLS; i++)
    chain->symbols[i] = expr_symbol(cx, first_symbol + i, names[i], 0);
  Cutter c = {.chain = chain, .privates = privates};
  choose_blocks(&c, chain->group_runs);
  const Expr *per_run = expr_ceil_div(cx, chain->run_rows, chain->block_rows);
  if (chain->runs->estimate * per_run->estimate < MIN_BLOCKS)
    return NULL;
  if (chain->group_runs && expr_is(chain->group_runs, 1) && is_one_block(&c))
    chain->group_runs = NULL;

  FOR_EACH (member, members)
    FOR_EACH (buffer, member.buffers)
      if (find_private(&c, buffer) < 0 && find_shared(chain, buffer) < 0)
        PUSH(cx, chain->shared, buffer);
  FOR_EACH (buffer, privates)
    add_private(chain, expr_scale(cx, padded_width(cx, buffer), chain->block_rows), buffer.dtype);
  chain->flops = expr_int(cx, 0);
  FOR_EACH (member, members) {
    if (member.k->kind == KERNEL_CONTRACTION)
      chain->flops = expr_add(cx, chain->flops, kernel_flops(member.k));
    Kernel *k = cut_to_block(&c, &member);
    k->keeps_right = !is_one_block(&c) && right_is_same_along_run(&member);
    if (chain->group_runs && !expr_is(summed_rows(&member), 1))
      add_summing_links(chain, k, positions_of(&c, &member));
    else
      PUSH(cx, chain->links, (ChainLink){k, positions_of(&c, &member), AT_EACH_BLOCK});
  }
  return chain;
}

typedef struct {
  const Atom *symbol;
  const Expr *value;
} Binding;

static const Expr *bound_value(const Atom *leaf, void *data) {
  const Binding *binding = data;
  return leaf == binding->symbol ? binding->value : NULL;
}

static const Expr *size_in_block(const Chain *chain, const Expr *size, const Expr *rows) {
  Binding binding = {expr_as_atom(chain->symbols[CHAIN_ROWS]), rows};
  return expr_rewrite(chain->cx, size, bound_value, &binding, &(Map){0});
}

// A shorter block may need more: with less depth, a contraction packs more rows at once.
const Expr *chain_bound(const Chain *chain, const Expr *size) {
  Context *cx = chain->cx;
  const Expr *whole = expr_int(cx, chain->block_rows);
  const Expr *last = expr_offset(
      cx, expr_mod(cx, expr_offset(cx, chain->run_rows, chain->block_rows - 1), whole), 1);
  const Expr *in_whole = size_in_block(chain, size, whole);
  return expr_max(cx, in_whole, size_in_block(chain, size, last));
}

const char *chain_text(const Chain *chain) {
  static const char *const moments[] = {"first", "each block", "last"};
  Context *cx = chain->cx;
  Text text = {0};
  text_append(cx, &text, "chain of %s runs of %s rows, in blocks of %" PRId64,
              expr_text(cx, chain->runs), expr_text(cx, chain->run_rows), chain->block_rows);
  if (chain->group_runs)
    text_append(cx, &text, ", in groups of %s", expr_text(cx, chain->group_runs));
  text_append(cx, &text, "\n");
  FOR_EACH (link, chain->links) {
    text_append(cx, &text, "%s, on", moments[link.moment]);
    FOR_EACH (at, link.buffers) {
      int own = at - chain->shared.count;
      text_append(cx, &text, own < 0 ? " shared%d" : " private%d", own < 0 ? at : own);
    }
    text_append(cx, &text, ": %s", kernel_text(link.k));
  }
  return text.items;
}
