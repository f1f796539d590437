/* Contends for each kind of pthread lock while other threads idle in each way. `loop` and `relay` time
 * floods of waits. */
#define _GNU_SOURCE
#include <pthread.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

enum { QUEUED = 3, WAITERS = QUEUED + 4, HOLD_MICROSECONDS = 400000 };

pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
static pthread_rwlock_t catalog = PTHREAD_RWLOCK_INITIALIZER;
static pthread_mutex_t stripes[4];
static pthread_mutex_t *on_heap;
static pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t queue_filled = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t barrier;
static sem_t tickets;
static atomic_int arrived;
static volatile unsigned long result;

static pthread_t spawn(void *(*body)(void *), void *argument) {
    pthread_t thread;
    if (pthread_create(&thread, NULL, body, argument)) {
        exit(99);
    }
    return thread;
}

static long long now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000LL + time.tv_nsec;
}

FRAME void *idle_on_condition(void *unused) {
    prctl(PR_SET_NAME, "pool");
    pthread_mutex_lock(&queue_lock);
    for (;;) {
        pthread_cond_wait(&queue_filled, &queue_lock);
    }
    return unused;
}

FRAME void *idle_on_semaphore(void *unused) {
    sem_wait(&tickets);
    return unused;
}

/* In its second round, glibc's barrier waits for the value that a contended mutex has. */
FRAME void *idle_at_barrier(void *unused) {
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return unused;
}

FRAME void *wait_for_mutex(void *lock) {
    prctl(PR_SET_NAME, "waiter");
    arrived++;
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    return NULL;
}

FRAME void *wait_to_read(void *unused) {
    arrived++;
    pthread_rwlock_rdlock(&catalog);
    pthread_rwlock_unlock(&catalog);
    return unused;
}

FRAME void *wait_to_write(void *unused) {
    arrived++;
    pthread_rwlock_wrlock(&catalog);
    pthread_rwlock_unlock(&catalog);
    return unused;
}

FRAME void hold_ledger(void) { pthread_mutex_unlock(&ledger); }
FRAME void hold_catalog(void) { pthread_rwlock_unlock(&catalog); }
FRAME void hold_others(void) {
    pthread_mutex_unlock(&stripes[2]);
    pthread_mutex_unlock(on_heap);
}

FRAME void contend(void) {
    on_heap = calloc(1, sizeof(pthread_mutex_t));
    sem_init(&tickets, 0, 0);
    pthread_barrier_init(&barrier, NULL, 2);
    spawn(idle_on_condition, NULL);
    spawn(idle_on_semaphore, NULL);
    spawn(idle_at_barrier, NULL);
    pthread_barrier_wait(&barrier);

    pthread_mutex_lock(&ledger);
    pthread_mutex_lock(&stripes[2]);
    pthread_mutex_lock(on_heap);
    pthread_rwlock_wrlock(&catalog);
    pthread_t waiters[WAITERS] = {spawn(wait_to_read, NULL), spawn(wait_to_write, NULL),
                                  spawn(wait_for_mutex, &stripes[2]), spawn(wait_for_mutex, on_heap)};
    for (int at = WAITERS - QUEUED; at < WAITERS; at++) {
        waiters[at] = spawn(wait_for_mutex, &ledger);
    }
    while (arrived < WAITERS) {
        usleep(1000);
    }
    usleep(HOLD_MICROSECONDS);
    hold_ledger();
    hold_catalog();
    hold_others();
    for (int at = 0; at < WAITERS; at++) {
        pthread_join(waiters[at], NULL);
    }
    printf("{\"on_heap\": \"%p\"}\n", (void *)on_heap);
}

FRAME void *idle_in_join(void *unused) {
    contend();
    return unused;
}

FRAME void work(int rounds) {
    while (rounds--) {
        result += rounds;
    }
}

FRAME void *hammer(void *rounds) {
    for (long left = *(long *)rounds; left > 0; left--) {
        pthread_mutex_lock(&ledger);
        work(1000);
        pthread_mutex_unlock(&ledger);
        work(300);
    }
    return NULL;
}

FRAME void pass_on_quickly(pthread_mutex_t *lock) { pthread_mutex_unlock(lock); }

FRAME void pass_on_slowly(pthread_mutex_t *lock) {
    work(20000);
    pthread_mutex_unlock(lock);
}

/* Two threads go round three mutexes hand over hand, so each waits for the other at every step. */
FRAME void *runner(void *rounds) {
    int at = 2 * arrived++;
    pthread_mutex_lock(&stripes[at]);
    pthread_barrier_wait(&barrier);
    for (long left = *(long *)rounds; left > 0; left--, at = (at + 1) % 3) {
        pthread_mutex_lock(&stripes[(at + 1) % 3]);
        (left % 5 ? pass_on_quickly : pass_on_slowly)(&stripes[at]);
    }
    pthread_mutex_unlock(&stripes[at]);
    return NULL;
}

static void time_threads(void *(*body)(void *), int count, long rounds) {
    long long began = now(CLOCK_MONOTONIC);
    pthread_t threads[4];
    for (int at = 0; at < count; at++) {
        threads[at] = spawn(body, &rounds);
    }
    for (int at = 0; at < count; at++) {
        pthread_join(threads[at], NULL);
    }
    printf("{\"wall\": %lld}\n", now(CLOCK_MONOTONIC) - began);
}

int main(int count, char **words) {
    if (count > 2 && !strcmp(words[1], "loop")) {
        time_threads(hammer, 4, strtol(words[2], NULL, 10));
    } else if (count > 2 && !strcmp(words[1], "relay")) {
        pthread_barrier_init(&barrier, NULL, 2);
        time_threads(runner, 2, strtol(words[2], NULL, 10));
    } else {
        pthread_join(spawn(idle_in_join, NULL), NULL);
    }
    return 0;
}
