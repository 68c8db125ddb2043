// The formats that a module can be rendered in.
#include "mlir/export.h"
#include "module/compile.h"
#include "pipeline/pipeline.h"
#include "runtime/error.h"

#include <string.h>

typedef struct {
  const char *name, *summary;
  const char *(*render)(ampc_module *module);
} Format;

static const char *render_mlir(ampc_module *module) {
  return export_mlir(&module->cx, module_functions(module), false);
}

static const char *render_mlir_locations(ampc_module *module) {
  return export_mlir(&module->cx, module_functions(module), true);
}

static const char *render_steps(ampc_module *module, bool shows_kernels) {
  Graph *graph = module_entry(module);
  run_pipeline(graph);
  Graph *backward = graph->backward;
  if (!backward)
    return plan_text(plan_graph(graph, backend_for(graph)), shows_kernels);
  const char *forward = plan_text(plan_in_stages(graph, backend_for(graph)), shows_kernels);
  run_pipeline(backward);
  return format_string(&module->cx, "%s\n@%s\n%s", forward, backward->name,
                       plan_text(plan_in_stages(backward, backend_for(backward)), shows_kernels));
}

static const char *render_kernels(ampc_module *module) { return render_steps(module, true); }
static const char *render_plan(ampc_module *module) { return render_steps(module, false); }

static const char *render_code(ampc_module *module, Target target, CodeFormat format) {
  static const char *const targets[] = {[TARGET_CPU] = "cpu", [TARGET_CUDA] = "cuda"};
  static const char *const names[][CODE_ASSEMBLY + 1] = {
      [TARGET_CPU] = {[CODE_SOURCE] = "llvm", [CODE_ASSEMBLY] = "asm"},
      [TARGET_CUDA] = {[CODE_SOURCE] = "cuda", [CODE_ASSEMBLY] = "ptx"}};
  Target chosen = module->options.target;
  if (chosen != target)
    fail(&module->cx, AMPC_INVALID_INPUT, NOWHERE,
         "the format '%s' is for the %s target; the %s target has '%s'", names[target][format],
         targets[target], targets[chosen], names[chosen][format]);
  return plan_code(module_plan(module), format).items;
}

static const char *render_llvm(ampc_module *module) {
  return render_code(module, TARGET_CPU, CODE_SOURCE);
}

static const char *render_asm(ampc_module *module) {
  return render_code(module, TARGET_CPU, CODE_ASSEMBLY);
}

static const char *render_cuda(ampc_module *module) {
  return render_code(module, TARGET_CUDA, CODE_SOURCE);
}

static const char *render_ptx(ampc_module *module) {
  return render_code(module, TARGET_CUDA, CODE_ASSEMBLY);
}

static const Format formats[] = {
    {"mlir", "The IR as it stands", render_mlir},
    {"mlir-locations", "The same, with each op's line, module, scope and reason",
     render_mlir_locations},
    {"kernels", "After the whole pipeline: each step with its kernel IR", render_kernels},
    {"plan", "After the whole pipeline: each step with the places of its buffers", render_plan},
    {"llvm", "After the whole pipeline: the LLVM IR", render_llvm},
    {"asm", "After the whole pipeline: the assembly", render_asm},
    {"cuda", "For the cuda target: the CUDA C", render_cuda},
    {"ptx", "For the cuda target: the PTX for the oldest arch", render_ptx},
};

const char *ampc_format_name(size_t index) {
  return index < (size_t)COUNT_OF(formats) ? formats[index].name : NULL;
}

const char *ampc_format_summary(size_t index) {
  return index < (size_t)COUNT_OF(formats) ? formats[index].summary : NULL;
}

typedef struct {
  ampc_module *module;
  const Format *format;
  const char **out_text;
} Rendering;

static void render(void *data) {
  const Rendering *r = data;
  *r->out_text = r->format->render(r->module);
}

ampc_status ampc_module_emit(ampc_module *module, const char *format, const char **out_text) {
  *out_text = NULL;
  for (int i = 0; format && i < COUNT_OF(formats); i++)
    if (strcmp(format, formats[i].name) == 0)
      return module_try(module, render, &(Rendering){module, &formats[i], out_text});
  return set_error(AMPC_INVALID_INPUT, "error: there is no format '%s'", format ? format : "");
}
