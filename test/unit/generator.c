#include "generator.h"

#include "mlir/export.h"
#include "mlir/import.h"

#include <string.h>

enum { MAX_ELEMENTS = 24000, MAX_LARGE_ELEMENTS = 150000, MAX_TEST_RANK = 5 };

int64_t *case_symbols(const Case *test, const Graph *graph) {
  int64_t *values = NEW_ARRAY(graph->cx, int64_t, graph->symbols.count);
  for (int i = 0; i < graph->symbols.count; i++) {
    const char *name = expr_as_atom(graph->symbols.items[i])->name;
    values[i] = *(const int64_t *)map_find(&test->symbols, name, strlen(name));
  }
  return values;
}

// ---- Sizes and types ----

// Mostly small, but often enough past the edge of a vector or a tile.
static int random_length(Generator *g) {
  Random *random = g->random;
  if (g->is_large && random_chance(random, 45))
    return RANDOM_PICK(random, int, 100, 257, 257, 400, 400, 1030, 66000);
  if (random_chance(random, 2))
    return 0;
  return random_chance(random, 65) ? random_between(random, 1, 8)
                                   : RANDOM_PICK(random, int, 16, 17, 32, 33, 64, 70, 130);
}

const Expr *random_size(Generator *g) {
  const Graph *graph = g->builder.graph;
  if (graph->symbols.count && random_chance(g->random, 30))
    return graph->symbols.items[random_below(g->random, graph->symbols.count)];
  return expr_int(g->cx, random_length(g));
}

DType random_dtype(Generator *g) {
  if (random_chance(g->random, 20))
    return (DType)random_between(g->random, DTYPE_BOOL, DTYPE_I64);
  return RANDOM_PICK(g->random, DType, DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_F32, DTYPE_BF16,
                     DTYPE_BF16, DTYPE_F16, DTYPE_F64);
}

int64_t size_value(const Generator *g, const Expr *size) {
  return expr_evaluate(g->cx, size, g->symbols);
}

bool is_affordable(const Generator *g, Sizes sizes) {
  double elements = 1;
  FOR_EACH (size, sizes) // An empty dimension may be reduced away, and leave the others.
    elements *= size_value(g, size) ? (double)size_value(g, size) : 1;
  return sizes.count <= MAX_TEST_RANK &&
         elements <= (g->is_large ? MAX_LARGE_ELEMENTS : MAX_ELEMENTS);
}

// ---- Arguments ----

// The dimensions in a random order, with gaps.
static Sizes random_strides(Generator *g, Type type) {
  int order[MAX_RANK] = {0};
  for (int d = 0; d < type.rank; d++) {
    int other = random_below(g->random, d + 1);
    order[d] = order[other];
    order[other] = d;
  }
  Sizes strides = {NEW_ARRAY(g->cx, const Expr *, type.rank), type.rank};
  const Expr *stride = expr_int(g->cx, random_chance(g->random, 15) ? 2 : 1);
  for (int i = 0; i < type.rank; i++) {
    strides.items[order[i]] = stride;
    int gap = random_chance(g->random, 20) ? 3 : 0;
    stride = expr_mul(g->cx, stride, expr_offset(g->cx, type.sizes[order[i]], gap));
  }
  return strides;
}

static Value *add_argument(Generator *g, Type type, Port port) {
  Graph *graph = g->builder.graph;
  Value *value = value_create(graph, type, NULL);
  if (random_chance(g->random, 25))
    port.strides = random_strides(g, type);
  PUSH(g->cx, graph->arguments, port);
  PUSH(g->cx, graph->body.arguments, value);
  PUSH(g->cx, g->test->arguments, tensor_of_type(g->cx, type, g->symbols));
  return value;
}

static Tensor *last_argument(const Generator *g) {
  return &g->test->arguments.items[g->test->arguments.count - 1];
}

static void fill_last_argument(Generator *g, double magnitude) {
  Tensor *tensor = last_argument(g);
  for (int64_t e = 0; e < tensor->element_count; e++) {
    double value = 2 * random_unit(g->random) - 1;
    if (dtype_is_float(tensor->dtype))
      value *= magnitude;
    else
      value = tensor->dtype == DTYPE_BOOL ? value > -0.3 : 9 * value;
    tensor->elements[e] = number_convert((Number){.real = value}, DTYPE_F64, tensor->dtype);
  }
}

Value *new_argument(Generator *g, DType dtype, Sizes sizes) {
  Value *value = add_argument(g, tensor_type(g->cx, dtype, sizes.items, sizes.count), (Port){0});
  fill_last_argument(g, 2);
  return value;
}

Value *new_weight(Generator *g, DType dtype, Sizes sizes) {
  Port port = {.param = format_string(g->cx, "w%d", g->test->arguments.count)};
  Value *value = add_argument(g, tensor_type(g->cx, dtype, sizes.items, sizes.count), port);
  fill_last_argument(g, 0.5);
  return value;
}

Value *new_indices(Generator *g, Sizes sizes, int64_t least, int64_t end) {
  DType dtype = random_chance(g->random, 75) ? DTYPE_I64 : DTYPE_I32;
  Value *value = add_argument(g, tensor_type(g->cx, dtype, sizes.items, sizes.count), (Port){0});
  Tensor *tensor = last_argument(g);
  for (int64_t e = 0; e < tensor->element_count; e++)
    tensor->elements[e].integer = least + random_below(g->random, (int)(end - least));
  return value;
}

Value *new_number(Generator *g) {
  DType dtype = random_chance(g->random, 70) ? DTYPE_F64 : DTYPE_I64;
  Value *value = add_argument(g, (Type){.dtype = dtype, .is_number = true}, (Port){0});
  fill_last_argument(g, 2);
  return value;
}

static void add_symbols(Generator *g) {
  static const char *const names[] = {"n", "m"};
  int count = random_chance(g->random, 50) ? 0 : random_between(g->random, 1, COUNT_OF(names));
  for (int i = 0; i < count && i < COUNT_OF(names); i++) {
    // Whatever the code is tuned for, it must be right for the size that it gets.
    int64_t typical = RANDOM_PICK(g->random, int64_t, 0, 0, 1000, 100000);
    *map_slot(g->cx, &g->builder.graph->typical_sizes, names[i], 1) =
        COPY_ARRAY(g->cx, int64_t, &typical, 1);
    Port port = {.symbol = graph_symbol(g->builder.graph, names[i])};
    g->symbols[i] = random_length(g);
    *map_slot(g->cx, &g->test->symbols, names[i], 1) =
        COPY_ARRAY(g->cx, int64_t, &g->symbols[i], 1);
    add_argument(g, (Type){.dtype = DTYPE_I64, .is_number = true}, port);
    last_argument(g)->elements[0].integer = g->symbols[i];
  }
}

static void add_input(Generator *g) {
  const Expr *sizes[4] = {0};
  Sizes shape = {sizes, RANDOM_PICK(g->random, int, 1, 2, 2, 2, 3, 3, 3, 4, 4)};
  do {
    for (int d = 0; d < shape.count; d++)
      sizes[d] = random_size(g);
  } while (!is_affordable(g, shape));
  PUSH(g->cx, g->pool, new_argument(g, random_dtype(g), shape));
}

// ---- Ops ----

static Value *pick_value(Generator *g) {
  int last = g->pool.count - 1;
  ENSURE(g->cx, g->pool.items != NULL);
  return g->pool.items[random_chance(g->random, 70) ? last : random_below(g->random, last + 1)];
}

static Value *apply_in_region(Generator *g, Recipe recipe, Value *x, bool has_lists) {
  Generator outer = *g;
  Attrs attrs = {.enabled = random_chance(g->random, 50),
                 .dtype = RANDOM_PICK(g->random, DType, DTYPE_BF16, DTYPE_F16)};
  Block *body = g->builder.block = NEW(g->cx, Block);
  g->is_lowering = attrs.enabled && has_lists;
  Value *inner = recipe(g, x);
  *g = outer;
  if (!inner)
    return NULL;
  Node *region = build_node(&g->builder, OP_AUTOCAST, (Values){0}, &attrs);
  region->body = body;
  PUSH(g->cx, body->yields, inner);
  PUSH(g->cx, region->results, value_create(g->builder.graph, inner->type, region));
  return node_result(region);
}

static void add_ops(Generator *g, bool has_lists) {
  int wanted = random_between(g->random, 1, 12);
  for (int tries = 0; wanted > 0 && tries < 100; tries++) {
    Recipe recipe = random_recipe(g->random);
    Value *x = pick_value(g);
    Value *y =
        random_chance(g->random, 10) ? apply_in_region(g, recipe, x, has_lists) : recipe(g, x);
    if (y && !y->type.is_number && is_affordable(g, type_sizes(y->type))) {
      PUSH(g->cx, g->pool, y);
      wanted--;
    }
  }
}

// ---- Results and options ----

static void add_result(Generator *g, Value *value) {
  Graph *graph = g->builder.graph;
  Port port = {0};
  if (random_chance(g->random, 8)) {
    port = (Port){.is_written = true, .writes = graph->arguments.count};
    Value *target = new_argument(g, value->type.dtype, type_sizes(value->type));
    value = build_binary(&g->builder, OP_ADD, target, value);
  } else if (random_chance(g->random, 25)) {
    port.strides = random_strides(g, value->type);
  }
  PUSH(g->cx, graph->results, port);
  PUSH(g->cx, graph->body.yields, value);
}

static void add_setting(Generator *g, const char *name, const char *value) {
  PUSH(g->cx, g->test->settings, ((Setting){name, value}));
}

// Returns whether the policy has op lists.
static bool choose_options(Generator *g) {
  bool has_lists = random_chance(g->random, 90), has_region = random_chance(g->random, 65);
  add_setting(g, "policy",
              has_lists ? RANDOM_PICK(g->random, const char *, "cpu", "cpu", "cuda")
                        : RANDOM_PICK(g->random, const char *, "true", "downcast"));
  if (has_region)
    add_setting(g, "dtype", RANDOM_PICK(g->random, const char *, "bf16", "f16"));
  if (random_chance(g->random, 50))
    add_setting(g, "freeze", "true");
  if (random_chance(g->random, 10))
    add_setting(g, "keep_f32", RANDOM_PICK(g->random, const char *, "linear", "matmul", "softmax"));
  g->is_lowering = has_lists && has_region;
  return has_lists;
}

Case generate_case(Context *cx, uint64_t seed) {
  static const Options options = {0};
  Graph *graph = graph_create(cx, &options, "main", NOWHERE);
  Case test = {0};
  Generator g = {.cx = cx,
                 .random = &(Random){seed},
                 .builder = {.graph = graph, .block = &graph->body},
                 .test = &test};
  g.is_large = random_chance(g.random, 5);
  bool has_lists = choose_options(&g);
  add_symbols(&g);
  add_input(&g);
  if (random_chance(g.random, 50))
    add_input(&g);
  add_ops(&g, has_lists);
  add_result(&g, g.pool.items[g.pool.count - 1]);
  while (random_chance(g.random, 45))
    add_result(&g, g.pool.items[random_below(g.random, g.pool.count)]);
  graph_remove_dead(graph);
  test.text = export_mlir(cx, (Graphs){&graph, 1, 1}, false);
  return test;
}

Case fill_written_case(Context *cx, const WrittenCase *written, uint64_t seed) {
  static const Options options = {0};
  Case test = {.text = written->text};
  Generator g = {.cx = cx, .random = &(Random){seed}, .test = &test};
  *map_slot(cx, &test.symbols, "n", 1) = (void *)&written->n;
  const Graph *graph =
      import_mlir(cx, &options, "case.mlir", test.text, strlen(test.text)).items[0];
  FOR_EACH (argument, graph->body.arguments) {
    PUSH(cx, test.arguments, tensor_of_type(cx, argument->type, &written->n));
    fill_last_argument(&g, 2);
  }
  return test;
}
