/* Functions whose calls are known, in each shape that a compiler can give them. Built with tail calls. */
#include <dlfcn.h>
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline))
#define SCENE(name) if (strcmp(argv[1], name) == 0)

/* The first byte of an instruction that has a probe. */
#ifdef __aarch64__
enum { BREAKPOINT = 0xa0 };
#define NO_NOP "yield"
#else
enum { BREAKPOINT = 0xcc };
#define NO_NOP "pause"
#endif

/* A USDT probe, as <sys/sdt.h> writes it. */
#define USDT(name, semaphore, instruction)                                                                   \
    __asm__ volatile("990: " instruction "\n.pushsection .note.stapsdt,\"\",\"note\"\n"                      \
                     ".balign 4\n.4byte 8, 992f-991f, 3\n"                                                   \
                     ".asciz \"stapsdt\"\n991: .8byte 990b, 0, " #semaphore "\n.asciz \"shop\"\n"            \
                     ".asciz \"" #name "\"\n.asciz \"\"\n992: .balign 4\n.popsection")

__attribute__((section(".probes"))) volatile unsigned short sold_semaphore;

static volatile long sink;
static jmp_buf escape;

static long long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (time.tv_sec * 1000000000LL) + time.tv_nsec;
}

static inline __attribute__((always_inline)) void only_inlined(void) { sink++; }

FRAME void quick(void) { sink++; }

FRAME void from_left(long count) {
    while (count--) {
        quick();
    }
    only_inlined();
}

FRAME void from_right(long count) {
    while (count--) {
        quick();
    }
    sink--;
}

FRAME void descend(int depth) { // NOLINT(misc-no-recursion)
    if (depth) {
        descend(depth - 1);
    }
    sink++;
}

FRAME void may_jump(int number) {
    if (number % 4 == 0) {
        longjmp(escape, 1);
    }
    sink++;
}

/* Each is a tail call: into the C library, within this file, and through a pointer. */
FRAME void nap(void) { usleep(2000); }

FRAME void delegate(void) {
    sink++;
    nap();
}

static void (*volatile handler)(void) = quick;

FRAME void dispatch(void) { handler(); }

FRAME void ends_in_quick(void) {
    sink--;
    quick();
}

FRAME __attribute__((cold)) void complain(void) { sink--; }

FRAME long choose(long number) {
    switch (number % 6) {
    case 0:
        return sink + 3;
    case 1:
        return sink * 7;
    case 2:
        complain();
        return sink / 3;
    case 3:
        return sink ^ number;
    case 4:
        return sink - number;
    default:
        return 9;
    }
}

FRAME void stall(void) {
    usleep(300000);
    sink++;
}

FRAME void idle(void) {
    usleep(20000);
    sink--;
}

FRAME void request(int number) {
    if (number == 7) {
        stall();
    }
    sink++;
}

FRAME void sell(void) {
    if (sold_semaphore) {
        USDT(sold, sold_semaphore, "nop");
        USDT(stale, 0, NO_NOP);
    }
    sink += getppid();
}

static void shapes(void) {
    from_left(30);
    from_right(10);
    descend(9);
    for (volatile int number = 0; number < 20; number++) {
        if (!setjmp(escape)) {
            may_jump(number);
        }
    }
    for (int number = 0; number < 12; number++) {
        sink = choose(number + (sink & 0));
        delegate();
        dispatch();
    }
    nap();
    printf("%ld\n", sink);
}

/* Calls `function` until the file `stop` exists. */
static void repeat(void (*function)(void)) {
    puts("ready");
    (void)fflush(stdout);
    while (access("stop", F_OK) != 0) {
        function();
        usleep(1000);
    }
}

FRAME void probed_last(void) { sink += 2; }

/* The kernel writes a probe into the code. Once the one on `last` is there, those on `function` work. */
static void call_once_probed(void (*function)(void), const volatile unsigned char *last) {
    while (*last != BREAKPOINT) {
        usleep(1000);
    }
    for (int number = 0; number < 5; number++) {
        function();
    }
}

int main(int argc, char **argv) {
    long count = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    SCENE("shapes") { shapes(); }
    SCENE("flood") {
        long long began = now();
        from_left(count);
        from_right(count / 10);
        printf("%lld\n", now() - began);
    }
    SCENE("recurse") {
        long long began = now();
        for (long number = 0; number < count / 10; number++) {
            descend(9);
        }
        printf("%lld\n", now() - began);
    }
    SCENE("requests") {
        for (int number = 0; number < 10; number++) {
            request(number);
            idle();
        }
    }
    SCENE("sell") {
        while (count--) {
            sell();
        }
    }
    SCENE("serve") { repeat(sell); }
    SCENE("plugin") {
        void *plugin = dlopen(argv[2], RTLD_NOW);
        call_once_probed((void (*)(void))dlsym(plugin, "quick"), dlsym(plugin, "probed_last"));
    }
    SCENE("await_probe") { call_once_probed(quick, (unsigned char *)probed_last); }
    return 0;
}
