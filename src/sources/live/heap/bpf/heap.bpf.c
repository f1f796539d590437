/* Samples allocations at uprobes on an allocator's functions.
 *
 * A call is noted at its entry and sampled at its return, when the address is known and the stack
 * is the caller's again, with no return address replaced by the kernel. An exception cannot pass such a
 * replaced address, so `new` is sampled by ordinary probes on its `ret` instructions. */
#include "distance.h"
#include "sample.h"

enum category { CATEGORY_BLOCK, CATEGORY_FREE, CATEGORY_FRAMES };
enum word { IS_SAMPLING, SERIAL, WORDS };

/* As the recorder numbers blocks, but apart from its numbers. */
enum { SERIAL_BITS = 40 };
static const u64 PROBED = 1ULL << 63;
/* Marks the free of a block whose thread has made no other call since it allocated that block. */
static const u64 TEMPORARY = 1ULL << 62;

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
    /* Whether the call ends at a probe on a `ret`, and not at a return probe. */
    u32 is_new;
    u64 size;
    /* Where the address will be stored, if it is not returned. */
    u64 result_at;
    /* What is being reallocated. */
    u64 old_address;
    u64 old_block;
    /* The block of its latest call, if that was sampled. */
    u64 last_block;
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

INLINE struct thread *own_thread(void) {
    u32 id = writer();
    struct thread *thread = bpf_map_lookup_elem(&threads, &id);
    if (!thread) {
        struct thread first = {.budget = draw_budget()};
        bpf_map_update_elem(&threads, &id, &first, 0);
        thread = bpf_map_lookup_elem(&threads, &id);
    }
    return thread;
}

INLINE u64 mark_if_temporary(const struct thread *thread, u64 block) {
    return block && block == thread->last_block ? block | TEMPORARY : block;
}

SEPARATE int enter(u64 sp, u64 size, u64 old_address, u64 result_at, u32 is_new) {
    count_hit();
    struct thread *thread = own_thread();
    struct uprobe_task *probes = READ(((struct task_struct___probed *)bpf_get_current_task())->utask);
    u32 depth = READ(probes->depth);
    /* One function of an allocator may call another, as `realloc` does `malloc`. */
    if (!thread || (thread->sp && !thread->is_new && depth > thread->depth)) {
        return 0;
    }
    u32 is_due = size >= thread->budget;
    u64 budget = is_due ? draw_budget() : thread->budget - size;
    u64 old_block = old_address ? mark_if_temporary(thread, forget(old_address)) : 0;
    *thread = (struct thread){budget, sp, depth, is_due, is_new, size, result_at, old_address, old_block, 0};
    return 0;
}

SEC("uprobe") int stackreel_malloc(struct user_registers *at) { return enter(at->sp, FIRST(at), 0, 0, 0); }

SEC("uprobe") int stackreel_new(struct user_registers *at) { return enter(at->sp, FIRST(at), 0, 0, 1); }

SEC("uprobe") int stackreel_calloc(struct user_registers *at) {
    return enter(at->sp, FIRST(at) * SECOND(at), 0, 0, 0);
}

SEC("uprobe") int stackreel_realloc(struct user_registers *at) {
    return enter(at->sp, SECOND(at), FIRST(at), 0, 0);
}

SEC("uprobe") int stackreel_memalign(struct user_registers *at) { return enter(at->sp, SECOND(at), 0, 0, 0); }

SEC("uprobe") int stackreel_posix_memalign(struct user_registers *at) {
    return enter(at->sp, THIRD(at), 0, FIRST(at), 0);
}

SEC("uprobe") int stackreel_free(struct user_registers *at) {
    count_hit();
    u32 id = writer();
    struct thread *thread = FIRST(at) ? bpf_map_lookup_elem(&threads, &id) : 0;
    u64 block = forget(FIRST(at));
    if (thread) {
        block = mark_if_temporary(thread, block);
        thread->last_block = 0;
    }
    return report_free(block);
}

INLINE u64 *word_at(u32 index) { return bpf_map_lookup_elem(&words, &index); }

INLINE int is_sampling(struct task_struct *task, u32 pid) {
    u64 *is_on = word_at(IS_SAMPLING);
    return is_on && *is_on && is_target(task, pid);
}

/* Returns the block's number, or 0 if it was not recorded. */
SEPARATE u64 take_sample(u64 address, u64 size, u64 is_at_ret) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    u32 pid = process_id(task);
    u64 *serial = word_at(SERIAL);
    if (!serial || !is_sampling(task, pid)) {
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
    sample->payload[2] = is_at_ret;
    copy_own_stack(sample);
    end_sample(sample);
    return block;
}

SEC("uretprobe") int stackreel_return(struct user_registers *at) {
    int is_sampled = count_hit();
    u32 id = writer();
    struct thread *thread = bpf_map_lookup_elem(&threads, &id);
    if (!thread || !thread->sp || thread->is_new || !HAS_RETURNED(at, thread->sp)) {
        return 0;
    }
    thread->sp = 0;
    u64 address = RESULT(at);
    if (thread->result_at) {
        address = (int)address ? 0 : user_word(thread->result_at);
    }
    if (address || !thread->size) {
        report_free(thread->old_block);
    } else if (thread->old_block && !remember(thread->old_address, thread->old_block & ~TEMPORARY)) {
        count_lost(CATEGORY_FREE);
    }
    thread->last_block = is_sampled && address && thread->is_due ? take_sample(address, thread->size, 0) : 0;
    return 0;
}

/* If the `new` has called another probed function, that has counted the block and ended the call. */
SEC("uprobe") int stackreel_ret(struct user_registers *at) {
    int is_sampled = count_hit();
    u32 id = writer();
    struct thread *thread = bpf_map_lookup_elem(&threads, &id);
    if (thread && thread->is_new && thread->sp == at->sp) {
        thread->sp = 0;
        thread->last_block =
            is_sampled && RESULT(at) && thread->is_due ? take_sample(RESULT(at), thread->size, 1) : 0;
    }
    return 0;
}

/* A collected heap gives out `bytes` for objects of `size`. They get no block, since no free will be seen. */
SEPARATE int sample_collected(u64 bytes, u64 size) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    u32 pid = process_id(task);
    if (!count_hit() || !is_sampling(task, pid) || bytes < draw_budget()) {
        return 0;
    }
    await_reader();
    struct sample *sample = begin_sample(CATEGORY_BLOCK, pid, thread_id((u64)task));
    if (sample) {
        sample->payload[1] = bytes;
        sample->payload[2] = size;
        copy_own_stack(sample);
        end_sample(sample);
    }
    return 0;
}

SEC("uprobe") int stackreel_collected_buffer(struct user_registers *at) {
    return sample_collected(THIRD(at), FOURTH(at));
}

SEC("uprobe") int stackreel_collected_object(struct user_registers *at) {
    return sample_collected(THIRD(at), THIRD(at));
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
