/* Looks functions up in the dynamic symbol tables of the loaded objects.
 *
 * `dlsym` will not do: it allocates its error messages, and so would call a program's own `malloc`
 * before that program's constructors have made it ready. The tables are those of the System V ABI's
 * chapter "Dynamic Linking", with the GNU extensions for hashes and versions. */
#include "preload.h"

/* glibc and musl each tell debuggers of the loaded objects by one of these. */
#pragma weak _r_debug
extern struct r_debug *_dl_debug_addr __attribute__((weak));

static const struct link_map *first_object(void) {
    const struct r_debug *debug = &_r_debug ? &_r_debug : &_dl_debug_addr ? _dl_debug_addr : NULL;
    return debug ? debug->r_map : NULL;
}

static uintptr_t gap(uintptr_t one, uintptr_t other) { return one < other ? other - one : one - other; }

/* glibc adds the load address to most objects' entries, and musl to none. A table lies in the same
 * object as the entries do. */
static void *table(const struct link_map *object, Elf64_Sxword tag) {
    for (const Elf64_Dyn *entry = object->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag) {
            uintptr_t plain = entry->d_un.d_ptr;
            uintptr_t moved = plain + object->l_addr;
            return (void *)(gap(plain, (uintptr_t)entry) < gap(moved, (uintptr_t)entry) ? plain : moved);
        }
    }
    return NULL;
}

static uint32_t gnu_hash(const char *name) {
    uint32_t hash = 5381;
    while (*name) {
        hash = hash * 33 + (unsigned char)*name++;
    }
    return hash;
}

static bool are_equal(const char *one, const char *other) {
    while (*one && *one == *other) {
        one++;
        other++;
    }
    return *one == *other;
}

/* The indices of symbols, without the last. */
struct range {
    uint32_t start;
    uint32_t end;
};

/* The symbols that may have `name`: its chain in the GNU hash table, or else all. */
static struct range candidates(const struct link_map *object, const char *name) {
    enum { BUCKETS, FIRST_HASHED, BLOOM_WORDS, HEAD_WORDS = 4 };
    const uint32_t *head = table(object, DT_GNU_HASH);
    if (!head || !head[BUCKETS]) {
        const uint32_t *older = table(object, DT_HASH);
        return (struct range){0, older ? older[1] : 0};
    }
    const uint32_t *buckets = head + HEAD_WORDS + (size_t)2 * head[BLOOM_WORDS];
    uint32_t start = buckets[gnu_hash(name) % head[BUCKETS]];
    uint32_t end = start;
    for (bool is_last = !start; !is_last; end++) {
        is_last = buckets[head[BUCKETS] + end - head[FIRST_HASHED]] & 1;
    }
    return (struct range){start, end};
}

Elf64_Sym *stackreel_symbol_in(const struct link_map *object, const char *name) {
    enum { NOT_THE_DEFAULT_VERSION = 0x8000 };
    Elf64_Sym *symbols = table(object, DT_SYMTAB);
    const char *names = table(object, DT_STRTAB);
    const Elf64_Versym *versions = table(object, DT_VERSYM);
    for (struct range rest = candidates(object, name); symbols && names && rest.start < rest.end;
         rest.start++) {
        Elf64_Sym *symbol = &symbols[rest.start];
        if (symbol->st_shndx != SHN_UNDEF && ELF64_ST_BIND(symbol->st_info) != STB_LOCAL &&
            !(versions && versions[rest.start] & NOT_THE_DEFAULT_VERSION) &&
            are_equal(names + symbol->st_name, name)) {
            return symbol;
        }
    }
    return NULL;
}

static const struct link_map *definer_from(const struct link_map *object, const char *name) {
    while (object && !stackreel_symbol_in(object, name)) {
        object = object->l_next;
    }
    return object;
}

const struct link_map *stackreel_own_object(void) {
    const struct link_map *object = first_object();
    while (object && object->l_ld != _DYNAMIC) {
        object = object->l_next;
    }
    return object;
}

const struct link_map *stackreel_definer(const char *name) { return definer_from(first_object(), name); }

const struct link_map *stackreel_interposer(const char *name) {
    const struct link_map *first = stackreel_definer(name);
    return first == stackreel_own_object() ? NULL : first;
}

const struct link_map *stackreel_next_definer(const char *name) {
    const struct link_map *own = stackreel_own_object();
    return own ? definer_from(own->l_next, name) : NULL;
}

void *stackreel_find_next(const char *name) {
    const struct link_map *object = stackreel_next_definer(name);
    const Elf64_Sym *symbol = object ? stackreel_symbol_in(object, name) : NULL;
    /* Only the loader can run an indirect function's resolver, or find anything if it lists no objects. */
    if (symbol ? ELF64_ST_TYPE(symbol->st_info) == STT_GNU_IFUNC : !first_object()) {
        return dlsym(RTLD_NEXT, name);
    }
    return symbol ? (void *)(object->l_addr + symbol->st_value) : NULL;
}
