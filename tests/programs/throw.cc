// Spends its time in throwing, whose last step returns to another place than it was called from.
#include <stdexcept>

static volatile long result;

__attribute__((noinline)) void thrower(int depth) {
    if (depth == 0) {
        throw std::runtime_error("thrown");
    }
    thrower(depth - 1);
    result = result + 1;
}

__attribute__((noinline)) void catcher() {
    try {
        thrower(3);
    } catch (const std::exception &) { result = result + 1; }
}

int main() { // NOLINT(bugprone-exception-escape): `catcher` takes all.
    for (int round = 0; round < 100000; round++) {
        catcher();
    }
}
