/* Spends known amounts of CPU time under known stacks. The first argument names a scenario. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <ucontext.h>
#endif

#ifdef __clang__
#define FRAME __attribute__((noinline))
#else
#define FRAME __attribute__((noipa))
#endif
#ifndef PLUGIN
#define PLUGIN plugin
#endif

static volatile unsigned long result;

static inline __attribute__((always_inline)) long nanoseconds(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}

static inline __attribute__((always_inline)) void churn(long rounds) {
    unsigned long state = result | 1;
    for (long round = 0; round < rounds; round++) {
        state ^= state << 13;
        state ^= state >> 7;
    }
    result = state;
}

FRAME static void spend(int milliseconds) {
    long end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + milliseconds * 1000000L;
    while (nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end) {
        churn(50000);
    }
}

FRAME void larger(int milliseconds) { spend(milliseconds); }
FRAME void smaller(int milliseconds) { spend(milliseconds); }
FRAME void PLUGIN(void) { spend(150); }

FRAME void both(int unit) {
    larger(3 * unit);
    smaller(unit);
}

FRAME void nest(int depth, void (*bottom)(int), int amount) {
    volatile char frame[128];
    frame[0] = 1;
    if (depth > 1) {
        nest(depth - 1, bottom, amount);
    } else {
        bottom(amount);
    }
    result += frame[0];
}

FRAME void fixed_work(int millions) { churn(millions * 1000000L); }

FRAME void handler(int signal) { larger(200 + signal - SIGUSR1); }

FRAME void interrupted(int flags) {
    static char own_stack[128 << 10];
    sigaltstack(&(stack_t){.ss_sp = own_stack, .ss_size = sizeof(own_stack)}, NULL);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handler, .sa_flags = flags}, NULL);
    raise(SIGUSR1);
}

FRAME void read_clock(void) {
    for (long end = nanoseconds(CLOCK_MONOTONIC) + 300000000; nanoseconds(CLOCK_MONOTONIC) < end;) {}
}

FRAME void fiber(void) { larger(200); }

FRAME void run_fiber(void) {
#ifdef __GLIBC__
    static ucontext_t home;
    static ucontext_t away;
    getcontext(&away);
    away.uc_stack = (stack_t){.ss_sp = malloc(256 << 10), .ss_size = 256 << 10};
    away.uc_link = &home;
    makecontext(&away, fiber, 0);
    swapcontext(&home, &away);
#endif
}

static void *as_code(const char *code, size_t size) {
    char *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t at = 0; at < size; at++) {
        page[at] = code[at];
    }
    mprotect(page, 4096, PROT_READ | PROT_EXEC);
    return page;
}

FRAME void generated(void) {
    /* push rbp; mov rbp, rsp; mov edi, 200; call rsi; pop rbp; ret */
    static const char code[] = "\x55\x48\x89\xe5\xbf\xc8\x00\x00\x00\xff\xd6\x5d\xc3";
    ((void (*)(int, void (*)(int)))as_code(code, sizeof(code)))(0, larger);
}

/* Generated code that makes no frame, so that the frame pointer is still its caller's. */
FRAME void frameless(void) {
    /* dec edi; jnz back; ret */
    static const char code[] = "\xff\xcf\x75\xfc\xc3";
    ((void (*)(int))as_code(code, sizeof(code)))(500000000);
}

/* Most of its frame is never touched, so those pages cannot be copied. */
FRAME void sparse(void) {
    volatile char buffer[600 << 10];
    buffer[0] = 1;
    larger(200);
    result += buffer[0];
}

FRAME void keep_secret(void) {
    volatile char secret[] = "the password is swordfish";
    larger(100);
    result += secret[0];
}

FRAME void use_plugin(const char *path, const char *name) {
    void *library = dlopen(path, RTLD_NOW);
    ((void (*)(void))dlsym(library, name))();
    dlclose(library);
}

FRAME void *worker(void *name) {
    pthread_setname_np(pthread_self(), name);
    nest(600, larger, 150);
    return NULL;
}

FRAME void *endless(void *name) {
    pthread_setname_np(pthread_self(), name);
    for (;;) {
        both(1);
    }
}

static pthread_t start(void *(*body)(void *), char *name) {
    pthread_t thread;
    pthread_create(&thread, NULL, body, name);
    return thread;
}

FRAME void run(char *program, char *unit, int before) {
    if (fork() == 0) {
        smaller(before);
        execl(program, program, "both", unit, NULL);
        _exit(1);
    }
    wait(NULL);
}

static void say_ready(void) {
    puts("ready");
    fflush(stdout);
}

int main(int count, char **words) {
    const char *scenario = count > 1 ? words[1] : "";
    int number = count > 2 ? (int)strtol(words[2], NULL, 10) : 0;
#define ON(name) if (strcmp(scenario, name) == 0)
    ON("both") { both(number); }
    ON("deep") { nest(number, larger, 200); }
    ON("signal") { interrupted(0); }
    ON("signal-stack") { interrupted(SA_ONSTACK); }
    ON("vdso") { read_clock(); }
    ON("fiber") { run_fiber(); }
    ON("generated") { generated(); }
    ON("frameless") { frameless(); }
    ON("sparse") { sparse(); }
    ON("secret") { keep_secret(); }
    ON("plugins") {
        use_plugin("./one.so", "one");
        use_plugin("./two.so", "two");
    }
    ON("threads") {
        pthread_t first = start(worker, "first");
        pthread_join(start(worker, "second"), NULL);
        pthread_join(first, NULL);
    }
    ON("family") { run(words[2], "50", 150); }
    ON("brief") {
        for (int child = 0; child < 400; child++) {
            run(words[0], "1", 0);
            usleep(child * 7919 % 3000);
        }
    }
    ON("serve") {
        alarm(100);
        start(endless, "first");
        if (number > 1) {
            start(endless, "second");
        }
        usleep(20000);
        say_ready();
        /* The process lives on without its first thread. */
        pthread_exit(NULL);
    }
    ON("prefork") {
        /* A master that only waits, with a worker that has a worker of its own. */
        pid_t parent = getpid();
        for (int level = 0; level < 2 && fork() == 0; level++) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            start(endless, level ? "second" : "first");
            if (level) {
                usleep(20000);
                say_ready();
            }
        }
        alarm(getpid() == parent ? 100 : 0);
        pause();
    }
    ON("late-child") {
        say_ready();
        /* The capture appears once the profiler has attached. */
        while (access("run.reel", F_OK) != 0) {
            usleep(10000);
        }
        run(words[0], "50", 0);
    }
    ON("timed") {
        long began = nanoseconds(CLOCK_MONOTONIC);
        nest(30, fixed_work, number);
        printf("%ld\n", nanoseconds(CLOCK_MONOTONIC) - began);
    }
    return 0;
}
