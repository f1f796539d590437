// Functions that are local to their unit, to which GCC gives no linkage name in DWARF.
// With INLINE each is inlined into main, and without it none is.
#ifdef INLINE
#define F __attribute__((always_inline))
#else
#define F __attribute__((noinline))
#endif
volatile long sink;

typedef struct {
    int x;
} Point;
template <class T> struct Box {
    T value;
};

namespace {
struct Hidden {
    F void go(const char *const *, unsigned long) const { sink = 1; }
};
F inline void over(int) { sink = 2; }
F inline void over(const Box<long> &, Point *, void (*)(int, ...), int (&)[3], int Point::*) { sink = 3; }
} // namespace

namespace shop {
F static inline void tax(int rate) {
    auto first = [&](int) F { sink = 4; };
    auto second = [&](int) F {
        [&]() F { sink = 5; }();
        sink = 6;
    };
    struct Local {
        F static void run() { sink = 7; }
    };
    first(rate);
    second(rate);
    Local::run();
}
} // namespace shop

int main(int count, char **words) {
    int three[3];
    Hidden().go(words, 0);
    over(count);
    over(Box<long>(), nullptr, nullptr, three, &Point::x);
    shop::tax(count);
    [&](long &) F { sink = 8; }(const_cast<long &>(sink));
    return 0;
}
