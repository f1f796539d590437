/* Contends for one CPU, sleeps and touches memory, and then prints what the kernel counted of it all. */
#define _GNU_SOURCE
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

enum { THREADS = 3, PAGES = 20000, PAGE = 4096 };

static _Atomic long queued;

/* The second figure of schedstat is the time in the run queue. */
static void add_queued(void) {
    char line[128] = "";
    FILE *file = fopen("/proc/thread-self/schedstat", "r");
    if (file) {
        char *rest = fgets(line, sizeof(line), file);
        (void)strtol(line, &rest, 10);
        queued += strtol(rest, NULL, 10);
        fclose(file);
    }
}

static long used(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static void *contend(void *unused) {
    for (long round = 1; round <= 50; round++) {
        while (used(CLOCK_THREAD_CPUTIME_ID) < round * 5000000) {}
        usleep(200);
    }
    add_queued();
    return unused;
}

__attribute__((noinline)) void touch_pages(void) {
    volatile char *memory =
        mmap(NULL, (size_t)PAGES * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (long page = 0; page < PAGES; page++) {
        memory[page * PAGE] = 1;
    }
    munmap((void *)memory, (size_t)PAGES * PAGE);
}

int main(void) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof(one), &one);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    prctl(PR_SET_NAME, "a \"b\\\n");

    touch_pages();
    pthread_t threads[THREADS];
    for (int index = 0; index < THREADS; index++) {
        pthread_create(&threads[index], NULL, contend, NULL);
    }
    for (int index = 0; index < THREADS; index++) {
        pthread_join(threads[index], NULL);
    }
    add_queued();
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"pid\": %d, \"on_cpu\": %ld, \"queued\": %ld, \"sleeps\": %ld, \"preempted\": %ld, \"faults\": "
           "%ld}\n",
           getpid(), used(CLOCK_PROCESS_CPUTIME_ID), queued, usage.ru_nvcsw, usage.ru_nivcsw,
           usage.ru_minflt);
    return 0;
}
