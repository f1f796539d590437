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

/* By category, the number of samples that found the ring full. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, MAX_CATEGORIES);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} lost SEC(".maps");
