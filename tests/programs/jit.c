/* A JIT compiler that puts two functions at one address in turn, and lists them in a perf map or,
 * with the argument `dump`, in a jitdump. Each runs for 200 ms of CPU time. Then it becomes
 * the command in its further arguments, if there is one. */
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

/* push rbp; mov rbp, rsp; dec edi; jnz back; pop rbp; ret */
static const char code[8 + 3] = "\x55\x48\x89\xe5\xff\xcf\x75\xfc\x5d\xc3";

struct header {
    uint32_t magic, version, size, machine, padding, pid;
    uint64_t time, flags;
};

struct load {
    uint32_t kind, size;
    uint64_t time;
    uint32_t pid, tid;
    uint64_t address, same_address, length, number;
    char name[8];
};

static uint64_t now(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1000000000UL + time.tv_nsec;
}

static FILE *open_list(int is_dump) {
    char path[64];
    /* NOLINTNEXTLINE(clang-analyzer-security.*): it is bounded. */
    snprintf(path, sizeof(path), is_dump ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    FILE *list = fopen(path, "w+");
    if (list && is_dump) {
        struct header header = {0x4a695444, 1, sizeof(header), 62, 0, getpid(), now(CLOCK_MONOTONIC), 0};
        fwrite(&header, sizeof(header), 1, list);
        fflush(list);
        (void)!mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(list), 0);
    }
    return list;
}

static void announce(FILE *list, int is_dump, const char *name, uint64_t address) {
    if (list && is_dump) {
        struct load load = {0,
                            sizeof(load) + sizeof(code),
                            now(CLOCK_MONOTONIC),
                            getpid(),
                            getpid(),
                            address,
                            address,
                            sizeof(code),
                            name[0],
                            ""};
        for (int at = 0; name[at]; at++) {
            load.name[at] = name[at];
        }
        fwrite(&load, sizeof(load), 1, list);
        fwrite(code, sizeof(code), 1, list);
    } else if (list) {
        /* NOLINTNEXTLINE(clang-analyzer-security.*): it writes to no buffer. */
        fprintf(list, "%lx %zx %s\n", address, sizeof(code), name);
    }
    fflush(list);
}

__attribute__((noinline)) void run(char *function) {
    for (uint64_t end = now(CLOCK_THREAD_CPUTIME_ID) + 200000000; now(CLOCK_THREAD_CPUTIME_ID) < end;) {
        ((void (*)(int))function)(1000000);
    }
}

int main(int count, char **words) {
    int is_dump = count > 1 && strcmp(words[1], "dump") == 0;
    FILE *list = count > 1 ? open_list(is_dump) : NULL;
    /* Lists that a test writes itself need to know the address. */
    char *page = mmap((void *)0x70000000, 4096, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    for (size_t at = 0; at < sizeof(code); at++) {
        page[at] = page[64 + at] = code[at];
    }
    announce(list, is_dump, "first", (uint64_t)page);
    run(page);
    /* A map has no times, so its reader must be given a moment to see it as it is. */
    usleep(300000);
    announce(list, is_dump, "second", (uint64_t)page);
    run(page);
    announce(list, is_dump, "other", (uint64_t)page + 64);
    run(page + 64);
    if (count > 2) {
        execvp(words[2], words + 2);
    }
    return list ? fclose(list) : 0;
}
