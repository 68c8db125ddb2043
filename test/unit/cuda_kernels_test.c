// Each template of the CUDA back end at its boundaries, on the simulated GPU. The data are small
// whole numbers, so sums are exact in any order and one point too few or too many shows.
#include "compiled_run.h"
#include "eval/interpreter.h"
#include "mlir/import.h"
#include "pipeline/pipeline.h"
#include "test/sim/sim.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#define MLIR(...) #__VA_ARGS__

// In a program, T is the element type and A, B and C are sizes. V, M and X are the types of a
// vector, a matrix and a rank-3 tensor of any sizes.
typedef struct {
  const char *dtype;
  int64_t sizes[3]; // A negative one is the symbol n, with that magnitude.
  int launches;     // If not 0, so many kernels must run.
  int indices;      // Those of type i64 are below this.
  bool misaligns;
  const char *arch;
} Shape;

static const char *expand(Context *cx, const char *program, Shape shape) {
  static const char *const ranks[] = {"?", "?x?", "?x?x?"};
  Text text = {0};
  for (const char *at = program; *at; at++) {
    const char *rank = strchr("VMX", *at), *size = strchr("ABC", *at);
    if (*at == 'T')
      text_append(cx, &text, "%s", shape.dtype);
    else if (rank)
      text_append(cx, &text, "tensor<%sx%s>",
                  ranks[*at == 'V'   ? 0
                        : *at == 'M' ? 1
                                     : 2],
                  shape.dtype);
    else if (size && shape.sizes[*at - 'A'] < 0)
      text_append(cx, &text, "\"n\"");
    else if (size)
      text_append(cx, &text, "%" PRId64, shape.sizes[*at - 'A']);
    else
      text_append_bytes(cx, &text, at, 1);
  }
  return text.items;
}

static Case make_case(Context *cx, const char *program, Shape shape) {
  WrittenCase *written = NEW(cx, WrittenCase);
  written->text = expand(cx, program, shape);
  for (int i = 0; i < COUNT_OF(shape.sizes); i++)
    written->n = shape.sizes[i] < 0 ? -shape.sizes[i] % INT32_MAX : written->n;
  Case test = fill_written_case(cx, written, 0);
  Random random = {1};
  FOR_EACH (tensor, test.arguments) {
    bool holds_indices = tensor.dtype == DTYPE_I64 && shape.indices;
    for (int64_t e = 0; e < tensor.element_count; e++) {
      Number x = {.integer = holds_indices ? random_below(&random, shape.indices)
                                           : random_between(&random, -3, 3)};
      tensor.elements[e] = number_convert(x, DTYPE_I64, tensor.dtype);
    }
  }
  return test;
}

#define EMPTY (-(int64_t)INT32_MAX) // The symbol, with the value 0.

static Graph *typed_graph(Context *cx, const Case *test) {
  Options *options = COPY_ARRAY(cx, Options, &DEFAULT_OPTIONS, 1);
  Graph *graph = import_mlir(cx, options, "case.mlir", test->text, strlen(test->text)).items[0];
  run_pass(graph, find_pass("autocast"));
  return graph;
}

static Tensor *run_on_gpu(const Case *test, const Graph *graph, Shape shape) {
  return compile_and_run(test, graph,
                         (RunChoices){.arch = shape.arch ? shape.arch : "sm_90",
                                      .exact_rounding = true,
                                      .guards_start = true,
                                      .misaligns = shape.misaligns});
}

static double as_real(const Tensor *tensor, int64_t e) {
  return number_convert(tensor->elements[e], tensor->dtype, DTYPE_F64).real;
}

// To within `tolerance`, which is relative.
static void expect_agreement(Context *cx, const Case *test, Shape shape, double tolerance) {
  Graph *graph = typed_graph(cx, test);
  const Tensor *expected = interpret(graph, test->arguments.items, NULL);
  uint64_t launches = sim_counter("launches");
  const Tensor *results = run_on_gpu(test, graph, shape);
  launches = sim_counter("launches") - launches;
  for (int i = 0; i < graph->results.count; i++) {
    for (int64_t e = 0; e < expected[i].element_count; e++) {
      double x = as_real(&results[i], e), y = as_real(&expected[i], e);
      bool agrees = dtype_is_float(expected[i].dtype)
                        ? x == y || fabs(x - y) <= tolerance * fabs(y) || (isnan(x) && isnan(y))
                        : results[i].elements[e].integer == expected[i].elements[e].integer;
      if (!agrees)
        fail(cx, AMPC_INTERNAL, NOWHERE, "element %" PRId64 " of result %d is %.9g, not %.9g", e, i,
             x, y);
    }
  }
  if (shape.launches && launches != (uint64_t)shape.launches)
    fail(cx, AMPC_INTERNAL, NOWHERE, "it took %" PRIu64 " launches, not %d", launches,
         shape.launches);
}

typedef struct {
  Context cx;
  const char *program;
  Shape shape;
  void (*adjust)(Case *test); // May be NULL.
  double tolerance;
} Attempt;

static void attempt(void *data) {
  Attempt *a = data;
  Case test = make_case(&a->cx, a->program, a->shape);
  if (a->adjust)
    a->adjust(&test);
  expect_agreement(&a->cx, &test, a->shape, a->tolerance);
}

static void check_all(Attempt like, const Shape *shapes, int count) {
  int failures = 0;
  for (int i = 0; i < count; i++) {
    Attempt a = like;
    Shape s = a.shape = shapes[i];
    if (context_try(&a.cx, attempt, &a) != AMPC_OK) {
      fprintf(stderr, "%s {%" PRId64 ", %" PRId64 ", %" PRId64 "}: %s\n", s.dtype, s.sizes[0],
              s.sizes[1], s.sizes[2], ampc_last_error());
      failures++;
    }
    context_clear(&a.cx);
  }
  assert_int_equal(failures, 0);
}

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

#define CHECK_WITH(like, ...)                                                                      \
  check_all(like, (const Shape[]){__VA_ARGS__}, COUNT_OF(((Shape[]){__VA_ARGS__})))
#define CHECK(text, ...) CHECK_WITH((Attempt){.program = (text)}, __VA_ARGS__)
#define TEST(name) static void name(__attribute__((unused)) void **state)

// clang-format off

// ---- Maps ----

static const char biased[] = MLIR(
  func.func @main(%x: M {amp.dims = [A, B]}, %b: V {amp.dims = [B]}) -> M {
    %p = "amp.mul"(%x, %x) : (M, M) -> M
    %y = "amp.add"(%p, %b) : (M, V) -> M
    return %y : M
  });

TEST(maps_have_vectors_tails_and_a_last_resort) {
  CHECK(biased,
        {"bf16", {5, 64}, 1}, {"bf16", {5, 64}, 1, .misaligns = true}, {"f16", {7, 13}, 1},
        {"f16", {9, 24}, 1, .arch = "sm_75"}, {"f32", {1, 1027}, 1}, {"f64", {3, 10}, 1},
        {"i8", {3, 48}, 1}, {"ui8", {1, 37}, 1}, {"i1", {2, 32}, 1}, {"i16", {3, 16}, 1},
        {"i32", {3, 12}, 1}, {"i64", {1, 9}, 1}, {"bf16", {3, -1371}, 1}, {"bf16", {1, -5}, 1},
        {"f32", {-700, 12}, 1, .misaligns = true}, {"f32", {1, 3}, 1});
}

TEST(empty_tensors_launch_nothing) {
  uint64_t launches = sim_counter("launches");
  CHECK(biased, {"f32", {0, 8}}, {"f32", {EMPTY, 8}}, {"bf16", {3, EMPTY}});
  assert_int_equal(sim_counter("launches"), launches);
}

// Sizes that are not known count as large.
TEST(costly_work_on_few_axes_is_done_once) {
  CHECK_WITH(((Attempt){.program = MLIR(
        func.func @main(%x: X {amp.dims = [A, B, C]}, %v: V {amp.dims = [C]}) -> X {
          %a = "amp.atan"(%v) : (V) -> V
          %b = "amp.tanh"(%a) : (V) -> V
          %c = "amp.erf"(%b) : (V) -> V
          %y = "amp.mul"(%x, %c) : (X, V) -> X
          return %y : X
        }), .tolerance = 1e-6}),
        {"f32", {-9, -9, -9}, 2});
}

TEST(edges_of_a_cat_may_cut_vectors) {
  CHECK(MLIR(func.func @main(%x: M {amp.dims = [A, B]}, %y: M {amp.dims = [A, C]}) -> M {
          %c = "amp.cat"(%x, %y) {dim = 1} : (M, M) -> M
          %n = "amp.neg"(%c) : (M) -> M
          return %n : M
        }),
        {"bf16", {5, 16, 24}, 1}, {"bf16", {5, 12, 20}, 1}, {"f32", {3, -7, 9}, 1});
}

TEST(transposes_go_through_tiles) {
  CHECK(MLIR(func.func @main(%x: X {amp.dims = [A, B, C]}, %y: X {amp.dims = [A, C, B]}) -> X {
          %t = "amp.transpose"(%x) {dim0 = 1, dim1 = 2} : (X) -> X
          %s = "amp.mul"(%t, %y) : (X, X) -> X
          return %s : X
        }),
        {"bf16", {2, 128, 64}, 1}, {"bf16", {1, 72, 136}, 1}, {"f32", {3, 67, 33}, 1},
        {"f64", {1, 300, 8}, 1}, {"i8", {2, 16, 528}, 1}, {"i1", {1, 40, 48}, 1},
        {"f16", {2, -70, 24}, 1}, {"f16", {1, 64, 64}, 1, .misaligns = true});
}

// ---- Reductions ----

static const char *one_sweep(const char *dims) {
  static char text[512];
  snprintf(text, sizeof text, MLIR(func.func @main(%%x: X {amp.dims = [A, B, C]}) -> X {
    %%s = "amp.sum"(%%x) {dims = %s, keepdim = true, dtype = T} : (X) -> X
    return %%s : X
  }), dims);
  return text;
}

// As a softmax has them. The maximum is stored too.
static const char *three_sweeps(const char *dims) {
  static char text[1024];
  snprintf(text, sizeof text, MLIR(func.func @main(%%x: X {amp.dims = [A, B, C]}) -> (X, X) {
    %%m = "amp.amax"(%%x) {dims = %s, keepdim = true} : (X) -> X
    %%d = "amp.sub"(%%x, %%m) : (X, X) -> X
    %%s = "amp.sum"(%%d) {dims = %s, keepdim = true, dtype = T} : (X) -> X
    %%y = "amp.add"(%%d, %%s) : (X, X) -> X
    return %%m, %%y : X, X
  }), dims, dims);
  return text;
}

TEST(rows_are_held_or_looped_over) {
  CHECK(three_sweeps("[2]"),
        {"f32", {1, 37, 3}, 1}, {"bf16", {1, 21, 64}, 1}, {"f32", {1, 5, 197}, 1},
        {"f16", {1, 3, 768}, 1, .arch = "sm_75"}, {"f32", {1, 3, 768}, 1, .misaligns = true},
        {"f32", {1, 2, 4100}, 1}, {"f32", {1, 2, 20011}, 1}, {"i16", {1, 2, 520}, 1},
        {"f64", {1, 3, 100}, 1}, {"f32", {-3, 2, 40}, 1}, {"f32", {1, 3, -300}, 1},
        {"f32", {-5, 1, -5}, 1}, {"f32", {-1, 2, -1}, 1});
  CHECK(MLIR(func.func @main(%x: M {amp.dims = [A, B]}) -> V {
          %s = "amp.sum"(%x) {dims = [1]} : (M) -> V
          return %s : V
        }),
        {"f32", {600, EMPTY}, 1}, {"f32", {300, -1024}, 1}, {"f32", {300, -1025}, 1});
}

TEST(columns_are_shared_by_a_block) {
  CHECK(three_sweeps("[1]"),
        {"f32", {2, 9, 64}, 1}, {"bf16", {2, 100, 24}, 1}, {"f32", {1, 300, 37}, 1},
        {"f32", {1, 70, 2}, 1}, {"i64", {1, 50, 8}, 1}, {"f32", {1, -90, 128}, 1},
        {"f32", {1, 100, 16}, 1, .misaligns = true});
}

TEST(totals_may_be_much_wider_than_their_terms) {
  CHECK(MLIR(func.func @main(%x: M {amp.dims = [A, B]}, %b: tensor<?xi64> {amp.dims = [B]})
            -> tensor<?xi64> {
          %s = "amp.sum"(%x) {dims = [0]} : (M) -> tensor<?xi64>
          %y = "amp.add"(%s, %b) : (tensor<?xi64>, tensor<?xi64>) -> tensor<?xi64>
          return %y : tensor<?xi64>
        }),
        {"i8", {9, 64}, 1}, {"i16", {40, 32}, 1});
}

TEST(few_long_rows_are_split) {
  CHECK(one_sweep("[0, 1, 2]"),
        {"f32", {1, 1, 200000}, 2}, {"f32", {1, 1, 110001}, 2}, {"i8", {1, 1, -70000}, 2},
        {"f32", {1, 1, -100}, 1}, {"f32", {1, 1, EMPTY}, 1},
        {"f32", {1, 8, -20000}, 2, .misaligns = true});
  CHECK(one_sweep("[0, 1]"),
        {"bf16", {1, 2000, 64}, 2}, {"f32", {1, 1001, 35}, 2}, {"f32", {-700, 3, 16}, 2},
        {"f32", {1, 1000, -50}, 2});
  CHECK(three_sweeps("[0, 1]"), {"f32", {3, 700, 32}, 5});
  CHECK(three_sweeps("[0, 2]"), {"f32", {1400, 2, 49}}, {"f32", {-100, 2, 196}});
}

TEST(long_rows_that_start_anywhere_are_peeled) {
  CHECK(three_sweeps("[2]"),
        {"bf16", {1, 9, 4099}, 1}, {"i8", {1, 17, 4097}, 1}, {"f32", {3, 2, 5001}, 1, .misaligns = true});
  CHECK(MLIR(func.func @main(%x: M {amp.dims = [A, B]}, %v: V {amp.dims = [B]}) -> V {
          %y = "amp.matmul"(%x, %v) : (M, V) -> V
          return %y : V
        }),
        {"f32", {5, 4101}, 1}, {"f32", {300, -1027}, 1});
  CHECK(one_sweep("[0, 1, 2]"), {"f32", {1, 1, -32769}, 2}, {"f32", {1, 1, -32772}, 2});
}

// Chunks differ in their mean and maximum, and the first is masked out.
static void add_a_slope(Case *test) {
  Tensor x = test->arguments.items[0];
  for (int64_t e = 0; e < x.element_count; e++)
    x.elements[e].real += 1000 + floor(8 * (double)e / (double)x.element_count);
}

static void mask_the_start(Case *test) {
  add_a_slope(test);
  for (int64_t e = 0; e < test->arguments.items[0].element_count / 4; e++)
    test->arguments.items[0].elements[e].real = -INFINITY;
}

TEST(a_split_softmax_or_variance_takes_one_sweep_fewer) {
  CHECK_WITH(((Attempt){.program = MLIR(
        func.func @main(%x: M {amp.dims = [A, B]}) -> M {
          %y = "amp.softmax"(%x) : (M) -> M
          return %y : M
        }), .adjust = mask_the_start, .tolerance = 1e-6}),
        {"f32", {2, 120001}, 3}, {"f32", {2, -40000}, 3});
  CHECK_WITH(((Attempt){.program = MLIR(
        func.func @main(%x: M {amp.dims = [A, B]}) -> V {
          %y = "amp.variance"(%x) {dims = [0]} : (M) -> V
          return %y : V
        }), .adjust = add_a_slope, .tolerance = 1e-5}),
        {"f32", {3001, 32}, 2}, {"f32", {-1000, 24}, 2});
}

static void plant_a_nan(Case *test) { test->arguments.items[0].elements[77].real = NAN; }

TEST(extrema_keep_nan) {
  CHECK_WITH(((Attempt){.program = MLIR(
        func.func @main(%x: M {amp.dims = [A, B]}) -> (V, V) {
          %high = "amp.amax"(%x) {dims = [1]} : (M) -> V
          %low = "amp.amin"(%x) {dims = [0]} : (M) -> V
          return %high, %low : V, V
        }), .adjust = plant_a_nan}),
        {"f32", {40, 300}}, {"f16", {40, 64}, .arch = "sm_75"}, {"f64", {40, 50}});
}

TEST(any_contraction_has_a_generated_kernel) {
  CHECK(MLIR(func.func @main(%x: M {amp.dims = [A, B]}, %w: M {amp.dims = [B, C]}) -> (M, M) {
          %y = "amp.mm"(%x, %w) : (M, M) -> M
          %z = "amp.linear"(%x, %x) : (M, M) -> M
          return %y, %z : M, M
        }),
        {"i32", {9, 70, 12}, 2}, {"f64", {5, -33, 7}, 2});
}

// ---- Prefix sums ----

TEST(prefix_sums_run_along_rows_and_columns) {
  CHECK(MLIR(func.func @main(%x: X {amp.dims = [A, B, C]}) -> X {
          %y = "amp.cumsum"(%x) {dim = 1, dtype = T} : (X) -> X
          return %y : X
        }),
        {"f32", {5, 7, 1}, 1}, {"bf16", {9, 40, 1}, 1}, {"f32", {3, 1001, 1}, 1},
        {"i64", {2, 5000, 1}, 1}, {"f32", {2, 20, 12}, 1}, {"i8", {1, 20, 5}, 1},
        {"f32", {1, 40004, 1}, 3}, {"f32", {2, -3001, 1}, 3}, {"f32", {1, 300, 8}, 3},
        {"f32", {1, -101, 3}, 3}, {"f32", {3, 64, 1}, 1, .misaligns = true});
}

// ---- Gathers and scatters ----

static const char *scatter(const char *accumulate) {
  static char text[512];
  snprintf(text, sizeof text, MLIR(
    func.func @main(%%x: M {amp.dims = [A, C]}, %%v: M {amp.dims = [B, C]},
                    %%i: tensor<?xi64> {amp.dims = [B]}) -> M {
      %%y = "amp.index_put"(%%x, %%v, %%i) {dim = 0, accumulate = %s} : (M, M, tensor<?xi64>) -> M
      return %%y : M
    }), accumulate);
  return text;
}

// One launch copies, and a sort takes one and another for each factor of 16.
TEST(the_last_of_colliding_stores_wins) {
  CHECK(scatter("false"),
        {"bf16", {4, 16, 16}, 2, 4}, {"f32", {50, 17, 5}, 5, 50}, {"f32", {900, 300, 8}, 6, 900},
        {"f32", {3, -16, 4}, 2, 3}, {"f32", {30, -257, 1}, 7, 30}, {"f32", {3, EMPTY, 4}, 2, 3});
}

TEST(colliding_sums_are_all_added) {
  CHECK(scatter("true"),
        {"f32", {4, 9, 8}, 2, 4}, {"f32", {2, 32, 3}, 6, 2}, {"f32", {400, 256, 16}, 7, 400},
        {"f32", {3, 5000, 1}, 9, 3}, {"f32", {5, 700, 12}, 8, 1}, {"i64", {9, -300, 2}, 9, 9},
        {"f32", {7, 200, 8}, 7, 7, .misaligns = true}, {"f16", {7, 100, 8}, 0, 7});
}

TEST(indices_may_differ_along_the_width) {
  CHECK(MLIR(func.func @main(%x: M {amp.dims = [A, C]}, %v: M {amp.dims = [B, C]},
                             %i: tensor<?x?xi64> {amp.dims = [B, C]}) -> M {
          %j = "amp.iota"() {size = C} : () -> tensor<?xi64>
          %y = "amp.index_put"(%x, %v, %i, %j) {dim = 0, accumulate = true}
              : (M, M, tensor<?x?xi64>, tensor<?xi64>) -> M
          return %y : M
        }),
        {"f32", {4, 5, 8}, 2, 4}, {"f32", {3, 150, 6}, 8, 3});
}

static const char gather[] = MLIR(
  func.func @main(%x: M {amp.dims = [A, C]}, %i: tensor<?xi64> {amp.dims = [B]}) -> M {
    %y = "amp.embedding"(%x, %i) : (M, tensor<?xi64>) -> M
    return %y : M
  });

// ---- Arithmetic ----

static void spread_over_all_magnitudes(Case *test) {
  static const double hardest[] = {0, INFINITY, NAN, 0x1p-149, 0.75, M_PI, 16367173 * 0x1p72};
  Tensor x = test->arguments.items[0];
  Random random = {2};
  for (int64_t e = 0; e < x.element_count; e++)
    x.elements[e].real = (float)(e < COUNT_OF(hardest) ? hardest[e]
        : ldexp(2 * random_unit(&random) - 1, (int)(e % 140) - 12));
}

TEST(sines_are_right_at_any_magnitude) {
  CHECK_WITH(((Attempt){.program = MLIR(
        func.func @main(%x: V {amp.dims = [A]}) -> (V, V, V) {
          %s = "amp.sin"(%x) : (V) -> V
          %c = "amp.cos"(%x) : (V) -> V
          %t = "amp.tan"(%x) : (V) -> V
          return %s, %c, %t : V, V, V
        }), .adjust = spread_over_all_magnitudes, .tolerance = 4 * 0x1p-23}),
        {"f32", {20000}});
}

static void span_the_range_of_exp(Case *test) {
  static const double hardest[] = {-0.0, INFINITY, -INFINITY, NAN, 0x1p127, -88.5, -200};
  Tensor x = test->arguments.items[0];
  for (int64_t e = 0; e < x.element_count; e++)
    x.elements[e].real = (float)(e < COUNT_OF(hardest) ? hardest[e] : (double)e / 10 - 89);
}

TEST(gates_are_right_at_any_magnitude) {
  CHECK_WITH(((Attempt){.program = MLIR(
        func.func @main(%x: V {amp.dims = [A]}) -> V {
          %y = "amp.silu"(%x) : (V) -> V
          return %y : V
        }), .adjust = span_the_range_of_exp, .tolerance = 3 * 0x1p-23}),
        {"f32", {2000}});
}

static void use_extreme_integers(Case *test) {
  DType dtype = test->arguments.items[0].dtype;
  Number values[] = {op_identity(OP_MAXIMUM, dtype), op_identity(OP_MINIMUM, dtype),
                     number_convert((Number){.integer = -1}, DTYPE_I64, dtype),
                     {.integer = 1}, {.integer = 2}, {.integer = 7}};
  for (int e = 0; e < COUNT_OF(values) * COUNT_OF(values); e++) {
    Number divisor = values[e / COUNT_OF(values)];
    test->arguments.items[0].elements[e] = values[e % COUNT_OF(values)];
    test->arguments.items[1].elements[e] = divisor.integer ? divisor : values[3];
  }
}

TEST(integers_wrap_round) {
  CHECK_WITH(((Attempt){.program = MLIR(
        func.func @main(%a: V {amp.dims = [A]}, %b: V {amp.dims = [A]}) -> (V, V, V, V, V) {
          %q = "amp.trunc_divide"(%a, %b) : (V, V) -> V
          %r = "amp.fmod"(%a, %b) : (V, V) -> V
          %p = "amp.pow"(%a, %b) : (V, V) -> V
          %m = "amp.mul"(%a, %b) : (V, V) -> V
          %s = "amp.abs"(%a) : (V) -> V
          return %q, %r, %p, %m, %s : V, V, V, V, V
        }), .adjust = use_extreme_integers}),
        {"i8", {36}}, {"ui8", {36}}, {"i32", {36}}, {"i64", {36}});
}

// clang-format on

TEST(gathers_load_whole_vectors) {
  CHECK(gather, {"bf16", {9, 33, 24}, 1, 9}, {"f32", {-9, 5, 3}, 1, 9});
}

static void run_unchecked(void *data) {
  Attempt *a = data;
  Case test = make_case(&a->cx, a->program, a->shape);
  run_on_gpu(&test, typed_graph(&a->cx, &test), a->shape);
}

// The kernels run to their end, and the simulator would object if they left their buffers.
TEST(a_bad_index_fails_the_call) {
  const Attempt attempts[] = {{.program = gather, .shape = {"f32", {4, 50, 8}, 0, 5}},
                              {.program = gather, .shape = {"f32", {EMPTY, 3, 8}, 0, 1}},
                              {.program = scatter("true"), .shape = {"f32", {4, 50, 8}, 0, 5}},
                              {.program = scatter("true"), .shape = {"f32", {EMPTY, 3, 8}, 0, 1}}};
  for (int i = 0; i < COUNT_OF(attempts); i++) {
    Attempt a = attempts[i];
    ampc_status status = context_try(&a.cx, run_unchecked, &a);
    context_clear(&a.cx);
    assert_error_holds("an index is out of range");
    assert_int_equal(status, AMPC_INVALID_INPUT);
  }
}

int test_cuda_kernels(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(maps_have_vectors_tails_and_a_last_resort),
      cmocka_unit_test(empty_tensors_launch_nothing),
      cmocka_unit_test(costly_work_on_few_axes_is_done_once),
      cmocka_unit_test(edges_of_a_cat_may_cut_vectors),
      cmocka_unit_test(transposes_go_through_tiles),
      cmocka_unit_test(rows_are_held_or_looped_over),
      cmocka_unit_test(columns_are_shared_by_a_block),
      cmocka_unit_test(totals_may_be_much_wider_than_their_terms),
      cmocka_unit_test(few_long_rows_are_split),
      cmocka_unit_test(long_rows_that_start_anywhere_are_peeled),
      cmocka_unit_test(a_split_softmax_or_variance_takes_one_sweep_fewer),
      cmocka_unit_test(extrema_keep_nan),
      cmocka_unit_test(any_contraction_has_a_generated_kernel),
      cmocka_unit_test(prefix_sums_run_along_rows_and_columns),
      cmocka_unit_test(the_last_of_colliding_stores_wins),
      cmocka_unit_test(colliding_sums_are_all_added),
      cmocka_unit_test(indices_may_differ_along_the_width),
      cmocka_unit_test(gathers_load_whole_vectors),
      cmocka_unit_test(a_bad_index_fails_the_call),
      cmocka_unit_test(sines_are_right_at_any_magnitude),
      cmocka_unit_test(gates_are_right_at_any_magnitude),
      cmocka_unit_test(integers_wrap_round),
  };
  return cmocka_run_group_tests_name("cuda_kernels", tests, NULL, NULL);
}
