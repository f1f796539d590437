/* What `python_frames.h` needs of BPF: reading memory, and copying objects into the ring. */
#pragma once

#include "shared.h"

/* After that, since it needs its types. */
#include "python_layout.h"

/* The code objects that have been copied. One that loses its slot is copied again. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, SEEN_CODES);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64);
} seen_codes SEC(".maps");

INLINE u64 *seen_code(u32 slot) { return bpf_map_lookup_elem(&seen_codes, &slot); }

INLINE int read_word(u64 *word, u64 address) { return !bpf_probe_read_user(word, sizeof(*word), address); }

INLINE u32 user_int(u64 address) {
    u32 value;
    bpf_probe_read_user(&value, sizeof(value), address);
    return value;
}

INLINE u32 copy_object_in_class(u64 address, u64 length, const u64 room) {
    struct piece *piece = reserve(sizeof(struct piece) + room);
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
