#include "module/compile.h"

#include "codegen/cpu/cpu.h"
#include "pipeline/pipeline.h"
#include "runtime/program.h"

Planner *compile_graph(Graph *graph) {
  run_pipeline(graph);
  return plan_graph(graph, backend_for(graph));
}

Planner *module_plan(ampc_module *module) {
  Graph *graph = module_entry(module);
  if (!module->runs_in_stages)
    return compile_graph(graph);
  run_pipeline(graph);
  return plan_in_stages(graph, backend_for(graph));
}

typedef struct {
  ampc_module *module;
  const Planner *planner;
  CpuLevel level;
  Text object;
} Compilation;

static void compile(void *data) {
  Compilation *c = data;
  c->planner = module_plan(c->module);
  if (c->module->options.target == TARGET_CPU)
    c->level = cpu_choose_level(&c->module->cx, c->module->options.cpu);
  c->object = plan_code(c->planner, CODE_OBJECT);
}

ampc_status ampc_module_compile(ampc_module *module, ampc_program **out_program) {
  *out_program = NULL;
  Compilation c = {.module = module};
  ampc_status status = module_try(module, compile, &c);
  if (status != AMPC_OK)
    return status;
  return program_create(&c.planner->plan, c.level, c.object.items, (size_t)c.object.count,
                        out_program);
}
