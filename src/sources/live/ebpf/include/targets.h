/* Decides whether a task is profiled, from kernel data alone. */
#pragma once

#include "shared.h"

enum { PID_LIMIT = 1 << 22, MAX_PID_LEVELS = 33, MAX_HIERARCHIES = 32, MAX_CGROUP_DEPTH = 64 };

/* One bit for each pid. Every new process has its bit set or cleared, so an exit
 * needs no hook, a reused pid inherits nothing, and the set is never full. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, PID_LIMIT / 64);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} targets SEC(".maps");

/* Whether the profiler's ids are the kernel's own. The first PID namespace has a fixed inode. */
INLINE int has_plain_ids(void) { return config.pid_namespace == 0xEFFFFFFCU; }

/* The task's id in the profiler's PID namespace; 0 if it is outside it, or idle. */
SEPARATE u32 thread_id(u64 task) {
    struct pid *pid = READ(((struct task_struct *)task)->thread_pid);
    u32 levels = READ(pid->level);
    char *numbers = (char *)&pid->numbers[0];
    for (u64 level = 0; level < MAX_PID_LEVELS && level <= levels; level++) {
        OPAQUE(levels);
        struct upid *number = (struct upid *)(numbers + level * sizeof(struct upid));
        struct pid_namespace *namespace = READ(number->ns);
        if (READ(namespace->ns.inum) == config.pid_namespace) {
            return READ(number->nr);
        }
    }
    return 0;
}

INLINE u32 process_id(struct task_struct *task) { return thread_id((u64)READ(task->group_leader)); }

INLINE u64 *target_word(u32 pid) {
    u32 index = pid / 64;
    return bpf_map_lookup_elem(&targets, &index);
}

INLINE int is_marked(u32 pid) {
    u64 *word = target_word(pid);
    return word && (*word >> (pid % 64) & 1);
}

INLINE void inherit_mark(struct task_struct *parent, struct task_struct *child) {
    if (READ(parent->tgid) == READ(child->tgid)) {
        return;
    }
    u32 pid = process_id(child);
    u64 *word = target_word(pid);
    if (!pid || !word) {
        return;
    }
    if (is_marked(process_id(parent))) {
        set_bit(word, 1ULL << (pid % 64));
    } else {
        clear_bit(word, 1ULL << (pid % 64));
    }
}

/* The task's cgroup in the hierarchy that was asked for; 0 is that of version 2. */
INLINE u64 cgroup_of(struct task_struct *task) {
    struct css_set *set = READ(task->cgroups);
    if (config.cgroup_hierarchy == 0) {
        return (u64)READ(set->dfl_cgrp);
    }
    struct list_head *node = READ(set->cgrp_links.next);
    u64 offset = __builtin_preserve_field_info(((struct cgrp_cset_link *)0)->cgrp_link, 0);
    for (int count = 0; count < MAX_HIERARCHIES && node != &set->cgrp_links; count++) {
        struct cgrp_cset_link *link = (struct cgrp_cset_link *)((char *)node - offset);
        struct cgroup *cgroup = READ(link->cgrp);
        struct cgroup_root *root = READ(cgroup->root);
        if (READ(root->hierarchy_id) == (int)config.cgroup_hierarchy) {
            return (u64)cgroup;
        }
        node = READ(node->next);
    }
    return 0;
}

SEPARATE int is_within_target(u64 innermost) {
    struct cgroup *cgroup = (struct cgroup *)innermost;
    for (int depth = 0; depth < MAX_CGROUP_DEPTH && cgroup; depth++) {
        struct kernfs_node *node = READ(cgroup->kn);
        if (READ(node->id) == config.cgroup_id) {
            return 1;
        }
        struct cgroup_subsys_state *parent = READ(cgroup->self.parent);
        cgroup = READ(parent->cgroup);
    }
    return 0;
}

SEC("raw_tracepoint/sched_process_fork")
int stackreel_fork(u64 *arguments) {
    inherit_mark((struct task_struct *)arguments[0], (struct task_struct *)arguments[1]);
    return 0;
}

/* `pid` is the task's `process_id`. */
INLINE int is_target(struct task_struct *task, u32 pid) {
    if (pid == 0) {
        return 0;
    }
    switch (config.scope) {
    case SCOPE_PROCESSES:
        return is_marked(pid);
    case SCOPE_THREAD:
        return thread_id((u64)task) == config.tid;
    case SCOPE_CGROUP:
        return pid != config.own_pid && is_within_target(cgroup_of(task));
    case SCOPE_ALL:
        return pid != config.own_pid;
    default:
        return 0;
    }
}

/* Whether user space would drop the process's samples, because of its labels. The scopes that need no
 * marks for their targets use them for this. */
INLINE int is_excluded(u32 pid) { return config.scope != SCOPE_PROCESSES && is_marked(pid); }
