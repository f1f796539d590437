// A short compile. The compiler also evaluates STEPS steps of a constant expression.
#include <algorithm>
#include <vector>

#ifndef STEPS
#define STEPS 0
#endif

constexpr unsigned checksum(unsigned steps) {
    unsigned sum = 0;
    for (unsigned step = 0; step < steps; step++) {
        sum = (sum * 31) + step;
    }
    return sum;
}

unsigned smallest(std::vector<unsigned> &numbers) {
    constexpr unsigned offset = checksum(STEPS);
    return *std::min_element(numbers.begin(), numbers.end()) + offset;
}
