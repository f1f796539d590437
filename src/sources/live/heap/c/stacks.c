/* Finds how much of a stack can be copied without a fault. For a thread's own stack that takes no
 * system call, which a sandbox might forbid. */
#include <pthread.h>
#include <sys/auxv.h>
#include <sys/resource.h>
#include <sys/uio.h>

#include "recorder.h"

/* No machine has smaller pages. */
enum { PAGE_BYTES = 4096 };

extern void *__libc_stack_end __attribute__((weak));

static uintptr_t main_end;
static uintptr_t main_bytes;

void stackreel_find_main_stack(void) {
    /* The kernel maps nothing else this close below the main stack. */
    const uintptr_t GAP = 128 << 20;
    struct rlimit limit = {0};
    SYSTEM_CALL(prlimit64, 0, RLIMIT_STACK, NULL, &limit);
    main_bytes = limit.rlim_cur < GAP ? limit.rlim_cur : GAP;
    /* Both lie below the text of the arguments and the environment. */
    main_end = &__libc_stack_end ? (uintptr_t)__libc_stack_end + 16 : getauxval(AT_RANDOM);
}

/* glibc and musl keep a thread's descriptor at the end of its stack. Somewhere in the descriptor
 * are the start and the size of that memory, which are known by saying just that. */
static uintptr_t thread_stack_end(uintptr_t sp) {
    const uintptr_t *descriptor = (const uintptr_t *)pthread_self();
    uintptr_t end = (uintptr_t)descriptor;
    size_t words = (PAGE_BYTES - end % PAGE_BYTES) / sizeof(uintptr_t);
    for (size_t at = 0; sp < end && at + 1 < words; at++) {
        uintptr_t start = descriptor[at];
        if (start >= PAGE_BYTES && start <= sp && start + descriptor[at + 1] - end - 1 < PAGE_BYTES) {
            return end;
        }
    }
    return 0;
}

uintptr_t stackreel_stack_end(uintptr_t sp) {
    return main_end - sp < main_bytes ? main_end : thread_stack_end(sp);
}

size_t stackreel_copy_carefully(void *to, uintptr_t from, size_t length) {
    struct iovec local = {to, length};
    struct iovec remote = {(void *)from, length};
    long copied = SYSTEM_CALL(process_vm_readv, SYSTEM_CALL(gettid, 0), &local, 1, &remote, 1);
    return has_failed(copied) ? 0 : (size_t)copied;
}
