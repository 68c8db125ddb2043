// The function of a chain. Threads share its blocks, or its groups, and each calls the kernels of
// the links for itself alone, with the private buffers in its scratch memory.
#include "codegen/cpu/nest.h"
#include "codegen/cpu/templates.h"

typedef struct {
  const Chain *chain;
  const CpuKernel *const *code; // By link.
  Ref *addresses;               // By link: the table that its functions get.
  Ref positions, symbols, scratch;
} Driver;

static Ref emit_table(Emitter *e, LLVMTypeRef type, int size) {
  return emit_variable(e, LLVMArrayType2(type, (uint64_t)size));
}

static void set_entry(Emitter *e, Ref table, int position, Ref value) {
  store_plain(e, value, offset_by(e, table, LLVMTypeOf(value), count(e, position)));
}

static int symbol_number(const Chain *chain, int which) {
  return expr_as_atom(chain->symbols[which])->number;
}

static void prepare_tables(Emitter *e, Driver *d) {
  const Chain *chain = d->chain;
  int shared = chain->shared.count, all = shared + chain->private_bytes.count;
  Ref *buffers = NEW_ARRAY(e->cx, Ref, all);
  for (int i = 0; i < all; i++)
    buffers[i] =
        i < shared ? emit_buffer(e, i) : emit_scratch(e, chain->private_bytes.items[i - shared]);

  const Expr *scratch_bytes = expr_int(e->cx, 0);
  int longest = 0;
  d->addresses = NEW_ARRAY(e->cx, Ref, chain->links.count);
  for (int i = 0; i < chain->links.count; i++) {
    const CpuKernel *code = d->code[i];
    BufferList own = chain->links.items[i].buffers;
    longest = own.count > longest ? own.count : longest;
    d->addresses[i] = emit_table(e, e->m->pointer, own.count + 1);
    for (int at = 0; at < own.count; at++)
      set_entry(e, d->addresses[i], at, buffers[own.items[at]]);
    scratch_bytes = expr_max(e->cx, scratch_bytes, chain_bound(chain, code->main->scratch_bytes));
    if (!code->pack)
      continue;
    set_entry(e, d->addresses[i], own.count,
              emit_scratch(e, chain_bound(chain, code->packed_bytes)));
    scratch_bytes = expr_max(e->cx, scratch_bytes, chain_bound(chain, code->pack->scratch_bytes));
  }
  d->scratch = emit_scratch(e, scratch_bytes);

  d->positions = emit_table(e, e->m->i32, longest + 1);
  for (int at = 0; at <= longest; at++)
    set_entry(e, d->positions, at, LLVMConstInt(e->m->i32, (unsigned)at, false));
  int given = symbol_number(chain, 0);
  d->symbols = emit_table(e, e->m->i64, given + CHAIN_SYMBOLS);
  for (int i = 0; i < given; i++)
    set_entry(e, d->symbols, i, emit_symbol(e, i));
}

static void call_function(Emitter *e, const Driver *d, int link, const CpuFunction *function) {
  Ref arguments[] = {d->addresses[link], d->positions, d->symbols,
                     count(e, 0),        count(e, 1),  d->scratch};
  emit_call(e, LLVMGetNamedFunction(e->m->module, function->name), arguments, COUNT_OF(arguments));
}

static void call_links(Emitter *e, const Driver *d, Moment moment, Ref is_new_run) {
  for (int i = 0; i < d->chain->links.count; i++) {
    ChainLink link = d->chain->links.items[i];
    if (link.moment != moment)
      continue;
    if (d->code[i]->pack) {
      Branch packs = begin_if(e, link.k->keeps_right ? is_new_run : LLVMConstAllOnes(e->m->i1));
      call_function(e, d, i, d->code[i]->pack);
      end_if(e, packs);
    }
    call_function(e, d, i, d->code[i]->main);
  }
}

// Blocks are numbered through all the runs.
static void run_blocks(Emitter *e, const Driver *d, Span blocks, Ref per_run) {
  const Chain *chain = d->chain;
  Loop block = begin_loop(e, blocks.first, blocks.end, count(e, 1));
  Ref run = over(e, block.index, per_run), block_rows = count(e, chain->block_rows);
  Ref start = times(e, minus(e, block.index, times(e, run, per_run)), block_rows);
  Ref values[CHAIN_SYMBOLS] = {
      [CHAIN_RUN] = run,
      [CHAIN_START] = start,
      [CHAIN_ROWS] = least(e, block_rows, minus(e, emit_index(e, chain->run_rows), start))};
  for (int i = 0; i < CHAIN_SYMBOLS; i++)
    set_entry(e, d->symbols, symbol_number(chain, i), values[i]);
  Ref follows = is_less(e, count(e, 0), least(e, start, minus(e, block.index, blocks.first)));
  call_links(e, d, AT_EACH_BLOCK, LLVMBuildNot(e->b, follows, ""));
  end_loop(e, block);
}

static void run_groups(Emitter *e, const Driver *d, Ref per_run) {
  const Chain *chain = d->chain;
  Ref runs = emit_index(e, chain->group_runs), size = times(e, runs, per_run);
  Ref total = emit_index(e, expr_exact_div(e->cx, chain->runs, chain->group_runs));
  Span groups = share_of(e, total, e->part, e->parts);
  Loop group = begin_loop(e, groups.first, groups.end, count(e, 1));
  // A group with no rows still has results.
  set_entry(e, d->symbols, symbol_number(chain, CHAIN_RUN), times(e, group.index, runs));
  call_links(e, d, AT_GROUP_START, NULL);
  Ref first = times(e, group.index, size);
  run_blocks(e, d, (Span){first, plus(e, first, size)}, per_run);
  call_links(e, d, AT_GROUP_END, NULL);
  end_loop(e, group);
}

CpuFunction *emit_chain(CpuModule *m, const Chain *chain, const CpuKernel *const *code) {
  Context *cx = m->cx;
  Emitter emitter = begin_kernel(m, &(Kernel){.cx = cx}, chain->shared.count, "chain"),
          *e = &emitter;
  Driver d = {.chain = chain, .code = code};
  prepare_tables(e, &d);
  const Expr *per_run = expr_ceil_div(cx, chain->run_rows, chain->block_rows);
  const Expr *blocks = expr_mul(cx, chain->runs, per_run);
  if (chain->group_runs)
    run_groups(e, &d, emit_index(e, per_run));
  else
    run_blocks(e, &d, share_of(e, emit_index(e, blocks), e->part, e->parts),
               emit_index(e, per_run));
  for (int i = 0; i < chain->links.count; i++)
    if (chain->links.items[i].moment == AT_EACH_BLOCK)
      e->info->work = expr_add(cx, e->info->work,
                               expr_mul(cx, blocks, chain_bound(chain, code[i]->main->work)));
  return end_kernel(e);
}
