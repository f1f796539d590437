/* What the programs need of Linux 6.1. `older.h` mirrors it, and has a substitute for each part. */
#pragma once

enum { BPF_MAP_TYPE_TASK_STORAGE = 29 };
enum { BPF_F_NO_PREALLOC = 1 };
enum { BPF_LOCAL_STORAGE_GET_F_CREATE = 1 };

HELPER(156, void *, bpf_task_storage_get, void *map, struct task_struct *task, void *first, u64 flags);
HELPER(158, struct task_struct *, bpf_get_current_task_btf, void);
HELPER(175, void *, bpf_task_pt_regs, struct task_struct *task);
HELPER(180, long, bpf_find_vma, struct task_struct *task, u64 address, void *callback, void *state,
       u64 flags);
HELPER(181, long, bpf_loop, u32 times, void *callback, void *state, u64 flags);

/* As `SEPARATE`, for a function that takes pointers, which it must test for null. It also saves older kernels
 * a call frame where their loops leave none. */
#define SEPARATE_OR_INLINE SEPARATE

/* The flags of a hash map that takes memory only for the entries that it has. */
enum { ON_DEMAND = BPF_F_NO_PREALLOC };

/* A field that is reached from `bpf_get_current_task_btf` or `bpf_task_pt_regs`. It is faster than `READ`. */
#define LOAD(field) (field)

/* The body of a loop is `LOOP_BODY long step(u64 index, type *state)`, with `LOOP(step, most, type)` after
 * it. `most` bounds its turns. The fields of `type` that are pointers, two at most, are further arguments. */
#define LOOP_BODY static
#define LOOP(step, most, type, ...) _Static_assert(sizeof(type), "only `older.h` has a use for this")

/* Runs the body of a `LOOP` until that returns 1, and at most `times` times. */
#define REPEAT(step, times, state) bpf_loop(times, step, state, 0)

/* A runtime's frames go into so many times as many pieces, each with that many times fewer. */
enum { PIECE_SPLIT = 1 };

/* Hides numbers from the verifier. That of 6.1 takes a callback of `bpf_loop` to run once, and removes
 * the branches that only a later run would take. */
#define UNKNOWN(state) bpf_probe_read_kernel(&(state), sizeof(state), &(state))

/* The members of a map that holds a `value_type` for each task. */
#define BY_TASK(value_type)                                                                                  \
    MAP_NUMBER(type, BPF_MAP_TYPE_TASK_STORAGE);                                                             \
    MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);                                                                \
    MAP_TYPE(key, int);                                                                                      \
    MAP_TYPE(value, value_type)

/* Whether such a map can be full. */
enum { HAS_TASK_LIMIT = 0 };

INLINE void *task_value(void *map, struct task_struct *task) { return bpf_task_storage_get(map, task, 0, 0); }

/* Gives `task` a copy of `first`, or zeros, unless it has a value. Returns its value, or 0 if there is no
 * room.
 */
INLINE void *add_task_value(void *map, struct task_struct *task, void *first) {
    return bpf_task_storage_get(map, task, first, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

/* To be called for the task that leaves at each switch. Here the kernel frees a value with its task. */
INLINE void forget_if_dead(void *map, struct task_struct *task) { (void)map, (void)task; }

/* The kernel's `TASK_` bits; 0 if the task runs or is ready to. */
INLINE u32 state_bits(struct task_struct *task) { return READ(task->__state); }

/* The state bits of the task that leaves, from the arguments of `sched_switch`; 0 if it is preempted. */
INLINE u32 leaving_state(const u64 *arguments) { return (u8)arguments[0] ? 0 : arguments[3]; }

/* These two are atomic. */
INLINE void set_bit(u64 *word, u64 bit) { __sync_fetch_and_or(word, bit); }

INLINE void clear_bit(u64 *word, u64 bit) { __sync_fetch_and_and(word, ~bit); }
