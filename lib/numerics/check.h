// `ampc opt --check-numerics`: interprets a module before and after each pass, on the same inputs.
// These functions are not public.
#ifndef AMPC_NUMERICS_CHECK_H
#define AMPC_NUMERICS_CHECK_H

#include "ampc/compiler.h"

#include <stdbool.h>

typedef struct ampc_numerics ampc_numerics; // Its module owns it.

// Starts from the module as it stands, with any weights that it has. `inputs` is NULL, or has a CPU
// tensor for each ampc_module_input and outlives the module. Other values are made up.
// `tolerance` is a relative error, or negative for the default of docs/passes.md.
AMPC_API ampc_status ampc_numerics_begin(ampc_module *module, const DLTensor *inputs,
                                         double tolerance, ampc_numerics **out_check);

// Chooses a dynamic size, before the first check. Finds whether any function has that symbol.
AMPC_API ampc_status ampc_numerics_set_size(ampc_numerics *check, const char *name, int64_t size,
                                            bool *out_is_known);

// Call this after each pass. It fails, and the module with it, if a result has moved too far.
// Otherwise `*out_finding` says how far they moved, in a sentence that starts with the pass's flag.
AMPC_API ampc_status ampc_numerics_check(ampc_numerics *check, const char *pass,
                                         const char **out_finding);

#endif
