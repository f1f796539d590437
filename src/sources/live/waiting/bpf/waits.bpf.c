/* Measures each wait from switch-out to switch-in.
 *
 * A blocked thread's stack does not change, so it is copied afterwards, and only for the waits that
 * become samples: at `sched_exit_tp`, or on older kernels at the end of the system call. There, a
 * wait outside a system call has its stack copied early, at switch-out. `tracer.rs` joins the two.
 *
 * The stack of a lock's holder can be copied only while that thread wakes the waiter. So for
 * `lock-holders`, a wait on a futex is chosen as a sample already then. */
#include "pace.h"
#include "sample.h"
#include "states.h"

/* `tracer.rs` mirrors these, up to the maps. */
enum category { CATEGORY_WAITS, CATEGORY_LOCKS, CATEGORY_STACKS };
enum waker_kind { NO_WAKER, BY_THREAD, BY_INTERRUPT, BY_FUTEX };
/* Why a stack was copied. That of a release has the waiter's tid in the upper half. */
enum purpose { LATE_STACK, EARLY_STACK, RELEASE_STACK };
/* How far before its futex a thread of parking_lot keeps the address that it is parked on. */
enum { PARKED_ON_DISTANCE = 32 };

const volatile struct {
    /* Nanoseconds between one CPU's samples of one category, in the long run. */
    u64 interval;
    u32 all;
    u32 locks;
    u32 holders;
    /* With it, only `stackreel_settle` copies a waiter's stack, so the verifier follows that code once. */
    u32 has_sched_exit;
} wanted = {};

struct control {
    /* When recording began; 0 while nothing is recorded. */
    u64 opened;
};

struct waker {
    u32 kind;
    u32 tid;
    u64 name[2];
    /* For `BY_FUTEX`, the futex's value, if the waiter expected 2 or 3. */
    u64 word;
};

/* The kernel's frames follow it. */
struct wait {
    u32 kind;
    u32 state;
    u32 pid;
    u32 tid;
    u32 cpu;
    u32 kernel_frames;
    u64 since;
    u64 until;
    /* Its part since recording began, and what that stands for. */
    u64 length;
    u64 weight;
    /* The id, in `payload[0]`, of the sample that has its stack. */
    u64 stack;
    u64 call;
    u64 arguments[3];
    struct waker waker;
};

struct blocked {
    u32 pid;
    u32 tid;
    u64 since;
    u64 state;
};

struct waiter {
    /* 0 while the thread is on a CPU. */
    u64 since;
    u32 state;
    u32 has_early_stack;
    /* When, and in which state, its latest stack was copied early; `RUNNING` if a late one followed. */
    u64 early_stack;
    u32 early_state;
    /* The kernel's own id of `waker.tid`, which is slow to look up. */
    int last_waker;
    struct waker waker;
    /* Whether this wait has been through `draw`, and what that gave. */
    u64 is_drawn;
    u64 scale;
};

struct processor {
    struct pace paces[3];
    /* The stack that the current thread still has to deliver, or 0, and where it was blocked. */
    u64 due_stack;
    u64 due_ip;
    u64 due_sp;
    u64 due_is_lock;
};

struct {
    BY_TASK(struct waiter);
} waiters SEC(".maps");

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct processor);
} processors SEC(".maps");

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct control);
} controls SEC(".maps");

/* The weight of the waits that found the ring full: of all, and of those for locks. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 2);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} lost_time SEC(".maps");

INLINE int is_lock_wait(struct task_struct *task, enum state state) {
    enum { FUTEX_WAITV = 449, FUTEX_WAIT = 455 };
    long call = call_number(entry_registers(task));
    return state == SLEEPING && (call == FUTEX_CALL || call == FUTEX_WAITV || call == FUTEX_WAIT);
}

INLINE int is_polled_lock_wait(struct task_struct *task, enum state state) {
    return state == SLEEPING && call_number(entry_registers(task)) == PPOLL_CALL &&
           polls_for_locks(untyped(task));
}

INLINE int is_in_call(struct task_struct *task) { return call_number(entry_registers(task)) >= 0; }

INLINE void lose(u32 category, u64 weight) {
    count_lost(category);
    u64 *sum = bpf_map_lookup_elem(&lost_time, &category);
    if (sum) {
        __sync_fetch_and_add(sum, weight);
    }
}

/* Sends the current thread's stack, and returns what it cost in samples beyond the first. */
SEPARATE u32 send_stack(u64 id, u64 purpose, u64 is_intact) {
    enum { USUAL_PIECES = 2 };
    struct task_struct *task = bpf_get_current_task_btf();
    struct sample *sample = begin_sample(CATEGORY_STACKS, process_id(task), thread_id((u64)untyped(task)));
    if (!sample) {
        return 0;
    }
    if (is_intact) {
        copy_own_stack(sample);
    }
    sample->payload[0] = id;
    sample->payload[1] = purpose;
    /* parking_lot's threads sleep while their futex is 1. */
    if (wanted.locks && purpose == LATE_STACK && (u32)THIRD(&sample->registers) == 1) {
        bpf_probe_read_user(&sample->payload[2], sizeof(u64),
                            first_of_call(&sample->registers) - PARKED_ON_DISTANCE);
    }
    u32 pieces = sample->pieces;
    end_sample(sample);
    return pieces > USUAL_PIECES ? pieces - USUAL_PIECES : 0;
}

INLINE void settle(struct processor *processor) {
    u64 id = processor->due_stack;
    if (!id) {
        return;
    }
    processor->due_stack = 0;
    /* An exec, for one, has left nothing of the stack that waited. */
    const struct user_registers *registers = entry_registers(bpf_get_current_task_btf());
    u32 cost = send_stack(
        id, LATE_STACK, LOAD(registers->ip) == processor->due_ip && LOAD(registers->sp) == processor->due_sp);
    spend(&processor->paces[processor->due_is_lock & 1], cost);
}

INLINE void copy_early(struct processor *processor, struct waiter *waiter) {
    /* In a flood, a recent copy serves the thread's next waits of that kind too. */
    struct pace *pace = &processor->paces[CATEGORY_STACKS];
    u64 now = waiter->since;
    if (waiter->early_state != waiter->state ||
        now - waiter->early_stack >= threshold(pace, now, wanted.interval)) {
        waiter->early_stack = now;
        waiter->early_state = waiter->state;
        spend(pace, 1 + send_stack(now, EARLY_STACK, 1));
    }
}

/* Apart, so that its variables are not under the copying of stacks, which needs most of the 512 bytes. */
static SEPARATE void send_wait(struct task_struct *task, struct processor *processor, struct waiter *waiter,
                               u64 now, u64 opened) {
    u64 length = now - (waiter->since > opened ? waiter->since : opened);
    int is_lock =
        wanted.locks && (is_lock_wait(task, waiter->state) || is_polled_lock_wait(task, waiter->state));
    if ((long)length <= 0 || !(is_lock || wanted.all)) {
        return;
    }
    struct pace *pace = &processor->paces[is_lock ? CATEGORY_LOCKS : CATEGORY_WAITS];
    u64 weight = wanted.holders && waiter->is_drawn
                     ? weigh_drawn(pace, now, wanted.interval, length, waiter->scale)
                     : weigh(pace, now, wanted.interval, length);
    if (!weight) {
        return;
    }
    u32 pid = process_id(task);
    /* It may have left the cgroup since. */
    if (!is_target(untyped(task), pid) || is_excluded(pid)) {
        return;
    }
    const u64 room = 8ULL * MAX_BLOCKED_FRAMES;
    struct wait *wait = bpf_ringbuf_reserve(&ring, sizeof(*wait) + (config.kernel_stacks ? room : 0), 0);
    if (!wait) {
        lose(CATEGORY_WAITS, weight);
        if (is_lock) {
            lose(CATEGORY_LOCKS, weight);
        }
        return;
    }
    const struct user_registers *registers = entry_registers(task);
    wait->kind = RECORD_OWN;
    wait->state = waiter->state;
    wait->pid = pid;
    wait->tid = thread_id((u64)untyped(task));
    wait->cpu = bpf_get_smp_processor_id();
    wait->since = waiter->since;
    wait->until = now;
    wait->length = length;
    wait->weight = weight;
    wait->stack = waiter->has_early_stack ? waiter->early_stack : now;
    wait->call = call_number(registers);
    wait->arguments[0] = first_of_call(registers);
    wait->arguments[1] = LOAD(SECOND(registers));
    wait->arguments[2] = LOAD(THIRD(registers));
    wait->waker = waiter->waker;
    /* It has not been switched in yet, so its kernel stack is as it left it. */
    long bytes = config.kernel_stacks ? bpf_get_task_stack(task, wait + 1, room, 0) : 0;
    wait->kernel_frames = bytes > 0 ? bytes / 8 : 0;
    bpf_ringbuf_submit(wait, BPF_RB_NO_WAKEUP);
    if (!waiter->has_early_stack) {
        waiter->early_state = RUNNING;
        processor->due_stack = now;
        processor->due_ip = LOAD(registers->ip);
        processor->due_sp = LOAD(registers->sp);
        processor->due_is_lock = is_lock;
    }
}

/* The record of `task`, whose `address` is its untyped twin; only targets have one. A new one is a copy
 * of `first`, or zeroed. */
INLINE struct waiter *enrol(struct task_struct *task, struct task_struct *address, struct waiter *first) {
    struct waiter *waiter = task_value(&waiters, task);
    if (waiter || !task->pid) {
        return waiter;
    }
    /* Every switch of every other program comes this way. */
    u32 pid = has_plain_ids() ? (u32)task->tgid : process_id(address);
    if (!is_target(address, pid)) {
        return 0;
    }
    waiter = add_task_value(&waiters, task, first);
    if (HAS_TASK_LIMIT && !waiter) {
        count_lost(CATEGORY_WAITS);
    }
    return waiter;
}

SEC("tp_btf/sched_switch")
int stackreel_switch(u64 *arguments) {
    struct task_struct *previous = (struct task_struct *)arguments[1];
    struct task_struct *next = (struct task_struct *)arguments[2];
    u32 bits = leaving_state(arguments);
    struct processor *processor = only_entry(&processors);
    struct control *control = only_entry(&controls);
    if (!processor || !control) {
        return 0;
    }
    if (!wanted.has_sched_exit) {
        settle(processor);
    }
    forget_if_dead(&waiters, previous);

    u64 now = 0;
    struct task_struct *address = (struct task_struct *)bpf_get_current_task();
    struct waiter *waiter = scheduled(previous)->exit_state ? 0 : enrol(previous, address, 0);
    if (waiter) {
        now = bpf_ktime_get_ns();
        enum state state = bits ? blocked_state(bits) : PREEMPTED;
        waiter->state = state;
        waiter->since = now;
        /* A preemption or a stop may come after the end of the call has been reported. */
        int is_early = !wanted.has_sched_exit && wanted.all && control->opened &&
                       !((state == SLEEPING || state == DISK) && is_in_call(previous));
        waiter->has_early_stack = is_early;
        if (is_early) {
            copy_early(processor, waiter);
        }
    }

    waiter = task_value(&waiters, next);
    if (waiter && waiter->since) {
        u64 opened = control->opened;
        if (opened) {
            send_wait(next, processor, waiter, now ? now : bpf_ktime_get_ns(), opened);
        }
        waiter->since = 0;
        /* Not at switch-out, which the wake-up may precede. */
        waiter->waker.kind = NO_WAKER;
        waiter->is_drawn = 0;
    }
    return 0;
}

/* On `sched_exit_tp`, or else `sys_exit`. */
SEC("raw_tracepoint/settle")
int stackreel_settle(void) {
    struct processor *processor = only_entry(&processors);
    if (processor) {
        settle(processor);
    }
    return 0;
}

/* Notes that the current thread wakes `woken` by a futex. If its stack is to be copied, it returns the
 * tid of `woken`. Apart, for the same reason as `send_wait`. */
static SEPARATE u32 note_release(struct task_struct *woken, struct waiter *waiter, struct pace *pace) {
    struct task_struct *task = bpf_get_current_task_btf();
    const struct user_registers *registers = entry_registers(woken);
    int is_sibling = LOAD(task->tgid) == woken->tgid;
    waiter->waker.kind = BY_FUTEX;
    waiter->waker.word = 0;
    if (is_sibling && (u32)LOAD(THIRD(registers)) >> 1 == 1) {
        bpf_probe_read_user(&waiter->waker.word, sizeof(u32), first_of_call(registers));
    }
    struct control *control = only_entry(&controls);
    u64 since = waiter->since;
    if (!wanted.holders || !control || !control->opened || !since || waiter->state != SLEEPING) {
        return 0;
    }
    u64 now = bpf_ktime_get_ns();
    long length = (long)(now - (since > control->opened ? since : control->opened));
    waiter->scale = draw(pace, now, wanted.interval, length > 0 ? length : 0);
    waiter->is_drawn = 1;
    u32 pid = waiter->scale ? process_id(task) : 0;
    if (!pid || !(is_sibling || is_target(untyped(task), pid)) || is_excluded(pid)) {
        return 0;
    }
    return thread_id((u64)untyped(woken));
}

INLINE int is_in_futex_wake(struct task_struct *task) {
    enum { FUTEX_WAKE = 454 };
    long call = call_number(entry_registers(task));
    return !(LOAD(task->flags) & (PF_KTHREAD | PF_EXITING)) && (call == FUTEX_CALL || call == FUTEX_WAKE);
}

SEC("tp_btf/sched_waking")
int stackreel_waking(u64 *arguments) {
    struct waiter *waiter = task_value(&waiters, (struct task_struct *)arguments[0]);
    if (!waiter) {
        return 0;
    }
    /* An interrupt borrows whichever task it finds. If that was in the kernel, the interrupt has a
     * stack of its own; and if it was not, the task is in no system call. */
    struct task_struct *task = bpf_get_current_task_btf();
    int is_on_its_stack = (void *)arguments >= LOAD(scheduled(task)->stack) &&
                          (void *)arguments < (void *)entry_registers(task);
    int is_its_doing = LOAD(task->flags) & (PF_KTHREAD | PF_EXITING) || is_in_call(task);
    int id = LOAD(task->pid);
    if (!id || !is_on_its_stack || !is_its_doing) {
        waiter->waker.kind = BY_INTERRUPT;
        return 0;
    }
    waiter->waker.kind = BY_THREAD;
    if (waiter->last_waker != id) {
        waiter->last_waker = id;
        waiter->waker.tid = thread_id(bpf_get_current_task());
    }
    waiter->waker.name[0] = LOAD(((u64 *)task->comm)[0]);
    waiter->waker.name[1] = LOAD(((u64 *)task->comm)[1]);

    struct task_struct *woken = (struct task_struct *)arguments[0];
    if (!wanted.locks || !is_in_futex_wake(task) || !is_lock_wait(woken, SLEEPING)) {
        return 0;
    }
    struct processor *processor = only_entry(&processors);
    u64 tid = processor ? note_release(woken, waiter, &processor->paces[CATEGORY_LOCKS]) : 0;
    if (tid) {
        u32 cost = send_stack(waiter->since, tid << 32 | RELEASE_STACK, 1);
        spend(&processor->paces[CATEGORY_LOCKS], 1 + cost);
    }
    return 0;
}

/* Lists the targets that are off the CPU, but for those that have never been on it. */
SEC("iter/task")
int stackreel_blocked(struct task_visit *visit) {
    struct task_struct *task = visit->task;
    struct control *control = only_entry(&controls);
    if (!task || !control || scheduled(task)->exit_state || is_on_cpu(task) ||
        !(scheduled(task)->nvcsw + scheduled(task)->nivcsw)) {
        return 0;
    }
    /* One that is new here has waited since before the run, or has been moved into the cgroup. */
    u64 since = control->opened ? bpf_ktime_get_ns() : 1;
    u32 bits = state_bits(task);
    struct waiter first = {.since = since, .state = bits ? blocked_state(bits) : PREEMPTED};
    struct waiter *waiter = enrol(task, untyped(task), &first);
    u32 pid = waiter ? process_id(task) : 0;
    if (waiter && waiter->since && is_target(untyped(task), pid) && !is_excluded(pid)) {
        struct blocked blocked = {pid, thread_id((u64)untyped(task)), waiter->since, waiter->state};
        bpf_seq_write(visit->meta->output, &blocked, sizeof(blocked));
    }
    return 0;
}
