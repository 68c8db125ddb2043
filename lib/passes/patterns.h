// Matches nodes against the patterns of the keep_f32, force_low and ignore_regions options.
#ifndef AMPC_PASSES_PATTERNS_H
#define AMPC_PASSES_PATTERNS_H

#include "ir/graph.h"

typedef struct {
  const char *self, *children; // Globs for some modules, and for everything inside them.
} ModuleGlob;

typedef struct {
  ModuleGlob name;  // An op's name or a module glob, unless there is a file.
  const char *file; // For a range of lines.
  long first_line, last_line;
  ModuleGlob within; // What follows " in ", if anything does.
} Pattern;

typedef LIST(Pattern) Patterns;

Patterns parse_patterns(Context *cx, const Options *options, Strings texts);
bool any_pattern_matches(Patterns patterns, const Node *node);

// Whether a pattern can hold the name, which may be NULL: a pattern is split at ":" and " in ".
bool is_nameable(const char *name);

// `module` with `wildcard` for each part that is a number, and escaped for use as a glob.
const char *module_glob_text(Context *cx, const char *module, const char *wildcard);

// Whether the node is a region that is disabled, or has the type f32.
bool is_disabled_region(const Node *node);

// Whether `text`, as a value of the option with this name, selects an op of the graph.
bool pattern_applies(const Graph *graph, const char *option, const char *text);

// Fails if a pattern would have no effect. That is a mistake only if the graph is the whole model.
void require_patterns_match(const Graph *graph);

// The same for those that a policy file gave, each of which must apply to one of the graphs.
void require_policy_file_matches(Context *cx, const Options *options, Graphs graphs);

#endif
