/* Measures each target's time slices and its waits in the run queue, with what counters counted meanwhile. */
#include "sample.h"

enum { RECORD_SLICES = RECORD_OWN, MAX_COUNTERS = 6 };
enum { CATEGORY_AVERAGED, CATEGORY_LOST };
enum reason { PREEMPTED, VOLUNTARY, IO_WAIT, REASONS };

/* How many of the maps of counters are filled. */
const volatile u32 counters = 0;
/* Whether the kernel lets this program see for how long a counter had its hardware. */
const volatile u32 has_times = 1;

struct process {
    u64 born;
    u32 pid;
    u32 unused;
};

/* One slice and the wait before it, or the sum of many. */
struct slices {
    u32 kind;
    u32 unused;
    struct process process;
    u64 name[2];
    union {
        struct {
            u64 on_cpu, runs, queued, waits;
            u64 reasons[REASONS];
            u64 counts[MAX_COUNTERS];
        };
        u64 figures[4 + REASONS + MAX_COUNTERS];
    };
};

/* What found the ring full. These sums only ever grow. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
    MAP_NUMBER(max_entries, 4096);
    MAP_TYPE(key, struct process);
    MAP_TYPE(value, struct slices);
} overflow SEC(".maps");

struct thread {
    /* Each is 0 unless the thread is in that state. */
    u64 running_since;
    u64 queued_since;
    struct slices sums;
};

struct {
    BY_TASK(struct thread);
} threads SEC(".maps");

struct reading {
    u64 count;
    u64 enabled;
    u64 running;
};

struct cpu {
    /* When measuring began on it; 0 while it is off. */
    u64 since;
    struct reading latest[MAX_COUNTERS];
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct cpu);
} cpus SEC(".maps");

/* By CPU. The loader gives such a map one entry for each, so every counter has a map of its own. */
struct events {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERF_EVENT_ARRAY);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u32);
};
struct events counter0 SEC(".maps"), counter1 SEC(".maps"), counter2 SEC(".maps");
struct events counter3 SEC(".maps"), counter4 SEC(".maps"), counter5 SEC(".maps");

INLINE struct cpu *this_cpu(void) {
    u32 first = 0;
    return bpf_map_lookup_elem(&cpus, &first);
}

/* What a counter has counted since its last reading. If it had to share the hardware and got none
 * of it meanwhile, its rate so far stands in. */
INLINE u64 advance(struct events *events, struct reading *latest) {
    const u64 current_cpu = 0xffffffff;
    const u64 least_error = -4095;
    struct reading now = {};
    if (!has_times) {
        now.count = bpf_perf_event_read(events, current_cpu);
        if (now.count >= least_error) {
            return 0;
        }
    } else if (bpf_perf_event_read_value(events, current_cpu, &now, sizeof(now)) != 0) {
        return 0;
    }
    u64 count = now.count - latest->count;
    u64 enabled = now.enabled - latest->enabled;
    u64 running = now.running - latest->running;
    *latest = now;
    if (running >= enabled) {
        return count;
    }
    return running ? count * ((enabled << 10) / running) >> 10
                   : now.count / ((now.running >> 10) + 1) * enabled >> 10;
}

INLINE void read_counters(struct cpu *cpu, struct thread *charged) {
    struct events *const maps[] = {&counter0, &counter1, &counter2, &counter3, &counter4, &counter5};
#pragma unroll
    for (u32 index = 0; index < MAX_COUNTERS; index++) {
        if (index < counters) {
            u64 count = advance(maps[index], &cpu->latest[index]);
            if (charged) {
                charged->sums.counts[index] += count;
            }
        }
    }
}

/* The state of a task that is a target. Its pid is kept, since it has none at its last switch. */
INLINE struct thread *thread_of(struct task_struct *task) {
    struct thread *thread = task_value(&threads, task);
    if (thread) {
        return config.scope != SCOPE_CGROUP || is_target(task, thread->sums.process.pid) ? thread : 0;
    }
    u32 pid = LOAD(task->pid) ? process_id(task) : 0;
    if (!is_target(task, pid)) {
        return 0;
    }
    thread = add_task_value(&threads, task, 0);
    if (thread) {
        thread->sums.kind = RECORD_SLICES;
        struct task_struct *leader = LOAD(task->group_leader);
        thread->sums.process = (struct process){.born = LOAD(leader->start_time), .pid = pid};
    } else if (HAS_TASK_LIMIT) {
        count_lost(CATEGORY_LOST);
    }
    return thread;
}

INLINE void add_to_overflow(struct slices *sums) {
    enum { ONLY_IF_NEW = 1 };
    if (bpf_map_update_elem(&overflow, &sums->process, sums, ONLY_IF_NEW) != 0) {
        struct slices *known = bpf_map_lookup_elem(&overflow, &sums->process);
        if (!known) {
            count_lost(CATEGORY_LOST);
            return;
        }
        for (u32 index = 0; index < sizeof(sums->figures) / 8; index++) {
            __sync_fetch_and_add(&known->figures[index], sums->figures[index]);
        }
    }
    count_lost(CATEGORY_AVERAGED);
}

INLINE void end_slice(struct task_struct *task, struct thread *thread, u64 now) {
    struct slices *sums = &thread->sums;
    if (thread->running_since) {
        sums->on_cpu += now - thread->running_since;
        sums->runs++;
    }
    thread->running_since = 0;
    const u64 *name = (u64 *)LOAD(task->group_leader)->comm;
    sums->name[0] = LOAD(name[0]);
    sums->name[1] = LOAD(name[1]);
    u64 length = __builtin_offsetof(struct slices, counts) + 8ULL * MIN(counters, MAX_COUNTERS);
    if (bpf_ringbuf_output(&ring, sums, length, wake_up_flag()) != 0) {
        add_to_overflow(sums);
    }
    __builtin_memset(sums->figures, 0, sizeof(sums->figures));
}

INLINE int note_wake_up(struct task_struct *task) {
    struct thread *thread = thread_of(task);
    if (thread && !thread->running_since && !thread->queued_since) {
        thread->queued_since = bpf_ktime_get_ns();
    }
    return 0;
}

SEC("tp_btf/sched_wakeup")
int stackreel_woken(u64 *arguments) { return note_wake_up((struct task_struct *)arguments[0]); }

SEC("tp_btf/sched_wakeup_new")
int stackreel_born(u64 *arguments) { return note_wake_up((struct task_struct *)arguments[0]); }

INLINE void note_switch(u64 *arguments) {
    enum { UNINTERRUPTIBLE = 0x2, NO_LOAD = 0x400 };
    struct task_struct *task = (struct task_struct *)arguments[1];
    struct thread *leaving = thread_of(task);
    struct thread *coming = thread_of((struct task_struct *)arguments[2]);
    /* The verifier of 6.1 refuses the `|` of two pointers that this would else become. */
    int is_leaving = leaving != 0;
    OPAQUE(is_leaving);
    struct cpu *cpu = is_leaving || coming ? this_cpu() : 0;
    if (!cpu) {
        return;
    }
    u64 now = bpf_ktime_get_ns();
    u32 state = leaving_state(arguments);
    if (cpu->since) {
        read_counters(cpu, leaving && leaving->running_since ? leaving : 0);
    }
    if (leaving) {
        leaving->queued_since = state ? 0 : now;
        if (cpu->since) {
            int is_io = (state & (UNINTERRUPTIBLE | NO_LOAD)) == UNINTERRUPTIBLE;
            leaving->sums.reasons[PREEMPTED] += !state;
            leaving->sums.reasons[VOLUNTARY] += state && !is_io;
            leaving->sums.reasons[IO_WAIT] += is_io;
            end_slice(task, leaving, now);
        }
    }
    if (coming) {
        if (cpu->since && coming->queued_since) {
            u64 since = coming->queued_since > cpu->since ? coming->queued_since : cpu->since;
            coming->sums.queued += now - MIN(since, now);
            coming->sums.waits++;
        }
        coming->queued_since = 0;
        coming->running_since = cpu->since ? now : 0;
    }
}

SEC("tp_btf/sched_switch")
int stackreel_slice(u64 *arguments) {
    note_switch(arguments);
    forget_if_dead(&threads, (struct task_struct *)arguments[1]);
    return 0;
}

/* Run on each CPU in turn to start or to stop measuring there, which cuts the slice in progress. */
SEC("raw_tracepoint/none")
int stackreel_cut(u64 *arguments) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread *thread = thread_of(task);
    struct cpu *cpu = this_cpu();
    if (!cpu) {
        return 0;
    }
    u64 now = bpf_ktime_get_ns();
    read_counters(cpu, thread && thread->running_since ? thread : 0);
    cpu->since = arguments[0] ? now : 0;
    if (thread) {
        if (thread->running_since) {
            end_slice(task, thread, now);
        }
        thread->running_since = cpu->since;
    }
    return 0;
}
