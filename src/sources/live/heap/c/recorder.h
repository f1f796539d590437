/* Samples allocations by their bytes, and writes them and their frees into a buffer. Both the
 * preloaded library and the Rust allocator are built on it.
 *
 * Nothing here takes a lock, allocates or touches `errno`. */
#pragma once

#include <time.h>

#include "buffer.h"

struct thread {
    /* An allocation of fewer bytes than this is not sampled, and is taken off it. */
    uint64_t budget;
    uint64_t random;
    /* The recording that the budget was drawn for. */
    uint64_t recording;
    /* The first ring to try while the reader is in this round. */
    uint64_t round;
    unsigned ring;
    /* Its id, and the process in which that was found. */
    uint32_t tid;
    uint32_t pid;
    /* Its latest sampled block, its budget just after that, and the bitwise OR of the addresses that it has
     * freed since. They show a temporary block at the cost of one instruction in `free`. */
    uint64_t last_block;
    uint64_t last_budget;
    uintptr_t freed;
};

extern HIDDEN __thread struct thread stackreel_thread;

/* The buffer, and a number that changes with each recording and is 0 before the first. */
extern HIDDEN struct buffer *stackreel_buffer;
extern HIDDEN uint64_t stackreel_recording;

/* Begins a recording. The buffer must stay mapped for good. */
HIDDEN void stackreel_begin(struct buffer *buffer);

/* The C library's `clock_gettime`, which needs no system call, once that is known to be the real one. */
extern HIDDEN int (*stackreel_clock)(clockid_t, struct timespec *);

/* This process's id. The first call after a fork must not come from a child of `vfork`. */
HIDDEN uint32_t stackreel_pid(void);

/* Charges an allocation to the thread's budget, and says whether it is to be sampled. */
HIDDEN bool stackreel_is_due(size_t size);

HIDDEN void stackreel_record_block(void *address, size_t size, const struct caller *caller);

/* What a language's runtime says of the current thread, as records in the format of its BPF header. */
struct managed_frames {
    const char *bytes;
    /* A multiple of 8. */
    uint64_t length;
};

/* Set in a process whose runtime the library can read. Frames that were read must be released. */
struct frame_reader {
    struct managed_frames (*read)(void);
    void (*release)(struct managed_frames frames);
};
extern HIDDEN const struct frame_reader *stackreel_frame_reader;

/* Writes any other record, with `length` bytes after its head. Its loss counts as that of a free. */
HIDDEN void stackreel_record(enum kind kind, uint64_t block, const void *bytes, uint32_t length);

/* The profiler's threads are among those of a program that profiles itself. */
static inline bool is_profiler(const char *thread_name) {
    const char *prefix = "stackreel-";
    while (*prefix && *prefix == *thread_name) {
        prefix++;
        thread_name++;
    }
    return !*prefix;
}

/* Waiting for room in the buffer, in `waiting.c`. */

/* Whether the reader wants every record, and is still there to read them. */
HIDDEN bool stackreel_must_wait(void);

/* Returns once the reader has gone on from `round`; or false, once it is of no use to wait. */
HIDDEN bool stackreel_await_reader(uint64_t round);

/* The table of sampled blocks, in `blocks.c`. Blocks go by numbers that are never used again, so it
 * does not matter whether a free is recorded before another thread is given the same address. */

/* How many sampled blocks have each hash; 255 stays. Most frees need look no further than the small
 * filter, which stays in the cache. The large one serves large heaps, which fill the small. */
enum { SMALL_FILTER_BITS = 12, LARGE_FILTER_BITS = 18 };
extern HIDDEN uint8_t stackreel_small_filter[1 << SMALL_FILTER_BITS];
extern HIDDEN uint8_t stackreel_large_filter[1 << LARGE_FILTER_BITS];

/* The top bits of a product, which takes two instructions. Addresses that are 4 GiB apart have the same. */
static inline uint32_t hash_of(const void *address, unsigned bits) {
    return (uint32_t)(uintptr_t)address * 0x9e3779b1U >> (32 - bits);
}

static inline bool may_be_sampled(const void *address) {
    return !LIKELY(!LOAD(stackreel_small_filter[hash_of(address, SMALL_FILTER_BITS)])) &&
           LOAD(stackreel_large_filter[hash_of(address, LARGE_FILTER_BITS)]);
}

HIDDEN void stackreel_count_in_filters(const void *address, int change);

/* Returns false if there is no memory for the table. */
HIDDEN bool stackreel_remember(void *address, uint64_t block);

/* Marks the number of a block whose thread has neither allocated nor freed since it allocated that block. */
#define TEMPORARY (1ULL << 62)

/* Removes the block at `address`, and returns its number, or 0 if it was not sampled. This must come
 * before the allocator has the address back, and before a reallocation is charged to the budget. */
HIDDEN uint64_t stackreel_forget(void *address);

/* Records the free of a block that was forgotten, or if it was not freed after all, remembers it. */
HIDDEN void stackreel_settle(void *address, uint64_t block, bool is_freed);

/* The bounds of stacks, in `stacks.c`. */

HIDDEN void stackreel_find_main_stack(void);

/* Where the stack that holds `sp` began, or 0 if it is a fiber's, a signal's or unknown. */
HIDDEN uintptr_t stackreel_stack_end(uintptr_t sp);

/* Copies memory that may not all be there, and returns how much was. */
HIDDEN size_t stackreel_copy_carefully(void *to, uintptr_t from, size_t length);
