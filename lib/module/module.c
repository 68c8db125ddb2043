// Parsing a module and running passes on it.
#include "module/module.h"

#include "mlir/import.h"
#include "module/entry.h"
#include "passes/patterns.h"
#include "pipeline/pipeline.h"
#include "runtime/error.h"
#include "training/training.h"

#include <stdlib.h>
#include <string.h>

ampc_status module_try(ampc_module *module, void (*body)(void *data), void *data) {
  if (!module)
    return set_error(AMPC_INVALID_INPUT, "error: the module is NULL");
  if (module->has_failed)
    return set_error(AMPC_INVALID_INPUT, "error: an earlier call failed on this module; free it");
  ampc_status status = enter_compiler(&module->cx, body, data);
  module->has_failed = status != AMPC_OK;
  return status;
}

static Graph *find_entry(Graphs graphs) {
  FOR_EACH (graph, graphs)
    if (graphs.count == 1 || strcmp(graph->name, "main") == 0)
      return graph;
  return NULL;
}

Graphs module_functions(ampc_module *module) {
  Graphs graphs = {0};
  FOR_EACH (graph, module->graphs) {
    PUSH(&module->cx, graphs, graph);
    if (graph->backward)
      PUSH(&module->cx, graphs, graph->backward);
  }
  return graphs;
}

Graph *entry_function(Context *cx, Graphs graphs) {
  Graph *entry = find_entry(graphs);
  if (entry)
    return entry;
  fail(cx, AMPC_INVALID_INPUT, graphs.items[0]->location,
       "there are %d functions; name the one to compile @main", graphs.count);
}

Graph *module_entry(ampc_module *module) { return entry_function(&module->cx, module->graphs); }

typedef struct {
  ampc_module *module;
  const char *file, *text;
  size_t size;
  const ampc_options *options;
} Source;

static void add_input(ampc_module *module, const Port *port, Type type) {
  Context *cx = &module->cx;
  int64_t *shape = NEW_ARRAY(cx, int64_t, type.rank);
  const char **dim_names = NEW_ARRAY(cx, const char *, type.rank);
  for (int d = 0; d < type.rank; d++) {
    shape[d] = expr_is_constant(type.sizes[d]) ? expr_constant_term(type.sizes[d]) : -1;
    dim_names[d] = expr_text(cx, type.sizes[d]);
  }
  const char *name = port->name ? port->name : format_string(cx, "input%d", module->inputs.count);
  PUSH(cx, module->inputs,
       (ampc_tensor_info){name, dtype_to_dlpack(type.dtype), type.rank, shape, dim_names,
                          .is_written = port->is_written});
}

static void parse(void *data) {
  const Source *source = data;
  ampc_module *module = source->module;
  module->options =
      source->options ? options_copy(&module->cx, &source->options->options) : DEFAULT_OPTIONS;
  module->graphs =
      import_mlir(&module->cx, &module->options, source->file, source->text, source->size);
  module->file = format_string(&module->cx, "%s", source->file);
  module->source = copy_string(&module->cx, source->text, source->size);
  module->source_size = source->size;
  Graph *entry = find_entry(module->graphs);
  require_policy_file_matches(&module->cx, &module->options, module->graphs);
  bool trains = entry && module->options.train;
  if (trains)
    entry->source_hash = hash_source(source->text, source->size);
  for (int i = 0; entry && i < entry->arguments.count; i++) {
    const Port *port = &entry->arguments.items[i];
    if (!port->param)
      add_input(module, port, entry->body.arguments.items[i]->type);
    else if (!(trains && is_seed_argument(entry, i)))
      PUSH(&module->cx, module->weight_names, port->param);
  }
}

ampc_status ampc_module_parse(const char *file, const char *text, size_t size,
                              const ampc_options *options, ampc_module **out_module) {
  *out_module = NULL;
  if (!file || !text)
    return set_error(AMPC_INVALID_INPUT, "error: ampc_module_parse was given NULL");
  ampc_module *module = calloc(1, sizeof *module);
  if (!module)
    return set_error(AMPC_OUT_OF_MEMORY, "error: out of memory");
  ampc_status status = module_try(module, parse, &(Source){module, file, text, size, options});
  if (status == AMPC_OK)
    *out_module = module;
  else
    ampc_module_free(module);
  return status;
}

void ampc_module_free(ampc_module *module) {
  if (module)
    context_clear(&module->cx);
  free(module);
}

const char *ampc_pass_name(size_t index) { return pass_at(index) ? pass_at(index)->name : NULL; }

const char *ampc_pass_summary(size_t index) {
  return pass_at(index) ? pass_at(index)->summary : NULL;
}

typedef struct {
  ampc_module *module;
  const Pass *pass;
} PassRun;

static void run_on_every_function(void *data) {
  const PassRun *run = data;
  Graphs graphs = module_functions(run->module);
  FOR_EACH (graph, graphs)
    run_pass(graph, run->pass);
}

ampc_status ampc_module_run_pass(ampc_module *module, const char *name) {
  const Pass *pass = name ? find_pass(name) : NULL;
  if (!pass)
    return set_error(AMPC_INVALID_INPUT, "error: there is no pass '%s'", name ? name : "");
  return module_try(module, run_on_every_function, &(PassRun){module, pass});
}
