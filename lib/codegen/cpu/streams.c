#include "codegen/cpu/streams.h"

enum { CORE_CACHE_BYTES = 1 << 20 };

static void add_if_streamed(const Kernel *k, Streams *streams, Stream stream, int vector) {
  if (index_is_adjacent(k, stream.index, vector) &&
      stream.index->axes == axes_below(k->axes.count) && !index_inputs(k, stream.index).count)
    PUSH(k->cx, *streams, stream);
}

Streams find_streams(const Kernel *k, int vector) {
  Streams streams = {0};
  FOR_EACH (s, k->scalars)
    if (s->kind == SCALAR_LOAD)
      add_if_streamed(k, &streams, (Stream){s->number, s->dtype, s->index}, vector);
  FOR_EACH (effect, k->effects)
    if (effect.index)
      add_if_streamed(k, &streams, (Stream){effect.buffer, effect.dtype, effect.index}, vector);
  double bytes = 0;
  FOR_EACH (stream, streams)
    bytes += dtype_bytes(stream.dtype) * kernel_volume(k, stream.index->axes)->estimate;
  return bytes > CORE_CACHE_BYTES ? streams : (Streams){0};
}

void prefetch_next_row(Emitter *e, Streams streams, int axis) {
  FOR_EACH (stream, streams) {
    const Expr *step = expr_stride(e->cx, stream.index, axis);
    Ref block = offset_by(e, emit_buffer(e, stream.buffer), memory_type(e->m, stream.dtype),
                          emit_first_index(e, stream.index));
    for (int at = 0; step && at < e->scope.lanes; at += line_elements(stream.dtype))
      emit_prefetch(e, offset_by(e, block, memory_type(e->m, stream.dtype),
                                 emit_index(e, expr_offset(e->cx, step, at))));
  }
}
