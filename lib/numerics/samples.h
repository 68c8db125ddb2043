// The values that a check of numerics runs on. Each follows from its name alone, so a function gets
// the same ones whatever a pass has done to its signature.
#ifndef AMPC_NUMERICS_SAMPLES_H
#define AMPC_NUMERICS_SAMPLES_H

#include "eval/tensor.h"

// Each suits programs that the ones before it do not: a logarithm, then an index into one row.
typedef enum { STYLE_MIXED, STYLE_POSITIVE, STYLE_ZERO_INDICES, STYLE_COUNT } Style;

typedef struct {
  Context *cx;
  Style style;
  Map given;   // From a name to a DLTensor.
  Map weights; // The names that are those of weights.
  Map sizes;   // From a function's and a symbol's name to an int64_t.
} Samples;

// Notes which arguments are weights, and the values in `weights` and `inputs`. Both may be NULL.
void give_samples(Samples *samples, const Graph *graph, const Map *weights, const DLTensor *inputs);
void give_size(Samples *samples, const char *function, const char *symbol, int64_t size);

// The value of each symbol by its number. New ones get small values that meet the requirements.
int64_t *sample_sizes(Samples *samples, const char *function, const Graph *graph);

// What each argument is called, in the graph's arena.
const char **argument_names(const Graph *graph, const char *function);

// Each float is then moved by up to `nudge` times itself.
Tensor sample_tensor(Context *cx, const Samples *samples, const char *name, Type type,
                     const int64_t *sizes, double nudge);

#endif
