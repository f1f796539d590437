// Calls that exceptions pass through, and one that returns from a `catch` block.
#include <cstdio>
#include <stdexcept>

namespace shop {

__attribute__((noinline)) int pay(int amount) {
    if (amount % 3 == 0) {
        throw std::runtime_error("declined");
    }
    return amount;
}

__attribute__((noinline)) int checkout(int amount) {
    try {
        return pay(amount) + 1;
    } catch (const std::exception &) { return -1; }
}

} // namespace shop

int main() { // NOLINT(bugprone-exception-escape): `checkout` takes all.
    int sum = 0;
    for (int amount = 0; amount < 30; amount++) {
        sum += shop::checkout(amount);
    }
    std::printf("%d\n", sum);
}
