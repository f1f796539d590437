/* Copies the live part of the current thread's user stack into the ring. */
#pragma once

#include "shared.h"

enum {
    /* How much is copied of a stack whose beginning is unknown, such as a fiber's. */
    FOREIGN_STACK_BYTES = 64 << 10,
    /* The kernel maps nothing else this close below the main stack. */
    MAIN_STACK_GAP = 128 << 20,
    /* Of the bytes for a stack that is too long, one in so many is spent on its beginning. */
    OUTERMOST_SHARE = 64,
    /* Enough for the largest copy to go page by page. */
    MAX_PIECES = 8192,
    SIGNAL_FRAME_SLOTS = 256,
};

/* The mapping that a thread's stack pointer was last seen in. */
struct area {
    u64 start;
    u64 end;
    u64 tls;
};

/* Looking a mapping up takes a lock, and an interrupt to release it, so it is remembered. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
    MAP_NUMBER(max_entries, 8192);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct area);
} areas SEC(".maps");

static long note_area(struct task_struct *task, struct vm_area_struct *vma, struct area *area) {
    (void)task;
    area->start = READ(vma->vm_start);
    area->end = READ(vma->vm_end);
    return 0;
}

/* Where the stack that holds `sp` began, as far as that can be known. */
SEPARATE u64 stack_end(u64 sp) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct mm_struct *mm = LOAD(task->mm);
    u64 main_end = mm ? LOAD(mm->start_stack) : 0;
    if (main_end - sp < MAIN_STACK_GAP) {
        return main_end;
    }

    u32 key = LOAD(task->pid);
    struct area area = {.tls = tls_base(task)};
    struct area *known = bpf_map_lookup_elem(&areas, &key);
    if (known && known->tls == area.tls && known->start <= sp && sp < known->end) {
        area = *known;
    } else if (bpf_find_vma(task, sp, note_area, &area, 0) == 0) {
        bpf_map_update_elem(&areas, &key, &area, 0);
    } else {
        /* The lock is taken. Copying too much does no harm. */
        area.end = sp + config.stack_bytes;
    }
    if (sp <= main_end && main_end < area.end) {
        return main_end;
    }
    /* C libraries put a thread's TLS on top of its stack, and ask to be told of its exit.
     * Go does neither: its TLS is somewhere in the heap that also holds its stacks. */
    if (sp < area.tls && area.tls < area.end && READ(task->clear_child_tid)) {
        return area.tls;
    }
    return MIN(area.end, sp + FOREIGN_STACK_BYTES);
}

/* Pages that were never touched, as those of a large buffer often are. Trying one costs a page
 * fault, so long runs of them are remembered, by thread and start. */
struct hole {
    u64 end;
    u64 uses;
};

struct hole_key {
    u64 thread;
    u64 start;
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
    MAP_NUMBER(max_entries, 4096);
    MAP_TYPE(key, struct hole_key);
    MAP_TYPE(value, struct hole);
} holes SEC(".maps");

INLINE struct hole_key hole_at(u64 start) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    return (struct hole_key){.thread = READ(task->pid), .start = start};
}

/* The end of the hole whose first page has just failed, or 0. Its last page is tried each time,
 * and all of it now and then: a page that was wrongly left out only cuts the stack. */
SEPARATE u64 known_hole_end(u64 start) {
    enum { USES_BETWEEN_CHECKS = 32 };
    struct hole_key key = hole_at(start);
    struct hole *hole = bpf_map_lookup_elem(&holes, &key);
    u8 byte;
    if (!hole || ++hole->uses > USES_BETWEEN_CHECKS || bpf_probe_read_user(&byte, 1, hole->end - 1) == 0) {
        return 0;
    }
    return hole->end;
}

SEPARATE int remember_hole(u64 start, u64 end) {
    struct hole_key key = hole_at(start);
    struct hole hole = {.end = end};
    return end - start > 2ULL * PAGE_SIZE && bpf_map_update_elem(&holes, &key, &hole, 0) == 0;
}

struct copy {
    u64 address;
    u64 end;
    /* Up to here some page cannot be read, so pages are copied one by one. */
    u64 paged_until;
    /* Where the run of unreadable pages that is being crossed began, or 0. */
    u64 hole_start;
    u32 pieces;
};

enum outcome { COPIED, UNREADABLE, RING_FULL };

/* The verifier wants a constant size for each reservation, hence the size classes. */
INLINE enum outcome copy_in_class(struct copy *copy, u64 length, const u64 room) {
    struct piece *piece = reserve(sizeof(struct piece) + room);
    if (!piece) {
        return RING_FULL;
    }
    OPAQUE(length);
    length = MIN(length, room);
    piece->kind = RECORD_PIECE;
    piece->writer = writer();
    piece->address = copy->address;
    piece->length = length;
    if (bpf_probe_read_user(piece->bytes, length, copy->address) != 0) {
        bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
        return UNREADABLE;
    }
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return COPIED;
}

LOOP_BODY long copy_piece(u64 index, struct copy *copy) {
    (void)index;
    if (copy->address >= copy->end) {
        return 1;
    }
    /* Pieces end at fixed addresses, so that the reader can tell which ones have not changed. */
    u64 unit = copy->address < copy->paged_until ? PAGE_SIZE : 16 << 10;
    u64 length = MIN(copy->end - copy->address, unit - (copy->address & (unit - 1)));
    enum outcome outcome;
    if (length > 8 << 10) {
        outcome = copy_in_class(copy, length, 16 << 10);
    } else if (length > 4 << 10) {
        outcome = copy_in_class(copy, length, 8 << 10);
    } else if (length > 2 << 10) {
        outcome = copy_in_class(copy, length, 4 << 10);
    } else if (length > 1 << 10) {
        outcome = copy_in_class(copy, length, 2 << 10);
    } else {
        outcome = copy_in_class(copy, length, 1 << 10);
    }

    if (outcome == RING_FULL) {
        return 1;
    }
    if (outcome == COPIED) {
        if (copy->hole_start) {
            remember_hole(copy->hole_start, copy->address);
        }
        copy->hole_start = 0;
        copy->address += length;
        copy->pieces++;
    } else if (unit != PAGE_SIZE) {
        copy->paged_until = copy->address + length;
    } else {
        u64 hole_end = copy->hole_start ? 0 : known_hole_end(copy->address);
        if (!hole_end && !copy->hole_start) {
            copy->hole_start = copy->address;
        }
        copy->address = hole_end ? hole_end : copy->address + length;
        copy->paged_until = copy->address + 1;
    }
    return 0;
}
LOOP(copy_piece, MAX_PIECES, struct copy);

/* Copies from `sp` toward `end`, and returns the number of pieces. */
SEPARATE_OR_INLINE u32 copy_range(u64 sp, u64 end, u64 limit) {
    /* Two words past the end, where the outermost frame's return address may lie. */
    struct copy copy = {.address = sp - RED_ZONE, .end = MIN(end + 16, sp - RED_ZONE + limit)};
    UNKNOWN(copy);
    REPEAT(copy_piece, MAX_PIECES, &copy);
    return copy.pieces;
}

struct signal_search {
    u64 base;
    u64 size;
    u64 interrupted_sp;
};

/* The kernel puts a `ucontext` on a signal stack, below the floating-point
 * state, whose size varies by CPU. It is recognised by its description of that very stack. */
LOOP_BODY long find_signal_context(u64 index, struct signal_search *search) {
    enum { UC_STACK = 16 };
    u64 context = ((search->base + search->size) & -(u64)CONTEXT_ALIGNMENT) - NEAREST_CONTEXT -
                  CONTEXT_ALIGNMENT * index;
    u64 stack[3];
    bpf_probe_read_user(stack, sizeof(stack), context + UC_STACK);
    if (stack[0] != search->base || stack[2] != search->size) {
        return 0;
    }
    u64 sp;
    bpf_probe_read_user(&sp, sizeof(sp), context + CONTEXT_SP);
    search->interrupted_sp = sp;
    return 1;
}
LOOP(find_signal_context, SIGNAL_FRAME_SLOTS, struct signal_search);

/* Of a stack that is longer than `limit`, this also copies a little at its beginning. That makes it whole if
 * one huge frame lies between, as in each thread of Ruby before 3.3. */
INLINE u32 copy_both_ends(u64 sp, u64 end, u64 limit) {
    u64 outermost = end - sp > limit ? limit / OUTERMOST_SHARE : 0;
    u32 pieces = copy_range(sp, end, limit - outermost);
    return pieces + (outermost ? copy_range(end + RED_ZONE - outermost, end, outermost) : 0);
}

/* Defined in `runtimes.h`. */
INLINE u32 copy_runtime_stacks(u32 pid, u64 sp, u64 limit);

/* Copies at most `limit` bytes of the current thread's stack, and returns the number of pieces. */
SEPARATE u32 copy_stack(u32 pid, u64 sp, u64 limit) {
    struct task_struct *task = bpf_get_current_task_btf();
    struct signal_search search = {.base = LOAD(task->sas_ss_sp), .size = LOAD(task->sas_ss_size)};
    u32 pieces = 0;
    if (sp - search.base < search.size) {
        u64 end = search.base + search.size;
        u64 used = end - sp + RED_ZONE + 16;
        pieces = copy_range(sp, end, limit);
        REPEAT(find_signal_context, SIGNAL_FRAME_SLOTS, &search);
        if (!search.interrupted_sp || used >= limit) {
            return pieces;
        }
        sp = search.interrupted_sp;
        limit -= used;
    }
    u32 of_runtime = copy_runtime_stacks(pid, sp, limit);
    return pieces + (of_runtime ? of_runtime : copy_both_ends(sp, stack_end(sp), limit));
}

/* Returns the number of pieces: none if the thread was in user space. */
INLINE u32 copy_kernel_stack(void *context) {
    enum { MAX_KERNEL_FRAMES = 127 };
    struct piece *piece = reserve(sizeof(struct piece) + 8ULL * MAX_KERNEL_FRAMES);
    if (!piece) {
        return 0;
    }
    long length = bpf_get_stack(context, piece->bytes, 8 * MAX_KERNEL_FRAMES, 0);
    if (length <= 0) {
        bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
        return 0;
    }
    *piece = (struct piece){RECORD_KERNEL_STACK, writer(), 0, length};
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return 1;
}
