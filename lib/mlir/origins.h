// An Origin as an MLIR location:
//   loc(fused<{reason = "lower", scope = bf16}>["encoder.fc"("model.py":12:0)])
#ifndef AMPC_MLIR_ORIGINS_H
#define AMPC_MLIR_ORIGINS_H

#include "ir/graph.h"
#include "mlir/bridge.h"

// `fallback` stands in for a location that has no line.
Origin read_origin(Bridge *bridge, MlirLocation location, Location fallback);
MlirLocation write_origin(const Bridge *bridge, Origin origin);

const char *reason_name(Reason reason);

#endif
