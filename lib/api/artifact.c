// Giving a module its weights and writing it as an artifact.
#include "artifact/artifact.h"

#include "api/training.h"
#include "module/module.h"
#include "passes/patterns.h"
#include "pipeline/pipeline.h"
#include "runtime/error.h"

#include <string.h>

const char *ampc_module_weight_name(const ampc_module *module, size_t index) {
  return module && index < (size_t)module->weight_names.count ? module->weight_names.items[index]
                                                              : NULL;
}

typedef struct {
  ampc_module *module;
  const char *text; // A weight's name, or a path.
  const DLTensor *value;
} Request;

// The arguments that take the weight, or NULL.
static const Values *find_weight(ampc_module *module, const char *name) {
  const Graph *graph = module_entry(module);
  Map *by_name = &module->weight_arguments;
  for (int i = by_name->count ? graph->arguments.count : 0; i < graph->arguments.count; i++) {
    const char *param = graph->arguments.items[i].param;
    if (!param)
      continue;
    void **slot = map_slot(&module->cx, by_name, param, strlen(param));
    Values *arguments = *slot = *slot ? *slot : NEW(&module->cx, Values);
    PUSH(&module->cx, *arguments, graph->body.arguments.items[i]);
  }
  return map_find(by_name, name, strlen(name));
}

static void set_weight(void *data) {
  const Request *request = data;
  Context *cx = &request->module->cx;
  const Graph *graph = module_entry(request->module);
  const Values *arguments = find_weight(request->module, request->text);
  if (!arguments)
    fail(cx, AMPC_INVALID_INPUT, NOWHERE, "the IR has no weight '%s'", request->text);
  FOR_EACH (argument, *arguments)
    check_weight(graph, request->text, argument->type, request->value);
  DLTensor *kept = COPY_ARRAY(cx, DLTensor, request->value, 1);
  kept->shape = COPY_ARRAY(cx, int64_t, kept->shape, kept->ndim);
  if (kept->strides)
    kept->strides = COPY_ARRAY(cx, int64_t, kept->strides, kept->ndim);
  *map_slot(cx, &request->module->weights, request->text, strlen(request->text)) = kept;
}

ampc_status ampc_module_set_weight(ampc_module *module, const char *name, const DLTensor *value) {
  if (!name || !value)
    return set_error(AMPC_INVALID_INPUT, "error: ampc_module_set_weight was given NULL");
  return module_try(module, set_weight, &(Request){module, name, value});
}

static void ignore_gradients(void *module) {
  Graph *graph = module_entry(module);
  for (int i = 0; !graph->options->train && i < graph->arguments.count; i++)
    graph->arguments.items[i].requires_grad = false;
}

ampc_status ampc_training_ignore_gradients(ampc_module *module) {
  return module_try(module, ignore_gradients, module);
}

static void write_artifact(void *data) {
  const Request *request = data;
  ampc_module *module = request->module;
  Graph *graph = module_entry(module);
  check_standalone(graph, &module->weights);
  require_patterns_match(graph);
  ignore_gradients(module);
  graph_own_options(graph)->freeze = true;
  run_pipeline(graph);
  Pieces pieces = build_artifact(graph, &module->weights);
  int error = replace_file(request->text, pieces.items, pieces.count);
  if (error) {
    char reason[128] = "";
    strerror_r(error, reason, sizeof reason);
    fail_unless_ok(&module->cx, set_error(AMPC_IO_FAILED, "%s: error: cannot write it: %s",
                                          request->text, reason));
  }
}

ampc_status ampc_module_write_artifact(ampc_module *module, const char *path) {
  if (!path)
    return set_error(AMPC_INVALID_INPUT, "error: the path is NULL");
  return module_try(module, write_artifact, &(Request){module, path, NULL});
}
