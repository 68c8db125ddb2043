// Finds chains among the kernels that wait to be listed. One starts at a matmul that looks like
// attention's scores, and takes in whatever works on values of that shape row by row.
#include "codegen/lister.h"

enum {
  MAX_SPAN = 32, // Kernels from its first to its last.
  MIN_WIDTH = 16,
  MAX_DEPTH = 512,
  // A thread takes whole groups, so a few are worth it only where the scores would be huge.
  MIN_GROUPS = 8,
  HUGE_SCORES = 1 << 24,
};

typedef enum { BEFORE, INSIDE, AFTER } Side;

typedef struct {
  const Lister *l;
  Context *cx;
  const Waiting *kernels; // From the first that is not listed yet.
  int count;
  const Expr *rows, *width, *summed;
  bool has_batches;
  Side sides[MAX_SPAN];
  Member members[MAX_SPAN];
} Search;

static const Buffer *buffer_info(const Search *s, int buffer) {
  return &s->l->p->buffers.items[buffer];
}

static bool writes(const Waiting *w, int buffer) {
  FOR_EACH (effect, w->k->effects)
    if (effect.buffer != NO_STORE && w->buffers.items[effect.buffer] == buffer)
      return true;
  return false;
}

static int count_reads(const Waiting *w, int buffer) {
  int count = 0;
  for (int i = 0; i < w->node->operands.count; i++)
    count += w->buffers.items[i] == buffer;
  return count;
}

// The last kernel before `end` that writes the buffer, or -1.
static int writer_of(const Search *s, int buffer, int end) {
  for (int at = end - 1; at >= 0; at--)
    if (writes(&s->kernels[at], buffer))
      return at;
  return -1;
}

// Its elements for each row, or NULL.
static const Expr *width_of(const Search *s, int buffer) {
  return expr_exact_div(s->cx, type_elements(s->cx, buffer_info(s, buffer)->type), s->rows);
}

static bool multiplies(const Waiting *w, int buffer) {
  const Scalar *dot = w->k->kind == KERNEL_CONTRACTION ? kernel_dot(w->k) : NULL;
  for (int i = 0; dot && i < 2; i++) {
    Scalars parts = scalar_parts(w->k, dot->operands[i]);
    FOR_EACH (load, parts)
      if (load->kind == SCALAR_LOAD && w->buffers.items[load->number] == buffer)
        return true;
  }
  return false;
}

// A product with the scores ends a branch of the chain.
static bool consumes_scores(const Search *s, int at) {
  const Waiting *w = &s->kernels[at];
  for (int i = 0; i < w->node->operands.count; i++) {
    int writer = writer_of(s, w->buffers.items[i], at);
    if (writer >= 0 && s->sides[writer] == INSIDE && multiplies(w, w->buffers.items[i]))
      return true;
  }
  return false;
}

// ---- Growing a chain ----

// Each thread packs a product's second operand for itself, so that must not be a layer's weight.
// Without batches, only its being small beside the scores says so.
static bool is_light_product(const Search *s, const Kernel *k) {
  double depth = kernel_flops(k)->estimate / (2 * s->rows->estimate * s->width->estimate);
  return depth <= MAX_DEPTH &&
         (s->has_batches || !s->width->is_static || s->width->estimate >= 4 * depth);
}

static bool find_member(Search *s, int at, int buffer) {
  const Waiting *w = &s->kernels[at];
  s->members[at] = (Member){.k = w->k, .buffers = w->buffers};
  if (w->k->kind == KERNEL_CONTRACTION && !is_light_product(s, w->k))
    return false;
  return w->is_whole && find_row(&s->members[at], buffer, s->rows, s->width) &&
         stays_in_row(&s->members[at], buffer, s->width);
}

static bool can_sum(const Search *s, const Expr *summed) {
  double groups = s->rows->estimate / summed->estimate;
  bool is_huge = s->rows->estimate * s->width->estimate >= HUGE_SCORES;
  return expr_is(summed, 1) ||
         ((!s->summed || s->summed == summed) && groups >= (is_huge ? 2 : MIN_GROUPS));
}

// Whether it reads from the chain only what the same block has written.
static bool can_follow(const Search *s, int at) {
  const Waiting *w = &s->kernels[at];
  for (int i = 0; i < w->node->operands.count; i++) {
    int buffer = w->buffers.items[i], writer = writer_of(s, buffer, at);
    if (writer < 0 || s->sides[writer] == BEFORE)
      continue;
    const Expr *width = width_of(s, buffer);
    if (s->sides[writer] == AFTER || !width || consumes_scores(s, writer) ||
        !stays_in_row(&s->members[writer], buffer, width) ||
        !stays_in_row(&s->members[at], buffer, width))
      return false;
  }
  return can_sum(s, summed_rows(&s->members[at]));
}

static bool is_private_to(const Search *s, int buffer, int reads) {
  return buffer_info(s, buffer)->place == PLACE_ARENA && buffer_info(s, buffer)->reads == reads;
}

// Takes in the kernels that only give this one more values of the scores' shape, such as their
// gradient or a dropout mask.
static void add_sources(Search *s, int at) {
  const Waiting *w = &s->kernels[at];
  for (int i = 0; i < w->node->operands.count; i++) {
    int buffer = w->buffers.items[i], writer = writer_of(s, buffer, at);
    if (writer >= 0 && s->sides[writer] == BEFORE && s->kernels[writer].node->results.count == 1 &&
        is_private_to(s, buffer, 1) && width_of(s, buffer) == s->width && !multiplies(w, buffer) &&
        stays_in_row(&s->members[at], buffer, s->width) && find_member(s, writer, buffer) &&
        expr_is(summed_rows(&s->members[writer]), 1))
      s->sides[writer] = INSIDE;
  }
}

static void choose_side(Search *s, int at) {
  const Waiting *w = &s->kernels[at];
  int scores = NO_BUFFER;
  FOR_EACH (buffer, w->buffers) {
    int writer = writer_of(s, buffer, at);
    if (writer >= 0 && s->sides[writer] != BEFORE)
      s->sides[at] = AFTER;
    if (writer >= 0 && s->sides[writer] == INSIDE && width_of(s, buffer) == s->width)
      scores = buffer;
  }
  if (scores == NO_BUFFER || !find_member(s, at, scores) || !can_follow(s, at))
    return;
  s->sides[at] = INSIDE;
  if (!expr_is(summed_rows(&s->members[at]), 1))
    s->summed = summed_rows(&s->members[at]);
  add_sources(s, at);
}

static bool start_chain(Search *s) {
  const Waiting *w = &s->kernels[0];
  const Kernel *k = w->k;
  if (k->kind != KERNEL_CONTRACTION || k->failures.count) // A check would be its first effect.
    return false;
  AxisSet batches = kernel_axes(k, ROLE_PARALLEL);
  s->rows = kernel_volume(k, batches | kernel_axes(k, ROLE_ROW));
  s->width = kernel_volume(k, kernel_axes(k, ROLE_COLUMN));
  s->has_batches = batches;
  FOR_EACH (buffer, w->buffers)
    if (!batches && buffer_info(s, buffer)->is_constant && multiplies(w, buffer))
      return false;
  s->sides[0] = INSIDE;
  return s->rows->estimate >= 1 && s->width->estimate >= MIN_WIDTH &&
         find_member(s, 0, w->buffers.items[k->effects.items[0].buffer]);
}

static Privates find_privates(const Search *s) {
  Privates privates = {0};
  for (int at = 0; at < s->count; at++) {
    const Waiting *w = &s->kernels[at];
    for (int i = w->node->operands.count; s->sides[at] == INSIDE && i < w->buffers.count; i++) {
      int buffer = w->buffers.items[i], reads = 0;
      for (int reader = at + 1; reader < s->count; reader++)
        reads += s->sides[reader] == INSIDE ? count_reads(&s->kernels[reader], buffer) : 0;
      if (reads && is_private_to(s, buffer, reads))
        PUSH(s->cx, privates,
             (Private){buffer, buffer_info(s, buffer)->type.dtype, width_of(s, buffer)});
    }
  }
  return privates;
}

// Leaves `count` at the end of the chain.
static Chain *find_chain(Search *s) {
  if (!start_chain(s))
    return NULL;
  for (int at = 1; at < s->count; at++)
    choose_side(s, at);
  while (s->sides[s->count - 1] != INSIDE)
    s->count--;
  Members members = {0};
  bool reduces = false, consumes = false;
  for (int at = 0; at < s->count; at++) {
    if (s->sides[at] != INSIDE)
      continue;
    PUSH(s->cx, members, s->members[at]);
    reduces |= s->members[at].k->kind == KERNEL_REDUCE;
    consumes |= consumes_scores(s, at);
  }
  Privates privates = find_privates(s);
  if (!reduces || !consumes || !privates.count)
    return NULL;
  Chain *chain = build_chain(members, privates, s->rows, s->l->p->graph->symbols.count);
  for (int at = 0; chain && at < s->count; at++)
    if (s->sides[at] == INSIDE)
      PUSH(s->cx, chain->fusions, s->kernels[at].node);
  return chain;
}

// ---- Listing ----

static void list_chain(const Lister *l, const Node *first, const Chain *chain) {
  Step step = {l->p->backend->add_chain(l->p->backend, chain), first, false};
  step.action.buffers = chain->shared;
  step.action.traffic = whole_traffic(l->p, chain->shared);
  PUSH(l->p->cx, *l->steps, step);
}

// Lists a chain after the kernels amid it that do not need it. The others stay in the queue, at the
// end of its span. Returns how many have gone.
static int list_span(const Search *s, Waiting *kernels, const Chain *chain) {
  for (int at = 0; at < s->count; at++)
    if (s->sides[at] == BEFORE)
      list_kernel(s->l, kernels[at].node, kernels[at].k, kernels[at].buffers);
  list_chain(s->l, kernels[0].node, chain);
  int gone = s->count;
  for (int at = s->count - 1; at >= 0; at--)
    if (s->sides[at] == AFTER)
      kernels[--gone] = kernels[at];
  return gone;
}

void list_waiting(const Lister *l, Queue *queue) {
  for (int first = 0; first < queue->count;) {
    Waiting *kernels = queue->items + first;
    Search s = {.l = l, .cx = l->p->cx, .kernels = kernels};
    // A kernel that overwrites its input must keep its place.
    while (s.count < MAX_SPAN && first + s.count < queue->count &&
           !kernels[s.count].k->overwrites_loads)
      s.count++;
    const Chain *chain = s.count && l->p->backend->add_chain ? find_chain(&s) : NULL;
    if (!chain) {
      overwrite_temporary(l, kernels);
      list_kernel(l, kernels->node, kernels->k, kernels->buffers);
    }
    first += chain ? list_span(&s, kernels, chain) : 1;
  }
  queue->count = 0;
}
