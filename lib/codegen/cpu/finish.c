// From LLVM IR to text or machine code. LLVM's code generator takes most of a compilation's time,
// so a module is cut into parts that threads compile at once, each from the module's bitcode.
#include "codegen/cache.h"
#include "codegen/cpu/join.h"
#include "codegen/cpu/module.h"
#include "ir/stop.h"

#include <llvm-c/Analysis.h>
#include <llvm-c/BitReader.h>
#include <llvm-c/BitWriter.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

// The cut depends on the module alone, so the object is the same for any number of threads.
enum { MAX_PARTS = 16, MIN_PART_INSTRUCTIONS = 600, STACK_BYTES = 8 << 20 };

// The code arrives vectorised and tiled, so it needs only cleaning up. Instcombine takes addresses
// apart where they are used, so their invariant parts must be hoisted again after it.
static const char passes[] =
    "function(mem2reg,early-cse,simplifycfg,reassociate,loop-mssa(licm),"
    "instcombine<no-verify-fixpoint>,loop-mssa(licm),early-cse,simplifycfg)";

// ---- One module. This runs on any thread, and so leaves the context alone. ----

typedef struct {
  LLVMMemoryBufferRef code;
  char *error;
} Output;

static void dispose_output(void *data) {
  const Output *output = data;
  LLVMDisposeMemoryBuffer(output->code);
  LLVMDisposeMessage(output->error);
}

static Output render(LLVMModuleRef module, LLVMTargetMachineRef machine, CodeFormat format) {
  Output output = {0};
  LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
  LLVMErrorRef error = LLVMRunPasses(module, passes, machine, options);
  LLVMDisposePassBuilderOptions(options);
  if (error) {
    char *message = LLVMGetErrorMessage(error);
    output.error = LLVMCreateMessage(message);
    LLVMDisposeErrorMessage(message);
  } else if (format == CODE_SOURCE) {
    char *text = LLVMPrintModuleToString(module);
    output.code = LLVMCreateMemoryBufferWithMemoryRangeCopy(text, strlen(text), "");
    LLVMDisposeMessage(text);
  } else {
    LLVMTargetMachineEmitToMemoryBuffer(machine, module,
                                        format == CODE_OBJECT ? LLVMObjectFile : LLVMAssemblyFile,
                                        &output.error, &output.code);
  }
  return output;
}

// ---- Parts ----

typedef struct {
  CpuModule *module;
  Text bitcode;
  int *owners; // The part of each function that has a body, in the module's order.
  int count;
  atomic_int next;
  const atomic_bool *stop_request; // That of the thread that waits for them.
  Output *outputs;
} Parts;

static int count_instructions(LLVMValueRef function) {
  int count = 0;
  for (LLVMBasicBlockRef b = LLVMGetFirstBasicBlock(function); b; b = LLVMGetNextBasicBlock(b))
    for (LLVMValueRef i = LLVMGetFirstInstruction(b); i; i = LLVMGetNextInstruction(i))
      count++;
  return count;
}

// Gives each function to the lightest part. A power of two of them divides well among threads.
static void cut(Parts *parts) {
  Context *cx = parts->module->cx;
  LIST(int) sizes = {0};
  int64_t total = 0, loads[MAX_PARTS] = {0};
  for (LLVMValueRef f = LLVMGetFirstFunction(parts->module->module); f; f = LLVMGetNextFunction(f))
    if (!LLVMIsDeclaration(f)) {
      PUSH(cx, sizes, count_instructions(f));
      total += sizes.items[sizes.count - 1];
    }
  parts->count = 1;
  while (parts->count < MAX_PARTS && 2 * parts->count <= sizes.count &&
         total / 2 / parts->count >= MIN_PART_INSTRUCTIONS)
    parts->count *= 2;
  parts->owners = NEW_ARRAY(cx, int, sizes.count);
  for (int i = 0; i < sizes.count; i++) {
    int *lightest = &parts->owners[i];
    for (int part = 1; part < parts->count; part++)
      *lightest = loads[part] < loads[*lightest] ? part : *lightest;
    loads[*lightest] += sizes.items[i];
  }
}

// The C API cannot drop a body, so a new declaration takes the function's place.
static void keep_only_declaration(LLVMModuleRef module, LLVMValueRef function) {
  if (LLVMGetFirstUse(function)) {
    LLVMValueRef declaration = LLVMAddFunction(module, "", LLVMGlobalGetValueType(function));
    add_function_attributes(declaration);
    LLVMReplaceAllUsesWith(function, declaration);
    size_t length;
    const char *old_name = LLVMGetValueName2(function, &length);
    char name[length + 1]; // Not on the heap, as this thread could not report a failure.
    memcpy(name, old_name, length);
    LLVMSetValueName2(function, "", 0);
    LLVMSetValueName2(declaration, name, length);
  }
  LLVMDeleteFunction(function);
}

// A module that is read lazily gets a function's body when a pass manager runs on it.
static void read_part(LLVMModuleRef module, const int *owners, int part) {
  LLVMPassManagerRef reader = LLVMCreateFunctionPassManagerForModule(module);
  for (LLVMValueRef f = LLVMGetFirstFunction(module); f; f = LLVMGetNextFunction(f))
    if (!LLVMIsDeclaration(f) && *owners++ == part) {
      LLVMRunFunctionPassManager(reader, f);
      LLVMSetLinkage(f, LLVMExternalLinkage); // Other parts may call it.
    }
  LLVMDisposePassManager(reader);
  for (LLVMValueRef f = LLVMGetFirstFunction(module), next; f; f = next) {
    next = LLVMGetNextFunction(f);
    if (!LLVMIsDeclaration(f) && !LLVMCountBasicBlocks(f))
      keep_only_declaration(module, f);
  }
}

static Output compile_part(const Parts *parts, int part, LLVMTargetMachineRef machine) {
  LLVMContextRef llvm = LLVMContextCreate();
  LLVMContextSetDiscardValueNames(llvm, true);
  LLVMMemoryBufferRef bitcode = LLVMCreateMemoryBufferWithMemoryRange(
      parts->bitcode.items, (size_t)parts->bitcode.count, "ampc", false);
  LLVMModuleRef module; // It owns `bitcode`, and `llvm` owns it.
  Output output = {0};
  if (!LLVMGetBitcodeModuleInContext2(llvm, bitcode, &module)) {
    read_part(module, parts->owners, part);
    output = render(module, machine, CODE_OBJECT);
  }
  LLVMContextDispose(llvm);
  return output;
}

static void *compile_parts(void *data) {
  Parts *parts = data;
  LLVMTargetMachineRef machine = cpu_target_machine(parts->module->level);
  for (int part; (part = atomic_fetch_add(&parts->next, 1)) < parts->count &&
                 !is_stopped(parts->stop_request);)
    parts->outputs[part] = compile_part(parts, part, machine);
  LLVMDisposeTargetMachine(machine);
  return NULL;
}

// As many threads as a kernel would get, but not OpenMP's own, which do not survive a fork. Those
// that cannot be started are not missed.
static void compile_on_threads(Parts *parts) {
  int wanted = omp_get_max_threads() < parts->count ? omp_get_max_threads() : parts->count;
  pthread_t helpers[MAX_PARTS];
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  int started = 0;
  while (started + 1 < wanted &&
         pthread_create(&helpers[started], &attributes, compile_parts, parts) == 0)
    started++;
  pthread_attr_destroy(&attributes);
  compile_parts(parts);
  while (started)
    pthread_join(helpers[--started], NULL);
}

// ---- The whole ----

// The context owns them before they are filled, so that no failure can leave one behind.
static Output *new_outputs(Context *cx, int count) {
  Output *outputs = NEW_ARRAY(cx, Output, count);
  for (int i = 0; i < count; i++)
    context_defer(cx, dispose_output, &outputs[i]);
  return outputs;
}

static Text *take_outputs(Context *cx, const Output *outputs, int count) {
  Text *texts = NEW_ARRAY(cx, Text, count);
  for (int i = 0; i < count; i++) {
    LLVMMemoryBufferRef code = outputs[i].code;
    if (!code || outputs[i].error)
      fail(cx, AMPC_INTERNAL, NOWHERE, "internal error: LLVM failed: %s",
           outputs[i].error ? outputs[i].error : "it cannot read its own bitcode");
    text_append_bytes(cx, &texts[i], LLVMGetBufferStart(code), LLVMGetBufferSize(code));
  }
  return texts;
}

static Text compile_object(void *data) {
  Parts *parts = data;
  Context *cx = parts->module->cx;
  cut(parts);
  parts->outputs = new_outputs(cx, parts->count);
  parts->stop_request = stop_request;
  compile_on_threads(parts);
  fail_if_stopped(cx);
  return join_objects(cx, take_outputs(cx, parts->outputs, parts->count), parts->count);
}

// LLVM would end the process on invalid IR.
static void verify(const CpuModule *m) {
  Output *complaint = new_outputs(m->cx, 1);
  if (LLVMVerifyModule(m->module, LLVMReturnStatusAction, &complaint->error))
    fail(m->cx, AMPC_INTERNAL, NOWHERE, "internal error: the generated code is invalid: %s",
         complaint->error);
}

Text cpu_module_finish(Backend *backend, CodeFormat format) {
  CpuModule *m = (CpuModule *)backend;
  Context *cx = m->cx;
  verify(m);
  Output *output = new_outputs(cx, 1);
  if (format != CODE_OBJECT) {
    *output = render(m->module, m->machine, format);
    return *take_outputs(cx, output, 1);
  }
  Parts *parts = NEW(cx, Parts);
  output->code = LLVMWriteBitcodeToMemoryBuffer(m->module);
  parts->module = m;
  parts->bitcode = *take_outputs(cx, output, 1);
  return cached_code(
      cx, (CodeRequest){parts->bitcode, cpu_level_name(m->level), compile_object, parts});
}
