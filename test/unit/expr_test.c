// Size and index expressions, against plain integer arithmetic.
#include "support.h"

#include "mlir/size_parser.h"

#include <string.h>

enum { SYMBOLS = 3, AXES = 3, POINTS = 12, EXPRESSIONS = 3000 };

// An expression with its value at each of a few points, worked out without it.
typedef struct {
  const Expr *expr;
  int64_t at[POINTS];
} Sample;

typedef struct {
  Context *cx;
  Graph *graph;
  Random random;
  Sample symbols[SYMBOLS], axes[AXES];
  int axis_count;
} Space;

static int64_t floor_divide(int64_t a, int64_t b) {
  assert_true(b > 0);
  return b > 0 ? a / b - (a % b < 0) : 0;
}

static Sample constant(Context *cx, int64_t value) {
  Sample sample = {.expr = expr_int(cx, value)};
  for (int p = 0; p < POINTS; p++)
    sample.at[p] = value;
  return sample;
}

static Sample combine(Context *cx, char operation, Sample a, Sample b) {
  static const char operations[] = "+-*/%<>";
  static const Expr *(*const builders[])(Context *, const Expr *, const Expr *) = {
      expr_add, expr_sub, expr_mul, expr_div, expr_mod, expr_min, expr_max};
  Sample result = {.expr =
                       builders[strchr(operations, operation) - operations](cx, a.expr, b.expr)};
  for (int p = 0; p < POINTS; p++) {
    int64_t x = a.at[p], y = b.at[p];
    switch (operation) {
    case '+': result.at[p] = x + y; break;
    case '-': result.at[p] = x - y; break;
    case '*': result.at[p] = x * y; break;
    case '/': result.at[p] = floor_divide(x, y); break;
    case '%': result.at[p] = x - y * floor_divide(x, y); break;
    case '<': result.at[p] = x < y ? x : y; break;
    default: result.at[p] = x > y ? x : y; break;
    }
  }
  return result;
}

static Sample random_positive(Space *s) {
  Sample value = constant(s->cx, random_between(&s->random, 1, 8));
  if (random_chance(&s->random, 70))
    return value;
  Sample symbol = s->symbols[random_below(&s->random, SYMBOLS)];
  return combine(s->cx, '*', value, combine(s->cx, '+', symbol, constant(s->cx, 1)));
}

static Space new_space(Context *cx, uint64_t seed, int axis_count) {
  static const Options options = {0};
  Space s = {.cx = cx,
             .graph = graph_create(cx, &options, "main", NOWHERE),
             .random = {seed},
             .axis_count = axis_count};
  for (int i = 0; i < SYMBOLS; i++) {
    s.symbols[i].expr = graph_symbol(s.graph, format_string(cx, "%c", 'k' + i));
    for (int p = 0; p < POINTS; p++)
      s.symbols[i].at[p] = random_below(&s.random, p % 2 ? 3 : 12);
  }
  for (int i = 0; i < axis_count; i++) {
    Sample extent = random_positive(&s);
    s.axes[i].expr = expr_axis(cx, i, extent.expr);
    for (int p = 0; p < POINTS; p++)
      s.axes[i].at[p] = p % 3 ? random_below(&s.random, (int)extent.at[p]) : extent.at[p] - 1;
  }
  return s;
}

static Sample random_sample(Space *s, int depth) {
  if (depth == 0 || random_chance(&s->random, 15)) {
    if (s->axis_count && random_chance(&s->random, 50))
      return s->axes[random_below(&s->random, s->axis_count)];
    return random_chance(&s->random, 60) ? s->symbols[random_below(&s->random, SYMBOLS)]
                                         : constant(s->cx, random_between(&s->random, -4, 9));
  }
  char operation =
      RANDOM_PICK(&s->random, char, '+', '+', '+', '-', '*', '*', '/', '/', '%', '<', '>');
  Sample left = random_sample(s, depth - 1);
  bool is_scaled = operation == '/' || operation == '%' || (operation == '*' && depth > 2);
  return combine(s->cx, operation, left,
                 is_scaled ? random_positive(s) : random_sample(s, depth - 1));
}

// Reads the canonical form directly, so that it shares nothing with the code that made it.
static int64_t value_at(const Space *s, const Expr *e, int point) {
  int64_t sum = 0;
  for (int t = 0; t < e->term_count; t++) {
    int64_t product = e->terms[t].coefficient;
    for (int f = 0; f < e->terms[t].degree; f++) {
      const Atom *atom = e->terms[t].factors[f];
      if (!atom->left) {
        product *= (atom->kind == ATOM_SYMBOL ? s->symbols : s->axes)[atom->number].at[point];
        continue;
      }
      int64_t left = value_at(s, atom->left, point), right = value_at(s, atom->right, point);
      if (atom->kind == ATOM_DIV)
        product *= floor_divide(left, right);
      else
        product *= (left < right) == (atom->kind == ATOM_MIN) ? left : right;
    }
    sum += product;
  }
  return sum;
}

static void expect(const Space *s, bool holds, const char *claim, const Expr *a, const Expr *b) {
  if (!holds)
    fail(s->cx, AMPC_INTERNAL, NOWHERE, "%s: %s and %s", claim, expr_text(s->cx, a),
         expr_text(s->cx, b));
}

CONTEXT_TEST(canonical_forms_keep_their_values) {
  for (uint64_t seed = 0; seed < EXPRESSIONS; seed++) {
    Space s = new_space(cx, seed, AXES);
    Sample sample = random_sample(&s, 4);
    for (int p = 0; p < POINTS; p++)
      expect(&s, value_at(&s, sample.expr, p) == sample.at[p], "these differ at some point",
             sample.expr, expr_int(cx, sample.at[p]));
  }
}

CONTEXT_TEST(sizes_evaluate_and_are_read_back) {
  for (uint64_t seed = 0; seed < EXPRESSIONS; seed++) {
    Space s = new_space(cx, seed, 0);
    Sample sample = random_sample(&s, 4);
    const Expr *read = parse_size(s.graph, expr_text(cx, sample.expr), NOWHERE);
    expect(&s, read == sample.expr, "the first was read as the second", sample.expr, read);
    for (int p = 0; p < POINTS; p++) {
      int64_t symbols[] = {s.symbols[0].at[p], s.symbols[1].at[p], s.symbols[2].at[p]};
      assert_int_equal(expr_evaluate(cx, sample.expr, symbols), sample.at[p]);
    }
  }
}

CONTEXT_TEST(what_is_proved_holds) {
  int proofs = 0;
  for (uint64_t seed = 0; seed < EXPRESSIONS; seed++) {
    Space s = new_space(cx, seed, AXES);
    Sample a = random_sample(&s, 3), b = random_sample(&s, 3);
    if (!expr_at_most(cx, a.expr, b.expr))
      continue;
    proofs++;
    for (int p = 0; p < POINTS; p++)
      expect(&s, a.at[p] <= b.at[p], "the first can exceed the second", a.expr, b.expr);
  }
  assert_true(proofs > EXPRESSIONS / 20);
}

CONTEXT_TEST(exact_division_undoes_multiplication) {
  for (uint64_t seed = 0; seed < EXPRESSIONS; seed++) {
    Space s = new_space(cx, seed, 0);
    const Expr *a = random_sample(&s, 2).expr, *b = random_positive(&s).expr;
    expect(&s, expr_exact_div(cx, expr_mul(cx, a, b), b) == a, "the product does not divide", a, b);
  }
}

CONTEXT_TEST(a_split_index_joins_up_again) {
  const Expr *n = expr_symbol(cx, 0, "n", 0), *twelve = expr_int(cx, 12);
  const Expr *row = expr_axis(cx, 0, n), *column = expr_axis(cx, 1, twelve);
  const Expr *flat = expr_add(cx, expr_scale(cx, row, 12), column);
  assert_ptr_equal(expr_div(cx, flat, twelve), row);
  assert_ptr_equal(expr_mod(cx, flat, twelve), column);
  const Expr *five = expr_int(cx, 5);
  assert_ptr_equal(
      expr_add(cx, expr_scale(cx, expr_div(cx, flat, five), 5), expr_mod(cx, flat, five)), flat);
  assert_ptr_equal(expr_stride(cx, flat, 0), twelve);
  assert_null(expr_stride(cx, expr_div(cx, flat, five), 1));
}

static void overflow(void *cx) { expr_scale(cx, expr_int(cx, INT64_MAX / 2), 3); }

// Each step of a division leaves an expression, so their number measures the work.
CONTEXT_TEST(dividing_a_long_polynomial_takes_few_steps) {
  const int64_t values[] = {2, 3, 1};
  const Expr *n = expr_symbol(cx, 0, "n", 0), *sum = expr_offset(cx, n, 1);
  sum = expr_add(cx, expr_add(cx, sum, expr_symbol(cx, 1, "m", 0)), expr_symbol(cx, 2, "k", 0));
  const Expr *power = expr_int(cx, 1);
  for (int i = 0; i < 12; i++)
    power = expr_mul(cx, power, sum);
  size_t before = cx->exprs.count;
  const Expr *quotient = expr_div(cx, power, expr_scale(cx, n, 35));
  assert_true(cx->exprs.count - before < (size_t)power->term_count);
  assert_int_equal(expr_evaluate(cx, quotient, values), INT64_C(13841287201) / 70); // 7^12
}

CONTEXT_TEST(overflow_is_an_error) {
  assert_int_equal(context_try(cx, overflow, cx), AMPC_INVALID_INPUT);
  assert_error_holds("does not fit in 64 bits");
}

int test_expr(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(canonical_forms_keep_their_values),
      cmocka_unit_test(sizes_evaluate_and_are_read_back),
      cmocka_unit_test(what_is_proved_holds),
      cmocka_unit_test(exact_division_undoes_multiplication),
      cmocka_unit_test(a_split_index_joins_up_again),
      cmocka_unit_test(dividing_a_long_polynomial_takes_few_steps),
      cmocka_unit_test(overflow_is_an_error),
  };
  return cmocka_run_group_tests_name("expr", tests, NULL, NULL);
}
