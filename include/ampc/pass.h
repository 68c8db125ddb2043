// Passes of your own, for `ampc opt --load-pass` or ampc_module_apply. docs/writing-a-pass.md is
// the tutorial, and docs/ir.md lists the ops.
//
// A pass reads a function that does not change under it. It builds new ops and says what they
// replace, and when it returns ampc makes the edits and removes what has become dead. A value is
// only ever replaced by one of the same type, so each edit is right or wrong by itself.
//
// No call returns a status. The first wrong edit fails the pass, with a message that names the op,
// and later ones do nothing. Reading from NULL or past the end gives NULL, 0, false or "". Handles
// and strings last until the pass returns.
#ifndef AMPC_PASS_H
#define AMPC_PASS_H

#include "ampc/compiler.h"

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

// Raised when a plugin built against an older header would no longer work.
#define AMPC_PASS_VERSION 1

// A function, or the body of an amp.scan or amp.custom: a pass runs on each, innermost first. Its
// types are decided, so it holds no amp.autocast, amp.composite or amp.fusion.
typedef struct ampc_function ampc_function;
typedef struct ampc_op ampc_op;
typedef struct ampc_value ampc_value;

typedef enum {
  AMPC_NO_DTYPE = 0,
  AMPC_BOOL = 1,
  AMPC_U8 = 2,
  AMPC_I8 = 3,
  AMPC_I16 = 4,
  AMPC_I32 = 5,
  AMPC_I64 = 6,
  AMPC_F16 = 7,
  AMPC_BF16 = 8,
  AMPC_F32 = 9,
  AMPC_F64 = 10,
} ampc_dtype;

// ---- Defining passes ----

typedef struct {
  const char *name;    // Its flag, without "--": lower-case letters, digits and hyphens.
  const char *summary; // One line, for --help.
  void (*run)(ampc_function *function, const char *argument); // From --name=argument, or "".
} ampc_pass;

typedef struct {
  int version; // First in every version.
  size_t pass_count;
  const ampc_pass *passes;
} ampc_plugin;

// Makes a shared library a plugin: AMPC_PLUGIN({"name", "Summary", run}, ...);
#define AMPC_PLUGIN(...)                                                                           \
  static const ampc_pass ampc_plugin_passes[] = {__VA_ARGS__};                                     \
  const ampc_plugin ampc_pass_plugin = {                                                           \
      AMPC_PASS_VERSION, sizeof ampc_plugin_passes / sizeof(ampc_pass), ampc_plugin_passes}
extern AMPC_API const ampc_plugin ampc_pass_plugin;

// Runs a pass as ampc_module_run_pass does, with no plugin. `argument` may be NULL.
AMPC_API ampc_status ampc_module_apply(ampc_module *module, const ampc_pass *pass,
                                       const char *argument);

// ---- Reading ----

AMPC_API const char *ampc_function_name(const ampc_function *function); // A body has its owner's.
AMPC_API size_t ampc_function_op_count(const ampc_function *function);
AMPC_API ampc_op *ampc_function_op(const ampc_function *function, size_t index); // In order.
AMPC_API ampc_value *ampc_function_argument(const ampc_function *function, size_t index);
AMPC_API ampc_value *ampc_function_result(const ampc_function *function, size_t index);

AMPC_API const char *ampc_op_name(const ampc_op *op); // Without "amp.", as in "matmul".
AMPC_API size_t ampc_op_index(const ampc_op *op);     // In its function, for a pass's own tables.
AMPC_API size_t ampc_op_operand_count(const ampc_op *op);
AMPC_API ampc_value *ampc_op_operand(const ampc_op *op, size_t index);
AMPC_API ampc_value *ampc_op_result(const ampc_op *op, size_t index);

// Where the op came from: "model.py:12:0", and its module as named_modules() spells it.
AMPC_API const char *ampc_op_location(const ampc_op *op);
AMPC_API const char *ampc_op_module(const ampc_op *op);

// What autocast found: the type of the enabled region round the op, and the reason for the op's
// own, such as "lower" or "keep_f32".
AMPC_API ampc_dtype ampc_op_scope(const ampc_op *op);
AMPC_API const char *ampc_op_reason(const ampc_op *op);

// An attribute, or its default. `index` counts in a list, and is otherwise 0. They give false or ""
// if the op has none of that name and kind. Bools, flags, static sizes and an ampc_dtype are
// integers. Sizes, static or not, are also strings, such as "n + 1".
AMPC_API bool ampc_op_integer(const ampc_op *op, const char *name, size_t index,
                              int64_t *out_value);
AMPC_API bool ampc_op_real(const ampc_op *op, const char *name, double *out_value);
AMPC_API const char *ampc_op_string(const ampc_op *op, const char *name, size_t index);

// The op that defines a value: NULL for an argument, and for a value that this pass has built.
AMPC_API ampc_op *ampc_value_op(const ampc_value *value);
AMPC_API ampc_op *ampc_value_user(const ampc_value *value, size_t index); // One for each use.
AMPC_API const char *ampc_value_weight_name(const ampc_value *value);     // Its `amp.param`.

AMPC_API ampc_dtype ampc_value_dtype(const ampc_value *value);
AMPC_API bool ampc_value_is_number(const ampc_value *value); // A Python scalar, not a tensor.
AMPC_API size_t ampc_value_rank(const ampc_value *value);
AMPC_API int64_t ampc_value_size(const ampc_value *value, size_t dim); // -1 if it is dynamic.
AMPC_API const char *ampc_value_size_text(const ampc_value *value, size_t dim);

// ---- Editing ----

// Builds an op beside `at`, with its line and module, and returns the result, whose type is
// inferred. The operands are any values that are defined by then, those of `at` among them.
// `attributes` may be NULL, and is written as in the IR: "dims = [1], keepdim = true". A `cast`,
// `constant`, `full` or `random` takes its type from a `dtype` there.
AMPC_API ampc_value *ampc_build(ampc_function *function, ampc_op *at, const char *name,
                                ampc_value *const *operands, size_t operand_count,
                                const char *attributes);

// A copy of `at` on as many other operands, which may have other types.
AMPC_API ampc_value *ampc_build_like(ampc_function *function, ampc_op *at,
                                     ampc_value *const *operands);

// A cast marked {inserted}, or `value` itself if that is a tensor of the type.
AMPC_API ampc_value *ampc_build_cast(ampc_function *function, ampc_op *at, ampc_value *value,
                                     ampc_dtype dtype);
AMPC_API ampc_value *ampc_build_real(ampc_function *function, ampc_op *at, double number);

// Makes everything after the op that defines `result` use `replacement`, which must have the same
// type and be defined by then. What is built at that op still uses `result`.
AMPC_API void ampc_replace(ampc_function *function, ampc_value *result, ampc_value *replacement);

// Changes one use, likewise.
AMPC_API void ampc_set_operand(ampc_function *function, ampc_op *op, size_t index,
                               ampc_value *operand);

// Fails the pass with an error at `at`, or at the function if that is NULL.
AMPC_API void ampc_fail(ampc_function *function, const ampc_op *at, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

#ifdef __cplusplus
}
#endif
#endif
