/* What the tracer of system calls and user space both know. `io/layout.rs` mirrors it. */
#pragma once

#include "io_kernel.h"
#include "shared.h"

enum {
    /* The numbers of an ABI's calls are below this. Those of 32-bit calls follow the others. */
    CALLS_PER_ABI = 512,
    /* The last of them stands for all that are higher, or negative. */
    OTHER_NUMBERS = CALLS_PER_ABI - 1,
    MAX_CALLS = 2 * CALLS_PER_ABI,
    MAX_CPUS = 8192,
    PATH_MAX = 4096,
    SMALL_NUMBERS = 1024,
    SETS = 16384,
    WAYS = 4,
};

/* Stands for an argument's index. */
enum { NO_ARGUMENT = 7, WORKING_FOLDER = 6 };

enum trait {
    IS_TRACED = 1,
    /* Once it has succeeded, in any process, files may have other paths. */
    MOVES_FILES = 2,
    RETURNS_BYTES = 4,
    RETURNS_MESSAGES = 8,
    RETURNS_FILE = 16,
    /* The argument for its flags points to them. */
    POINTS_TO_FLAGS = 32,
    /* It is not traced if its fourth argument has MAP_ANONYMOUS. */
    SKIPS_ANONYMOUS = 64,
    /* The argument for its socket address points to a `struct msghdr`. */
    HAS_MESSAGE_HEADER = 128,
    NEVER_RETURNS = 256,
    /* It may return to other code, and with another number in the registers. */
    JUMPS = 512,
    /* Such a call may end with this one's number. */
    ENDS_JUMPS = 1024,
    /* If it succeeds, the memory that had its arguments is gone. */
    EXECUTES = 2048,
};

/* What a call does with a socket address. */
enum address_use { NO_ADDRESS, CONNECTS, BINDS, SENDS, RECEIVES };

/* A file that a call is about: a descriptor, a name, or a name that is relative to a descriptor. */
struct operand {
    u8 base;
    u8 name;
};

struct call {
    u16 traits;
    u8 flags;
    /* If this argument has this bit, what would be a descriptor is a number of another kind. */
    u8 numbering_argument;
    u8 numbering_bit;
    u8 address_use;
    u8 address;
    u8 unused;
    struct operand operands[2];
    /* One call in so many is listed, and none with 0. */
    u32 rate;
};

/* Finds up to 64 bytes in a text. A byte's mask has a bit for each position that the byte has in them. */
struct needle {
    u64 masks[256];
    /* The bit of the last position, or 0 if every text passes. */
    u64 last;
};

struct io_config {
    struct call calls[MAX_CALLS];
    struct needle comm;
    struct needle path;
    u64 skipped_cpus[MAX_CPUS / 64];
    /* The class of each small number: there are four for each power of two. */
    u8 classes[SMALL_NUMBERS];
    u32 sets_per_cpu;
    u8 takes_stacks;
    u8 lists_calls;
    /* Whether the wanted part of a path may be in a socket's address, which only user space formats. */
    u8 wants_addresses;
    u8 unused;
};

const volatile struct io_config io = {};

struct sums {
    u64 calls;
    u64 nanoseconds;
    u64 bytes;
    /* From the end of the thread's call before. */
    u64 gaps;
};

/* Sums the calls that are similar to one that was recorded. The sums are not reset for the next batch. */
struct batch {
    u64 serial;
    u64 opened;
    struct sums sums;
};

/* Each CPU has its own sets, so a batch has one writer. */
struct set {
    u64 keys[WAYS];
    struct batch batches[WAYS];
    u64 openings;
    u64 unused[3];
};

struct globals {
    /* User space changes it with each start. */
    u64 epoch;
    /* How often files have moved. */
    u64 moves;
    u64 unused[6];
    /* The calls that found neither a batch nor room in the ring: by call, by whether sampling left them
     * out, and by whether they failed. */
    struct sums overflow[MAX_CALLS][2][2];
    /* By call, how many have come up for sampling. */
    u64 turns[MAX_CALLS];
    /* By set, whether a batch has grown. User space clears it. */
    u8 has_grown[SETS];
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(map_flags, BPF_F_MMAPABLE);
    MAP_NUMBER(max_entries, SETS);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct set);
} sets SEC(".maps");

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(map_flags, BPF_F_MMAPABLE);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct globals);
} global_state SEC(".maps");

/* What can be lost: a stack, whose call is counted all the same; a call, for want of memory. */
enum { CATEGORY_STACK, CATEGORY_UNFOLLOWED };

enum { RECORD_PATH = RECORD_OWN, RECORD_CALL, RECORD_THREAD_END, RECORD_SOCKET };

/* A thread caches its latest paths in slots, and user space keeps a copy of each. */
enum { DESCRIPTOR_SLOTS = 32, FOLDER_SLOT = DESCRIPTOR_SLOTS, SECOND_SLOT, SLOTS };
enum { BAD_DESCRIPTOR = 254, NO_SLOT = 255 };

/* The path follows it, or with RECORD_SOCKET a `struct socket_name`. With RECORD_THREAD_END, nothing does. */
struct path_record {
    u32 kind;
    u32 tid;
    u32 slot;
};

enum { UNREADABLE_NAME = 0xffff, NO_FLAGS = 0xffffffff, NO_BATCH = 0xffffffff };

/* One call, which opens a batch. Its names follow it, and a sample with its stack may precede it. */
struct call_record {
    u32 kind;
    u32 call;
    u32 pid;
    u32 tid;
    u64 time;
    s64 result;
    struct sums own;
    /* What the batch before it came to in the end. */
    struct sums closed;
    u64 serial;
    /* The thread, as long as it keeps its name and its program. */
    u64 identity;
    u32 batch;
    u32 cpu;
    u32 flags;
    /* The classes of its size and its duration. */
    u32 classes;
    u16 name_lengths[2];
    u8 slots[2];
    u8 has_stack;
    u8 is_listed;
    /* The number that the program gave, for a call that has no name. */
    u32 number;
    u32 is_sampled_out;
};

INLINE u64 mix(u64 hash, u64 word) {
    hash = (hash ^ word) * 0x9e3779b97f4a7c15ULL;
    return hash ^ hash >> 32;
}

/* A hash of addresses and small numbers. Unlike a chain of mixes, its products are made side by side. */
INLINE u64 blend(u64 a, u64 b, u64 c, u64 d, u64 e) {
    return a * 0x9e3779b97f4a7c15ULL + b * 0xbf58476d1ce4e5b9ULL + c * 0x94d049bb133111ebULL +
           d * 0xd6e8feb86659fd93ULL + e * 0xa0761d6478bd642fULL;
}
