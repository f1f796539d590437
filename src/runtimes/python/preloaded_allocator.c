/* Wraps the interpreter's allocator, which serves small objects from its own pools and never asks `malloc`.
 *
 * The wrappers hand each call on unchanged, which is the one kind of hook that free-threaded builds allow
 * too. See "Customize Memory Allocators" in https://docs.python.org/3/c-api/memory.html. If the interpreter
 * is configured with another allocator, as by `-X dev`, it replaces these before it allocates anything. */
#include "preloaded.h"

/* `PyMemAllocatorEx`. */
struct allocator {
    void *context;
    void *(*malloc)(void *context, size_t size);
    void *(*calloc)(void *context, size_t count, size_t size);
    void *(*realloc)(void *context, void *old, size_t size);
    void (*free)(void *context, void *address);
};

/* `PyMemAllocatorDomain`. The raw domain is `malloc` itself. */
enum { DOMAIN_RAW, DOMAIN_MEM, DOMAIN_OBJ, DOMAINS };

/* pymalloc hands larger requests, and empty ones, on to `malloc`. */
enum { SMALL_BYTES = 512 };

/* The interpreter's own. */
static struct allocator inner[DOMAINS];

HIDDEN void *stackreel_python_malloc(const struct allocator *next, size_t size);
HIDDEN_WRAPPER(void *, stackreel_python_malloc, const struct allocator *next, size_t size, UNUSED(c)) {
    struct call call = begin_call("malloc", size, caller);
    return end_call(call, next->malloc(next->context, size), caller);
}

/* Both ways end in a jump, so this leaves no frame. */
static inline void *python_malloc(const struct allocator *next, size_t size) {
    if (LIKELY(size - 1 < SMALL_BYTES && size < stackreel_thread.budget)) {
        stackreel_thread.budget -= size;
        return next->malloc(next->context, size);
    }
    return stackreel_python_malloc(next, size);
}

HIDDEN void *stackreel_python_calloc(const struct allocator *next, size_t count, size_t size);
HIDDEN_WRAPPER(void *, stackreel_python_calloc, const struct allocator *next, size_t count, size_t size) {
    struct call call = begin_call("calloc", count * size, caller);
    return end_call(call, next->calloc(next->context, count, size), caller);
}

/* Unlike C's, it does not free at a size of 0. */
HIDDEN void *stackreel_python_realloc(const struct allocator *next, void *old, size_t size);
HIDDEN_WRAPPER(void *, stackreel_python_realloc, const struct allocator *next, void *old, size_t size) {
    uint64_t block = stackreel_forget(old);
    struct call call = begin_call("realloc", size, caller);
    void *address = next->realloc(next->context, old, size);
    stackreel_settle(old, block, address);
    return end_call(call, address, caller);
}

static inline void python_free(const struct allocator *next, void *address) {
    note_free(address);
    next->free(next->context, address);
}

/* Defines a domain's hooks. Like the functions that they replace, they ignore their context, since a hook
 * that is installed on top of them may pass on its own. Each ends in a jump, and so leaves no frame. */
#define DEFINE_HOOKS(domain)                                                                                 \
    static void *domain##_malloc(__attribute__((unused)) void *context, size_t size) {                       \
        return python_malloc(&inner[domain], size);                                                          \
    }                                                                                                        \
    static void *domain##_calloc(__attribute__((unused)) void *context, size_t count, size_t size) {         \
        return stackreel_python_calloc(&inner[domain], count, size);                                         \
    }                                                                                                        \
    static void *domain##_realloc(__attribute__((unused)) void *context, void *old, size_t size) {           \
        return stackreel_python_realloc(&inner[domain], old, size);                                          \
    }                                                                                                        \
    static void domain##_free(__attribute__((unused)) void *context, void *address) {                        \
        python_free(&inner[domain], address);                                                                \
    }
DEFINE_HOOKS(DOMAIN_MEM)
DEFINE_HOOKS(DOMAIN_OBJ)

static struct allocator hooks[DOMAINS] = {
    [DOMAIN_MEM] = {NULL, DOMAIN_MEM_malloc, DOMAIN_MEM_calloc, DOMAIN_MEM_realloc, DOMAIN_MEM_free},
    [DOMAIN_OBJ] = {NULL, DOMAIN_OBJ_malloc, DOMAIN_OBJ_calloc, DOMAIN_OBJ_realloc, DOMAIN_OBJ_free},
};

/* The interpreter knows its debug hooks, which have a context, and whether to print statistics, by comparing
 * function pointers. A build without pools needs no hook. If the program has its own `malloc`, uprobes count
 * the large blocks already. */
static bool may_hook(const struct allocator *allocator) {
    return !allocator->context && allocator->malloc != inner[DOMAIN_RAW].malloc &&
           !stackreel_variable("PYTHONMALLOCSTATS=") && !stackreel_interposer("malloc");
}

/* These two are among the few functions that may be called before the interpreter is initialised. */
void stackreel_hook_python_allocator(void) {
    void (*get)(int, struct allocator *) = python_function("PyMem_GetAllocator");
    void (*set)(int, struct allocator *) = python_function("PyMem_SetAllocator");
    for (int domain = DOMAIN_RAW; get && set && domain < DOMAINS; domain++) {
        get(domain, &inner[domain]);
        if (domain != DOMAIN_RAW && may_hook(&inner[domain])) {
            set(domain, &hooks[domain]);
        }
    }
}
