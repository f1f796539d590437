/* Tells Python's code objects apart, and copies each into the ring the first time that it is met.
 * Many are freed, or their process ends, before the reader could fetch them. */
#pragma once

#include "shared.h"

enum python_record { RECORD_PYTHON = RECORD_RUNTIME, RECORD_PYTHON_FRAMES, RECORD_PYTHON_OBJECT };

enum { MAX_CHARACTERS = 2048, SEEN_CODES = 1 << 14 };

/* An interpreter in one process. `bpf.rs` mirrors it, and `offsets.py` says what the offsets are. */
struct python {
    /* Where its file's code begins, in the process and by the file's own addresses. */
    u64 code_start, file_code_start;
    /* These two are addresses of the file. The lock is that of the process before 3.12, and else 0. */
    u64 interpreters;
    u64 gil;
    u32 build;
    u32 minor;
    u32 interpreter_next, interpreter_threads, interpreter_gil, gil_locked, gil_holder;
    u32 thread_previous, thread_next, thread_pthread, thread_frame, thread_loop, thread_attached;
    u32 loop_frame, loop_previous;
    u32 frame_previous, frame_code, frame_instruction, frame_entry, frame_entry_from, frame_globals,
        frame_copy;
    u32 code_name, code_qualified, code_file, code_lines, code_instructions, code_copies;
    u32 object_length, text_state, text_kind_bit, text_ascii, text_wide, bytes_data;
    u32 id_fields[4];
    u32 indirect_id_fields[3][2];
};

/* The code objects that have been copied. One that loses its slot is copied again. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, SEEN_CODES);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} seen_codes SEC(".maps");

INLINE u32 user_int(u64 address) {
    u32 value;
    bpf_probe_read_user(&value, sizeof(value), address);
    return value;
}

INLINE u64 mix_id(u64 hash, u64 word) { return ((hash << 29 | hash >> 35) ^ word) * 0x9e3779b97f4a7c15; }

/* As `code_id` in `code.rs`. */
SEPARATE u64 code_id_of(const struct python *python, u64 code) {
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
        if (!place[0] || bpf_probe_read_user(&word, sizeof(word), user_word(code + place[0]) + place[1])) {
            return direct;
        }
        indirect = mix_id(indirect, word);
    }
    return direct | indirect >> 48 | 1;
}

INLINE u32 copy_object_in_class(u64 address, u64 length, const u64 room) {
    struct piece *piece = bpf_ringbuf_reserve(&ring, sizeof(struct piece) + room, 0);
    if (!piece) {
        return 0;
    }
    OPAQUE(length);
    length = MIN(length, room);
    *piece = (struct piece){RECORD_PYTHON_OBJECT, writer(), address, length};
    if (bpf_probe_read_user(piece->bytes, length, address) != 0) {
        bpf_ringbuf_discard(piece, BPF_RB_NO_WAKEUP);
        return 0;
    }
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return 1;
}

/* Returns the number of pieces. What is too long or cannot be read is left for the reader to fetch. */
SEPARATE u32 copy_object(u64 address, u64 length) {
    return length <= 512 ? copy_object_in_class(address, length, 512)
                         : copy_object_in_class(address, length, 16 << 10);
}

/* Inlined, since calls may be only eight deep. */
INLINE u32 copy_text(const struct python *python, u64 text) {
    u32 state = user_int(text + python->text_state) >> python->text_kind_bit;
    u64 length = user_word(text + python->object_length);
    u64 head = state & 16 ? python->text_ascii : python->text_wide;
    return copy_object(text, head + MIN(length, MAX_CHARACTERS) * (state & 7));
}

/* Returns the number of pieces. */
SEPARATE u32 copy_code_once(const struct python *python, u32 pid, u64 code, u64 code_id) {
    u64 key = mix_id(code_id, pid);
    u32 slot = (key >> 32) % SEEN_CODES;
    u64 *seen = bpf_map_lookup_elem(&seen_codes, &slot);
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
