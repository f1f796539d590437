/* Finds the current process in a runtime's map. `program.rs` mirrors it. */
#pragma once

#include "targets.h"

/* In a key, it says that the rest is the size of a program's code. No pid has this bit. */
#define BY_PROGRAM (1U << 31)

/* Where a binary's code begins, in the process and by the file's own addresses. */
struct code_place {
    u64 start, file_start;
};

INLINE u32 program_key(struct mm_struct *memory, u64 code_start) {
    return (READ(memory->end_code) - code_start) | BY_PROGRAM;
}

/* The current process's value in `map`, which begins with a `code_place`, and how far the runtime's addresses
 * are from those of its file. Two cases are known before the reader has heard of the process: a program that
 * has been met before, and a child, which has its parent's runtime. Another program may have as much code, so
 * the caller must check what it then reads. */
INLINE void *runtime_of(void *map, u32 pid, u64 *bias) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    struct mm_struct *memory = READ(task->mm);
    u64 code_start = READ(memory->start_code);
    u32 key = program_key(memory, code_start);
    struct code_place *code = bpf_map_lookup_elem(map, &key);
    if (code) {
        *bias = code_start - code->file_start;
        return code;
    }
    key = pid;
    code = bpf_map_lookup_elem(map, &key);
    if (!code) {
        struct task_struct *parent = READ(task->real_parent);
        struct mm_struct *parents = READ(parent->mm);
        if (READ(memory->start_stack) != READ(parents->start_stack)) {
            return 0;
        }
        key = process_id(parent);
        code = bpf_map_lookup_elem(map, &key);
    }
    if (code) {
        *bias = code->start - code->file_start;
    }
    return code;
}

/* Whether any task's process is known to `map`, by its program or its pid. */
INLINE int has_runtime(void *map, struct task_struct *task) {
    struct mm_struct *memory = READ(task->mm);
    u32 key = program_key(memory, READ(memory->start_code));
    if (bpf_map_lookup_elem(map, &key)) {
        return 1;
    }
    key = process_id(task);
    return bpf_map_lookup_elem(map, &key) != 0;
}
