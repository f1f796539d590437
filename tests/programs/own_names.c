/* Allocates by mimalloc's or tcmalloc's own names, whichever prefix `OWN` adds. With an argument, it first
 * waits until the file `go` exists. */
#include <stddef.h>
#include <unistd.h>

#ifdef MIMALLOC
#define OWN(name) mi_##name
#else
#define OWN(name) tc_##name
#endif
#define FRAME __attribute__((noipa))

void *OWN(malloc)(size_t size);
void *OWN(calloc)(size_t count, size_t size);
void *OWN(realloc)(void *old, size_t size);
void *OWN(memalign)(size_t alignment, size_t size);
int OWN(posix_memalign)(void **address, size_t alignment, size_t size);
void *OWN(new)(size_t size);
void OWN(free)(void *address);

static void *volatile kept;

FRAME static void by_malloc(void) { kept = OWN(malloc)(1000); }
FRAME static void by_calloc(void) { kept = OWN(calloc)(3, 1000); }
FRAME static void by_realloc(void) { kept = OWN(realloc)(OWN(malloc)(10), 400000); }
FRAME static void by_memalign(void) { kept = OWN(memalign)(256, 8000); }
FRAME static void by_new(void) { kept = OWN(new)(5000); }

FRAME static void by_posix_memalign(void) {
    void *address;
    kept = OWN(posix_memalign)(&address, 64, 6000) == 0 ? address : NULL;
}

FRAME static void churn(void) {
    for (int count = 0; count < 100; count++) {
        OWN(free)(kept = OWN(malloc)(200));
    }
}

int main(int count, char **words) {
    (void)words;
    if (count > 1 && write(1, "ready\n", 6) == 6) {
        while (access("go", F_OK) != 0) {
            usleep(1000);
        }
    }
    by_malloc();
    by_calloc();
    by_realloc();
    by_memalign();
    by_new();
    by_posix_memalign();
    churn();
}
