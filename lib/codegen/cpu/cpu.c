#include "codegen/cpu/templates.h"

// Generates code, unless an identical kernel has been added before.
static const CpuKernel *find_code(CpuModule *module, const Kernel *k, int buffer_count,
                                  const bool *is_constant) {
  Context *cx = module->cx;
  k = prefer_contraction(k, is_constant);
  bool is_contraction = k->kind == KERNEL_CONTRACTION;
  Text key = {0};
  text_append(cx, &key, "%d %s", buffer_count, kernel_text(k));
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

static Action call_of(Context *cx, const CpuFunction *function, const Kernel *k, int buffer_count) {
  Action action = {.name = function->name,
                   .callee = function->number,
                   .parameters = {COPY_ARRAY(cx, const Expr *, &function->work, 1), 1},
                   .scratch_bytes = function->scratch_bytes,
                   .kernel = k};
  for (int i = 0; i < buffer_count; i++)
    PUSH(cx, action.buffers, function->touches[i] ? i : NO_BUFFER);
  return action;
}

static const Expr *flops_of(const Kernel *contraction) {
  const Expr *flops = expr_int(contraction->cx, 2);
  FOR_EACH (axis, contraction->axes)
    flops = expr_mul(contraction->cx, flops, axis.extent);
  return flops;
}

static Recipe add_kernel(Backend *backend, const Kernel *k, int buffer_count,
                         const bool *is_constant, const bool *is_aligned) {
  (void)is_aligned;
  Context *cx = k->cx;
  const CpuKernel *code = find_code((CpuModule *)backend, k, buffer_count, is_constant);
  Recipe recipe = {0};
  if (code->pack) {
    PUSH(cx, recipe.temporaries, tensor_type(cx, DTYPE_U8, &code->packed_bytes, 1));
    Action pack = call_of(cx, code->pack, k, ++buffer_count);
    pack.runs_once = code->packs_constants;
    PUSH(cx, recipe.actions, pack);
  }
  Action main = call_of(cx, code->main, k, buffer_count);
  main.flops = k->kind == KERNEL_CONTRACTION ? flops_of(k) : NULL;
  PUSH(cx, recipe.actions, main);
  return recipe;
}

Backend *cpu_backend_create(Context *cx, CpuLevel level, bool narrows) {
  CpuModule *module = cpu_module_create(cx, level, narrows);
  module->backend = (Backend){PLAN_ALIGNMENT, add_kernel, cpu_module_finish};
  return &module->backend;
}
