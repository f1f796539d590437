/* Notes the function of each closure on the current thread's stack, since the garbage collector may have
 * moved the closure by the time that the sample is read. `stack.rs` draws a frame. */
#pragma once

#include "shared.h"

enum {
    V8_FRAMES_PER_PIECE = 32 / PIECE_SPLIT,
    MAX_V8_PIECES = 512 * PIECE_SPLIT,
    SEEN_V8_CALLS = 1 << 13,
    /* In a `Script`, and in the `DebugInfo` that may stand in for it. */
    V8_SCRIPT_ID = 64,
    V8_DEBUG_INFO_SHARED = 8,
    V8_DEBUG_INFO_SCRIPT = 24,
};

/* `layout.rs` says what these are. */
struct v8_offsets {
    u64 closure_shared, shared_script, shared_literal_id;
};

/* By pid. Only the reader writes to it. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_HASH);
    MAP_NUMBER(map_flags, ON_DEMAND);
    MAP_NUMBER(max_entries, 8192);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct v8_offsets);
} v8_processes SEC(".maps");

/* Hashes of the functions that have been noted, each with the page of code that it was running. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, SEEN_V8_CALLS);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u32);
} seen_v8_calls SEC(".maps");

/* Both pointers have their tags. The id is that of the script, above that of the function in it. */
struct v8_note {
    u64 closure, shared, id;
};

struct v8_walk {
    struct v8_offsets at;
    /* The next frame, or 0 at the end, and the address at which it stands. */
    u64 fp, pc;
    /* Those of the frame before, which are often the same. */
    u64 closure, script, script_id;
    u32 has_news;
    u32 pieces;
};

INLINE int is_v8_object(u64 word) { return (word & 7) == 1 && word > PAGE_SIZE && word >> 47 == 0; }

INLINE u64 v8_field(u64 object, u64 offset) { return user_word(object - 1 + offset); }

/* Steps over one frame, and fills `note` in if that runs a function. As `id_of` in `function.rs`. */
SEPARATE_OR_INLINE int note_function(struct v8_walk *walk, struct v8_note *note) {
    if (!walk || !note) {
        return 0;
    }
    struct {
        u64 closure, context, caller, return_address;
    } frame;
    u64 pc = walk->pc;
    bpf_probe_read_user(&frame, sizeof(frame), walk->fp - 16);
    walk->fp = frame.caller > walk->fp ? frame.caller : 0;
    walk->pc = frame.return_address;
    if (!is_v8_object(frame.context) || !is_v8_object(frame.closure) || frame.closure == walk->closure) {
        return 0;
    }
    walk->closure = frame.closure;
    u64 shared = v8_field(frame.closure, walk->at.closure_shared);
    u64 script = is_v8_object(shared) ? v8_field(shared, walk->at.shared_script) : 0;
    if (!is_v8_object(script)) {
        return 0;
    }
    if (script != walk->script) {
        walk->script = script;
        if (v8_field(script, V8_DEBUG_INFO_SHARED) == shared) {
            script = v8_field(script, V8_DEBUG_INFO_SCRIPT);
        }
        walk->script_id = v8_field(script, V8_SCRIPT_ID) >> 32 << 32;
    }
    *note = (struct v8_note){frame.closure, shared,
                             walk->script_id | (u32)v8_field(shared, walk->at.shared_literal_id)};

    u64 hash = (shared ^ (pc / PAGE_SIZE) << 20) * 0x9e3779b97f4a7c15;
    u32 slot = (hash >> 48) % SEEN_V8_CALLS;
    u32 *seen = bpf_map_lookup_elem(&seen_v8_calls, &slot);
    if (seen && *seen != (u32)(hash >> 16)) {
        *seen = hash >> 16;
        walk->has_news = 1;
    }
    return 1;
}

LOOP_BODY long note_functions(u64 index, struct v8_walk *walk) {
    (void)index;
    struct piece *piece = reserve(sizeof(struct piece) + V8_FRAMES_PER_PIECE * sizeof(struct v8_note));
    if (!piece) {
        return 1;
    }
    /* A frame with no note leaves a closure of 0, since a varying index would cost the verifier many paths.
     */
    struct v8_note *notes = (struct v8_note *)piece->bytes;
    u64 count = 0;
#pragma nounroll
    for (; count < V8_FRAMES_PER_PIECE && walk->fp; count++) {
        notes[count].closure = 0;
        note_function(walk, &notes[count]);
    }
    *piece = (struct piece){RECORD_NOTE, writer(), 0, count * sizeof(struct v8_note)};
    /* What the reader has not met yet, it must read before that moves or its process ends. */
    bpf_ringbuf_submit(piece, walk->has_news ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    walk->has_news = 0;
    walk->pieces++;
    return !walk->fp;
}
LOOP(note_functions, MAX_V8_PIECES, struct v8_walk);

/* Follows the frame pointers as far as they lead. The reader makes do without the notes of other frames.
 * Returns the number of pieces. */
SEPARATE u32 note_v8_functions(u32 pid, u64 limit) {
    struct v8_offsets *offsets = bpf_map_lookup_elem(&v8_processes, &pid);
    if (!offsets) {
        return 0;
    }
    struct user_registers *registers = bpf_task_pt_regs(bpf_get_current_task_btf());
    struct v8_walk walk = {.at = *offsets, .fp = READ(FRAME_POINTER(registers)), .pc = READ(registers->ip)};
    UNKNOWN(walk);
    REPEAT(note_functions, MIN((4 + limit / 2048) * PIECE_SPLIT, MAX_V8_PIECES), &walk);
    return walk.pieces;
}
