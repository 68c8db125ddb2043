// Working memory that is kept from call to call, so that a steady call allocates nothing.
#ifndef AMPC_RUNTIME_WORKSPACE_H
#define AMPC_RUNTIME_WORKSPACE_H

#include <stddef.h>

// Zero is the C library's.
typedef struct {
  void *(*allocate)(void *context, size_t bytes, size_t alignment);
  void (*deallocate)(void *context, void *memory);
  void *context;
  size_t alignment; // 0 for PLAN_ALIGNMENT.
} Allocator;

// NULL on failure. With `allocate` alone, its owner frees the memory.
void *allocator_allocate(Allocator allocator, size_t bytes);
void allocator_free(Allocator allocator, void *memory); // Accepts NULL.

// Asks for huge pages in as much of the range as they fit.
void prefer_huge_pages(void *memory, size_t bytes);

// Has malloc wait longer before it returns memory to the system. Only the first call does anything.
void keep_freed_memory_mapped(void);

// It never touches the memory, which may be a GPU's.
typedef struct {
  Allocator allocator;
  struct WorkspaceBlock *blocks;
  int count, used;
} Workspace;

// Makes all that was allocated available again.
void workspace_reset(Workspace *workspace);
void workspace_free(Workspace *workspace);

// Uninitialised memory that lasts until the next reset. NULL on failure.
void *workspace_allocate(Workspace *workspace, size_t bytes);

#endif
