/* With -DPLUGIN, a library that allocates and frees; with -DPOOL too, from an allocator of its own.
 * Without, a program that loads `plugin.so` by its run path, in the way that its argument names. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define FRAME __attribute__((noipa))

static void *volatile kept;

// NOLINTBEGIN(clang-analyzer-unix.Malloc)
#ifdef PLUGIN
#ifdef POOL
static char pool[1 << 16];
void *malloc(size_t size) { return size <= sizeof(pool) ? pool : NULL; }
void free(void *block) { kept = block; }
#endif

__attribute__((constructor)) static void at_load(void) { kept = calloc(1, 111); }
void keep(void) { kept = malloc(2222); }
void release(void *block) { free(block); }
#else
FRAME static void *lent(void) { return kept = malloc(3333); }

int main(int count, char **words) {
    const char *way = words[count - 1];
    int has_namespace = !strcmp(way, "namespace");
    int flags = (strcmp(way, "lazy") ? RTLD_NOW : RTLD_LAZY) | RTLD_DEEPBIND;
    void *plugin = has_namespace ? dlmopen(LM_ID_NEWLM, "plugin.so", RTLD_NOW) : dlopen("plugin.so", flags);
    if (!plugin) {
        return 1;
    }
    ((void (*)(void))dlsym(plugin, "keep"))();
    if (!has_namespace) {
        ((void (*)(void *))dlsym(plugin, "release"))(lent());
        /* As Python's ctypes finds it. */
        ((void (*)(void *))dlsym(plugin, "free"))(lent());
    }
    return 0;
}
#endif
// NOLINTEND(clang-analyzer-unix.Malloc)
