// Weighs what each island of 16-bit ops saves against what its casts cost, in the fused graph.
//
// All is reckoned in bytes of memory traffic, by a coarse model of the target.
#include "analysis/explain/explain.h"

#include "codegen/cpu/cpu.h"

// The model is too coarse for a loss below this share of the island's time.
static const double least_loss = 0.1;

typedef struct {
  double flops_per_byte; // The f32 matmul arithmetic that takes as long as moving a byte.
  double speed_up;       // Of a 16-bit matmul.
  double fused_cast;     // The cost of converting an element in a kernel that has it anyway.
} Machine;

static Machine machine_for(const Explanation *e, DType low) {
  if (e->options.target == TARGET_CUDA)
    return e->options.matmul_precision == PRECISION_HIGHEST ? (Machine){20, 10, 0}
                                                            : (Machine){100, 2, 0};
  bool has_dot = low == DTYPE_BF16 && cpu_choose_level(e->cx, e->options.cpu) == LEVEL_V4_BF16;
  return (Machine){8, has_dot ? 2 : 1, 1};
}

// ---- Finding them ----

static int leader_of(const Explanation *e, int tag) {
  Tag *tags = e->tags.items;
  while (tags[tag].leader != tag)
    tag = tags[tag].leader = tags[tags[tag].leader].leader;
  return tag;
}

static bool is_low(const Value *value) { return dtype_is_low(value->type.dtype); }

static void join(const Explanation *e, const Value *value, const Node *user) {
  if (is_low(value) && value->node && value->node->origin.tag && user->origin.tag)
    e->tags.items[leader_of(e, user->origin.tag)].leader = leader_of(e, value->node->origin.tag);
}

// A loop that takes or gives 16-bit values is one island with the 16-bit ops of its body.
static void join_neighbours(Explanation *e, Node *node, double runs, void *data) {
  (void)runs, (void)data;
  FOR_EACH (operand, node->operands)
    join(e, operand, node);
  if (node->op == OP_SCAN)
    FOR_EACH (inner, node->body->nodes)
      FOR_EACH (result, inner->results)
        join(e, result, node);
}

static Island *island_of(const Explanation *e, int tag) {
  return e->tags.items[leader_of(e, tag)].island;
}

void find_islands(Explanation *e) {
  visit_nodes(e, &e->graph->body, join_neighbours, NULL);
  FOR_EACH (cast, e->casts) {
    if (!cast->is_inserted || !dtype_is_low(cast->to) || island_of(e, cast->tag))
      continue;
    Island *island = e->tags.items[leader_of(e, cast->tag)].island = NEW(e->cx, Island);
    island->entry = cast;
    PUSH(e->cx, e->islands, island);
  }
  FOR_EACH (op, e->ops)
    if (island_of(e, op->tag))
      PUSH(e->cx, island_of(e, op->tag)->ops, op);
}

// ---- Weighing them ----

static void weigh_matmul(Explanation *e, const Node *node, double runs) {
  Type left = node_operand(node, 0)->type;
  double flops = 2 * runs * elements_in_call(e, node_result(node)) *
                 size_in_call(e, left.sizes[left.rank - 1]);
  Machine machine = machine_for(e, left.dtype);
  Island *island = island_of(e, node->origin.tag);
  e->flops += flops;
  e->low_flops += dtype_is_low(left.dtype) ? flops : 0;
  if (tag_of(e, node)->op)
    tag_of(e, node)->op->flops += flops;
  if (island && dtype_is_low(left.dtype)) {
    island->time_in_f32 += flops / machine.flops_per_byte;
    island->saving += flops / machine.flops_per_byte * (1 - 1 / machine.speed_up);
  }
}

static void weigh_matmuls(Explanation *e, const Block *block, double runs) {
  FOR_EACH (node, block->nodes) {
    if (node->body)
      weigh_matmuls(e, node->body, runs);
    else if (node->op == OP_MATMUL)
      weigh_matmul(e, node, runs);
  }
}

static void credit_storage(const Explanation *e, const Node *node, double elements) {
  Island *island = island_of(e, node->origin.tag);
  if (island) {
    island->saving += elements * (dtype_bytes(DTYPE_F32) - dtype_bytes(DTYPE_F16));
    island->time_in_f32 += elements * dtype_bytes(DTYPE_F32);
  }
}

// Credits each 16-bit value that the kernel loads or stores.
static void weigh_traffic(const Explanation *e, const Block *body, double runs, bool *is_counted) {
  FOR_EACH (node, body->nodes)
    FOR_EACH (operand, node->operands) {
      if (operand->node || !is_low(operand) || is_counted[operand->id])
        continue;
      bool reads_part = node->op == OP_SLICE || node->op == OP_INDEX;
      is_counted[operand->id] = !reads_part;
      credit_storage(e, node, runs * elements_in_call(e, reads_part ? node_result(node) : operand));
    }
  FOR_EACH (value, body->yields)
    if (value->node && is_low(value))
      credit_storage(e, value->node, runs * elements_in_call(e, value));
}

// A kernel that only converts would not exist in f32, so its narrow side saves nothing.
static void weigh_kernel(Explanation *e, Node *node, double runs, void *is_counted) {
  if ((node->op != OP_FUSION && node->op != OP_LIBRARY) || node->attrs.prologue)
    return;
  weigh_matmuls(e, node->body, runs);
  if (!only_converts(node))
    weigh_traffic(e, node->body, runs, is_counted);
}

void weigh_islands(Explanation *e, const Graph *fused) {
  visit_nodes(e, &fused->body, weigh_kernel, NEW_ARRAY(e->cx, bool, fused->value_count));
}

static bool is_on_weight(const Explanation *e, const CastNote *cast) {
  if (cast->op)
    FOR_EACH (input, cast->op->inputs)
      if (input.cast == cast && !input.op)
        return e->arguments.items[input.argument].is_weight;
  return false;
}

static void charge_cast(const Explanation *e, const CastNote *cast, Island *island) {
  double elements = cast->hoisted_elements;
  double cost = cast->fate == FATE_ALONE ? cast_bytes(cast, elements)
                                         : elements * machine_for(e, island->entry->to).fused_cast;
  island->cost += cost;
  island->weight_cost += is_on_weight(e, cast) ? cost : 0;
  island->time_in_f32 += elements * dtype_bytes(DTYPE_F32);
}

static bool loses(const Island *island, double cost) {
  return cost - island->saving > least_loss * island->time_in_f32;
}

static void warn_of_island(Explanation *e, const Island *island) {
  Context *cx = e->cx;
  const CastNote *entry = island->entry;
  bool freezing_cures = !e->options.freeze && !e->graph->backward && !e->options.train &&
                        !loses(island, island->cost - island->weight_cost);
  const char *message = format_string(
      cx,
      "The casts round this %s island of %s cost more than it saves: about the time of %s of "
      "memory traffic, against %s. %s",
      dtype_name(entry->to), count_text(cx, island->ops.count, "op"), bytes_text(cx, island->cost),
      bytes_text(cx, island->saving),
      freezing_cures ? "With freeze, its weights would be cast once."
                     : "It may be faster with keep_f32; tune measures that.");
  add_warning(e, "island", entry->location, entry->op, message);
}

void warn_of_islands(Explanation *e) {
  FOR_EACH (cast, e->casts)
    if (cast->fate >= FATE_FUSED && island_of(e, cast->tag))
      charge_cast(e, cast, island_of(e, cast->tag));
  FOR_EACH (island, e->islands)
    if (loses(island, island->cost))
      warn_of_island(e, island);
}
