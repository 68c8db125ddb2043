// Compiles a module's source again with other options, and runs it on the CPU. Each trial has an
// arena of its own, so that a search may make hundreds. Failures unwind the context that opened it.
#ifndef AMPC_ANALYSIS_TRIAL_H
#define AMPC_ANALYSIS_TRIAL_H

#include "module/module.h"
#include "runtime/launch.h"

typedef struct {
  const DLTensor *items;
  size_t count;
} Tensors;

typedef struct Trial Trial;

// Reads the function and runs autocast on it. Its ports become row-major, and what it would write
// to an argument is only a result. `options` are copied shallowly; any target runs as the CPU, with
// its own policy. The trial lasts until it is closed, or else as long as `cx`.
Trial *trial_open(Context *cx, const ampc_module *module, const Options *options);
void trial_close(Trial *trial);

// The same, with an edit before autocast. Arguments that it appends are inputs like any other.
typedef void GraphEdit(Graph *graph, void *data);
Trial *trial_open_edited(Context *cx, const ampc_module *module, const Options *options,
                         GraphEdit *edit, void *data);

// To be read. Before the first run it is as autocast and the functions below have left it. A
// result's `kind` is data for the model's own, state for a write, and weight for a gradient.
const Graph *trial_graph(const Trial *trial);

// ---- Before the first run ----

// Makes every 16-bit value float32, whatever the author or the trace said. Arguments keep their
// types. This is the reference: a trace that is tied to a type cannot be compiled for another.
void trial_widen(Trial *trial);
void widen_node(Node *node); // The same for one node, whose operands must be wide.

// Whether the function has a floating scalar for a loss, and arguments with amp.requires_grad.
bool trial_has_loss(const Trial *trial);

// Appends results, named as their arguments are: the gradient of each one with amp.requires_grad
// that is reached, times the loss scale. They are of the loss if `arriving` is empty. Otherwise it
// has float32 gradients for the first results, with NULL data for none, and must outlive the trial.
void trial_add_gradients(Trial *trial, Tensors arriving);

// For an edit: removes all that only matters to gradients, so that no more can be added.
void end_gradients(Graph *graph);

// Calls `edit` in the trial's context. Any `host` takes the place of the module's.
void trial_edit(Trial *trial, void (*edit)(Graph *graph, void *data), void *data,
                HostFunction host);

// ---- Running ----

// `inputs` are the arguments that are not weights, or else all of them. The first run compiles, and
// with `freeze` it prepares the weights. The results are row-major, and last until the next run.
Tensors trial_run(Trial *trial, Tensors inputs, double loss_scale);

typedef struct {
  Origin origin; // Of the op that it is best known by.
  double seconds;
} StepTime;

typedef LIST(StepTime) StepTimes;

// After a first run: runs again, and times each step. The list lasts as long as the trial.
StepTimes trial_profile(Trial *trial, Tensors inputs, double loss_scale);

#endif
