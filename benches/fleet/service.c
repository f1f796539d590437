/* A made-up service: `service WORK_MS PAUSE_MS ROUNDS` works and sleeps in turn. The other files here are the
 * same program in other languages. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { ITEMS = 100, ITEM_BYTES = 16, DEPTH = 20 };

static long milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int compare(const void *a, const void *b) { return (int)(strtol(a, 0, 10) - strtol(b, 0, 10)); }

static __attribute__((noinline)) int handle(int depth) {
    if (depth > 0) {
        return handle(depth - 1) + 1;
    }
    static char items[ITEMS][ITEM_BYTES];
    for (int index = 0; index < ITEMS; index++) {
        snprintf(items[index], ITEM_BYTES, "%d", index * 7919 % 1000);
    }
    qsort(items, ITEMS, ITEM_BYTES, compare);
    return 0;
}

int main(int count, char **arguments) {
    if (count != 4) {
        return 2;
    }
    long work = strtol(arguments[1], 0, 10);
    long pause = strtol(arguments[2], 0, 10);
    for (long rounds = strtol(arguments[3], 0, 10); rounds > 0; rounds--) {
        for (long end = milliseconds() + work; milliseconds() < end;) {
            handle(DEPTH);
        }
        usleep(pause * 1000);
    }
    return 0;
}
