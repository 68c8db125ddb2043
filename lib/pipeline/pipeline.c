#include "pipeline/pipeline.h"

#include "autodiff/autodiff.h"
#include "ir/builder.h"
#include "ir/verify.h"
#include "passes/passes.h"
#include "training/training.h"

#include <string.h>

static const Pass pipeline[] = {
    {"autocast", "Give each op its type and insert the casts", pass_autocast, false},
    {"causal-bands", "Cut long causal attention into bands, for the CPU", pass_causal_bands, false},
    {"train-step", "With --train: add the backward and the optimizer", pass_train_step, false},
    {"autodiff", "Add the gradients of the arguments that need them", pass_autodiff, false},
    {"hoist-casts", "Move casts to where the fewest bytes travel", pass_hoist_casts, true},
    {"libraries", "Hand convolutions and attention to cuDNN", pass_libraries, true},
    {"decompose", "Rewrite every op into the core", pass_decompose, true},
    {"simplify", "Fold, merge and remove redundant ops", pass_simplify, true},
    {"layout", "Choose the innermost dimension of each stored value", pass_layout, true},
    {"split", "Cut the backward off, and choose what is saved for it", pass_split, false},
    {"fuse", "Merge ops into kernels", pass_fuse, true},
};

const Pass *pass_at(size_t index) {
  return index < (size_t)COUNT_OF(pipeline) ? &pipeline[index] : NULL;
}

const Pass *find_pass(const char *name) {
  for (int i = 0; i < COUNT_OF(pipeline); i++)
    if (strcmp(name, pipeline[i].name) == 0)
      return &pipeline[i];
  return NULL;
}

static void inline_fusions(Context *cx, Block *block) {
  Nodes nodes = block_take_nodes(block);
  block_reserve_nodes(cx, block, nodes.count);
  FOR_EACH (node, nodes) {
    resolve_values(&node->operands);
    if (node->op != OP_FUSION) {
      if (node->body)
        inline_fusions(cx, node->body);
      PUSH(cx, block->nodes, node);
      continue;
    }
    replace_values(node->body->arguments, node->operands);
    inline_fusions(cx, node->body);
    FOR_EACH (inner, node->body->nodes)
      PUSH(cx, block->nodes, inner);
    replace_values(node->results, node->body->yields);
  }
  resolve_values(&block->yields);
}

static void require_types(const Graph *graph, const char *name) {
  const Node *node = first_provisional_node(graph);
  if (node)
    node_fail(graph, node, "leaves types undecided: run --autocast before --%s", name);
  if (needs_autocast(graph))
    fail(graph->cx, AMPC_INVALID_INPUT, graph->location,
         "the options leave types undecided: run --autocast before --%s", name);
}

static void verify(void *graph) { verify_graph(graph); }

// The input was verified, so a fault found now is the pass's.
void verify_after_pass(Graph *graph, const char *name) {
  ampc_status status = context_try(graph->cx, verify, graph);
  if (status != AMPC_OK)
    fail(graph->cx, status == AMPC_OUT_OF_MEMORY ? status : AMPC_INTERNAL, graph->location,
         "internal error: the graph does not verify after --%s: %s", name, ampc_last_error());
}

void prepare_for_pass(Graph *graph, const char *name) {
  inline_fusions(graph->cx, &graph->body);
  if (strcmp(name, "autocast") != 0)
    require_types(graph, name);
  graph->cx->where = graph->location;
}

void run_pass(Graph *graph, const Pass *pass) {
  prepare_for_pass(graph, pass->name);
  if (pass > find_pass("autodiff")) // It comes later in the table.
    drop_gradient_marks(graph);
  if (pass->is_local)
    run_on_bodies(graph, pass->run);
  pass->run(graph);
  verify_after_pass(graph, pass->name);
  if (pass->run == pass_split && graph->backward)
    verify_after_pass(graph->backward, pass->name);
}

void run_pipeline(Graph *graph) {
  for (int i = 0; i < COUNT_OF(pipeline); i++)
    run_pass(graph, &pipeline[i]);
}
