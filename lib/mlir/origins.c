#include "mlir/origins.h"

#include "mlir/attributes.h"
#include "mlir/types.h"

#include <string.h>

static const char *const reason_names[REASON_COUNT] = {
    [REASON_OPERANDS] = "operands",   [REASON_LOWER] = "lower",       [REASON_FP32] = "fp32",
    [REASON_PROMOTE] = "promote",     [REASON_KEEP_F32] = "keep_f32", [REASON_STORAGE] = "storage",
    [REASON_FORCE_LOW] = "force_low",
};

const char *reason_name(Reason reason) { return reason_names[reason]; }

static Location read_line(Bridge *bridge, MlirLocation location, Location fallback) {
  MlirIdentifier file = mlirLocationFileLineColRangeGetFilename(location);
  const char *name = bridge_string(bridge, mlirIdentifierStr(file), fallback);
  // The parser of the C API takes no name for its text, and calls it "-".
  return (Location){!*name || strcmp(name, "-") == 0 ? bridge->text_name : name,
                    mlirLocationFileLineColRangeGetStartLine(location),
                    mlirLocationFileLineColRangeGetStartColumn(location)};
}

static void read_precision(Bridge *bridge, MlirAttribute metadata, Origin *origin) {
  Field field = {bridge, NULL, origin->location, "scope"};
  MlirAttribute scope = mlirDictionaryAttrGetElementByName(metadata, string_ref(field.name));
  if (!mlirAttributeIsNull(scope))
    origin->scope = read_dtype_attribute(field, scope);
  field.name = "reason";
  MlirAttribute reason = mlirDictionaryAttrGetElementByName(metadata, string_ref(field.name));
  if (mlirAttributeIsNull(reason))
    return;
  const char *name = read_string(field, reason);
  for (origin->reason = 0; origin->reason < REASON_COUNT; origin->reason++)
    if (strcmp(name, reason_names[origin->reason]) == 0)
      return;
  fail(bridge->cx, AMPC_INVALID_INPUT, origin->location, "unknown reason '%s' in a location", name);
}

static MlirLocation first_fused_location(Bridge *bridge, MlirLocation fused) {
  unsigned count = mlirLocationFusedGetNumLocations(fused);
  if (count == 0)
    return mlirLocationUnknownGet(bridge->mlir);
  MlirLocation *parts = NEW_ARRAY(bridge->cx, MlirLocation, count);
  mlirLocationFusedGetLocations(fused, parts);
  return parts[0];
}

Origin read_origin(Bridge *bridge, MlirLocation location, Location fallback) {
  Origin origin = {.location = fallback};
  MlirAttribute metadata = mlirAttributeGetNull();
  for (;;) {
    if (mlirLocationIsAFused(location)) {
      if (mlirAttributeIsNull(metadata))
        metadata = mlirLocationFusedGetMetadata(location);
      location = first_fused_location(bridge, location);
    } else if (mlirLocationIsAName(location)) {
      MlirStringRef name = mlirIdentifierStr(mlirLocationNameGetName(location));
      if (!origin.module)
        origin.module = bridge_string(bridge, name, fallback);
      location = mlirLocationNameGetChildLoc(location);
    } else if (mlirLocationIsACallSite(location)) {
      location = mlirLocationCallSiteGetCallee(location);
    } else {
      break;
    }
  }
  if (mlirLocationIsAFileLineColRange(location))
    origin.location = read_line(bridge, location, fallback);
  if (!mlirAttributeIsNull(metadata) && mlirAttributeIsADictionary(metadata))
    read_precision(bridge, metadata, &origin);
  return origin;
}

MlirLocation write_origin(const Bridge *bridge, Origin origin) {
  MlirContext mlir = bridge->mlir;
  Location line = origin.location;
  MlirLocation location =
      line.file ? mlirLocationFileLineColGet(mlir, string_ref(line.file), (unsigned)line.line,
                                             (unsigned)line.column)
                : mlirLocationUnknownGet(mlir);
  if (origin.module)
    location = mlirLocationNameGet(mlir, string_ref(origin.module), location);
  Dictionary precision = {0};
  if (origin.scope != DTYPE_NONE)
    dictionary_add(bridge, &precision, "scope", mlirTypeAttrGet(write_dtype(bridge, origin.scope)));
  if (origin.reason != REASON_OPERANDS)
    dictionary_add(bridge, &precision, "reason", write_string(bridge, reason_names[origin.reason]));
  if (precision.count == 0)
    return location;
  return mlirLocationFusedGet(mlir, 1, &location, write_dictionary(bridge, &precision));
}
