// The text and JSON of reports, and their life in the public API.
#include "support.h"

#include "ampc/analysis.h"
#include "report/report.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

CONTEXT_TEST(names_stay_plain_text) {
  assert_string_equal(printable_text(cx, "a\x1b[0m\n\x7f"), "a\\x1b[0m\\x0a\\x7f");
  assert_string_equal(printable_text(cx, "caf\xc3\xa9 \xf0\x9f\x99\x82"),
                      "caf\xc3\xa9 \xf0\x9f\x99\x82");
  // Cut short, overlong, a surrogate, and a mark that reverses the text after it.
  assert_string_equal(printable_text(cx, "\xe2\x80"), "\\xe2\\x80");
  assert_string_equal(printable_text(cx, "\xc0\xaf"), "\\xc0\\xaf");
  assert_string_equal(printable_text(cx, "\xed\xa0\x80"), "\\xed\\xa0\\x80");
  assert_string_equal(printable_text(cx, (char[]){'\xe2', '\x80', '\xae', 0}), "\\xe2\\x80\\xae");
}

CONTEXT_TEST(amounts_have_three_digits_or_commas) {
  assert_string_equal(bytes_text(cx, 999), "999 B");
  assert_string_equal(bytes_text(cx, 1540), "1.5 kB");
  assert_string_equal(bytes_text(cx, 99960), "100 kB");
  assert_string_equal(bytes_text(cx, 999600), "1.0 MB");
  assert_string_equal(count_text(cx, 1, "op"), "1 op");
  assert_string_equal(count_text(cx, 1002003, "op"), "1,002,003 ops");
}

CONTEXT_TEST(paragraphs_wrap_between_words) {
  Report *report = report_create(cx, "test");
  const char *word = format_string(cx, "%0*d", REPORT_WIDTH - 4, 0);
  report_gap(report);
  report_paragraph(report, 2, "%s a b %s%s", word, word, word);
  report_gap(report);
  report_heading(report, "Next");
  report_line(report, 2, "%s", "");
  assert_string_equal(report->text.items,
                      format_string(cx, "  %s a\n  b\n  %s%s\n\nNext\n\n", word, word, word));
}

CONTEXT_TEST(tables_align_characters) {
  Report *report = report_create(cx, "test");
  Table table = {.alignments = "lrl"};
  table_add_row(cx, &table, "\xc3\xa9", "1", "");
  table_add_row(cx, &table, "abc", "200", "\t");
  report_table(report, 1, &table);
  assert_string_equal(report->text.items, " \xc3\xa9      1\n abc  200  \\x09\n");
}

static void remove_file(void *path) { unlink(path); }

static const char *file_with(Context *cx, const char *suffix, const char *text) {
  char *path = format_string(cx, "%s/ampc-report-XXXXXX%s", P_tmpdir, suffix);
  int descriptor = mkstemps(path, (int)strlen(suffix));
  context_defer(cx, remove_file, path);
  assert_int_equal(write(descriptor, text, strlen(text)), strlen(text));
  close(descriptor);
  return path;
}

CONTEXT_TEST(only_source_files_are_quoted) {
  Report *report = report_create(cx, "test");
  const char *path = file_with(cx, ".py", "\xef\xbb\xbfx = 1\r\n\r\n\t y = 2 ");
  assert_string_equal(source_line(report, (Location){path, 1, 0}), "x = 1");
  assert_string_equal(source_line(report, (Location){path, 3, 0}), "y = 2");
  for (int line = 0; line <= 4; line += 2)
    assert_null(source_line(report, (Location){path, line, 0}));
  assert_null(source_line(report, (Location){file_with(cx, ".txt", "private"), 1, 0}));
  assert_null(source_line(report, (Location){"absent.py", 1, 0}));
  assert_null(source_line(report, NOWHERE));

  report_quote(report, 0, (Location){path, 3, 0}, "here");
  assert_non_null(strstr(report->text.items, ".py:3: here\n  | y = 2\n"));
  assert_string_equal(place_text(cx, (Location){"/env/site-packages/a/b.py", 7, 0}), "a/b.py:7");
}

CONTEXT_TEST(json_takes_any_name_and_number) {
  Report *report = report_create(cx, "test");
  json_put_text(cx, report->json, "name", "\xc3\xa9\n\xff");
  json_put(cx, report->json, "least", json_number(-INFINITY));
  json_put_place(report, report->json, NOWHERE);
  assert_string_equal(json_render(cx, report->json, JSON_COMPACT),
                      "{\"version\":1,\"analysis\":\"test\",\"name\":\"\\u00E9\\n\\\\xff\","
                      "\"least\":\"-inf\",\"file\":null,\"line\":null,\"source\":null}");
}

static ampc_module *parse_product(void) {
  static const char text[] =
      "!t = tensor<2x2xf32>\n"
      "func.func @main(%x: !t, %w: !t {amp.param = \"w\"}) -> !t attributes {amp.dtype = f16} {\n"
      "  %y = \"amp.mm\"(%x, %w) : (!t, !t) -> !t\n"
      "  return %y : !t\n"
      "}\n";
  ampc_module *module;
  assert_int_equal(ampc_module_parse("m.mlir", text, strlen(text), NULL, &module), AMPC_OK);
  return module;
}

static void a_report_outlives_its_module_and_leaves_it_alone(void **state) {
  (void)state;
  ampc_module *module = parse_product();
  float rows[] = {1, 2, -9e9F, 3, 7e4F}; // The third is not an element.
  DLTensor weight = {rows, {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, (int64_t[]){2, 2}, (int64_t[]){3, 1},
                     0};
  assert_int_equal(ampc_module_set_weight(module, "w", &weight), AMPC_OK);
  ampc_report *report;
  const char *text;
  assert_int_equal(ampc_explain(module, NULL, &report), AMPC_OK);
  assert_int_equal(ampc_module_emit(module, "mlir", &text), AMPC_OK);
  assert_null(strstr(text, "amp.cast"));
  ampc_module_free(module);

  assert_int_equal(ampc_report_render(report, "text", &text), AMPC_OK);
  assert_non_null(strstr(text, "The constant 70000 in 'w' does not fit f16"));
  assert_int_equal(ampc_report_render(report, "pdf", &text), AMPC_INVALID_INPUT);
  assert_error_holds("no format 'pdf'");
  assert_null(text);
  ampc_report_free(report);
  ampc_report_free(NULL);
}

static void a_failed_analysis_leaves_the_module_usable(void **state) {
  (void)state;
  ampc_module *module = parse_product();
  ampc_report *report = (ampc_report *)&report;
  assert_int_equal(ampc_explain(NULL, NULL, &report), AMPC_INVALID_INPUT);
  assert_null(report);
  assert_int_equal(ampc_explain(module, &(ampc_explain_options){0}, &report), AMPC_INVALID_INPUT);
  assert_error_holds("AMPC_EXPLAIN_OPTIONS_INIT");

  struct {
    ampc_explain_options known;
    int64_t unknown;
  } newer = {{.struct_size = sizeof newer}, 1};
  assert_int_equal(ampc_explain(module, &newer.known, &report), AMPC_UNSUPPORTED);
  newer.unknown = 0;
  assert_int_equal(ampc_explain(module, &newer.known, &report), AMPC_OK);
  ampc_report_free(report);
  ampc_module_free(module);
}

int test_report(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(names_stay_plain_text),
      cmocka_unit_test(amounts_have_three_digits_or_commas),
      cmocka_unit_test(paragraphs_wrap_between_words),
      cmocka_unit_test(tables_align_characters),
      cmocka_unit_test(only_source_files_are_quoted),
      cmocka_unit_test(json_takes_any_name_and_number),
      cmocka_unit_test(a_report_outlives_its_module_and_leaves_it_alone),
      cmocka_unit_test(a_failed_analysis_leaves_the_module_usable),
  };
  return cmocka_run_group_tests_name("report", tests, NULL, NULL);
}
