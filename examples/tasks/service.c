/* A stuck service for docs/tasks.md. Two threads take the same two locks in opposite orders.
 * It goes into the background, prints its pid, and ends by itself after two minutes. */
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static pthread_mutex_t accounts = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t ledger = PTHREAD_MUTEX_INITIALIZER;
/* Makes the deadlock certain: no thread goes on until both hold their first lock. */
static pthread_barrier_t both_hold_one;

static void *transfer(void *unused) {
    pthread_mutex_lock(&accounts);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&ledger);
    return unused;
}

static void *audit(void *unused) {
    pthread_mutex_lock(&ledger);
    pthread_barrier_wait(&both_hold_one);
    pthread_mutex_lock(&accounts);
    return unused;
}

int main(void) {
    if (daemon(1, 1) != 0) {
        return 1;
    }
    alarm(120);
    pthread_t threads[2];
    pthread_barrier_init(&both_hold_one, NULL, 3);
    pthread_create(&threads[0], NULL, transfer, NULL);
    pthread_create(&threads[1], NULL, audit, NULL);
    pthread_barrier_wait(&both_hold_one);
    printf("%d\n", getpid());
    fclose(stdout);
    fclose(stderr);
    pthread_join(threads[0], NULL);
    return 0;
}
