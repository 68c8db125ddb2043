// Running a pass inside loops and library calls.
#include "support.h"

#include "ir/verify.h"
#include "mlir/import.h"
#include "passes/passes.h"

static Graph *chain_of_loops(Context *cx, int count) {
  Text text = {0};
  text_append(cx, &text, "func.func @main(%%x0: tensor<4xf32>) -> tensor<4xf32> {\n");
  for (int i = 0; i < count; i++)
    text_append(cx, &text,
                "%%x%d = \"amp.scan\"(%%x%d) ({\n"
                "^step(%%h: tensor<4xf32>):\n"
                "  %%next = \"amp.tanh\"(%%h) : (tensor<4xf32>) -> tensor<4xf32>\n"
                "  \"amp.yield\"(%%next) : (tensor<4xf32>) -> ()\n"
                "}) {carries = 1, size = 3, sliced = 0} : (tensor<4xf32>) -> tensor<4xf32>\n",
                i + 1, i);
  text_append(cx, &text, "return %%x%d : tensor<4xf32>\n}\n", count);
  Options *options = NEW(cx, Options);
  *options = DEFAULT_OPTIONS;
  return import_mlir(cx, options, "loops.mlir", text.items, (size_t)text.count).items[0];
}

static int table_entries;

static void count_table_entries(Graph *graph) { table_entries += graph->value_count; }

// Each attention on CUDA is a body, so tables of the whole graph would make depth quadratic.
CONTEXT_TEST(a_body_pays_only_for_its_own_values) {
  run_on_bodies(chain_of_loops(cx, 1), count_table_entries);
  int for_one = table_entries;
  assert_true(for_one > 0);

  Graph *graph = chain_of_loops(cx, 50);
  table_entries = 0;
  run_on_bodies(graph, count_table_entries);
  assert_int_equal(table_entries, 50 * for_one);
  verify_graph(graph);
}

int test_bodies(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_body_pays_only_for_its_own_values)};
  return cmocka_run_group_tests_name("bodies", tests, NULL, NULL);
}
