/* Finds the address of the page fault that is being handled, from a tracepoint inside its handler.
 *
 * The perf event of faults gives that too, but running a program from it doubles what sampling costs a
 * growing target. The handler keeps a `struct vm_fault` on the kernel's stack, a few frames above the
 * tracepoint; see
 * `__handle_mm_fault` in mm/memory.c. If a kernel differs, nothing is found, and the perf event stays in use.
 */
#pragma once

#include "kernel.h"

/* How `struct vm_fault` has begun since Linux 5.18. */
struct handled_fault {
    u64 area;
    u64 allocation_flags;
    u64 file_page;
    u64 address;
    u64 exact_address;
};

struct vm_area_struct___owned { // NOLINT(bugprone-reserved-identifier): a flavour takes `___`.
    struct mm_struct *vm_mm;
} __attribute__((preserve_access_index));

enum { FAULT_WORDS = sizeof(struct handled_fault) / 8, SEARCHED_WORDS = 128, LARGEST_PAGE = 64 << 10 };

struct fault_search {
    /* How far above the tracepoint it was last time, which is mostly where it is again. */
    u64 distance;
    struct handled_fault found;
    u64 words[SEARCHED_WORDS];
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct fault_search);
} fault_searches SEC(".maps");

INLINE struct fault_search *fault_search(void) {
    u32 first = 0;
    return bpf_map_lookup_elem(&fault_searches, &first);
}

/* A kernel pointer, and a user's address both as it is and rounded down to its page. */
INLINE int looks_like_fault(const struct handled_fault *fault) {
    return (long long)fault->area < 0 && (long long)fault->address > 0 && fault->address % PAGE_SIZE == 0 &&
           fault->exact_address - fault->address < LARGEST_PAGE;
}

SEPARATE int is_in_area(u64 address, u64 area, u64 mm) {
    return (u64)READ(((struct vm_area_struct___owned *)area)->vm_mm) == mm &&
           READ(((struct vm_area_struct *)area)->vm_start) <= address &&
           address < READ(((struct vm_area_struct *)area)->vm_end);
}

SEPARATE int search_for_fault(u64 start, u64 end, u64 mm) {
    struct fault_search *search = fault_search();
    u64 bytes = end - start;
    OPAQUE(bytes);
    bytes = MIN(bytes, sizeof(search->words));
    if (!search || bpf_probe_read_kernel(search->words, bytes, (void *)start) != 0) {
        return 0;
    }
    for (u64 word = 0; word + FAULT_WORDS <= SEARCHED_WORDS; word++) {
        struct handled_fault *fault = (struct handled_fault *)&search->words[word];
        if (8 * (word + FAULT_WORDS) > bytes) {
            break;
        }
        if (looks_like_fault(fault) && is_in_area(fault->address, fault->area, mm)) {
            search->distance = 8 * word;
            search->found = *fault;
            return 1;
        }
    }
    return 0;
}

/* The fault in `mm` whose record lies on the kernel's stack between `start` and `end`, or nothing. */
INLINE struct handled_fault *find_fault(u64 start, u64 end, u64 mm) {
    struct fault_search *search = fault_search();
    if (!search) {
        return 0;
    }
    bpf_probe_read_kernel(&search->found, sizeof(search->found), (void *)(start + search->distance));
    return looks_like_fault(&search->found) || search_for_fault(start, end, mm) ? &search->found : 0;
}
