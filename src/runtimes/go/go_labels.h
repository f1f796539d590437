/* Copies a goroutine's pprof labels, whose layouts `labels.rs` reads from outside. By the time that a sample
 * is read, the collector may have given their memory to the labels of another request. */
#pragma once

#include "label.h"

/* A string is an address and a length. */
enum { GO_STRING_BYTES = 16 };

/* Takes the addresses of two strings, and returns the number of pieces. */
SEPARATE u32 copy_go_label(u64 key, u64 value) {
    enum { SHORT_TEXT_BYTES = 64 };
    struct label label = {user_word(key), user_word(key + 8), user_word(value), user_word(value + 8)};
    return label.key_length <= SHORT_TEXT_BYTES && label.value_length <= SHORT_TEXT_BYTES
               ? copy_label(&label, SHORT_TEXT_BYTES)
               : copy_label(&label, MAX_LABEL_BYTES);
}

SEPARATE u32 copy_go_label_slice(u64 slice) {
    enum { MAX_PAIRS = 32 };
    u64 pair = user_word(slice);
    u64 count = user_word(slice + 8);
    u32 pieces = 0;
#pragma nounroll
    for (u64 index = 0; index < MAX_PAIRS && index < count; index++, pair += 2ULL * GO_STRING_BYTES) {
        pieces += copy_go_label(pair, pair + GO_STRING_BYTES);
    }
    return pieces;
}

/* A bucket has eight `tophash` bytes, eight keys, eight values and an overflow pointer. */
enum { GO_SLOTS = 8, GO_VALUES = GO_SLOTS * GO_STRING_BYTES, GO_BUCKET_BYTES = 8 + 2 * GO_VALUES + 8 };

/* Copies the pairs in a bucket and in its overflow buckets. */
SEPARATE u32 copy_go_label_bucket(u64 bucket) {
    enum { MAX_CHAIN = 3, MIN_HASH = 5 };
    u32 pieces = 0;
#pragma nounroll
    for (u64 link = 0; link < MAX_CHAIN && bucket; link++) {
        u64 hashes = user_word(bucket);
#pragma nounroll
        for (u64 slot = 0; slot < GO_SLOTS; slot++, hashes >>= 8) {
            u64 key = bucket + 8 + slot * GO_STRING_BYTES;
            pieces += (u8)hashes >= MIN_HASH ? copy_go_label(key, key + GO_VALUES) : 0;
        }
        bucket = user_word(bucket + GO_BUCKET_BYTES - 8);
    }
    return pieces;
}

/* An `hmap` has 2^B buckets, and while it grows, older ones whose pairs have not all moved. */
SEPARATE u32 copy_go_label_map(u64 map) {
    enum { MAX_BUCKETS = 8, SAME_SIZE_GROWTH = 8 };
    u64 flags_and_size = user_word(map + 8);
    u64 count = 1ULL << (flags_and_size >> 8 & 63);
    u64 old = user_word(map + 24);
    u64 old_count = !old ? 0 : flags_and_size & SAME_SIZE_GROWTH ? count : count / 2;
    u64 first = user_word(map + 16);
    u32 pieces = 0;
#pragma nounroll
    for (u64 index = 0; index < MAX_BUCKETS && index < count && first; index++) {
        pieces += copy_go_label_bucket(first + index * GO_BUCKET_BYTES);
        pieces += copy_go_label_bucket(index < old_count ? old + index * GO_BUCKET_BYTES : 0);
    }
    return pieces;
}
