/* The file of this project that compiles slowly: its macros expand to thousands of statements. */
#define FOUR(step) step step step step

unsigned mix(unsigned value) {
    FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(FOUR(value ^= (value >> 3) * __COUNTER__;)))))))
    return value;
}
