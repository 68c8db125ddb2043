// Tries the model without each of the disabled regions that its author wrote.
#include "analysis/tune/tune.h"
#include "ir/builder.h"
#include "passes/patterns.h"

#include <math.h>

typedef struct {
  const Tuner *t;
  const Region *region;
  bool removes_casts, widens_results;
  bool has_casts; // Set by the edit.
} Removal;

static bool widens_a_float(const Node *node) {
  if (node->op != OP_CAST || node->attrs.dtype != DTYPE_F32)
    return false;
  const Value *x = node_operand(node, 0);
  return is_floating_tensor(x) && x->type.dtype != DTYPE_F64;
}

static void widen_results(Graph *graph, const Node *region) {
  Builder b = {graph, region->body, region->origin};
  Values yields = region->body->yields;
  for (int i = 0; i < yields.count; i++)
    if (is_floating_tensor(yields.items[i]) && yields.items[i]->type.dtype != DTYPE_F64)
      yields.items[i] = build(&b, OP_CAST, VALUES(yields.items[i]), (Attrs){.dtype = DTYPE_F32});
}

static void remove_in_block(Removal *r, Graph *graph, Block *block, DType low, bool is_inside) {
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_AUTOCAST) {
      bool is_it =
          is_disabled_region(node) && is_same_line(node->origin.location, r->region->place);
      if (is_it) {
        node->attrs.enabled = true;
        node->attrs.dtype = low;
      }
      bool sets_low = node->attrs.enabled && dtype_is_low(node->attrs.dtype);
      remove_in_block(r, graph, node->body, sets_low ? node->attrs.dtype : low, is_it);
      if (is_it && r->widens_results)
        widen_results(graph, node);
    } else if (node->body && node->op != OP_COMPOSITE) {
      remove_in_block(r, graph, node->body, low, is_inside);
    } else if (is_inside && r->removes_casts && widens_a_float(node)) {
      r->has_casts = true;
      node->op = OP_TYPE_AS; // x.type_as(x) is x, whichever type autocast gives it.
      node->attrs.dtype = DTYPE_NONE;
      PUSH(graph->cx, node->operands, node_operand(node, 0));
    }
  }
}

static void remove_region(Graph *graph, void *data) {
  Removal *removal = data;
  remove_in_block(removal, graph, &graph->body, removal->t->low, false);
}

// NaN if the model does not compile without it.
static double error_without(Tuner *t, const Options *options, Removal *removal) {
  Options exact = rounding_exactly(options);
  Trial *trial = open_if_valid(t, &exact, remove_region, removal);
  if (!trial)
    return NAN;
  double error = measure_errors(t, with_gradients(t, trial), (Tensors){0}).error;
  trial_close(trial);
  return error;
}

// A region seldom comes without an x.float(), and either may be what does the good.
static void judge(Tuner *t, const Options *options, Region *region) {
  Removal whole = {t, region, .removes_casts = true};
  region->error = error_without(t, options, &whole);
  if (isnan(region->error)) { // A later region may count on getting float32 from this one.
    region->refusal = format_string(t->cx, "%s", ampc_last_error());
    whole.widens_results = true;
    region->error = error_without(t, options, &whole);
  }
  if (is_within(t, region->error))
    region->verdict = region->refusal ? REGION_TYPE_NEEDED : REGION_NEEDLESS;
  else if (whole.has_casts &&
           is_within(t, error_without(t, options, &(Removal){.t = t, .region = region})))
    region->verdict = REGION_CASTS_NEEDED;
  else
    region->verdict = REGION_NEEDED;
}

static Assignment *try_ignoring(Tuner *t, const Assignment *base) {
  Options options = options_copy(t->cx, &base->options);
  options.ignore_regions.count = t->written.ignore_regions.count;
  FOR_EACH (region, t->regions)
    FOR_EACH (pattern, region.patterns)
      PUSH(t->cx, options.ignore_regions, pattern);
  return try_assignment(t, "lowest", &options);
}

// The budget may have room for each of them, and not for all. Then the earlier ones go.
static Assignment *ignore_one_by_one(Tuner *t, Assignment *base) {
  Assignment *best = base;
  for (int i = 0; i < t->regions.count; i++)
    t->regions.items[i].patterns = (Strings){0};
  for (Region *region = t->regions.items; region < t->regions.items + t->regions.count; region++) {
    if (region->verdict != REGION_NEEDLESS)
      continue;
    region->patterns = patterns_of_region(t, region);
    Assignment *tried = try_ignoring(t, base);
    if (!is_within(t, tried->error)) {
      region->patterns = (Strings){0};
      continue;
    }
    if (best != base)
      discard_assignment(best);
    best = tried;
  }
  return best;
}

Assignment *try_regions(Tuner *t, Assignment *base) {
  if (!t->regions.count)
    return base;
  begin_stage(t, "trying the regions", t->stage.to, 0.8, t->regions.count + 3);
  int patterns = 0;
  for (Region *region = t->regions.items; region < t->regions.items + t->regions.count; region++) {
    judge(t, &base->options, region);
    if (region->verdict == REGION_NEEDLESS)
      region->patterns = patterns_of_region(t, region);
    patterns += region->patterns.count;
  }
  if (!patterns)
    return base;
  Assignment *without_all = try_ignoring(t, base);
  return is_within(t, without_all->error) ? without_all : ignore_one_by_one(t, base);
}
