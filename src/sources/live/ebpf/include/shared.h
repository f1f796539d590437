/* What user space and the programs both know. `layout.rs` mirrors it. */
#pragma once

#include "kernel.h"

enum scope { SCOPE_PROCESSES, SCOPE_THREAD, SCOPE_CGROUP, SCOPE_ALL };

struct config {
    u64 cgroup_id;
    u32 cgroup_hierarchy;
    u32 scope;
    /* The inode of the profiler's PID namespace. All ids are that namespace's. */
    u32 pid_namespace;
    u32 own_pid;
    u32 tid;
    u32 stack_bytes;
    u64 ring_bytes;
    u64 kernel_stacks;
};

/* Kinds from `RECORD_OWN` on mean what each object says. */
enum record_kind {
    RECORD_SAMPLE = 1,
    RECORD_PIECE,
    RECORD_KERNEL_STACK,
    RECORD_COROUTINE,
    /* Bytes for `Instance::complete` of the runtime that wrote them. */
    RECORD_NOTE,
    /* See `label.h`. */
    RECORD_LABEL,
    /* It begins with a u64 bias and a u32 build. The kinds after it mean what that build's runtime says. */
    RECORD_RUNTIME = 16,
    RECORD_OWN = 64
};

enum { MAX_CATEGORIES = 16 };

/* Its pieces follow it in the ring, perhaps between the records of other writers. */
struct sample {
    u32 kind;
    /* The thread that the program runs in, which writes one sample at a time. */
    u32 writer;
    u64 time;
    u32 pid;
    u32 tid;
    u32 cpu;
    /* Which of an object's kinds of sample it is, and what that kind has to say. */
    u32 category;
    u64 payload[6];
    u32 pieces;
    u32 has_registers;
    struct user_registers registers;
};

/* A stretch of stack memory, or another part of a sample. The record may have room for more than `length`. */
struct piece {
    u32 kind;
    u32 writer;
    u64 address;
    u64 length;
    u8 bytes[];
};

INLINE u32 writer(void) { return bpf_get_current_pid_tgid(); }

INLINE u64 user_word(u64 address) {
    u64 word;
    bpf_probe_read_user(&word, sizeof(word), address);
    return word;
}

const volatile struct config config = {};

/* Its size is set at load time. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_RINGBUF);
    MAP_NUMBER(max_entries, PAGE_SIZE);
} ring SEC(".maps");

/* In an NMI, a reservation fails if another CPU is making one, so an object whose programs run there asks for
 * more attempts. See `__bpf_ringbuf_reserve` in
 * https://github.com/torvalds/linux/blob/v6.1/kernel/bpf/ringbuf.c */
#ifndef RESERVE_ATTEMPTS
#define RESERVE_ATTEMPTS 1
#endif

/* Room in the ring for a record, or 0. */
INLINE void *reserve(const u64 bytes) {
#pragma nounroll
    for (int attempt = 0; attempt < RESERVE_ATTEMPTS; attempt++) {
        void *record = bpf_ringbuf_reserve(&ring, bytes, 0);
        if (record) {
            return record;
        }
    }
    return 0;
}

/* For a piece that may use little of its room. The first returns 0, or the second does, if the ring is full.
 */
#ifdef OLDER_KERNELS

/* Because of `PIECE_SPLIT`, such pieces would fill the ring with unused room. So they are made elsewhere. */
enum { MAX_SPARSE_BYTES = 4096 };

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u8[MAX_SPARSE_BYTES]);
} sparse_pieces SEC(".maps");

INLINE void *begin_sparse_piece(const u64 bytes) {
    return bytes <= MAX_SPARSE_BYTES ? only_entry(&sparse_pieces) : 0;
}

INLINE int end_sparse_piece(struct piece *piece) {
    u64 bytes = sizeof(*piece) + piece->length;
    OPAQUE(bytes);
    return bytes <= MAX_SPARSE_BYTES && !bpf_ringbuf_output(&ring, piece, bytes, BPF_RB_NO_WAKEUP);
}

#else

INLINE void *begin_sparse_piece(const u64 bytes) { return reserve(bytes); }

INLINE int end_sparse_piece(struct piece *piece) {
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return 1;
}

#endif

/* By category, the number of samples that found the ring full. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, MAX_CATEGORIES);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} lost SEC(".maps");
