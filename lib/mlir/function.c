#include "mlir/function.h"

#include "ir/policy_file.h"
#include "mlir/size_parser.h"
#include "mlir/types.h"

#include <string.h>

static void read_condition(Graph *graph, const char *text) {
  Context *cx = graph->cx;
  const char *relation = strpbrk(text, "=!<>");
  if (!relation || relation[1] != '=')
    fail(cx, AMPC_INVALID_INPUT, graph->location,
         "amp.requires needs two sizes joined by ==, !=, <= or >=, not \"%s\"", text);
  const Expr *left =
      parse_size(graph, copy_string(cx, text, (size_t)(relation - text)), graph->location);
  const Expr *right = parse_size(graph, relation + 2, graph->location);
  Requirement requirement = {.left = *relation == '>' ? right : left,
                             .right = *relation == '>' ? left : right,
                             .relation = *relation == '=' ? REQUIRE_EQUAL : REQUIRE_AT_MOST,
                             .message = format_string(cx, "the model needs %s", text)};
  if (*relation == '!')
    requirement.relation = REQUIRE_UNEQUAL;
  PUSH(cx, graph->requirements, requirement);
  PUSH(cx, graph->conditions, text);
}

static void read_conditions(Field field, MlirAttribute list) {
  int count = list_length(field, list, "a list of strings");
  for (int i = 0; i < count; i++)
    read_condition(field.graph, read_string(field, mlirArrayAttrGetElement(list, i)));
}

static const char typical_name[] = "amp.typical";

void read_typical_sizes(Bridge *bridge, Graph *graph, MlirOperation function) {
  Context *cx = graph->cx;
  MlirAttribute sizes =
      mlirOperationGetDiscardableAttributeByName(function, string_ref(typical_name));
  if (mlirAttributeIsNull(sizes))
    return;
  Field field = {bridge, graph, graph->location, typical_name};
  if (!mlirAttributeIsADictionary(sizes))
    fail(cx, AMPC_INVALID_INPUT, field.where, "%s must be a dictionary, as in {n = 512}",
         field.name);
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(sizes); i++) {
    MlirNamedAttribute named = mlirDictionaryAttrGetElement(sizes, i);
    const char *name = bridge_string(bridge, mlirIdentifierStr(named.name), field.where);
    int64_t size = read_integer(field, named.attribute);
    if (size < 0 || size > INT32_MAX)
      fail(cx, AMPC_INVALID_INPUT, field.where, "%s cannot give %s the size %lld", field.name, name,
           (long long)size);
    *map_slot(cx, &graph->typical_sizes, name, strlen(name)) = COPY_ARRAY(cx, int64_t, &size, 1);
  }
}

static void check_typical_names(Field field, MlirAttribute sizes) {
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(sizes); i++) {
    MlirStringRef name = mlirIdentifierStr(mlirDictionaryAttrGetElement(sizes, i).name);
    if (!graph_find_symbol(field.graph, bridge_string(field.bridge, name, field.where)))
      fail(field.graph->cx, AMPC_INVALID_INPUT, field.where,
           "%s names '%.*s', which is not a symbol", field.name, (int)name.length, name.data);
  }
}

static void write_typical_sizes(const Bridge *bridge, const Graph *graph, Dictionary *dictionary) {
  LIST(MlirNamedAttribute) sizes = {0};
  FOR_EACH (symbol, graph->symbols) {
    const Atom *atom = expr_as_atom(symbol);
    if (atom->typical)
      PUSH(graph->cx, sizes,
           mlirNamedAttributeGet(mlirIdentifierGet(bridge->mlir, string_ref(atom->name)),
                                 write_integer(bridge, atom->typical)));
  }
  if (sizes.count)
    dictionary_add(bridge, dictionary, typical_name,
                   mlirDictionaryAttrGet(bridge->mlir, sizes.count, sizes.items));
}

// Makes `captured` the `dtype` option, unless that is given and the function allows another.
static void settle_dtype(Graph *graph, DType captured) {
  Context *cx = graph->cx;
  DType wanted = graph->options->dtype;
  if (captured && !dtype_is_low(captured) && captured != DTYPE_F32)
    fail(cx, AMPC_INVALID_INPUT, graph->location, "amp.dtype must be bf16, f16 or f32, not %s",
         dtype_name(captured));
  if (graph->tied_to_dtype && !captured)
    fail(cx, AMPC_INVALID_INPUT, graph->location, "amp.tied_to_dtype needs amp.dtype");
  if (captured && wanted && wanted != captured && graph->tied_to_dtype)
    fail(cx, AMPC_INVALID_INPUT, graph->location,
         "cannot compile for %s: the code at %s read the autocast type when the model was captured "
         "under %s; export it again with dtype=\"%s\"",
         dtype_name(wanted), graph->tied_to_dtype, dtype_name(captured), dtype_name(wanted));
  if (captured && wanted && wanted != captured && graph->has_final_types)
    fail(cx, AMPC_INVALID_INPUT, graph->location,
         "cannot compile for %s: --autocast has already given this function its types, for %s",
         dtype_name(wanted), dtype_name(captured));
  graph->captured_dtype = captured;
  if (!wanted)
    graph_own_options(graph)->dtype = captured;
}

// Makes the function's own policy file the `policy` option, unless that is given.
static void settle_policy(Graph *graph) {
  const Options *given = graph->options;
  if (!graph->policy || given->names_policy || given->policy_file.count)
    return;
  Options *options = graph_own_options(graph);
  *options = options_copy(graph->cx, options);
  read_policy_text(graph->cx, options,
                   format_string(graph->cx, "%s(amp.policy)", graph->location.file), graph->policy,
                   strlen(graph->policy));
}

void read_function_attributes(Bridge *bridge, Graph *graph, MlirOperation function) {
  DType captured = DTYPE_NONE;
  for (intptr_t i = 0; i < mlirOperationGetNumDiscardableAttributes(function); i++) {
    MlirNamedAttribute named = mlirOperationGetDiscardableAttribute(function, i);
    Field field = {bridge, graph, graph->location, NULL};
    field.name = bridge_string(bridge, mlirIdentifierStr(named.name), field.where);
    if (strcmp(field.name, "amp.typed") == 0)
      graph->has_final_types = read_flag(field, named.attribute);
    else if (strcmp(field.name, "amp.dtype") == 0)
      captured = read_dtype_attribute(field, named.attribute);
    else if (strcmp(field.name, "amp.tied_to_dtype") == 0)
      graph->tied_to_dtype = read_string(field, named.attribute);
    else if (strcmp(field.name, "amp.policy") == 0)
      graph->policy = read_string(field, named.attribute);
    else if (strcmp(field.name, "amp.requires") == 0)
      read_conditions(field, named.attribute);
    else if (strcmp(field.name, typical_name) == 0)
      check_typical_names(field, named.attribute);
    else if (strcmp(field.name, "amp.metadata") == 0)
      graph->metadata = read_string(field, named.attribute);
    else
      fail(graph->cx, AMPC_INVALID_INPUT, field.where, "a function has no attribute '%s'",
           field.name);
  }
  settle_policy(graph);
  settle_dtype(graph, captured);
}

void write_function_attributes(const Bridge *bridge, const Graph *graph, Dictionary *dictionary) {
  if (graph->has_final_types)
    dictionary_add(bridge, dictionary, "amp.typed", mlirUnitAttrGet(bridge->mlir));
  DType dtype = graph->has_final_types ? graph->options->dtype : graph->captured_dtype;
  if (graph->captured_dtype)
    dictionary_add(bridge, dictionary, "amp.dtype", mlirTypeAttrGet(write_dtype(bridge, dtype)));
  if (graph->tied_to_dtype)
    dictionary_add(bridge, dictionary, "amp.tied_to_dtype",
                   write_string(bridge, graph->tied_to_dtype));
  if (graph->policy && !graph->has_final_types)
    dictionary_add(bridge, dictionary, "amp.policy", write_string(bridge, graph->policy));
  if (graph->metadata)
    dictionary_add(bridge, dictionary, "amp.metadata", write_string(bridge, graph->metadata));
  write_typical_sizes(bridge, graph, dictionary);
  MlirAttribute *conditions = NEW_ARRAY(graph->cx, MlirAttribute, graph->conditions.count);
  for (int i = 0; i < graph->conditions.count; i++)
    conditions[i] = write_string(bridge, graph->conditions.items[i]);
  if (graph->conditions.count)
    dictionary_add(bridge, dictionary, "amp.requires",
                   mlirArrayAttrGet(bridge->mlir, graph->conditions.count, conditions));
}
