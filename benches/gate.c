/* Spends a given CPU time in functions that take random turns, so that samples of it are noisy.
 * The arguments are the milliseconds of `large`, of `small` and of the 16 others together. */
#include <stdlib.h>
#include <time.h>

static volatile unsigned long sink;

static long nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (now.tv_sec * 1000000000L) + now.tv_nsec;
}

/* A chain of multiplications takes the same time wherever its code lies, as a loop over memory does not. */
#define WORKER(name)                                                                                         \
    __attribute__((noipa)) static void name(void) {                                                          \
        unsigned long value = sink;                                                                          \
        for (int round = 0; round < 3000; round++) {                                                         \
            value = (value * value) + 1;                                                                     \
        }                                                                                                    \
        sink = value;                                                                                        \
    }
#define FOUR(name) WORKER(name##1) WORKER(name##2) WORKER(name##3) WORKER(name##4)
#define NAMES(name) name##1, name##2, name##3, name##4

WORKER(large)
WORKER(small)
FOUR(a)
FOUR(b)
FOUR(c)
FOUR(d)

int main(int count, char **words) {
    static void (*const others[])(void) = {NAMES(a), NAMES(b), NAMES(c), NAMES(d)};
    if (count != 4) {
        return 2;
    }
    long first = strtol(words[1], NULL, 10);
    long second = first + strtol(words[2], NULL, 10);
    long whole = second + strtol(words[3], NULL, 10);
    srandom(time(NULL) ^ nanoseconds());
    while (nanoseconds() < whole * 1000000) {
        for (int turn = 0; turn < 16; turn++) {
            long lot = random() % whole;
            if (lot < second) {
                (lot < first ? large : small)();
            } else {
                others[random() % 16]();
            }
        }
    }
    return 0;
}
