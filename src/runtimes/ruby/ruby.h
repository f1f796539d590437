/* Writes the current thread's Ruby frames into the ring. `threads.rs` and `frames.rs` do the same from
 * outside, and `layout.rs` says what the constants are. */
#pragma once

#include "program.h"
#include "stack.h"

enum ruby_record { RECORD_RUBY = RECORD_RUNTIME, RECORD_RUBY_FRAMES };

enum {
    RUBY_FRAMES_PER_PIECE = 16 / PIECE_SPLIT,
    MAX_RUBY_PIECES = 1024 * PIECE_SPLIT,
    MAX_RUBY_NESTING = 12,
    MAX_RUBY_LIST_NODES = 1 << 14,
    KNOWN_RUBY_THREADS = 1 << 10,
    SEEN_RUBY_FUNCTIONS = 1 << 13,
};

enum {
    RUBY_KIND_MASK = 0x1f,
    RUBY_ARRAY = 0x07,
    RUBY_INTERNAL_MASK = 0xf01f,
    RUBY_SPECIAL_VARIABLES = 0x201a,
    RUBY_METHOD_ENTRY = 0x601a,
    RUBY_STRING_IS_ELSEWHERE = 1 << 13,
    RUBY_STRING_IS_STATIC = 1 << 30,
    RUBY_ENVIRONMENT_IS_LOCAL = 0x02,
    RUBY_FRAME_RUNS_C = 0x80,
};

/* An interpreter in one process. `bpf.rs` mirrors it, and `offsets.py` says what the offsets are. */
struct ruby {
    struct code_place code;
    /* An address of the file. */
    u64 vm_pointer;
    u32 build;
    u32 vm_ractors, ractor_main_to_node, thread_native, thread_context, native_pthread;
    u32 context_native_stack, frame_size;
    u32 iseq_body, body_instructions, body_path, body_label, body_first_line;
    u32 method_definition, method_owner, definition_serial;
    u32 string_embedded, string_length_mask;
};

/* `RawFrame` in `frames.rs`. */
struct ruby_frame {
    u64 flags, pc, iseq, iseq_id, method, method_id;
};

struct ruby_summary {
    u64 bias;
    u32 build;
    u32 is_cut;
};

/* By pid, and by program. Only the reader writes to it. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
    MAP_NUMBER(map_flags, ON_DEMAND);
    MAP_NUMBER(max_entries, 8192);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct ruby);
} rubies SEC(".maps");

/* Where a native thread's Ruby thread was last found. Threads share slots, so each use checks it. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, KNOWN_RUBY_THREADS);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} ruby_threads SEC(".maps");

/* Hashes of the functions that the reader has been shown. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, SEEN_RUBY_FUNCTIONS);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u32);
} seen_ruby_functions SEC(".maps");

INLINE u64 mix_ruby_id(u64 hash, u64 word) { return (hash ^ hash >> 32 ^ word) * 0xd6e8feb86659fd93; }

/* As `text_id` in `objects.rs`. Of an array, it takes the first element. */
SEPARATE_OR_INLINE u64 ruby_text_id(const struct ruby *ruby, u64 string) {
    struct {
        u64 flags, class, words[3];
    } object;
    if (!ruby) {
        return 0;
    }
    bpf_probe_read_user(&object, sizeof(object), string);
    if ((object.flags & RUBY_KIND_MASK) == RUBY_ARRAY) {
        string = object.words[0];
        bpf_probe_read_user(&object, sizeof(object), string);
    }
    u64 length = object.words[0];
    int is_elsewhere = (object.flags & RUBY_STRING_IS_ELSEWHERE) != 0;
    u64 id = 0;
    if (!(object.flags & RUBY_STRING_IS_STATIC) && (is_elsewhere || !ruby->string_length_mask) &&
        length >= 8) {
        id = user_word((is_elsewhere ? object.words[1] : string + ruby->string_embedded) + length - 8);
    }
    return mix_ruby_id(mix_ruby_id(mix_ruby_id(id, object.words[0]), object.words[1]), object.words[2]);
}

/* As `iseq_id` in `frames.rs`. */
INLINE u64 ruby_iseq_id(const struct ruby *ruby, u64 iseq) {
    u64 body = user_word(iseq + ruby->iseq_body);
    u64 id = mix_ruby_id(body, user_word(body + ruby->body_instructions));
    id = mix_ruby_id(id, user_word(body + ruby->body_first_line));
    id = mix_ruby_id(id, ruby_text_id(ruby, user_word(body + ruby->body_label)));
    return mix_ruby_id(id, ruby_text_id(ruby, user_word(body + ruby->body_path)));
}

/* The method entry in an environment's slot, or 0. Reading at 0 would cost a page fault. */
SEPARATE_OR_INLINE u64 ruby_method_in(u64 slot) {
    u64 kind = slot ? user_word(slot) & RUBY_INTERNAL_MASK : 0;
    if (kind == RUBY_SPECIAL_VARIABLES) {
        slot = user_word(slot + 8);
        kind = slot ? user_word(slot) & RUBY_INTERNAL_MASK : 0;
    }
    return kind == RUBY_METHOD_ENTRY ? slot : 0;
}

/* As `method_entry` in `frames.rs`. */
SEPARATE u64 ruby_method_entry(u64 environment) {
#pragma nounroll
    for (int depth = 0; depth < MAX_RUBY_NESTING; depth++) {
        struct {
            u64 slot, enclosing, flags;
        } words;
        bpf_probe_read_user(&words, sizeof(words), environment - 16);
        u64 entry = ruby_method_in(words.slot);
        if (entry || words.flags & RUBY_ENVIRONMENT_IS_LOCAL) {
            return entry;
        }
        environment = words.enclosing & ~3ULL;
    }
    return 0;
}

struct ruby_walk {
    /* The next control frame, and where the last one ends. */
    u64 frame, end;
    u32 pid;
    u32 pieces;
    u64 has_news;
};

/* Fills `frame` in and steps to its caller, or returns 0. */
SEPARATE_OR_INLINE int take_ruby_frame(const struct ruby *ruby, struct ruby_walk *walk,
                                       struct ruby_frame *frame) {
    struct {
        u64 pc, sp, iseq, receiver, environment;
    } control;
    if (!ruby || !walk || !frame || walk->frame >= walk->end ||
        bpf_probe_read_user(&control, sizeof(control), walk->frame)) {
        return 0;
    }
    walk->frame += ruby->frame_size;
    *frame =
        (struct ruby_frame){.flags = user_word(control.environment), .pc = control.pc, .iseq = control.iseq};
    if (!(frame->flags & RUBY_FRAME_RUNS_C)) {
        frame->iseq_id = ruby_iseq_id(ruby, control.iseq);
    }
    u64 method = frame->method = ruby_method_entry(control.environment);
    if (method) {
        u64 serial = user_word(user_word(method + ruby->method_definition) + ruby->definition_serial);
        frame->method_id = mix_ruby_id(mix_ruby_id(0, serial), user_word(method + ruby->method_owner));
    }
    u64 hash = mix_ruby_id(frame->iseq_id + frame->method_id, walk->pid);
    u32 slot = (hash >> 48) % SEEN_RUBY_FUNCTIONS;
    u32 *seen = bpf_map_lookup_elem(&seen_ruby_functions, &slot);
    if (seen) {
        walk->has_news |= *seen ^ (u32)(hash >> 16);
        *seen = hash >> 16;
    }
    return 1;
}

struct ruby_walker {
    const struct ruby *ruby;
    struct ruby_walk walk;
};

LOOP_BODY long copy_ruby_piece(u64 index, struct ruby_walker *walker) {
    (void)index;
    const u64 room = RUBY_FRAMES_PER_PIECE * sizeof(struct ruby_frame);
    struct piece *piece = reserve(sizeof(struct piece) + room);
    if (!piece) {
        return 1;
    }
    u64 length = 0;
#pragma nounroll
    while (length < room && take_ruby_frame(walker->ruby, &walker->walk, (void *)&piece->bytes[length])) {
        length += sizeof(struct ruby_frame);
    }
    *piece = (struct piece){RECORD_RUBY_FRAMES, writer(), 0, length};
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    walker->walk.pieces++;
    return !length || walker->walk.frame >= walker->walk.end;
}
LOOP(copy_ruby_piece, MAX_RUBY_PIECES, struct ruby_walker, ruby);

SEPARATE_OR_INLINE int is_own_ruby_thread(const struct ruby *ruby, u64 thread) {
    if (!ruby) {
        return 0;
    }
    u64 native = ruby->thread_native ? user_word(thread + ruby->thread_native) : thread;
    return native && user_word(native + ruby->native_pthread) == tls_base((void *)bpf_get_current_task());
}

/* A place in the circular lists of Ractors and of each one's threads. */
struct ruby_cursor {
    u64 ractors, ractor, main_thread;
    /* The next to try, or 0 at the end of a Ractor's list. */
    u64 thread;
    u64 found;
};

struct ruby_search {
    const struct ruby *ruby;
    struct ruby_cursor cursor;
};

LOOP_BODY long try_ruby_thread(u64 index, struct ruby_search *search) {
    (void)index;
    struct ruby_cursor *at = &search->cursor;
    if (!at->thread) {
        at->ractor = user_word(at->ractor);
        at->thread = at->main_thread = user_word(at->ractor - search->ruby->ractor_main_to_node);
        return !at->ractor || at->ractor == at->ractors;
    }
    if (is_own_ruby_thread(search->ruby, at->thread)) {
        at->found = at->thread;
        return 1;
    }
    u64 next = user_word(at->thread);
    at->thread = next == at->main_thread ? 0 : next;
    return 0;
}
LOOP(try_ruby_thread, MAX_RUBY_LIST_NODES, struct ruby_search, ruby);

/* The Ruby thread that the current thread is running, or 0. Ruby has that in a thread-local variable too, but
 * how such a variable is reached depends on the compiler, the linker and the C library. */
SEPARATE_OR_INLINE u64 own_ruby_thread(const struct ruby *ruby, u64 vm) {
    u32 slot = writer() % KNOWN_RUBY_THREADS;
    u64 *known = bpf_map_lookup_elem(&ruby_threads, &slot);
    if (!ruby || !known || !vm) {
        return 0;
    }
    u64 thread = *known;
    /* A thread that has ended may look as it did, but the node before it in the list no longer leads to it.
     */
    if (thread && is_own_ruby_thread(ruby, thread) && user_word(user_word(thread + 8)) == thread) {
        return thread;
    }
    struct ruby_search search = {ruby, {.ractors = vm + ruby->vm_ractors, .ractor = vm + ruby->vm_ractors}};
    UNKNOWN(search.cursor);
    REPEAT(try_ruby_thread, MAX_RUBY_LIST_NODES, &search);
    return *known = search.cursor.found;
}

/* `copy_stack` cannot tell where a fiber's native stack begins, and so copies only some of it. This adds the
 * rest, and returns the number of pieces. */
SEPARATE u32 copy_rest_of_fiber_stack(u64 beginning, u64 limit) {
    struct user_registers *registers = bpf_task_pt_regs(bpf_get_current_task_btf());
    u64 sp = READ(registers->sp);
    u64 copied = sp + FOREIGN_STACK_BYTES;
    if (beginning <= copied || beginning - sp > limit || stack_end(sp) != copied) {
        return 0;
    }
    return copy_range(copied, beginning, limit);
}

/* Adds the current thread's Ruby frames, in about `limit` bytes. Returns the number of pieces. */
SEPARATE u32 copy_ruby_frames(u32 pid, u64 limit) {
    u64 bias = 0;
    const struct ruby *ruby = runtime_of(&rubies, pid, &bias);
    u64 thread = ruby ? own_ruby_thread(ruby, user_word(ruby->vm_pointer + bias)) : 0;
    if (!ruby || !thread) {
        return 0;
    }
    /* A context begins with the VM's stack, its size in words, and the innermost control frame. */
    u64 context = user_word(thread + ruby->thread_context);
    struct ruby_walker walker = {ruby,
                                 {.frame = user_word(context + 16),
                                  .end = user_word(context) + 8 * user_word(context + 8),
                                  .pid = pid}};
    UNKNOWN(walker.walk);
    REPEAT(copy_ruby_piece, MIN((4 + limit / 1024) * PIECE_SPLIT, MAX_RUBY_PIECES), &walker);
    struct piece *piece = reserve(sizeof(struct piece) + sizeof(struct ruby_summary));
    if (!piece) {
        return walker.walk.pieces;
    }
    *piece = (struct piece){RECORD_RUBY, writer(), 0, sizeof(struct ruby_summary)};
    *(struct ruby_summary *)piece->bytes =
        (struct ruby_summary){bias, ruby->build, walker.walk.frame < walker.walk.end};
    /* The reader must name a function that is new to it before that is freed, or its process ends. */
    bpf_ringbuf_submit(piece, walker.walk.has_news ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    return walker.walk.pieces + 1 +
           copy_rest_of_fiber_stack(user_word(context + ruby->context_native_stack), limit);
}
