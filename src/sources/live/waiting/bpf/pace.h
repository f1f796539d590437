/* Keeps a flood of waits from becoming a flood of samples.
 *
 * While there are few, each wait is a sample. Past that, a threshold rises until the rate of samples
 * is bearable. A wait that reaches it is still a sample of its own. Shorter ones add up, and the one
 * that completes a threshold's worth stands for that much, so each is chosen in proportion to its
 * length, and every stack's time is right on average. */
#pragma once

#include "shared.h"

enum {
    /* The unit of `level`. */
    ONE_SAMPLE = 1 << 10,
    /* So many samples can come at once before there is a threshold. */
    BURST = 1000 * ONE_SAMPLE,
    FIRST_THRESHOLD = 8000,
    SAMPLES_PER_DOUBLING = 256,
    MAX_DOUBLINGS = 20,
    /* Waits of so many nanoseconds are always exact, unless the ring is filling. */
    LONG_WAIT = 50000000,
    /* The unit of `phase`. */
    CERTAINTY = 1 << 20,
    /* The unit of what `draw` returns. */
    ONE_WAIT = 1 << 8,
    /* About the least that a thread takes from its wake-up to a CPU, in nanoseconds. */
    WAKE_UP_DELAY = 4000,
};

struct pace {
    /* The samples that time has not paid for yet. */
    u64 level;
    u64 updated;
    /* The sixteenths of the ring that were in use then. Each halves the bearable rate, and makes a
     * sample dearer, so that a burst of large stacks is over before any has to be cut. */
    u64 fill;
    /* The sum of the chances of the short waits since one was chosen. */
    u64 phase;
};

INLINE void spend(struct pace *pace, u64 samples) {
    const u64 most = BURST + (u64)MAX_DOUBLINGS * SAMPLES_PER_DOUBLING * ONE_SAMPLE;
    pace->level = MIN(pace->level + samples * (1 + pace->fill) * ONE_SAMPLE, most);
}

/* In nanoseconds. A sample every `interval` of them is bearable. */
INLINE u64 threshold(struct pace *pace, u64 now, u64 interval) {
    u64 elapsed = now - pace->updated;
    if (elapsed >= interval) {
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): the size is set at load time.
        pace->fill = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA) * 16 / config.ring_bytes;
        u64 paid = MIN(elapsed, 1ULL << 40) * ONE_SAMPLE / (interval << pace->fill);
        pace->level -= MIN(pace->level, paid);
        pace->updated = now;
    }
    if (pace->level < BURST) {
        return 0;
    }
    u64 excess = (pace->level - BURST) / ONE_SAMPLE;
    u64 doubled = (u64)FIRST_THRESHOLD << (excess / SAMPLES_PER_DOUBLING);
    return doubled + doubled * (excess % SAMPLES_PER_DOUBLING) / SAMPLES_PER_DOUBLING;
}

/* The nanoseconds that a wait of `length` is to stand for, or 0 if it is not to be a sample. */
INLINE u64 weigh(struct pace *pace, u64 now, u64 interval, u64 length) {
    u64 least = threshold(pace, now, interval);
    u64 always = (u64)LONG_WAIT << pace->fill;
    if (length >= always) {
        return length;
    }
    least = MIN(least, always);
    if (length < least) {
        pace->phase += length * CERTAINTY / least;
        if (pace->phase < CERTAINTY) {
            return 0;
        }
        pace->phase -= CERTAINTY;
        length = least;
    }
    spend(pace, 1);
    return length;
}

/* Chooses a wait at its wake-up, when it has lasted `length`. Returns how many it is to stand for, or 0. */
INLINE u64 draw(struct pace *pace, u64 now, u64 interval, u64 length) {
    length += WAKE_UP_DELAY;
    return weigh(pace, now, interval, length) * ONE_WAIT / length;
}

/* As `weigh`, for a wait that `draw` gave `scale`. If it has reached the threshold since, it is exact. */
INLINE u64 weigh_drawn(struct pace *pace, u64 now, u64 interval, u64 length, u64 scale) {
    u64 least = threshold(pace, now, interval);
    if (length < MIN(least, (u64)LONG_WAIT << pace->fill)) {
        return length * scale / ONE_WAIT;
    }
    spend(pace, !scale);
    return length;
}
