// What the public handles hold.
#ifndef AMPC_MODULE_MODULE_H
#define AMPC_MODULE_MODULE_H

#include "ampc/compiler.h"
#include "ir/graph.h"
#include "runtime/launch.h"

struct ampc_options {
  Context cx;
  Options options;
};

struct ampc_module {
  Context cx;
  Options options;
  const char *file, *source; // What was parsed. An analysis reads it again.
  size_t source_size;
  Graphs graphs;
  const Graph *forward;            // Set once its backward has taken its place.
  LIST(const char *) weight_names; // Those of the function to compile.
  LIST(ampc_tensor_info) inputs;   // Its other arguments.
  Map weights;                     // From a name to a DLTensor.
  HostFunction host;               // See ampc_analysis_set_host.
  Map weight_arguments;            // From a name to Values. Filled when the first weight is set.
  bool runs_in_stages;             // See ampc_training_use_stages.
  bool has_failed;                 // A pass may have stopped halfway.
};

// Runs `body` in the module's context. After a failure, every later call is refused.
ampc_status module_try(ampc_module *module, void (*body)(void *data), void *data);

// Those of the text, each followed by its backward if it has been split.
Graphs module_functions(ampc_module *module);

// The function to compile: @main, or the only one.
Graph *entry_function(Context *cx, Graphs graphs);
Graph *module_entry(ampc_module *module);

#endif
