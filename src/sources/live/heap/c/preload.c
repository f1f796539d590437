/* The preloaded library: the `malloc` family, each of which forwards to the next definition of its name.
 * C++'s `new` and Rust's default allocator call these. */
#include "preload.h"

#include <stdlib.h>

/* Serves the calls that come while the real allocator is being looked up. */
enum { EARLY_BYTES = 16 << 10, ALIGNMENT = 16 };
static _Alignas(ALIGNMENT) char early[EARLY_BYTES];
static size_t early_used;

static void *early_malloc(size_t size) {
    size_t room = size < EARLY_BYTES ? size / ALIGNMENT * ALIGNMENT + ALIGNMENT : EARLY_BYTES + 1;
    size_t end = __atomic_add_fetch(&early_used, room, __ATOMIC_RELAXED);
    if (end > EARLY_BYTES) {
        return NULL;
    }
    /* Its free must not take the fast way. */
    stackreel_count_in_filters(early + end - room, 1);
    return early + end - room;
}

static void *early_calloc(size_t count, size_t size) { return early_malloc(count * size); }
static bool is_early(const void *address) { return (uintptr_t)address - (uintptr_t)early < EARLY_BYTES; }
static void first_free(void *address);

static struct {
    void *(*malloc)(size_t);
    void (*free)(void *);
    void *(*calloc)(size_t, size_t);
    void *(*realloc)(void *, size_t);
    int (*posix_memalign)(void **, size_t, size_t);
    void *(*aligned_alloc)(size_t, size_t);
    void *(*memalign)(size_t, size_t);
    void *(*valloc)(size_t);
    void *(*pvalloc)(size_t);
} next = {.malloc = early_malloc, .free = first_free, .calloc = early_calloc};

bool stackreel_allocator_has(const char *name) {
    const struct link_map *definer = stackreel_next_definer(name);
    return definer && definer == stackreel_next_definer("malloc");
}

static void find_allocator(void) {
#define FIND(name) next.name = (__typeof__(next.name))stackreel_find_next(#name)
    FIND(free);
    FIND(realloc);
    FIND(calloc);
    FIND(malloc);
    FIND(posix_memalign);
    FIND(aligned_alloc);
    FIND(memalign);
    FIND(valloc);
    FIND(pvalloc);
}

/* Whether a library has a way into an allocator that this form of the library does not wrap. */
static bool has_unwrapped_allocator(void) {
    static const char *const NAMES[] = {"mallocx", "tc_malloc", "mi_malloc"};
    const struct link_map *own = stackreel_own_object();
    for (unsigned at = 0; own && at < sizeof(NAMES) / sizeof(NAMES[0]); at++) {
        if (stackreel_next_definer(NAMES[at]) && !stackreel_symbol_in(own, NAMES[at])) {
            return true;
        }
    }
    return stackreel_allocator_has("_Znwm") && !stackreel_symbol_in(own, "_Znwm");
}

static enum { UNPREPARED, FINDING, FOUND, ATTACHING, PREPARED } stage;

void stackreel_prepare(void) {
    if (LIKELY(LOAD(stage) == PREPARED)) {
        if (!stackreel_recording) {
            stackreel_thread.budget = UINT64_MAX;
        }
        return;
    }
    if (REPLACE(stage, UNPREPARED, FINDING)) {
        find_allocator();
        STORE(stage, FOUND);
    }
    /* The first allocation can come before the C library knows the environment. */
    if (environ && REPLACE(stage, FOUND, ATTACHING)) {
        stackreel_attach();
        stackreel_find_extensions();
        if (stackreel_recording) {
            stackreel_inspect_bindings();
            if (has_unwrapped_allocator()) {
                INCREMENT(stackreel_buffer->programs_seen_in_part);
            }
        }
        STORE(stage, PREPARED);
    }
}

/* It runs before the program's constructors, so it must not lead to a call of the program's `malloc`. */
__attribute__((constructor)) static void start(void) {
    stackreel_prepare();
    if (!stackreel_recording) {
        return;
    }
    stackreel_hook_runtimes();
    if (stackreel_next_definer("clock_gettime") == stackreel_next_definer("getauxval")) {
        stackreel_clock = (__typeof__(stackreel_clock))stackreel_find_next("clock_gettime");
    }
    /* The first is glibc's. The second is musl's, which allocates. */
    void *at_fork = stackreel_find_next("__register_atfork");
    if (!at_fork && !stackreel_interposer("malloc")) {
        at_fork = stackreel_find_next("pthread_atfork");
    }
    if (at_fork) {
        uint64_t budget = stackreel_thread.budget;
        stackreel_thread.budget = UINT64_MAX;
        ((int (*)(void *, void *, void (*)(void), void *))at_fork)(NULL, NULL, stackreel_after_fork, NULL);
        stackreel_thread.budget = budget;
    }
}

/* `extensions.c` replaces it. */
__attribute__((weak)) void stackreel_find_extensions(void) {}

static void first_free(void *address) {
    stackreel_prepare();
    if (next.free != first_free) {
        next.free(address);
    }
}

HIDDEN void *stackreel_malloc(size_t size);
HIDDEN_WRAPPER(void *, stackreel_malloc, size_t size, UNUSED(b), UNUSED(c)) {
    struct call call = begin_call("malloc", size, caller);
    return end_call(call, next.malloc(size), caller);
}

/* mimalloc's and tcmalloc's `malloc` may call their other functions, which must then not count the block
 * again. */
#if defined(FOR_MIMALLOC) || defined(FOR_TCMALLOC)
enum { MALLOC_MAY_NEST = 1 };
#else
enum { MALLOC_MAY_NEST = 0 };
#endif

/* Both ways end in a jump, so this leaves no frame. */
EXPORT void *malloc(size_t size) {
    if (!MALLOC_MAY_NEST && LIKELY(size < stackreel_thread.budget)) {
        stackreel_thread.budget -= size;
        return next.malloc(size);
    }
    return stackreel_malloc(size);
}

__attribute__((noinline)) static void free_slowly(void *address) {
    if (!is_early(address)) {
        note_free(address);
        next.free(address);
    }
}

EXPORT void free(void *address) {
    if (is_plain_free(address)) {
        next.free(address);
    } else {
        free_slowly(address);
    }
}

WRAPPER(void *, calloc, size_t count, size_t size, UNUSED(c)) {
    /* If the product overflows, the call fails. */
    struct call call = begin_call("calloc", count * size, caller);
    return end_call(call, next.calloc(count, size), caller);
}

static void *move_early(const char *old, size_t size) {
    void *address = next.malloc(size);
    size_t rest = old ? (size_t)(early + EARLY_BYTES - old) : 0;
    if (address) {
        copy_bytes(address, old, size < rest ? size : rest);
    }
    return address;
}

/* It counts as a free and an allocation, whether or not the block moves. */
WRAPPER(void *, realloc, void *old, size_t size, UNUSED(c)) {
    uint64_t block = stackreel_forget(old);
    struct call call = begin_call("realloc", size, caller);
    if (is_early(old) || !next.realloc) {
        return end_call(call, move_early(old, size), caller);
    }
    void *address = next.realloc(old, size);
    stackreel_settle(old, block, address || size == 0);
    return end_call(call, address, caller);
}

WRAPPER(int, posix_memalign, void **address, size_t alignment, size_t size) {
    struct call call = begin_call("posix_memalign", size, caller);
    int error = next.posix_memalign(address, alignment, size);
    end_call(call, error ? NULL : *address, caller);
    return error;
}

WRAPPER(void *, aligned_alloc, size_t alignment, size_t size, UNUSED(c)) {
    struct call call = begin_call("aligned_alloc", size, caller);
    return end_call(call, next.aligned_alloc(alignment, size), caller);
}

WRAPPER(void *, memalign, size_t alignment, size_t size, UNUSED(c)) {
    struct call call = begin_call("memalign", size, caller);
    return end_call(call, next.memalign(alignment, size), caller);
}

WRAPPER(void *, valloc, size_t size, UNUSED(b), UNUSED(c)) {
    struct call call = begin_call("valloc", size, caller);
    return end_call(call, next.valloc(size), caller);
}

WRAPPER(void *, pvalloc, size_t size, UNUSED(b), UNUSED(c)) {
    struct call call = begin_call("pvalloc", size, caller);
    return end_call(call, next.pvalloc(size), caller);
}
