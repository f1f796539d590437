/* Allocates known numbers of bytes, in the scenario that its first argument names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <time.h>
#include <ucontext.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))
#define CHECK(holds) ((holds) ? (void)0 : (perror(#holds), _exit(99)))

/* Leaks are what this program is for. */
// NOLINTBEGIN(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI)
static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 2;
static char **arguments;

static long number(int index) { return strtol(arguments[index], NULL, 10); }

static void in_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, body, argument) == 0 && pthread_join(thread, NULL) == 0);
}

static void reap(void) {
    int status;
    CHECK(wait(&status) > 0 && status == 0);
}

/* Says that it is ready, and waits until the file `name` exists. */
static void await(const char *name) {
    CHECK(write(1, "ready\n", 6) == 6);
    while (access(name, F_OK) != 0) {
        usleep(1000);
    }
}

FRAME static void by_malloc(long count, size_t size) {
    while (count--) {
        kept = malloc(size);
    }
}

FRAME static void churn(long count) {
    while (count--) {
        kept = malloc(200);
        free(kept);
    }
}

FRAME static void by_calloc(void) { kept = calloc(30, 100); }
FRAME static void by_realloc(void) { kept = realloc(realloc(kept = NULL, 10), 400000); }
FRAME static void by_reallocarray(void) { kept = reallocarray(kept = NULL, 50, 100); }
FRAME static void by_posix_memalign(void) { CHECK(posix_memalign((void **)&kept, 256, 6000) == 0); }
FRAME static void by_aligned_alloc(void) { kept = aligned_alloc(64, 7040); }
FRAME static void by_memalign(void) { kept = memalign(128, 8000); }
FRAME static void by_valloc(void) { kept = valloc(9000); }
FRAME static void by_strdup(void) { kept = strdup("eleven byte"); }
FRAME static void *handed_over(void *unused) { return kept = malloc(123456), unused; }
FRAME static void *not_grown(void) { return kept = malloc(777); }

FRAME static void failing(void *block) {
    errno = 0;
    CHECK(!(kept = malloc(too_much)) && errno == ENOMEM);
    CHECK(!(kept = calloc(too_much, 4)) && !(kept = realloc(block, too_much)));
    CHECK(posix_memalign((void **)&kept, 3, 100) == EINVAL);
    errno = EDOM;
    free(kept = malloc(0));
    CHECK(errno == EDOM);
}

FRAME static void family(void) {
    by_malloc(10, 100);
    by_calloc();
    by_realloc();
    by_reallocarray();
    by_posix_memalign();
    by_aligned_alloc();
    by_memalign();
    by_valloc();
    by_strdup();
    failing(not_grown());
    churn(500);
    in_thread(handed_over, NULL);
    free(kept);
}

FRAME static void *at_the_peak(void) { return kept = malloc(5000000); }

FRAME static void peak(void) {
    by_calloc();
    free(at_the_peak());
    by_malloc(1, 1000000);
}

FRAME static void emptied(void) { free(at_the_peak()); }

FRAME static void *inherited(void) { return kept = malloc(1111); }
FRAME static void in_child(void) { kept = malloc(2222); }
FRAME static void before_exec(void) { kept = malloc(3333); }

FRAME static void forks(void) {
    void *block = inherited();
    if (fork() == 0) {
        free(block);
        in_child();
        _exit(0);
    }
    reap();
    if (fork() == 0) {
        before_exec();
        execl(arguments[0], arguments[0], "leak", "1", "4444", NULL);
    }
    reap();
}

/* Each allocates far less than the mean distance between samples. */
FRAME static void workers(void) {
    for (int worker = 0; worker < 400; worker++) {
        if (fork() == 0) {
            by_malloc(100, 100);
            _exit(0);
        }
        reap();
    }
}

/* Each frees what others allocated, at addresses that are used again at once. */
FRAME static void *swapping(void *slots) {
    for (long round = 0, rounds = number(2); round < rounds; round++) {
        void *block = realloc(malloc(16), 32 + round % 64);
        free(__atomic_exchange_n((void **)slots + round % 8, block, __ATOMIC_ACQ_REL));
    }
    return NULL;
}

FRAME static void threads(void) {
    static void *slots[8];
    pthread_t all[8];
    for (int at = 0; at < 8; at++) {
        CHECK(pthread_create(&all[at], NULL, swapping, (void *)slots) == 0);
    }
    for (int at = 0; at < 8; at++) {
        pthread_join(all[at], NULL);
    }
    for (int at = 0; at < 8; at++) {
        free(slots[at]);
    }
}

static volatile sig_atomic_t signals;

/* With one thread, glibc serves a size that the interrupted code does not use from a cache of its own. */
// NOLINTNEXTLINE(bugprone-signal-handler)
FRAME static void on_signal(int signal) { free(kept = malloc(500 + (signals++, signal))); }

FRAME static void interrupted(void) {
    static char other_stack[1 << 16];
    stack_t stack = {.ss_sp = other_stack, .ss_size = sizeof(other_stack)};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_ONSTACK | SA_RESTART};
    churn(1);
    on_signal(SIGALRM);
    CHECK(sigaltstack(&stack, NULL) == 0 && sigaction(SIGALRM, &action, NULL) == 0);
    ualarm(100, 100);
    for (int round = 0; round < 100000 && signals < 200; round++) {
        void *volatile block = malloc(200);
        free(block);
    }
    ualarm(0, 0);
    printf("%d\n", signals);
}

FRAME static void in_fiber(void) { kept = malloc(5555); }

/* Its stack ends where nothing is mapped. */
FRAME static void fiber(void) {
    const size_t bytes = 16 << 10;
    static ucontext_t home, away;
    char *stack = mmap(NULL, 2 * bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(stack != MAP_FAILED && mprotect(stack + bytes, bytes, PROT_NONE) == 0);
#ifdef __GLIBC__
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = stack, .ss_size = bytes};
    away.uc_link = &home;
    makecontext(&away, in_fiber, 0);
    swapcontext(&home, &away);
#endif
}

FRAME static void *deep(void *depth) {
    volatile char frame[1000];
    frame[0] = 0;
    kept = depth ? deep((char *)depth - 1) : malloc(6666);
    return frame[0] ? NULL : kept;
}

FRAME static void stacks(void) {
    fiber();
    in_thread(deep, (void *)300);
}

FRAME static void leak(void) { by_malloc(number(2), number(3)); }

FRAME static void sampled(void) {
    by_malloc(2000000, 50);
    churn(1000000);
    for (int count = 0; count < 3000; count++) {
        kept = calloc(1, 100000);
    }
}

FRAME static void served(void) {
    void *earlier = inherited();
    await("go");
    free(earlier);
    family();
}

/* Allocates more than the buffer holds, while the profiler does not read. */
FRAME static void flood(void) {
    await("go");
    for (int count = 0; count < 200000; count++) {
        free(kept = malloc(1 << 20));
    }
    CHECK(system("true") == 0);
    CHECK(write(1, "done\n", 5) == 5);
}

FRAME static void timed(void) {
    struct timespec began, ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    churn(number(2));
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%ld\n", (ended.tv_sec - began.tv_sec) * 1000000000 + ended.tv_nsec - began.tv_nsec);
}

FRAME static void *first(void) { return kept = malloc(11); }
FRAME static void *second(void) { return kept = malloc(22); }
FRAME static void *third(void) { return kept = malloc(33); }
FRAME static void *regrown(void) { return kept = malloc(44); }

/* Only `second` and `regrown` are followed by their own frees. */
FRAME static void temporaries(void) {
    void *outer = first();
    free(second());
    void *last = third();
    free(outer);
    free(last);
    kept = realloc(regrown(), 5000);
    for (long count = number(2); count > 0; count--) {
        outer = first();
        free(second());
        free(outer);
    }
}

/* Holds memory that no allocator gave it. */
FRAME static void mapped(void) {
    CHECK(mmap(NULL, 64 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0) != MAP_FAILED);
    sleep(2);
}

/* What the library leaves for a program to see. */
FRAME static void traces(void) {
    CHECK(!dlerror() && !dlsym(RTLD_DEFAULT, "mallocx") && !dlsym(RTLD_DEFAULT, "_Znwm"));
    printf("%d\n", dup(0));
}
// NOLINTEND(clang-analyzer-unix.Malloc,clang-analyzer-optin.portability.UnixAPI)

#define SCENARIO(name) {#name, name}

int main(int count, char **words) {
    static const struct {
        const char *name;
        void (*run)(void);
    } scenarios[] = {SCENARIO(family),  SCENARIO(peak),        SCENARIO(forks),  SCENARIO(workers),
                     SCENARIO(threads), SCENARIO(interrupted), SCENARIO(stacks), SCENARIO(leak),
                     SCENARIO(sampled), SCENARIO(served),      SCENARIO(flood),  SCENARIO(timed),
                     SCENARIO(traces),  SCENARIO(temporaries), SCENARIO(mapped), SCENARIO(emptied)};
    arguments = words;
    for (size_t at = 0; count > 1 && at < sizeof(scenarios) / sizeof(scenarios[0]); at++) {
        if (strcmp(words[1], scenarios[at].name) == 0) {
            scenarios[at].run();
            return 0;
        }
    }
    return 2;
}
