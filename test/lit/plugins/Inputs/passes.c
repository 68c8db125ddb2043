// Passes that use every part of ampc/pass.h, rightly and wrongly.
#include <ampc/pass.h>

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#define FOR_EACH_OP(op, function)                                                                  \
  for (ampc_op *op = ampc_function_op(function, 0); op;                                            \
       op = ampc_function_op(function, ampc_op_index(op) + 1))

static bool is(const char *a, const char *b) { return strcmp(a, b) == 0; }

// ---- Reading ----

static void print_value(const ampc_value *value) {
  printf(" {%s dtype %d%s", ampc_value_weight_name(value), ampc_value_dtype(value),
         ampc_value_is_number(value) ? " number" : "");
  for (size_t d = 0; d < ampc_value_rank(value); d++)
    printf(" %s=%" PRId64, ampc_value_size_text(value, d), ampc_value_size(value, d));
  for (size_t i = 0; ampc_value_user(value, i); i++)
    printf(" ->%zu", ampc_op_index(ampc_value_user(value, i)));
  printf("}");
}

static void print_attribute(const ampc_op *op, const char *name) {
  int64_t integer;
  double real;
  for (size_t i = 0; ampc_op_integer(op, name, i, &integer) || *ampc_op_string(op, name, i); i++)
    printf(" %s=%" PRId64 "'%s'", name, integer, ampc_op_string(op, name, i));
  if (ampc_op_real(op, name, &real))
    printf(" %s=%g", name, real);
}

static void list(ampc_function *function, const char *argument) {
  static const char *const names[] = {"dims", "keepdim", "dtype", "value", "shape", "eps", "aten"};
  printf("@%s '%s'", ampc_function_name(function), argument);
  for (size_t i = 0; ampc_function_argument(function, i); i++)
    print_value(ampc_function_argument(function, i));
  printf(" returns '%s'\n", ampc_op_name(ampc_value_op(ampc_function_result(function, 0))));
  FOR_EACH_OP (op, function) {
    printf("%s at %s in '%s' scope %d for %s:", ampc_op_name(op), ampc_op_location(op),
           ampc_op_module(op), ampc_op_scope(op), ampc_op_reason(op));
    print_value(ampc_op_result(op, 0));
    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
      print_attribute(op, names[i]);
    printf("\n");
  }
}

// ---- Editing ----

static ampc_value *binary(ampc_function *f, ampc_op *at, const char *name, ampc_value *a,
                          ampc_value *b) {
  return ampc_build(f, at, name, (ampc_value *[]){a, b}, 2, NULL);
}

// A softmax from its parts. It is wrong if the argument names the wrong dimension.
static void expand_softmax(ampc_function *f, const char *attributes) {
  FOR_EACH_OP (op, f) {
    if (!is(ampc_op_name(op), "softmax"))
      continue;
    ampc_value *x = ampc_op_operand(op, 0), *e = ampc_build(f, op, "exp", &x, 1, NULL);
    ampc_value *sum = ampc_build(f, op, "sum", &e, 1, attributes);
    ampc_replace(f, ampc_op_result(op, 0), binary(f, op, "div", e, sum));
  }
}

// Rounds the result of each op of that name to bf16, with a cast that no pass may remove.
static void round_results(ampc_function *f, const char *name) {
  FOR_EACH_OP (op, f) {
    if (!is(ampc_op_name(op), name))
      continue;
    ampc_value *result = ampc_op_result(op, 0);
    ampc_value *low = ampc_build(f, op, "cast", &result, 1, "dtype = bf16");
    ampc_replace(f, result, ampc_build_cast(f, op, low, ampc_value_dtype(result)));
  }
}

// Doubles the last operand of each op of that name.
static void double_operands(ampc_function *f, const char *name) {
  FOR_EACH_OP (op, f) {
    if (!is(ampc_op_name(op), name))
      continue;
    size_t last = ampc_op_operand_count(op) - 1;
    ampc_value *x = ampc_op_operand(op, last);
    ampc_set_operand(f, op, last, binary(f, op, "add", x, x));
  }
}

// Replaces each op of that name by its first operand.
static void bypass(ampc_function *f, const char *name) {
  FOR_EACH_OP (op, f)
    if (is(ampc_op_name(op), name))
      ampc_replace(f, ampc_op_result(op, 0), ampc_op_operand(op, 0));
}

// Computes x as (x + 1e-3) - 1e-3 in front of each `exp`: the same but for rounding.
static void detour(ampc_function *f, const char *argument) {
  (void)argument;
  FOR_EACH_OP (op, f) {
    if (!is(ampc_op_name(op), "exp"))
      continue;
    ampc_value *c = ampc_build_real(f, op, 1e-3);
    ampc_set_operand(f, op, 0,
                     binary(f, op, "sub", binary(f, op, "add", ampc_op_operand(op, 0), c), c));
  }
}

// Makes the mistake that the function is named for, at its first op.
static void err(ampc_function *f, const char *argument) {
  (void)argument;
  static ampc_value *kept;
  const char *name = ampc_function_name(f);
  ampc_op *op = ampc_function_op(f, 0);
  ampc_value *x = ampc_op_operand(op, 0), *y = ampc_op_result(op, 0);
  ampc_value *low = ampc_build_cast(f, op, x, AMPC_F16);
  if (is(name, "keep"))
    kept = x;
  else if (is(name, "use_kept"))
    ampc_replace(f, y, kept);
  else if (is(name, "other_dtype"))
    ampc_replace(f, y, low);
  else if (is(name, "other_shape"))
    ampc_set_operand(f, op, 0, ampc_build(f, op, "sum", &x, 1, NULL));
  else if (is(name, "later_value"))
    ampc_replace(f, y, ampc_function_result(f, 0));
  else if (is(name, "cycle"))
    ampc_set_operand(f, op, 0, binary(f, op, "add", x, y));
  else if (is(name, "replace_argument"))
    ampc_replace(f, x, y);
  else if (is(name, "null_operand"))
    binary(f, op, "add", x, ampc_op_operand(op, 7));
  else if (is(name, "null_op"))
    ampc_build_real(f, ampc_value_op(x), 1);
  else if (is(name, "no_such_operand"))
    ampc_set_operand(f, op, 3, x);
  else if (is(name, "no_such_op"))
    ampc_replace(f, y, binary(f, op, "amp.add", x, x));
  else if (is(name, "no_such_dtype"))
    ampc_build_cast(f, op, x, AMPC_NO_DTYPE);
  else if (is(name, "too_many_operands"))
    binary(f, op, "exp", x, x);
  else if (is(name, "disagreeing_operands"))
    binary(f, op, "matmul", x, low);
  else if (is(name, "region"))
    ampc_build(f, op, "scan", &x, 1, "size = 4");
  else if (is(name, "bad_attribute"))
    ampc_build(f, op, "sum", &x, 1, "axis = 0");
  else if (is(name, "bad_dimension"))
    ampc_build(f, op, "sum", &x, 1, "dims = [3]");
  else if (is(name, "bad_syntax"))
    ampc_build(f, op, "sum", &x, 1, "dims = [");
  else if (is(name, "no_shape"))
    ampc_build(f, op, "reshape", &x, 1, NULL);
  else if (is(name, "no_dtype"))
    ampc_build(f, op, "cast", &x, 1, NULL);
  else
    ampc_fail(f, op, "cannot handle %s", ampc_op_name(op));
}

AMPC_PLUGIN({"list", "Print what a pass can read", list}, {"expand-softmax", NULL, expand_softmax},
            {"round", NULL, round_results}, {"double", NULL, double_operands},
            {"bypass", NULL, bypass}, {"detour", NULL, detour}, {"err", NULL, err});
