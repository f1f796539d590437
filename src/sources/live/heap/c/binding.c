/* Deals with code that does not bind to this library's `malloc` by the usual search order.
 *
 * A library that is loaded with `RTLD_DEEPBIND` searches its own dependencies first, and so does
 * `dlsym` on a library's handle. Both would find glibc's allocator, so its entries in glibc's dynamic
 * symbol table are made to name this library's wrappers, which call the same functions.
 *
 * A program with its own `malloc` comes before this library, and gets uprobes. If it only forwards
 * calls to the next `malloc`, which is this library's, the profiler is told to remove them. */
#include "preload.h"

static const char *const FAMILY[] = {"free",     "realloc", "malloc",        "calloc",        "valloc",
                                     "memalign", "pvalloc", "aligned_alloc", "posix_memalign"};
enum { FUNCTIONS = sizeof(FAMILY) / sizeof(FAMILY[0]) };

static enum { UNTRIED, TRIED, REDIRECTED } redirection;

/* Whether another `malloc` comes first, and no call has reached this library yet. */
static bool may_get_forwarded_calls;

/* How many objects followed glibc in the loader's list when the table was changed. */
static unsigned objects_at_redirection;

void (*stackreel_ignore_leak)(const void *address);

static const struct link_map *glibc(void) { return stackreel_next_definer("gnu_get_libc_version"); }

static unsigned objects_after(const struct link_map *object) {
    unsigned count = 0;
    for (; object->l_next; object = object->l_next) {
        count++;
    }
    return count;
}

/* The segment that holds `address`. A library's first one begins with its headers. */
static const Elf64_Phdr *segment_of(const struct link_map *library, const void *address) {
    const Elf64_Ehdr *header = (const Elf64_Ehdr *)library->l_addr;
    for (unsigned number = 0; header && number < header->e_phnum; number++) {
        const Elf64_Phdr *segment = (const Elf64_Phdr *)(library->l_addr + header->e_phoff) + number;
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)address - library->l_addr - segment->p_vaddr < segment->p_memsz) {
            return segment;
        }
    }
    return NULL;
}

/* If another allocator comes between this library and glibc, the wrappers call that one. To redirect
 * would then change which allocator a library gets. */
static bool is_next_for_all(const struct link_map *library) {
    for (unsigned at = 0; at < FUNCTIONS; at++) {
        if (stackreel_next_definer(FAMILY[at]) != library) {
            return false;
        }
    }
    return library;
}

static void redirect(void) {
    const struct link_map *own = stackreel_own_object();
    const struct link_map *library = glibc();
    if (!REPLACE(redirection, UNTRIED, TRIED) || !is_next_for_all(library)) {
        return;
    }
    /* The segment may hold code too, and must then stay executable throughout. */
    const Elf64_Phdr *segment = segment_of(library, stackreel_symbol_in(library, "malloc"));
    int protection = PROT_READ | (segment && segment->p_flags & PF_X ? PROT_EXEC : 0);
    if (!segment || segment->p_vaddr != 0 || segment->p_flags & PF_W ||
        SYSTEM_CALL(mprotect, library->l_addr, segment->p_memsz, protection | PROT_WRITE) != 0) {
        return;
    }
    objects_at_redirection = objects_after(library);
    for (unsigned at = 0; at < FUNCTIONS; at++) {
        uintptr_t wrapper = own->l_addr + stackreel_symbol_in(own, FAMILY[at])->st_value;
        STORE(stackreel_symbol_in(library, FAMILY[at])->st_value, wrapper - library->l_addr);
    }
    SYSTEM_CALL(mprotect, library->l_addr, segment->p_memsz, protection);
    STORE(redirection, REDIRECTED);
}

void stackreel_inspect_bindings(void) {
    stackreel_ignore_leak = (__typeof__(stackreel_ignore_leak))stackreel_find_next("__lsan_ignore_object");
    /* Until such a `malloc` has been called, a redirected call could be taken for one that it forwarded. */
    if (stackreel_interposer("malloc")) {
        STORE(may_get_forwarded_calls, true);
    } else {
        redirect();
    }
}

/* LeakSanitizer knows the loader's blocks by the caller of `malloc`, which a wrapper's frame hides. */
void stackreel_excuse_loader(const void *address, const struct caller *caller) {
    const struct link_map *loader = stackreel_next_definer("_r_debug");
    if (loader && segment_of(loader, (const void *)caller->pc)) {
        stackreel_ignore_leak(address);
    }
}

/* A program with an allocator of its own may still call a function that it does not define, such as
 * `posix_memalign`. That says nothing of its `malloc`, unless the call comes from there. */
static bool is_forwarded(const char *name, const struct caller *caller) {
    const struct link_map *program = stackreel_interposer("malloc");
    const Elf64_Sym *own = stackreel_symbol_in(program, "malloc");
    return stackreel_interposer(name) || !stackreel_interposer("free") ||
           caller->pc - program->l_addr - own->st_value < own->st_size;
}

void stackreel_note_call(const char *name, const struct caller *caller) {
    if (LIKELY(!LOAD(may_get_forwarded_calls)) || !is_forwarded(name, caller) ||
        !REPLACE(may_get_forwarded_calls, true, false)) {
        return;
    }
    /* `dlopen` allocates before it adds an object, whose own calls say nothing of the program's `malloc`. */
    if (LOAD(redirection) != REDIRECTED || objects_after(glibc()) <= objects_at_redirection) {
        stackreel_record(FORWARDS, (uint64_t)stackreel_pid() << SERIAL_BITS, NULL, 0);
        redirect();
    }
}

static void report_deep_binding(const char *name, bool is_seen) {
    char bytes[512];
    size_t length = 0;
    for (size_t at = 0; at < sizeof(bytes); at++) {
        bytes[at] = name[length];
        length += name[length] != 0;
    }
    stackreel_record(DEEP_BOUND, (uint64_t)stackreel_pid() << SERIAL_BITS | is_seen, bytes, sizeof(bytes));
}

static void note_loading(const char *name, int flags, bool has_own_namespace) {
    stackreel_prepare();
    if (stackreel_recording && name && (flags & RTLD_DEEPBIND || has_own_namespace) &&
        !(flags & RTLD_NOLOAD) && glibc()) {
        redirect();
        report_deep_binding(name, !has_own_namespace && LOAD(redirection) == REDIRECTED);
    }
}

/* The loader searches by the run path of the object that calls it, so these must leave no frame. */

JUMP_TO_RESULT(dlopen, stackreel_before_dlopen);
__attribute__((used)) HIDDEN void *stackreel_before_dlopen(const char *name, int flags) {
    note_loading(name, flags, false);
    return stackreel_find_next("dlopen");
}

static void *no_library(void) { return NULL; }

/* Another namespace has a C library of its own. musl has no namespaces. */
JUMP_TO_RESULT(dlmopen, stackreel_before_dlmopen);
__attribute__((used)) HIDDEN void *stackreel_before_dlmopen(long namespace, const char *name, int flags) {
    note_loading(name, flags, namespace != 0);
    return glibc() ? stackreel_find_next("dlmopen") : (void *)no_library;
}
