// Runs the pipeline one pass at a time, and takes notes between the passes.
#include "analysis/explain/explain.h"

#include "passes/passes.h"
#include "passes/patterns.h"
#include "pipeline/pipeline.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

int add_tag(Explanation *e, OpNote *op) {
  PUSH(e->cx, e->tags, (Tag){.op = op, .leader = e->tags.count});
  return e->tags.count - 1;
}

double size_in_call(const Explanation *e, const Expr *size) {
  return fmax((double)expr_evaluate(e->cx, size, e->sizes), 0);
}

double elements_in_call(const Explanation *e, const Value *value) {
  double count = 1;
  FOR_EACH (size, type_sizes(value->type))
    count *= size_in_call(e, size);
  return count;
}

static void visit_block(Explanation *e, const Block *block, double runs, NodeVisit *visit,
                        void *data) {
  FOR_EACH (node, block->nodes) {
    if (node->op == OP_SCAN)
      visit_block(e, node->body, runs * size_in_call(e, node->attrs.size), visit, data);
    visit(e, node, runs, data);
  }
}

void visit_nodes(Explanation *e, const Block *block, NodeVisit *visit, void *data) {
  visit_block(e, block, 1, visit, data);
}

void add_warning(Explanation *e, const char *kind, Location where, OpNote *op,
                 const char *message) {
  const char *key = format_string(e->cx, "%s %s", place_text(e->cx, where), message);
  Warning **known = (Warning **)map_slot(e->cx, &e->known_warnings, key, strlen(key));
  if (!*known) {
    *known = NEW(e->cx, Warning);
    **known = (Warning){.kind = kind, .message = message, .location = where};
    PUSH(e->cx, e->warnings, *known);
  }
  OpNotes *ops = &(*known)->ops;
  if (op && (!ops->count || ops->items[ops->count - 1] != op))
    PUSH(e->cx, *ops, op);
}

static void choose_sizes(Explanation *e, const ampc_explain_options *options) {
  const Graph *graph = e->graph;
  e->sizes = NEW_ARRAY(e->cx, int64_t, graph->symbols.count);
  e->is_size_given = NEW_ARRAY(e->cx, bool, graph->symbols.count);
  for (int i = 0; i < graph->symbols.count; i++)
    e->sizes[i] = (int64_t)graph->symbols.items[i]->estimate;
  for (size_t i = 0; i < options->dim_count; i++) {
    ampc_dim dim = options->dims[i];
    const Expr *symbol = dim.name ? graph_find_symbol(graph, dim.name) : NULL;
    if (!symbol)
      fail(e->cx, AMPC_INVALID_INPUT, graph->location, "the model has no dynamic size '%s'",
           printable_text(e->cx, dim.name ? dim.name : ""));
    if (dim.size < 0)
      fail(e->cx, AMPC_INVALID_INPUT, NOWHERE, "the size '%s' cannot be %" PRId64, dim.name,
           dim.size);
    e->sizes[expr_as_atom(symbol)->number] = dim.size;
    e->is_size_given[expr_as_atom(symbol)->number] = true;
  }
}

static void choose_gradients(Graph *graph, bool wants_backward) {
  bool has_gradient = false;
  for (int i = 0; i < graph->arguments.count; i++) {
    graph->arguments.items[i].requires_grad &= wants_backward || graph->options->train;
    has_gradient |= graph->arguments.items[i].requires_grad;
  }
  if (wants_backward && !has_gradient)
    fail(graph->cx, AMPC_INVALID_INPUT, graph->location,
         "there is no backward to explain, as no weight requires a gradient");
}

static void follow_passes(Explanation *e) {
  type_and_list_ops(e);
  warn_of_constants(e);
  find_islands(e);
  for (size_t i = 0; pass_at(i); i++) {
    const Pass *pass = pass_at(i);
    if (pass->run == pass_hoist_casts)
      list_gradient_casts(e);
    run_pass(e->graph, pass);
    if (pass->run == pass_hoist_casts)
      note_hoisting(e);
  }
}

static void study_kernels(Explanation *e, Graph *fused) {
  ENSURE(e->cx, fused->symbols.count == e->graph->symbols.count);
  note_fates(e, fused);
  weigh_islands(e, fused);
  list_kernels(e, plan_graph(fused, backend_for(fused)), fused != e->graph);
}

void explain(Report *report, Graph *graph, const Map *weights,
             const ampc_explain_options *options) {
  Explanation e = {
      .cx = report->cx, .graph = graph, .options = *graph->options, .weights = weights};
  require_patterns_match(graph);
  choose_sizes(&e, options);
  choose_gradients(graph, options->backward);
  add_tag(&e, NULL);
  module_named(&e, "");

  follow_passes(&e);
  study_kernels(&e, graph);
  if (graph->backward) {
    run_pipeline(graph->backward);
    study_kernels(&e, graph->backward);
  }
  warn_of_islands(&e);
  sum_modules(&e);

  write_explanation_text(report, &e);
  write_explanation_json(report, &e);
  write_explanation_page(report);
}
