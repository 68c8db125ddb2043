// The scaler on the CPU. Threads take equal shares of the bytes, wherever the tensors end.
#include "runtime/scaler/backend.h"

#include "runtime/cpu/features.h"
#include "runtime/cpu/team.h"
#include "runtime/scaler/cpu/vectors.h"

#include <omp.h>
#include <string.h>

enum {
  MIN_PARALLEL_BYTES = 128 * 1024, // Less takes no longer than waking another core.
  TENSOR_COST = 1024,              // Starting on a tensor, in bytes' worth of time.
  CACHE_LINE = 64,
  GATHER_BYTES = 1024,
};

typedef struct {
  const ampc_scaler_device *device;
  const Gradient *gradients;
  size_t count;
  UnscaleRun *run;
  float factor;
  int64_t cost;
} Job;

// ---- Elements with gaps ----

static void copy_strided(char *to, int64_t to_step, const char *from, int64_t from_step,
                         int64_t count, int64_t bytes) {
  for (int64_t i = 0; i < count; i++) {
    char *target = to + i * to_step;
    const char *source = from + i * from_step;
    if (bytes == 2) // Constant sizes, which are single moves.
      memcpy(target, source, 2);
    else if (bytes == 4)
      memcpy(target, source, 4);
    else
      memcpy(target, source, 8);
  }
}

static bool unscale_row(const Job *job, GradientType type, char *data, int64_t count,
                        int64_t stride) {
  int64_t bytes = element_bytes(type), most = GATHER_BYTES / bytes;
  if (stride == 1)
    return job->run(data, count * bytes, type, job->factor);
  bool has_overflowed = false;
  for (int64_t at = 0; at < count; at += most) {
    _Alignas(CACHE_LINE) char gathered[GATHER_BYTES];
    int64_t part = count - at < most ? count - at : most;
    char *start = data + at * stride * bytes;
    copy_strided(gathered, bytes, start, stride * bytes, part, bytes);
    has_overflowed |= job->run(gathered, part * bytes, type, job->factor);
    if (job->factor != 1)
      copy_strided(start, stride * bytes, gathered, bytes, part, bytes);
  }
  return has_overflowed;
}

static bool unscale_strided(const Job *job, const Gradient *gradient, int64_t first, int64_t end) {
  GradientLayout layout;
  gradient_layout(gradient, &layout);
  bool has_overflowed = false;
  while (first < end) {
    int64_t offset = 0, rest = first;
    for (int d = 0; d < layout.rank; rest /= layout.dims[d++].size)
      offset += rest % layout.dims[d].size * layout.dims[d].stride;
    int64_t count = layout.dims[0].size - first % layout.dims[0].size;
    count = count < end - first ? count : end - first;
    char *row = gradient->data + offset * element_bytes(gradient->type);
    has_overflowed |= unscale_row(job, gradient->type, row, count, layout.dims[0].stride);
    first += count;
  }
  return has_overflowed;
}

// ---- Shares ----

// `first` and `end` count the gradient's bytes, without its gaps.
static void unscale_part(const Job *job, const Gradient *gradient, int64_t first, int64_t end) {
  int bytes = element_bytes(gradient->type);
  bool has_overflowed =
      gradient->is_dense
          ? job->run(gradient->data + first, end - first, gradient->type, job->factor)
          : unscale_strided(job, gradient, first / bytes, end / bytes);
  if (!has_overflowed)
    return;
#pragma omp atomic write
  *job->device->found_inf = 1;
  if (job->device->flags) {
#pragma omp atomic write
    job->device->flags[gradient->position] = 1;
  }
}

// The nearest place before `at` where a gradient of this size may be cut.
static int64_t cut(int64_t at, int64_t bytes) {
  if (at >= bytes)
    return bytes;
  return at > 0 ? at / CACHE_LINE * CACHE_LINE : 0;
}

static void unscale_share(const Job *job, int thread, int threads) {
  int64_t share = job->cost / threads + 1, start = share * thread;
  for (size_t i = 0; i < job->count && start + share > 0; i++) {
    int64_t bytes = gradient_bytes(&job->gradients[i]);
    int64_t first = cut(start, bytes), end = cut(start + share, bytes);
    if (first < end)
      unscale_part(job, &job->gradients[i], first, end);
    start -= bytes + TENSOR_COST;
  }
}

static ampc_status unscale(const ampc_scaler_device *device, const Gradient *gradients,
                           size_t count) {
  Job job = {.device = device,
             .gradients = gradients,
             .count = count,
             .run = host_cpu_level() >= LEVEL_V4 ? unscale_run_avx512 : unscale_run_avx2,
             .factor = device->inverse_scale ? *device->inverse_scale : 1};
  for (size_t i = 0; i < count; i++)
    job.cost += gradient_bytes(&gradients[i]) + TENSOR_COST;
  int wanted = device->threads ? device->threads : omp_get_max_threads();
  int threads = job.cost >= MIN_PARALLEL_BYTES ? team_size(wanted) : 1;
  if (threads > 1) {
    // Always the whole team: OpenMP would otherwise stop and start threads.
#pragma omp parallel num_threads(threads)
    unscale_share(&job, omp_get_thread_num(), omp_get_num_threads());
  } else {
    unscale_share(&job, 0, 1);
  }
  return AMPC_OK;
}

static ampc_status prepare(const ampc_scaler_device *device) {
  (void)device;
  return require_cpu_level(LEVEL_V3);
}

static ampc_status update(const ampc_scaler_device *device, ScaleUpdate change) {
  (void)device;
  update_scale(change);
  return AMPC_OK;
}

const ScalerBackend cpu_scaler = {prepare, unscale, update};
