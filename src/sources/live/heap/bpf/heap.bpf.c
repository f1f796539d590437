/* Samples allocations at uprobes on an allocator's functions.
 *
 * A call is noted at its entry and sampled at its return, when the address is known and the stack
 * is the caller's again, with no return address replaced by the kernel. */
#include "distance.h"
#include "sample.h"

enum category { CATEGORY_BLOCK, CATEGORY_FREE, CATEGORY_FRAMES };
enum word { IS_SAMPLING, SERIAL, WORDS };

/* As the recorder numbers blocks, but apart from its numbers. */
enum { SERIAL_BITS = 40 };
static const u64 PROBED = 1ULL << 63;

const volatile u64 interval = 1;

struct uprobe_task {
    u32 depth;
} __attribute__((preserve_access_index));

struct task_struct___probed {
    struct uprobe_task *utask;
} __attribute__((preserve_access_index));

/* A thread's budget, and its outermost call of the allocator. */
struct thread {
    u64 budget;
    /* The stack pointer at the entry, or 0 if there is no call. */
    u64 sp;
    /* How many return probes were pending then. */
    u32 depth;
    u32 is_due;
    u64 size;
    /* Where the address will be stored, if it is not returned. */
    u64 result_at;
    /* What is being reallocated. */
    u64 old_address;
    u64 old_block;
};

struct place {
    u64 memory;
    u64 address;
};

struct freed {
    u32 kind;
    u32 writer;
    u64 time;
    u64 block;
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, WORDS);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} words SEC(".maps");

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
    MAP_NUMBER(max_entries, 16384);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct thread);
} threads SEC(".maps");

/* The sampled blocks that are live. Its size is set at load time. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
    MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, struct place);
    MAP_TYPE(value, u64);
} blocks SEC(".maps");

/* By pid, how often its probes were hit. User space sets the top bit when it begins to remove them. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
    MAP_NUMBER(max_entries, 8192);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} hits SEC(".maps");

/* Returns whether the process is still to be sampled. */
SEPARATE int count_hit(void) {
    u32 pid = process_id((struct task_struct *)bpf_get_current_task());
    u64 first = 1;
    u64 *count = bpf_map_lookup_elem(&hits, &pid);
    if (!count) {
        bpf_map_update_elem(&hits, &pid, &first, 0);
        return 1;
    }
    __sync_fetch_and_add(count, 1);
    return !(*count >> 63);
}

INLINE struct place place_of(u64 address) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    return (struct place){(u64)READ(task->mm), address};
}

SEPARATE u64 forget(u64 address) {
    struct place place = place_of(address);
    u64 *found = address ? bpf_map_lookup_elem(&blocks, &place) : 0;
    u64 block = found ? *found : 0;
    if (block) {
        bpf_map_delete_elem(&blocks, &place);
    }
    return block;
}

INLINE int remember(u64 address, u64 block) {
    struct place place = place_of(address);
    return bpf_map_update_elem(&blocks, &place, &block, 0) == 0;
}

/* The last of the ring is kept for frees, whose loss would leave false leaks. */
INLINE int is_full_for_blocks(void) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > config.ring_bytes - config.ring_bytes / 16;
}

INLINE int is_reader_behind(void) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) > config.ring_bytes / 4;
}

static long has_waited_enough(u32 turn, const u64 *deadline) {
    (void)turn;
    return !is_reader_behind() || bpf_ktime_get_ns() > *deadline;
}

/* At an interval of 1 the target waits for a reader that is behind. A program cannot sleep, so it spins,
 * and only briefly for each record. That is slow enough for any reader that runs at all. */
SEPARATE int await_reader(void) {
    enum { SPIN_NANOSECONDS = 1000000, MAX_TURNS = 1 << 20 };
    if (interval == 1 && is_reader_behind() && !is_full_for_blocks()) {
        u64 deadline = bpf_ktime_get_ns() + SPIN_NANOSECONDS;
        bpf_loop(MAX_TURNS, has_waited_enough, &deadline, 0);
    }
    return 0;
}

SEPARATE int report_free(u64 block) {
    if (block) {
        await_reader();
        struct freed freed = {RECORD_OWN, 0, bpf_ktime_get_ns(), block};
        if (bpf_ringbuf_output(&ring, &freed, sizeof(freed), wake_up_flag()) != 0) {
            count_lost(CATEGORY_FREE);
        }
    }
    return 0;
}

SEPARATE u64 draw_budget(void) { return distance(bpf_get_prandom_u32(), interval); }

SEPARATE int enter(u64 sp, u64 size, u64 old_address, u64 result_at) {
    count_hit();
    u32 id = writer();
    struct thread *thread = bpf_map_lookup_elem(&threads, &id);
    if (!thread) {
        struct thread first = {.budget = draw_budget()};
        bpf_map_update_elem(&threads, &id, &first, 0);
        thread = bpf_map_lookup_elem(&threads, &id);
    }
    struct uprobe_task *probes = READ(((struct task_struct___probed *)bpf_get_current_task())->utask);
    u32 depth = READ(probes->depth);
    /* One function of an allocator may call another, as `realloc` does `malloc`. */
    if (!thread || (thread->sp && depth > thread->depth)) {
        return 0;
    }
    u32 is_due = size >= thread->budget;
    u64 budget = is_due ? draw_budget() : thread->budget - size;
    u64 old_block = old_address ? forget(old_address) : 0;
    *thread = (struct thread){budget, sp, depth, is_due, size, result_at, old_address, old_block};
    return 0;
}

SEC("uprobe") int stackreel_malloc(struct user_registers *at) { return enter(at->sp, FIRST(at), 0, 0); }

SEC("uprobe") int stackreel_calloc(struct user_registers *at) {
    return enter(at->sp, FIRST(at) * SECOND(at), 0, 0);
}

SEC("uprobe") int stackreel_realloc(struct user_registers *at) {
    return enter(at->sp, SECOND(at), FIRST(at), 0);
}

SEC("uprobe") int stackreel_memalign(struct user_registers *at) { return enter(at->sp, SECOND(at), 0, 0); }

SEC("uprobe") int stackreel_posix_memalign(struct user_registers *at) {
    return enter(at->sp, THIRD(at), 0, FIRST(at));
}

SEC("uprobe") int stackreel_free(struct user_registers *at) {
    count_hit();
    return report_free(forget(FIRST(at)));
}

INLINE u64 *word_at(u32 index) { return bpf_map_lookup_elem(&words, &index); }

SEPARATE int take_sample(u64 address, u64 size) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    u32 pid = process_id(task);
    u64 *is_sampling = word_at(IS_SAMPLING);
    u64 *serial = word_at(SERIAL);
    if (!is_sampling || !*is_sampling || !serial || !is_target(task, pid)) {
        return 0;
    }
    /* If the address is still known, its block was freed in some way that was not seen. */
    report_free(forget(address));
    u64 block =
        PROBED | (u64)pid << SERIAL_BITS | (__sync_fetch_and_add(serial, 1) & ((1ULL << SERIAL_BITS) - 1));

    await_reader();
    if (is_full_for_blocks() || !remember(address, block)) {
        count_lost(CATEGORY_BLOCK);
        return 0;
    }
    struct sample *sample = begin_sample(CATEGORY_BLOCK, pid, thread_id((u64)task));
    if (!sample) {
        forget(address);
        return 0;
    }
    sample->payload[0] = block;
    sample->payload[1] = size;
    copy_own_stack(sample);
    end_sample(sample);
    return 0;
}

SEC("uretprobe") int stackreel_return(struct user_registers *at) {
    int is_sampled = count_hit();
    u32 id = writer();
    struct thread *thread = bpf_map_lookup_elem(&threads, &id);
    if (!thread || !thread->sp || !HAS_RETURNED(at, thread->sp)) {
        return 0;
    }
    thread->sp = 0;
    u64 address = RESULT(at);
    if (thread->result_at) {
        address = (int)address ? 0 : user_word(thread->result_at);
    }
    if (address || !thread->size) {
        report_free(thread->old_block);
    } else if (thread->old_block && !remember(thread->old_address, thread->old_block)) {
        count_lost(CATEGORY_FREE);
    }
    return is_sampled && address && thread->is_due ? take_sample(address, thread->size) : 0;
}

/* Reads an interpreter's frames for a block that the preloaded library has sampled. */
SEC("uprobe") int stackreel_sampled(struct user_registers *at) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    await_reader();
    struct sample *sample = begin_sample(CATEGORY_FRAMES, process_id(task), thread_id((u64)task));
    if (sample) {
        sample->payload[0] = FIRST(at);
        sample->pieces += copy_managed_frames(sample->pid, stack_limit());
        end_sample(sample);
    }
    return 0;
}
