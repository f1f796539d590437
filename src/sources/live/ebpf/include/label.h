/* Writes a label that the program has given to its own work. `label.rs` reads it. */
#pragma once

#include "shared.h"

/* Longer keys and values are cut. */
enum { MAX_LABEL_BYTES = 1024 };

/* The addresses and lengths of two texts in the target. */
struct label {
    u64 key;
    u64 key_length;
    u64 value;
    u64 value_length;
};

/* Copies at most `room` bytes of each text, and returns the number of pieces. The texts follow the `label`,
 * unless one is in a page that the program has not touched, as a constant may be. */
INLINE u32 copy_label(const struct label *label, const u64 room) {
    struct piece *piece = reserve(sizeof(struct piece) + sizeof(*label) + 2 * room);
    if (!piece) {
        return 0;
    }
    u64 key_length = label->key_length;
    u64 value_length = label->value_length;
    OPAQUE(key_length);
    OPAQUE(value_length);
    key_length = MIN(key_length, room);
    value_length = MIN(value_length, room);
    *piece = (struct piece){RECORD_LABEL, writer(), 0, sizeof(*label)};
    *(struct label *)piece->bytes = (struct label){label->key, key_length, label->value, value_length};
    u8 *text = piece->bytes + sizeof(*label);
    if (!bpf_probe_read_user(text, key_length, label->key) &&
        !bpf_probe_read_user(text + key_length, value_length, label->value)) {
        piece->length += key_length + value_length;
    }
    bpf_ringbuf_submit(piece, BPF_RB_NO_WAKEUP);
    return 1;
}
