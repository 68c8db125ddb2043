// Reads the text of docs/ir.md into graphs.
#ifndef AMPC_MLIR_IMPORT_H
#define AMPC_MLIR_IMPORT_H

#include "ir/graph.h"

// One verified graph for each function; there is at least one. Only `options` is retained.
Graphs import_mlir(Context *cx, const Options *options, const char *file, const char *text,
                   size_t size);

// Sets the attributes of a node that has its op, from text such as "dim = 1" or NULL. A type that
// the IR would give as the result's is a `dtype` there.
void import_attributes(Graph *graph, Node *node, const char *text);

#endif
