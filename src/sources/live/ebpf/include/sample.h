/* Writes a sample into the ring: `begin_sample`, `copy_own_stack` if it has one, `end_sample`. */
#pragma once

#include "runtimes.h"
#include "stack.h"
#include "targets.h"

/* The helpers that read memory are open only to programs that are compatible with the GPL. */
char licence[] SEC("license") = "Dual MIT/GPL";

INLINE void count_lost(u32 category) {
    u64 *count = bpf_map_lookup_elem(&lost, &category);
    if (count) {
        __sync_fetch_and_add(count, 1);
    }
}

/* A sample with no stack and no payload, taken now; or nothing if the ring is full, which is counted. */
INLINE struct sample *begin_sample(u32 category, u32 pid, u32 tid) {
    u64 time = bpf_ktime_get_ns();
    struct sample *sample = reserve(sizeof(struct sample));
    if (!sample) {
        count_lost(category);
        return 0;
    }
    __builtin_memset(sample, 0, __builtin_offsetof(struct sample, registers));
    sample->kind = RECORD_SAMPLE;
    sample->writer = writer();
    sample->time = time;
    sample->pid = pid;
    sample->tid = tid;
    sample->cpu = bpf_get_smp_processor_id();
    sample->category = category;
    return sample;
}

/* Kernel threads have no user space, a process that exits has given it up, and during an
 * exec the registers still belong to the old program. */
INLINE int has_user_space(struct task_struct *task) {
    struct mm_struct *mm = LOAD(task->mm);
    return !(LOAD(task->flags) & PF_KTHREAD) && mm && LOAD(mm->end_code);
}

/* As the ring fills, stacks get shorter, so that a sample is cut long before one is lost. */
INLINE u64 stack_limit(void) {
    u64 used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    u64 spare = config.ring_bytes - config.ring_bytes / 8;
    return used < spare ? MIN(config.stack_bytes, (spare - used) / 4) : 0;
}

/* Which runtimes' headers a program holds. It is a constant, so the others are not compiled in. */
enum runtimes { EARLY_RUNTIMES, ALL_RUNTIMES };

/* Adds the current thread's user registers and managed frames, and `limit` bytes of its live stack. */
INLINE void copy_own_stack_up_to(struct sample *sample, u64 limit, const enum runtimes runtimes) {
    struct task_struct *task = bpf_get_current_task_btf();
    bpf_probe_read_kernel(&sample->registers, sizeof(sample->registers), bpf_task_pt_regs(task));
    sample->has_registers = has_user_space(task) && sample->registers.ip;
    if (sample->has_registers && is_64_bit(&sample->registers)) {
        sample->pieces += runtimes == ALL_RUNTIMES ? copy_managed_frames(sample->pid, limit)
                                                   : copy_early_frames(sample->pid, limit);
        sample->pieces += copy_stack(sample->pid, sample->registers.sp, limit);
    }
}

/* For a sample that cannot be skipped, since it is of an event of its own. */
INLINE void copy_own_stack(struct sample *sample) {
    copy_own_stack_up_to(sample, stack_limit(), ALL_RUNTIMES);
}

/* A wake-up costs the target an interrupt, so the reader mostly comes by itself. */
INLINE u64 wake_up_flag(void) {
    u64 used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    return used > config.ring_bytes / 16 ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
}

INLINE void end_sample(struct sample *sample) { bpf_ringbuf_submit(sample, wake_up_flag()); }
