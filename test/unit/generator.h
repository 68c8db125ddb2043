// Makes a random program, its options and its inputs from a seed.
#ifndef AMPC_TEST_GENERATOR_H
#define AMPC_TEST_GENERATOR_H

#include "ir/builder.h"
#include "support.h"

typedef struct {
  const char *name, *value;
} Setting;

typedef struct {
  const char *text;
  LIST(Setting) settings;
  LIST(Tensor) arguments;
  Map symbols; // Each value, an int64_t, by name.
} Case;

Case generate_case(Context *cx, uint64_t seed);

// A function that was written out, with default options. Its only symbol is n.
typedef struct {
  const char *text;
  int64_t n;
} WrittenCase;

// Each ends with one that has no text.
extern const WrittenCase reduced_cases[], convolution_cases[];

Case fill_written_case(Context *cx, const WrittenCase *written, uint64_t seed);

// The values of the symbols of a graph that was read from the case's text, by number.
int64_t *case_symbols(const Case *test, const Graph *graph);

// ---- For the recipes ----

typedef struct {
  Context *cx;
  Random *random;
  Builder builder;
  Case *test;
  int64_t symbols[2];
  Values pool;      // What later ops may use.
  bool is_large;    // Enough for several threads, blocks of rows, or a sum in two stages.
  bool is_lowering; // Whether autocast will make the operands of a contraction agree.
} Generator;

// Builds ops on `x` and returns their result, or NULL if `x` does not suit.
typedef Value *(*Recipe)(Generator *g, Value *x);
Recipe random_recipe(Random *random);

const Expr *random_size(Generator *g);
DType random_dtype(Generator *g);
int64_t size_value(const Generator *g, const Expr *size);

// Whether a tensor of these sizes would be small enough to interpret.
bool is_affordable(const Generator *g, Sizes sizes);

// New arguments, with random data. Indices are at least `least` and below `end`.
Value *new_argument(Generator *g, DType dtype, Sizes sizes);
Value *new_weight(Generator *g, DType dtype, Sizes sizes);
Value *new_indices(Generator *g, Sizes sizes, int64_t least, int64_t end);
Value *new_number(Generator *g);

#endif
