// Gives every op its type. One walk in program order inlines the regions and composites, casts each
// op's operands as its policy asks, and infers its result anew from theirs.
//
// Each use gets a cast of its own. A shared one would sum its gradients in the low type, so merging
// is left to hoist-casts, which runs after autodiff.
#include "ir/infer.h"
#include "ir/regions.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "passes/patterns.h"
#include "passes/policy.h"

// The autocast state round a node.
typedef struct {
  bool is_enabled;
  DType dtype;   // Inherited even through a disabled region.
  DType storage; // The low type of the storage policies, which no region turns off.
  DType low;     // That of the innermost 16-bit region, even through a disabled one. May be none.
  // The composite whose policy has been applied already, and so does not apply to its parts.
  const Node *whole;
} Scope;

// What a storage policy has yet to do with a value.
typedef enum {
  STORE_PENDING, // Lower it at each use: an argument, or a float made from no other.
  STORE_KEPT,    // The result of keep_f32: lower it for other ops, but return it as it is.
  STORE_SETTLED,
} Storing;

typedef struct {
  Graph *graph;
  Block *block; // Where typed nodes go.
  Policy policy;
  Patterns kept, forced, unguarded; // keep_f32, force_low and ignore_regions.
  Map storing;                      // By value id. The pass's own casts are absent, and settled.
  DType return_storage; // A function returns outside its regions, but in their low type.
  bool retypes_externs;
} Autocast;

static bool is_eligible(const Value *value) {
  return is_floating_tensor(value) && value->type.dtype != DTYPE_F64;
}

static void cast_operand(Builder *b, Node *node, int i, DType dtype) {
  node->operands.items[i] = build_cast(b, node_operand(node, i), dtype);
}

static void cast_eligible_operands(Builder *b, Node *node, DType dtype) {
  for (int i = 0; i < node->operands.count; i++)
    if (is_eligible(node_operand(node, i)))
      cast_operand(b, node, i, dtype);
}

// ---- The op lists ----

static DType widest_eligible(const Graph *graph, const Node *node, DType low) {
  FOR_EACH (operand, node->operands) {
    DType dtype = operand->type.dtype;
    if (!is_eligible(operand))
      continue;
    if (low == DTYPE_F32 || dtype == DTYPE_F32)
      return DTYPE_F32;
    if (dtype != low)
      node_fail(graph, node, "cannot promote %s in a region of %s; cast that operand to %s or f32",
                dtype_name(dtype), dtype_name(low), dtype_name(low));
  }
  return low;
}

static void set_dtype(Builder *b, Node *node) {
  if (!node->operands.count || !is_eligible(node_operand(node, 0)) || node->attrs.dtype)
    return;
  if (!(op_attrs(node->op) & HAS(DTYPE)))
    cast_operand(b, node, 0, DTYPE_F32); // Widening is exact, so this comes to the same.
  else if (node_operand(node, 0)->type.dtype != DTYPE_F32)
    node->attrs.dtype = DTYPE_F32;
}

static void apply_class(Builder *b, Node *node, OpClass class, DType low) {
  switch (class) {
  case CLASS_NONE: break;
  case CLASS_LOWER: cast_eligible_operands(b, node, low); break;
  case CLASS_FP32: cast_eligible_operands(b, node, DTYPE_F32); break;
  case CLASS_SET_DTYPE: set_dtype(b, node); break;
  case CLASS_PROMOTE: cast_eligible_operands(b, node, widest_eligible(b->graph, node, low)); break;
  case CLASS_BANNED:
    fail(b->graph->cx, AMPC_INVALID_INPUT, node->origin.location,
         "'%s' is unsafe to autocast; use %s_with_logits, or call it with autocast disabled",
         node_aten_name(node), node_aten_name(node));
  }
}

static Reason class_reason(OpClass class) {
  switch (class) {
  case CLASS_LOWER: return REASON_LOWER;
  case CLASS_FP32:
  case CLASS_SET_DTYPE: return REASON_FP32;
  case CLASS_PROMOTE: return REASON_PROMOTE;
  default: return REASON_OPERANDS;
  }
}

// ---- The storage policies ----

static Storing storing_of(const Autocast *a, const Value *value) {
  const Storing *storing = map_find(&a->storing, &value->id, sizeof value->id);
  return storing ? *storing : STORE_SETTLED;
}

static void set_storing(Autocast *a, const Value *value, Storing storing) {
  Context *cx = a->graph->cx;
  if (policy_is_storage(a->policy))
    *map_slot(cx, &a->storing, &value->id, sizeof value->id) = COPY_ARRAY(cx, Storing, &storing, 1);
}

static DType stored_dtype(const Autocast *a, const Value *value, DType low) {
  DType dtype = value->type.dtype;
  if (!policy_is_storage(a->policy) || !is_floating_tensor(value) || dtype_is_low(dtype) ||
      storing_of(a, value) == STORE_SETTLED)
    return dtype;
  return dtype == DTYPE_F64 && a->policy == POLICY_DOWNCAST ? DTYPE_F32 : low;
}

static void store_operands(const Autocast *a, Builder *b, Node *node, DType low) {
  for (int i = 0; i < node->operands.count; i++)
    if (is_floating_tensor(node_operand(node, i)))
      cast_operand(b, node, i, stored_dtype(a, node_operand(node, i), low));
}

// Asked before the node's operands are cast.
static Storing storing_of_results(const Autocast *a, const Node *node, DType low) {
  if (node->attrs.dtype && node->op != OP_FULL) // The author chose it.
    return STORE_SETTLED;
  if (node->op == OP_RANDOM) // Rounding would skew the odds, and could give 1.
    return STORE_SETTLED;
  bool has_float = false, has_wide = false;
  FOR_EACH (operand, node->operands)
    if (is_floating_tensor(operand) && node->op != OP_FULL) {
      has_float = true;
      has_wide |= !dtype_is_low(stored_dtype(a, operand, low));
    }
  if (node->origin.reason == REASON_KEEP_F32 && !has_wide)
    return STORE_KEPT;
  return has_float ? STORE_SETTLED : STORE_PENDING;
}

// Values that the author widened meet lowered weights, and win.
static void widen_to_agree(Builder *b, Node *node) {
  DType dtype = promote_values(node->operands.items, node->operands.count);
  for (int i = 0; i < node->operands.count; i++)
    if (is_floating_tensor(node_operand(node, i)))
      cast_operand(b, node, i, dtype);
}

// ---- Policies ----

static Reason find_reason(const Autocast *a, const Node *node, Scope scope, OpClass class) {
  if (scope.whole)
    return scope.whole->origin.reason;
  if (any_pattern_matches(a->kept, node))
    return REASON_KEEP_F32;
  if (scope.low && any_pattern_matches(a->forced, node))
    return REASON_FORCE_LOW;
  // The parts of an implicit composite are stored one by one.
  if (policy_is_storage(a->policy) && !node->attrs.implicit)
    return REASON_STORAGE;
  return class_reason(class);
}

static void keep_operands_f32(const Autocast *a, Builder *b, Node *node) {
  store_operands(a, b, node, DTYPE_F32);
  if (node->op != OP_CAST)
    cast_eligible_operands(b, node, DTYPE_F32);
}

// The author's cast that a `type_as` stands for, now that its second operand has a type.
static void resolve_type_as(const Autocast *a, Node *node, Scope scope) {
  const Value *other = node_operand(node, 1);
  DType dtype = scope.whole ? other->type.dtype : stored_dtype(a, other, scope.storage);
  if (node->origin.reason == REASON_KEEP_F32 && dtype_is_low(dtype))
    dtype = DTYPE_F32;
  node->op = OP_CAST;
  node->operands.count = 1;
  node->attrs.dtype = dtype;
}

// Sets the node's origin and casts its operands. Returns how its results are to be stored.
static Storing apply_policy(const Autocast *a, Builder *b, Node *node, Scope scope) {
  OpClass class = scope.is_enabled && !scope.whole ? policy_class(a->policy, node) : CLASS_NONE;
  node->origin.scope = scope.is_enabled ? scope.dtype : DTYPE_NONE;
  node->origin.reason = find_reason(a, node, scope, class);
  node->origin.op = node_aten_name(scope.whole ? scope.whole : node);
  if (scope.whole && !node->origin.module)
    node->origin.module = scope.whole->origin.module;
  b->origin = node->origin;
  if (node->op == OP_TYPE_AS)
    resolve_type_as(a, node, scope);
  if (scope.whole)
    return STORE_SETTLED;

  Storing storing = storing_of_results(a, node, scope.storage);
  if (node->origin.reason == REASON_KEEP_F32) {
    keep_operands_f32(a, b, node);
  } else if (node->origin.reason == REASON_FORCE_LOW) {
    store_operands(a, b, node, scope.low);
    if (node->op != OP_CAST)
      cast_eligible_operands(b, node, scope.low);
  } else if (node->origin.reason == REASON_STORAGE) {
    store_operands(a, b, node, scope.storage);
    if (disagreeing_operand(node))
      widen_to_agree(b, node);
  } else {
    apply_class(b, node, class, scope.dtype);
  }
  return storing;
}

// ---- Ops ----

static bool promotes_operands(const Node *node) {
  Typing typing = node_info(node)->typing;
  return typing == TYPING_PROMOTE || typing == TYPING_FLOATING || typing == TYPING_COMPARE ||
         typing == TYPING_SELECT;
}

// Makes the op's own conversions explicit. A number, and a 0-dim tensor that would have to be
// narrowed, take part in the arithmetic at their own precision.
static void cast_promoted_operands(Builder *b, Node *node) {
  if ((node->op == OP_INDEX_PUT || node->op == OP_SLICE_SCATTER) &&
      !node_operand(node, 1)->type.is_number)
    cast_operand(b, node, 1, node_operand(node, 0)->type.dtype);
  if (!promotes_operands(node))
    return;
  DType dtype = infer_operand_dtype(node);
  for (int i = node_info(node)->typing == TYPING_SELECT; i < node->operands.count; i++) {
    Type type = node_operand(node, i)->type;
    if (!type.is_number && (type.rank > 0 || dtype_holds(dtype, type.dtype)))
      cast_operand(b, node, i, dtype);
  }
}

static void require_agreement(const Graph *graph, const Node *node) {
  const Value *other = disagreeing_operand(node);
  if (!other)
    return;
  DType first = node_operand(node, 0)->type.dtype, second = other->type.dtype;
  const char *why = node->origin.scope ? "the policy does not lower it" : "autocast is off here";
  if (first == DTYPE_F64 || second == DTYPE_F64)
    why = "autocast never casts f64";
  node_fail(graph, node,
            "has operands of %s and %s, and %s; cast them to one type, as with x.float()",
            dtype_name(first), dtype_name(second), why);
}

static void type_op(Builder *b, Node *node) {
  cast_promoted_operands(b, node);
  require_agreement(b->graph, node);
  node_result(node)->type = infer_type(b->graph, node);
  PUSH(b->graph->cx, b->block->nodes, node);
}

// The type of a result of an extern, or of a composite that is one kernel.
static DType kernel_result_dtype(Context *cx, const Node *node, int result) {
  Type written = node->results.items[result]->type;
  if (written.is_number || !dtype_is_float(written.dtype) ||
      ints_contain(node->attrs.fixed, result))
    return written.dtype;
  Values sources = {0};
  bool has_floating_tensor = false;
  for (int i = 0; i < node->operands.count; i++)
    if (!node->attrs.type_from.count || ints_contain(node->attrs.type_from, i)) {
      PUSH(cx, sources, node_operand(node, i));
      has_floating_tensor |= is_floating_tensor(node_operand(node, i));
    }
  return has_floating_tensor ? promote_values(sources.items, sources.count) : written.dtype;
}

static void type_extern(const Autocast *a, Builder *b, Node *node) {
  for (int i = 0; a->retypes_externs && i < node->results.count; i++)
    node->results.items[i]->type.dtype = kernel_result_dtype(b->graph->cx, node, i);
  PUSH(b->graph->cx, b->block->nodes, node);
}

// ---- Regions ----

static void type_block(Autocast *a, Block *block, Scope scope);

static void inline_region(Autocast *a, const Node *node, Values operands, Scope scope) {
  replace_values(node->body->arguments, operands);
  type_block(a, node->body, scope);
  replace_values(node->results, node->body->yields);
}

static Scope enter_region(const Autocast *a, Scope scope, bool is_enabled, DType dtype) {
  scope.dtype = dtype ? dtype : scope.dtype;
  // Only CUDA has float32 regions; the CPU takes one as a disabled region.
  scope.is_enabled = is_enabled && (scope.dtype != DTYPE_F32 || a->policy == POLICY_CUDA);
  if (scope.is_enabled && dtype)
    scope.storage = dtype;
  if (scope.is_enabled && dtype_is_low(scope.dtype))
    scope.low = scope.dtype;
  return scope;
}

// A backward runs outside the regions of its forward.
static Scope leave_regions(Scope scope) {
  scope.is_enabled = false;
  scope.low = DTYPE_NONE;
  return scope;
}

static void inline_autocast(Autocast *a, const Node *node, Scope outer) {
  Scope scope = enter_region(a, outer, node->attrs.enabled, node->attrs.dtype);
  inline_region(a, node, node->operands, scope);
  if (scope.is_enabled && !outer.is_enabled && !a->graph->options->dtype)
    a->return_storage = scope.storage;
}

// PyTorch's kernel widens its operands and rounds once, at the end.
static void inline_kernel(Autocast *a, Builder *b, Node *node, Scope scope) {
  Context *cx = b->graph->cx;
  Values widened = {0};
  FOR_EACH (operand, node->operands)
    PUSH(cx, widened, build_widen(b, operand));
  inline_region(a, node, widened, scope);
  for (int i = 0; i < node->results.count; i++) {
    Value *result = node->results.items[i];
    if (!result->type.is_number)
      result->replacement = build_cast(b, result->replacement, kernel_result_dtype(cx, node, i));
  }
}

static bool leaves_policy_to_parts(const Node *node) {
  return node->attrs.implicit && node->origin.reason == REASON_OPERANDS;
}

static void inline_composite(Autocast *a, Builder *b, Node *node, Scope scope) {
  if (!leaves_policy_to_parts(node))
    scope.whole = node;
  if (node->attrs.implicit)
    inline_region(a, node, node->operands, scope);
  else
    inline_kernel(a, b, node, scope);
}

// Any other region stays, with its body typed in place. A carry keeps its first type.
static void type_opaque_region(Autocast *a, Node *node, Scope scope) {
  Context *cx = a->graph->cx;
  Block *outer = a->block, *body = a->block = node->body;
  for (int i = 0; i < node->operands.count; i++)
    body->arguments.items[i]->type = region_argument_type(cx, node, i);
  type_block(a, body, scope);
  for (int i = 0; i < node->results.count; i++) {
    if (i < node->attrs.carries)
      body->yields.items[i] = build_cast(&(Builder){a->graph, body, node->origin},
                                         body->yields.items[i], node_operand(node, i)->type.dtype);
    node->results.items[i]->type = region_result_type(cx, node, i);
  }
  a->block = outer;
  PUSH(cx, outer->nodes, node);
}

static void type_node(Autocast *a, Node *node, Scope scope) {
  Builder b = {a->graph, a->block, node->origin};
  if (scope.low && any_pattern_matches(a->unguarded, node))
    scope = enter_region(a, scope, true, scope.low);
  Storing storing = apply_policy(a, &b, node, scope);
  if (node->op == OP_COMPOSITE)
    inline_composite(a, &b, node, scope);
  else if (node->op == OP_EXTERN)
    type_extern(a, &b, node);
  else if (node_is_opaque(node))
    type_opaque_region(a, node, scope);
  else if (node->op == OP_CUSTOM)
    type_opaque_region(a, node, leave_regions(scope));
  else
    type_op(&b, node);
  if (!leaves_policy_to_parts(node))
    FOR_EACH (result, node->results)
      set_storing(a, value_resolve(result), storing);
}

// Appends the block's nodes to those of `a->block`.
static void type_block(Autocast *a, Block *block, Scope scope) {
  Nodes nodes = block_take_nodes(block);
  FOR_EACH (node, nodes) {
    resolve_values(&node->operands);
    a->graph->cx->where = node->origin.location;
    if (node->op == OP_AUTOCAST)
      inline_autocast(a, node, scope);
    else
      type_node(a, node, scope);
  }
  resolve_values(&block->yields);
}

static void type_results(const Autocast *a) {
  Graph *graph = a->graph;
  for (int i = 0; i < graph->results.count; i++) {
    Value **result = &graph->body.yields.items[i];
    const Port *port = &graph->results.items[i];
    const Node *source = (*result)->node;
    Builder b = {graph, &graph->body,
                 source ? source->origin : (Origin){.location = graph->location}};
    if (port->is_written)
      *result = build_cast(&b, *result, graph->body.arguments.items[port->writes]->type.dtype);
    else if (is_floating_tensor(*result) && storing_of(a, *result) == STORE_PENDING)
      *result = build_cast(&b, *result, stored_dtype(a, *result, a->return_storage));
  }
}

bool needs_autocast(const Graph *graph) {
  const Options *options = graph->options;
  return !graph->has_final_types && (options->dtype || policy_is_storage(options->policy) ||
                                     options->keep_f32.count || first_provisional_node(graph));
}

void pass_autocast(Graph *graph) {
  if (graph->has_final_types)
    return;
  const Options *options = graph->options;
  Autocast a = {.graph = graph,
                .block = &graph->body,
                .policy = options->policy,
                .kept = parse_patterns(graph->cx, options, options->keep_f32),
                .forced = parse_patterns(graph->cx, options, options->force_low),
                .unguarded = parse_patterns(graph->cx, options, options->ignore_regions),
                .return_storage = options->dtype ? options->dtype : DTYPE_BF16,
                .retypes_externs = needs_autocast(graph)};
  FOR_EACH (argument, graph->body.arguments)
    set_storing(&a, argument, STORE_PENDING);
  Scope outside = {.dtype = a.policy == POLICY_CUDA ? DTYPE_F16 : DTYPE_BF16,
                   .storage = a.return_storage};
  // Where a float32 region is no region at all, those inside it have no type to inherit.
  Scope whole = enter_region(&a, outside, options->dtype, options->dtype);
  type_block(&a, &graph->body, whole.is_enabled ? whole : outside);
  type_results(&a);
  graph->has_final_types = true;
}
