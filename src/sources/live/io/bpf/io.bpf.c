/* Traces the file calls of the targets, as a table from user space describes them. */
#include "io_batches.h"

INLINE u64 argument(struct thread *thread, u64 index) {
    OPAQUE(index);
    return thread->arguments[index % 8];
}

INLINE int has_own_numbers(struct thread *thread, const volatile struct call *call) {
    u8 index = call->numbering_argument;
    return index != NO_ARGUMENT && (argument(thread, index) >> (call->numbering_bit % 64) & 1) != 0;
}

INLINE u8 place_operand(struct thread *thread, u64 moves, const volatile struct call *call, int which) {
    u8 base = call->operands[which].base;
    if (base == NO_ARGUMENT || has_own_numbers(thread, call)) {
        return NO_PLACE;
    }
    /* What stands for the working folder is no descriptor by itself. */
    int descriptor = (int)argument(thread, base);
    if (descriptor < 0 && call->operands[which].name == NO_ARGUMENT) {
        return BAD_DESCRIPTOR;
    }
    return place_file(thread, moves, descriptor, which, PATH_AT_ENTRY);
}

/* Descriptors are resolved now, since the call may close them. */
SEPARATE int begin_call(struct thread *thread, u64 moves) {
    if (!thread) {
        return 0;
    }
    const volatile struct call *call = &io.calls[(thread->call - 1) % MAX_CALLS];
    thread->arguments[WORKING_FOLDER] = -100;
    thread->flags = NO_FLAGS;
    thread->entered = bpf_ktime_get_ns();
    thread->operands[0] = place_operand(thread, moves, call, 0);
    thread->operands[1] = place_operand(thread, moves, call, 1);
    return 0;
}

/* The index in the table of the call that is being made, or MAX_CALLS if it is of no interest. */
INLINE u64 index_of(u64 number) {
    u64 index = number + (is_32_bit_call() ? CALLS_PER_ABI : 0);
    OPAQUE(index);
    index %= MAX_CALLS;
    return number < CALLS_PER_ABI && io.calls[index].traits & (IS_TRACED | MOVES_FILES) ? index : MAX_CALLS;
}

SEC("tp_btf/sys_enter")
int stackreel_io_enter(u64 *context) {
    enum { MAP_ANONYMOUS = 0x20 };
    u64 index = index_of(context[1]);
    struct globals *globals = the_globals();
    if (index >= MAX_CALLS || !globals || !(io.calls[index].traits & IS_TRACED)) {
        return 0;
    }
    struct thread *thread =
        bpf_task_storage_get(&io_threads, bpf_get_current_task_btf(), 0, BPF_LOCAL_STORAGE_GET_F_CREATE);
    if (!thread) {
        struct task_struct *task = (struct task_struct *)bpf_get_current_task();
        if (is_target(task, process_id(task))) {
            count_lost(CATEGORY_UNFOLLOWED);
        }
        return 0;
    }
    identify(thread, globals->epoch);
    if (!thread->is_target) {
        return 0;
    }
    copy_arguments(thread->arguments, (struct user_registers *)context[0], index >= CALLS_PER_ABI);
    if (!(io.calls[index].traits & MAPS && thread->arguments[3] & MAP_ANONYMOUS)) {
        thread->call = index + 1;
        begin_call(thread, globals->moves);
    }
    return 0;
}

struct messages {
    u64 length_field;
    u64 stride;
    struct sums *sums;
};

static long add_message(u64 index, struct messages *messages) {
    u32 length = 0;
    bpf_probe_read_user(&length, sizeof(length), messages->length_field + index * messages->stride);
    messages->sums->bytes += length;
    return 0;
}

/* What an operand adds to the knowledge of a call. */
struct files {
    u64 hash;
    u64 name_bytes;
    u64 is_wanted;
};

/* Names are read only now, when the kernel has brought their pages in. */
SEPARATE int add_name(struct files *files, u64 address, u32 which, u64 search) {
    struct scratch *scratch = scratch_of(CALL_AT_EXIT);
    if (!files || !scratch) {
        return 0;
    }
    struct call_record *record = (void *)scratch;
    u64 start = sizeof(*record) + files->name_bytes;
    char *name = text_at(scratch, start);
    long length = bpf_probe_read_user_str(name, PATH_MAX + 1, address) - 1;
    record->name_lengths[which % 2] = length < 0 ? UNREADABLE_NAME : length;
    if (length <= 0) {
        files->hash = mix(files->hash, length);
        files->is_wanted |= search == FOUND;
        return 0;
    }
    if (*name == '/') {
        record->places[which % 2] = NO_PLACE;
        search = 0;
    } else if (search != FOUND) {
        search |= advance(&io.path, search, '/');
    }
    files->hash = mix(files->hash, hash_text(CALL_AT_EXIT, start, length));
    files->name_bytes += length;
    files->is_wanted |= search_text(CALL_AT_EXIT, start, length, search) == FOUND;
    return 0;
}

INLINE void add_operand(struct files *files, struct thread *thread, struct call_record *record, u32 which,
                        u8 name) {
    u64 index = record->places[which] = thread->operands[which];
    u64 search = 0, address = name == NO_ARGUMENT ? 0 : argument(thread, name);
    record->name_lengths[which] = 0;
    u64 base = index;
    if (index < PLACES) {
        base = place_at(thread, index)->path;
        search = place_at(thread, index)->search;
    }
    files->hash = files->hash * 3 + base;
    if (address) {
        add_name(files, address, which, search);
    } else {
        files->is_wanted |= search == FOUND;
    }
}

/* An open that succeeds is about the file that it led to, as the calls that follow are. */
SEPARATE int end_open(struct thread *thread, u64 moves, s64 result) {
    if (!thread) {
        return 0;
    }
    const volatile struct call *call = &io.calls[(thread->call - 1) % MAX_CALLS];
    u8 place = result < 0 ? BAD_DESCRIPTOR : place_file(thread, moves, (int)result, 0, PATH_AT_EXIT);
    if (place == BAD_DESCRIPTOR) {
        thread->flags = NO_FLAGS;
    } else {
        thread->operands[0] = place;
    }
    u64 flags = argument(thread, call->flags);
    if (call->flags != NO_ARGUMENT) {
        int is_read = !(call->traits & POINTS_TO_FLAGS) || !bpf_probe_read_user(&flags, sizeof(flags), flags);
        thread->flags = is_read ? flags : NO_FLAGS;
    }
    return place != BAD_DESCRIPTOR;
}

/* Describes the call in the scratch, and returns whether it is still to be recorded. */
SEPARATE int end_call(struct thread *thread, u64 moves, s64 result, u64 now) {

    struct call_record *record = (void *)scratch_of(CALL_AT_EXIT);
    if (!thread || !record) {
        return 0;
    }
    u32 index = (thread->call - 1) % MAX_CALLS;
    const volatile struct call *call = &io.calls[index];
    u8 name = call->operands[0].name;
    if (call->traits & RETURNS_FILE) {
        name = end_open(thread, moves, result) ? NO_ARGUMENT : name;
    }
    struct files files = {.is_wanted = !io.path.last};
    add_operand(&files, thread, record, 0, name);
    /* Flags are a descriptor's, and say nothing of a name below it. */
    record->flags = record->name_lengths[0] && !(call->traits & RETURNS_FILE) ? NO_FLAGS : thread->flags;
    add_operand(&files, thread, record, 1, call->operands[1].name);
    u32 cpu = bpf_get_smp_processor_id();
    if (!files.is_wanted || io.skipped_cpus[cpu % MAX_CPUS / 64] >> cpu % 64 & 1) {
        return 0;
    }

    record->call = index;
    record->cpu = cpu;
    record->time = now;
    record->result = result;
    record->own = (struct sums){
        .calls = 1,
        .nanoseconds = now - thread->entered,
        .bytes = call->traits & RETURNS_BYTES && result > 0 ? result : 0,
        .gaps = thread->last_exit ? thread->entered - thread->last_exit : 0,
    };
    thread->last_exit = now;
    if (call->traits & RETURNS_MESSAGES && result > 0) {
        /* A `struct mmsghdr` is seven words and a length. */
        u64 word = index < CALLS_PER_ABI ? 8 : 4;
        struct messages messages = {thread->arguments[1] + 7 * word, 8 * word, &record->own};
        bpf_loop(result, add_message, &messages, 0);
    }
    return count_call(thread, record, files.hash);
}

SEC("tp_btf/sys_exit")
int stackreel_io_exit(u64 *context) {
    u64 index = index_of(call_number((struct user_registers *)context[0]));
    s64 result = (s64)context[1];
    struct globals *globals = the_globals();
    if (index >= MAX_CALLS || !globals) {
        return 0;
    }
    if (io.calls[index].traits & MOVES_FILES && result >= 0) {
        __sync_fetch_and_add(&globals->moves, 1);
    }
    struct thread *thread = bpf_task_storage_get(&io_threads, bpf_get_current_task_btf(), 0, 0);
    if (!thread) {
        return 0;
    }
    /* A call that seccomp refuses ends without having begun, and one may have begun before a pause. */
    if (thread->call == index + 1 && thread->seen.epoch == globals->epoch &&
        end_call(thread, globals->moves, result, bpf_ktime_get_ns())) {
        send_stack(thread);
        record_call(thread);
    }
    thread->call = 0;
    return 0;
}

/* Lets user space forget the thread's paths. */
SEC("tp_btf/sched_process_exit")
int stackreel_io_end(u64 *context) {
    (void)context;
    struct thread *thread = bpf_task_storage_get(&io_threads, bpf_get_current_task_btf(), 0, 0);
    if (thread && thread->has_told) {
        struct path_record record = {.kind = RECORD_THREAD_END, .tid = thread->tid};
        bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_NO_WAKEUP);
    }
    return 0;
}
