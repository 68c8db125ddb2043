#include "codegen/cpu/emitter.h"

#include "runtime/plan.h"

#include <string.h>

// ---- Functions ----

static LLVMBasicBlockRef add_block(Emitter *e) {
  return LLVMAppendBasicBlockInContext(e->m->llvm, e->function, "");
}

static void continue_in(Emitter *e, LLVMBasicBlockRef block) {
  LLVMBuildBr(e->b, block);
  LLVMPositionBuilderAtEnd(e->b, block);
}

Emitter begin_function(CpuModule *m, Ref function) {
  Emitter e = {.m = m,
               .cx = m->cx,
               .b = m->builder,
               .function = function,
               .resume = LLVMGetInsertBlock(m->builder),
               .scope = {.vector = NO_AXIS, .lanes = 1}};
  LLVMPositionBuilderAtEnd(e.b, add_block(&e));
  continue_in(&e, add_block(&e));
  return e;
}

void end_function(Emitter *e, Ref result) {
  if (result)
    LLVMBuildRet(e->b, result);
  else
    LLVMBuildRetVoid(e->b);
  if (e->resume)
    LLVMPositionBuilderAtEnd(e->b, e->resume);
}

Emitter begin_kernel(CpuModule *m, const Kernel *k, int buffer_count, const char *kind) {
  Context *cx = m->cx;
  CpuFunction *info = NEW(cx, CpuFunction);
  info->number = -1;
  info->name = format_string(cx, "%s_%d", kind, m->function_count++);
  info->work = info->scratch_bytes = expr_int(cx, 0);
  info->touches = NEW_ARRAY(cx, bool, buffer_count + 1);

  LLVMTypeRef parameters[] = {m->pointer, m->pointer, m->pointer, m->i64, m->i64, m->pointer};
  Emitter e = begin_function(
      m, module_add_function(m, info->name, m->i32, parameters, COUNT_OF(parameters)));
  Ref *fields[] = {&e.addresses, &e.buffers, &e.symbols, &e.part, &e.parts, &e.scratch};
  for (int i = 0; i < COUNT_OF(fields); i++)
    *fields[i] = LLVMGetParam(e.function, (unsigned)i);
  e.k = k;
  e.info = info;
  e.prefixes = NEW_ARRAY(cx, Ref, k->scalars.count);
  e.scope.scalars = NEW_ARRAY(cx, Ref, k->scalars.count);
  return e;
}

CpuFunction *end_kernel(Emitter *e) {
  end_function(e, LLVMConstNull(e->m->i32));
  return e->info;
}

// ---- The entry block ----

static LLVMBasicBlockRef move_to_entry(Emitter *e) {
  LLVMBasicBlockRef current = LLVMGetInsertBlock(e->b);
  LLVMPositionBuilderBefore(e->b, LLVMGetBasicBlockTerminator(LLVMGetEntryBasicBlock(e->function)));
  return current;
}

Ref emit_variable(Emitter *e, LLVMTypeRef type) {
  LLVMBasicBlockRef current = move_to_entry(e);
  Ref variable = LLVMBuildAlloca(e->b, type, "");
  LLVMSetAlignment(variable, PLAN_ALIGNMENT);
  LLVMPositionBuilderAtEnd(e->b, current);
  return variable;
}

static Ref load_item(Emitter *e, LLVMTypeRef type, Ref array, Ref index) {
  return load_plain(e, type, offset_by(e, array, type, index));
}

// Keys from 0 up are buffers, and those from -1 down are symbols.
static Ref entry_value(Emitter *e, int key) {
  void **known = map_slot(e->cx, &e->entry_values, &key, sizeof key);
  if (!*known) {
    LLVMBasicBlockRef current = move_to_entry(e);
    *known = key < 0 ? load_item(e, e->m->i64, e->symbols, count(e, -key - 1))
                     : load_item(e, e->m->pointer, e->addresses,
                                 load_item(e, e->m->i32, e->buffers, count(e, key)));
    LLVMPositionBuilderAtEnd(e->b, current);
  }
  return *known;
}

Ref emit_buffer(Emitter *e, int buffer) {
  e->info->touches[buffer] = true;
  return entry_value(e, buffer);
}

Ref emit_symbol(Emitter *e, int number) { return entry_value(e, -number - 1); }

Ref emit_scratch(Emitter *e, const Expr *bytes) {
  const Expr *start = e->info->scratch_bytes;
  const Expr *lines = expr_ceil_div(e->cx, bytes, PLAN_ALIGNMENT);
  e->info->scratch_bytes = expr_add(e->cx, start, expr_scale(e->cx, lines, PLAN_ALIGNMENT));
  return offset_by(e, e->scratch, e->m->i8, emit_index(e, start));
}

// ---- Control flow ----

Branch begin_if(Emitter *e, Ref condition) {
  LLVMBasicBlockRef then = add_block(e), otherwise = add_block(e);
  LLVMBuildCondBr(e->b, condition, then, otherwise);
  LLVMPositionBuilderAtEnd(e->b, then);
  return (Branch){otherwise, otherwise};
}

void begin_else(Emitter *e, Branch *branch) {
  branch->after = add_block(e);
  LLVMBuildBr(e->b, branch->after);
  LLVMPositionBuilderAtEnd(e->b, branch->otherwise);
}

void end_if(Emitter *e, Branch branch) { continue_in(e, branch.after); }

void emit_failure(Emitter *e, Ref condition, int number) {
  Branch branch = begin_if(e, condition);
  LLVMBuildRet(e->b, LLVMConstInt(e->m->i32, (unsigned)number + 1, false));
  LLVMPositionBuilderAtEnd(e->b, branch.after);
}

Loop begin_loop(Emitter *e, Ref first, Ref end, Ref step) {
  LLVMBasicBlockRef before = LLVMGetInsertBlock(e->b);
  Branch entered = begin_if(e, is_less(e, first, end));
  // None of the passes that run would see that there is only one step.
  if (LLVMIsConstant(first) && LLVMIsConstant(end) && LLVMIsConstant(step) &&
      LLVMIsNull(is_less(e, plus(e, first, step), end)))
    return (Loop){first, end, step, NULL, entered.after};
  Ref index = LLVMBuildPhi(e->b, e->m->i64, "");
  LLVMAddIncoming(index, &first, &before, 1);
  return (Loop){index, end, step, LLVMGetInsertBlock(e->b), entered.after};
}

void end_loop(Emitter *e, Loop loop) {
  if (loop.body) {
    Ref next = plus(e, loop.index, loop.step);
    LLVMBasicBlockRef last = LLVMGetInsertBlock(e->b);
    LLVMAddIncoming(loop.index, &next, &last, 1);
    LLVMBuildCondBr(e->b, is_less(e, next, loop.end), loop.body, loop.after);
  } else {
    LLVMBuildBr(e->b, loop.after);
  }
  LLVMPositionBuilderAtEnd(e->b, loop.after);
}

Scope enter_scope(Emitter *e) {
  Scope outer = e->scope;
  e->scope.scalars = COPY_ARRAY(e->cx, Ref, outer.scalars, e->k->scalars.count);
  return outer;
}

// ---- Calls ----

Ref emit_call(Emitter *e, Ref function, Ref *arguments, int count) {
  return LLVMBuildCall2(e->b, LLVMGlobalGetValueType(function), function, arguments,
                        (unsigned)count, "");
}

Ref emit_intrinsic(Emitter *e, const char *name, LLVMTypeRef *overloads, int overload_count,
                   Ref *arguments, int count) {
  unsigned id = LLVMLookupIntrinsicID(name, strlen(name));
  ENSURE(e->cx, id);
  return emit_call(e,
                   LLVMGetIntrinsicDeclaration(e->m->module, id, overloads, (size_t)overload_count),
                   arguments, count);
}

// Splats those of the values that are scalars, if any is a vector.
static void match_lanes(Emitter *e, Ref *values, int count) {
  int lanes = 1;
  for (int i = 0; i < count; i++)
    lanes = lanes_of(values[i]) > lanes ? lanes_of(values[i]) : lanes;
  for (int i = 0; i < count; i++)
    values[i] = splat(e, values[i], lanes);
}

Ref emit_builtin(Emitter *e, const char *name, Ref a, Ref b, Ref c) {
  Ref arguments[] = {a, b, c};
  int given = 1 + (b != NULL) + (c != NULL);
  match_lanes(e, arguments, given);
  LLVMTypeRef type = LLVMTypeOf(arguments[0]);
  return emit_intrinsic(e, name, &type, 1, arguments, given);
}

// ---- Vectors ----

static bool is_vector(LLVMTypeRef type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

int lanes_of(Ref value) {
  return is_vector(LLVMTypeOf(value)) ? (int)LLVMGetVectorSize(LLVMTypeOf(value)) : 1;
}

LLVMTypeRef with_lanes(LLVMTypeRef element, int lanes) {
  return lanes > 1 ? LLVMVectorType(element, (unsigned)lanes) : element;
}

Ref emit_shuffle(Emitter *e, Ref a, Ref b, const int *picks, int count) {
  Ref mask[MAX_LANES];
  for (int i = 0; i < count; i++)
    mask[i] = LLVMConstInt(e->m->i32, (unsigned)picks[i], false);
  return LLVMBuildShuffleVector(e->b, a, b, LLVMConstVector(mask, (unsigned)count), "");
}

Ref splat(Emitter *e, Ref value, int lanes) {
  static const int first_lane[MAX_LANES];
  if (lanes_of(value) == lanes)
    return value;
  Ref poison = LLVMGetPoison(with_lanes(LLVMTypeOf(value), lanes));
  return emit_shuffle(e, LLVMBuildInsertElement(e->b, poison, value, count(e, 0), ""), poison,
                      first_lane, lanes);
}

Ref some_lanes(Emitter *e, Ref vector, int first, int lanes) {
  if (lanes == 1)
    return LLVMBuildExtractElement(e->b, vector, count(e, first), "");
  int picks[MAX_LANES];
  for (int i = 0; i < lanes; i++)
    picks[i] = first + i;
  return emit_shuffle(e, vector, vector, picks, lanes);
}

Ref lane_numbers(LLVMTypeRef element, int lanes) {
  Ref numbers[MAX_LANES] = {0};
  for (int i = 0; i < lanes; i++)
    numbers[i] = LLVMConstInt(element, (unsigned)i, false);
  return lanes > 1 ? LLVMConstVector(numbers, (unsigned)lanes) : numbers[0];
}

Ref any_lane(Emitter *e, Ref mask) {
  return lanes_of(mask) > 1 ? emit_builtin(e, "llvm.vector.reduce.or", mask, NULL, NULL) : mask;
}

static LLVMTypeRef element_type(Ref value) {
  return lanes_of(value) > 1 ? LLVMGetElementType(LLVMTypeOf(value)) : LLVMTypeOf(value);
}

Ref integer_like(Emitter *e, Ref like, int64_t value) {
  LLVMTypeRef type = element_type(like);
  uint64_t bits = (uint64_t)value & UINT64_MAX >> (64 - LLVMGetIntTypeWidth(type));
  return splat(e, LLVMConstInt(type, bits, false), lanes_of(like));
}

Ref real_like(Emitter *e, Ref like, double value) {
  return splat(e, LLVMConstReal(element_type(like), value), lanes_of(like));
}

// ---- Instructions ----

Ref emit_binary(Emitter *e, LLVMOpcode opcode, Ref a, Ref b) {
  Ref x[] = {a, b};
  match_lanes(e, x, 2);
  return LLVMBuildBinOp(e->b, opcode, x[0], x[1], "");
}

Ref compare_integers(Emitter *e, LLVMIntPredicate predicate, Ref a, Ref b) {
  Ref x[] = {a, b};
  match_lanes(e, x, 2);
  return LLVMBuildICmp(e->b, predicate, x[0], x[1], "");
}

Ref compare_reals(Emitter *e, LLVMRealPredicate predicate, Ref a, Ref b) {
  Ref x[] = {a, b};
  match_lanes(e, x, 2);
  return LLVMBuildFCmp(e->b, predicate, x[0], x[1], "");
}

Ref emit_select(Emitter *e, Ref condition, Ref a, Ref b) {
  Ref x[] = {a, b, condition};
  match_lanes(e, x, 3);
  return LLVMBuildSelect(e->b, x[2], x[0], x[1], "");
}

Ref emit_and(Emitter *e, Ref a, Ref b) {
  if (a && b)
    return emit_binary(e, LLVMAnd, a, b);
  return a ? a : b;
}

Ref emit_cast(Emitter *e, LLVMOpcode opcode, Ref value, LLVMTypeRef element) {
  return LLVMBuildCast(e->b, opcode, value, with_lanes(element, lanes_of(value)), "");
}

// ---- Counts ----

Ref count(Emitter *e, int64_t value) { return LLVMConstInt(e->m->i64, (uint64_t)value, true); }
Ref plus(Emitter *e, Ref a, Ref b) { return emit_binary(e, LLVMAdd, a, b); }
Ref minus(Emitter *e, Ref a, Ref b) { return emit_binary(e, LLVMSub, a, b); }
Ref times(Emitter *e, Ref a, Ref b) { return emit_binary(e, LLVMMul, a, b); }
Ref is_less(Emitter *e, Ref a, Ref b) { return compare_integers(e, LLVMIntSLT, a, b); }
Ref least(Emitter *e, Ref a, Ref b) { return emit_select(e, is_less(e, a, b), a, b); }
Ref greatest(Emitter *e, Ref a, Ref b) { return emit_select(e, is_less(e, a, b), b, a); }

// A divisor is 0 only where the tensor is empty, but the division may run all the same.
Ref over(Emitter *e, Ref a, Ref b) {
  return emit_binary(e, LLVMUDiv, a, greatest(e, b, count(e, 1)));
}

Ref over_up(Emitter *e, Ref a, Ref b) {
  return over(e, plus(e, a, greatest(e, minus(e, b, count(e, 1)), count(e, 0))), b);
}

// ---- Plain memory ----

Ref offset_by(Emitter *e, Ref pointer, LLVMTypeRef element, Ref offset) {
  return LLVMBuildGEP2(e->b, element, pointer, &offset, 1, "");
}

Ref load_plain(Emitter *e, LLVMTypeRef type, Ref pointer) {
  Ref load = LLVMBuildLoad2(e->b, type, pointer, "");
  LLVMSetAlignment(load, 1);
  return load;
}

Ref variable_holding(Emitter *e, Ref value) {
  Ref variable = emit_variable(e, LLVMTypeOf(value));
  store_plain(e, value, variable);
  return variable;
}

Ref load_variable(Emitter *e, Ref variable) {
  return load_plain(e, LLVMGetAllocatedType(variable), variable);
}

void store_plain(Emitter *e, Ref value, Ref pointer) {
  LLVMSetAlignment(LLVMBuildStore(e->b, value, pointer), 1);
}
