// Polynomial arithmetic and interning. Division and bounds are in expr_divide.c.
#include "ir/expr_terms.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TERMS = 1024, MAX_DEGREE = 64, MAX_DEPTH = 100, MAX_WEIGHT = 20000, TYPICAL_SIZE = 100 };

static _Noreturn void too_complex(Context *cx) {
  fail(cx, AMPC_UNSUPPORTED, cx->where, "a size expression is too complex");
}

static void check_overflow(Context *cx, bool overflowed, int64_t result) {
  // INT64_MIN is refused too, so that a coefficient can always be negated.
  if (overflowed || result == INT64_MIN)
    fail(cx, AMPC_INVALID_INPUT, cx->where, "a size does not fit in 64 bits");
}

// ---- Canonical order. It is structural, so that printing does not depend on history. ----

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

static int compare_exprs(const Expr *a, const Expr *b);

static int compare_atoms(const Atom *a, const Atom *b) {
  if (a == b)
    return 0;
  int order = COMPARE(a->kind, b->kind);
  if (!order && a->name) // Symbols are numbered differently once their text is read again.
    order = strcmp(a->name, b->name);
  if (!order)
    order = COMPARE(a->number, b->number);
  if (!order)
    order = compare_exprs(a->extent, b->extent);
  if (!order)
    order = compare_exprs(a->left, b->left);
  if (!order)
    order = compare_exprs(a->right, b->right);
  return order ? order : COMPARE(a->axes, b->axes);
}

static int compare_monomials(const void *left, const void *right) {
  const Term *a = left, *b = right;
  int order = COMPARE(b->degree, a->degree);
  for (int i = 0; !order && i < a->degree; i++)
    order = compare_atoms(a->factors[i], b->factors[i]);
  return order;
}

static int compare_exprs(const Expr *a, const Expr *b) {
  if (a == b)
    return 0;
  int order = COMPARE(a->term_count, b->term_count);
  for (int i = 0; !order && i < a->term_count; i++) {
    order = compare_monomials(&a->terms[i], &b->terms[i]);
    if (!order)
      order = COMPARE(a->terms[i].coefficient, b->terms[i].coefficient);
  }
  return order;
}

// ---- Interning ----

static double estimate_atom(const Atom *atom) {
  switch (atom->kind) {
  // Code that is chosen for a tiny size can be ruinous on a large one, but not the other way round.
  case ATOM_SYMBOL: return fmax((double)atom->typical, TYPICAL_SIZE);
  case ATOM_DIV: return floor(atom->left->estimate / fmax(atom->right->estimate, 1));
  case ATOM_MIN: return fmin(atom->left->estimate, atom->right->estimate);
  case ATOM_MAX: return fmax(atom->left->estimate, atom->right->estimate);
  default: return 0;
  }
}

static double expected_atom(const Atom *atom) {
  if (!atom->left)
    return atom->typical ? (double)atom->typical : TYPICAL_SIZE;
  double left = expr_expected(atom->left), right = expr_expected(atom->right);
  if (atom->kind == ATOM_DIV)
    return floor(left / fmax(right, 1));
  return atom->kind == ATOM_MIN ? fmin(left, right) : fmax(left, right);
}

double expr_expected(const Expr *size) {
  double sum = 0;
  for (int t = 0; t < size->term_count; t++) {
    double product = (double)size->terms[t].coefficient;
    for (int f = 0; f < size->terms[t].degree; f++)
      product *= expected_atom(size->terms[t].factors[f]);
    sum += product;
  }
  return sum;
}

static void summarize(Context *cx, Expr *e) {
  e->is_size = e->is_static = true;
  for (int t = 0; t < e->term_count; t++) {
    double estimate = (double)e->terms[t].coefficient;
    for (int f = 0; f < e->terms[t].degree; f++) {
      const Atom *atom = e->terms[t].factors[f];
      estimate *= estimate_atom(atom);
      e->axes |= atom->axes;
      e->is_size &= atom->is_size;
      e->is_static &= atom->kind != ATOM_SYMBOL && (!atom->extent || atom->extent->is_static);
      e->has_loads |= atom->kind == ATOM_LOADED;
      e->weight++;
      const Expr *operands[] = {atom->left, atom->right};
      for (int i = 0; i < 2 && operands[i]; i++) {
        e->is_static &= operands[i]->is_static;
        e->has_loads |= operands[i]->has_loads;
        e->weight += operands[i]->weight;
        e->depth = operands[i]->depth < e->depth ? e->depth : operands[i]->depth + 1;
      }
      if (e->depth > MAX_DEPTH || e->weight > MAX_WEIGHT)
        too_complex(cx);
    }
    e->estimate += estimate;
  }
}

static const Expr *intern_terms(Context *cx, const Term *terms, int count) {
  if (count > MAX_TERMS) // A sum is built a term at a time, and each partial sum is kept.
    too_complex(cx);
  int words = 0;
  for (int t = 0; t < count; t++)
    words += 2 + terms[t].degree;
  int64_t small_key[words <= 3 * MAX_TERMS ? words + 1 : 1];
  small_key[0] = 0;
  int64_t *key = words <= 3 * MAX_TERMS ? small_key : NEW_ARRAY(cx, int64_t, words);
  for (int t = 0, at = 0; t < count; t++) {
    key[at++] = terms[t].coefficient;
    key[at++] = terms[t].degree;
    for (int f = 0; f < terms[t].degree; f++)
      key[at++] = terms[t].factors[f]->id;
  }
  void **slot = map_slot(cx, &cx->exprs, key, (size_t)words * sizeof *key);
  if (!*slot) {
    Expr *e = NEW(cx, Expr);
    Term *kept = COPY_ARRAY(cx, Term, terms, count);
    for (int t = 0; t < count; t++)
      kept[t].factors = COPY_ARRAY(cx, const Atom *, terms[t].factors, terms[t].degree);
    *e = (Expr){.id = (int)cx->exprs.count - 1, .term_count = count, .terms = kept};
    summarize(cx, e);
    *slot = e;
  }
  return *slot;
}

const Expr *expr_of_terms(Context *cx, Term *terms, int count) {
  if (count > 1)
    qsort(terms, (size_t)count, sizeof *terms, compare_monomials);
  int kept = 0;
  for (int t = 0; t < count; t++) {
    if (kept && compare_monomials(&terms[kept - 1], &terms[t]) == 0) {
      int64_t *sum = &terms[kept - 1].coefficient;
      bool overflowed = __builtin_add_overflow(*sum, terms[t].coefficient, sum);
      check_overflow(cx, overflowed, *sum);
    } else {
      terms[kept++] = terms[t];
    }
    if (terms[kept - 1].coefficient == 0)
      kept--;
  }
  return intern_terms(cx, terms, kept);
}

const Expr *expr_of_term(Context *cx, Term term) { return expr_of_terms(cx, &term, 1); }

const Expr *expr_of_atom(Context *cx, const Atom *atom) {
  return expr_of_term(cx, (Term){1, 1, &atom});
}

const Expr *intern_atom(Context *cx, Atom atom) {
  struct {
    int64_t kind, number, typical;
    AxisSet axes;
    const Expr *extent, *left, *right;
  } fields = {atom.kind, atom.number, atom.typical, atom.axes, atom.extent, atom.left, atom.right};
  Text key = {(char *)&fields, sizeof fields, 0}; // Appending moves it to the arena.
  if (atom.name)
    text_append(cx, &key, "%s", atom.name);
  const Atom *known = map_find(&cx->atoms, key.items, (size_t)key.count);
  if (known)
    return expr_of_atom(cx, known);

  Atom *made = COPY_ARRAY(cx, Atom, &atom, 1);
  made->id = (int)cx->atoms.count;
  *map_slot(cx, &cx->atoms, key.items, (size_t)key.count) = made;
  const Expr *e = expr_of_atom(cx, made);
  if (made->is_size && made->lowest)
    made->lowest = made->highest = e;
  return e;
}

// ---- Leaves ----

const Expr *expr_int(Context *cx, int64_t value) {
  check_overflow(cx, false, value);
  return expr_of_term(cx, (Term){.coefficient = value});
}

const Expr *expr_symbol(Context *cx, int number, const char *name, int64_t typical) {
  return intern_atom(cx, (Atom){.kind = ATOM_SYMBOL,
                                .number = number,
                                .is_size = true,
                                .name = copy_string(cx, name, strlen(name)),
                                .typical = typical,
                                .lowest = expr_int(cx, 0)});
}

static const Expr *ranged(Context *cx, AtomKind kind, int number, const Expr *extent,
                          AxisSet axes) {
  return intern_atom(cx, (Atom){.kind = kind,
                                .number = number,
                                .axes = axes,
                                .extent = extent,
                                .lowest = expr_int(cx, 0),
                                .highest = expr_offset(cx, extent, -1)});
}

const Expr *expr_axis(Context *cx, int number, const Expr *extent) {
  ENSURE(cx, number < MAX_AXES);
  return ranged(cx, ATOM_AXIS, number, extent, (AxisSet)1 << number);
}

const Expr *expr_loaded(Context *cx, int number, const Expr *extent, AxisSet axes) {
  return ranged(cx, ATOM_LOADED, number, extent, axes);
}

// ---- Ring operations ----

const Expr *expr_add(Context *cx, const Expr *a, const Expr *b) {
  if (!a->term_count || !b->term_count)
    return a->term_count ? a : b;
  int count = a->term_count + b->term_count;
  Term terms[count]; // At most twice MAX_TERMS.
  memcpy(terms, a->terms, (size_t)a->term_count * sizeof *terms);
  memcpy(terms + a->term_count, b->terms, (size_t)b->term_count * sizeof *terms);
  return expr_of_terms(cx, terms, count);
}

static Term multiply_terms(Context *cx, Term a, Term b) {
  Term product = {.degree = a.degree + b.degree, .factors = a.degree ? a.factors : b.factors};
  bool overflowed = __builtin_mul_overflow(a.coefficient, b.coefficient, &product.coefficient);
  check_overflow(cx, overflowed, product.coefficient);
  if (product.degree > MAX_DEGREE)
    too_complex(cx);
  if (a.degree && b.degree) {
    const Atom **merged = NEW_ARRAY(cx, const Atom *, product.degree);
    for (int i = 0, j = 0; i + j < product.degree;) {
      int at = i + j;
      bool from_a =
          j == b.degree || (i < a.degree && compare_atoms(a.factors[i], b.factors[j]) <= 0);
      merged[at] = from_a ? a.factors[i++] : b.factors[j++];
    }
    product.factors = merged;
  }
  return product;
}

const Expr *expr_mul(Context *cx, const Expr *a, const Expr *b) {
  if (expr_is(a, 1) || expr_is(b, 1))
    return expr_is(a, 1) ? b : a;
  if ((int64_t)a->term_count * b->weight + (int64_t)b->term_count * a->weight > 8L * MAX_WEIGHT)
    too_complex(cx);
  int count = a->term_count * b->term_count;
  Term small[16];
  Term *terms = count <= COUNT_OF(small) ? small : NEW_ARRAY(cx, Term, count);
  for (int i = 0; i < count; i++)
    terms[i] = multiply_terms(cx, a->terms[i / b->term_count], b->terms[i % b->term_count]);
  return expr_of_terms(cx, terms, count);
}

const Expr *expr_sub(Context *cx, const Expr *a, const Expr *b) {
  return expr_add(cx, a, expr_scale(cx, b, -1));
}

const Expr *expr_offset(Context *cx, const Expr *a, int64_t b) {
  return expr_add(cx, a, expr_int(cx, b));
}

const Expr *expr_scale(Context *cx, const Expr *a, int64_t b) {
  return expr_mul(cx, a, expr_int(cx, b));
}

// Most shapes are static, and their partial products are not worth interning.
const Expr *expr_product(Context *cx, const Expr *const *factors, int count) {
  int i = 0;
  Term leading = {.coefficient = 1};
  for (; i < count && expr_is_constant(factors[i]); i++)
    leading = multiply_terms(cx, leading, (Term){.coefficient = expr_constant_term(factors[i])});
  const Expr *product = expr_of_term(cx, leading);
  for (; i < count; i++)
    product = expr_mul(cx, product, factors[i]);
  return product;
}

// ---- Queries ----

bool expr_is_constant(const Expr *e) { return !e->term_count || !e->terms[0].degree; }

bool expr_is(const Expr *e, int64_t value) {
  return expr_is_constant(e) && expr_constant_term(e) == value;
}

int64_t expr_constant_term(const Expr *e) {
  const Term *last = e->term_count ? &e->terms[e->term_count - 1] : NULL;
  return last && !last->degree ? last->coefficient : 0;
}

const Atom *expr_as_atom(const Expr *e) {
  bool alone = e->term_count == 1 && e->terms[0].degree == 1 && e->terms[0].coefficient == 1;
  return alone ? e->terms[0].factors[0] : NULL;
}

const Expr *expr_stride(Context *cx, const Expr *e, int axis) {
  const Expr *stride = expr_int(cx, 0);
  for (int t = 0; t < e->term_count; t++) {
    const Expr *rest = expr_int(cx, e->terms[t].coefficient);
    int power = 0;
    for (int f = 0; f < e->terms[t].degree; f++) {
      const Atom *atom = e->terms[t].factors[f];
      if (!(atom->axes >> axis & 1))
        rest = expr_mul(cx, rest, expr_of_atom(cx, atom));
      else if (atom->kind != ATOM_AXIS || ++power > 1)
        return NULL;
    }
    if (power)
      stride = expr_add(cx, stride, rest);
  }
  return stride;
}

// ---- Traversal ----

static const Expr *rewrite_atom(Context *cx, const Atom *atom, AtomRewrite replace, void *data,
                                Map *done) {
  if (!atom->left) {
    const Expr *replacement = replace(atom, data);
    return replacement ? replacement : expr_of_atom(cx, atom);
  }
  const Expr *left = expr_rewrite(cx, atom->left, replace, data, done);
  const Expr *right = expr_rewrite(cx, atom->right, replace, data, done);
  if (atom->kind == ATOM_DIV)
    return expr_div(cx, left, right);
  return atom->kind == ATOM_MIN ? expr_min(cx, left, right) : expr_max(cx, left, right);
}

const Expr *expr_rewrite(Context *cx, const Expr *e, AtomRewrite replace, void *data, Map *done) {
  if (expr_is_constant(e))
    return e;
  const Expr *sum = map_find(done, &e->id, sizeof e->id);
  if (sum)
    return sum;
  sum = expr_int(cx, 0);
  for (int t = 0; t < e->term_count; t++) {
    const Expr *product = expr_int(cx, e->terms[t].coefficient);
    for (int f = 0; f < e->terms[t].degree; f++)
      product =
          expr_mul(cx, product, rewrite_atom(cx, e->terms[t].factors[f], replace, data, done));
    sum = expr_add(cx, sum, product);
  }
  *map_slot(cx, done, &e->id, sizeof e->id) = (void *)sum;
  return sum;
}

void expr_visit(Context *cx, const Expr *e, void (*visit)(const Atom *atom, void *data), void *data,
                Map *seen) {
  for (int t = 0; t < e->term_count; t++) {
    for (int f = 0; f < e->terms[t].degree; f++) {
      const Atom *atom = e->terms[t].factors[f];
      if (map_find(seen, &atom->id, sizeof atom->id))
        continue;
      *map_slot(cx, seen, &atom->id, sizeof atom->id) = (void *)atom;
      if (atom->left) {
        expr_visit(cx, atom->left, visit, data, seen);
        expr_visit(cx, atom->right, visit, data, seen);
      }
      visit(atom, data);
    }
  }
}

typedef struct {
  Context *cx;
  const int64_t *symbols;
} Binding;

static const Expr *bound_value(const Atom *leaf, void *data) {
  const Binding *binding = data;
  ENSURE(binding->cx, leaf->kind == ATOM_SYMBOL);
  return expr_int(binding->cx, binding->symbols[leaf->number]);
}

int64_t expr_evaluate(Context *cx, const Expr *e, const int64_t *symbols) {
  return expr_constant_term(expr_rewrite(cx, e, bound_value, &(Binding){cx, symbols}, &(Map){0}));
}

// ---- Printing ----

static const char *operand_text(Context *cx, const Expr *e) {
  const Atom *atom = expr_as_atom(e);
  bool is_plain = atom ? atom->kind != ATOM_DIV : expr_is_constant(e);
  return is_plain ? expr_text(cx, e) : format_string(cx, "(%s)", expr_text(cx, e));
}

static const char *atom_text(Context *cx, const Atom *atom, bool is_factor) {
  switch (atom->kind) {
  case ATOM_SYMBOL: return atom->name;
  case ATOM_AXIS: return format_string(cx, "$%d", atom->number);
  case ATOM_LOADED: return format_string(cx, "%%%d", atom->number);
  case ATOM_DIV:
    return format_string(cx, is_factor ? "(%s // %s)" : "%s // %s", operand_text(cx, atom->left),
                         operand_text(cx, atom->right));
  default:
    return format_string(cx, "%s(%s, %s)", atom->kind == ATOM_MIN ? "min" : "max",
                         expr_text(cx, atom->left), expr_text(cx, atom->right));
  }
}

const char *expr_text(Context *cx, const Expr *e) {
  Text text = {0};
  for (int t = 0; t < e->term_count; t++) {
    Term term = e->terms[t];
    int64_t coefficient = t ? llabs(term.coefficient) : term.coefficient;
    if (t)
      text_append(cx, &text, term.coefficient < 0 ? " - " : " + ");
    bool has_coefficient = coefficient != 1 || !term.degree;
    if (has_coefficient)
      text_append(cx, &text, "%" PRId64, coefficient);
    for (int f = 0; f < term.degree; f++)
      text_append(cx, &text, "%s%s", f || has_coefficient ? " * " : "",
                  atom_text(cx, term.factors[f], has_coefficient || term.degree > 1));
  }
  return text.count ? text.items : "0";
}
