/* Samples the registers and the live stack of whichever target is on the CPU. */
#include "kernel.h"

/* Whether the event is a timer, and not one of the CPU's counters, which interrupt with an NMI. */
const volatile u32 is_timer = 0;
#define RESERVE_ATTEMPTS (is_timer ? 1 : 4)
/* See `Plan::is_sparse`. */
const volatile u32 is_sparse = 0;

#include "sample.h"
#include "steal.h"

/* `cpu/ebpf.rs` mirrors these. */
enum { CATEGORY_WHOLE, CATEGORY_CUT };

/* A tick that was passed over to keep the ring from filling. */
struct skipped {
    u32 kind;
    u32 writer;
    u64 time;
    u32 pid;
    u32 tid;
    u64 period;
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct steal_ledger);
} steal SEC(".maps");

enum { SAMPLED_SLOTS = 4096 };

/* By the low bits of a pid, a fingerprint of the program that was last sampled with it. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, SAMPLED_SLOTS);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} sampled SEC(".maps");

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

// NOLINTBEGIN(bugprone-reserved-identifier): a flavour takes `___`.
struct rq {
    u64 prev_steal_time;
    u64 prev_steal_time_rq;
};

struct cfs_rq {
    struct rq *rq;
};

struct sched_entity___steal {
    struct cfs_rq *cfs_rq;
};

struct task_struct___steal {
    struct sched_entity___steal se;
};

#pragma clang attribute pop

/* The nanoseconds that were stolen from this CPU; 0 if the kernel is built not to know. The first sum is
 * brought up to date at every switch, and the second at the scheduler's ticks. */
INLINE u64 stolen_time(struct task_struct___steal *task) {
    // NOLINTEND(bugprone-reserved-identifier)
    if (!EXISTS(task->se.cfs_rq)) {
        return 0;
    }
    struct cfs_rq *queue = READ(task->se.cfs_rq);
    struct rq *cpu = READ(queue->rq);
    if (EXISTS(cpu->prev_steal_time_rq)) {
        return READ(cpu->prev_steal_time_rq);
    }
    return EXISTS(cpu->prev_steal_time) ? READ(cpu->prev_steal_time) : 0;
}

INLINE u64 free_bytes(void) { return config.ring_bytes - bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA); }

/* A cut stack would bias the profile, and a sample that is skipped at random does not. So a sample is taken
 * only if the largest stack would fit twice, as one with untouched pages needs, beside some room for skipped
 * ticks. Once half of the rest is in use, the chance falls with the cube of what is left, which spreads the
 * last samples over a long stall of the reader. */
INLINE int has_room(void) {
    enum { STEPS = 1024 };
    u64 reserved = config.ring_bytes / 16 + 2ULL * config.stack_bytes;
    u64 free = free_bytes();
    if (free <= reserved) {
        return 0;
    }
    // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the sizes are set at load time.
    u64 left = (free - reserved) * 2 * STEPS / (config.ring_bytes - reserved);
    return left >= STEPS || bpf_get_prandom_u32() % (STEPS * STEPS * STEPS) < left * left * left;
}

INLINE void skip(u32 pid, u32 tid, u64 period) {
    struct skipped skipped = {RECORD_OWN, writer(), bpf_ktime_get_ns(), pid, tid, period};
    if (bpf_ringbuf_output(&ring, &skipped, sizeof(skipped), BPF_RB_NO_WAKEUP) != 0) {
        count_lost(0);
    }
}

/* Whether the current process has had no sample since its fork or exec. Two pids that share a slot only cause
 * needless wake-ups. */
SEPARATE int is_first_sample(u32 pid) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    struct task_struct *leader = READ(task->group_leader);
    struct mm_struct *memory = READ(task->mm);
    u64 fingerprint = READ(leader->start_time) + READ(memory->start_stack);
    u32 index = pid % SAMPLED_SLOTS;
    u64 *slot = bpf_map_lookup_elem(&sampled, &index);
    if (!slot || *slot == fingerprint) {
        return 0;
    }
    *slot = fingerprint;
    return 1;
}

INLINE int take_sample(struct bpf_perf_event_data *event, const enum runtimes runtimes) {
    enum { LARGEST_PIECE = 32 << 10 };
    u32 first = 0;
    u64 period = event->sample_period;
    u64 ids = bpf_get_current_pid_tgid();
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    struct steal_ledger *ledger = bpf_map_lookup_elem(&steal, &first);
    if (!ledger) {
        return 0;
    }
    if (!ids) {
        ledger->was_busy = 0;
        return 0;
    }
    if (is_timer &&
        !is_tick_earned(ledger, bpf_ktime_get_ns(), stolen_time((void *)task), (long long)period)) {
        return 0;
    }
    /* One that has been waited for has given its ids up. */
    if (!LOAD(bpf_get_current_task_btf()->thread_pid)) {
        return 0;
    }
    u32 pid = has_plain_ids() ? ids >> 32 : process_id(task);
    if (!is_target(task, pid) || is_excluded(pid)) {
        return 0;
    }
    u32 tid = has_plain_ids() ? ids : thread_id((u64)task);
    if (!has_room()) {
        skip(pid, tid, period);
        return 0;
    }
    struct sample *sample = begin_sample(CATEGORY_WHOLE, pid, tid);
    if (!sample) {
        return 0;
    }
    copy_own_stack_up_to(sample, config.stack_bytes, runtimes);
    if (config.kernel_stacks) {
        sample->pieces += copy_kernel_stack(event);
    }
    /* Other CPUs have filled the ring meanwhile. */
    if (free_bytes() < LARGEST_PIECE) {
        sample->category = CATEGORY_CUT;
    }
    /* The timer skips the ticks that fall due while this runs, so the sample stands for them too. */
    u64 took = bpf_ktime_get_ns() - sample->time;
    u64 overrun = is_timer ? took - took % period : 0;
    ledger->balance -= (long long)overrun;
    sample->payload[0] = period + overrun;
    sample->payload[1] = took;
    /* The reader must look a process up before it ends. */
    bpf_ringbuf_submit(sample, is_sparse && is_first_sample(pid) ? BPF_RB_FORCE_WAKEUP : wake_up_flag());
    return 0;
}

#ifdef OLDER_KERNELS

/* On arm64, these refuse a tail call in a program that has functions. */
SEC("perf_event")
int stackreel_cpu(struct bpf_perf_event_data *event) { return take_sample(event, ALL_RUNTIMES); }

#else

/* It is empty until a target needs `stackreel_cpu_all`, and then holds that. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PROG_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u32);
} replacement SEC(".maps");

SEC("perf_event")
int stackreel_cpu(struct bpf_perf_event_data *event) {
    bpf_tail_call(event, &replacement, 0);
    return take_sample(event, EARLY_RUNTIMES);
}

SEC("perf_event")
int stackreel_cpu_all(struct bpf_perf_event_data *event) { return take_sample(event, ALL_RUNTIMES); }

#endif
