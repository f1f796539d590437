/* What the readers of Python's frames in C are told of an interpreter, and the records that they write. */
#pragma once

enum python_record { RECORD_PYTHON = RECORD_RUNTIME, RECORD_PYTHON_FRAMES, RECORD_PYTHON_OBJECT };

enum { MAX_CHARACTERS = 2048, SEEN_CODES = 1 << 14 };

/* An interpreter in one process. `bpf.rs` mirrors it, and `offsets.py` says what the offsets are. */
struct python {
    /* A `code_place`, spelled out for the preloaded library. */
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

/* The caller of a frame that native code called, if the interpreter keeps nothing on the stack. */
enum { UNPLACED = 1 };

/* `RawFrame` in `frames.rs`. */
struct python_frame {
    u64 code;
    u64 code_id;
    u64 instruction;
    u64 caller;
    u64 address;
    u64 globals;
};

struct python_summary {
    u64 bias;
    u32 build;
    u8 holds_gil;
    u8 is_cut;
    u8 states;
};
