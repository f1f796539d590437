/* Writes the current thread's PHP frames into the ring, as `walk.rs` reads them from outside. Each comes with
 * its names, since a function may be freed, and its address reused, before the reader could fetch them. */
#pragma once

#include "program.h"

enum php_record { RECORD_PHP = RECORD_RUNTIME, RECORD_PHP_FRAMES };

enum {
    PHP_PIECE_BYTES = 2048,
    PHP_STEPS_PER_PIECE = 32,
    MAX_PHP_PIECES = 512,
    MAX_PHP_THREADS = 4096,
    MAX_PHP_TEXT_BYTES = 512,
    /* In place of a text's length: it is that of the frame before, or only its address follows. */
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
};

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
    MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);
    MAP_NUMBER(max_entries, 8192);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct php);
} php_processes SEC(".maps");

struct php_summary {
    u64 bias;
    u32 build;
    u32 is_cut;
};

/* The texts follow it: the names of its function and its class, and its file. */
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
    u8 bytes[PHP_PIECE_BYTES + MAX_PHP_TEXT_BYTES];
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
    u64 pieces;
};

/* Appends the end of `string`, or else `owner`. Returns what stands for its length. */
SEPARATE u32 add_php_text(struct php_piece *piece, u64 string, u64 owner) {
    if (!piece || !owner) {
        return 0;
    }
    u64 used = piece->length, whole = user_word(string + PHP_STRING_LENGTH);
    u64 length = whole;
    OPAQUE(used);
    OPAQUE(length);
    u8 *end = piece->bytes + MIN(used, PHP_PIECE_BYTES);
    length = MIN(length, MAX_PHP_TEXT_BYTES);
    if (length && !bpf_probe_read_user(end, length, string + PHP_STRING_BYTES + whole - length)) {
        piece->length += length;
        return length;
    }
    bpf_probe_read_kernel(end, sizeof(owner), &owner);
    piece->length += sizeof(owner);
    return PHP_UNREAD_TEXT;
}

/* Appends the frame that `data` is a copy of. Returns 0 if it cannot be read or does not fit. */
SEPARATE int add_php_frame(const struct php *php, struct php_walk *walk, struct php_piece *piece,
                           const struct zend_execute_data *data) {
    struct zend_function function;
    if (!php || !walk || !piece || !data ||
        bpf_probe_read_user(&function, sizeof(function), data->function)) {
        return 0;
    }
    struct php_frame frame = {function.type, walk->generator != 0, .call_info = data->call_info};
    u64 owners[3] = {function.name, function.scope, walk->owners[2]};
    if (function.type != PHP_INTERNAL_FUNCTION) {
        u64 first = user_word(data->function + php->function_oplines);
        u64 size = (u64)(u32)user_word(data->function + php->function_opline_count) * PHP_OPLINE_BYTES;
        int is_in_register = walk->register_frame == walk->frame && walk->register_opline - first < size;
        u64 opline = is_in_register ? walk->register_opline : data->opline;
        frame.line = opline - first < size ? user_word(opline + PHP_OPLINE_LINE) : 0;
        frame.start_line = user_word(data->function + php->function_start_line);
        owners[2] = user_word(data->function + php->function_file);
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
    bpf_probe_read_kernel(piece->bytes + start, sizeof(frame), &frame);
    __builtin_memcpy(walk->owners, owners, sizeof(owners));
    return 1;
}

/* Steps over one frame. Returns 0, and stays where it is, at the end or if the frame was not added. */
SEPARATE int take_php_frame(const struct php *php, struct php_walk *walk, struct php_piece *piece) {
    if (!php || !walk) {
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
    struct zend_execute_data data;
    if (!address || bpf_probe_read_user(&data, sizeof(data), address) ||
        (data.function && !add_php_frame(php, walk, piece, &data))) {
        return 0;
    }
    if (delegate) {
        walk->generator = delegate;
        return 1;
    }
    if (!data.function && data.object + php->generator_placeholder == address) {
        walk->generator = data.object;
    } else {
        walk->callee = address;
    }
    walk->frame = data.previous;
    walk->register_opline = 0;
    return 1;
}

struct php_walker {
    const struct php *php;
    struct php_walk walk;
};

static long copy_php_piece(u64 index, struct php_walker *walker) {
    (void)index;
    struct php_piece *piece = bpf_ringbuf_reserve(&ring, sizeof(*piece), 0);
    if (!piece) {
        return 1;
    }
    *(struct piece *)piece = (struct piece){RECORD_PHP_FRAMES, writer(), 0, 0};
    int steps = 0;
#pragma nounroll
    while (steps < PHP_STEPS_PER_PIECE && take_php_frame(walker->php, &walker->walk, piece)) {
        steps++;
    }
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    walker->walk.pieces++;
    return !steps || !(walker->walk.frame | walker->walk.generator);
}

struct php_thread_search {
    u64 pthread, entry;
};

/* It stops with the thread's entry, or with 0. */
static long try_php_thread(u64 index, struct php_thread_search *search) {
    struct tsrm_tls_entry entry;
    bpf_probe_read_user(&entry, sizeof(entry), search->entry);
    if (entry.pthread == search->pthread) {
        return 1;
    }
    search->entry = index + 1 < MAX_PHP_THREADS ? entry.next : 0;
    return !search->entry;
}

/* The current thread's innermost frame, or 0. */
SEPARATE u64 top_php_frame(const struct php *php, u64 bias) {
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
    bpf_loop(MAX_PHP_THREADS, try_php_thread, &search, 0);
    return search.entry ? user_word(search.entry + user_word(php->globals + bias) + php->globals_frame) : 0;
}

/* Adds the current thread's PHP frames, in about `limit` bytes. Returns the number of pieces. */
SEPARATE u32 copy_php_frames(u32 pid, u64 limit) {
    u64 bias = 0;
    const struct php *php = runtime_of(&php_processes, pid, &bias);
    if (!php) {
        return 0;
    }
    struct user_registers *registers = bpf_task_pt_regs(bpf_get_current_task_btf());
    struct php_walker walker = {php,
                                {.frame = top_php_frame(php, bias),
                                 .register_frame = READ(PHP_FRAME(registers)),
                                 .register_opline = READ(PHP_OPLINE(registers))}};
    struct piece *piece =
        walker.walk.frame ? bpf_ringbuf_reserve(&ring, sizeof(*piece) + sizeof(struct php_summary), 0) : 0;
    if (!piece) {
        return 0;
    }
    UNKNOWN(walker.walk);
    bpf_loop(MIN(4 + limit / PHP_PIECE_BYTES, MAX_PHP_PIECES), copy_php_piece, &walker, 0);
    *piece = (struct piece){RECORD_PHP, writer(), 0, sizeof(struct php_summary)};
    *(struct php_summary *)piece->bytes =
        (struct php_summary){bias, php->build, (walker.walk.frame | walker.walk.generator) != 0};
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return walker.walk.pieces + 1;
}
