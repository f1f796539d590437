/* The distance between samples of the heap, for its probes and its recorder. BPF has only whole numbers. */
#pragma once

/* Exponentially distributed with this mean, which is below 2^35, if `random` is uniform. So every
 * byte is as likely to be sampled as any other. A mean of 1 gives 0, and all is sampled. */
static inline __attribute__((always_inline)) unsigned long long distance(unsigned random,
                                                                         unsigned long long mean) {
    enum { FRACTION_BITS = 24 };
    const unsigned long long LN_2 = 2977044472; /* times 2^32 */

    /* log2(random): the whole part by shifting, and then a bit for each squaring. There is no branch,
     * since the kernel's verifier would follow each. */
    unsigned long long mantissa = random | 1;
    unsigned long long logarithm = 31;
    for (unsigned step = 5; step-- > 0;) {
        unsigned long long shift = ((mantissa >> (32 - (1 << step))) - 1) >> 63 << step;
        mantissa <<= shift;
        logarithm -= shift;
    }
    for (unsigned bit = 0; bit < FRACTION_BITS; bit++) {
        mantissa = mantissa * mantissa >> 31;
        logarithm = logarithm << 1 | mantissa >> 32;
        mantissa >>= mantissa >> 32;
    }
    unsigned long long means = ((32ULL << FRACTION_BITS) - logarithm) * LN_2 >> 32;
    return mean > 1 ? means * mean >> FRACTION_BITS : 0;
}
