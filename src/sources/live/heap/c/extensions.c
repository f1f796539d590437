/* The functions by which jemalloc, tcmalloc and mimalloc are called without `malloc`: their own `new` and
 * `delete`, and those that `own_names.h` lists.
 *
 * A program can tell that these are defined, so each allocator has a form of the library of its own, for
 * commands that bring that allocator. Their descendants may lack it, and then `new` gets `malloc`. */
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>

#include "own_names.h"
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

#define DELETES(X)                                                                                           \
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
    X(_ZdaPvSt11align_val_tRKSt9nothrow_t)

#define ALL(X) NEWS(X) DELETES(X) OWN_ALLOCS(X) OWN_REALLOCS(X) OWN_MEMALIGNS(X) OWN_NEWS(X) OWN_FREES(X)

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
__attribute__((always_inline)) static inline void *allocate(struct extension extension, size_t size, size_t a,
                                                            size_t b, size_t c, const struct caller *caller) {
    const volatile struct thread *thread = &stackreel_thread;
    uint64_t budget = thread->budget;
    uint64_t random = thread->random;
    void *address = extension.next(a, b, c);
    bool is_counted = !extension.is_own || thread->budget != budget || thread->random != random;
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

/* One that may fail does not throw, and so can be wrapped as `malloc` is. */
#define WRAP_NEW(name, alignment, may_fail)                                                                  \
    WRAPPER(void *, name, size_t size, size_t b, size_t c) {                                                 \
        if (!found(&extensions.name)->next) {                                                                \
            return new_by_malloc(#name, alignment, may_fail, size, b, c);                                    \
        }                                                                                                    \
        if (!(may_fail) || !extensions.name.is_own) {                                                        \
            return allocate(extensions.name, size, size, b, c, caller);                                      \
        }                                                                                                    \
        struct call call = begin_call(#name, size, caller);                                                  \
        return end_call(call, extensions.name.next(size, b, c), caller);                                     \
    }
NEWS(WRAP_NEW)

static void release(function *next, void *address, size_t b, size_t c) {
    if (next) {
        note_free(address);
        next((size_t)address, b, c);
    } else {
        free(address);
    }
}

#define WRAP_DELETE(name)                                                                                    \
    EXPORT void name(void *address, size_t b, size_t c) {                                                    \
        release(found(&extensions.name)->next, address, b, c);                                               \
    }
DELETES(WRAP_DELETE)

/* A descendant may load the allocator later, or not have it at all. Its allocations then fail as if there
 * were no memory. */
#define OWN(name) (found(&extensions.name)->next ?: (function *)stackreel_find_next(#name))

#define WRAP_ALLOC(name, size)                                                                               \
    WRAPPER(void *, name, size_t a, size_t b, size_t c) {                                                    \
        function *next = OWN(name);                                                                          \
        struct call call = begin_call(#name, size, caller);                                                  \
        return end_call(call, next ? next(a, b, c) : NULL, caller);                                          \
    }
OWN_ALLOCS(WRAP_ALLOC)

#define WRAP_REALLOC(name, bytes)                                                                            \
    WRAPPER(void *, name, void *old, size_t b, size_t c) {                                                   \
        function *next = OWN(name);                                                                          \
        uint64_t block = stackreel_forget(old);                                                              \
        struct call call = begin_call(#name, bytes, caller);                                                 \
        void *address = next ? next((size_t)old, b, c) : NULL;                                               \
        stackreel_settle(old, block, address || call.size == 0);                                             \
        return end_call(call, address, caller);                                                              \
    }
OWN_REALLOCS(WRAP_REALLOC)

#define WRAP_MEMALIGN(name)                                                                                  \
    WRAPPER(int, name, void **address, size_t alignment, size_t size) {                                      \
        __typeof__(&posix_memalign) next = (__typeof__(next))(void *)OWN(name);                              \
        struct call call = begin_call(#name, size, caller);                                                  \
        int error = next ? next(address, alignment, size) : ENOMEM;                                          \
        end_call(call, error ? NULL : *address, caller);                                                     \
        return error;                                                                                        \
    }
OWN_MEMALIGNS(WRAP_MEMALIGN)

#define WRAP_OWN_NEW(name, size)                                                                             \
    WRAPPER(void *, name, size_t a, size_t b, size_t c) {                                                    \
        function *next = OWN(name);                                                                          \
        return next ? allocate((struct extension){next, true}, size, a, b, c, caller) : NULL;                \
    }
OWN_NEWS(WRAP_OWN_NEW)

#define WRAP_FREE(name)                                                                                      \
    EXPORT void name(void *address, size_t b, size_t c) { release(OWN(name), address, b, c); }
OWN_FREES(WRAP_FREE)
