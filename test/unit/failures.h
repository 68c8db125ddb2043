// Makes ampc's calls of the C library fail: those for memory, threads and room on a disk. The
// linker sends them here. LLVM's and MLIR's calls always pass.
#ifndef AMPC_TEST_FAILURES_H
#define AMPC_TEST_FAILURES_H

#include "ampc/runtime.h"

#include <stdbool.h>
#include <stddef.h>

// Runs `work` again and again, each time failing one call whose stack no sweep of this function has
// seen, until none is left. Of the new stacks, only one in `stride` is failed.
//
// A run must then report just that failure, or note what an undisturbed run notes. It must give
// back its files and mappings; LeakSanitizer looks at the rest. Returns how many calls failed.
int sweep_failures(ampc_status (*work)(void), int stride);

// Adds to the outcome of the present run.
void note_outcome(const void *bytes, size_t size);

// Whether all this thread's attempts to start another fail.
void refuse_threads(bool refuses);

// If it is set, this is raised before each `rename`.
extern int signal_before_rename;

#endif
