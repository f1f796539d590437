/* Decides which allocations are sampled, and writes records into the buffer's rings. */
#include "recorder.h"

#include <sys/prctl.h>

#include "../bpf/distance.h"

/* How much is copied of a stack whose end is unknown, and of any stack when room is short. */
enum { FOREIGN_STACK_BYTES = 32 << 10, SHORT_STACK_BYTES = 256 };

/* How many eighths of a ring a record may fill. Stacks are cut before a block is lost, and blocks
 * are lost before a free is, which would leave a false leak. */
enum share { FOR_WHOLE_STACKS = 5, FOR_SHORT_STACKS = 7, FOR_FREES = 8 };

__thread struct thread stackreel_thread;
struct buffer *stackreel_buffer;
uint64_t stackreel_recording;
int (*stackreel_clock)(clockid_t, struct timespec *);
const struct frame_reader *stackreel_frame_reader;

/* A copy, since other processes can write to the buffer. */
static uint64_t large_ring_bytes;

/* Where the pid is kept, so that any kind of fork forgets it. */
static uint32_t *known_pid;

uint32_t stackreel_pid(void) {
    uint32_t pid = known_pid ? *known_pid : 0;
    pid = pid ? pid : SYSTEM_CALL(getpid, 0);
    if (known_pid && !*known_pid) {
        *known_pid = pid;
    }
    return pid;
}

/* A child of `vfork` allocates in its parent's heap, and so goes by its parent's ids. */
static uint32_t own_tid(void) {
    struct thread *thread = &stackreel_thread;
    uint32_t pid = stackreel_pid();
    if (thread->pid != pid && SYSTEM_CALL(getpid, 0) == pid) {
        thread->tid = SYSTEM_CALL(gettid, 0);
        STORE(thread->pid, pid);
    }
    return thread->pid == pid ? thread->tid : pid;
}

void stackreel_begin(struct buffer *buffer) {
    known_pid = known_pid ? known_pid : map_uninherited(sizeof(*known_pid));
    stackreel_pid();
    stackreel_find_main_stack();
    large_ring_bytes = buffer->large_ring_bytes;
    STORE(stackreel_buffer, buffer);
    STORE(stackreel_recording, stackreel_recording + 1);
}

static uint64_t now(void) {
    struct timespec time = {0};
    if (stackreel_clock) {
        stackreel_clock(CLOCK_MONOTONIC, &time);
    } else {
        SYSTEM_CALL(clock_gettime, CLOCK_MONOTONIC, &time);
    }
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

/* The generator is SplitMix64. */
static void draw_budget(struct thread *thread) {
    uint64_t mixed = thread->random += 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 30) * 0xbf58476d1ce4e5b9;
    mixed = (mixed ^ mixed >> 27) * 0x94d049bb133111eb;
    thread->budget = distance(mixed >> 32, stackreel_buffer->interval);
}

bool stackreel_is_due(size_t size) {
    struct thread *thread = &stackreel_thread;
    uint64_t recording = LOAD(stackreel_recording);
    if (thread->recording != recording) {
        thread->recording = recording;
        thread->random = now() ^ (uint64_t)own_tid() << 40;
        draw_budget(thread);
    }
    if (LIKELY(size < thread->budget)) {
        thread->budget -= size;
        return false;
    }
    if (!recording) {
        return false;
    }
    uint64_t state = LOAD(stackreel_buffer->state);
    if (state == CLOSED) {
        thread->budget = UINT64_MAX;
    } else {
        draw_budget(thread);
    }
    return state == SAMPLING;
}

/* A ring that has been taken, and the record that is being written into it. */
struct writing {
    struct ring *ring;
    char *bytes;
    uint64_t size;
    uint64_t start;
};

/* Rings are tried in order, so that only as much memory is touched as the reader is behind. */
static bool take_ring(struct writing *writing, uint64_t length, enum share share, uint64_t block) {
    struct buffer *buffer = stackreel_buffer;
    struct thread *thread = &stackreel_thread;
    uint64_t round = LOAD(buffer->round);
    unsigned first = thread->round == round ? thread->ring : 0;
    for (unsigned tried = 0; tried < RINGS; tried++) {
        unsigned number = (first + tried) % RINGS;
        struct ring *ring = &buffer->rings[number];
        uint64_t size = ring_bytes(number, large_ring_bytes);
        uint64_t room = size / 8 * share;
        uint64_t start = LOAD(ring->written);
        if (length > room || start - LOAD(ring->read) > room - length || LOAD(ring->writer) ||
            !REPLACE(ring->writer, 0, block >> SERIAL_BITS)) {
            continue;
        }
        if (LOAD(ring->written) == start) {
            thread->round = round;
            thread->ring = number;
            *writing =
                (struct writing){ring, buffer->bytes + ring_offset(number, large_ring_bytes), size, start};
            return true;
        }
        STORE(ring->writer, 0);
    }
    return false;
}

/* As `take_ring`, but a buffer that was found full is not searched again until the reader has come. */
static bool take_ring_unless_full(struct writing *writing, uint64_t length, enum share share,
                                  uint64_t block) {
    struct buffer *buffer = stackreel_buffer;
    uint64_t *full = share == FOR_FREES ? &buffer->full_for_frees : &buffer->full_for_blocks;
    uint64_t mark = LOAD(buffer->round) + 1;
    if (LOAD(*full) == mark) {
        return false;
    }
    bool is_taken = take_ring(writing, length, share, block);
    if (!is_taken) {
        STORE(*full, mark);
    }
    return is_taken;
}

/* As `take_ring`, if the reader is to be waited for. */
static bool await_ring(struct writing *writing, uint64_t length, enum share share, uint64_t block) {
    while (stackreel_must_wait()) {
        uint64_t round = LOAD(stackreel_buffer->round);
        if (take_ring(writing, length, share, block)) {
            return true;
        }
        if (!stackreel_await_reader(round)) {
            break;
        }
    }
    return false;
}

/* Puts bytes at `offset` in the record, and returns how many could be read. */
static size_t put(const struct writing *writing, uint64_t offset, const void *from, size_t length,
                  bool is_all_there) {
    size_t done = 0;
    while (done < length) {
        uint64_t at = (writing->start + offset + done) & (writing->size - 1);
        size_t part = length - done < writing->size - at ? length - done : writing->size - at;
        size_t copied = part;
        if (is_all_there) {
            copy_bytes(writing->bytes + at, (const char *)from + done, part);
        } else {
            copied = stackreel_copy_carefully(writing->bytes + at, (uintptr_t)from + done, part);
        }
        done += copied;
        if (copied < part) {
            break;
        }
    }
    return done;
}

/* The time is taken while the ring is held, so each ring is in order. */
static void publish(const struct writing *writing, struct record *record, size_t head_bytes) {
    record->time = now();
    put(writing, 0, record, head_bytes, true);
    STORE(writing->ring->written, writing->start + record->length);
    STORE(writing->ring->writer, 0);
}

/* A writer that was waiting when the recording ended has lost nothing of it. */
static void count_loss(uint64_t *losses) {
    if (LOAD(stackreel_buffer->state) != CLOSED) {
        INCREMENT(*losses);
    }
}

void stackreel_record(enum kind kind, uint64_t block, const void *bytes, uint32_t length) {
    struct record record = {.length = sizeof(record) + length, .kind = kind, .block = block};
    struct writing writing;
    if (LOAD(stackreel_buffer->state) == CLOSED) {
        return;
    }
    if (await_ring(&writing, record.length, FOR_FREES, block) ||
        take_ring_unless_full(&writing, record.length, FOR_FREES, block)) {
        put(&writing, sizeof(record), bytes, length, true);
        publish(&writing, &record, sizeof(record));
    } else {
        count_loss(&stackreel_buffer->lost_frees);
    }
}

/* Does nothing. A profiler that may use BPF puts a probe here, to read an interpreter's frames. */
__attribute__((noinline)) HIDDEN void stackreel_sampled(uint64_t block) {
    __asm__ volatile("nop" : : "r"(block) : "memory");
}

static bool write_block(struct allocation *allocation, struct managed_frames frames) {
    struct buffer *buffer = stackreel_buffer;
    uint64_t block = allocation->record.block;
    uintptr_t end = stackreel_stack_end(allocation->sp);
    uint64_t length = end ? end - allocation->sp : FOREIGN_STACK_BYTES;
    length = (length < buffer->stack_bytes ? length : buffer->stack_bytes) / 8 * 8;

    struct writing writing;
    uint64_t head = sizeof(*allocation) + frames.length;
    bool is_whole = await_ring(&writing, head + length, FOR_WHOLE_STACKS, block) ||
                    (LOAD(buffer->full_for_blocks) != LOAD(buffer->round) + 1 &&
                     take_ring(&writing, head + length, FOR_WHOLE_STACKS, block));
    if (!is_whole) {
        head = sizeof(*allocation);
        length = length < SHORT_STACK_BYTES ? length : SHORT_STACK_BYTES;
        if (!take_ring_unless_full(&writing, head + length, FOR_SHORT_STACKS, block)) {
            return false;
        }
    }
    allocation->managed_bytes = head - sizeof(*allocation);
    put(&writing, sizeof(*allocation), frames.bytes, allocation->managed_bytes, true);
    length = put(&writing, head, (const void *)allocation->sp, length, end != 0);
    allocation->record.length = head + length / 8 * 8;
    allocation->tid = own_tid();
    stackreel_sampled(block);
    publish(&writing, &allocation->record, sizeof(*allocation));
    return true;
}

void stackreel_record_block(void *address, size_t size, const struct caller *caller) {
    struct buffer *buffer = stackreel_buffer;
    struct allocation allocation = {
        .record.kind = ALLOCATED, .size = size, .sp = (uintptr_t)(caller + 1), .caller = *caller};
    if (buffer->reader != WITH_PERF_EVENTS) {
        SYSTEM_CALL(prctl, PR_GET_NAME, allocation.thread_name);
        if (buffer->reader == IN_THIS_PROCESS && is_profiler(allocation.thread_name)) {
            return;
        }
    }
    /* If the address is still in the table, its block was freed in some way that was not seen. */
    stackreel_settle(address, stackreel_forget(address), true);

    uint64_t serial = INCREMENT(buffer->blocks) & ((1ULL << SERIAL_BITS) - 1);
    allocation.record.block = (uint64_t)stackreel_pid() << SERIAL_BITS | serial;
    const struct frame_reader *reader = LOAD(stackreel_frame_reader);
    struct managed_frames frames = reader ? reader->read() : (struct managed_frames){0};
    if (!stackreel_remember(address, allocation.record.block) || !write_block(&allocation, frames)) {
        stackreel_forget(address);
        count_loss(&buffer->lost_blocks);
    }
    if (reader) {
        reader->release(frames);
    }
    struct thread *thread = &stackreel_thread;
    thread->last_block = allocation.record.block;
    thread->last_budget = thread->budget;
    thread->freed = 0;
}
