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

enum record_kind { RECORD_SAMPLE = 1, RECORD_PIECE, RECORD_KERNEL_STACK, RECORD_GOROUTINE };

/* Its pieces follow it in the ring, perhaps between the records of other CPUs. */
struct sample {
    u32 kind;
    u32 cpu;
    u64 time;
    u64 period;
    u32 pid;
    u32 tid;
    u32 pieces;
    u32 has_registers;
    struct user_registers registers;
};

/* A stretch of stack memory, or another part of a sample. The record may have room for more than `length`. */
struct piece {
    u32 kind;
    u32 cpu;
    u64 address;
    u64 length;
    u8 bytes[];
};

const volatile struct config config = {};

/* Its size is set at load time. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_RINGBUF);
    MAP_NUMBER(max_entries, PAGE_SIZE);
} ring SEC(".maps");

/* The number of samples that found the ring full. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} lost SEC(".maps");
