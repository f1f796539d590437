/* The runtimes that have a part in the heap's preloaded library. `build.rs` lists their files. */
#include "python/preloaded.h"
#include "preload.h"

void stackreel_hook_runtimes(void) {
    stackreel_hook_python_allocator();
    stackreel_read_python_frames();
}
