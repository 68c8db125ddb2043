// What a binding needs to run a forward and its backward. These functions are not public.
#ifndef AMPC_API_TRAINING_H
#define AMPC_API_TRAINING_H

#include "ampc/compiler.h"

// Describes the ports of a compiled module, in text that lives as long as it does:
//
//   {"results": [port...], "backward": null or {"arguments": [port...], "results": [port...]}}
//
// A port has "dtype", "sizes" and "strides". One of the backward also has what docs/ir.md lists as
// "argument", "result", "gradient_of" and "symbol".
AMPC_API ampc_status ampc_training_describe(ampc_module *module, const char **out_json);

// Makes the backward the function that a newly parsed module compiles, for the case that only the
// results at these positions have gradients. What is saved does not depend on them.
AMPC_API ampc_status ampc_training_select_backward(ampc_module *module, const int *arriving,
                                                   int count);

// Lets the module be compiled into stages, between which the caller frees and allocates tensors.
// runtime/launch.h says how to run them.
AMPC_API void ampc_training_use_stages(ampc_module *module);

// Leaves the module as an artifact would compile it: no argument needs a gradient, but for the
// weights that the `train` option will train.
AMPC_API ampc_status ampc_training_ignore_gradients(ampc_module *module);

#endif
