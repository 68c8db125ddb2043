// Matches the arrays in files with a model's inputs: first by name, then the rest by position.
#include "model.h"

#include <string.h>
#include <unistd.h>

typedef struct {
  const char *file;
  const Array *array; // NULL while the input has no value.
} Binding;

typedef struct {
  Pool *pool;
  Model *model;
  Binding *inputs;
  Binding *unnamed;
  size_t unnamed_count;
} Matcher;

static const char *name_of_input(const Matcher *m, size_t index) {
  return model_input(m->model, index)->name;
}

static ExitStatus with_signature(const Matcher *m, ExitStatus status) {
  note_signature(m->pool, m->model);
  return status;
}

static ExitStatus bind_input(Matcher *m, size_t index, Binding binding) {
  if (m->inputs[index].array)
    return report_error(binding.file, "the input '%s' was already given by %s",
                        name_of_input(m, index), m->inputs[index].file);
  m->inputs[index] = binding;
  return EXIT_OK;
}

static ExitStatus bind_one_input(Matcher *m, size_t index, const char *file, Arrays arrays) {
  const char *name = name_of_input(m, index);
  const Array *array = arrays.count == 1 ? arrays.items : find_array(arrays, name);
  if (!array)
    return report_error(file, "none of its %zu tensors is named '%s'", arrays.count, name);
  return bind_input(m, index, (Binding){file, array});
}

static ExitStatus bind_file(Matcher *m, const char *file, Arrays arrays) {
  size_t match_count = 0;
  for (size_t i = 0; i < m->model->input_count; i++) {
    const Array *array = find_array(arrays, name_of_input(m, i));
    if (array && bind_input(m, i, (Binding){file, array}) != EXIT_OK)
      return EXIT_BAD_INPUT;
    match_count += array != NULL;
  }
  if (!match_count && arrays.count == 1)
    m->unnamed[m->unnamed_count++] = (Binding){file, arrays.items};
  else if (!match_count && arrays.count)
    return with_signature(
        m, report_error(file, "none of its %zu tensors, such as '%s', has the name of an input",
                        arrays.count, arrays.items[0].name));
  else if (match_count < arrays.count)
    report_note(file, "ignoring %zu of its tensors, which no input is named for",
                arrays.count - match_count);
  return EXIT_OK;
}

// A path may hold '=' too, so only the name of an input makes a word NAME=FILE.
static size_t find_named_input(const Matcher *m, const char *source, const char **out_path) {
  *out_path = source;
  for (size_t i = 0; i < m->model->input_count; i++) {
    size_t length = strlen(name_of_input(m, i));
    if (strncmp(source, name_of_input(m, i), length) == 0 && source[length] == '=') {
      *out_path = source + length + 1;
      return i;
    }
  }
  return m->model->input_count;
}

static ExitStatus read_source(Matcher *m, size_t position, const char *output) {
  const char *source = m->model->sources[position], *path, *equals = strchr(source, '=');
  size_t index = find_named_input(m, source, &path);
  bool is_named = index < m->model->input_count;
  if (!is_named && equals && access(source, F_OK) != 0)
    return with_signature(m, report_error(source, "there is no such file, and no input '%.*s'",
                                          (int)(equals - source), source));
  m->model->files[position] = path;
  Arrays arrays = {0};
  ExitStatus status = protect_input(path, output);
  if (status == EXIT_OK)
    status = read_arrays(m->pool, path, &arrays);
  if (status != EXIT_OK)
    return status;
  return is_named ? bind_one_input(m, index, input_name(path), arrays)
                  : bind_file(m, input_name(path), arrays);
}

static ExitStatus bind_by_position(Matcher *m) {
  size_t used = 0;
  for (size_t i = 0; i < m->model->input_count; i++) {
    if (m->inputs[i].array)
      continue;
    if (used == m->unnamed_count)
      return with_signature(
          m, report_error(m->model->path, "no file gives the input '%s'", name_of_input(m, i)));
    m->inputs[i] = m->unnamed[used++];
  }
  if (used < m->unnamed_count)
    return with_signature(m, report_error(m->unnamed[used].file, "no input is left for this file"));
  return EXIT_OK;
}

static ExitStatus convert_input(Pool *pool, const ampc_tensor_info *input, const char *file,
                                Array *array) {
  const ElementType *from = array->type, *to = element_type_of(input->dtype);
  if (from == to)
    return EXIT_OK;
  size_t overflows;
  const char *cause = convert_array(pool, array, to, &overflows);
  if (cause)
    return report_error(file, "it holds %s, but the input '%s' is %s: %s", from->name, input->name,
                        to->name, cause);
  report_note(file, "converted from %s to %s for the input '%s'", from->name, to->name,
              input->name);
  if (overflows)
    report_note(file, "%zu of its values became infinite in %s", overflows, to->name);
  return EXIT_OK;
}

ExitStatus read_inputs(Pool *pool, Model *model, const char *output) {
  Matcher m = {.pool = pool,
               .model = model,
               .inputs = NEW_ARRAY(pool, Binding, model->input_count),
               .unnamed = NEW_ARRAY(pool, Binding, model->source_count)};
  ExitStatus status = EXIT_OK;
  for (size_t i = 0; i < model->source_count && status == EXIT_OK; i++)
    status = read_source(&m, i, output);
  if (status == EXIT_OK)
    status = bind_by_position(&m);
  for (size_t i = 0; i < model->input_count && status == EXIT_OK; i++) {
    const ampc_tensor_info *input = model_input(model, i);
    Array array = *m.inputs[i].array;
    status = convert_input(pool, input, m.inputs[i].file, &array);
    if (status == EXIT_OK)
      model->inputs[i] = tensor_from_array(pool, array, input->is_written);
  }
  return status;
}
