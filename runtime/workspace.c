#include "runtime/workspace.h"

#include "runtime/plan.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { HUGE_PAGE = 2 << 20 };

void prefer_huge_pages(void *memory, size_t bytes) {
  size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
  if (bytes >= skipped + HUGE_PAGE)
    (void)madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE,
                  MADV_HUGEPAGE);
}

// glibc gives back the top of its heap once that is twice the largest block yet freed, of up to
// 32 MiB. A training step of small tensors would fault all its pages in again each time. Unlike
// mallopt, freeing such a block overrides no setting of the user's.
static void free_a_large_block(void) {
  void *volatile block = malloc(31 << 20);
  free(block);
}

void keep_freed_memory_mapped(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, free_a_large_block);
}

void *allocator_allocate(Allocator allocator, size_t bytes) {
  bytes = bytes ? bytes : 1;
  if (allocator.allocate)
    return allocator.allocate(allocator.context, bytes,
                              allocator.alignment ? allocator.alignment : PLAN_ALIGNMENT);
  void *memory = NULL;
  if (posix_memalign(&memory, bytes >= HUGE_PAGE ? HUGE_PAGE : PLAN_ALIGNMENT, bytes) != 0)
    return NULL;
  prefer_huge_pages(memory, bytes);
  return memory;
}

void allocator_free(Allocator allocator, void *memory) {
  if (!allocator.allocate)
    free(memory);
  else if (memory && allocator.deallocate)
    allocator.deallocate(allocator.context, memory);
}

// The nth allocation of a call reuses the nth block.
typedef struct WorkspaceBlock {
  void *memory;
  size_t capacity;
} WorkspaceBlock;

void workspace_reset(Workspace *workspace) { workspace->used = 0; }

void workspace_free(Workspace *workspace) {
  for (int i = 0; i < workspace->count; i++)
    allocator_free(workspace->allocator, workspace->blocks[i].memory);
  free(workspace->blocks);
  *workspace = (Workspace){.allocator = workspace->allocator};
}

void *workspace_allocate(Workspace *workspace, size_t bytes) {
  if (workspace->used == workspace->count) {
    WorkspaceBlock *blocks =
        realloc(workspace->blocks, (size_t)(workspace->count + 1) * sizeof *blocks);
    if (!blocks)
      return NULL;
    blocks[workspace->count++] = (WorkspaceBlock){0};
    workspace->blocks = blocks;
  }
  WorkspaceBlock *block = &workspace->blocks[workspace->used++];
  if (!block->memory || block->capacity < bytes) {
    allocator_free(workspace->allocator, block->memory);
    *block = (WorkspaceBlock){allocator_allocate(workspace->allocator, bytes), bytes};
  }
  return block->memory;
}
