// What the functions of include/ampc/analysis.h share.
#ifndef AMPC_MODULE_ANALYSIS_H
#define AMPC_MODULE_ANALYSIS_H

#include "ampc/analysis.h"
#include "module/module.h"
#include "report/report.h"

// Runs `analysis` in a context of its own, `report->cx`, which is freed once the report is made.
typedef void Analysis(Report *report, const ampc_module *module, void *data);
ampc_status run_analysis(const ampc_module *module, const char *name, Analysis *analysis,
                         void *data, ampc_report **out_report);

// Copies a caller's ampc_NAME_options over the defaults in `options`, unless `given` is NULL. Both
// start with their size.
void read_analysis_options(Context *cx, const char *name, const void *given, void *options);

// A new copy of the function to compile, as it was parsed. `options` must live as long as `cx`.
Graph *module_reread(Context *cx, const ampc_module *module, const Options *options);

// Not public. Lets analyses run the module's externs, each up to twice in a run and with any
// floating types. What the host gives must last until the run ends.
AMPC_API void ampc_analysis_set_host(ampc_module *module, HostFunction host);

#endif
