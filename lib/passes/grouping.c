// Nodes are placed from the last to the first, so each knows every access that kernels make to its
// result. A node joins the kernel that reads it if that repeats no work, is stored from there if
// others read it too, and otherwise starts a kernel of its own. Accesses are exact index maps, so
// the same few rules cover a norm behind a transpose and an epilogue behind a reshape.
#include "passes/grouping.h"

#include "passes/libraries.h"
#include "passes/passes.h"
#include "passes/recomputing.h"

enum {
  MAX_MEMBERS = 400, // These two bound a kernel's compile time and the depth of recursion.
  MAX_DEPTH = 150,
  MAX_REDUCTIONS = 16,    // Each keeps its total in registers.
  MAX_INLINED_PARTS = 3,  // Each element of a cat inside a kernel evaluates all of its parts.
  MAX_INDEX_WEIGHT = 600, // A reshape that cannot cancel multiplies it by up to twice its rank.
  FEW_DEMANDS = 8,
};

typedef struct {
  Group *group;
  Access access;
  double spread; // By how much the guards above make the access larger than what it reads.
  int depth;
} Demand;

// What is known of a value.
typedef struct {
  bool is_free;           // Recomputing it costs nothing, so every reader does.
  bool reads_no_tensor;   // It is made from numbers alone.
  bool is_from_outside;   // It is an argument or an opaque node's result, seen through free ops.
  bool follows_matmul;    // It could be the epilogue of a contraction.
  const Node *reduction;  // The one that it is an elementwise function of.
  const Node *normalizer; // One that it is that of once the reduction's result is broadcast.
  bool is_constant, is_result;
  int first_opaque_use; // The position of the first opaque node that takes it, or past the end.
  int readers;
  bool ends_epilogue;
  LIST(Demand) demands;
} Facts;

typedef struct {
  Graph *graph;
  Context *cx;
  Facts *facts;
  Group **groups;
  Map known_demands;
  int loaded_count;
  bool tries_epilogues;
  const int *recomputing_costs;     // By value.
  const ProductPart *product_parts; // By value, where a library does the contractions.
} Grouping;

static Facts *facts_of(const Grouping *g, const Value *value) { return &g->facts[value->id]; }

static double elements(const Grouping *g, const Value *value) {
  return type_elements(g->cx, value->type)->estimate;
}

static const Expr *reduced_volume(Context *cx, const Node *node) {
  Sizes sizes = reduced_sizes(cx, node);
  return expr_product(cx, sizes.items, sizes.count);
}

static bool sums_over_sizes(const Node *node) {
  return node->op == OP_MATMUL || node_info(node)->kind == KIND_REDUCTION;
}

static bool is_reduction(Context *cx, const Node *node) {
  return sums_over_sizes(node) && !is_contraction(node) && !expr_is(reduced_volume(cx, node), 1);
}

// ---- Facts that flow forward ----

static bool is_free(const Node *node) {
  if (node->op == OP_CAST) {
    DType from = node_operand(node, 0)->type.dtype, to = node_result(node)->type.dtype;
    return dtype_holds(to, from) && !(dtype_is_low(to) && to == from);
  }
  OpKind kind = node_info(node)->kind;
  return kind == KIND_SOURCE || kind == KIND_VIEW || node->op == OP_PAD || node->op == OP_ITEM;
}

static void derive_facts(Grouping *g, const Node *node) {
  const Value *result = node_result(node);
  Facts *facts = facts_of(g, result);
  bool is_pointwise =
      node_info(node)->kind == KIND_ELEMENTWISE || node->op == OP_RESHAPE || node->op == OP_PERMUTE;
  bool normalizes = false;
  facts->reads_no_tensor = result->type.rank == 0;
  FOR_EACH (operand, node->operands) {
    const Facts *source = facts_of(g, operand);
    facts->reads_no_tensor &= source->reads_no_tensor;
    if (elements(g, operand) < elements(g, result)) {
      normalizes |= source->reduction != NULL;
      facts->normalizer = source->reduction ? source->reduction : facts->normalizer;
    } else if (is_pointwise) {
      facts->follows_matmul |= source->follows_matmul;
      facts->normalizer = facts->normalizer ? facts->normalizer : source->normalizer;
      facts->reduction = source->reduction ? source->reduction : facts->reduction;
    }
  }
  facts->follows_matmul = is_contraction(node) || (facts->follows_matmul && !normalizes);
  if (is_reduction(g->cx, node))
    facts->reduction = node;
  facts->is_free = is_free(node) || (facts->reads_no_tensor && is_pointwise);
  facts->is_from_outside =
      facts->is_free && node->operands.count && facts_of(g, node_operand(node, 0))->is_from_outside;
}

static void gather_facts(Grouping *g) {
  const Block *body = &g->graph->body;
  const bool *is_constant = find_constants(g->graph);
  for (int id = 0; id < g->graph->value_count; id++)
    g->facts[id] = (Facts){.is_from_outside = true,
                           .is_constant = is_constant[id],
                           .first_opaque_use = body->nodes.count};
  // What is made from a seed or a count alone is not worth a kernel.
  FOR_EACH (argument, body->arguments)
    facts_of(g, argument)->reads_no_tensor =
        !argument->type.rank && !dtype_is_float(argument->type.dtype);
  FOR_EACH (value, body->yields) {
    facts_of(g, value)->is_result = true;
    facts_of(g, value)->is_constant = false;
  }
  for (int position = body->nodes.count - 1; position >= 0; position--)
    if (node_is_opaque(body->nodes.items[position]))
      FOR_EACH (operand, body->nodes.items[position]->operands)
        facts_of(g, operand)->first_opaque_use = position;
  FOR_EACH (node, body->nodes) {
    FOR_EACH (operand, node->operands)
      facts_of(g, operand)->readers++;
    if (!node_is_opaque(node))
      derive_facts(g, node);
  }
}

// ---- Adding a node to a group ----

static bool same_demand(Demand a, Demand b) {
  for (int d = 0; d < a.access.rank; d++)
    if (a.access.index[d] != b.access.index[d])
      return false;
  return a.group == b.group && a.access.position == b.access.position;
}

// Most values have a few demands, which are not worth an entry in the map.
static bool is_new_demand(Grouping *g, const Value *value, Demand demand) {
  const Facts *facts = facts_of(g, value);
  for (int i = 0; i < facts->demands.count && i < FEW_DEMANDS; i++)
    if (same_demand(facts->demands.items[i], demand))
      return false;
  if (facts->demands.count < FEW_DEMANDS)
    return true;
  intptr_t key[3 + MAX_RANK] = {value->id, demand.group->position, demand.access.position};
  for (int d = 0; d < demand.access.rank; d++)
    key[3 + d] = demand.access.index[d]->id;
  void **known =
      map_slot(g->cx, &g->known_demands, key, (size_t)(3 + demand.access.rank) * sizeof *key);
  bool is_new = !*known;
  *known = g;
  return is_new;
}

// Stand-ins for the indices that a gather reads.
static const Expr **loaded_indices(Grouping *g, const Node *node, Access access) {
  const Expr **loaded = NEW_ARRAY(g->cx, const Expr *, node->operands.count);
  for (int i = 1; i < node->operands.count; i++)
    loaded[i - 1] = expr_loaded(g->cx, g->loaded_count++,
                                node_operand(node, 0)->type.sizes[node->attrs.dim + i - 1],
                                access_axes(operand_access(g->cx, node, i, access, NULL)));
  return loaded;
}

static void add_member(Grouping *g, Node *node, Demand demand) {
  Group *group = demand.group;
  if (!group->members.count || group->members.items[group->members.count - 1] != node)
    PUSH(g->cx, group->members, node);
  group->has_contraction |= is_contraction(node);
  group->reduction_count += is_reduction(g->cx, node);

  const Expr **coordinates = NULL;
  if (sums_over_sizes(node))
    coordinates = domain_reduce(&group->domain, reduced_sizes(g->cx, node));
  else if (node->op == OP_INDEX)
    coordinates = loaded_indices(g, node, demand.access);
  for (int i = 0; i < node->operands.count; i++) {
    const Value *operand = node_operand(node, i);
    Demand next = {group, operand_access(g->cx, node, i, demand.access, coordinates), demand.spread,
                   demand.depth + 1};
    if ((node->op == OP_CAT || node->op == OP_PAD) && elements(g, operand) > 0)
      next.spread *= elements(g, node_result(node)) / elements(g, operand);
    if (is_new_demand(g, operand, next))
      PUSH(g->cx, facts_of(g, operand)->demands, next);
  }
}

static void start_group(Grouping *g, Node *node, int position) {
  Value *result = node_result(node);
  Group *group = g->groups[position] = NEW(g->cx, Group);
  *group = (Group){.root = node,
                   .position = position,
                   .domain = {.cx = g->cx},
                   .is_prologue = facts_of(g, result)->is_constant};
  group->whole = access_whole(&group->domain, result->type);
  PUSH(g->cx, group->stored, result);
  add_member(g, node, (Demand){group, group->whole, 1, 0});
}

// ---- What a group can take ----

static AxisSet outer_axes(const Domain *domain) {
  return axes_below(domain->extents.count) & ~domain->inner;
}

// The axes that `reduction` would run along to give a value at this access, where 0 means new ones.
static bool find_inner_axes(const Grouping *g, const Node *reduction, Demand demand,
                            AxisSet *inner) {
  const Domain *domain = &demand.group->domain;
  AxisSet axes = access_axes(demand.access);
  *inner = axes_below(domain->extents.count) & ~axes;
  if (demand.group->has_contraction || demand.access.position != POSITION_OPEN ||
      (domain->inner && domain->inner != *inner))
    return false;
  return (!*inner || domain_volume(domain, *inner) == reduced_volume(g->cx, reduction)) &&
         domain_volume(domain, axes)->estimate <= elements(g, node_result(reduction));
}

// How many times each element would be computed.
static double repeats(const Grouping *g, const Value *value, Demand demand) {
  const Domain *domain = &demand.group->domain;
  AxisSet axes = access_axes(demand.access);
  if (demand.access.position != POSITION_PACKED)
    axes = outer_axes(domain) | (axes & domain->inner ? domain->inner : 0);
  double count = elements(g, value) * demand.spread;
  return count > 0 ? domain_volume(domain, axes)->estimate / count : 1;
}

static AxisSet minor_axes(const Value *value, Access access) {
  return value_minor(value) < 0 ? 0 : access.index[value_minor(value)]->axes;
}

// Whether the value lies in memory as the root does, so that one loop order suits both.
static bool shares_layout(const Value *value, Demand demand) {
  const Group *group = demand.group;
  return access_axes(demand.access) != access_axes(group->whole) || !access_axes(demand.access) ||
         (minor_axes(value, demand.access) & minor_axes(node_result(group->root), group->whole));
}

// Whether the group could be the contraction that gives this value.
static bool suits_epilogue(const Value *value, Demand demand) {
  const Group *group = demand.group;
  if (group->has_contraction || group->domain.inner || !shares_layout(value, demand) ||
      !access_is_complete(&group->domain, demand.access, value->type))
    return false;
  // Rows must not be mixed up with columns. Batches may be, as the groups of a convolution are.
  int column = value_minor(value), rows = 0;
  for (int d = 0; d < demand.access.rank; d++)
    rows += d != column && demand.access.index[d]->axes & ~minor_axes(value, demand.access);
  int row = demand.access.rank - 2;
  return rows && (column != row + 1 ||
                  !(demand.access.index[row]->axes & demand.access.index[column]->axes));
}

static bool casts_input(const Grouping *g, const Node *node) {
  return node->op == OP_CAST && facts_of(g, node_operand(node, 0))->is_from_outside;
}

// Such as `-x` or `2 * x`, where others read `x` too: storing it would only add a second copy.
static bool rescales_shared_value(const Grouping *g, const Node *node) {
  const Value *result = node_result(node);
  int shared = 0;
  if ((node->op != OP_NEG && node->op != OP_MUL) || dtype_is_low(result->type.dtype))
    return false;
  FOR_EACH (operand, node->operands) {
    if (operand->type.rank && facts_of(g, operand)->readers < 2)
      return false;
    shared += operand->type.rank > 0;
  }
  return shared == 1;
}

static bool needs_own_kernel(const Node *node) {
  return node->op == OP_CUMSUM || node->op == OP_INDEX_PUT ||
         (node->op == OP_CAT && node->operands.count > MAX_INLINED_PARTS);
}

static bool has_heavy_index(Demand demand) {
  int weight = 0;
  for (int d = 0; d < demand.access.rank; d++)
    weight += demand.access.index[d]->weight;
  return weight > MAX_INDEX_WEIGHT;
}

// Whether the node can be computed where it is read. If that takes the group's inner axes, they
// are left in `*inner`.
static bool can_inline(Grouping *g, const Node *node, Demand demand, AxisSet *inner) {
  const Value *value = node_result(node);
  Facts *facts = facts_of(g, value);
  Group *group = demand.group;
  *inner = group->domain.inner;
  if (needs_own_kernel(node) || group->members.count >= MAX_MEMBERS || demand.depth >= MAX_DEPTH ||
      has_heavy_index(demand) || facts->is_constant != group->is_prologue || facts->ends_epilogue)
    return false;
  if (g->product_parts && g->product_parts[node_result(group->root)->id] >= PRODUCT_INSIDE &&
      g->product_parts[value->id] < PRODUCT_INSIDE)
    return false;
  if (is_contraction(node))
    return suits_epilogue(value, demand);
  if (is_reduction(g->cx, node))
    return group->reduction_count < MAX_REDUCTIONS && find_inner_axes(g, node, demand, inner);
  if (facts->follows_matmul && g->tries_epilogues && !suits_epilogue(value, demand)) {
    facts->ends_epilogue = true;
    return false;
  }

  // A cast belongs to the kernel that made its operand. With none, its reader takes it.
  bool is_repeated = repeats(g, value, demand) > 1.001;
  if (demand.access.position == POSITION_PACKED)
    return (casts_input(g, node) || rescales_shared_value(g, node)) && !is_repeated;
  // A depthwise product cannot come under a guard, and would be stored wide without its cast.
  if (node->op == OP_CAST && demand.access.position != POSITION_OPEN && facts->reduction &&
      facts->reduction->op == OP_MATMUL)
    return false;
  if (node_info(node)->traits & COSTLY && demand.spread > 2 && group->root->op != OP_CAT)
    return false;
  if (!is_repeated || casts_input(g, node))
    return true;
  return facts->reduction && find_inner_axes(g, facts->reduction, demand, inner) && *inner;
}

// ---- Placing a node ----

// Whether the group can store the value before anything else needs it.
static bool can_store(const Grouping *g, const Value *value, Demand demand, AxisSet inner) {
  const Facts *facts = facts_of(g, value);
  FOR_EACH (other, facts->demands)
    if (other.group->position <= demand.group->position &&
        other.access.index != demand.access.index)
      return false;
  Domain domain = demand.group->domain;
  domain.inner = inner;
  return demand.group->position < facts->first_opaque_use &&
         access_is_complete(&domain, demand.access, value->type) && shares_layout(value, demand);
}

// A value that is stored anyway is better off as a root: a cat then needs no guards, and a norm's
// rows are not lost to a kernel that sums across them.
static bool prefers_own_kernel(const Grouping *g, const Node *node, Demand demand) {
  const Node *normalizer = facts_of(g, node_result(node))->normalizer;
  AxisSet inner = demand.group->domain.inner;
  if (node->op == OP_CAT)
    return true;
  if (!normalizer || !inner || node_info(normalizer)->kind != KIND_REDUCTION ||
      !same_sizes(node_operand(normalizer, 0)->type, node_result(node)->type))
    return false;
  AxisSet rows = 0;
  FOR_EACH (dim, normalizer->attrs.dims)
    rows |= demand.access.index[dim]->axes;
  return rows != inner;
}

static bool join_group(Grouping *g, Node *node, Demand demand, bool is_stored) {
  AxisSet inner;
  if (!can_inline(g, node, demand, &inner) ||
      (is_stored &&
       (!can_store(g, node_result(node), demand, inner) || prefers_own_kernel(g, node, demand))))
    return false;
  demand.group->domain.inner = inner;
  if (is_stored)
    PUSH(g->cx, demand.group->stored, node_result(node));
  add_member(g, node, demand);
  return true;
}

// One kernel may compute an elementwise op at several places, if together they repeat next to
// nothing: the halves of a chunk, or a row and one element picked from it. Any number of kernels
// may cast an input, if the cast always rounds and no packing would repeat it. Packing rounds, so
// several contractions may each cast a part.
static bool join_at_each_access(Grouping *g, Node *node) {
  const Facts *facts = facts_of(g, node_result(node));
  if (node_info(node)->kind != KIND_ELEMENTWISE || facts->demands.count < 2)
    return false;
  const Group *group = facts->demands.items[0].group;
  double total = 0;
  bool is_only_packed = true;
  FOR_EACH (demand, facts->demands)
    is_only_packed &= demand.access.position == POSITION_PACKED;
  FOR_EACH (demand, facts->demands) {
    AxisSet inner;
    total += repeats(g, node_result(node), demand);
    bool is_cheap = casts_input(g, node) && demand.access.position != POSITION_PACKED &&
                    !(node->attrs.inserted && dtype_is_low(node_result(node)->type.dtype));
    if (!(is_cheap || ((demand.group == group || is_only_packed) && total <= 1.1)) ||
        !can_inline(g, node, demand, &inner))
      return false;
  }
  FOR_EACH (demand, facts->demands)
    add_member(g, node, demand);
  return true;
}

// Each reader computes the value for itself, if that costs less than storing it for them.
static bool join_each_reader(Grouping *g, Node *node) {
  const Value *value = node_result(node);
  const Facts *facts = facts_of(g, value);
  bool is_packed = false;
  FOR_EACH (demand, facts->demands)
    is_packed |= demand.access.position == POSITION_PACKED;
  if (!is_worth_recomputing(value, g->recomputing_costs[value->id], facts->demands.count) &&
      !(is_packed && rescales_shared_value(g, node)))
    return false;
  FOR_EACH (demand, facts->demands) {
    AxisSet inner;
    if (!can_inline(g, node, demand, &inner) || inner != demand.group->domain.inner)
      return false;
  }
  FOR_EACH (demand, facts->demands)
    add_member(g, node, demand);
  return true;
}

// Stores an elementwise result from a kernel that reads the same operand anyway.
static bool join_sibling(Grouping *g, Node *node) {
  const Value *result = node_result(node);
  if (node_info(node)->kind != KIND_ELEMENTWISE || !result->type.rank)
    return false;
  FOR_EACH (operand, node->operands) {
    const Facts *facts = facts_of(g, operand);
    // The latest demand is the nearest.
    if (facts->demands.count && same_sizes(operand->type, result->type) &&
        join_group(g, node, facts->demands.items[facts->demands.count - 1], true))
      return true;
  }
  return false;
}

static void place_node(Grouping *g, Node *node, int position) {
  const Facts *facts = facts_of(g, node_result(node));
  bool is_needed_outside = facts->is_result || facts->first_opaque_use < g->graph->body.nodes.count;
  const Demand *first = NULL;
  bool is_too_deep = false;
  for (int i = 0; i < facts->demands.count; i++) {
    const Demand *demand = &facts->demands.items[i];
    first = !first || demand->group->position < first->group->position ? demand : first;
    is_too_deep |= demand->depth >= 2 * MAX_DEPTH || has_heavy_index(*demand);
  }

  if (facts->is_free && !is_too_deep) {
    if (is_needed_outside)
      start_group(g, node, position);
    FOR_EACH (demand, facts->demands)
      add_member(g, node, demand);
    return;
  }
  if (!is_needed_outside && facts->demands.count > 1 && join_each_reader(g, node))
    return;
  if (first && join_group(g, node, *first, is_needed_outside || facts->demands.count > 1))
    return;
  if ((is_needed_outside || !join_at_each_access(g, node)) && !join_sibling(g, node))
    start_group(g, node, position);
}

static void place_nodes(Grouping *g) {
  Nodes nodes = g->graph->body.nodes;
  g->groups = NEW_ARRAY(g->cx, Group *, nodes.count);
  g->known_demands = (Map){0};
  for (int id = 0; id < g->graph->value_count; id++)
    g->facts[id].demands.count = 0;
  for (int position = nodes.count - 1; position >= 0; position--) {
    g->cx->where = nodes.items[position]->origin.location;
    if (!node_is_opaque(nodes.items[position]))
      place_node(g, nodes.items[position], position);
  }
}

// Going backwards, a reduction would take the elementwise ops before it and leave a matmul to store
// bare float32. So a trial run ends a kernel wherever an epilogue might end, and the real run keeps
// the ends that turned out to have a contraction behind them.
static void end_epilogues_by_trial(Grouping *g) {
  g->tries_epilogues = true;
  place_nodes(g);
  for (int position = 0; position < g->graph->body.nodes.count; position++) {
    const Group *group = g->groups[position];
    if (group)
      facts_of(g, node_result(group->root))->ends_epilogue = group->has_contraction;
  }
  g->tries_epilogues = false;
}

// What a library cannot do would take a pass of its own, so it is better off in the next kernel.
static void end_epilogues_for_library(Grouping *g) {
  g->product_parts = find_product_parts(g->graph);
  for (int id = 0; id < g->graph->value_count; id++) {
    g->facts[id].ends_epilogue = g->product_parts[id] == PRODUCT_RESULT;
    g->facts[id].is_free &= g->product_parts[id] != PRODUCT_OPERAND;
  }
}

Group **group_nodes(Graph *graph) {
  Grouping g = {.graph = graph, .cx = graph->cx};
  g.facts = NEW_ARRAY(g.cx, Facts, graph->value_count);
  gather_facts(&g);
  g.recomputing_costs = find_recomputing_costs(graph);
  if (graph->options->target == TARGET_CUDA)
    end_epilogues_for_library(&g);
  else
    end_epilogues_by_trial(&g);
  place_nodes(&g);
  return g.groups;
}
