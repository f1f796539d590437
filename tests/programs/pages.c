/* Takes and gives back resident memory in known amounts. Each argument is a scenario, and they run in turn.
 */
#define _GNU_SOURCE
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define FRAME __attribute__((noinline, noclone))
#define MIB (1L << 20)

static char *volatile held;
static volatile long sum;

/* Huge pages are left to the scenario that asks for them. */
static char *mapped(long mebibytes, int flags) {
    char *area = mmap(NULL, mebibytes * MIB, PROT_READ | PROT_WRITE, MAP_ANONYMOUS | flags, -1, 0);
    madvise(area, mebibytes * MIB, MADV_NOHUGEPAGE);
    return area;
}

FRAME char *touch(char *area, long mebibytes) {
    for (long offset = 0; offset < mebibytes * MIB; offset += 4096) {
        ((volatile char *)area)[offset] = 1;
    }
    return area;
}

static char *touched(long mebibytes) { return touch(mapped(mebibytes, MAP_PRIVATE), mebibytes); }

FRAME void kept(void) { held = touched(40); }
FRAME void unmapped(void) { munmap(touched(30), 30 * MIB); }
FRAME void advised(void) { madvise(touched(30), 20 * MIB, MADV_DONTNEED); }
FRAME void populated(void) { held = mapped(24, MAP_PRIVATE | MAP_POPULATE); }
FRAME void shared(void) { held = touch(mapped(20, MAP_SHARED), 20); }

FRAME void replaced(void) {
    held = mmap(touched(30), 30 * MIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
}

/* Something lies right above the mapping, so it cannot grow in place. One new length is a multiple of a huge
 * page. */
FRAME void moved(void) {
    char *area = touched(33);
    mprotect(area + 32 * MIB, MIB, PROT_READ);
    area = mremap(area, 32 * MIB, 64 * MIB, MREMAP_MAYMOVE);
    mprotect(area + 63 * MIB, MIB, PROT_READ);
    area = mremap(area, 63 * MIB, 81 * MIB, MREMAP_MAYMOVE);
    munmap(mremap(area, 81 * MIB, 27 * MIB, 0), 12 * MIB);
}

FRAME void broken(void) {
    touch(sbrk(32 * MIB), 32);
    sbrk(-20 * MIB);
}

FRAME void huge(void) {
    char *area = mapped(50, MAP_PRIVATE);
    area += -(long)area & (2 * MIB - 1);
    madvise(area, 48 * MIB, MADV_HUGEPAGE);
    madvise(touch(area, 48), 9 * MIB, MADV_DONTNEED);
}

/* The kernel touches these pages, inside a system call. */
FRAME void filled(void) { sum = read(open("/dev/zero", O_RDONLY), mapped(16, MAP_PRIVATE), 16 * MIB); }

FRAME void *deep(void *unused) {
    char frame[800 << 10];
    for (unsigned long offset = 0; offset < sizeof frame; offset += 4096) {
        ((volatile char *)frame)[offset] = 1;
    }
    return unused;
}

/* The C library keeps an ended thread's stack, but for its pages, so these threads stay. */
static void *stay(void *barrier) {
    deep(NULL);
    pthread_barrier_wait(barrier);
    pause();
    return NULL;
}

FRAME void threads(void) {
    static pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, NULL, 17);
    for (int count = 0; count < 16; count++) {
        pthread_t thread;
        pthread_create(&thread, NULL, stay, &barrier);
    }
    pthread_barrier_wait(&barrier);
}

FRAME void rewritten(void) { touch(held, 20); }
FRAME void in_child(void) { touch(held, 10); }

/* Two children each write to 10 MiB of what was mapped last, and then the parent writes to 20 MiB of it. */
FRAME void forks(void) {
    for (int count = 0; count < 2; count++) {
        if (!fork()) {
            /* The profiler begins to look for copies only once it has learnt of a fork. */
            usleep(300000);
            in_child();
            _exit(0);
        }
        wait(NULL);
    }
    rewritten();
}

/* Its child ends at once. It then gives the profiler time to learn that the program forks. */
static void spawn(void) {
    if (!fork()) {
        _exit(0);
    }
    wait(NULL);
    sleep(2);
}

FRAME void remember(void) { held = memset(malloc(1000), 1, 1000); }

FRAME void leak(void) {
    for (long count = 0; count < 230000; count++) {
        remember();
        if (count % 1000 == 0) {
            usleep(2000);
        }
    }
}

FRAME void block(void) { held = memset(malloc(8 * MIB), 1, 8 * MIB); }

/* The block's pages come without a fault. The advice is `MADV_POPULATE_WRITE`, which older headers lack. */
FRAME void prefaulted(void) { madvise(held = valloc(64 * MIB), 64 * MIB, 23); }

/* Prints a line, and waits for one. */
static void await(void) {
    puts("waiting");
    fflush(stdout);
    getchar();
}

/* Calls the allocator as fast as it can, until its input has a line or ends. */
static void churn(void) {
    fcntl(0, F_SETFL, O_NONBLOCK);
    for (char byte; read(0, &byte, 1) < 0;) {
        for (int count = 0; count < 1000; count++) {
            free(held = malloc(48));
        }
    }
    fcntl(0, F_SETFL, 0);
}

/* Prints the nanoseconds that it takes to touch 1 GiB. */
static void timed(void) {
    struct timespec began;
    struct timespec ended;
    clock_gettime(CLOCK_MONOTONIC, &began);
    held = touched(1024);
    clock_gettime(CLOCK_MONOTONIC, &ended);
    printf("%ld\n", (ended.tv_sec - began.tv_sec) * 1000000000 + ended.tv_nsec - began.tv_nsec);
}

/* Prints the kernel's figure, in KiB. */
static void status(void) {
    char line[256];
    long total = 0;
    FILE *file = fopen("/proc/self/status", "r");
    if (!file) {
        abort();
    }
    while (fgets(line, sizeof line, file)) {
        if (!strncmp(line, "RssAnon", 7) || !strncmp(line, "RssShmem", 8) || !strncmp(line, "VmSwap", 6)) {
            total += strtol(strchr(line, ':') + 1, NULL, 10);
        }
    }
    fclose(file);
    printf("%ld\n", total);
}

#define SCENARIO(name)                                                                                       \
    if (!strcmp(*word, #name)) {                                                                             \
        name();                                                                                              \
    }

int main(int count, char **words) {
    for (char **word = words + 1; word < words + count; word++) {
        SCENARIO(kept) SCENARIO(unmapped) SCENARIO(advised) SCENARIO(populated) SCENARIO(shared);
        SCENARIO(replaced) SCENARIO(moved) SCENARIO(broken) SCENARIO(huge) SCENARIO(filled) SCENARIO(threads);
        SCENARIO(block) SCENARIO(spawn) SCENARIO(prefaulted);
        SCENARIO(forks) SCENARIO(leak) SCENARIO(await) SCENARIO(churn) SCENARIO(timed) SCENARIO(status);
    }
}
