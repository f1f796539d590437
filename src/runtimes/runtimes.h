/* The table of the runtimes that have work to do in the kernel, at the instant of a sample. */
#pragma once

#include "go/go.h"
#include "php/php.h"
#include "python/python.h"
#include "ruby/ruby.h"
#include "v8/v8.h"

/* These two write the current thread's managed frames, and return the number of pieces. User space hands
 * those from RECORD_RUNTIME on to `Instance::read_records`, and those of RECORD_NOTE to `Instance::complete`.
 *
 * The CPU sampler starts with only the first: see `BuiltIn::is_bpf_deferred`. */
INLINE u32 copy_early_frames(u32 pid, u64 limit) { return copy_python_frames(pid, limit); }

INLINE u32 copy_managed_frames(u32 pid, u64 limit) {
    u32 pieces = copy_early_frames(pid, limit);
    pieces += copy_go_labels(pid);
    pieces += note_v8_functions(pid, limit);
    pieces += copy_php_frames(pid, limit);
    pieces += copy_ruby_frames(pid, limit);
    return pieces;
}

/* Copies the current thread's stacks if its runtime allocates those itself. Returns the number of pieces. */
INLINE u32 copy_runtime_stacks(u32 pid, u64 sp, u64 limit) { return copy_go_stacks(pid, sp, limit); }

/* Whether the task's runtime may wait for a lock in `ppoll`, as Ruby up to 3.2 does. */
INLINE int polls_for_locks(struct task_struct *task) { return has_runtime(&rubies, task); }
