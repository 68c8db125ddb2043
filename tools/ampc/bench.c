// ampc bench: reports an artifact's latency and the time of each of its kernels.
#include "measure.h"

#include <cpuid.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const double default_seconds = 1, milliseconds = 1e3, gigabyte = 1e9;

typedef struct {
  Model model;
  Budget budget; // 0 for a field that was not given.
  Symbol *symbols;
  bool wants_json, wants_help;
} Request;

typedef struct {
  const Model *model;
  Latency latency;
  KernelTimes kernels;
} Report;

static void print_help(void) {
  puts("usage: ampc bench ARTIFACT [INPUT...] [OPTION...]\n\n"
       "Measures the artifact's latency, and then the time of each kernel. Without\n"
       "input files it makes up inputs.\n");
  print_model_help();
  print_help_row("--dim", " NAME=N", "A dynamic size of made-up inputs (default: 1); repeatable");
  print_help_row("--seconds", " S", "How long each of the two measurements takes (default: 1)");
  print_help_row("--runs", " N", "Or how many runs each takes");
  print_help_row("--json", "", "Print JSON");
}

// ---- The command line ----

static bool take_seconds(Arguments *arguments, double *out_seconds) {
  const char *text;
  if (!take_value(arguments, "--seconds", &text))
    return false;
  char *end;
  *out_seconds = strtod(text, &end);
  if (*text && (*end || !isfinite(*out_seconds) || *out_seconds <= 0))
    usage_error(arguments, "error: --seconds cannot be '%s'; expected a positive number", text);
  return true;
}

static ExitStatus read_request(Pool *pool, Arguments *arguments, Request *request) {
  Budget *budget = &request->budget;
  while (has_next(arguments)) {
    if (take_help(arguments)) {
      request->wants_help = true;
      return EXIT_OK;
    }
    if (take_flag(arguments, "--json"))
      request->wants_json = true;
    else if (!take_count(arguments, "--runs", MAX_RUNS, &budget->runs) &&
             !take_seconds(arguments, &budget->seconds) &&
             !take_dim(pool, arguments, &request->symbols))
      take_model_word(arguments, &request->model);
  }
  if (finish_model_words(arguments, &request->model) != EXIT_OK)
    return arguments->status;
  if (budget->runs && budget->seconds > 0)
    return usage_error(arguments, "error: give --seconds or --runs, not both");
  if (request->symbols && request->model.source_count)
    return usage_error(arguments, "error: --dim is for made-up inputs; files have their own sizes");
  if (budget->runs)
    budget->seconds = INFINITY;
  else
    *budget = (Budget){MAX_RUNS, budget->seconds > 0 ? budget->seconds : default_seconds};
  return EXIT_OK;
}

// ---- The report ----

static const char *processor_name(Pool *pool) {
  const unsigned first_brand_leaf = 0x80000002;
  unsigned words[3][4] = {{0}};
  for (unsigned i = 0; i < 3; i++)
    __get_cpuid(first_brand_leaf + i, &words[i][0], &words[i][1], &words[i][2], &words[i][3]);
  char *name = pool_format(pool, "%.*s", (int)sizeof words, (const char *)words);
  for (size_t length = strlen(name); length && name[length - 1] == ' ';)
    name[--length] = 0;
  return printable(pool, name + strspn(name, " "));
}

static Array input_array(Pool *pool, const Model *model, size_t index) {
  const char *name = printable(pool, ampc_program_input(model->program, index)->name);
  return array_from_tensor(name, &model->inputs[index]);
}

static bool is_for_cuda(const Model *model) {
  return ampc_program_device(model->program) == kDLCUDA;
}

static double bandwidth(const KernelTime *kernel) {
  return kernel->seconds > 0 ? (double)kernel->bytes / kernel->seconds : 0;
}

static void print_kernels(KernelTimes kernels) {
  int width = (int)strlen("kernel");
  for (size_t i = 0; i < kernels.count; i++)
    if ((int)strlen(kernels.items[i].name) > width)
      width = (int)strlen(kernels.items[i].name);
  bool knows_peak = kernels.peak_bandwidth > 0;
  printf("\n%10s  %6s  %7s  %s%-*s  %s\n", "ms", "share", "GB/s", knows_peak ? "of peak  " : "",
         width, "kernel", "origin");
  for (const KernelTime *kernel = kernels.items; kernel < kernels.items + kernels.count; kernel++) {
    printf("%10.4f  %5.1f%%  %7.1f  ", kernel->seconds * milliseconds, 100 * kernel->share,
           bandwidth(kernel) / gigabyte);
    if (knows_peak)
      printf("%6.1f%%  ", 100 * bandwidth(kernel) / kernels.peak_bandwidth);
    printf("%-*s  %s\n", width, kernel->name, kernel->origin);
  }
}

static void print_text(Pool *pool, const Report *report) {
  const Model *model = report->model;
  const Latency *latency = &report->latency;
  printf("artifact  %s\n", printable(pool, model->path));
  if (is_for_cuda(model)) {
    printf("gpu       %s, rated for %.0f GB/s\n", report->kernels.gpu,
           report->kernels.peak_bandwidth / gigabyte);
  } else {
    printf("cpu       %s, code for %s\n", processor_name(pool), ampc_program_cpu(model->program));
    printf("threads   %s\n", model->threads ? pool_format(pool, "%d", model->threads) : "default");
  }
  for (size_t i = 0; i < model->input_count; i++) {
    Array input = input_array(pool, model, i);
    printf("input     %s: %s\n", input.name, array_type_text(pool, &input));
  }
  printf("runs      %zu\n", latency->runs);
  printf("latency   p50 %.4f  p90 %.4f  p99 %.4f  min %.4f  mean %.4f ms\n",
         latency->p50 * milliseconds, latency->p90 * milliseconds, latency->p99 * milliseconds,
         latency->min * milliseconds, latency->mean * milliseconds);
  print_kernels(report->kernels);
}

static json_t *inputs_json(Pool *pool, const Model *model) {
  json_t *inputs = json_array();
  for (size_t i = 0; i < model->input_count; i++) {
    Array input = input_array(pool, model, i);
    json_t *shape = json_array();
    for (int d = 0; d < input.rank; d++)
      json_array_append_new(shape, json_integer(input.shape[d]));
    json_array_append_new(inputs, json_pack("{s:s, s:s, s:o}", "name", input.name, "dtype",
                                            input.type->name, "shape", shape));
  }
  return inputs;
}

static json_t *latency_json(const Latency *latency) {
  return json_pack("{s:f, s:f, s:f, s:f, s:f}", "p50", latency->p50 * milliseconds, "p90",
                   latency->p90 * milliseconds, "p99", latency->p99 * milliseconds, "min",
                   latency->min * milliseconds, "mean", latency->mean * milliseconds);
}

static json_t *kernels_json(KernelTimes kernels) {
  json_t *list = json_array();
  for (const KernelTime *kernel = kernels.items; kernel < kernels.items + kernels.count; kernel++)
    json_array_append_new(list,
                          json_pack("{s:s, s:s, s:f, s:f, s:I}", "name", kernel->name, "origin",
                                    kernel->origin, "ms", kernel->seconds * milliseconds, "share",
                                    kernel->share, "bytes", (json_int_t)kernel->bytes));
  return list;
}

static void print_json(Pool *pool, const Report *report) {
  const Model *model = report->model;
  json_t *root = json_object();
  json_object_set_new(root, "artifact", json_string(printable(pool, model->path)));
  json_object_set_new(root, "cpu", json_string(processor_name(pool)));
  if (is_for_cuda(model)) {
    json_object_set_new(root, "gpu", json_string(report->kernels.gpu));
    json_object_set_new(root, "peak_gb_per_s",
                        json_real(report->kernels.peak_bandwidth / gigabyte));
  } else {
    json_object_set_new(root, "instruction_set", json_string(ampc_program_cpu(model->program)));
    json_object_set_new(root, "threads",
                        model->threads ? json_integer(model->threads) : json_null());
  }
  json_object_set_new(root, "inputs", inputs_json(pool, model));
  json_object_set_new(root, "runs", json_integer((json_int_t)report->latency.runs));
  json_object_set_new(root, "latency_ms", latency_json(&report->latency));
  json_object_set_new(root, "kernels", kernels_json(report->kernels));
  puts(pool_adopt(pool, json_dumps(root, JSON_INDENT(2) | JSON_REAL_PRECISION(6))));
  json_decref(root);
}

static ExitStatus carry_out(Pool *pool, Request *request) {
  Model *model = &request->model;
  Report report = {.model = model};
  ExitStatus status = load_model(pool, model);
  if (status == EXIT_OK)
    status = model->source_count ? read_inputs(pool, model, "-")
                                 : make_sample_inputs(pool, model, request->symbols);
  if (status == EXIT_OK)
    status = measure_latency(pool, model, request->budget, &report.latency);
  if (status == EXIT_OK)
    status = measure_kernels(pool, model, request->budget, &report.kernels);
  if (status == EXIT_OK)
    (request->wants_json ? print_json : print_text)(pool, &report);
  unload_model(model);
  return status;
}

ExitStatus run_bench(Pool *pool, Arguments *arguments) {
  Request request = {.model = model_for_arguments(pool, arguments)};
  ExitStatus status = read_request(pool, arguments, &request);
  if (status == EXIT_OK && request.wants_help)
    print_help();
  else if (status == EXIT_OK)
    status = carry_out(pool, &request);
  return status;
}
