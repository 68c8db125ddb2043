// The least that a step must move through memory, against which a profile rates it.
#include "codegen/lister.h"

static const Expr *stored_elements(Context *cx, const Buffer *buffer) {
  const Expr *elements = expr_int(cx, 1);
  for (int d = 0; d < buffer->type.rank; d++)
    if (!expr_is(buffer->strides.items[d], 0))
      elements = expr_mul(cx, elements, buffer->type.sizes[d]);
  return elements;
}

// How many elements the kernel's loads and stores of a buffer can reach, or NULL if it has none.
static const Expr *reached_elements(const Kernel *k, int position) {
  Context *cx = k->cx;
  const Expr *zero = expr_int(cx, 0), *elements = zero;
  FOR_EACH (s, k->scalars)
    if (s->kind == SCALAR_LOAD && s->number == position)
      elements = expr_add(cx, elements, kernel_volume(k, s->index->axes));
  FOR_EACH (effect, k->effects)
    if (effect.buffer == position)
      elements = expr_add(cx, elements, kernel_volume(k, effect.index->axes));
  return elements == zero ? NULL : elements;
}

const Expr *kernel_traffic(const Planner *p, const Kernel *k, BufferList buffers,
                           BufferList positions) {
  Context *cx = p->cx;
  const Expr *bytes = expr_int(cx, 0);
  bool *is_counted = NEW_ARRAY(cx, bool, buffers.count);
  FOR_EACH (position, positions) {
    if (position == NO_BUFFER || is_counted[position])
      continue;
    is_counted[position] = true;
    const Buffer *buffer = &p->buffers.items[buffers.items[position]];
    const Expr *elements = stored_elements(cx, buffer);
    const Expr *reached = reached_elements(k, position);
    if (reached)
      elements = expr_min(cx, elements, reached);
    bytes = expr_add(cx, bytes, expr_scale(cx, elements, dtype_bytes(buffer->type.dtype)));
  }
  return bytes;
}

const Expr *whole_traffic(const Planner *p, BufferList buffers) {
  const Expr *bytes = expr_int(p->cx, 0);
  FOR_EACH (index, buffers) {
    const Buffer *buffer = &p->buffers.items[index];
    const Expr *elements = stored_elements(p->cx, buffer);
    bytes = expr_add(p->cx, bytes, expr_scale(p->cx, elements, dtype_bytes(buffer->type.dtype)));
  }
  return bytes;
}
