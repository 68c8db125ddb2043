// Division, minimum and maximum, and the reasoning about ranges that simplifies them.
#include "ir/expr_terms.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

// ---- Bounds ----

// A size that bounds `e` from above or below, or NULL.
static const Expr *bound(Context *cx, const Expr *e, bool above) {
  if (e->is_size)
    return e;
  const Expr *sum = expr_int(cx, 0);
  for (int t = 0; t < e->term_count; t++) {
    Term term = e->terms[t];
    const Expr *product = expr_of_term(cx, term);
    if (!product->is_size) {
      product = expr_int(cx, term.coefficient);
      for (int f = 0; f < term.degree; f++) {
        const Atom *atom = term.factors[f];
        if (!atom->lowest)
          return NULL;
        product =
            expr_mul(cx, product, above == (term.coefficient > 0) ? atom->highest : atom->lowest);
      }
    }
    sum = expr_add(cx, sum, product);
  }
  return sum;
}

static bool is_non_negative(Context *cx, const Expr *e) {
  const Expr *lowest = bound(cx, e, false);
  for (int t = 0; lowest && t < lowest->term_count; t++) {
    if (lowest->terms[t].coefficient < 0)
      return false;
    for (int f = 0; f < lowest->terms[t].degree; f++)
      if (!lowest->terms[t].factors[f]->lowest)
        return false;
  }
  return lowest != NULL;
}

bool expr_at_most(Context *cx, const Expr *a, const Expr *b) {
  if (expr_is_constant(a) && expr_is_constant(b))
    return expr_constant_term(a) <= expr_constant_term(b);
  return is_non_negative(cx, expr_sub(cx, b, a));
}

static bool is_below(Context *cx, const Expr *e, const Expr *end) {
  return is_non_negative(cx, e) && expr_at_most(cx, expr_offset(cx, e, 1), end);
}

static Atom binary_atom(AtomKind kind, const Expr *left, const Expr *right) {
  return (Atom){.kind = kind,
                .axes = left->axes | right->axes,
                .is_size = left->is_size && right->is_size,
                .left = left,
                .right = right};
}

// ---- Minimum and maximum ----

static const Expr *extremum(Context *cx, AtomKind kind, const Expr *a, const Expr *b) {
  if (expr_at_most(cx, a, b))
    return kind == ATOM_MIN ? a : b;
  if (expr_at_most(cx, b, a))
    return kind == ATOM_MIN ? b : a;
  // Either order means the same, so pick one that does not depend on history.
  Atom atom = binary_atom(kind, a, b);
  if (strcmp(expr_text(cx, a), expr_text(cx, b)) < 0)
    atom = binary_atom(kind, b, a);
  int non_negative = is_non_negative(cx, a) + is_non_negative(cx, b);
  if (atom.is_size && non_negative >= (kind == ATOM_MIN ? 2 : 1))
    atom.lowest = expr_int(cx, 0);
  return intern_atom(cx, atom);
}

const Expr *expr_min(Context *cx, const Expr *a, const Expr *b) {
  return extremum(cx, ATOM_MIN, a, b);
}

const Expr *expr_max(Context *cx, const Expr *a, const Expr *b) {
  return extremum(cx, ATOM_MAX, a, b);
}

// ---- Division ----

// Long division takes quadratic time, so a longer polynomial stays under its division sign.
enum { MAX_DIVIDED_TERMS = 128 };

// The factors that `a` shares with `b`, or those it does not, with a coefficient of 1.
static Term select_factors(Context *cx, Term a, Term b, bool shared) {
  const Atom **kept = NEW_ARRAY(cx, const Atom *, a.degree);
  bool *matched = NEW_ARRAY(cx, bool, b.degree);
  int count = 0;
  for (int i = 0; i < a.degree; i++) {
    int j = 0;
    while (j < b.degree && (matched[j] || b.factors[j] != a.factors[i]))
      j++;
    if (j < b.degree)
      matched[j] = true;
    if ((j < b.degree) == shared)
      kept[count++] = a.factors[i];
  }
  return (Term){1, count, kept};
}

static Term common_factor(Context *cx, Term a, Term b) {
  Term common = select_factors(cx, a, b, true);
  common.coefficient = llabs(a.coefficient);
  for (int64_t other = llabs(b.coefficient); other;) {
    int64_t remainder = common.coefficient % other;
    common.coefficient = other;
    other = remainder;
  }
  return common;
}

// Long division of polynomials. Returns the quotient and leaves the remainder in `*a`.
static const Expr *divide_terms(Context *cx, const Expr **a, const Expr *b) {
  const Expr *quotient = expr_int(cx, 0);
  Term leading = b->terms[0];
  for (int t = 0; t < (*a)->term_count && (*a)->term_count <= MAX_DIVIDED_TERMS; t++) {
    Term term = (*a)->terms[t];
    if (term.coefficient % leading.coefficient || term.degree < leading.degree)
      continue;
    Term ratio = select_factors(cx, term, leading, false);
    if (ratio.degree != term.degree - leading.degree)
      continue;
    ratio.coefficient = term.coefficient / leading.coefficient;
    const Expr *step = expr_of_term(cx, ratio);
    quotient = expr_add(cx, quotient, step);
    *a = expr_sub(cx, *a, expr_mul(cx, step, b));
    t--; // Only this term and later ones changed.
  }
  return quotient;
}

const Expr *expr_exact_div(Context *cx, const Expr *a, const Expr *b) {
  if (expr_is(b, 0))
    return NULL;
  const Expr *quotient = divide_terms(cx, &a, b);
  return expr_is(a, 0) ? quotient : NULL;
}

// floor(a / b), where no term of `a` is a multiple of `b`.
static const Expr *divide_remainder(Context *cx, const Expr *a, const Expr *b) {
  if (expr_is(a, 0) || is_below(cx, a, b))
    return expr_int(cx, 0);

  // (4i + j) / 8 is i / 2 if j < 4.
  Map tried = {0};
  for (int t = 0; b->term_count == 1 && t < a->term_count; t++) {
    const Expr *common = expr_of_term(cx, common_factor(cx, a->terms[t], b->terms[0]));
    if (expr_is(common, 1) || !is_non_negative(cx, common) ||
        map_find(&tried, &common->id, sizeof common->id))
      continue;
    const Expr *rest = a;
    const Expr *multiples = divide_terms(cx, &rest, common);
    if (expr_is(rest, 0) || is_below(cx, rest, common))
      return expr_div(cx, multiples, expr_exact_div(cx, b, common));
    *map_slot(cx, &tried, &common->id, sizeof common->id) = (void *)common;
  }

  // (x / 2 + 1) / 4 is (x + 2) / 8.
  int64_t constant = expr_constant_term(a);
  const Atom *inner = expr_as_atom(expr_offset(cx, a, -constant));
  if (inner && inner->kind == ATOM_DIV)
    return expr_div(cx, expr_add(cx, inner->left, expr_scale(cx, inner->right, constant)),
                    expr_mul(cx, inner->right, b));

  Atom atom = binary_atom(ATOM_DIV, a, b);
  if (is_non_negative(cx, a) && b->is_size) {
    const Expr *highest = bound(cx, a, true);
    if (highest) {
      atom.lowest = expr_int(cx, 0);
      atom.highest = atom.is_size ? NULL : expr_div(cx, highest, b);
    }
    // Below a multiple of the divisor, the bound is exact even if the divisor is symbolic.
    const Expr *count = highest ? expr_exact_div(cx, expr_offset(cx, highest, 1), b) : NULL;
    if (count)
      atom.highest = expr_offset(cx, count, -1);
  }
  return intern_atom(cx, atom);
}

const Expr *expr_div(Context *cx, const Expr *a, const Expr *b) {
  const Expr *quotient = expr_int(cx, 0);
  if (expr_is_constant(b)) {
    int64_t divisor = expr_constant_term(b), constant = expr_constant_term(a);
    if (divisor <= 0)
      fail(cx, AMPC_INVALID_INPUT, cx->where, "a size is divided by %" PRId64, divisor);
    quotient = expr_int(cx, constant / divisor - (constant % divisor < 0));
    a = expr_sub(cx, a, expr_mul(cx, quotient, b));
  }
  quotient = expr_add(cx, quotient, divide_terms(cx, &a, b));
  return expr_add(cx, quotient, divide_remainder(cx, a, b));
}

const Expr *expr_mod(Context *cx, const Expr *a, const Expr *b) {
  return expr_sub(cx, a, expr_mul(cx, expr_div(cx, a, b), b));
}

const Expr *expr_part_end(Context *cx, const Expr *size, int part, int parts, int64_t multiple) {
  if (part == parts)
    return size;
  const Expr *steps = expr_div(cx, expr_scale(cx, size, part), expr_int(cx, parts * multiple));
  return expr_scale(cx, steps, multiple);
}

const Expr *expr_ceil_div(Context *cx, const Expr *a, int64_t b) {
  return expr_div(cx, expr_offset(cx, a, b - 1), expr_int(cx, b));
}
