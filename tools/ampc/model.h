// What the commands that run a model share: an artifact or a module, and tensors for its inputs.
#ifndef AMPC_TOOL_MODEL_H
#define AMPC_TOOL_MODEL_H

#include "sizes.h"
#include "tool.h"

typedef struct {
  // From the command line.
  const char *path;
  const char **sources; // Each is FILE or NAME=FILE.
  size_t source_count;
  const char **files; // Of the sources, once they have been read.
  int threads;

  // From load_model.
  ampc_program *program;
  const ampc_module *module; // An analysis has this instead of a program, and no results.
  size_t input_count, result_count;
  DLTensor *inputs;
  DLManagedTensorVersioned **results;
} Model;

// ---- model.c ----

// Makes room for all the words that are left.
Model model_for_arguments(Pool *pool, const Arguments *arguments);

// Takes --threads, the artifact or a source of inputs, and reports anything else.
void take_model_word(Arguments *arguments, Model *model);
bool take_dim(Pool *pool, Arguments *arguments, Symbol **symbols); // --dim NAME=N.
ExitStatus finish_model_words(Arguments *arguments, const Model *model);
void print_input_help(void);
void print_model_help(void);

ExitStatus load_model(Pool *pool, Model *model);
void unload_model(Model *model);
const ampc_tensor_info *model_input(const Model *model, size_t index);
void note_signature(Pool *pool, const Model *model);
const char *port_type_text(Pool *pool, const ampc_tensor_info *port); // As in "float32[batch, 3]".

ExitStatus create_session(const Model *model, bool profile, ampc_session **out_session);
ExitStatus run_model(Model *model, ampc_session *session); // Release the last results first.
void release_results(Model *model);

// ---- inputs.c ----

// Fills `inputs` from the sources. None of them may be the file `output`.
ExitStatus read_inputs(Pool *pool, Model *model, const char *output);

// ---- sample_inputs.c ----

// Fills `inputs` with values that are the same on every call.
ExitStatus make_sample_inputs(Pool *pool, Model *model, Symbol *symbols);

#endif
