#include "codegen/cpu/templates.h"

#include <string.h>

// Generates code, unless an identical kernel has been added before.
static const CpuKernel *find_code(CpuModule *module, const Kernel *k, int buffer_count,
                                  const bool *is_constant) {
  Context *cx = module->cx;
  k = prefer_contraction(k, is_constant);
  bool is_contraction = k->kind == KERNEL_CONTRACTION;
  Text key = {0};
  text_append(cx, &key, "%d %d %s", buffer_count, k->keeps_right, kernel_text(k));
  if (is_contraction)
    text_append_bytes(cx, &key, is_constant, (size_t)buffer_count * sizeof *is_constant);
  CpuKernel *kernel = map_find(&module->kernels, key.items, (size_t)key.count);
  if (!kernel) {
    kernel = NEW(cx, CpuKernel);
    *kernel = is_contraction ? emit_contraction(module, k, buffer_count, is_constant)
                             : emit_rows(module, k, buffer_count);
    *map_slot(cx, &module->kernels, key.items, (size_t)key.count) = kernel;
  }
  return kernel;
}

static Action call_of(CpuModule *module, CpuFunction *function, const Kernel *k, int buffer_count) {
  Context *cx = module->cx;
  if (function->number < 0)
    function->number = module->called_count++;
  Action action = {.name = function->name,
                   .callee = function->number,
                   .parameters = {COPY_ARRAY(cx, const Expr *, &function->work, 1), 1},
                   .scratch_bytes = function->scratch_bytes,
                   .kernel = k};
  for (int i = 0; i < buffer_count; i++)
    PUSH(cx, action.buffers, function->touches[i] ? i : NO_BUFFER);
  return action;
}

static Recipe add_kernel(Backend *backend, const Kernel *k, int buffer_count,
                         const bool *is_constant, const bool *is_aligned) {
  (void)is_aligned;
  Context *cx = k->cx;
  CpuModule *module = (CpuModule *)backend;
  const CpuKernel *code = find_code(module, k, buffer_count, is_constant);
  Recipe recipe = {0};
  if (code->pack) {
    PUSH(cx, recipe.temporaries, tensor_type(cx, DTYPE_U8, &code->packed_bytes, 1));
    Action pack = call_of(module, code->pack, k, ++buffer_count);
    pack.runs_once = code->packs_constants;
    PUSH(cx, recipe.actions, pack);
  }
  Action main = call_of(module, code->main, k, buffer_count);
  main.flops = kernel_dot(k) ? kernel_flops(k) : NULL;
  PUSH(cx, recipe.actions, main);
  return recipe;
}

static Action add_chain(Backend *backend, const Chain *chain) {
  Context *cx = chain->cx;
  CpuModule *module = (CpuModule *)backend;
  const char *key = chain_text(chain);
  CpuFunction *function = map_find(&module->chains, key, strlen(key));
  if (!function) {
    const CpuKernel **code = NEW_ARRAY(cx, const CpuKernel *, chain->links.count);
    for (int i = 0; i < chain->links.count; i++) {
      ChainLink link = chain->links.items[i];
      code[i] =
          find_code(module, link.k, link.buffers.count, NEW_ARRAY(cx, bool, link.buffers.count));
    }
    function = emit_chain(module, chain, code);
    *map_slot(cx, &module->chains, key, strlen(key)) = function;
  }
  Action action = call_of(module, function, NULL, 0);
  action.chain = chain;
  action.flops = chain->flops;
  return action;
}

Backend *cpu_backend_create(Context *cx, CpuLevel level, bool narrows) {
  CpuModule *module = cpu_module_create(cx, level, narrows);
  module->backend = (Backend){PLAN_ALIGNMENT, add_kernel, cpu_module_finish, add_chain};
  return &module->backend;
}
