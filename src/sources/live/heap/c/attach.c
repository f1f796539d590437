/* How a process that has the preloaded library finds the profiler, and makes itself known. */
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "preload.h"

/* In a child that has just been forked, it is still the parent's. */
static uint64_t own_pid;

static uint64_t hexadecimal(const char **text) {
    uint64_t number = 0;
    while (**text) {
        char digit = *(*text)++;
        if (digit == ':') {
            break;
        }
        number = number * 16 + (digit <= '9' ? digit - '0' : digit - 'a' + 10);
    }
    return number;
}

const char *stackreel_variable(const char *name_and_sign) {
    for (char **entry = environ; entry && *entry; entry++) {
        size_t same = 0;
        while (name_and_sign[same] && name_and_sign[same] == (*entry)[same]) {
            same++;
        }
        if (!name_and_sign[same]) {
            return *entry + same;
        }
    }
    return NULL;
}

/* Else the profiler would take this process's ids for those of others. */
static bool is_in_pid_namespace(uint64_t inode) {
    struct stat status = {0};
    return SYSTEM_CALL(newfstatat, AT_FDCWD, "/proc/self/ns/pid", &status) != 0 || status.st_ino == inode;
}

/* System V memory needs no descriptor, and leaves nothing behind. If the profiler is gone, its id
 * may be that of other memory by now, which lacks the cookie. */
static struct buffer *attach(const char *id_and_cookie) {
    long address = id_and_cookie ? SYSTEM_CALL(shmat, hexadecimal(&id_and_cookie)) : -1;
    if (has_failed(address)) {
        return NULL;
    }
    struct buffer *buffer = (struct buffer *)address;
    if (buffer->cookie != hexadecimal(&id_and_cookie) || LOAD(buffer->state) == CLOSED ||
        !is_in_pid_namespace(buffer->pid_namespace)) {
        SYSTEM_CALL(shmdt, address);
        return NULL;
    }
    /* It holds the stacks of other processes. */
    SYSTEM_CALL(madvise, address, sizeof(*buffer) + ring_offset(RINGS, buffer->large_ring_bytes),
                MADV_DONTDUMP);
    return buffer;
}

static void announce_program(void) {
    enum { ROOM = 1 << 20 };
    char *bytes = map_uninherited(ROOM);
    if (!bytes) {
        return;
    }
    SYSTEM_CALL(prctl, PR_GET_NAME, bytes);
    long length = NAME_BYTES;
    long file = SYSTEM_CALL(openat, AT_FDCWD, "/proc/self/maps", O_RDONLY | O_CLOEXEC);
    for (long part; (part = SYSTEM_CALL(read, file, bytes + length, ROOM - length)) > 0;) {
        length += part;
    }
    SYSTEM_CALL(close, file);
    stackreel_record(EXECUTED, own_pid << SERIAL_BITS, bytes, (length + 7) / 8 * 8);
    SYSTEM_CALL(munmap, bytes, ROOM);
}

void stackreel_attach(void) {
    struct buffer *buffer = attach(stackreel_variable("STACKREEL_HEAP="));
    if (buffer) {
        INCREMENT(buffer->programs);
        stackreel_begin(buffer);
        own_pid = stackreel_pid();
        if (buffer->reader == WITHOUT_PERF_EVENTS) {
            announce_program();
        }
    }
}

void stackreel_after_fork(void) {
    /* Children that went on with their parent's budget would all be sampled alike. */
    stackreel_thread.budget = stackreel_thread.recording = 0;
    uint64_t parent = own_pid;
    own_pid = stackreel_pid();
    if (stackreel_buffer->reader == WITHOUT_PERF_EVENTS) {
        stackreel_record(FORKED, own_pid << SERIAL_BITS | parent, NULL, 0);
    }
}
