/* The way into the recorder for the Rust allocator, which links it. */
#include "recorder.h"

__attribute__((used)) HIDDEN void stackreel_allocated_by(void *address, size_t size, size_t unused,
                                                         const struct caller *caller) {
    (void)unused;
    stackreel_record_block(address, size, caller);
}

WITH_CALLER(stackreel_allocated, stackreel_allocated_by);
