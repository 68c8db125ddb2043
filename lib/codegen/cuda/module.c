#include "codegen/cache.h"
#include "codegen/cuda/contraction.h"
#include "codegen/cuda/cuda.h"
#include "codegen/cuda/nvrtc.h"
#include "codegen/cuda/templates.h"

#include <string.h>

enum { FIRST_BF16_ARCH = 80 };

static const char prelude[] = {
#include "cuda_prelude.inc"
    0};

const CudaFunction *module_add_kernel(CudaModule *m, const char *kind, int threads,
                                      const char *text) {
  Context *cx = m->cx;
  const char *key = format_string(cx, "%d%s", threads, text);
  int number = (int)m->functions.count;
  CudaFunction **known = (CudaFunction **)map_slot(cx, &m->functions, key, strlen(key));
  if (!*known) {
    *known = NEW(cx, CudaFunction);
    **known = (CudaFunction){format_string(cx, "%s_%d", kind, number), number, threads};
    // Left to aim for full occupancy, ptxas saves registers by waiting for each load in turn.
    text_append(cx, &m->source, "\nextern \"C\" __global__ void __launch_bounds__(%d, 1) %s%s",
                threads, (*known)->name, text);
  }
  return *known;
}

// ---- Recipes ----

static void require_dtypes(const CudaModule *m, const Kernel *k) {
  int arch = m->options->archs.items[0];
  FOR_EACH (s, k->scalars)
    if (s->dtype == DTYPE_BF16 && arch < FIRST_BF16_ARCH)
      fail(m->cx, AMPC_UNSUPPORTED, m->cx->where,
           "bf16 needs a GPU of sm_%d or later, and the code is for sm_%d; use dtype f16",
           FIRST_BF16_ARCH, arch);
}

static void add_launches(Backend *backend, Recipe *recipe, const Kernel *k, int buffer_count) {
  CudaModule *m = (CudaModule *)backend;
  RecipeBuilder builder = {m->cx, m, buffer_count, recipe, k->kind == KERNEL_CONTRACTION};
  append_task(&builder, task_of_kernel(k));
}

static Recipe add_kernel(Backend *backend, const Kernel *k, int buffer_count,
                         const bool *is_constant, const bool *is_aligned) {
  CudaModule *m = (CudaModule *)backend;
  require_dtypes(m, k);
  m->is_aligned = is_aligned;
  if (k->kind == KERNEL_CONTRACTION)
    return contraction_recipe(backend, k, buffer_count, is_constant, add_launches);
  Recipe recipe = {0};
  add_launches(backend, &recipe, k, buffer_count);
  return recipe;
}

// ---- Code ----

static void add_image(Context *cx, Text *object, ImageHeader header, Text image) {
  static const char padding[sizeof header];
  header.bytes = (uint64_t)image.count;
  text_append_bytes(cx, object, &header, sizeof header);
  text_append_bytes(cx, object, image.items, header.bytes);
  text_append_bytes(cx, object, padding,
                    (sizeof header - header.bytes % sizeof header) % sizeof header);
}

static Text whole_source(const CudaModule *m) {
  Text source = {0};
  text_append(m->cx, &source, "%s%s", prelude, m->source.count ? m->source.items : "");
  return source;
}

// A cubin for each architecture, and the PTX of the oldest, which every later GPU can run.
static Text compile_images(void *module) {
  const CudaModule *m = module;
  const char *source = whole_source(m).items;
  Text object = {0};
  for (int i = 0; i < m->options->archs.count; i++) {
    int arch = m->options->archs.items[i];
    CompiledCuda code = compile_cuda(m->cx, source, arch, true);
    ImageHeader header = {.arch = (uint16_t)arch, .cuda_version = (uint32_t)code.cuda_version};
    add_image(m->cx, &object, header, code.cubin);
    header.is_ptx = true;
    if (i == 0)
      add_image(m->cx, &object, header, code.ptx);
  }
  return object;
}

static Text find_images(CudaModule *m) {
  if (!m->functions.count)
    return (Text){0};
  const char *settings = nvrtc_build_id(m->cx);
  for (int i = 0; settings && i < m->options->archs.count; i++)
    settings = format_string(m->cx, "%s sm_%d", settings, m->options->archs.items[i]);
  return cached_code(m->cx, (CodeRequest){m->source, settings, compile_images, m});
}

static Text finish(Backend *backend, CodeFormat format) {
  CudaModule *m = (CudaModule *)backend;
  if (format == CODE_OBJECT)
    return find_images(m);
  Text source = whole_source(m);
  if (format == CODE_SOURCE)
    return source;
  return compile_cuda(m->cx, source.items, m->options->archs.items[0], false).ptx;
}

Backend *cuda_backend_create(Context *cx, const Options *options) {
  CudaModule *m = NEW(cx, CudaModule);
  ENSURE(cx, options->archs.count);
  *m = (CudaModule){{CUDA_ALIGNMENT, add_kernel, finish, NULL}, .cx = cx, .options = options};
  return &m->backend;
}
