#include "runtime/cuda/pool.h"

#include "runtime/plan.h"

#include <pthread.h>
#include <stdlib.h>

enum { LEAST_BLOCK = 512, LEAST_TRIMMED_BLOCK = 1 << 20, SIZES_PER_DOUBLING = 8 };

typedef struct {
  CUdeviceptr start;
  size_t bytes;
} Block;

struct Pool {
  const CudaDevice *gpu;
  CUstream stream;
  pthread_mutex_t lock;
  Block *blocks; // Those in use, and then the idle ones.
  size_t used, count;
  bool is_closed;
};

Pool *pool_open(const CudaDevice *gpu, CUstream stream) {
  Pool *pool = calloc(1, sizeof *pool);
  if (!pool)
    return NULL;
  pool->gpu = gpu;
  pool->stream = stream;
  pthread_mutex_init(&pool->lock, NULL);
  return pool;
}

static void swap(Block *a, Block *b) {
  Block first = *a;
  *a = *b;
  *b = first;
}

// Sizes that are close share blocks.
static size_t block_size(size_t bytes) {
  size_t step = LEAST_BLOCK;
  while (bytes / step >= (size_t)2 * SIZES_PER_DOUBLING)
    step *= 2;
  return (bytes + step - 1) / step * step;
}

// Gives the idle blocks of `least` bytes up to `end` back to the driver.
static void release(Pool *pool, size_t least, size_t end) {
  bool is_drained = false;
  for (size_t i = pool->count; i-- > pool->used;) {
    Block *block = &pool->blocks[i];
    if (block->bytes < least || block->bytes >= end)
      continue;
    if (!is_drained)
      cuda_drain(pool->gpu);
    is_drained = true;
    (void)pool->gpu->driver->cuMemFree(block->start);
    *block = pool->blocks[--pool->count];
  }
}

// A capture forbids allocating, unless the thread says that the graph does not depend on it.
static CUresult allocate_in_any_mode(const CudaDriver *driver, Block *block) {
  CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
  (void)driver->cuThreadExchangeStreamCaptureMode(&mode);
  CUresult result = driver->cuMemAlloc(&block->start, block->bytes);
  (void)driver->cuThreadExchangeStreamCaptureMode(&mode);
  return result;
}

static Block *add_block(Pool *pool, size_t bytes) {
  Block block = {0, bytes}, *blocks = realloc(pool->blocks, (pool->count + 1) * sizeof block);
  bool is_capturing;
  pool->blocks = blocks ? blocks : pool->blocks;
  if (!blocks || cuda_is_capturing(pool->gpu, pool->stream, &is_capturing) != AMPC_OK)
    return NULL;
  // Growing sizes would otherwise leave a block of each size behind.
  if (!is_capturing)
    release(pool, LEAST_TRIMMED_BLOCK, bytes);
  CUresult result = allocate_in_any_mode(pool->gpu->driver, &block);
  if (result == CUDA_ERROR_OUT_OF_MEMORY && !is_capturing) {
    release(pool, 0, SIZE_MAX);
    result = allocate_in_any_mode(pool->gpu->driver, &block);
  }
  if (result != CUDA_SUCCESS)
    return NULL;
  blocks[pool->count] = block;
  return &blocks[pool->count++];
}

// Taking the lowest makes the addresses repeat from call to call, which replay depends on.
static Block *find_idle(Pool *pool, size_t bytes) {
  Block *lowest = NULL;
  for (size_t i = pool->used; i < pool->count; i++)
    if (pool->blocks[i].bytes == bytes && (!lowest || pool->blocks[i].start < lowest->start))
      lowest = &pool->blocks[i];
  return lowest;
}

static void *allocate(void *context, size_t bytes, size_t alignment) {
  (void)alignment; // The driver's is CUDA_ALIGNMENT.
  Pool *pool = context;
  bytes = block_size(bytes);
  pthread_mutex_lock(&pool->lock);
  Block *block = find_idle(pool, bytes);
  block = block ? block : add_block(pool, bytes);
  CUdeviceptr start = block ? block->start : 0;
  if (block)
    swap(block, &pool->blocks[pool->used++]);
  pthread_mutex_unlock(&pool->lock);
  return cuda_pointer(start);
}

// Unlocks the pool, and frees what a closed one no longer needs.
static void unlock(Pool *pool) {
  const CudaDevice *gpu;
  if (pool->is_closed && cuda_enter(pool->gpu->ordinal, &gpu) == AMPC_OK) {
    release(pool, 0, SIZE_MAX);
    cuda_leave(gpu);
  }
  bool is_finished = pool->is_closed && !pool->used;
  pthread_mutex_unlock(&pool->lock);
  if (is_finished) {
    pthread_mutex_destroy(&pool->lock);
    free(pool->blocks);
    free(pool);
  }
}

static void deallocate(void *context, void *memory) {
  Pool *pool = context;
  if (cuda_is_inherited())
    return;
  pthread_mutex_lock(&pool->lock);
  size_t i = --pool->used;
  while (pool->blocks[i].start != (CUdeviceptr)memory)
    i--;
  swap(&pool->blocks[i], &pool->blocks[pool->used]);
  unlock(pool);
}

Allocator pool_allocator(Pool *pool) {
  return (Allocator){allocate, deallocate, pool, CUDA_ALIGNMENT};
}

void pool_close(Pool *pool) {
  if (!pool)
    return;
  pthread_mutex_lock(&pool->lock);
  pool->is_closed = true;
  unlock(pool);
}
