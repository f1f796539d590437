/* The functions that each allocator has under names of its own, for `extensions.c`. A function's arguments
 * are `a`, `b` and `c`, and an expression after its name gives the bytes that it allocates.
 *
 *   OWN_ALLOCS     return a block
 *   OWN_REALLOCS   do the same, in place of the block `a`
 *   OWN_MEMALIGNS  are like `posix_memalign`
 *   OWN_NEWS       return a block, or throw
 *   OWN_FREES      free the block `a`
 *
 * mimalloc's `mi_heap_` functions are left out, since a heap can be destroyed with no free of its blocks. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* clang-format off */
#if defined(FOR_MIMALLOC)
/* As in `mimalloc.h`. It also replaces `strdup` and `reallocarray` with
 * functions that do not call `malloc`. */

static inline size_t copy_size(size_t text, size_t most) {
    size_t length = 0;
    while (text && length < most && ((const char *)text)[length]) {
        length++;
    }
    return length + 1;
}

#define OWN_ALLOCS(X) \
    X(mi_malloc, a) X(mi_malloc_small, a) X(mi_malloc_aligned, a) X(mi_malloc_aligned_at, a) \
    X(mi_zalloc, a) X(mi_zalloc_small, a) X(mi_zalloc_aligned, a) X(mi_zalloc_aligned_at, a) \
    X(mi_calloc, a * b) X(mi_calloc_aligned, a * b) X(mi_mallocn, a * b) \
    X(mi_valloc, a) X(mi_pvalloc, a) X(mi_memalign, b) X(mi_aligned_alloc, b) \
    X(mi_strdup, copy_size(a, SIZE_MAX)) X(mi_strndup, copy_size(a, b)) \
    X(strdup, copy_size(a, SIZE_MAX)) X(strndup, copy_size(a, b))
#define OWN_REALLOCS(X) \
    X(mi_realloc, b) X(mi_realloc_aligned, b) X(mi_reallocf, b) X(mi_rezalloc, b) X(mi_rezalloc_aligned, b) \
    X(mi_reallocn, product(b, c)) X(mi_recalloc, product(b, c)) \
    X(mi_reallocarray, product(b, c)) X(reallocarray, product(b, c))
#define OWN_MEMALIGNS(X) X(mi_posix_memalign)
#define OWN_NEWS(X) \
    X(mi_new, a) X(mi_new_nothrow, a) X(mi_new_aligned, a) X(mi_new_aligned_nothrow, a) X(mi_new_n, a * b)
#define OWN_FREES(X) X(mi_free) X(mi_cfree) X(mi_free_size) X(mi_free_aligned) X(mi_free_size_aligned)

/* An overflow must not look like a size of 0, which frees. */
static inline size_t product(size_t count, size_t size) {
    return __builtin_mul_overflow(count, size, &size) ? SIZE_MAX : size;
}

#elif defined(FOR_TCMALLOC)
/* As in `gperftools/tcmalloc.h`. */

#define OWN_ALLOCS(X) \
    X(tc_malloc, a) X(tc_malloc_skip_new_handler, a) X(tc_calloc, a * b) \
    X(tc_valloc, a) X(tc_pvalloc, a) X(tc_memalign, b)
#define OWN_REALLOCS(X) X(tc_realloc, b)
#define OWN_MEMALIGNS(X) X(tc_posix_memalign)
#define OWN_NEWS(X) \
    X(tc_new, a) X(tc_new_nothrow, a) X(tc_new_aligned, a) X(tc_new_aligned_nothrow, a) \
    X(tc_newarray, a) X(tc_newarray_nothrow, a) X(tc_newarray_aligned, a) X(tc_newarray_aligned_nothrow, a)
#define OWN_FREES(X) \
    X(tc_free) X(tc_cfree) X(tc_free_sized) \
    X(tc_delete) X(tc_delete_nothrow) X(tc_delete_sized) \
    X(tc_delete_aligned) X(tc_delete_aligned_nothrow) X(tc_delete_sized_aligned) \
    X(tc_deletearray) X(tc_deletearray_nothrow) X(tc_deletearray_sized) \
    X(tc_deletearray_aligned) X(tc_deletearray_aligned_nothrow) X(tc_deletearray_sized_aligned)

#else
/* As in jemalloc(3). */

#define OWN_ALLOCS(X) X(mallocx, a)
#define OWN_REALLOCS(X) X(rallocx, b)
#define OWN_MEMALIGNS(X)
#define OWN_NEWS(X)
#define OWN_FREES(X) X(dallocx) X(sdallocx)

#endif
/* clang-format on */
