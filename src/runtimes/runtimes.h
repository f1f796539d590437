/* The table of the runtimes that have work to do in the kernel, at the instant of a sample. */
#pragma once

#include "go/go.h"
#include "python/python.h"

/* Writes the current thread's managed frames, and returns the number of pieces. The first piece has the
 * kind RECORD_RUNTIME, and user space hands them all to `Instance::read_records`. */
INLINE u32 copy_managed_frames(u32 pid, u64 limit) { return copy_python_frames(pid, limit); }

/* Copies the current thread's stacks if its runtime allocates those itself. Returns the number of pieces. */
INLINE u32 copy_runtime_stacks(u32 pid, u64 sp, u64 limit) { return copy_go_stacks(pid, sp, limit); }
