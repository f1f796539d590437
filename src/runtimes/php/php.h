/* Writes the current thread's PHP frames into the ring, as `walk.rs` reads them from outside. Each comes with
 * its names, since a function may be freed, and its address reused, before the reader could fetch them.
 * A read costs far more than its bytes do, so there are as few as can be. */
#pragma once

#include "program.h"

enum php_record { RECORD_PHP = RECORD_RUNTIME, RECORD_PHP_FRAMES };

enum {
    PHP_PIECE_BYTES = 2048,
    PHP_STEPS_PER_PIECE = 32 / PIECE_SPLIT,
    MAX_PHP_PIECES = 512 * PIECE_SPLIT,
    MAX_PHP_THREADS = 4096,
    SHORT_PHP_TEXT_BYTES = 120,
    MAX_PHP_TEXT_BYTES = 512,
    /* As much of a function as has the fields that are read. */
    PHP_FUNCTION_BYTES = 184,
    /* In place of a text's length: it is that of the frame before, or it could not be read. */
    PHP_SAME_TEXT = 0xffff,
    PHP_UNREAD_TEXT = 0xfffe,
    /* These and the next two structures are the same in all versions, as `offsets.rs` shows. */
    PHP_INTERNAL_FUNCTION = 1,
    PHP_OPLINE_BYTES = 32,
    PHP_OPLINE_LINE = 24,
    PHP_CLASS_NAME = 8,
    PHP_STRING_LENGTH = 16,
    PHP_STRING_BYTES = 24,
};

struct zend_execute_data {
    u64 opline, call, result, function, object;
    u32 call_info, arguments;
    u64 previous;
};

struct zend_function {
    u8 type;
    u64 name, scope;
    /* Room for a field at any offset below 256. */
    u64 rest[30];
};

#define PHP_FIELD(type, function, offset) (*(type *)((u8 *)(function) + (u8)(offset)))

/* As in `threads.rs`. */
struct tsrm_tls_entry {
    u64 storage, count, pthread, next;
};

/* An interpreter in one process. `bpf.rs` mirrors it, and `layout.rs` says what the offsets are. */
struct php {
    struct code_place code;
    /* Addresses of the file. If the build is thread-safe, they are those of a `ThreadTable`. */
    u64 globals, buckets, bucket_count;
    u32 build;
    u32 globals_frame, globals_stack;
    u32 function_oplines, function_opline_count, function_file, function_start_line;
    u32 generator_frame, generator_delegate, generator_placeholder;
};

/* By pid, and by program. Only the reader writes to it. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
    MAP_NUMBER(map_flags, ON_DEMAND);
    MAP_NUMBER(max_entries, 8192);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct php);
} php_processes SEC(".maps");

/* The texts follow it: the names of its function and its class, and its file. Each that is new and not empty
 * begins with the address of its string, or of the class. */
struct php_frame {
    u8 function_type;
    u8 is_delegating;
    unsigned short lengths[3];
    u32 call_info, line, start_line;
};

/* A `piece` of a known size. It has room for one more text, so that the verifier needs only one bound. */
struct php_piece {
    u32 kind, writer;
    u64 address, length;
    u8 bytes[PHP_PIECE_BYTES + sizeof(u64) + MAX_PHP_TEXT_BYTES];
    /* Copies of the function at `address`, and of a frame. The reader ignores them. Like the walk's state,
     * they are kept in the ring because all the functions of a program share 512 bytes of stack. */
    struct zend_function function;
    struct zend_execute_data frame;
};

struct php_walk {
    /* The next frame, and the one before it. */
    u64 frame, callee;
    /* The next of the generators that a placeholder stands for, which come before `frame`. */
    u64 generator;
    /* The loop keeps the running frame and its opline in registers, and stores the opline only now and then.
     */
    u64 register_frame, register_opline;
    /* What the latest texts were copied from. */
    u64 owners[3];
    /* Those of the frame before, which recursion repeats. */
    u64 opline;
    u32 line;
    u32 pieces;
};

/* The first `piece` of a sample. The reader gets only the three fields that follow the header. */
struct php_summary {
    u32 kind, writer;
    u64 address, length;
    u64 bias;
    u32 build, is_cut;
    struct php_walk walk;
};

/* Appends a word and the end of `string`, or else only `owner`. Returns what stands for the text's length. */
SEPARATE_OR_INLINE u32 add_php_text(struct php_piece *piece, u64 string, u64 owner) {
    if (!piece || !owner) {
        return 0;
    }
    u64 used = piece->length;
    OPAQUE(used);
    u64 *word = (u64 *)(piece->bytes + MIN(used, PHP_PIECE_BYTES));
    /* The bytes follow the length, so one read gets both if the text is short. */
    bpf_probe_read_user(word, sizeof(*word) + SHORT_PHP_TEXT_BYTES, string + PHP_STRING_LENGTH);
    u64 length = *word;
    if (!length || length > SHORT_PHP_TEXT_BYTES) {
        u64 whole = length = user_word(string + PHP_STRING_LENGTH);
        OPAQUE(length);
        length = MIN(length, MAX_PHP_TEXT_BYTES);
        if (!length || bpf_probe_read_user(word + 1, length, string + PHP_STRING_BYTES + whole - length)) {
            length = 0;
        }
    }
    *word = owner;
    piece->length += sizeof(*word) + length;
    return length ? length : PHP_UNREAD_TEXT;
}

/* Appends the frame that `piece` has a copy of. Returns 0 if it cannot be read or does not fit. */
INLINE int add_php_frame(const struct php *php, struct php_walk *walk, struct php_piece *piece) {
    const struct zend_execute_data *data = &piece->frame;
    struct zend_function *function = &piece->function;
    /* An internal function is shorter than the others, and may end where its mapping does. */
    if (data->function != piece->address &&
        bpf_probe_read_user(function, PHP_FUNCTION_BYTES, data->function) &&
        bpf_probe_read_user(function, __builtin_offsetof(struct zend_function, rest), data->function)) {
        return 0;
    }
    piece->address = data->function;
    struct php_frame frame = {function->type, walk->generator != 0, .call_info = data->call_info};
    u64 owners[3] = {function->name, function->scope, walk->owners[2]};
    if (function->type != PHP_INTERNAL_FUNCTION) {
        u64 first = PHP_FIELD(u64, function, php->function_oplines);
        u64 size = (u64)PHP_FIELD(u32, function, php->function_opline_count) * PHP_OPLINE_BYTES;
        int is_in_register = walk->register_frame == walk->frame && walk->register_opline - first < size;
        u64 opline = is_in_register ? walk->register_opline : data->opline;
        if (opline != walk->opline) {
            walk->opline = opline;
            walk->line = user_word(opline + PHP_OPLINE_LINE);
        }
        frame.line = opline - first < size ? walk->line : 0;
        frame.start_line = PHP_FIELD(u32, function, php->function_start_line);
        owners[2] = PHP_FIELD(u64, function, php->function_file);
    }
    u64 start = piece->length;
    piece->length += sizeof(frame);
    for (int index = 0; index < 3; index++) {
        u64 owner = owners[index];
        frame.lengths[index] =
            owner == walk->owners[index]
                ? PHP_SAME_TEXT
                : add_php_text(piece, index == 1 && owner ? user_word(owner + PHP_CLASS_NAME) : owner, owner);
    }
    OPAQUE(start);
    if (piece->length > PHP_PIECE_BYTES || start > PHP_PIECE_BYTES) {
        piece->length = start;
        return 0;
    }
    *(struct php_frame *)(piece->bytes + start) = frame;
    __builtin_memcpy(walk->owners, owners, sizeof(owners));
    return 1;
}

/* Steps over one frame. Returns 0, and stays where it is, at the end or if the frame was not added. */
SEPARATE_OR_INLINE int take_php_frame(const struct php *php, struct php_walk *walk, struct php_piece *piece) {
    if (!php || !walk || !piece) {
        return 0;
    }
    u64 address = walk->frame, delegate = 0;
    if (walk->generator) {
        delegate = user_word(walk->generator + php->generator_delegate);
        address = user_word(walk->generator + php->generator_frame);
        if (!delegate || !address || address == walk->callee) {
            walk->generator = 0;
            return 1;
        }
    }
    struct zend_execute_data *data = &piece->frame;
    if (!address || bpf_probe_read_user(data, sizeof(*data), address) ||
        (data->function && !add_php_frame(php, walk, piece))) {
        return 0;
    }
    if (delegate) {
        walk->generator = delegate;
        return 1;
    }
    if (!data->function && data->object + php->generator_placeholder == address) {
        walk->generator = data->object;
    } else {
        walk->callee = address;
    }
    walk->frame = data->previous;
    walk->register_opline = 0;
    return 1;
}

struct php_walker {
    const struct php *php;
    struct php_walk *walk;
};

LOOP_BODY long copy_php_piece(u64 index, struct php_walker *walker) {
    (void)index;
    struct php_piece *piece = begin_sparse_piece(sizeof(*piece));
    if (!piece) {
        return 1;
    }
    *(struct piece *)piece = (struct piece){RECORD_PHP_FRAMES, writer(), 0, 0};
    int steps = 0;
#pragma nounroll
    while (steps < PHP_STEPS_PER_PIECE && take_php_frame(walker->php, walker->walk, piece)) {
        steps++;
    }
    if (!end_sparse_piece((struct piece *)piece)) {
        /* Frames are missing, even if the walk has reached its end. */
        walker->walk->frame |= 1;
        return 1;
    }
    walker->walk->pieces++;
    return !steps || !(walker->walk->frame | walker->walk->generator);
}
LOOP(copy_php_piece, MAX_PHP_PIECES, struct php_walker, php, walk);

struct php_thread_search {
    u64 pthread, entry;
};

/* It stops with the thread's entry, or with 0. */
LOOP_BODY long try_php_thread(u64 index, struct php_thread_search *search) {
    struct tsrm_tls_entry entry;
    bpf_probe_read_user(&entry, sizeof(entry), search->entry);
    if (entry.pthread == search->pthread) {
        return 1;
    }
    search->entry = index + 1 < MAX_PHP_THREADS ? entry.next : 0;
    return !search->entry;
}
LOOP(try_php_thread, MAX_PHP_THREADS, struct php_thread_search);

/* The current thread's innermost frame, or 0. */
SEPARATE_OR_INLINE u64 top_php_frame(const struct php *php, u64 bias) {
    if (!php) {
        return 0;
    }
    if (!php->buckets) {
        u64 ids = bpf_get_current_pid_tgid();
        return (u32)ids == ids >> 32 ? user_word(php->globals + bias + php->globals_frame) : 0;
    }
    /* Such a build is read only on x86-64, where a `pthread_t` is the TLS base. */
    u64 pthread = tls_base((void *)bpf_get_current_task());
    u64 bucket = pthread % (u32)user_word(php->bucket_count + bias);
    struct php_thread_search search = {pthread, user_word(user_word(php->buckets + bias) + 8 * bucket)};
    REPEAT(try_php_thread, MAX_PHP_THREADS, &search);
    return search.entry ? user_word(search.entry + user_word(php->globals + bias) + php->globals_frame) : 0;
}

/* Adds the current thread's PHP frames, in about `limit` bytes. Returns the number of pieces. */
SEPARATE u32 copy_php_frames(u32 pid, u64 limit) {
    u64 bias = 0;
    const struct php *php = runtime_of(&php_processes, pid, &bias);
    if (!php) {
        return 0;
    }
    u64 top = top_php_frame(php, bias);
    struct php_summary *summary = top ? reserve(sizeof(*summary)) : 0;
    if (!summary) {
        return 0;
    }
    struct user_registers *registers = bpf_task_pt_regs(bpf_get_current_task_btf());
    struct php_walk *walk = &summary->walk;
    *walk = (struct php_walk){.frame = top, .pieces = 1};
    bpf_probe_read_kernel(&walk->register_frame, sizeof(u64), &PHP_FRAME(registers));
    bpf_probe_read_kernel(&walk->register_opline, sizeof(u64), &PHP_OPLINE(registers));
    *(struct piece *)summary = (struct piece){RECORD_PHP, writer(), 0, 2 * sizeof(u64)};
    summary->bias = bias;
    summary->build = php->build;
    struct php_walker walker = {php, walk};
    REPEAT(copy_php_piece, MIN((4 + limit / PHP_PIECE_BYTES) * PIECE_SPLIT, MAX_PHP_PIECES), &walker);
    summary->is_cut = (walk->frame | walk->generator) != 0;
    u32 pieces = walk->pieces;
    bpf_ringbuf_submit(summary, BPF_RB_NO_WAKEUP);
    return pieces;
}
