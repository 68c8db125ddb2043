// The attributes of a function itself; see "Signature" in docs/ir.md.
#ifndef AMPC_MLIR_FUNCTION_H
#define AMPC_MLIR_FUNCTION_H

#include "mlir/attributes.h"

// This comes before any symbol is declared.
void read_typical_sizes(Bridge *bridge, Graph *graph, MlirOperation function);

// The arguments must have been read, since conditions use their symbols.
void read_function_attributes(Bridge *bridge, Graph *graph, MlirOperation function);
void write_function_attributes(const Bridge *bridge, const Graph *graph, Dictionary *dictionary);

#endif
