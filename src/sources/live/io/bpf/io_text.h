/* Room for texts, and hashing and searching in them. */
#pragma once

#include "io_shared.h"

enum {
    /* Every index into a scratch is masked with this, which tells the verifier that it is within. */
    TEXT_MASK = 4 * PATH_MAX - 1,
    /* A path grows backward from here, and leaves room for its record's header. */
    PATH_END = PATH_MAX + 64,
    /* The longest path with its remarks, or two names, and a header. */
    MAX_RECORD = 2 * PATH_MAX + 256,
};

struct scratch {
    char bytes[TEXT_MASK + 1 + MAX_RECORD];
};

/* A program does not run twice at once on a CPU, but another may preempt it. */
enum scratch_name { PATH_AT_ENTRY, PATH_AT_EXIT, CALL_AT_EXIT, LAST_CALL, SCRATCHES };

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, SCRATCHES);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct scratch);
} scratches SEC(".maps");

INLINE struct scratch *scratch_of(u32 name) { return bpf_map_lookup_elem(&scratches, &name); }

INLINE char *text_at(struct scratch *scratch, u64 index) {
    OPAQUE(index);
    return scratch->bytes + (index & TEXT_MASK);
}

/* Its numbers are kept in a map, where the verifier does not follow them from round to round. */
struct reading {
    u64 at;
    u64 end;
    u64 state;
};

struct reader {
    struct scratch *scratch;
    struct reading *reading;
};

/* A search is in this state once it has succeeded. Else its bits are the places reached in the needle. */
#define FOUND (~0ULL)

INLINE u64 advance(const volatile struct needle *needle, u64 state, u8 byte) {
    state = (state << 1 | 1) & needle->masks[byte];
    return state & needle->last ? FOUND : state;
}

INLINE struct reading *reading_in(struct scratch *scratch, u64 at, u64 length, u64 state) {
    struct reading *reading = (struct reading *)(scratch + 1) - 1;
    *reading = (struct reading){at, at + length, state};
    return reading;
}

static long hash_word(u64 index, struct reader *reader) {
    struct reading *reading = reader->reading;
    u64 left = reading->end - reading->at - 8 * index;
    u64 word = *(u64 *)text_at(reader->scratch, reading->at + 8 * index);
    reading->state = mix(reading->state, left < 8 ? word << (64 - 8 * left) : word);
    return 0;
}

SEPARATE u64 hash_text(u32 name, u64 at, u64 length) {
    struct reader reader = {.scratch = scratch_of(name)};
    if (!reader.scratch) {
        return 0;
    }
    reader.reading = reading_in(reader.scratch, at, length, mix(0, length + 1));
    bpf_loop((length + 7) / 8, hash_word, &reader, 0);
    return reader.reading->state;
}

/* User space tidies `.`, `..` and `//` away, which joins other bytes, so such a name is left to it. */
static long search_byte(u64 index, struct reader *reader) {
    struct reading *reading = reader->reading;
    char *text = text_at(reader->scratch, reading->at + index);
    int begins_part = index == 0 || *text_at(reader->scratch, reading->at + index - 1) == '/';
    int is_dots = text[0] == '.' && (text[1] == '.' || text[1] == '/' || text[1] == 0);
    int is_untidy = begins_part && (is_dots || (index > 0 && text[0] == '/'));
    reading->state = is_untidy ? FOUND : advance(&io.path, reading->state, text[0]);
    return reading->state == FOUND;
}

/* Goes on with the search for the wanted part of a path. */
SEPARATE u64 search_text(u32 name, u64 at, u64 length, u64 state) {
    struct reader reader = {.scratch = scratch_of(name)};
    if (!io.path.last || state == FOUND || !reader.scratch) {
        return FOUND;
    }
    reader.reading = reading_in(reader.scratch, at, length, state);
    bpf_loop(length, search_byte, &reader, 0);
    return reader.reading->state;
}

SEPARATE int is_wanted_comm(u64 first, u64 second) {
    u64 state = io.comm.last ? 0 : FOUND;
    for (int index = 0; index < 16 && state != FOUND && (u8)first; index++) {
        state = advance(&io.comm, state, first);
        first = first >> 8 | second << 56;
        second >>= 8;
    }
    return state == FOUND;
}
