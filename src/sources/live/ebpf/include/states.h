/* What the scheduler knows of a task, and the means of walking all tasks. */
#pragma once

#include "kernel.h"

/* `State` in `procfs/thread_state.rs` mirrors it. */
enum state { RUNNING, RUNNABLE, PREEMPTED, SLEEPING, DISK, STOPPED };

enum { TASK_UNINTERRUPTIBLE = 0x2, TASK_STOPPED = 0x4, TASK_TRACED = 0x8, TASK_NOLOAD = 0x400 };
enum { PF_EXITING = 0x4, MAX_BLOCKED_FRAMES = 64 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

// NOLINTBEGIN(bugprone-reserved-identifier): the kernel chose these names, and a flavour takes `___`.
struct sched_entity___states {
    u64 sum_exec_runtime;
};

struct task_struct___states {
    int exit_state;
    int on_cpu;
    void *stack;
    struct sched_entity___states se;
    unsigned long nvcsw;
    unsigned long nivcsw;
};

#pragma clang attribute pop

/* The context of a task iterator. The layout is part of the kernel's ABI. */
struct task_visit {
    struct {
        void *output;
    } *meta;
    /* Null after the last. */
    struct task_struct *task;
};

INLINE struct task_struct___states *scheduled(struct task_struct *task) { return (void *)task; }
// NOLINTEND(bugprone-reserved-identifier)

/* The field has had several sizes, and a plain load is relocated only for the one declared here. */
INLINE int is_on_cpu(struct task_struct *task) {
    u64 offset = __builtin_preserve_field_info(scheduled(task)->on_cpu, 0);
    OPAQUE(offset);
    return ((volatile u8 *)task)[offset];
}

/* What the kernel's state `bits`, which are not 0, amount to. */
INLINE enum state blocked_state(u32 bits) {
    if (bits & (TASK_STOPPED | TASK_TRACED)) {
        return STOPPED;
    }
    return (bits & (TASK_UNINTERRUPTIBLE | TASK_NOLOAD)) == TASK_UNINTERRUPTIBLE ? DISK : SLEEPING;
}

/* The user registers with which the task last entered the kernel. */
INLINE const struct user_registers *entry_registers(struct task_struct *task) {
    return bpf_task_pt_regs(task);
}

/* The task's address as a number, which the functions of `targets.h` take. */
INLINE struct task_struct *untyped(struct task_struct *task) { return READ(task); }
