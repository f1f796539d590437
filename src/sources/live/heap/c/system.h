/* The machine and the kernel, reached without the C library. Its functions set `errno`, and
 * other preloads replace them: sanitizers do so with `memcpy`, and libfaketime with the clock. */
#pragma once

#include <stdbool.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#if defined(__x86_64__)
#include "x86_64.h"
#elif defined(__aarch64__)
#include "aarch64.h"
#else
#error "the heap's recorder does not know this machine"
#endif

#define HIDDEN __attribute__((visibility("hidden")))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define INCREMENT(place) __atomic_add_fetch(&(place), 1, __ATOMIC_RELAXED)
#define REPLACE(place, old, new) __sync_bool_compare_and_swap(&(place), old, new)

#define SYSTEM_CALL(name, ...) PADDED_CALL(SYS_##name, __VA_ARGS__, 0, 0, 0, 0, 0, 0)
#define PADDED_CALL(number, a, b, c, d, e, f, ...)                                                           \
    system_call(number, (long)(a), (long)(b), (long)(c), (long)(d), (long)(e), (long)(f))

static inline bool has_failed(long result) { return (unsigned long)result > -4096UL; }

/* Zeroed memory, which a forked child finds zeroed again; or NULL. */
static inline void *map_uninherited(size_t bytes) {
    enum { WIPE_ON_FORK = 18 };
    long address =
        SYSTEM_CALL(mmap, 0, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
    if (has_failed(address)) {
        return NULL;
    }
    if (SYSTEM_CALL(madvise, address, bytes, WIPE_ON_FORK) != 0) {
        SYSTEM_CALL(munmap, address, bytes);
        return NULL;
    }
    return (void *)address;
}
