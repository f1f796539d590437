/* A program with a `malloc` and a `free` of its own, which hand each call on to the next ones. It looks
 * those up at the first call, or with -DIN_CONSTRUCTOR before `main`, and crashes if called earlier. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define FRAME __attribute__((noipa))

static void *(*next_malloc)(size_t);
static void (*next_free)(void *);
static void *volatile kept;

#ifdef IN_CONSTRUCTOR
__attribute__((constructor))
#endif
static void
look_up(void) {
    next_malloc = (void *(*)(size_t))dlsym(RTLD_NEXT, "malloc");
    next_free = (void (*)(void *))dlsym(RTLD_NEXT, "free");
}

void *malloc(size_t size) {
#ifndef IN_CONSTRUCTOR
    if (!next_malloc) {
        look_up();
    }
#endif
    return next_malloc(size);
}

void free(void *block) { next_free(block); }

// NOLINTBEGIN(clang-analyzer-unix.Malloc)
FRAME static void keep(void) {
    for (int count = 0; count < 100; count++) {
        kept = malloc(1000);
    }
}

/* `realloc` is the C library's. */
FRAME static void regrow(void) { free(kept = realloc(kept = malloc(10), 500)); }
// NOLINTEND(clang-analyzer-unix.Malloc)

int main(int count, char **words) {
    keep();
    regrow();
    if (count == 1 && fork() == 0) {
        keep();
        execl(words[0], words[0], "again", NULL);
    }
    wait(NULL);
    return 0;
}
