/* Times calls with plain uprobes on a function's entry and on its `ret` instructions, and counts the hits of
 * tracepoints. A return probe would replace the return address, which stops exceptions and Go's collector.
 *
 * The stack pointer at a `ret` is that at the entry. So a call is known by it, and recursion, fibers and
 * `longjmp` need no stack of calls here. Every call and every hit is reported, but only some with a stack. */
#include "sample.h"

/* At a function's entry and at its `ret`. For Go's `g`, see https://go.dev/src/cmd/compile/abi-internal. */
#ifdef FOR_aarch64
#define RETURN_ADDRESS(registers, sp) ((registers)->x[30])
#define GO_G(registers) ((registers)->x[28])
#else
#define RETURN_ADDRESS(registers, sp) user_word(sp)
#define GO_G(registers) ((registers)->r14)
#endif

/* `tracer.rs` mirrors these. They are the lowest byte of a probe's cookie. */
enum role {
    ENTERS = 1,
    /* A jump back to the entry, which begins no new call. */
    REPEATS = 2,
    RETURNS = 4,
    /* A tail call that cannot be followed. */
    LEAVES = 8,
    /* The probe is in a function that others call too. */
    IS_SHARED = 16,
    IS_GO = 32,
};
enum count { HITS, ENTERED, ENDED, STRAYS, COUNTS };

enum {
    /* Each stack uses up this much of its CPU's credit, or a multiple of the time that copying it took. */
    STACK_NANOSECONDS = 500000,
    COPY_TIME_FACTOR = 50,
    /* How far the credit can be overdrawn: by any hit, and by one at a site whose stack is not known. */
    BURST_NANOSECONDS = 500000000,
    NEW_SITE_BURST_NANOSECONDS = 2000000000,
    STACK_LASTS_NANOSECONDS = 1000000000,
};

/* A call that takes this long has its stack copied whatever the credit is. */
const volatile u64 slow_nanoseconds = 0;

HELPER(174, u64, bpf_get_attach_cookie, void *context);

/* Go moves a goroutine's stack, and runs it on any thread. So its `depth` is the distance from the end of
 * that stack. In other code it is the stack pointer. */
struct frame {
    u32 process;
    u32 function;
    u64 goroutine;
    u64 depth;
};

struct call {
    u64 start;
    u64 return_address;
    u64 is_repeating;
};

struct site {
    u32 process;
    u32 function;
    u64 address;
    u64 depth;
};

/* As the payload of a sample too. */
struct details {
    u64 cookie;
    u64 duration;
    /* The return address of a call, and else the program counter. */
    u64 address;
    u64 depth;
    u64 goroutine;
};

struct hit {
    u32 kind;
    u32 cpu;
    u64 time;
    u32 pid;
    u32 tid;
    struct details details;
};

/* The calls that are under way. One that never returns stays until its frame is used again, or room is
 * needed. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, struct frame);
    MAP_TYPE(value, struct call);
} calls SEC(".maps");

/* When each site's stack was last copied. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
    MAP_NUMBER(max_entries, 2048);
    MAP_TYPE(key, struct site);
    MAP_TYPE(value, u64);
} sites SEC(".maps");

/* `COUNTS` numbers for each name that was asked for. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64[COUNTS]);
} counts SEC(".maps");

/* The time up to which the CPU's credit for stacks is spent. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} credit SEC(".maps");

INLINE u32 process_key(void) { return bpf_get_current_pid_tgid() >> 32; }

INLINE u64 frame_words_of(u64 cookie) { return cookie >> 8 & 0xff; }

INLINE u32 name_of(u64 cookie) { return cookie >> 16 & 0xffff; }

INLINE u32 function_of(u64 cookie) { return cookie >> 32; }

/* Fills in whose hit it is, and says whether that is a target. */
INLINE int identify(struct hit *hit) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    u64 ids = bpf_get_current_pid_tgid();
    hit->pid = has_plain_ids() ? ids >> 32 : process_id(task);
    if (!is_target(task, hit->pid)) {
        return 0;
    }
    hit->tid = has_plain_ids() ? ids : thread_id((u64)task);
    hit->kind = RECORD_OWN;
    hit->cpu = bpf_get_smp_processor_id();
    return 1;
}

INLINE u64 *spent_until(void) {
    u32 first = 0;
    return bpf_map_lookup_elem(&credit, &first);
}

SEPARATE int is_stack_due(u64 now, u64 duration, u32 function, u64 address, u64 depth) {
    u64 *spent = spent_until();
    if (!spent || bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > config.ring_bytes / 2) {
        return 0;
    }
    struct site site = {process_key(), function, address, depth};
    if (duration < slow_nanoseconds && *spent > now + BURST_NANOSECONDS) {
        u64 *copied = bpf_map_lookup_elem(&sites, &site);
        if (*spent > now + NEW_SITE_BURST_NANOSECONDS ||
            (copied && now < *copied + STACK_LASTS_NANOSECONDS)) {
            return 0;
        }
    }
    bpf_map_update_elem(&sites, &site, &now, 0);
    return 1;
}

SEPARATE int pay_for_stack(u64 since) {
    u64 *spent = spent_until();
    u64 price = (bpf_ktime_get_ns() - since) * COPY_TIME_FACTOR;
    if (spent) {
        *spent = (*spent > since ? *spent : since) + (price > STACK_NANOSECONDS ? price : STACK_NANOSECONDS);
    }
    return 0;
}

/* Reports a hit and returns 0, unless it is to have a stack. */
INLINE int report_unless_stack_is_due(struct hit *hit) {
    struct details *it = &hit->details;
    if (is_stack_due(hit->time, it->duration, function_of(it->cookie), it->address, it->depth)) {
        return 1;
    }
    if (bpf_ringbuf_output(&ring, hit, sizeof(*hit), wake_up_flag()) != 0) {
        count_lost(0);
    }
    return 0;
}

/* `tracepoint` is the context of a hit in the kernel, or 0. Copying takes most of the 512 bytes that a
 * program's frames may have together, so all other work is in functions that have returned by then. */
INLINE void report_with_stack(const struct hit *hit, void *tracepoint) {
    struct sample *sample = begin_sample(0, hit->pid, hit->tid);
    if (!sample) {
        return;
    }
    sample->time = hit->time;
    __builtin_memcpy(sample->payload, &hit->details, sizeof(hit->details));
    copy_own_stack(sample);
    if (tracepoint && config.kernel_stacks) {
        sample->pieces += copy_kernel_stack(tracepoint);
    }
    end_sample(sample);
    if (hit->details.duration < slow_nanoseconds) {
        pay_for_stack(hit->time);
    }
}

/* Code that keeps something else in the register of `g`, as assembly may, is taken for C. */
INLINE struct frame frame_at(u64 cookie, u64 sp, u64 g) {
    struct frame frame = {process_key(), function_of(cookie), 0, sp};
    u64 stack[2];
    if (cookie & IS_GO && !bpf_probe_read_user(stack, sizeof(stack), g) && stack[0] <= sp && sp < stack[1]) {
        frame.goroutine = g;
        frame.depth = stack[1] - sp;
    }
    return frame;
}

/* Does what the probe's roles ask. Returns whether a call has ended, which `hit` then describes. */
INLINE int follow_call(struct hit *hit, struct frame *frame) {
    u64 cookie = hit->details.cookie;
    u32 name = name_of(cookie);
    u64 *count = bpf_map_lookup_elem(&counts, &name);
    if (!count) {
        return 0;
    }
    /* A uprobe's program can be preempted by another on the same CPU. */
    __sync_fetch_and_add(&count[HITS], 1);
    struct call *call = bpf_map_lookup_elem(&calls, frame);
    if (cookie & ENTERS) {
        if (call && call->is_repeating) {
            call->is_repeating = 0;
        } else if (config.scope != SCOPE_THREAD || identify(hit)) {
            __sync_fetch_and_add(&count[ENTERED], 1);
            struct call new = {bpf_ktime_get_ns(), hit->details.address, 0};
            bpf_map_update_elem(&calls, frame, &new, 0);
            call = cookie & (REPEATS | RETURNS | LEAVES) ? bpf_map_lookup_elem(&calls, frame) : 0;
        }
    }
    if (cookie & IS_SHARED && (!call || call->return_address != hit->details.address)) {
        __sync_fetch_and_add(&count[STRAYS], 1);
        return 0;
    }
    if (call && cookie & REPEATS) {
        call->is_repeating = 1;
    }
    if (!call || !(cookie & (RETURNS | LEAVES))) {
        return 0;
    }
    hit->time = bpf_ktime_get_ns();
    hit->details.duration = hit->time - call->start;
    bpf_map_delete_elem(&calls, frame);
    __sync_fetch_and_add(&count[ENDED], 1);
    return 1;
}

static SEPARATE int on_probe(struct hit *hit, struct user_registers *at) {
    u64 cookie = bpf_get_attach_cookie(at);
    u64 sp = at->sp + (8 * frame_words_of(cookie));
    struct frame frame = frame_at(cookie, sp, GO_G(at));
    hit->details = (struct details){cookie, 0, RETURN_ADDRESS(at, sp), frame.depth, frame.goroutine};
    return follow_call(hit, &frame) && identify(hit) && report_unless_stack_is_due(hit);
}

SEC("uprobe") int stackreel_call(struct user_registers *at) {
    struct hit hit = {};
    if (on_probe(&hit, at)) {
        report_with_stack(&hit, 0);
    }
    return 0;
}

static SEPARATE int on_tracepoint(struct hit *hit) {
    if (!identify(hit)) {
        return 0;
    }
    struct user_registers *user = bpf_task_pt_regs(bpf_get_current_task_btf());
    hit->time = bpf_ktime_get_ns();
    hit->details.address = READ(user->ip);
    hit->details.depth = READ(user->sp);
    return report_unless_stack_is_due(hit);
}

SEC("uprobe") int stackreel_usdt(void *context) {
    (void)context;
    struct hit hit = {};
    if (on_tracepoint(&hit)) {
        report_with_stack(&hit, 0);
    }
    return 0;
}

/* A result of 0 would hide the hit from everybody else who records this tracepoint. */
SEC("tracepoint") int stackreel_tracepoint(void *context) {
    struct hit hit = {};
    if (on_tracepoint(&hit)) {
        report_with_stack(&hit, context);
    }
    return 1;
}
