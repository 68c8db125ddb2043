// MLIR parses the text, and this walks the result once. Sizes are inferred on the way, since the
// text has only `?` for them. Dtypes stay as written, and the verifier judges them.
#include "mlir/import.h"

#include "ir/infer.h"
#include "ir/regions.h"
#include "ir/verify.h"
#include "mlir/origins.h"
#include "mlir/screen.h"
#include "mlir/signature.h"
#include "mlir/types.h"
#include "runtime/error.h"

#include <mlir-c/Diagnostics.h>
#include <string.h>

typedef struct {
  Bridge *bridge;
  Graph *graph;
  Map values;         // By MlirValue.
  int64_t checkpoint; // That of the region being read, which its ops inherit.
} Importer;

// MLIR's first error, kept until its parser has returned.
typedef struct {
  bool is_set;
  MlirLocation location;
  char message[512];
  size_t length;
} ParseError;

static void append_to_message(MlirStringRef piece, void *data) {
  ParseError *error = data;
  for (size_t i = 0; i < piece.length && error->length + 1 < sizeof error->message; i++)
    error->message[error->length++] = piece.data[i];
}

static MlirLogicalResult keep_first_error(MlirDiagnostic diagnostic, void *data) {
  ParseError *error = data;
  if (!error->is_set && mlirDiagnosticGetSeverity(diagnostic) == MlirDiagnosticError) {
    error->is_set = true;
    error->location = mlirDiagnosticGetLocation(diagnostic);
    mlirDiagnosticPrint(diagnostic, append_to_message, error);
  }
  return mlirLogicalResultSuccess();
}

static void parse_module(Bridge *bridge, const char *text, size_t size, Location start) {
  Context *cx = bridge->cx;
  screen_text(cx, bridge->text_name, text, size);
  const char *terminated = copy_string(cx, text, size); // MLIR's lexer stops at a NUL.
  ParseError *error = NEW(cx, ParseError);
  mlirContextAttachDiagnosticHandler(bridge->mlir, keep_first_error, error, NULL);
  bridge->module = mlirModuleCreateParse(bridge->mlir, mlirStringRefCreate(terminated, size));
  if (error->is_set)
    fail(cx, AMPC_INVALID_INPUT, read_origin(bridge, error->location, start).location, "%s",
         error->message);
  ENSURE(cx, !mlirModuleIsNull(bridge->module));
}

static const char *operation_name(Bridge *bridge, MlirOperation operation, Location where) {
  return bridge_string(bridge, mlirIdentifierStr(mlirOperationGetName(operation)), where);
}

static void define(Importer *im, MlirValue written, Value *value) {
  *map_slot(im->graph->cx, &im->values, &written, sizeof written) = value;
}

static Values read_operands(Importer *im, MlirOperation operation, Location where) {
  Context *cx = im->graph->cx;
  Values operands = {0};
  for (intptr_t i = 0; i < mlirOperationGetNumOperands(operation); i++) {
    MlirValue written = mlirOperationGetOperand(operation, i);
    Value *operand = map_find(&im->values, &written, sizeof written);
    if (!operand)
      fail(cx, AMPC_INVALID_INPUT, where, "operand %d is used before it is defined", (int)i);
    PUSH(cx, operands, operand);
  }
  return operands;
}

static MlirBlock only_block(Context *cx, MlirOperation owner, Location where) {
  MlirBlock block = mlirRegionGetFirstBlock(mlirOperationGetRegion(owner, 0));
  if (mlirBlockIsNull(block))
    fail(cx, AMPC_INVALID_INPUT, where, "a function or region needs a body");
  if (!mlirBlockIsNull(mlirBlockGetNextInRegion(block)))
    fail(cx, AMPC_INVALID_INPUT, where, "a function or region may have only one block");
  return block;
}

static Node *read_node(Importer *im, MlirOperation operation, const char *name, Origin origin);

// The block's arguments are defined already.
static void read_block(Importer *im, MlirBlock written, Block *block, const char *terminator,
                       Location owner) {
  Context *cx = im->graph->cx;
  for (MlirOperation op = mlirBlockGetFirstOperation(written); !mlirOperationIsNull(op);
       op = mlirOperationGetNextInBlock(op)) {
    Origin origin = read_origin(im->bridge, mlirOperationGetLocation(op), owner);
    const char *name = operation_name(im->bridge, op, origin.location);
    cx->where = origin.location;
    if (mlirOperationGetNumSuccessors(op) > 0)
      fail(cx, AMPC_INVALID_INPUT, cx->where, "'%s' may not have successors", name);
    if (strcmp(name, terminator) != 0) {
      PUSH(cx, block->nodes, read_node(im, op, name, origin));
      continue;
    }
    if (!mlirOperationIsNull(mlirOperationGetNextInBlock(op)))
      fail(cx, AMPC_INVALID_INPUT, cx->where, "'%s' must be the last op of its block", name);
    if (mlirOperationGetNumResults(op) || mlirOperationGetNumRegions(op) ||
        mlirOperationGetNumAttributes(op))
      fail(cx, AMPC_INVALID_INPUT, cx->where, "'%s' has operands and nothing else", name);
    block->yields = read_operands(im, op, origin.location);
    return;
  }
  fail(cx, AMPC_INVALID_INPUT, owner, "the block must end in '%s'", terminator);
}

static void read_region(Importer *im, MlirOperation operation, Node *node) {
  Graph *graph = im->graph;
  Location where = node->origin.location;
  MlirBlock written = only_block(graph->cx, operation, where);
  if (mlirBlockGetNumArguments(written) != node->operands.count)
    node_fail(graph, node, "has %d operands, but its block has %d arguments", node->operands.count,
              (int)mlirBlockGetNumArguments(written));
  if (node->op == OP_SCAN)
    verify_scan_operands(graph, node);
  node->body = NEW(graph->cx, Block);
  for (int i = 0; i < node->operands.count; i++) {
    MlirValue argument = mlirBlockGetArgument(written, i);
    Type type =
        reconcile_type(graph, node, read_type(im->bridge, mlirValueGetType(argument), where),
                       region_argument_type(graph->cx, node, i), "a block argument");
    Value *value = value_create(graph, type, NULL);
    PUSH(graph->cx, node->body->arguments, value);
    define(im, argument, value);
  }
  int64_t outer = im->checkpoint;
  im->checkpoint = node->origin.checkpoint;
  read_block(im, written, node->body, "amp.yield", where);
  im->checkpoint = outer;
}

// The sizes of all the results, one result after another.
static Sizes written_sizes(const Graph *graph, const Node *node, const Type *results, int count) {
  LIST(const Expr *) sizes = {0};
  for (int i = 0; i < count; i++)
    FOR_EACH (size, type_sizes(results[i])) {
      if (!size)
        node_fail(graph, node, "needs the attribute 'shape', as its result has a size of ?");
      PUSH(graph->cx, sizes, size);
    }
  return (Sizes){sizes.items, sizes.count};
}

static Type *extern_result_types(const Graph *graph, const Node *node, const Type *written,
                                 int count) {
  int total_rank = 0;
  for (int i = 0; i < count; i++)
    total_rank += written[i].rank;
  if (node->attrs.shape.count != total_rank)
    node_fail(graph, node, "has %d sizes in 'shape', but its results have %d dimensions",
              node->attrs.shape.count, total_rank);
  Type *types = COPY_ARRAY(graph->cx, Type, written, count);
  for (int i = 0, first = 0; i < count; first += types[i++].rank)
    if (types[i].rank > 0)
      types[i].sizes = node->attrs.shape.items + first;
  return types;
}

static Type *infer_result_types(Graph *graph, Node *node, const Type *written, int count) {
  if (node->op == OP_EXTERN)
    return extern_result_types(graph, node, written, count);
  Type *types = NEW_ARRAY(graph->cx, Type, count);
  if (!node->body) {
    types[0] = infer_type(graph, node);
    return types;
  }
  if (node->op == OP_CUSTOM)
    verify_custom(graph, node, count);
  else if (node->body->yields.count != count)
    node_fail(graph, node, "has %d results, but yields %d values", count, node->body->yields.count);
  for (int i = 0; i < count; i++)
    types[i] = region_result_type(graph->cx, node, i);
  return types;
}

static void check_structure(const Graph *graph, const Node *node, MlirOperation operation) {
  OpKind kind = node_info(node)->kind;
  verify_operand_count(graph, node);
  if (mlirOperationGetNumRegions(operation) != (kind == KIND_REGION))
    node_fail(graph, node, kind == KIND_REGION ? "must have one region" : "may not have a region");
  if (kind != KIND_REGION && kind != KIND_EXTERN && mlirOperationGetNumResults(operation) != 1)
    node_fail(graph, node, "must have one result");
}

static Node *read_node(Importer *im, MlirOperation operation, const char *name, Origin origin) {
  Graph *graph = im->graph;
  Context *cx = graph->cx;
  Node *node = NEW(cx, Node);
  node->origin = origin;
  node->origin.checkpoint = im->checkpoint;
  node->op = strncmp(name, "amp.", 4) == 0 ? op_from_name(name + 4) : OP_NONE;
  if (node->op == OP_NONE)
    fail(cx, AMPC_INVALID_INPUT, origin.location, "unknown op '%s'", name);
  node->operands = read_operands(im, operation, origin.location);
  check_structure(graph, node, operation);

  int count = (int)mlirOperationGetNumResults(operation);
  Type *written = NEW_ARRAY(cx, Type, count);
  for (int i = 0; i < count; i++)
    written[i] = read_type(im->bridge, mlirValueGetType(mlirOperationGetResult(operation, i)),
                           origin.location);
  DType dtype = count > 0 ? written[0].dtype : DTYPE_NONE;
  AttrSet given = read_node_attributes(im->bridge, graph, operation, node, dtype);
  if (node_info(node)->typing == TYPING_WRITTEN)
    node->attrs.dtype = dtype;
  if (op_attrs(node->op) & ~given & HAS(SHAPE))
    node->attrs.shape = written_sizes(graph, node, written, count);
  if (node_info(node)->kind == KIND_REGION)
    read_region(im, operation, node);

  Type *inferred = infer_result_types(graph, node, written, count);
  for (int i = 0; i < count; i++) {
    Type type = reconcile_type(graph, node, written[i], inferred[i], "a result");
    Value *result = value_create(graph, type, node);
    PUSH(cx, node->results, result);
    define(im, mlirOperationGetResult(operation, i), result);
  }
  return node;
}

static Graph *read_function(Bridge *bridge, const Options *options, MlirOperation function,
                            Location start) {
  Context *cx = bridge->cx;
  Location where = read_origin(bridge, mlirOperationGetLocation(function), start).location;
  const char *op = operation_name(bridge, function, where);
  if (strcmp(op, "func.func") != 0)
    fail(cx, AMPC_INVALID_INPUT, where, "expected 'func.func' at the top level, not '%s'", op);
  cx->where = where;
  MlirAttribute name = mlirOperationGetInherentAttributeByName(function, string_ref("sym_name"));
  Graph *graph =
      graph_create(cx, options, bridge_string(bridge, mlirStringAttrGetValue(name), where), where);
  MlirBlock body = only_block(cx, function, where);

  Importer im = {.bridge = bridge, .graph = graph};
  read_arguments(bridge, graph, function);
  for (int i = 0; i < graph->body.arguments.count; i++)
    define(&im, mlirBlockGetArgument(body, i), graph->body.arguments.items[i]);
  read_block(&im, body, &graph->body, "func.return", where);
  cx->where = where;
  read_results(bridge, graph, function);
  verify_graph(graph);
  return graph;
}

static void check_version(Bridge *bridge, Location start) {
  MlirOperation module = mlirModuleGetOperation(bridge->module);
  Field field = {.bridge = bridge};
  field.where = read_origin(bridge, mlirOperationGetLocation(module), start).location;
  for (intptr_t i = 0; i < mlirOperationGetNumDiscardableAttributes(module); i++) {
    MlirNamedAttribute named = mlirOperationGetDiscardableAttribute(module, i);
    field.name = bridge_string(bridge, mlirIdentifierStr(named.name), field.where);
    if (strcmp(field.name, "amp.version") != 0)
      fail(bridge->cx, AMPC_INVALID_INPUT, field.where, "a module has no attribute '%s'",
           field.name);
    long long version = read_integer(field, named.attribute);
    if (version < 1)
      fail(bridge->cx, AMPC_INVALID_INPUT, field.where, "there is no version %lld of the IR",
           version);
    if (version > IR_VERSION)
      fail(bridge->cx, AMPC_UNSUPPORTED, field.where,
           "this is version %lld of the IR, and this ampc reads up to %d; use a newer ampc",
           version, IR_VERSION);
  }
}

Graphs import_mlir(Context *cx, const Options *options, const char *file, const char *text,
                   size_t size) {
  Bridge *bridge = bridge_open(cx, copy_string(cx, file, strlen(file)));
  Location start = {bridge->text_name, 1, 1};
  cx->where = start;
  parse_module(bridge, text, size, start);
  check_version(bridge, start);
  Graphs graphs = {0};
  for (MlirOperation op = mlirBlockGetFirstOperation(mlirModuleGetBody(bridge->module));
       !mlirOperationIsNull(op); op = mlirOperationGetNextInBlock(op))
    PUSH(cx, graphs, read_function(bridge, options, op, start));
  if (graphs.count == 0)
    fail(cx, AMPC_INVALID_INPUT, start, "the text holds no function");
  bridge_close(bridge);
  return graphs;
}

typedef struct {
  Bridge *bridge;
  const char *text;
} Snippet;

static void parse_snippet(void *data) {
  const Snippet *snippet = data;
  parse_module(snippet->bridge, snippet->text, strlen(snippet->text), NOWHERE);
}

void import_attributes(Graph *graph, Node *node, const char *text) {
  Context *cx = graph->cx;
  bool is_typed = node_info(node)->typing == TYPING_WRITTEN;
  node->attrs = attrs_with_defaults(op_attrs(node->op));
  if (!text && !is_typed && !node_info(node)->required && !(op_attrs(node->op) & HAS(SHAPE)))
    return;
  Bridge *bridge = bridge_open(cx, "attributes");
  const char *source = format_string(cx, "\"amp.op\"() {%s} : () -> ()", text ? text : "");
  ampc_status status = context_try(cx, parse_snippet, &(Snippet){bridge, source});
  if (status != AMPC_OK)
    fail(cx, status, node->origin.location, "in the attributes of a new 'amp.%s': %s",
         node_info(node)->name, failure_cause(ampc_last_error()));
  MlirOperation operation = mlirBlockGetFirstOperation(mlirModuleGetBody(bridge->module));
  Field field = {bridge, graph, node->origin.location, attr_table[ATTR_DTYPE].name};
  DType dtype = DTYPE_NONE;
  if (is_typed) {
    MlirAttribute written = mlirOperationGetAttributeByName(operation, string_ref(field.name));
    if (mlirAttributeIsNull(written))
      node_fail(graph, node, "needs the attribute 'dtype'");
    dtype = read_dtype_attribute(field, written);
    mlirOperationRemoveAttributeByName(operation, string_ref(field.name));
  }
  if (op_attrs(node->op) & ~read_node_attributes(bridge, graph, operation, node, dtype) &
      HAS(SHAPE))
    node_fail(graph, node, "needs the attribute 'shape'");
  if (is_typed)
    node->attrs.dtype = dtype;
  bridge_close(bridge);
}
