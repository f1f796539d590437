// Allocates with each kind of `new`, and with jemalloc's own functions if it has them.
#include <cstdint>
#include <cstdio>
#include <cstring>
#include <new>

#define FRAME extern "C" __attribute__((noipa))

extern "C" __attribute__((weak)) void *mallocx(size_t, int);
extern "C" __attribute__((weak)) void *rallocx(void *, size_t, int);
extern "C" __attribute__((weak)) void sdallocx(void *, size_t, int);

struct Plain {
    char bytes[1000];
};

struct alignas(128) Aligned {
    char bytes[2048];
};

// Leaks are what this program is for.
// NOLINTBEGIN(clang-analyzer-cplusplus.NewDeleteLeaks)
static void *volatile kept;
static volatile size_t too_much = SIZE_MAX / 4;
static int handled;

template <class T> static T *seen(T *object) { return static_cast<T *>(kept = object); }

FRAME void by_new() { kept = new Plain; }
FRAME void by_array() { kept = new char[3000]; }
FRAME void by_aligned() { kept = new Aligned; }
FRAME void by_nothrow() { kept = new (std::nothrow) char[4000]; }

FRAME void deleted() {
    delete seen(new Plain);
    delete[] seen(new char[3000]);
    delete seen(new Aligned);
}

FRAME bool throws() {
    std::set_new_handler([] { handled++, std::set_new_handler(nullptr); });
    try {
        kept = new char[too_much];
    } catch (const std::bad_alloc &) { return handled == 1 && !seen(new (std::nothrow) char[too_much]); }
    return false;
}

FRAME void by_mallocx() {
    sdallocx(mallocx(100, 0), 100, 0);
    kept = rallocx(mallocx(10, 0), 5000, 0);
}
// NOLINTEND(clang-analyzer-cplusplus.NewDeleteLeaks)

int main(int count, char **words) {
    auto has_word = [=](const char *word) { return count > 1 && strcmp(words[1], word) == 0; };
    if (!has_word("no-throwing") && !throws()) {
        return 1;
    }
    by_new();
    by_array();
    by_aligned();
    by_nothrow();
    deleted();
    if (has_word("mallocx")) {
        by_mallocx();
    }
}
