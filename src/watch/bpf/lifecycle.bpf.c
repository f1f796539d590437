/* Reports the stack that starts each thread of a target, and the signal that ends a target. */
#include "sample.h"

enum category { CATEGORY_BIRTH, CATEGORY_DEATH };

enum { SIGNAL_MASK = 0x7f };

/* What follows `___` is no part of the name by which the kernel's type is found. */
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct signal_struct___lives {
    struct {
        int counter;
    } live;
    int group_exit_code;
    struct mm_struct *oom_mm;
};

struct task_struct___lives {
    struct signal_struct___lives *signal;
};

#pragma clang attribute pop

SEC("raw_tracepoint/sched_process_fork")
int stackreel_birth(u64 *arguments) {
    struct task_struct *parent = (struct task_struct *)arguments[0];
    struct task_struct *child = (struct task_struct *)arguments[1];
    u32 pid = READ(parent->tgid) == READ(child->tgid) ? process_id(parent) : 0;
    struct sample *sample =
        is_target(parent, pid) ? begin_sample(CATEGORY_BIRTH, pid, thread_id((u64)parent)) : 0;
    if (sample) {
        copy_own_stack(sample);
        end_sample(sample);
    }
    return 0;
}

/* Threads that end together may each find that none is left. */
SEC("raw_tracepoint/sched_process_exit")
int stackreel_death(u64 *arguments) {
    struct task_struct *task = (struct task_struct *)arguments[0];
    struct signal_struct___lives *group = READ(((struct task_struct___lives *)task)->signal);
    u32 signal = READ(group->group_exit_code) & SIGNAL_MASK;
    u32 pid = signal && READ(group->live.counter) == 0 ? process_id(task) : 0;
    struct sample *sample = is_target(task, pid) ? begin_sample(CATEGORY_DEATH, pid, pid) : 0;
    if (sample) {
        sample->payload[0] = signal;
        sample->payload[1] = READ(group->oom_mm) != 0;
        end_sample(sample);
    }
    return 0;
}
