/* Reads the current thread's Python frames for a sampled block, where there is no BPF to do that. It writes
 * the same records as `python.h`.
 *
 * `malloc` can be called while a frame is half gone, or after the interpreter has freed a daemon thread's
 * state. So memory is only ever read through the kernel, which reports a bad address and does not fault. */
#include <pthread.h>

#include "preloaded.h"

typedef uint8_t u8;
typedef uint32_t u32;
typedef uint64_t u64;
#define INLINE static inline
#define SEPARATE_OR_INLINE static
#define MIN(a, b) ((a) < (b) ? (a) : (b))
enum { RECORD_RUNTIME = 0 };

#include "python_layout.h"

enum {
    MAX_FRAMES = 2048,
    OBJECT_BYTES = 128 << 10,
    MAX_OBJECT_BYTES = 16 << 10,
    /* Memory is read in aligned lines, since a frame's or a code object's fields lie close together. */
    LINE_BYTES = 2048,
    LINES = 32,
    /* So many threads can read their frames at once. Another gets none, and its stack is marked as cut. */
    WORKSPACES = 16,
    /* `interpreters` lies within so many bytes of the start of `_PyRuntime`. */
    RUNTIME_HEAD_BYTES = 4096,
};

/* The head of a record, as `heap/record.rs` parses it. Its bytes follow, padded to a multiple of 8. */
struct piece {
    u32 kind;
    u32 length;
    u64 address;
};

struct workspace {
    /* The records: those of objects, then the frames' and the summary. */
    _Alignas(
        8) char bytes[OBJECT_BYTES + MAX_FRAMES * sizeof(struct python_frame) + 4 * sizeof(struct piece)];
    struct python_frame frames[MAX_FRAMES];
    char lines[LINES][LINE_BYTES];
    u64 line_addresses[LINES];
    u64 used;
    u32 is_taken;
};

/* A forked child finds them zeroed, and so free. */
static struct workspace *workspaces;
static __thread struct workspace *own;

static u64 seen_codes[SEEN_CODES];
static void *(*this_thread_state)(void);
/* The interpreter's load bias, and the address of `_PyRuntime` in its file. */
static u64 bias, runtime;

static bool read_memory(void *to, u64 address, size_t length) {
    u64 offset = address % LINE_BYTES;
    u64 start = address - offset;
    unsigned line = start / LINE_BYTES % LINES;
    if (offset + length > LINE_BYTES || !start) {
        return start && stackreel_copy_carefully(to, address, length) == length;
    }
    if (own->line_addresses[line] != start) {
        bool is_read = stackreel_copy_carefully(own->lines[line], start, LINE_BYTES) == LINE_BYTES;
        own->line_addresses[line] = is_read ? start : 0;
        if (!is_read) {
            return false;
        }
    }
    copy_bytes(to, own->lines[line] + offset, length);
    return true;
}

static int read_word(u64 *word, u64 address) {
    *word = 0;
    return read_memory(word, address, sizeof(*word));
}

static u64 user_word(u64 address) {
    u64 word;
    return read_word(&word, address) ? word : 0;
}

static u32 user_int(u64 address) {
    u32 value = 0;
    return read_memory(&value, address, sizeof(value)) ? value : 0;
}

static u64 *seen_code(u32 slot) { return &seen_codes[slot]; }

/* Where the bytes of the next record go. */
static char *next_bytes(void) { return own->bytes + own->used + sizeof(struct piece); }

static void end_record(enum python_record kind, u64 address, u32 length) {
    copy_bytes(own->bytes + own->used, &(struct piece){kind, length, address}, sizeof(struct piece));
    own->used += sizeof(struct piece) + ((u64)length + 7) / 8 * 8;
}

/* What does not fit or cannot be read is left for the profiler to fetch. */
static u32 copy_object(u64 address, u64 length) {
    length = MIN(length, MAX_OBJECT_BYTES);
    if (own->used + sizeof(struct piece) + length > OBJECT_BYTES ||
        !read_memory(next_bytes(), address, length)) {
        return 0;
    }
    end_record(RECORD_PYTHON_OBJECT, address, length);
    return 1;
}

#include "python_frames.h"

static bool take_workspace(void) {
    if (!LOAD(workspaces)) {
        struct workspace *mapped = map_uninherited(WORKSPACES * sizeof(*mapped));
        if (mapped && !REPLACE(workspaces, NULL, mapped)) {
            SYSTEM_CALL(munmap, mapped, WORKSPACES * sizeof(*mapped));
        }
    }
    for (unsigned at = 0; LOAD(workspaces) && at < WORKSPACES; at++) {
        if (REPLACE(workspaces[at].is_taken, 0, 1)) {
            own = &workspaces[at];
            own->used = 0;
            for (unsigned line = 0; line < LINES; line++) {
                ((volatile u64 *)own->line_addresses)[line] = 0;
            }
            return true;
        }
    }
    return false;
}

/* The next of the profiler's layouts, from `*at` on, that is of a Python with this `_PyRuntime`. */
static const struct python *next_layout(unsigned *at) {
    static const union {
        char text[8];
        u64 word;
    } NAME = {"Python"};
    _Static_assert(sizeof(struct python) <= LAYOUT_WORDS * sizeof(u64), "the layout must fit its slot");
    while (*at < LAYOUTS) {
        const struct layout *layout = &stackreel_buffer->layouts[(*at)++];
        const struct python *python = (const struct python *)layout->value;
        if (LOAD(layout->runtime) == NAME.word && python->interpreters - runtime < RUNTIME_HEAD_BYTES) {
            return python;
        }
    }
    return NULL;
}

static void write_records(const struct python *python, u64 state) {
    struct frame_walk walk = {.frame = top_frame(python, state), .pid = stackreel_pid()};
    walk.run = python->thread_loop ? user_word(state + python->thread_loop) : 0;
    u32 count = 0;
    while (count < MAX_FRAMES && take_frame(python, &walk, &own->frames[count])) {
        count++;
    }
    if (!count) {
        return;
    }
    copy_bytes(next_bytes(), own->frames, count * sizeof(struct python_frame));
    end_record(RECORD_PYTHON_FRAMES, 0, count * sizeof(struct python_frame));

    /* In every version, a state's interpreter follows its link to the next state. */
    u64 interpreter = user_word(state + python->thread_next + sizeof(u64));
    struct python_summary summary = {bias, python->build, holds_gil(python, bias, interpreter, state),
                                     .is_cut = walk.frame != 0, .states = 1};
    copy_bytes(next_bytes(), &summary, sizeof(summary));
    end_record(RECORD_PYTHON, 0, sizeof(summary));
}

static struct managed_frames read_frames(void) {
    unsigned at = 0;
    const struct python *python = next_layout(&at);
    /* If the thread has a workspace, this is a signal handler that interrupted a reading. */
    u64 state = python && !own ? (u64)this_thread_state() : 0;
    if (!state || !take_workspace()) {
        return (struct managed_frames){0};
    }
    while (python && user_word(state + python->thread_pthread) != (u64)pthread_self()) {
        python = next_layout(&at);
    }
    if (python) {
        write_records(python, state);
    }
    return (struct managed_frames){own->bytes, own->used};
}

static void release_frames(struct managed_frames frames) {
    if (frames.bytes) {
        STORE(own->is_taken, 0);
        own = NULL;
    }
}

void stackreel_read_python_frames(void) {
    static const struct frame_reader READER = {read_frames, release_frames};
    this_thread_state = python_function("PyGILState_GetThisThreadState");
    /* An executable may have a copy of a library's variable, but the profiler knows only the library's. */
    const struct link_map *object = stackreel_definer("PyGILState_GetThisThreadState");
    const Elf64_Sym *symbol = this_thread_state ? stackreel_symbol_in(object, "_PyRuntime") : NULL;
    if (symbol) {
        bias = object->l_addr;
        runtime = symbol->st_value;
        STORE(stackreel_frame_reader, &READER);
        stackreel_record(READS_FRAMES, (u64)stackreel_pid() << SERIAL_BITS, NULL, 0);
    }
}
