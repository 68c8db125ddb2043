// Divides a function into sites and disabled regions, and counts the work at each site.
#include "analysis/tune/tune.h"
#include "passes/patterns.h"
#include "passes/policy.h"

#include <math.h>
#include <string.h>

// ---- Names ----

// Where the line is unknown, the name of the op takes its place.
static const char *site_key(Context *cx, const char *module, Origin origin) {
  const char *op = origin.op ? origin.op : "";
  return format_string(cx, "%s\n%s\n%d", module ? module : "",
                       origin.location.file ? origin.location.file : op, origin.location.line);
}

static void **site_slot(Tuner *t, const char *module, Origin origin) {
  const char *key = site_key(t->cx, module, origin);
  return map_slot(t->cx, &t->sites_by_place, key, strlen(key));
}

Site *site_at(const Tuner *t, Origin origin) {
  const char *key = site_key(t->cx, origin.module, origin);
  return map_find(&t->sites_by_place, key, strlen(key));
}

// ---- The function as it was parsed ----

typedef struct {
  Tuner *t;
  Map roles;
  DType low;
  int region; // The innermost, if it is disabled. Otherwise -1.
} Walk;

bool only_moves_data(const Node *node) {
  return node_info(node)->kind == KIND_VIEW || node_info(node)->kind == KIND_SOURCE;
}

static Site *add_site(Walk *walk, const Node *node) {
  Tuner *t = walk->t;
  Origin origin = node->origin;
  origin.op = node_aten_name(node);
  Site *site = site_at(t, origin);
  if (site)
    return site;
  site = *site_slot(t, origin.module, origin) = NEW(t->cx, Site);
  const char *layers = origin.module ? module_glob_text(t->cx, origin.module, "*") : NULL;
  const char *key = site_key(t->cx, layers, origin);
  void **first = map_slot(t->cx, &walk->roles, key, strlen(key));
  *site = (Site){origin, .role = *first ? ((Site *)*first)->role : t->sites.count, .position = -1};
  *first = *first ? *first : site;
  PUSH(t->cx, t->sites, site);
  return site;
}

// A pattern selects a composite as a whole, so its parts belong to its site wherever they are.
static void add_parts(Tuner *t, const Node *whole, Site *site) {
  FOR_EACH (part, whole->body->nodes) {
    Origin origin = part->origin;
    origin.op = whole->attrs.implicit ? node_aten_name(part) : site->origin.op;
    void **slot = site_slot(t, origin.module ? origin.module : site->origin.module, origin);
    *slot = *slot ? *slot : site;
    if (part->body)
      add_parts(t, part, site);
  }
}

static int add_region(Tuner *t, Location place) {
  for (int i = 0; i < t->regions.count; i++)
    if (is_same_line(t->regions.items[i].place, place))
      return i;
  PUSH(t->cx, t->regions, (Region){.place = place});
  return t->regions.count - 1;
}

static void add_to_region(Tuner *t, Region *region, Site *site) {
  site->in_region = true;
  FOR_EACH (known, region->sites)
    if (known == site)
      return;
  PUSH(t->cx, region->sites, site);
}

static void walk_block(Walk *walk, const Block *block);

static void walk_region(Walk *walk, const Node *node) {
  DType low = walk->low;
  int outer = walk->region;
  if (is_disabled_region(node)) {
    walk->region = low ? add_region(walk->t, node->origin.location) : -1;
  } else {
    walk->region = -1;
    walk->low = node->attrs.dtype ? node->attrs.dtype : walk->t->low;
  }
  walk_block(walk, node->body);
  walk->low = low;
  walk->region = outer;
}

static void walk_block(Walk *walk, const Block *block) {
  Tuner *t = walk->t;
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_AUTOCAST) {
      walk_region(walk, node);
    } else if (!only_moves_data(node)) {
      Site *site = add_site(walk, node);
      PUSH(t->cx, site->nodes, node);
      if (walk->region >= 0)
        add_to_region(t, &t->regions.items[walk->region], site);
      if (node->op == OP_COMPOSITE)
        add_parts(t, node, site);
      else if (node->body)
        walk_block(walk, node->body);
    }
  }
}

// ---- Work ----

static double size_of(const Tuner *t, const Expr *size) {
  return (double)expr_evaluate(t->cx, size, t->symbols);
}

static double elements_from(const Tuner *t, Type type, int first) {
  double count = 1;
  for (int d = first; d < type.rank; d++)
    count *= size_of(t, type.sizes[d]);
  return count;
}

static double size_from_end(const Tuner *t, const Value *value, int place) {
  return size_of(t, value->type.sizes[value->type.rank - place]);
}

static double product_flops(const Tuner *t, const Node *node) {
  if (node_info(node)->typing != TYPING_AGREE || !is_floating_tensor(node_operand(node, 0)))
    return 0;
  Value *const *x = node->operands.items;
  double results = elements_from(t, node_result(node)->type, 0);
  switch (node->op) {
  case OP_MATMUL:
  case OP_MM:
  case OP_BMM:
  case OP_LINEAR: return 2 * results * size_from_end(t, x[0], 1);
  case OP_ADDMM: return 2 * results * size_from_end(t, x[1], 1);
  case OP_ATTENTION:
    return 2 * (elements_from(t, x[0]->type, 0) + results) * size_from_end(t, x[1], 2);
  case OP_CONVOLUTION_INPUT_GRADIENT:
    return 2 * elements_from(t, x[0]->type, 0) * elements_from(t, x[1]->type, 1);
  case OP_CONVOLUTION_WEIGHT_GRADIENT:
    return 2 * elements_from(t, x[0]->type, 0) * elements_from(t, node_result(node)->type, 1);
  default: return 2 * results * elements_from(t, x[1]->type, 1); // A convolution.
  }
}

static bool rounds_result(const Node *node, const Value *result) {
  return !only_moves_data(node) && is_floating_tensor(result) && dtype_is_low(result->type.dtype);
}

bool has_low_value(const Block *typed) {
  FOR_EACH (node, typed->nodes) {
    FOR_EACH (result, node->results)
      if (rounds_result(node, result))
        return true;
    if (node->body && has_low_value(node->body))
      return true;
  }
  return false;
}

typedef struct {
  const Tuner *t;
  bool charges_sites;
  double all_flops, low_flops;
} Count;

static void count_block(Count *count, const Block *block, double repeats) {
  const Tuner *t = count->t;
  FOR_EACH (node, block->nodes) {
    double flops = repeats * product_flops(t, node), elements = 0;
    count->all_flops += flops;
    flops = flops > 0 && dtype_is_low(node_operand(node, 0)->type.dtype) ? flops : 0;
    count->low_flops += flops;
    FOR_EACH (result, node->results)
      if (rounds_result(node, result)) // Weights are cast once, so a cast counts for little.
        elements += node->op == OP_CAST ? 1 : 1 + repeats * elements_from(t, result->type, 0);
    Site *site = count->charges_sites ? site_at(t, node->origin) : NULL;
    if (site) {
      site->flops += flops;
      site->work += flops + elements;
    }
    if (node->op == OP_SCAN)
      count_block(count, node->body, repeats * size_of(t, node->attrs.size));
  }
}

double low_share(const Tuner *t, const Graph *typed) {
  Count count = {.t = t};
  count_block(&count, &typed->body, 1);
  return count.all_flops > 0 ? count.low_flops / count.all_flops : NAN;
}

// A size that is no input's dimension is taken as 1. That can only skew the weighing of sites.
static void bind_symbols(Tuner *t, const Graph *graph) {
  t->symbols = NEW_ARRAY(t->cx, int64_t, graph->symbols.count);
  for (int i = 0; i < graph->symbols.count; i++)
    t->symbols[i] = 1;
  const DLTensor *input = t->batches.items[0].items;
  for (int i = 0; i < graph->arguments.count; i++) {
    if (graph->arguments.items[i].param)
      continue;
    Type type = graph->body.arguments.items[i]->type;
    for (int d = 0; d < type.rank; d++) {
      const Atom *atom = expr_as_atom(type.sizes[d]);
      if (atom && atom->kind == ATOM_SYMBOL)
        t->symbols[atom->number] = input->shape[d];
    }
    input++;
  }
}

void find_sites(Tuner *t, const Graph *parsed, const Graph *typed) {
  DType outermost = dtype_is_low(t->written.dtype) ? t->written.dtype : DTYPE_NONE;
  walk_block(&(Walk){t, .low = outermost, .region = -1}, &parsed->body);
  bind_symbols(t, typed);
  count_block(&(Count){t, .charges_sites = true}, &typed->body, 1);
  Sites *by_role = NEW_ARRAY(t->cx, Sites, t->sites.count);
  FOR_EACH (site, t->sites)
    if (site->work > 0)
      PUSH(t->cx, by_role[site->role], site);
  for (int role = 0; role < t->sites.count; role++)
    FOR_EACH (site, by_role[role]) {
      site->position = t->low_sites.count;
      PUSH(t->cx, t->low_sites, site);
    }
}
