// Integer expressions: the sizes of tensors and the index maps of kernels.
//
// An expression is a polynomial over atoms, kept in one canonical form and interned, so equal
// expressions are equal pointers. Division uses the ranges of the atoms to cancel, which is what
// makes a chain of reshapes collapse into a plain offset.
#ifndef AMPC_IR_EXPR_H
#define AMPC_IR_EXPR_H

#include "ir/context.h"

typedef struct Expr Expr;

// A set of loop axes, one bit for each.
typedef uint64_t AxisSet;
enum { MAX_AXES = 64 };

typedef enum {
  ATOM_SYMBOL, // A size known at run time, at least 0.
  ATOM_AXIS,   // A loop variable in [0, extent).
  ATOM_LOADED, // An index read from a tensor, in [0, extent).
  ATOM_DIV,    // floor(left / right), where right > 0.
  ATOM_MIN,
  ATOM_MAX,
} AtomKind;

typedef struct {
  AtomKind kind;
  int id;
  int number; // Which symbol, axis or loaded value.
  AxisSet axes;
  bool is_size; // It has no axis and no loaded value.
  const char *name;
  int64_t typical; // What a symbol is expected to be, or 0.
  const Expr *extent;
  const Expr *left, *right;
  const Expr *lowest, *highest; // Bounds that are sizes; NULL if it may be negative.
} Atom;

typedef struct {
  int64_t coefficient;
  int degree;
  const Atom *const *factors;
} Term;

struct Expr {
  int id; // Dense within a context.
  int term_count;
  const Term *terms; // Highest degree first, so a constant comes last. Zero has none.
  AxisSet axes;      // Those it depends on.
  bool is_size;      // It has no axis and no loaded value.
  bool is_static;    // It has no symbol, not even in the extent of an axis.
  bool has_loads;    // It has a loaded value.
  int depth, weight; // Of its tree.
  double estimate;   // A guess at a size, for choices that affect only speed.
};

typedef struct {
  const Expr **items;
  int count;
} Sizes;

const Expr *expr_int(Context *cx, int64_t value);
const Expr *expr_symbol(Context *cx, int number, const char *name, int64_t typical);
const Expr *expr_axis(Context *cx, int number, const Expr *extent);
const Expr *expr_loaded(Context *cx, int number, const Expr *extent, AxisSet axes);

// These fail if a coefficient overflows.
const Expr *expr_add(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_sub(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_mul(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_div(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_mod(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_min(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_max(Context *cx, const Expr *a, const Expr *b);
const Expr *expr_offset(Context *cx, const Expr *a, int64_t b);
const Expr *expr_scale(Context *cx, const Expr *a, int64_t b);
const Expr *expr_ceil_div(Context *cx, const Expr *a, int64_t b);

// Where one of `parts` nearly equal parts ends, counting from 1. All but the last end at a
// multiple.
const Expr *expr_part_end(Context *cx, const Expr *size, int part, int parts, int64_t multiple);
const Expr *expr_product(Context *cx, const Expr *const *factors, int count);

const Expr *expr_of_atom(Context *cx, const Atom *atom);

// a / b if the polynomials divide exactly, else NULL.
const Expr *expr_exact_div(Context *cx, const Expr *a, const Expr *b);

// A size at its symbols' typical values, for choices in which erring on the large side has a price.
double expr_expected(const Expr *size);

bool expr_is_constant(const Expr *e);
bool expr_is(const Expr *e, int64_t value);
int64_t expr_constant_term(const Expr *e);
const Atom *expr_as_atom(const Expr *e); // NULL unless `e` is one atom alone.

// Whether a <= b for every value of the symbols and axes. False means not proved.
bool expr_at_most(Context *cx, const Expr *a, const Expr *b);

// How much `e` grows with each step along an axis, or NULL if it is not linear in it.
const Expr *expr_stride(Context *cx, const Expr *e, int axis);

// Replaces the symbols, axes and loaded values for which `replace` returns an expression.
// `done` remembers results and may be shared by calls with the same `replace`.
typedef const Expr *(*AtomRewrite)(const Atom *leaf, void *data);
const Expr *expr_rewrite(Context *cx, const Expr *e, AtomRewrite replace, void *data, Map *done);

// Calls `visit` once on every atom under `e` that is not in `seen`, operands first.
void expr_visit(Context *cx, const Expr *e, void (*visit)(const Atom *atom, void *data), void *data,
                Map *seen);

// The value of a size, given each symbol's by its number. Fails on overflow.
int64_t expr_evaluate(Context *cx, const Expr *e, const int64_t *symbols);

// In the syntax of docs/ir.md. Axes print as `$0` and loaded values as `%0`.
const char *expr_text(Context *cx, const Expr *e);

#endif
