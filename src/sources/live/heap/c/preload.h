/* What the wrappers of the preloaded library share. */
#pragma once

#include <dlfcn.h>
#include <link.h>

#include "recorder.h"

#define EXPORT __attribute__((visibility("default")))

/* Defines the allocator's function `name`, of at most three arguments. Its body follows. */
#define WRAPPER(result, name, a, b, c)                                                                       \
    WITH_CALLER(name, wrapped_##name);                                                                       \
    __attribute__((used)) HIDDEN result wrapped_##name(a, b, c, const struct caller *caller)
/* The same, for a function that is not exported. */
#define HIDDEN_WRAPPER(result, name, a, b, c)                                                                \
    __asm__(".hidden " #name);                                                                               \
    WRAPPER(result, name, a, b, c)
#define UNUSED(name) __attribute__((unused)) size_t name

/* A call of the real allocator that is under way. */
struct call {
    size_t size;
    bool is_sampled;
    uint64_t budget;
};

extern char **environ;

/* The value of an environment variable, or NULL. It is not `getenv`, of which bash has its own. */
HIDDEN const char *stackreel_variable(const char *name_and_sign);

/* Begins to record, if the environment names a profiler that can be reached. */
HIDDEN void stackreel_attach(void);
HIDDEN void stackreel_after_fork(void);

/* Finds the real allocator and the profiler's buffer, unless that has been done. */
HIDDEN void stackreel_prepare(void);

/* Looks for the functions that only some allocators have. */
HIDDEN void stackreel_find_extensions(void);

/* Whether the next definition of `name` is in the library that has the next `malloc`. */
HIDDEN bool stackreel_allocator_has(const char *name);

/* Hooks the allocators of the languages' runtimes that the program has, in `runtimes/preloaded.c`. */
HIDDEN void stackreel_hook_runtimes(void);

/* The symbols of loaded objects, in `symbols.c`. Nothing there allocates or takes a lock. */

HIDDEN const struct link_map *stackreel_own_object(void);

/* The object's definition of `name`, or NULL. */
HIDDEN Elf64_Sym *stackreel_symbol_in(const struct link_map *object, const char *name);

/* The first object that defines `name`, or NULL. */
HIDDEN const struct link_map *stackreel_definer(const char *name);

/* The object before this library that defines `name`, or NULL. */
HIDDEN const struct link_map *stackreel_interposer(const char *name);

/* The first object after this library that defines `name`, and that function; or NULL. */
HIDDEN const struct link_map *stackreel_next_definer(const char *name);
HIDDEN void *stackreel_find_next(const char *name);

/* Code that binds to other allocators, in `binding.c`. */

/* Called once, when the recording has begun. */
HIDDEN void stackreel_inspect_bindings(void);

/* Called for a thread's first allocation, among others, with the name of the function. */
HIDDEN void stackreel_note_call(const char *name, const struct caller *caller);

/* LeakSanitizer's `__lsan_ignore_object`, if the program has it. */
HIDDEN extern void (*stackreel_ignore_leak)(const void *address);

/* Tells LeakSanitizer that a block is no leak, if the dynamic loader asked for it. */
HIDDEN void stackreel_excuse_loader(const void *address, const struct caller *caller);

/* Until the call ends, the thread's budget has no end, since one function of an allocator may call
 * another, as musl's `calloc` calls `malloc`. */
static inline struct call begin_call(const char *name, size_t size, const struct caller *caller) {
    struct thread *thread = &stackreel_thread;
    struct call call = {size, false, thread->budget - size};
    if (!LIKELY(size < thread->budget)) {
        stackreel_prepare();
        stackreel_note_call(name, caller);
        call.is_sampled = stackreel_is_due(size);
        call.budget = thread->budget;
    }
    thread->budget = UINT64_MAX;
    return call;
}

static inline void *end_call(struct call call, void *address, const struct caller *caller) {
    if (!LIKELY(!stackreel_ignore_leak) && address) {
        stackreel_excuse_loader(address, caller);
    }
    stackreel_thread.budget = call.budget;
    if (call.is_sampled && address) {
        stackreel_record_block(address, call.size, caller);
    }
    return address;
}

/* Whether a free needs no record. If so, it has been noted as the thread's latest call. */
static inline bool is_plain_free(void *address) {
    if (!LIKELY(!may_be_sampled(address))) {
        return false;
    }
    stackreel_thread.freed |= (uintptr_t)address;
    return true;
}

static inline void note_free(void *address) {
    if (!is_plain_free(address)) {
        stackreel_settle(address, stackreel_forget(address), true);
    }
}
