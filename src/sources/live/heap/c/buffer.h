/* The memory that recorders write and the profiler reads. `rings/mod.rs` and `record.rs` mirror it.
 *
 * It has many ring buffers, each with one writer at a time. A writer takes any ring that is free
 * and has room, so it never waits for another thread, or for the code that its signal handler
 * interrupted. If it is killed, no half-written record is visible. If no ring has room, it waits only
 * for a reader that has asked for that. */
#pragma once

#include "system.h"

enum { SMALL_RINGS = 256, SMALL_RING_BYTES = 64 << 10, LARGE_RINGS = 16, RINGS = SMALL_RINGS + LARGE_RINGS };

enum state { CLOSED, PAUSED, SAMPLING };

/* A reader without perf events learns nothing of tasks from the kernel, so records say more. */
enum reader { WITH_PERF_EVENTS, WITHOUT_PERF_EVENTS, IN_THIS_PROCESS };

struct ring {
    /* How many bytes have ever been written, and read. */
    uint64_t written;
    uint64_t read;
    /* The process that is writing, or 0. */
    uint64_t writer;
    uint64_t padding[5];
};

/* What the reader has found out about one build of a language's runtime, so that frames can be read. */
enum { LAYOUTS = 16, LAYOUT_WORDS = 63 };
struct layout {
    /* The first bytes of the runtime's name. It is 0 until the value has been written. */
    uint64_t runtime;
    /* The value that the runtime's BPF map would have, for a load bias of 0. */
    uint64_t value[LAYOUT_WORDS];
};

struct buffer {
    /* Set by the reader. */
    uint64_t cookie;
    uint64_t pid_namespace;
    uint64_t large_ring_bytes;
    uint64_t stack_bytes;
    uint64_t interval;
    uint64_t state;
    uint64_t reader;
    /* Counts the times that it has read. Writers that wait for room use its low half as a futex. */
    uint64_t round;

    /* Set by writers. */
    uint64_t blocks;
    uint64_t lost_blocks;
    uint64_t lost_frees;
    /* One more than the last round in which no ring had room for a block, or for a free. */
    uint64_t full_for_blocks;
    uint64_t full_for_frees;
    /* The programs that have attached, and those of them whose allocator can be called unseen. */
    uint64_t programs;
    uint64_t programs_seen_in_part;

    /* A thread of the reader, if writers are to wait for room. Its low half is a robust futex, so the
     * kernel clears the id when that thread dies. */
    uint64_t awaited_thread;

    struct ring rings[RINGS];
    struct layout layouts[LAYOUTS];
    char bytes[];
};

/* A block's number has the pid of its process above this many bits. */
enum { SERIAL_BITS = 40 };

enum kind {
    FREED,
    ALLOCATED,
    /* The thread's name follows, and the text of `/proc/self/maps`. */
    EXECUTED,
    /* In place of a serial number it has the parent's pid. */
    FORKED,
    /* The program's own `malloc` forwards its calls to the library. */
    FORWARDS,
    /* The name of a library follows that is about to be loaded outside the usual search order. In place
     * of a serial number it has 1 if that library's calls of the C library's allocator will be seen. */
    DEEP_BOUND,
    /* The free of a temporary block. */
    FREED_AT_ONCE,
    /* The library can read the managed frames of this program. */
    READS_FRAMES,
};

enum { NAME_BYTES = 16 };

struct record {
    /* With what follows it; a multiple of 8. */
    uint32_t length;
    uint32_t kind;
    uint64_t time;
    uint64_t block;
};

/* The records of its managed frames follow it, and then the bytes of the stack. */
struct allocation {
    struct record record;
    uint64_t size;
    uint64_t tid;
    uint64_t managed_bytes;
    char thread_name[NAME_BYTES];
    uint64_t sp;
    struct caller caller;
};

static inline uint64_t ring_bytes(unsigned ring, uint64_t large) {
    return ring < SMALL_RINGS ? SMALL_RING_BYTES : large;
}

static inline uint64_t ring_offset(unsigned ring, uint64_t large) {
    uint64_t small = ring < SMALL_RINGS ? ring : SMALL_RINGS;
    return small * SMALL_RING_BYTES + (ring - small) * large;
}
