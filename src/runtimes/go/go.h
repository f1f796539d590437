/* Finds the stacks of a thread of Go's, which has one of its own beside that of its goroutine. */
#pragma once

#include "go_labels.h"
#include "stack.h"

/* `build.rs` writes it. */
struct go_program {
    /* How far below the TLS base the zeroed variables begin. Among the first is the pointer to the running
     * `g`. */
    u32 tls_distance;
    /* The offset of `g.labels`, or 0 if it is unknown. */
    u32 labels;
    u32 are_labels_a_map;
};

/* By pid. An entry that is out of date leads to nothing that passes. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_LRU_HASH);
    MAP_NUMBER(max_entries, 4096);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct go_program);
} go_programs SEC(".maps");

/* How the runtime's `g` has begun since Go 1.5. Its `m` is its thread, which begins with `g0`. */
struct g {
    u64 low;
    u64 high;
    u64 unused[4];
    u64 m;
    u64 saved_sp;
    u64 saved_pc;
};

struct goroutine {
    u64 low;
    u64 high;
    u64 pc;
    u64 sp;
    u64 system_sp;
};

struct go_thread {
    struct goroutine goroutine;
    u64 system_high;
    /* Whether the runtime takes the goroutine to be running, as it does during a call of the vdso. */
    u64 is_current;
    /* The address of that goroutine. */
    u64 g;
};

/* Reads the `g` at `address`, and says whether it is one, of the thread `m` unless that is 0. */
INLINE int read_g(struct g *g, u64 address, u64 m) {
    return address >= PAGE_SIZE && !bpf_probe_read_user(g, sizeof(*g), address) && g->low < g->high &&
           g->m >= PAGE_SIZE && (!m || g->m == m);
}

SEPARATE u64 current_g(u64 first) {
    enum { TLS_WORDS = 8 };
    for (u64 word = 0; word < TLS_WORDS; word++) {
        struct g g;
        u64 address = user_word(first + 8 * word);
        if (read_g(&g, address, 0) && read_g(&g, user_word(g.m), g.m)) {
            return address;
        }
    }
    return 0;
}

/* `m.curg` moves by a word or two between versions, among fields that point to no `g`. */
SEPARATE u64 goroutine_of(u64 m) {
    enum { FIRST_PLACE = 176, LAST_PLACE = 208 };
    for (u64 place = FIRST_PLACE; place <= LAST_PLACE; place += 8) {
        struct g g;
        u64 address = user_word(m + place);
        if (read_g(&g, address, m) && address != user_word(m) && user_word(address + sizeof(g)) == address) {
            return address;
        }
    }
    return 0;
}

INLINE int find_go_thread(struct task_struct *task, u32 pid, struct go_thread *thread) {
    struct go_program *program = bpf_map_lookup_elem(&go_programs, &pid);
    if (!program) {
        return 0;
    }
    u64 current = g_register();
    current = current ? current : current_g(tls_base(task) - program->tls_distance);
    struct g g;
    if (!read_g(&g, current, 0)) {
        return 0;
    }
    u64 m = g.m;
    if (!read_g(&g, user_word(m), m)) {
        return 0;
    }
    *thread = (struct go_thread){.goroutine.system_sp = g.saved_sp, .system_high = g.high};
    u64 goroutine = goroutine_of(m);
    if (read_g(&g, goroutine, m)) {
        thread->goroutine =
            (struct goroutine){g.low, g.high, g.saved_pc, g.saved_sp, thread->goroutine.system_sp};
        thread->is_current = goroutine == current;
        thread->g = goroutine;
    }
    return 1;
}

/* Copies both stacks of a thread of Go's, as far as they are in use. Returns the number of pieces. */
SEPARATE u32 copy_go_stacks(u32 pid, u64 sp, u64 limit) {
    enum { MAX_CALLBACK_DISTANCE = 8 << 20 };
    struct go_thread thread;
    if (!find_go_thread(bpf_get_current_task_btf(), pid, &thread)) {
        return 0;
    }
    struct piece *piece = reserve(sizeof(struct piece) + sizeof(struct goroutine));
    if (!piece) {
        return 0;
    }
    *piece = (struct piece){RECORD_COROUTINE, writer(), thread.g, sizeof(struct goroutine)};
    struct goroutine goroutine = thread.goroutine;
    *(struct goroutine *)piece->bytes = goroutine;
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);

    u64 size = goroutine.high - goroutine.low;
    u64 system_sp = sp;
    u32 pieces = 1;
    if (sp - goroutine.low < size) {
        pieces += copy_range(sp, goroutine.high, limit);
        /* If C has called back, the frame where the thread left its own stack begins with an older such
         * place. */
        system_sp = goroutine.system_sp;
        if (user_word(system_sp) - system_sp >= MAX_CALLBACK_DISTANCE) {
            return pieces;
        }
    } else if (size) {
        int is_saved = !thread.is_current && goroutine.sp - goroutine.low < size;
        pieces += copy_range(is_saved ? goroutine.sp : goroutine.high - MIN(size, limit / 2) + RED_ZONE,
                             goroutine.high, limit / 2);
    }
    /* Only the stacks that Go makes itself have no other end than the one that it states. */
    u64 end = stack_end(system_sp);
    int is_go_made = !READ(bpf_get_current_task_btf()->clear_child_tid) && system_sp < thread.system_high;
    return pieces + copy_range(system_sp,
                               is_go_made && end - thread.system_high > PAGE_SIZE ? thread.system_high : end,
                               limit / 2);
}

/* Copies the labels of the thread's goroutine, also while the runtime works for it on the thread's own stack.
 * Returns the number of pieces. */
SEPARATE u32 copy_go_labels(u32 pid) {
    struct go_program *program = bpf_map_lookup_elem(&go_programs, &pid);
    if (!program || !program->labels) {
        return 0;
    }
    u64 current = g_register();
    current = current ? current : current_g(tls_base(bpf_get_current_task_btf()) - program->tls_distance);
    struct g g;
    u64 goroutine = read_g(&g, current, 0) ? goroutine_of(g.m) : 0;
    u64 labels = goroutine ? user_word(goroutine + program->labels) : 0;
    if (!labels) {
        return 0;
    }
    return program->are_labels_a_map ? copy_go_label_map(user_word(labels)) : copy_go_label_slice(labels);
}
