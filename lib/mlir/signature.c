#include "mlir/signature.h"

#include "mlir/function.h"
#include "mlir/size_parser.h"
#include "mlir/types.h"

#include <string.h>

// The attributes of one argument or result.
typedef struct {
  Field field;
  MlirAttribute dictionary, value; // Either may be null.
} PortReader;

static PortReader open_port(Bridge *bridge, Graph *graph, MlirOperation function,
                            const char *list_name, int index) {
  MlirAttribute list = mlirOperationGetInherentAttributeByName(function, string_ref(list_name));
  return (PortReader){.field = {bridge, graph, graph->location, NULL},
                      .dictionary =
                          mlirAttributeIsNull(list) ? list : mlirArrayAttrGetElement(list, index)};
}

// If the port has this attribute, makes it the reader's field and value.
static bool has(PortReader *r, const char *name) {
  if (mlirAttributeIsNull(r->dictionary))
    return false;
  r->field.name = name;
  r->value = mlirDictionaryAttrGetElementByName(r->dictionary, string_ref(name));
  return !mlirAttributeIsNull(r->value);
}

static void refuse_others(const PortReader *r, const char *owner, const char *const *known,
                          int count) {
  if (mlirAttributeIsNull(r->dictionary))
    return;
  for (intptr_t i = 0; i < mlirDictionaryAttrGetNumElements(r->dictionary); i++) {
    MlirStringRef name = mlirIdentifierStr(mlirDictionaryAttrGetElement(r->dictionary, i).name);
    bool is_known = false;
    for (int k = 0; k < count; k++)
      is_known |= string_is(name, known[k]);
    if (!is_known)
      fail(r->field.bridge->cx, AMPC_INVALID_INPUT, r->field.where, "%s has no attribute '%.*s'",
           owner, (int)name.length, name.data);
  }
}

static const Expr *read_symbol(const PortReader *r) {
  const char *name = read_string(r->field, r->value);
  if (!is_symbol_name(name))
    fail(r->field.bridge->cx, AMPC_INVALID_INPUT, r->field.where,
         "amp.symbol must be a name of letters, digits and underscores, not \"%s\"", name);
  return graph_symbol(r->field.graph, name);
}

static void declare_argument_symbols(PortReader *r) {
  if (has(r, "amp.symbol"))
    read_symbol(r);
  if (has(r, "amp.dims"))
    declare_symbols(r->field, r->value);
  if (has(r, "amp.strides"))
    declare_symbols(r->field, r->value);
}

static Sizes read_size_for_each_dimension(const PortReader *r, int rank) {
  Sizes sizes = read_sizes(r->field, r->value);
  if (sizes.count != rank)
    fail(r->field.bridge->cx, AMPC_INVALID_INPUT, r->field.where,
         "%s has %d entries for a value with %d dimensions", r->field.name, sizes.count, rank);
  FOR_EACH (size, sizes)
    if (expr_is_constant(size) && expr_constant_term(size) < 0)
      fail(r->field.bridge->cx, AMPC_INVALID_INPUT, r->field.where, "%s has a negative entry",
           r->field.name);
  return sizes;
}

static Type read_argument_type(PortReader *r, MlirType written) {
  Graph *graph = r->field.graph;
  Type type = read_type(r->field.bridge, written, graph->location);
  Sizes dims = has(r, "amp.dims") ? read_size_for_each_dimension(r, type.rank) : (Sizes){0};
  for (int d = 0; d < type.rank; d++) {
    if (!type.sizes[d])
      type.sizes[d] = dims.count ? dims.items[d] : graph_symbol(graph, NULL);
    else if (dims.count && dims.items[d] != type.sizes[d])
      fail(graph->cx, AMPC_INVALID_INPUT, graph->location,
           "amp.dims gives %s for a size that the type gives as %s",
           expr_text(graph->cx, dims.items[d]), expr_text(graph->cx, type.sizes[d]));
  }
  return type;
}

static const char *const link_names[LINK_COUNT] = {[LINK_ARGUMENT] = "amp.argument",
                                                   [LINK_RESULT] = "amp.result",
                                                   [LINK_GRADIENT] = "amp.gradient_of"};

static void read_link(PortReader *r, Port *port) {
  for (Link link = LINK_NONE + 1; link < LINK_COUNT; link++) {
    if (!has(r, link_names[link]))
      continue;
    int64_t position = read_integer(r->field, r->value);
    if (port->link)
      fail(r->field.bridge->cx, AMPC_INVALID_INPUT, r->field.where,
           "an argument cannot have both %s and %s", link_names[port->link], link_names[link]);
    if (position < 0 || position > INT32_MAX)
      fail(r->field.bridge->cx, AMPC_INVALID_INPUT, r->field.where, "%s cannot be %lld",
           link_names[link], (long long)position);
    port->link = link;
    port->linked = (int)position;
  }
}

static const char *const kind_names[] = {
    [AMPC_INPUT_WEIGHT] = "weight", [AMPC_INPUT_STATE] = "state", [AMPC_INPUT_SETTING] = "setting"};

static ampc_input_kind read_kind(const PortReader *r) {
  const char *name = read_string(r->field, r->value);
  for (int kind = AMPC_INPUT_WEIGHT; kind < COUNT_OF(kind_names); kind++)
    if (strcmp(name, kind_names[kind]) == 0)
      return (ampc_input_kind)kind;
  fail(r->field.bridge->cx, AMPC_INVALID_INPUT, r->field.where,
       "amp.kind cannot be \"%s\"; expected weight, state or setting", name);
}

// What arguments and results have in common.
static Port read_port(PortReader *r, Type type) {
  Port port = {0};
  read_link(r, &port);
  if (has(r, "amp.name"))
    port.name = read_string(r->field, r->value);
  if (has(r, "amp.strides"))
    port.strides = read_size_for_each_dimension(r, type.rank);
  return port;
}

static void read_argument(PortReader *r, MlirType written) {
  static const char *const known[] = {"amp.dims",          "amp.symbol",   "amp.strides",
                                      "amp.param",         "amp.constant", "amp.name",
                                      "amp.requires_grad", "amp.kind",     "amp.initial",
                                      "amp.argument",      "amp.result",   "amp.gradient_of"};
  refuse_others(r, "an argument", known, COUNT_OF(known));
  Graph *graph = r->field.graph;
  Type type = read_argument_type(r, written);
  Port port = read_port(r, type);
  if (has(r, "amp.param"))
    port.param = read_string(r->field, r->value);
  if (has(r, "amp.constant"))
    port.is_constant = read_flag(r->field, r->value);
  if (has(r, "amp.requires_grad"))
    port.requires_grad = read_flag(r->field, r->value);
  if (has(r, "amp.kind"))
    port.kind = read_kind(r);
  if (has(r, "amp.initial"))
    port.initial = read_real(r->field, r->value);
  if (has(r, "amp.symbol"))
    port.symbol = read_symbol(r);
  PUSH(graph->cx, graph->arguments, port);
  PUSH(graph->cx, graph->body.arguments, value_create(graph, type, NULL));
}

void read_arguments(Bridge *bridge, Graph *graph, MlirOperation function) {
  MlirBlock body = mlirRegionGetFirstBlock(mlirOperationGetRegion(function, 0));
  int count = (int)mlirBlockGetNumArguments(body);
  read_typical_sizes(bridge, graph, function);
  // Names come first: an expression may use a later one, and a fresh symbol must avoid them all.
  for (int i = 0; i < count; i++) {
    PortReader r = open_port(bridge, graph, function, "arg_attrs", i);
    declare_argument_symbols(&r);
  }
  for (int i = 0; i < count; i++) {
    PortReader r = open_port(bridge, graph, function, "arg_attrs", i);
    read_argument(&r, mlirValueGetType(mlirBlockGetArgument(body, i)));
  }
  read_function_attributes(bridge, graph, function);
}

static int read_written_argument(const PortReader *r) {
  Graph *graph = r->field.graph;
  int64_t index = read_integer(r->field, r->value);
  if (index < 0 || index >= graph->arguments.count)
    fail(graph->cx, AMPC_INVALID_INPUT, graph->location,
         "amp.writes names argument %lld, but the function has %d", (long long)index,
         graph->arguments.count);
  if (graph->arguments.items[index].is_written)
    fail(graph->cx, AMPC_INVALID_INPUT, graph->location, "two results write argument %d",
         (int)index);
  graph->arguments.items[index].is_written = true;
  return (int)index;
}

void read_results(Bridge *bridge, Graph *graph, MlirOperation function) {
  static const char *const known[] = {"amp.strides", "amp.name", "amp.writes", "amp.gradient_of"};
  for (int i = 0; i < graph->body.yields.count; i++) {
    PortReader r = open_port(bridge, graph, function, "res_attrs", i);
    refuse_others(&r, "a result", known, COUNT_OF(known));
    Port port = read_port(&r, graph->body.yields.items[i]->type);
    port.is_written = has(&r, "amp.writes");
    if (port.is_written)
      port.writes = read_written_argument(&r);
    PUSH(graph->cx, graph->results, port);
  }
}

static MlirAttribute write_port(const Bridge *bridge, Port port, Type type, bool is_argument) {
  Dictionary d = {0};
  if (is_argument && !type_is_static(type))
    dictionary_add(bridge, &d, "amp.dims", write_sizes(bridge, type_sizes(type)));
  if (port.symbol)
    dictionary_add(bridge, &d, "amp.symbol",
                   write_string(bridge, expr_text(bridge->cx, port.symbol)));
  if (port.strides.count)
    dictionary_add(bridge, &d, "amp.strides", write_sizes(bridge, port.strides));
  if (port.param)
    dictionary_add(bridge, &d, "amp.param", write_string(bridge, port.param));
  if (port.is_constant)
    dictionary_add(bridge, &d, "amp.constant", mlirUnitAttrGet(bridge->mlir));
  if (port.requires_grad)
    dictionary_add(bridge, &d, "amp.requires_grad", mlirUnitAttrGet(bridge->mlir));
  if (port.kind)
    dictionary_add(bridge, &d, "amp.kind", write_string(bridge, kind_names[port.kind]));
  if (port.initial != 0)
    dictionary_add(bridge, &d, "amp.initial", write_real(bridge, port.initial));
  if (port.link)
    dictionary_add(bridge, &d, link_names[port.link], write_integer(bridge, port.linked));
  if (port.name)
    dictionary_add(bridge, &d, "amp.name", write_string(bridge, port.name));
  if (!is_argument && port.is_written)
    dictionary_add(bridge, &d, "amp.writes", write_integer(bridge, port.writes));
  return write_dictionary(bridge, &d);
}

static MlirAttribute write_ports(const Bridge *bridge, const Port *ports, Values values,
                                 bool are_arguments) {
  MlirAttribute *items = NEW_ARRAY(bridge->cx, MlirAttribute, values.count);
  for (int i = 0; i < values.count; i++)
    items[i] = write_port(bridge, ports[i], values.items[i]->type, are_arguments);
  return mlirArrayAttrGet(bridge->mlir, values.count, items);
}

void write_signature(const Bridge *bridge, const Graph *graph, Dictionary *dictionary) {
  Values arguments = graph->body.arguments, results = graph->body.yields;
  MlirType type = mlirFunctionTypeGet(bridge->mlir, arguments.count, write_types(bridge, arguments),
                                      results.count, write_types(bridge, results));
  dictionary_add(bridge, dictionary, "sym_name", write_string(bridge, graph->name));
  dictionary_add(bridge, dictionary, "function_type", mlirTypeAttrGet(type));
  dictionary_add(bridge, dictionary, "arg_attrs",
                 write_ports(bridge, graph->arguments.items, arguments, true));
  dictionary_add(bridge, dictionary, "res_attrs",
                 write_ports(bridge, graph->results.items, results, false));
  write_function_attributes(bridge, graph, dictionary);
}
