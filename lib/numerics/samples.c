#include "numerics/samples.h"

#include "training/training.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// ---- Names ----

// Autodiff may turn a weight's `param` into its `name`, and a training step reorders them.
const char **argument_names(const Graph *graph, const char *function) {
  Context *cx = graph->cx;
  const char **names = NEW_ARRAY(cx, const char *, graph->arguments.count);
  for (int i = 0, unnamed = 0; i < graph->arguments.count; i++) {
    const Port *port = &graph->arguments.items[i];
    const char *name = port->param ? port->param : port->name;
    if (port->link == LINK_GRADIENT)
      name = format_string(cx, "<gradient %d>", port->linked);
    else if (!name)
      name = format_string(cx, "<%d>", unnamed++);
    names[i] = format_string(cx, "@%s %s: %s", function, name,
                             type_text(cx, graph->body.arguments.items[i]->type));
  }
  return names;
}

// ---- Sizes ----

static int64_t **size_slot(Samples *samples, const char *function, const char *symbol) {
  const char *key = format_string(samples->cx, "@%s %s", function, symbol);
  return (int64_t **)map_slot(samples->cx, &samples->sizes, key, strlen(key));
}

void give_size(Samples *samples, const char *function, const char *symbol, int64_t size) {
  int64_t *kept = COPY_ARRAY(samples->cx, int64_t, &size, 1);
  int64_t **slot = size_slot(samples, function, symbol);
  if (!*slot)
    *slot = kept;
}

static int count_breaches(const Graph *graph, const int64_t *sizes) {
  int count = 0;
  FOR_EACH (requirement, graph->requirements)
    count +=
        !relation_holds(requirement.relation, expr_evaluate(graph->cx, requirement.left, sizes),
                        expr_evaluate(graph->cx, requirement.right, sizes));
  return count;
}

// Gives all the symbols in `moves` the first size with the fewest breaches, if that improves on
// `most`, and returns how many there are then.
static int search(const Graph *graph, int64_t *sizes, const bool *moves, int most) {
  enum { LARGEST = 1024 };
  int64_t *trial = COPY_ARRAY(graph->cx, int64_t, sizes, graph->symbols.count);
  for (int64_t size = 1; size <= LARGEST && most > 0; size++) {
    for (int i = 0; i < graph->symbols.count; i++)
      trial[i] = moves[i] ? size : trial[i];
    int count = count_breaches(graph, trial);
    if (count < most) {
      memcpy(sizes, trial, (size_t)graph->symbols.count * sizeof *sizes);
      most = count;
    }
  }
  return most;
}

int64_t *sample_sizes(Samples *samples, const char *function, const Graph *graph) {
  enum { USUAL_SIZE = 5 };
  int count = graph->symbols.count;
  int64_t *sizes = NEW_ARRAY(graph->cx, int64_t, count);
  bool *is_free = NEW_ARRAY(graph->cx, bool, count), *moves = NEW_ARRAY(graph->cx, bool, count);
  for (int i = 0; i < count; i++) {
    const int64_t *known =
        *size_slot(samples, function, expr_as_atom(graph->symbols.items[i])->name);
    is_free[i] = !known;
    sizes[i] = known ? *known : USUAL_SIZE;
  }
  // One at a time, then together, for those that must be equal, and then one at a time again.
  int breaches = count_breaches(graph, sizes);
  for (int round = 0; round < 2; round++) {
    for (int i = 0; i < count; i++) {
      moves[i] = true;
      breaches = is_free[i] ? search(graph, sizes, moves, breaches) : breaches;
      moves[i] = false;
    }
    breaches = search(graph, sizes, is_free, breaches);
  }
  for (int i = 0; i < count; i++)
    give_size(samples, function, expr_as_atom(graph->symbols.items[i])->name, sizes[i]);
  return sizes;
}

// ---- Given tensors ----

static void bind_size(Samples *samples, const Graph *graph, const Expr *size, int64_t value) {
  const Atom *atom = expr_as_atom(size);
  if (atom && atom->kind == ATOM_SYMBOL)
    give_size(samples, graph->name, atom->name, value);
}

static Tensor read_tensor(Context *cx, const DLTensor *given, DType dtype) {
  Tensor tensor = tensor_create(cx, dtype, given->ndim, given->shape);
  for (int64_t e = 0; e < tensor.element_count; e++) {
    int64_t offset = given->strides ? 0 : e;
    Position position = tensor_position(&tensor, e);
    for (int d = 0; given->strides && d < tensor.rank; d++)
      offset += position.at[d] * given->strides[d];
    tensor.elements[e] = number_load((const char *)given->data + given->byte_offset, offset, dtype);
  }
  return tensor;
}

void give_samples(Samples *samples, const Graph *graph, const Map *weights,
                  const DLTensor *inputs) {
  Context *cx = samples->cx;
  const char **names = argument_names(graph, graph->name);
  for (int i = 0; i < graph->arguments.count; i++) {
    const Port *port = &graph->arguments.items[i];
    Type type = graph->body.arguments.items[i]->type;
    const DLTensor *given = NULL;
    if (port->param) {
      *map_slot(cx, &samples->weights, names[i], strlen(names[i])) = samples;
      given = weights ? map_find(weights, port->param, strlen(port->param)) : NULL;
    } else if (inputs) {
      given = inputs++;
    }
    if (!given)
      continue;
    if (given->ndim != type.rank)
      fail(cx, AMPC_INVALID_INPUT, graph->location,
           "argument %d is %s, but was given %d dimensions", i, type_text(cx, type), given->ndim);
    *map_slot(cx, &samples->given, names[i], strlen(names[i])) = (void *)given;
    for (int d = 0; d < type.rank; d++)
      bind_size(samples, graph, type.sizes[d], given->shape[d]);
    if (port->symbol)
      bind_size(samples, graph, port->symbol,
                read_tensor(cx, given, type.dtype).elements[0].integer);
  }
}

// ---- Made-up tensors ----

// Weights keep activations near 1. Those with one dimension may be variances.
static double made_up_real(Style style, bool is_weight, const Tensor *tensor, double unit) {
  if (is_weight && tensor->rank > 1)
    return (2 * unit - 1) * sqrt(3.0 * (double)tensor->sizes[0] / (double)tensor->element_count);
  return style == STYLE_MIXED && !is_weight ? 2 * unit - 1 : (1 + unit) / 2;
}

static int64_t made_up_integer(Style style, DType dtype, double unit) {
  if (style == STYLE_MIXED)
    return unit > 0.25;
  return style == STYLE_POSITIVE || dtype == DTYPE_BOOL;
}

static Number rounded(double real, DType dtype) {
  return number_convert((Number){.real = real}, DTYPE_F64, dtype);
}

Tensor sample_tensor(Context *cx, const Samples *samples, const char *name, Type type,
                     const int64_t *sizes, double nudge) {
  size_t length = strlen(name);
  uint64_t seed = hash_source(name, length);
  unsigned short state[3];
  memcpy(state, &seed, sizeof state);
  const DLTensor *given = map_find(&samples->given, name, length);
  bool is_weight = map_find(&samples->weights, name, length), is_real = dtype_is_float(type.dtype);
  Tensor tensor = given ? read_tensor(cx, given, type.dtype) : tensor_of_type(cx, type, sizes);
  for (int64_t e = 0; !given && e < tensor.element_count; e++) {
    double unit = erand48(state);
    tensor.elements[e] =
        is_real ? rounded(made_up_real(samples->style, is_weight, &tensor, unit), type.dtype)
                : (Number){.integer = made_up_integer(samples->style, type.dtype, unit)};
  }
  for (int64_t e = 0; is_real && nudge > 0 && e < tensor.element_count; e++)
    tensor.elements[e] = rounded(
        tensor.elements[e].real * (erand48(state) < 0.5 ? 1 - nudge : 1 + nudge), type.dtype);
  return tensor;
}
