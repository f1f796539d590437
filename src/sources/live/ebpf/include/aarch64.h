/* All that the programs know of 64-bit Arm. `x86_64.h` says what each part is for. */
#pragma once

/* The start of the kernel's `pt_regs`. */
struct user_registers {
    u64 x[31], sp, ip, pstate;
    u64 orig_x0;
    int call;
    u32 unused;
};

struct bpf_perf_event_data {
    u64 regs[34];
    u64 sample_period;
};

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct thread_struct___machine {
    struct {
        unsigned long tp_value;
    } uw;
};

struct thread_info___machine {
    unsigned long flags;
};

struct task_struct___machine {
    struct thread_info___machine thread_info;
    struct thread_struct___machine thread;
};

#pragma clang attribute pop

enum {
    /* There is none, but Go keeps a frame pointer there. */
    RED_ZONE = 16,
    FUTEX_CALL = 98,
    PPOLL_CALL = 73,
    CONTEXT_ALIGNMENT = 16,
    NEAREST_CONTEXT = 4560,
    CONTEXT_SP = 432,
    /* C libraries put their record of a thread right below its TLS base. */
    PTHREAD_DISTANCE = 4096,
};

#define FIRST(registers) ((registers)->x[0])
#define SECOND(registers) ((registers)->x[1])
#define THIRD(registers) ((registers)->x[2])
#define FOURTH(registers) ((registers)->x[3])
#define RESULT(registers) ((registers)->x[0])
#define HAS_RETURNED(registers, sp_at_entry) ((registers)->sp >= (sp_at_entry))

#define FRAME_POINTER(registers) ((registers)->x[29])

#define PHP_FRAME(registers) ((registers)->x[27])
#define PHP_OPLINE(registers) ((registers)->x[28])

INLINE int is_64_bit(const struct user_registers *registers) { return !(registers->pstate & 0x10); }

/* A program sets it by itself, so the kernel knows that of a first thread only from its next switch on. */
INLINE u64 tls_base(void *task) { return READ(((struct task_struct___machine *)task)->thread.uw.tp_value); }

INLINE u64 g_register(void) {
    return READ(((struct user_registers *)bpf_task_pt_regs(bpf_get_current_task_btf()))->x[28]);
}

INLINE int is_32_bit_call(void) {
    enum { TIF_32BIT = 22 };
    return (((struct task_struct___machine *)bpf_get_current_task_btf())->thread_info.flags >> TIF_32BIT &
            1) != 0;
}

INLINE long call_number(const struct user_registers *registers) { return LOAD(registers->call); }

/* The length of the instruction that makes a system call. */
enum { SYSTEM_CALL_BYTES = 4 };

INLINE u64 first_of_call(const struct user_registers *registers) { return LOAD(registers->orig_x0); }

INLINE void copy_arguments(u64 *to, const struct user_registers *from, int is_32_bit) {
    (void)is_32_bit;
    to[0] = from->orig_x0, to[1] = from->x[1], to[2] = from->x[2];
    to[3] = from->x[3], to[4] = from->x[4], to[5] = from->x[5];
}
