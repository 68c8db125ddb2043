// The tree of modules, which their dotted names give.
#include "analysis/explain/explain.h"

#include <string.h>

enum { MAX_DEPTH = 32 }; // The rest of a deeper name is one level.

static ModuleNote *find_or_add(Explanation *e, const char *name, size_t size, ModuleNote *parent) {
  const char *key = copy_string(e->cx, name, size);
  ModuleNote **known = (ModuleNote **)map_slot(e->cx, &e->modules_by_name, key, size + 1);
  if (!*known) {
    *known = NEW(e->cx, ModuleNote);
    **known = (ModuleNote){.id = e->modules.count, .name = key, .parent = parent};
    PUSH(e->cx, e->modules, *known);
  }
  return *known;
}

ModuleNote *module_named(Explanation *e, const char *name) {
  ModuleNote *module = find_or_add(e, "", 0, NULL);
  const char *dot = strchr(name, '.');
  for (int depth = 1; dot && depth < MAX_DEPTH; depth++, dot = strchr(dot + 1, '.'))
    module = find_or_add(e, name, (size_t)(dot - name), module);
  return find_or_add(e, name, strlen(name), module);
}

void sum_modules(const Explanation *e) {
  FOR_EACH (op, e->ops)
    for (ModuleNote *module = op->module; module; module = module->parent) {
      module->op_count++;
      module->by_dtype[op->type.dtype]++;
      module->by_cause[op->cause]++;
      module->flops += op->flops;
    }
  FOR_EACH (cast, e->casts) {
    ModuleNote *module = cast->op ? cast->op->module : e->modules.items[0];
    for (; module; module = module->parent)
      module->cast_bytes += cast_bytes(cast, cast->elements);
  }
}
