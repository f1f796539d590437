/* The few kernel types and helpers that the programs use. Field offsets are
 * relocated at load time from the running kernel's BTF. */
#pragma once

typedef unsigned char u8;
typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks such a function once, instead of on every path to it. It takes numbers only. */
#define SEPARATE __attribute__((noinline))
// NOLINTBEGIN(bugprone-macro-parentheses): these are declarations.
#define MAP_NUMBER(name, value) int(*name)[value]
#define MAP_TYPE(name, type) typeof(type) *name
// NOLINTEND(bugprone-macro-parentheses)

enum {
    BPF_MAP_TYPE_HASH = 1,
    BPF_MAP_TYPE_ARRAY = 2,
    BPF_MAP_TYPE_PROG_ARRAY = 3,
    BPF_MAP_TYPE_PERF_EVENT_ARRAY = 4,
    BPF_MAP_TYPE_PERCPU_ARRAY = 6,
    BPF_MAP_TYPE_LRU_HASH = 9,
    BPF_MAP_TYPE_RINGBUF = 27,
};
enum { BPF_RB_AVAIL_DATA = 0 };
enum { BPF_RB_NO_WAKEUP = 1, BPF_RB_FORCE_WAKEUP = 2 };
enum { PF_KTHREAD = 0x00200000, PAGE_SIZE = 4096 };

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct list_head {
    struct list_head *next;
};

struct ns_common {
    u32 inum;
};

struct pid_namespace {
    struct ns_common ns;
};

struct upid {
    int nr;
    struct pid_namespace *ns;
};

struct pid {
    u32 level;
    struct upid numbers[1];
};

struct kernfs_node {
    u64 id;
};

struct cgroup_root {
    int hierarchy_id;
};

struct cgroup_subsys_state {
    struct cgroup *cgroup;
    struct cgroup_subsys_state *parent;
};

struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
    struct cgroup_root *root;
};

struct cgrp_cset_link {
    struct cgroup *cgrp;
    struct list_head cgrp_link;
};

struct css_set {
    struct cgroup *dfl_cgrp;
    struct list_head cgrp_links;
};

struct mm_struct {
    unsigned long start_code;
    unsigned long end_code;
    unsigned long start_stack;
};

struct vm_area_struct {
    unsigned long vm_start;
    unsigned long vm_end;
};

struct task_struct {
    u32 __state;
    u32 flags;
    int pid;
    int tgid;
    struct mm_struct *mm;
    struct task_struct *group_leader;
    struct task_struct *real_parent;
    struct pid *thread_pid;
    int *clear_child_tid;
    unsigned long sas_ss_sp;
    unsigned long sas_ss_size;
    u64 start_time;
    char comm[16];
    struct css_set *cgroups;
};

#pragma clang attribute pop

/* A helper is called by its number in the kernel's `enum bpf_func_id`. */
#define HELPER(number, result, name, ...) static result (*const name)(__VA_ARGS__) = (void *)number

HELPER(1, void *, bpf_map_lookup_elem, void *map, const void *key);
HELPER(2, long, bpf_map_update_elem, void *map, const void *key, const void *value, u64 flags);
HELPER(3, long, bpf_map_delete_elem, void *map, const void *key);
HELPER(5, u64, bpf_ktime_get_ns, void);
HELPER(7, u32, bpf_get_prandom_u32, void);
HELPER(8, u32, bpf_get_smp_processor_id, void);
HELPER(12, long, bpf_tail_call, void *context, void *programs, u32 index);
HELPER(14, u64, bpf_get_current_pid_tgid, void);
HELPER(22, u64, bpf_perf_event_read, void *events, u64 index);
HELPER(35, u64, bpf_get_current_task, void);
HELPER(55, long, bpf_perf_event_read_value, void *events, u64 index, void *to, u32 size);
HELPER(67, long, bpf_get_stack, void *context, void *to, u32 size, u64 flags);
HELPER(112, long, bpf_probe_read_user, void *to, u32 size, u64 from);
HELPER(113, long, bpf_probe_read_kernel, void *to, u32 size, const void *from);
HELPER(127, long, bpf_seq_write, void *output, const void *from, u32 size);
HELPER(130, long, bpf_ringbuf_output, void *ring, void *from, u64 size, u64 flags);
HELPER(131, void *, bpf_ringbuf_reserve, void *ring, u64 size, u64 flags);
HELPER(132, void, bpf_ringbuf_submit, void *record, u64 flags);
HELPER(133, void, bpf_ringbuf_discard, void *record, u64 flags);
HELPER(134, u64, bpf_ringbuf_query, void *ring, u64 what);
HELPER(141, long, bpf_get_task_stack, struct task_struct *task, void *to, u32 size, u64 flags);

/* The value of a kernel object's field, or 0 if the object cannot be read. */
#define READ(field)                                                                                          \
    ({                                                                                                       \
        __typeof_unqual__(field) value_;                                                                     \
        bpf_probe_read_kernel((void *)&value_, sizeof(typeof(field)), (const void *)&(field));               \
        value_;                                                                                              \
    })

/* Hides a value from the compiler, which would else drop or merge a bound that the verifier needs. */
#define OPAQUE(variable) asm volatile("" : "+r"(variable))

/* Whether the running kernel has a field. */
#define EXISTS(field) __builtin_preserve_field_info(field, 2)

#define MIN(a, b) ((a) < (b) ? (a) : (b))

INLINE void *only_entry(void *map) {
    u32 first = 0;
    return bpf_map_lookup_elem(map, &first);
}

#ifdef OLDER_KERNELS
#include "older.h"
#else
#include "recent.h"
#endif

#ifdef FOR_aarch64
#include "aarch64.h"
#else
#include "x86_64.h"
#endif
