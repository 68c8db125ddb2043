// From a module to code.
#ifndef AMPC_MODULE_COMPILE_H
#define AMPC_MODULE_COMPILE_H

#include "codegen/planner.h"
#include "module/module.h"

// Runs the pipeline on a function, and generates its plan and its code.
Planner *compile_graph(Graph *graph);
Planner *module_plan(ampc_module *module); // That of the module's entry.

#endif
