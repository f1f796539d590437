/* Waits for room in the buffer, when the reader has asked for every allocation. */
#include <sys/prctl.h>

#include "recorder.h"

/* From `linux/futex.h`, which not every toolchain has. */
enum { FUTEX_WAIT = 0, FUTEX_TID_MASK = 0x3fffffff };

/* Nobody wakes the writers when the reader dies, so they look again this often. */
enum { NAP_NANOSECONDS = 100000000 };

/* A reader in this process may need a lock that the waiting thread holds, so it gets only this many naps. */
enum { NAPS_FOR_OWN_READER = 20 };

/* One more than the round in which such a reader was given up on. */
static uint64_t stalled;

bool stackreel_must_wait(void) {
    const struct buffer *buffer = stackreel_buffer;
    return LOAD(buffer->awaited_thread) & FUTEX_TID_MASK && LOAD(buffer->state) != CLOSED;
}

bool stackreel_await_reader(uint64_t round) {
    const struct buffer *buffer = stackreel_buffer;
    bool is_own = buffer->reader == IN_THIS_PROCESS;
    char name[NAME_BYTES] = {0};
    if (is_own &&
        (LOAD(stalled) == round + 1 || (SYSTEM_CALL(prctl, PR_GET_NAME, name) == 0 && is_profiler(name)))) {
        return false;
    }
    for (unsigned naps = 0; LOAD(buffer->round) == round; naps++) {
        if (is_own && naps == NAPS_FOR_OWN_READER) {
            STORE(stalled, round + 1);
            return false;
        }
        if (!stackreel_must_wait()) {
            return false;
        }
        const struct timespec nap = {0, NAP_NANOSECONDS};
        SYSTEM_CALL(futex, &buffer->round, FUTEX_WAIT, (uint32_t)round, &nap);
    }
    return true;
}
