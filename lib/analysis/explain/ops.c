// Lists the ops as the author wrote them, with the types that autocast gives them and the reasons.
#include "analysis/explain/explain.h"

#include "passes/patterns.h"
#include "passes/policy.h"
#include "pipeline/pipeline.h"

const char *cause_name(Cause cause) {
  static const char *const names[CAUSE_COUNT] = {
      [CAUSE_LIST] = "list",           [CAUSE_REGION] = "region",   [CAUSE_OVERRIDE] = "override",
      [CAUSE_PROMOTION] = "promotion", [CAUSE_STORAGE] = "storage", [CAUSE_AUTHOR] = "author",
      [CAUSE_OPERANDS] = "operands"};
  return names[cause];
}

// A node of the text, with what autocast would make us forget.
typedef struct Written {
  Node *node;
  const char *name;
  const Node *region;          // The innermost amp.autocast round it, or NULL.
  const struct Written *whole; // The op that it is a part of, or NULL.
  const char *module;
  const char *kept_by, *forced_by, *unguarded_by; // The patterns that match it.
} Written;

typedef struct {
  Explanation *e;
  Patterns kept, forced, unguarded;
  bool was_typed;
  LIST(Written *) by_tag;
  LIST(Written *) in_order;
  Input *sources; // By value, for the arguments of the function and of loops.
} Listing;

// ---- Before autocast ----

static const char *first_match(Patterns patterns, Strings texts, const Node *node) {
  for (int i = 0; i < patterns.count; i++)
    if (any_pattern_matches((Patterns){&patterns.items[i], 1, 1}, node))
      return texts.items[i];
  return NULL;
}

static Written *tag_node(Listing *l, Node *node, const Node *region, const Written *whole) {
  const Options *options = &l->e->options;
  Written *w = NEW(l->e->cx, Written);
  *w = (Written){.node = node,
                 .name = node_aten_name(node),
                 .region = region,
                 .whole = whole,
                 .module = node->origin.module || !whole ? node->origin.module : whole->module,
                 .kept_by = first_match(l->kept, options->keep_f32, node),
                 .forced_by = first_match(l->forced, options->force_low, node),
                 .unguarded_by = first_match(l->unguarded, options->ignore_regions, node)};
  node->origin.tag = add_tag(l->e, NULL);
  PUSH(l->e->cx, l->by_tag, w);
  return w;
}

static void tag_block(Listing *l, const Block *block, const Node *region, const Written *whole) {
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_AUTOCAST || node->op == OP_FUSION) {
      tag_block(l, node->body, node->op == OP_AUTOCAST ? node : region, whole);
      continue;
    }
    Written *w = tag_node(l, node, region, whole);
    if (node->body)
      tag_block(l, node->body, region, node->op == OP_SCAN ? whole : w);
    PUSH(l->e->cx, l->in_order, w);
  }
}

// ---- Which are shown ----

// PyTorch runs its parts as ops of their own, and each takes its own policy.
static bool is_transparent(const Node *node) {
  return node->op == OP_COMPOSITE && node->attrs.implicit && node->origin.reason == REASON_OPERANDS;
}

// The outermost op that it is a part of, or itself.
static const Written *shown_as(const Written *w) {
  const Written *shown = w;
  for (; w; w = w->whole)
    shown = is_transparent(w->node) ? shown : w;
  return shown;
}

static bool is_inserted_cast(const Node *node) {
  return node && node->op == OP_CAST && node->attrs.inserted;
}

static bool is_shown(const Written *w) {
  const Node *node = w->node;
  bool is_number = node->op != OP_EXTERN && node->results.count == 1 &&
                   value_resolve(node_result(node))->type.is_number;
  return shown_as(w) == w && !is_transparent(node) && !is_number && !is_inserted_cast(node);
}

// ---- Reasons ----

static const Value *before_casts(const Value *value) {
  while (is_inserted_cast(value->node))
    value = node_operand(value->node, 0);
  return value;
}

// Says which floating types met, if the op had to cast one of them.
static const char *promotion_text(Context *cx, const Node *node) {
  bool is_present[DTYPE_COUNT] = {0}, has_cast = false;
  FOR_EACH (operand, node->operands) {
    const Value *source = before_casts(operand);
    is_present[source->type.dtype] |= is_floating_tensor(source);
    has_cast |= source != operand && is_floating_tensor(source);
  }
  Text text = {0};
  int count = 0;
  for (DType dtype = 0; dtype < DTYPE_COUNT; dtype++)
    if (is_present[dtype])
      text_append(cx, &text, "%s%s", count++ ? " and " : "promotion of ", dtype_name(dtype));
  return has_cast && count > 1 ? text.items : NULL;
}

static void set_reason(OpNote *op, Cause cause, const char *why) {
  op->cause = cause;
  op->why = why;
}

static const char *override_text(Context *cx, const char *option, const char *pattern) {
  return pattern ? format_string(cx, "%s '%s'", option, pattern) : option;
}

static void set_listed(const Listing *l, const Written *w, OpNote *op, const char *list) {
  Context *cx = l->e->cx;
  DType scope = w->node->origin.scope;
  const char *why = format_string(cx, "on the %s list", list);
  if (w->unguarded_by && w->region && is_disabled_region(w->region))
    set_reason(op, CAUSE_OVERRIDE,
               format_string(cx, "%s, with ignore_regions '%s'", why, w->unguarded_by));
  else if (w->node->origin.reason == REASON_LOWER && w->region && scope != l->e->options.dtype)
    set_reason(op, dtype_is_low(scope) ? CAUSE_LIST : CAUSE_REGION,
               format_string(cx, "%s, in a region of %s", why, dtype_name(scope)));
  else
    set_reason(op, w->node->origin.reason == REASON_PROMOTE ? CAUSE_PROMOTION : CAUSE_LIST, why);
}

static void set_unlisted(const Listing *l, const Written *w, OpNote *op) {
  const Node *node = w->node;
  const char *promotion = promotion_text(l->e->cx, node);
  bool is_float = dtype_is_float(op->type.dtype);
  if (node->op == OP_CAST)
    set_reason(op, CAUSE_AUTHOR, "the author's cast");
  else if (node->attrs.dtype)
    set_reason(op, CAUSE_AUTHOR, "made in this type");
  else if (promotion)
    set_reason(op, CAUSE_PROMOTION, promotion);
  else if (is_float && !node->origin.scope && !l->was_typed)
    set_reason(op, CAUSE_REGION, w->region ? "in a disabled region" : "outside any region");
  else
    set_reason(op, CAUSE_OPERANDS, "follows its operands");
}

static void find_reason(const Listing *l, const Written *w, OpNote *op) {
  Context *cx = l->e->cx;
  switch (w->node->origin.reason) {
  case REASON_LOWER: set_listed(l, w, op, "lower"); break;
  case REASON_FP32: set_listed(l, w, op, "fp32"); break;
  case REASON_PROMOTE: set_listed(l, w, op, "promote"); break;
  case REASON_KEEP_F32:
    set_reason(op, CAUSE_OVERRIDE, override_text(cx, "keep_f32", w->kept_by));
    break;
  case REASON_FORCE_LOW:
    set_reason(op, CAUSE_OVERRIDE, override_text(cx, "force_low", w->forced_by));
    break;
  case REASON_STORAGE: set_reason(op, CAUSE_STORAGE, "stored as the policy says"); break;
  default: set_unlisted(l, w, op);
  }
}

// ---- After autocast ----

static void list_op(const Listing *l, const Written *w) {
  Explanation *e = l->e;
  const Node *node = w->node;
  OpNote *op = tag_of(e, node)->op = NEW(e->cx, OpNote);
  *op = (OpNote){.id = e->ops.count,
                 .tag = node->origin.tag,
                 .name = w->name,
                 .location = node->origin.location,
                 .module = module_named(e, w->module ? w->module : ""),
                 .is_fallback = node->op == OP_EXTERN};
  if (node->results.count)
    op->type = value_resolve(node_result(node))->type;
  find_reason(l, w, op);
  PUSH(e->cx, e->ops, op);
  PUSH(e->cx, op->module->ops, op);
}

static bool is_operand_of(const Node *user, const Node *node) {
  FOR_EACH (operand, user->operands)
    if (operand->node == node)
      return true;
  return false;
}

// Gives a part the tag of its whole. The casts inside an op are its own business.
static void tag_typed_node(Explanation *e, Node *node, double runs, void *data) {
  const Listing *l = data;
  const Written *w = l->by_tag.items[node->origin.tag], *shown = w ? shown_as(w) : NULL;
  if (shown)
    node->origin.tag = shown->node->origin.tag;
  if (!shown || shown->node->op != OP_COMPOSITE || is_operand_of(shown->node, node))
    list_cast(e, node, runs);
}

static Input source_of(const Listing *l, const Value *value) {
  const CastNote *cast = NULL;
  for (; is_inserted_cast(value->node); value = node_operand(value->node, 0)) {
    const Tag *tag = tag_of(l->e, value->node);
    if (!tag->cast && tag->op && dtype_is_float(node_operand(value->node, 0)->type.dtype) &&
        !node_operand(value->node, 0)->type.is_number)
      break; // It rounds the result of a composite.
    cast = cast ? cast : tag->cast;
  }
  Input input =
      value->node ? (Input){tag_of(l->e, value->node)->op, .argument = -1} : l->sources[value->id];
  input.dtype = value->type.dtype;
  input.cast = cast ? cast : input.cast;
  return input;
}

static void link_loops(const Listing *l, const Block *block) {
  FOR_EACH (node, block->nodes) {
    if (node->op != OP_SCAN)
      continue;
    for (int i = 0; i < node->operands.count; i++)
      l->sources[node->body->arguments.items[i]->id] = source_of(l, node_operand(node, i));
    link_loops(l, node->body);
  }
}

static void list_inputs(const Listing *l, const Node *node, OpNote *op) {
  Values values = node->op == OP_SCAN ? node->body->yields : node->operands;
  FOR_EACH (value, values) {
    Input input = source_of(l, value);
    if (input.op || input.argument >= 0)
      PUSH(l->e->cx, op->inputs, input);
  }
}

static void list_arguments(Listing *l) {
  Explanation *e = l->e;
  const Graph *graph = e->graph;
  l->sources = NEW_ARRAY(e->cx, Input, graph->value_count);
  for (int i = 0; i < graph->arguments.count; i++) {
    const Port *port = &graph->arguments.items[i];
    const Value *value = graph->body.arguments.items[i];
    const char *name = port->param ? port->param : port->name;
    PUSH(e->cx, e->arguments,
         (ArgumentNote){name ? name : format_string(e->cx, "input%d", i), value->type,
                        port->param != NULL});
    l->sources[value->id].argument = i;
  }
}

void type_and_list_ops(Explanation *e) {
  const Options *options = &e->options;
  Listing l = {.e = e,
               .kept = parse_patterns(e->cx, options, options->keep_f32),
               .forced = parse_patterns(e->cx, options, options->force_low),
               .unguarded = parse_patterns(e->cx, options, options->ignore_regions),
               .was_typed = e->graph->has_final_types};
  PUSH(e->cx, l.by_tag, NULL);
  tag_block(&l, &e->graph->body, NULL, NULL);
  run_pass(e->graph, find_pass("autocast"));

  FOR_EACH (w, l.in_order)
    if (is_shown(w))
      list_op(&l, w);
  visit_nodes(e, &e->graph->body, tag_typed_node, &l);
  list_arguments(&l);
  link_loops(&l, &e->graph->body);
  FOR_EACH (op, e->ops)
    list_inputs(&l, l.by_tag.items[op->tag]->node, op);
}
