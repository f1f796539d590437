// go:build cgo

/* The C side of native.go. */
#include <pthread.h>

void calledBack(int depth);

static volatile unsigned long result;

__attribute__((noinline)) void c_work(void) {
    for (long round = 0; round < 1000000; round++) {
        result += round;
    }
}

__attribute__((noinline)) void c_calling_back(int depth) {
    calledBack(depth);
    /* So that the call is no jump. */
    result++;
}

static void *c_thread(void *unused) {
    for (int round = 0; round < 20; round++) {
        c_calling_back(0);
    }
    return unused;
}

void c_on_a_thread(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, c_thread, NULL);
    pthread_join(thread, NULL);
}
