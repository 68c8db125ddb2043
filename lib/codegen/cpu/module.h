// The LLVM module that the back end's files share.
#ifndef AMPC_CODEGEN_CPU_MODULE_H
#define AMPC_CODEGEN_CPU_MODULE_H

#include "codegen/cpu/cpu.h"

#include <llvm-c/Core.h>
#include <llvm-c/TargetMachine.h>

// A KernelFunction of the object. Its buffers are the kernel's, and then the packed one.
typedef struct {
  const char *name;
  int number; // Among those that steps call, or -1.
  const Expr *work, *scratch_bytes;
  bool *touches; // By buffer.
} CpuFunction;

typedef struct {
  CpuFunction *main;
  // If not NULL, this runs first and fills one more buffer, with a contraction's second operand.
  CpuFunction *pack;
  const Expr *packed_bytes;
  bool packs_constants; // So it need run only once.
} CpuKernel;

typedef struct {
  Backend backend;
  Context *cx;
  CpuLevel level;
  bool narrows;
  int width; // How many f32 fit in a vector register.
  LLVMContextRef llvm;
  LLVMModuleRef module;
  LLVMTargetMachineRef machine;
  LLVMBuilderRef builder;
  LLVMTypeRef i1, i8, i16, i32, i64, f32, pointer, nothing;
  Map kernels, chains;
  int function_count, called_count;
} CpuModule;

CpuModule *cpu_module_create(Context *cx, CpuLevel level, bool narrows);

// For one thread at a time. A module must have been created, which sets LLVM up.
LLVMTargetMachineRef cpu_target_machine(CpuLevel level);

// Optimises the module and renders it.
Text cpu_module_finish(Backend *backend, CodeFormat format);

// Those that module_add_function gives.
void add_function_attributes(LLVMValueRef function);

LLVMValueRef module_add_function(CpuModule *m, const char *name, LLVMTypeRef result,
                                 LLVMTypeRef *parameters, int count);

// The same for a function that only this module's code calls.
LLVMValueRef module_add_helper(CpuModule *m, const char *name, LLVMTypeRef result,
                               LLVMTypeRef *parameters, int count);

// Enough zeros for any one vector load.
LLVMValueRef module_zeros(CpuModule *m);

#endif
