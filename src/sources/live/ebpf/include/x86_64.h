/* All that the programs know of x86-64. `aarch64.h` mirrors it, and `machine.rs` its registers. */
#pragma once

/* The kernel's `pt_regs`, whose layout is part of its ABI. */
struct user_registers {
    u64 r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di;
    u64 orig_ax, ip, cs, flags, sp, ss;
};

struct bpf_perf_event_data {
    struct user_registers regs;
    u64 sample_period;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct thread_struct___machine {
    unsigned long fsbase;
};

struct thread_info___machine {
    u32 status;
};

struct task_struct___machine {
    struct thread_info___machine thread_info;
    struct thread_struct___machine thread;
};

#pragma clang attribute pop

enum {
    /* Leaf functions may keep saved registers this far below the stack pointer. */
    RED_ZONE = 128,
    FUTEX_CALL = 202,
    PPOLL_CALL = 271,
    /* Where a `ucontext` may be below the top of a signal stack, and where it has the stack pointer. */
    CONTEXT_ALIGNMENT = 64,
    NEAREST_CONTEXT = 512,
    CONTEXT_SP = 160,
    /* A `pthread_t` is at most this far below its thread's TLS base. */
    PTHREAD_DISTANCE = 0,
};

/* A function's arguments and its result. It has returned once its return address is popped. */
#define FIRST(registers) ((registers)->di)
#define SECOND(registers) ((registers)->si)
#define THIRD(registers) ((registers)->dx)
#define FOURTH(registers) ((registers)->cx)
#define RESULT(registers) ((registers)->ax)
#define HAS_RETURNED(registers, sp_at_entry) ((registers)->sp > (sp_at_entry))

#define FRAME_POINTER(registers) ((registers)->bp)

/* Where PHP's loop keeps the running frame and its opline. */
#define PHP_FRAME(registers) ((registers)->r14)
#define PHP_OPLINE(registers) ((registers)->r15)

INLINE int is_64_bit(const struct user_registers *registers) { return (registers->cs & 0xffff) == 0x33; }

INLINE u64 tls_base(void *task) { return READ(((struct task_struct___machine *)task)->thread.fsbase); }

/* Go's running `g`, where that has a register. Here it is in thread-local storage. */
INLINE u64 g_register(void) { return 0; }

/* A 64-bit program can make the calls of a 32-bit one too, so it is the call that has an ABI. */
INLINE int is_32_bit_call(void) {
    enum { TS_COMPAT = 2 };
    return (((struct task_struct___machine *)bpf_get_current_task_btf())->thread_info.status & TS_COMPAT) !=
           0;
}

/* Negative outside a system call. */
INLINE long call_number(const struct user_registers *registers) { return (long)LOAD(registers->orig_ax); }

/* The length of the instruction that makes a system call. */
enum { SYSTEM_CALL_BYTES = 2 };

INLINE u64 first_of_call(const struct user_registers *registers) { return LOAD(registers->di); }

INLINE void copy_arguments(u64 *to, const struct user_registers *from, int is_32_bit) {
    if (is_32_bit) {
        to[0] = (u32)from->bx, to[1] = (u32)from->cx, to[2] = (u32)from->dx;
        to[3] = (u32)from->si, to[4] = (u32)from->di, to[5] = (u32)from->bp;
    } else {
        to[0] = from->di, to[1] = from->si, to[2] = from->dx;
        to[3] = from->r10, to[4] = from->r8, to[5] = from->r9;
    }
}
