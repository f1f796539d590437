/* Substitutes for `recent.h`, which says what each part is for. They need only Linux 5.10, and serve
 * until 6.0.
 */
#pragma once

#include "older_loop.h"

/* The verifier checks a function by itself only if that takes numbers. */
#define SEPARATE_OR_INLINE INLINE

/* A program that runs in an interrupt may not allocate. */
enum { ON_DEMAND = 0 };

#define LOAD(field) READ(field)
#define UNKNOWN(state) (void)(state)

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct pt_regs {
    u64 sp;
};

struct vm_struct {
    unsigned long size;
    u32 nr_pages;
};

struct task_struct___older {
    long state;
    void *stack;
    struct vm_struct *stack_vm_area;
};

struct rb_node {
    struct rb_node *rb_right;
    struct rb_node *rb_left;
};

struct rb_root {
    struct rb_node *rb_node;
};

struct mm_struct___older {
    struct rb_root mm_rb;
};

struct vm_area_struct___older {
    struct rb_node vm_rb;
};

#pragma clang attribute pop

INLINE struct task_struct *bpf_get_current_task_btf(void) { return (void *)bpf_get_current_task(); }

/* The registers are at the top of the task's kernel stack. If that is mapped by `vmalloc`, it has a guard
 * page, and its size may be other than the usual one. */
INLINE void *bpf_task_pt_regs(struct task_struct *task) {
    enum { USUAL_STACK_BYTES = 16 << 10, BPF_TYPE_SIZE = 1 };
    struct task_struct___older *older = (void *)task;
    u64 bytes = USUAL_STACK_BYTES;
    if (EXISTS(older->stack_vm_area)) {
        struct vm_struct *area = READ(older->stack_vm_area);
        bytes = READ(area->size);
        bytes -= bytes / (READ(area->nr_pages) + 1ULL);
    }
    return (u8 *)READ(older->stack) + bytes -
           __builtin_preserve_type_info(*(struct pt_regs *)0, BPF_TYPE_SIZE);
}

/* The mapping that holds `address`, or 0. The tree is walked without its lock, so a search that meets a
 * change may find nothing. */
SEPARATE u64 mapping_at(u64 memory, u64 address) {
    enum { MAX_TREE_DEPTH = 48 };
    struct mm_struct___older *mm = (void *)memory;
    if (!EXISTS(mm->mm_rb)) {
        return 0;
    }
    u64 offset = __builtin_preserve_field_info(((struct vm_area_struct___older *)0)->vm_rb, 0);
    struct rb_node *node = READ(mm->mm_rb.rb_node);
#pragma nounroll
    for (int depth = 0; depth < MAX_TREE_DEPTH && node; depth++) {
        struct vm_area_struct *mapping = (void *)((u8 *)node - offset);
        if (address < READ(mapping->vm_start)) {
            node = READ(node->rb_left);
        } else if (address >= READ(mapping->vm_end)) {
            node = READ(node->rb_right);
        } else {
            return (u64)mapping;
        }
    }
    return 0;
}

#define bpf_find_vma(task, address, callback, state, flags)                                                  \
    ({                                                                                                       \
        struct vm_area_struct *mapping_ = (void *)mapping_at((u64)READ((task)->mm), address);                \
        mapping_ ? callback(task, mapping_, state) : -1;                                                     \
    })

/* The verifier follows every turn of the loop that fills a piece with frames. */
enum { PIECE_SPLIT = 16 };

enum { HAS_TASK_LIMIT = 1, MAX_TASKS = 1 << 15, MAX_TASK_VALUE_BYTES = 256 };

/* A task's address is its key. */
#define BY_TASK(value_type)                                                                                  \
    MAP_NUMBER(type, BPF_MAP_TYPE_HASH);                                                                     \
    MAP_NUMBER(max_entries, MAX_TASKS);                                                                      \
    MAP_TYPE(key, u64);                                                                                      \
    MAP_TYPE(value, value_type)

/* Zeros, which the programs' stacks have no room for. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u8[MAX_TASK_VALUE_BYTES]);
} empty_task_value SEC(".maps");

INLINE void *task_value(void *map, struct task_struct *task) { return bpf_map_lookup_elem(map, &task); }

INLINE void *add_task_value(void *map, struct task_struct *task, void *first) {
    enum { ONLY_IF_NEW = 1 };
    first = first ? first : only_entry(&empty_task_value);
    if (first) {
        bpf_map_update_elem(map, &task, first, ONLY_IF_NEW);
    }
    return task_value(map, task);
}

/* The field was renamed in Linux 5.14. */
INLINE u32 state_bits(struct task_struct *task) {
    struct task_struct___older *older = (void *)task;
    return EXISTS(older->state) ? READ(older->state) : READ(task->__state);
}

INLINE void forget_if_dead(void *map, struct task_struct *task) {
    enum { TASK_DEAD = 0x80 };
    if (state_bits(task) == TASK_DEAD) {
        bpf_map_delete_elem(map, &task);
    }
}

INLINE u32 leaving_state(const u64 *arguments) {
    return (u8)arguments[0] ? 0 : state_bits((struct task_struct *)arguments[1]);
}

/* The only atomic operation is adding. A bit has one writer at a time, so that never carries. */
INLINE void set_bit(u64 *word, u64 bit) { __sync_fetch_and_add(word, ~*word & bit); }

INLINE void clear_bit(u64 *word, u64 bit) { __sync_fetch_and_add(word, -(*word & bit)); }
