#include "passes/patterns.h"

#include "passes/policy.h"

#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

// ---- Parsing ----

static bool parse_line(const char **at, long *out_line) {
  size_t digits = strspn(*at, "0123456789");
  *out_line = strtol(*at, NULL, 10);
  *at += digits;
  return digits > 0;
}

static bool parse_lines(const char *at, Pattern *pattern) {
  bool is_valid = parse_line(&at, &pattern->first_line);
  pattern->last_line = pattern->first_line;
  if (is_valid && *at == '-') {
    at++;
    is_valid = parse_line(&at, &pattern->last_line);
  }
  return is_valid && !*at && pattern->last_line >= pattern->first_line;
}

static ModuleGlob module_glob(Context *cx, const char *text) {
  return (ModuleGlob){text, format_string(cx, "%s.*", text)};
}

static Pattern parse_pattern(Context *cx, const Options *options, const char *whole) {
  static const char separator[] = " in ";
  Pattern pattern = {0};
  const char *text = whole, *colon = strrchr(whole, ':');
  const char *in = strstr(colon ? colon : whole, separator); // A path may hold the word too.
  if (in) {
    pattern.within = module_glob(cx, in + strlen(separator));
    text = copy_string(cx, whole, (size_t)(in - whole));
    colon = strrchr(text, ':');
  }
  if (!colon) {
    pattern.name = module_glob(cx, text);
    return pattern;
  }
  pattern.file = copy_string(cx, text, (size_t)(colon - text));
  if (colon == text || !parse_lines(colon + 1, &pattern))
    fail(cx, AMPC_INVALID_INPUT, place_in_policy_file(options, whole, NOWHERE),
         "the pattern '%s' must be like model.py:12 or model.py:12-30", whole);
  return pattern;
}

Patterns parse_patterns(Context *cx, const Options *options, Strings texts) {
  Patterns patterns = {0};
  FOR_EACH (text, texts)
    PUSH(cx, patterns, parse_pattern(cx, options, text));
  return patterns;
}

// ---- Writing ----

bool is_nameable(const char *name) {
  return name && *name && !strchr(name, ':') && !strstr(name, " in ");
}

const char *module_glob_text(Context *cx, const char *module, const char *wildcard) {
  Text glob = {0};
  text_append(cx, &glob, "%s", "");
  for (const char *at = module; *at; at++) {
    size_t digits = at == module || at[-1] == '.' ? strspn(at, "0123456789") : 0;
    if (wildcard && digits && (!at[digits] || at[digits] == '.')) {
      text_append(cx, &glob, "%s", wildcard);
      at += digits - 1;
    } else {
      text_append(cx, &glob, "%s%c", strchr("*?[\\", *at) ? "\\" : "", *at);
    }
  }
  return glob.items;
}

// ---- Matching ----

// A pattern may leave out directories at the start of the path.
static bool path_ends_in(const char *path, const char *end) {
  size_t length = strlen(path), end_length = strlen(end);
  return end_length <= length && strcmp(path + length - end_length, end) == 0 &&
         (end_length == length || path[length - end_length - 1] == '/');
}

static bool is_in_module(ModuleGlob glob, const Node *node) {
  const char *module = node->origin.module ? node->origin.module : ""; // The model itself.
  return fnmatch(glob.self, module, 0) == 0 || fnmatch(glob.children, module, 0) == 0;
}

static bool matches(const Pattern *pattern, const Node *node) {
  Location place = node->origin.location;
  if (pattern->within.self && !is_in_module(pattern->within, node))
    return false;
  if (pattern->file)
    return place.file && place.line >= pattern->first_line && place.line <= pattern->last_line &&
           path_ends_in(place.file, pattern->file);
  return strcmp(pattern->name.self, node_aten_name(node)) == 0 ||
         strcmp(pattern->name.self, node_info(node)->name) == 0 ||
         is_in_module(pattern->name, node);
}

bool any_pattern_matches(Patterns patterns, const Node *node) {
  for (int i = 0; i < patterns.count; i++)
    if (matches(&patterns.items[i], node))
      return true;
  return false;
}

// ---- Patterns with no effect ----

bool is_disabled_region(const Node *node) {
  return node->op == OP_AUTOCAST && (!node->attrs.enabled || node->attrs.dtype == DTYPE_F32);
}

static bool needs_region(const char *option) { return strcmp(option, "ignore_regions") == 0; }

static bool matches_in_block(const Pattern *pattern, const Block *block, bool lacks_region) {
  FOR_EACH (node, block->nodes) {
    if (node->op != OP_AUTOCAST && !lacks_region && matches(pattern, node))
      return true;
    if (node->body &&
        matches_in_block(pattern, node->body, lacks_region && !is_disabled_region(node)))
      return true;
  }
  return false;
}

bool pattern_applies(const Graph *graph, const char *option, const char *text) {
  Pattern pattern = parse_pattern(graph->cx, graph->options, text);
  return matches_in_block(&pattern, &graph->body, needs_region(option));
}

static _Noreturn void fail_unmatched(Context *cx, Location where, const char *option,
                                     const char *text) {
  fail(cx, AMPC_INVALID_INPUT, where, "%s '%s' matches no op, module or source line %s", option,
       text, needs_region(option) ? "in a disabled region" : "of the model");
}

static void require_each_applies(const Graph *graph, const char *option, Strings texts) {
  FOR_EACH (text, texts)
    if (!pattern_applies(graph, option, text))
      fail_unmatched(graph->cx, place_in_policy_file(graph->options, text, graph->location), option,
                     text);
}

void require_patterns_match(const Graph *graph) {
  if (graph->has_final_types)
    return;
  require_each_applies(graph, "keep_f32", graph->options->keep_f32);
  require_each_applies(graph, "force_low", graph->options->force_low);
  require_each_applies(graph, "ignore_regions", graph->options->ignore_regions);
}

void require_policy_file_matches(Context *cx, const Options *options, Graphs graphs) {
  FOR_EACH (setting, options->policy_file) {
    bool applies = !setting.is_pattern || !graphs.count;
    FOR_EACH (graph, graphs)
      applies =
          applies || graph->has_final_types || pattern_applies(graph, setting.name, setting.value);
    if (!applies)
      fail_unmatched(cx, setting.place, setting.name, setting.value);
  }
}
