// Follows each cast from autocast, through hoisting, to the kernel that it ends in.
#include "analysis/explain/explain.h"

const char *fate_name(Fate fate) {
  static const char *const names[FATE_COUNT] = {[FATE_REMOVED] = "removed",
                                                [FATE_ONCE] = "once",
                                                [FATE_FUSED] = "fused",
                                                [FATE_ALONE] = "alone"};
  return names[fate];
}

static bool changes_precision(const Node *node) {
  return node->op == OP_CAST && is_floating_tensor(node_operand(node, 0)) &&
         dtype_is_float(node->attrs.dtype) &&
         node->attrs.dtype != node_operand(node, 0)->type.dtype;
}

// The cast takes a tag of its own, in the island of any that it had.
static CastNote *add_cast(Explanation *e, Node *node, double runs) {
  Tag old = *tag_of(e, node);
  CastNote *cast = NEW(e->cx, CastNote);
  *cast = (CastNote){.id = e->casts.count,
                     .tag = node->origin.tag,
                     .op = old.op,
                     .location = node->origin.location,
                     .from = node_operand(node, 0)->type.dtype,
                     .to = node->attrs.dtype,
                     .operand = node_operand(node, 0),
                     .is_inserted = old.cast ? old.cast->is_inserted : node->attrs.inserted,
                     .elements = runs * elements_in_call(e, node_result(node))};
  if (cast->is_inserted || old.cast)
    cast->tag = node->origin.tag = add_tag(e, old.op);
  if (old.cast)
    tag_of(e, node)->leader = old.leader;
  tag_of(e, node)->cast = cast;
  PUSH(e->cx, e->casts, cast);
  return cast;
}

void list_cast(Explanation *e, Node *node, double runs) {
  if (changes_precision(node))
    add_cast(e, node, runs);
}

// The gradient of a cast is a cast the other way, which has inherited its tag.
static void list_if_gradient(Explanation *e, Node *node, double runs, void *data) {
  (void)data;
  const CastNote *forward = tag_of(e, node)->cast;
  if (forward && changes_precision(node) && node->attrs.dtype == forward->from)
    add_cast(e, node, runs)->is_backward = true;
}

void list_gradient_casts(Explanation *e) {
  visit_nodes(e, &e->graph->body, list_if_gradient, NULL);
}

// The listed cast that a node carries out, or NULL.
static CastNote *cast_of(const Explanation *e, const Node *node) {
  return changes_precision(node) ? tag_of(e, node)->cast : NULL;
}

// Hoisting builds ops anew, so those with one tag count as the same.
static bool is_same_source(const Value *a, const Value *b) {
  return a->node && b->node ? a->node->origin.tag == b->node->origin.tag : a == b;
}

static void note_if_hoisted(Explanation *e, Node *node, double runs, void *data) {
  (void)data;
  CastNote *cast = cast_of(e, node);
  if (!cast)
    return;
  cast->hoisted_elements += runs * elements_in_call(e, node_result(node));
  cast->is_hoisted |= node->attrs.prologue || !is_same_source(node_operand(node, 0), cast->operand);
}

void note_hoisting(Explanation *e) { visit_nodes(e, &e->graph->body, note_if_hoisted, NULL); }

bool only_converts(const Node *fusion) {
  FOR_EACH (node, fusion->body->nodes)
    if (node_info(node)->kind != KIND_VIEW && node->op != OP_CAST && node->op != OP_CONTIGUOUS)
      return false;
  return true;
}

static void note_fates_in(Explanation *e, Node *fusion, double runs, void *data) {
  (void)runs, (void)data;
  if (fusion->op != OP_FUSION)
    return;
  Fate fate = only_converts(fusion) ? FATE_ALONE : FATE_FUSED;
  fate = fusion->attrs.prologue ? FATE_ONCE : fate;
  FOR_EACH (node, fusion->body->nodes) {
    CastNote *cast = cast_of(e, node);
    if (cast && fate > cast->fate)
      cast->fate = fate;
  }
}

void note_fates(Explanation *e, const Graph *fused) {
  visit_nodes(e, &fused->body, note_fates_in, NULL);
}

double cast_bytes(const CastNote *cast, double elements) {
  return elements * (dtype_bytes(cast->from) + dtype_bytes(cast->to));
}

static void count_in(Tally *tally, double bytes) {
  tally->count++;
  tally->bytes += bytes;
}

CastTotals total_casts(const Explanation *e) {
  CastTotals totals = {0};
  FOR_EACH (cast, e->casts) {
    double before = cast_bytes(cast, cast->elements);
    double after = cast->fate == FATE_REMOVED ? before : cast_bytes(cast, cast->hoisted_elements);
    count_in(cast->is_inserted ? &totals.inserted : &totals.written, before);
    count_in(&totals.by_fate[cast->fate], after);
    if (cast->is_hoisted)
      count_in(&totals.hoisted, before);
  }
  return totals;
}
