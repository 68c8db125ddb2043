#include "codegen/cuda/nvrtc.h"

#include "codegen/cache.h"
#include "runtime/cuda/discovery.h"

#include <dlfcn.h>
#include <nvrtc.h>
#include <stdlib.h>
#include <string.h>

#define NVRTC_FUNCTIONS(X)                                                                         \
  X(nvrtcVersion)                                                                                  \
  X(nvrtcGetErrorString)                                                                           \
  X(nvrtcGetNumSupportedArchs)                                                                     \
  X(nvrtcGetSupportedArchs)                                                                        \
  X(nvrtcCreateProgram)                                                                            \
  X(nvrtcDestroyProgram)                                                                           \
  X(nvrtcCompileProgram)                                                                           \
  X(nvrtcGetProgramLogSize)                                                                        \
  X(nvrtcGetProgramLog)                                                                            \
  X(nvrtcGetPTXSize)                                                                               \
  X(nvrtcGetPTX)                                                                                   \
  X(nvrtcGetCUBINSize)                                                                             \
  X(nvrtcGetCUBIN)

typedef struct {
#define X(name) __typeof__(name) *name;
  NVRTC_FUNCTIONS(X)
#undef X
  int major, minor;
} Nvrtc;

static const char path_variable[] = "AMPC_NVRTC_LIBRARY";

// ---- Loading ----

// ISO C has no cast from `void *` to a function.
static void find_function(Context *cx, void *library, const char *name, void *out_function) {
  void *address = dlsym(library, name);
  if (!address)
    fail(cx, AMPC_UNSUPPORTED, NOWHERE, "cannot use NVRTC: the library has no %s", name);
  memcpy(out_function, (const void *)&address, sizeof address);
}

// The library stays loaded, so after the first time this only looks it up.
static Nvrtc load_nvrtc(Context *cx) {
  const char *path = getenv(path_variable); // NOLINT(concurrency-mt-unsafe)
  void *library = open_nvrtc(path);
  if (!library)
    fail(cx, AMPC_UNSUPPORTED, NOWHERE,
         "cannot load NVRTC, which compiles for the cuda target (%s); install it, or put its path "
         "in %s",
         dlerror(), path_variable);
  Nvrtc nvrtc = {0};
#define X(name) find_function(cx, library, #name, (void *)&nvrtc.name);
  NVRTC_FUNCTIONS(X)
#undef X
  ENSURE(cx, nvrtc.nvrtcVersion(&nvrtc.major, &nvrtc.minor) == NVRTC_SUCCESS);
  return nvrtc;
}

// Its version would not do, as that leaves out the patch level.
const char *nvrtc_build_id(Context *cx) {
  Nvrtc nvrtc = load_nvrtc(cx);
  const void *address;
  memcpy((void *)&address, (const void *)&nvrtc.nvrtcVersion, sizeof address);
  return build_id(cx, address);
}

// ---- Compiling ----

typedef struct {
  Context *cx;
  Nvrtc nvrtc;
  nvrtcProgram program;
} Compiler;

static void destroy_program(void *resource) {
  Compiler *c = resource;
  if (c->program)
    (void)c->nvrtc.nvrtcDestroyProgram(&c->program);
  c->program = NULL;
}

static void check(const Compiler *c, nvrtcResult result, const char *details) {
  if (result != NVRTC_SUCCESS)
    fail(c->cx, result == NVRTC_ERROR_OUT_OF_MEMORY ? AMPC_OUT_OF_MEMORY : AMPC_INTERNAL, NOWHERE,
         "NVRTC failed with %s%s%s", c->nvrtc.nvrtcGetErrorString(result), *details ? ": " : "",
         details);
}

static Text read_output(const Compiler *c, __typeof__(nvrtcGetPTXSize) *get_size,
                        __typeof__(nvrtcGetPTX) *get) {
  size_t size = 0;
  check(c, get_size(c->program, &size), "");
  ENSURE(c->cx, size < INT32_MAX);
  Text text = {NEW_ARRAY(c->cx, char, size + 1), (int)size, (int)size};
  check(c, get(c->program, text.items), "");
  return text;
}

static void require_arch(const Compiler *c, int arch) {
  int count = 0;
  check(c, c->nvrtc.nvrtcGetNumSupportedArchs(&count), "");
  int *archs = NEW_ARRAY(c->cx, int, count);
  check(c, c->nvrtc.nvrtcGetSupportedArchs(archs), "");
  for (int i = 0; i < count; i++)
    if (archs[i] == arch)
      return;
  fail(c->cx, AMPC_UNSUPPORTED, NOWHERE,
       "NVRTC %d.%d cannot compile for sm_%d; install a later one", c->nvrtc.major, c->nvrtc.minor,
       arch);
}

CompiledCuda compile_cuda(Context *cx, const char *source, int arch, bool makes_cubin) {
  Compiler *c = NEW(cx, Compiler);
  *c = (Compiler){cx, load_nvrtc(cx), NULL};
  const Nvrtc *nvrtc = &c->nvrtc;
  require_arch(c, arch);
  context_defer(cx, destroy_program, c);
  check(c, nvrtc->nvrtcCreateProgram(&c->program, source, "kernels.cu", 0, NULL, NULL), "");

  CompiledCuda code = {.cuda_version = 1000 * nvrtc->major + 10 * nvrtc->minor};
  const char *options[6] = {format_string(cx, "-arch=%s_%d", makes_cubin ? "sm" : "compute", arch),
                            "-std=c++17", "-fmad=false", "-w"};
  int count = 4;
  if (code.cuda_version >= 12040)
    options[count++] = "-minimal"; // It leaves out declarations that nothing here uses.
  if (code.cuda_version >= 13000)
    options[count++] = "-no-cache"; // The cache would start the driver.
  nvrtcResult result = nvrtc->nvrtcCompileProgram(c->program, count, options);
  check(c, result, read_output(c, nvrtc->nvrtcGetProgramLogSize, nvrtc->nvrtcGetProgramLog).items);
  code.ptx = read_output(c, nvrtc->nvrtcGetPTXSize, nvrtc->nvrtcGetPTX);
  if (makes_cubin)
    code.cubin = read_output(c, nvrtc->nvrtcGetCUBINSize, nvrtc->nvrtcGetCUBIN);
  destroy_program(c);
  return code;
}
