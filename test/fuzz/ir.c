// The IR. What import accepts must print as text that it accepts, and must break no pass.
#include "fuzz.h"

#include "mlir/export.h"
#include "mlir/import.h"
#include "pipeline/pipeline.h"

#include <string.h>

typedef struct {
  Context cx;
  Options options;
  const char *text;
  size_t size;
  Graphs graphs;
} Module;

static void import(void *data) {
  Module *m = data;
  m->options = options_copy(&m->cx, &m->options);
  m->graphs = import_mlir(&m->cx, &m->options, "fuzz.mlir", m->text, m->size);
}

static bool succeeds(Module *m, void (*step)(void *module)) {
  ampc_status status = context_try(&m->cx, step, m);
  PROMISE(status != AMPC_INTERNAL);
  return status == AMPC_OK;
}

static void print_and_import(void *data) {
  Module *m = data;
  m->text = export_mlir(&m->cx, m->graphs, true);
  m->size = strlen(m->text);
  import(m);
}

static bool read_ir(const char *text, size_t size) {
  Module m = {.options = DEFAULT_OPTIONS, .text = text, .size = size};
  bool is_accepted = succeeds(&m, import);
  // The printed text is longer, so it alone may pass a limit.
  PROMISE(!is_accepted || succeeds(&m, print_and_import) || m.cx.status == AMPC_UNSUPPORTED);
  context_clear(&m.cx);
  return is_accepted;
}

static void run_passes(void *data) {
  const Module *m = data;
  FOR_EACH (graph, m->graphs) {
    run_pipeline(graph);
    if (graph->backward)
      run_pipeline(graph->backward);
  }
}

// The length chooses the options, so that a finding is plain IR.
static bool read_for_passes(const char *text, size_t size) {
  Module m = {.options = DEFAULT_OPTIONS, .text = text, .size = size};
  m.options.target = size & 1 ? TARGET_CUDA : TARGET_CPU;
  m.options.policy = size & 1 ? POLICY_CUDA : POLICY_CPU;
  m.options.dtype = size & 2 ? DTYPE_BF16 : DTYPE_NONE;
  m.options.freeze = size & 4;
  bool is_accepted = succeeds(&m, import) && succeeds(&m, run_passes);
  context_clear(&m.cx);
  return is_accepted;
}

// ---- Seeds: each function of the lit tests, after the aliases above it ----

static bool starts_with(const char *text, const char *prefix) {
  return strncmp(text, prefix, strlen(prefix)) == 0;
}

typedef struct {
  Context cx;
  SeedSink sink;
  const char *file;
} Cutter;

static void cut_functions(void *data) {
  Cutter *c = data;
  Text seed = {0};
  int alias_bytes = 0;
  for (const char *line = c->file, *end; (end = strchr(line, '\n')); line = end + 1) {
    bool is_inside = seed.count > alias_bytes, is_alias = !is_inside && strspn(line, "!#");
    if (starts_with(line, "// -----"))
      seed.count = alias_bytes = 0;
    if (starts_with(line + strspn(line, " "), "//") ||
        !(is_inside || is_alias || starts_with(line, "func.func")))
      continue;
    text_append_bytes(&c->cx, &seed, line, (size_t)(end + 1 - line));
    if (is_alias) {
      alias_bytes = seed.count;
    } else if (*line == '}' || (!is_inside && end[-1] == '}')) {
      c->sink.take(seed.items, (size_t)seed.count, c->sink.data);
      seed.count = alias_bytes;
    }
  }
}

static void take_file(const void *text, size_t size, void *sink) {
  (void)size;
  Cutter cutter = {.sink = *(SeedSink *)sink, .file = text};
  PROMISE(context_try(&cutter.cx, cut_functions, &cutter) == AMPC_OK);
  context_clear(&cutter.cx);
}

static void make_seeds(SeedSink sink) {
  seed_from_files((SeedSink){take_file, &sink}, "lit/*/*.mlir");
}

const FuzzTarget fuzz_ir = {"ir", read_ir, make_seeds, edit_ir, false};
const FuzzTarget fuzz_passes = {"passes", read_for_passes, make_seeds, edit_ir, true};
