/* The functions by which jemalloc and its like are called without `malloc`: their own `new` and
 * `delete`, and jemalloc's `mallocx` family.
 *
 * A program can tell that these are defined, so they are only in a second form of the library, for
 * commands that bring such an allocator. Their descendants may lack it, and then get `malloc`. */
#include <malloc.h>
#include <stdlib.h>

#include "preload.h"

/* X(name, the argument that has the alignment, whether it may return NULL) */
#define NEWS(X)                                                                                              \
    X(_Znwm, 0, false)                                                                                       \
    X(_Znam, 0, false)                                                                                       \
    X(_ZnwmRKSt9nothrow_t, 0, true)                                                                          \
    X(_ZnamRKSt9nothrow_t, 0, true)                                                                          \
    X(_ZnwmSt11align_val_t, b, false)                                                                        \
    X(_ZnamSt11align_val_t, b, false)                                                                        \
    X(_ZnwmSt11align_val_tRKSt9nothrow_t, b, true)                                                           \
    X(_ZnamSt11align_val_tRKSt9nothrow_t, b, true)

#define FREES(X)                                                                                             \
    X(_ZdlPv)                                                                                                \
    X(_ZdaPv)                                                                                                \
    X(_ZdlPvm)                                                                                               \
    X(_ZdaPvm)                                                                                               \
    X(_ZdlPvRKSt9nothrow_t)                                                                                  \
    X(_ZdaPvRKSt9nothrow_t)                                                                                  \
    X(_ZdlPvSt11align_val_t)                                                                                 \
    X(_ZdaPvSt11align_val_t)                                                                                 \
    X(_ZdlPvmSt11align_val_t)                                                                                \
    X(_ZdaPvmSt11align_val_t)                                                                                \
    X(_ZdlPvSt11align_val_tRKSt9nothrow_t)                                                                   \
    X(_ZdaPvSt11align_val_tRKSt9nothrow_t)                                                                   \
    X(dallocx)                                                                                               \
    X(sdallocx)

#define ALL(X) NEWS(X) FREES(X) X(mallocx) X(rallocx)

/* Each takes up to three words, in registers. */
typedef void *function(size_t, size_t, size_t);

struct extension {
    function *next;
    /* Whether it is the allocator's. One that is not, such as the C++ library's, calls `malloc`. */
    bool is_own;
};

#define FIELD(name, ...) struct extension name;
static struct {
    ALL(FIELD)
} extensions;
static bool are_found;

void stackreel_find_extensions(void) {
#define FIND(name, ...)                                                                                      \
    extensions.name =                                                                                        \
        (struct extension){(function *)stackreel_find_next(#name), stackreel_allocator_has(#name)};
    if (!LOAD(are_found)) {
        ALL(FIND)
        STORE(are_found, true);
    }
}

/* The constructors of other libraries run before this one's. */
static const struct extension *found(const struct extension *extension) {
    if (!LIKELY(LOAD(are_found))) {
        stackreel_prepare();
        stackreel_find_extensions();
    }
    return extension;
}

/* An exception may pass through, so nothing is changed for the length of the call. If it has called
 * another of the allocator's functions, as jemalloc's aligned `new` does, that has counted the block. */
__attribute__((always_inline)) static inline void *allocate(const struct extension *extension, size_t size,
                                                            size_t b, size_t c, const struct caller *caller) {
    const volatile struct thread *thread = &stackreel_thread;
    uint64_t budget = thread->budget;
    uint64_t random = thread->random;
    void *address = extension->next(size, b, c);
    bool is_counted = !extension->is_own || thread->budget != budget || thread->random != random;
    return is_counted ? address : end_call(begin_call("_Znwm", size, caller), address, caller);
}

/* A C++ library that was loaded later, by `dlopen`, is needed only to call handlers and to throw. */
static void *new_by_malloc(const char *name, size_t alignment, bool may_fail, size_t size, size_t b,
                           size_t c) {
    void *address = alignment ? memalign(alignment, size) : malloc(size);
    void *library = address ? NULL : dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    function *real = library ? (function *)dlsym(library, name) : NULL;
    if (!address && !real && !may_fail) {
        abort();
    }
    return real ? real(size, b, c) : address;
}

#define WRAP_NEW(name, alignment, may_fail)                                                                  \
    WRAPPER(void *, name, size_t size, size_t b, size_t c) {                                                 \
        return found(&extensions.name)->next ? allocate(&extensions.name, size, b, c, caller)                \
                                             : new_by_malloc(#name, alignment, may_fail, size, b, c);        \
    }
NEWS(WRAP_NEW)

static void release(const struct extension *extension, void *address, size_t b, size_t c) {
    if (extension->next) {
        note_free(address);
        extension->next((size_t)address, b, c);
    } else {
        free(address);
    }
}

#define WRAP_FREE(name)                                                                                      \
    EXPORT void name(void *address, size_t b, size_t c) { release(found(&extensions.name), address, b, c); }
FREES(WRAP_FREE)

/* Without jemalloc, it fails as if there were no memory. */
WRAPPER(void *, mallocx, size_t size, size_t flags, UNUSED(c)) {
    return found(&extensions.mallocx)->next ? allocate(&extensions.mallocx, size, flags, 0, caller) : NULL;
}

WRAPPER(void *, rallocx, void *old, size_t size, size_t flags) {
    function *real = found(&extensions.rallocx)->next;
    struct call call = begin_call("mallocx", size, caller);
    uint64_t block = stackreel_forget(old);
    void *address = real ? real((size_t)old, size, flags) : NULL;
    stackreel_settle(old, block, address);
    return end_call(call, address, caller);
}
