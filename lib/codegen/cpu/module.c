#include "codegen/cpu/module.h"

#include <llvm-c/Target.h>
#include <pthread.h>
#include <string.h>

static const char triple[] = "x86_64-unknown-linux-gnu";

static void initialize_llvm(void) {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
}

static void dispose_module(void *data) {
  CpuModule *m = data;
  LLVMDisposeBuilder(m->builder);
  LLVMDisposeTargetMachine(m->machine);
  LLVMContextDispose(m->llvm);
}

CpuLevel cpu_choose_level(Context *cx, CpuChoice choice) {
  static const CpuLevel levels[] = {
      [CPU_V3] = LEVEL_V3, [CPU_V4] = LEVEL_V4, [CPU_V4_BF16] = LEVEL_V4_BF16};
  CpuLevel level = choice <= CPU_HOST ? host_cpu_level() : levels[choice];
  if (level == LEVEL_NONE)
    fail(cx, AMPC_UNSUPPORTED, NOWHERE, "this CPU lacks %s, the least that ampc generates code for",
         cpu_level_name(LEVEL_V3));
  return level;
}

LLVMTargetMachineRef cpu_target_machine(CpuLevel level) {
  return LLVMCreateTargetMachine(LLVMGetTargetFromName("x86-64"), triple,
                                 level >= LEVEL_V4 ? "x86-64-v4" : "x86-64-v3",
                                 level == LEVEL_V4_BF16 ? "+avx512bf16" : "",
                                 LLVMCodeGenLevelDefault, LLVMRelocPIC, LLVMCodeModelSmall);
}

CpuModule *cpu_module_create(Context *cx, CpuLevel level, bool narrows) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, initialize_llvm);
  ENSURE(cx, LLVMGetTargetFromName("x86-64"));

  CpuModule *m = NEW(cx, CpuModule);
  m->cx = cx;
  m->level = level;
  m->narrows = narrows;
  m->width = m->level >= LEVEL_V4 ? 16 : 8;
  m->machine = cpu_target_machine(level);
  m->llvm = LLVMContextCreate();
  m->builder = LLVMCreateBuilderInContext(m->llvm);
  context_defer(cx, dispose_module, m);
  m->module = LLVMModuleCreateWithNameInContext("ampc", m->llvm);
  LLVMSetTarget(m->module, triple);
  LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(m->machine);
  LLVMSetModuleDataLayout(m->module, layout);
  LLVMDisposeTargetData(layout);

  m->i1 = LLVMInt1TypeInContext(m->llvm);
  m->i8 = LLVMInt8TypeInContext(m->llvm);
  m->i16 = LLVMInt16TypeInContext(m->llvm);
  m->i32 = LLVMInt32TypeInContext(m->llvm);
  m->i64 = LLVMInt64TypeInContext(m->llvm);
  m->f32 = LLVMFloatTypeInContext(m->llvm);
  m->pointer = LLVMPointerTypeInContext(m->llvm, 0);
  m->nothing = LLVMVoidTypeInContext(m->llvm);
  return m;
}

static void add_attribute(LLVMValueRef function, const char *name) {
  unsigned kind = LLVMGetEnumAttributeKindForName(name, strlen(name));
  LLVMContextRef llvm = LLVMGetTypeContext(LLVMTypeOf(function));
  LLVMAddAttributeAtIndex(function, (LLVMAttributeIndex)LLVMAttributeFunctionIndex,
                          LLVMCreateEnumAttribute(llvm, kind, 0));
}

void add_function_attributes(LLVMValueRef function) {
  add_attribute(function, "nounwind");
  // LLVM must not trade a library call for one that the loader does not provide.
  add_attribute(function, "nobuiltin");
  LLVMAddTargetDependentFunctionAttr(function, "prefer-vector-width", "512");
  LLVMAddTargetDependentFunctionAttr(function, "min-legal-vector-width", "512");
  LLVMAddTargetDependentFunctionAttr(function, "tune-cpu", "generic");
}

LLVMValueRef module_add_function(CpuModule *m, const char *name, LLVMTypeRef result,
                                 LLVMTypeRef *parameters, int count) {
  LLVMValueRef function = LLVMAddFunction(
      m->module, name, LLVMFunctionType(result, parameters, (unsigned)count, false));
  add_function_attributes(function);
  return function;
}

LLVMValueRef module_add_helper(CpuModule *m, const char *name, LLVMTypeRef result,
                               LLVMTypeRef *parameters, int count) {
  LLVMValueRef function = module_add_function(m, name, result, parameters, count);
  LLVMSetLinkage(function, LLVMInternalLinkage);
  return function;
}

LLVMValueRef module_zeros(CpuModule *m) {
  LLVMValueRef zeros = LLVMGetNamedGlobal(m->module, "zeros");
  if (!zeros) {
    LLVMTypeRef type = LLVMArrayType2(m->i64, 64);
    zeros = LLVMAddGlobal(m->module, type, "zeros");
    LLVMSetInitializer(zeros, LLVMConstNull(type));
    LLVMSetGlobalConstant(zeros, true);
    LLVMSetLinkage(zeros, LLVMPrivateLinkage);
    LLVMSetAlignment(zeros, 64);
  }
  return zeros;
}
