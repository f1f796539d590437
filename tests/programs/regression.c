// Spends 20 ms of CPU time in `parse`, and as many as EXTRA says in `validate`.
#include <time.h>

#ifndef EXTRA
#define EXTRA 0
#endif

static volatile long steps;

static inline __attribute__((always_inline)) void spend(long milliseconds) {
    const clock_t end = clock() + (milliseconds * (CLOCKS_PER_SEC / 1000));
    while (clock() < end) {
        for (int step = 0; step < 50000; step++) {
            steps++;
        }
    }
}

__attribute__((noinline)) void parse(void) { spend(20); }

__attribute__((noinline)) void validate(void) { spend(EXTRA); }

int main(void) {
    parse();
    validate();
    return 0;
}
