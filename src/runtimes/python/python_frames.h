/* Steps through Python's frames, as `frames.rs` does from outside. Each code object is copied the first time
 * that it is met, since many are freed, or their process ends, before the reader could fetch them.
 *
 * BPF and the preloaded library both use it. They first define `user_word`, `user_int`, `read_word`,
 * `seen_code` and `copy_object`. */
#pragma once

#include "python_layout.h"

INLINE u64 mix_id(u64 hash, u64 word) { return ((hash << 29 | hash >> 35) ^ word) * 0x9e3779b97f4a7c15; }

/* As `code_id` in `code.rs`. */
SEPARATE_OR_INLINE u64 code_id_of(const struct python *python, u64 code) {
    if (!python) {
        return 0;
    }
    u64 direct = code;
    for (int index = 0; index < 4; index++) {
        direct = mix_id(direct, user_word(code + python->id_fields[index]));
    }
    direct &= ~0xffffULL;
    u64 indirect = 0;
    for (int index = 0; index < 3; index++) {
        const u32 *place = python->indirect_id_fields[index];
        u64 word;
        if (!place[0] || !read_word(&word, user_word(code + place[0]) + place[1])) {
            return direct;
        }
        indirect = mix_id(indirect, word);
    }
    return direct | indirect >> 48 | 1;
}

/* Inlined, since calls may be only eight deep. */
INLINE u32 copy_text(const struct python *python, u64 text) {
    u32 state = user_int(text + python->text_state) >> python->text_kind_bit;
    u64 length = user_word(text + python->object_length);
    u64 head = state & 16 ? python->text_ascii : python->text_wide;
    return copy_object(text, head + MIN(length, MAX_CHARACTERS) * (state & 7));
}

/* Returns the number of pieces. */
SEPARATE_OR_INLINE u32 copy_code_once(const struct python *python, u32 pid, u64 code, u64 code_id) {
    u64 key = mix_id(code_id, pid);
    u64 *seen = seen_code((key >> 32) % SEEN_CODES);
    if (!python || !seen || *seen == key || !copy_object(code, python->code_lines + 8)) {
        return 0;
    }
    *seen = key;
    u64 table = user_word(code + python->code_lines);
    /* Up to the end of the word that holds its final zero. */
    u32 pieces =
        1 + copy_object(table, python->bytes_data + (user_word(table + python->object_length) | 7) + 1);
    pieces += copy_text(python, user_word(code + python->code_name));
    pieces += copy_text(python, user_word(code + python->code_qualified));
    return pieces + copy_text(python, user_word(code + python->code_file));
}

INLINE u64 top_frame(const struct python *python, u64 state) {
    return user_word(python->thread_frame ? state + python->thread_frame
                                          : user_word(state + python->thread_loop) + python->loop_frame);
}

SEPARATE_OR_INLINE int holds_gil(const struct python *python, u64 bias, u64 interpreter, u64 state) {
    if (!python) {
        return 0;
    }
    if (python->thread_attached) {
        return user_int(state + python->thread_attached) == 1;
    }
    u64 gil = python->gil ? python->gil + bias : user_word(interpreter + python->interpreter_gil);
    return user_int(gil + python->gil_locked) == 1 && user_word(gil + python->gil_holder) == state;
}

struct frame_walk {
    /* The next frame, and in 3.10 and 3.11 the state of its loop. */
    u64 frame;
    u64 run;
    /* Those of the frame before, which recursion repeats. */
    u64 code;
    u64 code_id;
    u32 pid;
    u32 pieces;
};

INLINE u64 instruction_of(const struct python *python, u64 frame, u64 code) {
    if (python->minor < 11) {
        return (u64)(int)user_int(frame + python->frame_instruction) << (python->minor == 10);
    }
    u64 start = code + python->code_instructions;
    if (python->code_copies) {
        start = user_word(user_word(code + python->code_copies) + 8 +
                          8ULL * user_int(frame + python->frame_copy));
    }
    return user_word(frame + python->frame_instruction) - start;
}

/* Fills `frame` in and steps to its caller, or returns 0. */
SEPARATE_OR_INLINE int take_frame(const struct python *python, struct frame_walk *walk,
                                  struct python_frame *frame) {
    if (!python || !walk || !frame || !walk->frame) {
        return 0;
    }
    u64 address = walk->frame;
    int is_entry =
        python->minor < 11 || (u8)user_int(address + python->frame_entry) >= python->frame_entry_from;
    *frame = (struct python_frame){.address = address};
    if (is_entry && python->minor >= 12) {
        frame->caller = address;
    } else {
        u64 code = user_word(address + python->frame_code) & ~3ULL;
        if (!code) {
            return 0;
        }
        if (code != walk->code) {
            walk->code = code;
            walk->code_id = code_id_of(python, code);
            walk->pieces += copy_code_once(python, walk->pid, code, walk->code_id);
        }
        frame->code = code;
        frame->code_id = walk->code_id;
        frame->instruction = instruction_of(python, address, code);
        frame->globals = python->minor < 11 ? user_word(address + python->frame_globals) : 0;
        if (is_entry) {
            frame->caller = walk->run ? walk->run : UNPLACED;
            walk->run = walk->run ? user_word(walk->run + python->loop_previous) : 0;
        }
    }
    walk->frame = user_word(address + python->frame_previous);
    return 1;
}
