#include "api/training.h"

#include "autodiff/autodiff.h"
#include "ir/access.h"
#include "module/module.h"
#include "pipeline/pipeline.h"

// Sizes and symbols have no character that JSON would escape.
static void write_sizes(Context *cx, Text *json, const char *key, Sizes sizes) {
  text_append(cx, json, ", \"%s\": [", key);
  for (int d = 0; d < sizes.count; d++)
    text_append(cx, json, "%s\"%s\"", d ? ", " : "", expr_text(cx, sizes.items[d]));
  text_append(cx, json, "]");
}

static void write_ports(Context *cx, Text *json, const char *key, const Port *ports,
                        Values values) {
  static const char *const links[LINK_COUNT] = {
      [LINK_ARGUMENT] = "argument", [LINK_RESULT] = "result", [LINK_GRADIENT] = "gradient_of"};
  text_append(cx, json, "\"%s\": [", key);
  for (int i = 0; i < values.count; i++) {
    Port port = ports[i];
    Type type = values.items[i]->type;
    text_append(cx, json, "%s{\"dtype\": \"%s\"", i ? ", " : "", dtype_name(type.dtype));
    write_sizes(cx, json, "sizes", type_sizes(type));
    write_sizes(cx, json, "strides",
                port.strides.count ? port.strides : dense_strides(cx, type, -1));
    if (port.link)
      text_append(cx, json, ", \"%s\": %d", links[port.link], port.linked);
    if (port.symbol)
      text_append(cx, json, ", \"symbol\": \"%s\"", expr_text(cx, port.symbol));
    text_append(cx, json, "}");
  }
  text_append(cx, json, "]");
}

typedef struct {
  ampc_module *module;
  Text json;
} Description;

static void describe(void *data) {
  Description *d = data;
  Context *cx = &d->module->cx;
  const Graph *forward = d->module->forward ? d->module->forward : module_entry(d->module);
  const Graph *backward = forward->backward;
  text_append(cx, &d->json, "{");
  write_ports(cx, &d->json, "results", forward->results.items, forward->body.yields);
  text_append(cx, &d->json, ", \"backward\": %s", backward ? "{" : "null}");
  if (!backward)
    return;
  write_ports(cx, &d->json, "arguments", backward->arguments.items, backward->body.arguments);
  text_append(cx, &d->json, ", ");
  write_ports(cx, &d->json, "results", backward->results.items, backward->body.yields);
  text_append(cx, &d->json, "}}");
}

ampc_status ampc_training_describe(ampc_module *module, const char **out_json) {
  Description description = {.module = module};
  ampc_status status = module_try(module, describe, &description);
  *out_json = status == AMPC_OK ? description.json.items : NULL;
  return status;
}

typedef struct {
  ampc_module *module;
  const int *arriving;
  int count;
} Selection;

static void select_backward(void *data) {
  const Selection *selection = data;
  ampc_module *module = selection->module;
  Graph *forward = module_entry(module);
  run_pipeline(forward);
  if (!forward->backward)
    fail(&module->cx, AMPC_INVALID_INPUT, forward->location,
         "the function has no backward: no result depends on an argument with amp.requires_grad");
  LIST(int64_t) arriving = {0};
  for (int i = 0; i < selection->count; i++)
    PUSH(&module->cx, arriving, selection->arriving[i]);
  specialize_backward(forward->backward, (Ints){arriving.items, arriving.count});
  module->forward = forward;
  module->graphs.items[0] = forward->backward;
  module->graphs.count = 1;
}

ampc_status ampc_training_select_backward(ampc_module *module, const int *arriving, int count) {
  return module_try(module, select_backward, &(Selection){module, arriving, count});
}

void ampc_training_use_stages(ampc_module *module) { module->runs_in_stages = true; }
