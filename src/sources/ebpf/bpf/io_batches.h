/* Decides what becomes of a call that has ended. It is recorded in the ring, and opens a batch; or it
 * joins the batch of an earlier one of the same thread, files, error, size and duration; or, if there
 * is neither such a batch nor room, it adds to the overflow. So every call is counted once. */
#pragma once

#include "io_thread.h"

enum {
    /* A thread gets this many stacks at once, and then one in so many nanoseconds. */
    STACKS_AT_ONCE = 4096,
    NANOSECONDS_PER_STACK = 100000,
    /* A call this slow always has its own stack. */
    SLOW_CALL = 1000000,
    /* A batch with a stack is closed at this age, since the code in it may be unmapped. */
    BATCH_LIFETIME = 100000000,
};

INLINE u32 class_of(u64 number) {
    u32 octaves = 0;
    for (; octaves < 56 && number >= SMALL_NUMBERS; octaves += 8) {
        number >>= 8;
    }
    OPAQUE(number);
    return 4 * octaves + io.classes[number % SMALL_NUMBERS];
}

/* Draws whether to take a stack. The odds halve as the debt grows, and depend on nothing about the call
 * at hand, so the stack is a fair sample of the calls that it comes to stand for. */
INLINE int draw(struct thread *thread, u64 *debt, u64 now) {
    enum { HALVING_BITS = 24, MOST_HALVINGS = 16 };
    u64 allowed = now + (u64)STACKS_AT_ONCE * NANOSECONDS_PER_STACK;
    u64 halvings = *debt > allowed ? MIN((*debt - allowed) >> HALVING_BITS, MOST_HALVINGS) : 0;
    thread->random = thread->random * 6364136223846793005ULL + 1442695040888963407ULL;
    if (thread->random >> 40 & ((1ULL << halvings) - 1)) {
        return 0;
    }
    *debt = (*debt > now ? *debt : now) + NANOSECONDS_PER_STACK;
    return 1;
}

/* Rows and stacks leave half of the ring to the records that keep the sums exact. */
INLINE int has_spare_room(void) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) < config.ring_bytes / 2;
}

SEPARATE int send_stack(u32 pid, u32 tid) {
    struct sample *sample = begin_sample(0, pid, tid);
    if (!sample) {
        return 0;
    }
    copy_own_stack(sample);
    bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
    return 1;
}

INLINE int is_told(struct thread *thread, u64 index) {
    OPAQUE(index);
    return index >= PLACES || thread->places[index].is_told;
}

/* Returns whether the record, whose names take `names` bytes, has found room. */
SEPARATE int open_batch(struct thread *thread, u64 key, u32 index, u64 names) {
    struct call_record *record = (void *)scratch_of(CALL_AT_EXIT);
    u32 number = index / WAYS;
    struct set *set = bpf_map_lookup_elem(&sets, &number);
    if (!thread || !record || !set || !is_told(thread, record->places[0]) ||
        !is_told(thread, record->places[1])) {
        return 0;
    }
    struct batch *batch = &set->batches[index % WAYS];
    record->kind = RECORD_CALL;
    record->pid = thread->pid;
    record->tid = thread->tid;
    record->identity = thread->identity;
    record->closed = batch->sums;
    record->serial = batch->serial + 1;
    record->batch = index;
    if (io.takes_stacks && record->has_stack) {
        record->has_stack = send_stack(thread->pid, thread->tid);
    }
    if (!send(thread, record, sizeof(*record) + names, record->time)) {
        return 0;
    }
    set->keys[index % WAYS] = key;
    set->openings++;
    batch->serial++;
    batch->opened = record->time;
    return 1;
}

/* User space reads the sums meanwhile, and heeds them once the number of calls has changed. */
INLINE void join_batch(volatile struct sums *sums, struct sums *own) {
    sums->nanoseconds += own->nanoseconds;
    sums->bytes += own->bytes;
    sums->gaps += own->gaps;
    sums->calls++;
}

INLINE void overflow(struct board *board, struct call_record *record, int has_failed) {
    struct sums *sums = &board->overflow[record->call % MAX_CALLS][has_failed != 0];
    __sync_fetch_and_add(&sums->nanoseconds, record->own.nanoseconds);
    __sync_fetch_and_add(&sums->bytes, record->own.bytes);
    __sync_fetch_and_add(&sums->gaps, record->own.gaps);
    __sync_fetch_and_add(&sums->calls, 1);
}

/* Counts the call in the scratch, of which `files` is a hash of the paths. */
SEPARATE int count_call(struct thread *thread, u64 files, u64 names, u32 error) {
    struct call_record *record = (void *)scratch_of(CALL_AT_EXIT);
    struct board *board = the_board();
    if (!thread || !record || !board) {
        return 0;
    }
    record->classes = class_of(record->own.bytes) << 16 | class_of(record->own.nanoseconds);
    u64 key = mix(files, thread->identity + blend(record->flags, record->classes, record->call, error, 0));
    u32 number = (record->cpu * io.sets_per_cpu + (key & (io.sets_per_cpu - 1))) % SETS;
    struct set *set = bpf_map_lookup_elem(&sets, &number);
    if (!set) {
        return 0;
    }
    u64 way = 0;
    while (way < WAYS && set->keys[way] != key) {
        way++;
    }
    int can_join = way < WAYS;
    way = can_join ? way : set->openings;
    OPAQUE(way);
    struct batch *batch = &set->batches[way % WAYS];

    int is_repeat = can_join && (!io.takes_stacks || record->time - batch->opened < BATCH_LIFETIME);
    u64 *debt = is_repeat ? thread->debts : thread->debts + 1;
    int has_stack = io.takes_stacks &&
                    (record->own.nanoseconds > SLOW_CALL || draw(thread, debt, record->time)) &&
                    has_spare_room();
    int is_listed = io.lists_calls && has_spare_room();
    if (!is_repeat || has_stack || is_listed) {
        record->has_stack = has_stack;
        record->is_listed = is_listed;
        if (open_batch(thread, key, number * WAYS + way % WAYS, names)) {
            return 0;
        }
    }
    if (can_join) {
        join_batch(&batch->sums, &record->own);
        OPAQUE(number);
        ((volatile u8 *)board->has_grown)[number % SETS] = 1;
    } else {
        overflow(board, record, error != 0);
    }
    return 0;
}
