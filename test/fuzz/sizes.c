// Size expressions have two readers: the compiler's, which simplifies them, and the command's,
// which only evaluates them. They must agree.
#include "fuzz.h"

#include "tools/ampc/sizes.h"
#undef NEW_ARRAY // The compiler has its own.

#include "mlir/size_parser.h"

#include <string.h>

static const char *const names[] = {"n", "m", "k"};
static const int64_t values[] = {7, 12, 1};

typedef struct {
  Context cx;
  const char *text, *simplified;
  int64_t value;
} Size;

static void simplify(void *data) {
  Size *size = data;
  Graph *graph = graph_create(&size->cx, &DEFAULT_OPTIONS, "f", NOWHERE);
  for (int i = 0; i < COUNT_OF(names); i++)
    graph_symbol(graph, names[i]);
  const Expr *parsed = parse_size(graph, size->text, NOWHERE);
  size->simplified = expr_text(&size->cx, parsed);
  size->value = expr_evaluate(&size->cx, parsed, values);
}

static bool read_size(const char *bytes, size_t length) {
  Pool pool = {0};
  Symbol *symbols = NULL;
  for (int i = 0; i < COUNT_OF(names); i++)
    symbol_named(&pool, &symbols, names[i], 1)->value = values[i];
  Size size = {.text = memcpy(pool_allocate(&pool, length + 1, 1), bytes, length)};
  int64_t plain, simplified;
  bool has_value = evaluate_size(&pool, &symbols, size.text, &plain);
  ampc_status status = context_try(&size.cx, simplify, &size);
  PROMISE(status != AMPC_INTERNAL);
  if (status == AMPC_OK && has_value)
    PROMISE(plain == size.value);
  if (status == AMPC_OK && evaluate_size(&pool, &symbols, size.simplified, &simplified))
    PROMISE(simplified == size.value);
  context_clear(&size.cx);
  pool_clear(&pool);
  return status == AMPC_OK;
}

static void make_seeds(SeedSink sink) {
  static const char *const seeds[] = {
      "(n + 1) // 2",         "2 * n * m - k",    "min(n, 4) + max(m - n, 0)",
      "(4 * n + m % 4) // 8", "n * m // (k + 1)", "-(n // 2 + 1) // 4"};
  for (int i = 0; i < COUNT_OF(seeds); i++)
    sink.take(seeds[i], strlen(seeds[i]), sink.data);
}

const FuzzTarget fuzz_sizes = {"sizes", read_size, make_seeds, NULL, false};
