/* Finds the current thread's Python frames in BPF, and writes them into the ring. */
#pragma once

#include "program.h"
#include "python_code.h"
#include "python_frames.h"

enum {
    FRAMES_PER_PIECE = 16 / PIECE_SPLIT,
    MAX_FRAME_PIECES = 512 * PIECE_SPLIT,
    MAX_THREAD_STATES = 1 << 14,
    KNOWN_THREAD_STATES = 1 << 10,
    /* How many interpreters one thread can be seen in at once. */
    MAX_OWN_STATES = 4,
};

/* By pid, and by program. Only the reader writes to it. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
    MAP_NUMBER(map_flags, ON_DEMAND);
    MAP_NUMBER(max_entries, 8192);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct python);
} pythons SEC(".maps");

/* Where a thread's state was last found. Threads share slots, so each use checks it. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, KNOWN_THREAD_STATES);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} thread_states SEC(".maps");

INLINE int is_current_thread(u64 pthread) {
    return pthread && tls_base((void *)bpf_get_current_task()) - pthread <= PTHREAD_DISTANCE;
}

/* The innermost frame of `state` if that is the current thread's, and else 0. */
SEPARATE_OR_INLINE u64 own_top_frame(const struct python *python, u64 state) {
    if (!python || !is_current_thread(user_word(state + python->thread_pthread))) {
        return 0;
    }
    return top_frame(python, state);
}

/* A place in the lists of all interpreters' states. */
struct state_cursor {
    u64 interpreter;
    /* The next to try. */
    u64 state;
};

struct state_search {
    const struct python *python;
    struct state_cursor cursor;
    u64 found;
};

LOOP_BODY long try_state(u64 index, struct state_search *search) {
    (void)index;
    const struct python *python = search->python;
    struct state_cursor *cursor = &search->cursor;
    u64 state = cursor->state;
    if (!state) {
        cursor->interpreter = user_word(cursor->interpreter + python->interpreter_next);
        cursor->state = user_word(cursor->interpreter + python->interpreter_threads);
        return !cursor->interpreter;
    }
    cursor->state = user_word(state + python->thread_next);
    if (own_top_frame(python, state)) {
        search->found = state;
        return 1;
    }
    return 0;
}
LOOP(try_state, MAX_THREAD_STATES, struct state_search, python);

/* The next state in which the current thread has frames. One that has called into another interpreter
 * has a state in each, and the newest interpreter comes first. */
SEPARATE_OR_INLINE u64 next_state(const struct python *python, struct state_cursor *cursor) {
    if (!python || !cursor) {
        return 0;
    }
    struct state_search search = {python, *cursor, 0};
    REPEAT(try_state, MAX_THREAD_STATES, &search);
    *cursor = search.cursor;
    return search.found;
}

/* As `next_state` from the start of the only interpreter's list, but mostly without a search. */
SEPARATE_OR_INLINE u64 only_state(const struct python *python, struct state_cursor *cursor) {
    u32 slot = writer() % KNOWN_THREAD_STATES;
    u64 *known = bpf_map_lookup_elem(&thread_states, &slot);
    if (!python || !cursor || !known) {
        return 0;
    }
    u64 state = *known;
    /* A state that has been freed may look as it did, but nothing leads to it. */
    if (!state || !own_top_frame(python, state) ||
        (state != cursor->state &&
         user_word(user_word(state + python->thread_previous) + python->thread_next) != state)) {
        *known = state = next_state(python, cursor);
    }
    return state;
}

struct frame_walker {
    const struct python *python;
    struct frame_walk walk;
};

LOOP_BODY long copy_frames(u64 index, struct frame_walker *walker) {
    (void)index;
    struct piece *piece = reserve(sizeof(struct piece) + FRAMES_PER_PIECE * sizeof(struct python_frame));
    if (!piece) {
        return 1;
    }
    struct python_frame *frames = (struct python_frame *)piece->bytes;
    u64 count = 0;
#pragma nounroll
    while (count < FRAMES_PER_PIECE && take_frame(walker->python, &walker->walk, &frames[count])) {
        count++;
    }
    *piece = (struct piece){RECORD_PYTHON_FRAMES, writer(), 0, count * sizeof(struct python_frame)};
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    walker->walk.pieces++;
    return count < FRAMES_PER_PIECE || !walker->walk.frame;
}
LOOP(copy_frames, MAX_FRAME_PIECES, struct frame_walker, python);

/* Adds the frames of one state, in about `limit` bytes. `walk->frame` is left at 0 if that was all. */
SEPARATE_OR_INLINE int copy_state(const struct python *python, struct frame_walk *walk, u64 state,
                                  u64 limit) {
    if (!python || !walk) {
        return 0;
    }
    struct frame_walker walker = {python, *walk};
    walker.walk.frame = own_top_frame(python, state);
    walker.walk.run = python->thread_loop ? user_word(state + python->thread_loop) : 0;
    UNKNOWN(walker.walk);
    REPEAT(copy_frames, MIN((4 + limit / 1024) * PIECE_SPLIT, MAX_FRAME_PIECES), &walker);
    *walk = walker.walk;
    return 0;
}

/* Adds the current thread's Python frames, in about `limit` bytes. Returns the number of pieces. */
SEPARATE u32 copy_python_frames(u32 pid, u64 limit) {
    u64 bias = 0;
    struct python *python = runtime_of(&pythons, pid, &bias);
    if (!python) {
        return 0;
    }
    struct state_cursor cursor = {user_word(python->interpreters + bias), 0};
    if (!cursor.interpreter) {
        return 0;
    }
    cursor.state = user_word(cursor.interpreter + python->interpreter_threads);
    int has_several = user_word(cursor.interpreter + python->interpreter_next) != 0;
    u64 state = has_several ? next_state(python, &cursor) : only_state(python, &cursor);
    if (!state) {
        return 0;
    }
    struct piece *piece = reserve(sizeof(struct piece) + sizeof(struct python_summary));
    if (!piece) {
        return 0;
    }
    *piece = (struct piece){RECORD_PYTHON, writer(), 0, sizeof(struct python_summary)};
    struct python_summary *summary = (struct python_summary *)piece->bytes;
    *summary = (struct python_summary){.bias = bias, .build = python->build};
    struct frame_walk walk = {.pid = pid, .pieces = 1};
#pragma nounroll
    for (int index = 0; index < MAX_OWN_STATES && state && !walk.frame; index++) {
        summary->states++;
        summary->holds_gil |= holds_gil(python, bias, cursor.interpreter, state);
        copy_state(python, &walk, state, limit);
        state = has_several ? next_state(python, &cursor) : 0;
    }
    summary->is_cut = state || walk.frame;
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return walk.pieces;
}
