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

INLINE u32 error_of(s64 result) {
    enum { MAX_ERRNO = 4095 };
    return result < 0 && result >= -MAX_ERRNO ? -result : 0;
}

INLINE u32 class_of(u64 number) {
    u32 octaves = 0;
    for (; octaves < 56 && number >= SMALL_NUMBERS; octaves += 8) {
        number >>= 8;
    }
    OPAQUE(number);
    return 4 * octaves + io.classes[number % SMALL_NUMBERS];
}

/* How full the ring may be. The rest is left to the records that keep the sums exact. */
enum { SIXTEENTHS_FOR_ROWS = 8, SIXTEENTHS_FOR_STACKS = 12 };

INLINE u64 ring_sixteenths(void) {
    return bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) / (config.ring_bytes / 16);
}

/* Decides at random whether to take a stack. Each stack moves `debt`, a time, further into the future, and
 * the odds halve as that grows. They depend on nothing about the call, so the stack is a fair sample of the
 * calls that it then stands for. */
INLINE int should_take_stack(struct thread *thread, u64 *debt, u64 now) {
    enum { HALVING_BITS = 24, MOST_HALVINGS = 16 };
    u64 allowed = now + (u64)STACKS_AT_ONCE * NANOSECONDS_PER_STACK;
    u64 halvings = *debt > allowed ? MIN((*debt - allowed) >> HALVING_BITS, MOST_HALVINGS) : 0;
    thread->random = thread->random * 6364136223846793005ULL + 1442695040888963407ULL;
    if (thread->random >> 40 & ((1ULL << halvings) - 1)) {
        return 0;
    }
    /* A reader that falls behind gets fewer stacks, and so goes on getting some. */
    u64 sixteenths = ring_sixteenths();
    *debt = (*debt > now ? *debt : now) + (NANOSECONDS_PER_STACK << MIN(sixteenths ? sixteenths - 1 : 0, 6));
    return 1;
}

INLINE int is_sent(struct thread *thread, u64 index) {
    return index >= SLOTS || slot_at(thread, index)->is_sent;
}

/* User space reads the sums meanwhile, and uses them once the number of calls has changed. */
INLINE void join_batch(struct globals *globals, struct set *set, struct call_record *record) {
    volatile struct sums *sums = &set->batches[record->batch % WAYS].sums;
    sums->nanoseconds += record->own.nanoseconds;
    sums->bytes += record->own.bytes;
    sums->gaps += record->own.gaps;
    sums->calls++;
    ((volatile u8 *)globals->has_grown)[record->batch / WAYS % SETS] = 1;
}

INLINE void overflow(struct globals *globals, struct call_record *record) {
    struct sums *sums =
        &globals
             ->overflow[record->call % MAX_CALLS][record->is_sampled_out % 2][error_of(record->result) != 0];
    __sync_fetch_and_add(&sums->nanoseconds, record->own.nanoseconds);
    __sync_fetch_and_add(&sums->bytes, record->own.bytes);
    __sync_fetch_and_add(&sums->gaps, record->own.gaps);
    __sync_fetch_and_add(&sums->calls, 1);
}

/* Of each `rate` calls, one is listed. Its position among them varies, or else a program that takes turns
 * between two files could have rows for only one. A race between CPUs changes rows, but no sums. */
INLINE int is_sampled_out(u32 index) {
    u64 rate = io.calls[index % MAX_CALLS].rate;
    if (!io.lists_calls || rate == 1) {
        return 0;
    }
    struct globals *globals = the_globals();
    if (!rate || !globals) {
        return 1;
    }
    u64 turn = globals->turns[index % MAX_CALLS]++;
    return turn % rate != mix(mix(0, turn / rate), 0) % rate;
}

/* Adds the call to its batch, or returns that it is to be recorded. `files` is a hash of its paths. */
INLINE int count_call(struct thread *thread, struct call_record *record, u64 files) {
    record->classes = class_of(record->own.bytes) << 16 | class_of(record->own.nanoseconds);
    record->is_sampled_out = is_sampled_out(record->call);
    u64 key = mix(files, thread->identity + blend(record->flags, record->classes, record->call,
                                                  error_of(record->result),
                                                  2ULL * record->number + record->is_sampled_out));
    u32 number = (record->cpu * io.sets_per_cpu + ((u32)key & (io.sets_per_cpu - 1))) % SETS;
    struct set *set = bpf_map_lookup_elem(&sets, &number);
    struct globals *globals = the_globals();
    if (!set || !globals) {
        return 0;
    }
    u64 way = 0;
    while (way < WAYS && set->keys[way] != key) {
        way++;
    }
    int is_repeat = way < WAYS;
    way = is_repeat ? way : set->openings;
    OPAQUE(way);
    thread->key = key;
    record->batch = number * WAYS + (u32)way % WAYS;
    record->is_listed = io.lists_calls && !record->is_sampled_out && ring_sixteenths() < SIXTEENTHS_FOR_ROWS;
    record->has_stack = 0;
    if (io.takes_stacks) {
        is_repeat = is_repeat && record->time - set->batches[way % WAYS].opened < BATCH_LIFETIME;
        u64 *debt = is_repeat ? thread->debts : thread->debts + 1;
        record->has_stack =
            (record->own.nanoseconds > SLOW_CALL || should_take_stack(thread, debt, record->time)) &&
            ring_sixteenths() < SIXTEENTHS_FOR_STACKS;
    }
    if (!is_repeat || record->has_stack || record->is_listed) {
        return 1;
    }
    join_batch(globals, set, record);
    return 0;
}

/* Inlined into the program itself, since copying a stack takes most of the frames that one may have. */
INLINE void send_stack(struct thread *thread, struct call_record *record) {
    if (!io.takes_stacks || !record || !record->has_stack) {
        return;
    }
    struct sample *sample = begin_sample(CATEGORY_STACK, thread->pid, thread->tid);
    record->has_stack = sample != 0;
    if (sample) {
        copy_own_stack(sample);
        /* The instruction after the call may belong to another line, or to another inlined function. */
        int has_jumped = io.calls[record->call % MAX_CALLS].traits & JUMPS;
        sample->registers.ip -= has_jumped ? 0 : SYSTEM_CALL_BYTES;
        bpf_ringbuf_submit(sample, BPF_RB_NO_WAKEUP);
    }
}

INLINE u64 name_bytes(u16 length) { return length == UNREADABLE_NAME ? 0 : length; }

SEPARATE int record_call(struct thread *thread) {
    struct call_record *record = (void *)scratch_of(CALL_AT_EXIT);
    u32 number = record ? record->batch / WAYS : SETS;
    struct set *set = bpf_map_lookup_elem(&sets, &number);
    struct globals *globals = the_globals();
    if (!thread || !record || !set || !globals) {
        return 0;
    }
    u64 way = record->batch % WAYS;
    struct batch *batch = &set->batches[way];
    record->kind = RECORD_CALL;
    record->pid = thread->pid;
    record->tid = thread->tid;
    record->identity = thread->identity;
    record->closed = batch->sums;
    record->serial = batch->serial + 1;
    u64 length = sizeof(*record) + name_bytes(record->name_lengths[0]) + name_bytes(record->name_lengths[1]);
    if (is_sent(thread, record->slots[0]) && is_sent(thread, record->slots[1]) &&
        send(thread, record, length, record->time)) {
        set->keys[way] = thread->key;
        set->openings++;
        batch->serial++;
        batch->opened = record->time;
    } else if (set->keys[way] == thread->key) {
        join_batch(globals, set, record);
    } else {
        overflow(globals, record);
    }
    return 0;
}
