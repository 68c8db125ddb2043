// Describes the signature for callers that pass tensors, and finds how those give the symbols.
#include "codegen/planner.h"

static void add_port(Planner *p, PortRole role, const char *name, Type type) {
  PlanPort port = {role, plan_string(p, name), p->plan.lists.count, 0, -1};
  FOR_EACH (size, type_sizes(type))
    PUSH(p->cx, p->plan.lists, plan_string(p, expr_text(p->cx, size)));
  PUSH(p->cx, p->plan.ports, port);
}

static void note_source(Planner *p, const Expr *size, int argument, int dim) {
  int64_t offset = expr_constant_term(size);
  const Expr *scaled = expr_offset(p->cx, size, -offset);
  if (scaled->term_count != 1 || scaled->terms[0].degree != 1 || scaled->terms[0].coefficient < 1 ||
      scaled->terms[0].factors[0]->kind != ATOM_SYMBOL)
    return;
  PlanSymbol *symbol = &p->plan.symbols.items[scaled->terms[0].factors[0]->number];
  if (symbol->argument < 0)
    *symbol = (PlanSymbol){argument, dim, scaled->terms[0].coefficient, offset};
}

void list_ports(Planner *p) {
  Context *cx = p->cx;
  const Graph *graph = p->graph;
  p->plan.head.metadata = plan_string(p, graph->metadata ? graph->metadata : "");
  for (int i = 0; i < graph->symbols.count; i++)
    PUSH(cx, p->plan.symbols, (PlanSymbol){.argument = -1, .scale = 1});

  for (int i = 0, inputs = 0; i < graph->arguments.count; i++) {
    const Port *port = &graph->arguments.items[i];
    Type type = graph->body.arguments.items[i]->type;
    if (graph_argument_is_constant(graph, i)) {
      add_port(p, PORT_CONSTANT, port->param ? port->param : "", type);
      continue;
    }
    add_port(p, port->is_written ? PORT_WRITTEN_INPUT : PORT_INPUT,
             port->name ? port->name : format_string(cx, "input%d", inputs), type);
    p->plan.ports.items[i].kind = (int32_t)port->kind;
    inputs++;
    if (port->symbol)
      note_source(p, port->symbol, i, -1);
    for (int d = 0; d < type.rank; d++)
      note_source(p, type.sizes[d], i, d);
  }
  for (int i = 0, results = 0; i < graph->results.count; i++) {
    const Port *port = &graph->results.items[i];
    add_port(p, port->is_written ? PORT_WRITE : PORT_RESULT,
             port->name ? port->name : format_string(cx, "output%d", results),
             graph->body.yields.items[i]->type);
    results += !port->is_written;
  }
  for (int i = 0; i < p->loan_count; i++)
    add_port(p, PORT_RESULT, "loan", p->buffers.items[p->plan.ports.count].type);
}
