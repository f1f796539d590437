/* The sampled blocks that are live in this process, by address.
 *
 * A block has one bucket in each level, and goes into the first that has room. Levels are added as
 * they are needed, and nothing ever moves, so there is no lock. A forked child finds the levels
 * empty: what it inherits is counted in its parent. */
#include "recorder.h"

enum { LEVELS = 10, FIRST_LEVEL_BITS = 9, BITS_PER_LEVEL = 2, SLOTS = 8 };

struct bucket {
    void *addresses[SLOTS];
    uint64_t blocks[SLOTS];
};

uint8_t stackreel_small_filter[1 << SMALL_FILTER_BITS];
uint8_t stackreel_large_filter[1 << LARGE_FILTER_BITS];
static struct bucket *levels[LEVELS];

static unsigned bits_of(unsigned level) { return FIRST_LEVEL_BITS + BITS_PER_LEVEL * level; }

static struct bucket *bucket_of(const void *address, unsigned level) {
    struct bucket *buckets = LOAD(levels[level]);
    return buckets ? &buckets[(uintptr_t)address * 0x9e3779b97f4a7c15 >> (64 - bits_of(level))] : NULL;
}

static void add_level(unsigned level) {
    size_t bytes = sizeof(struct bucket) << bits_of(level);
    struct bucket *buckets = map_uninherited(bytes);
    if (buckets && !REPLACE(levels[level], NULL, buckets)) {
        SYSTEM_CALL(munmap, buckets, bytes);
    }
}

static void add(uint8_t *count, int change) {
    uint8_t old = LOAD(*count);
    while (old != UINT8_MAX && !REPLACE(*count, old, old + change)) {
        old = LOAD(*count);
    }
}

void stackreel_count_in_filters(const void *address, int change) {
    add(&stackreel_small_filter[hash_of(address, SMALL_FILTER_BITS)], change);
    add(&stackreel_large_filter[hash_of(address, LARGE_FILTER_BITS)], change);
}

bool stackreel_remember(void *address, uint64_t block) {
    for (unsigned level = 0; level < LEVELS; level++) {
        if (!LOAD(levels[level])) {
            add_level(level);
        }
        struct bucket *bucket = bucket_of(address, level);
        if (!bucket) {
            break;
        }
        for (unsigned slot = 0; slot < SLOTS; slot++) {
            if (!LOAD(bucket->addresses[slot]) && REPLACE(bucket->addresses[slot], NULL, address)) {
                bucket->blocks[slot] = block;
                stackreel_count_in_filters(address, 1);
                return true;
            }
        }
    }
    return false;
}

static uint64_t remove_block(void *address) {
    if (LIKELY(!may_be_sampled(address)) || !address) {
        return 0;
    }
    struct bucket *bucket = NULL;
    for (unsigned level = 0; level < LEVELS && (bucket = bucket_of(address, level)); level++) {
        for (unsigned slot = 0; slot < SLOTS; slot++) {
            if (LOAD(bucket->addresses[slot]) == address) {
                uint64_t block = bucket->blocks[slot];
                STORE(bucket->addresses[slot], NULL);
                stackreel_count_in_filters(address, -1);
                return block;
            }
        }
    }
    return 0;
}

uint64_t stackreel_forget(void *address) {
    struct thread *thread = &stackreel_thread;
    uint64_t block = remove_block(address);
    bool is_temporary =
        block && block == thread->last_block && thread->budget == thread->last_budget && !thread->freed;
    thread->freed |= (uintptr_t)address;
    return is_temporary ? block | TEMPORARY : block;
}

void stackreel_settle(void *address, uint64_t block, bool is_freed) {
    enum kind kind = block & TEMPORARY ? FREED_AT_ONCE : FREED;
    block &= ~TEMPORARY;
    if (block && is_freed) {
        stackreel_record(kind, block, NULL, 0);
    } else if (block && !stackreel_remember(address, block)) {
        INCREMENT(stackreel_buffer->lost_frees);
    }
}
