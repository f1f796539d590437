/* Traces the system calls of the targets, as a table from user space describes them. */
#include "io_batches.h"

INLINE u64 argument(struct thread *thread, u64 index) {
    OPAQUE(index);
    return thread->arguments[index % 8];
}

INLINE int has_own_numbers(struct thread *thread, const volatile struct call *call) {
    u8 index = call->numbering_argument;
    return index != NO_ARGUMENT && (argument(thread, index) >> (call->numbering_bit % 64) & 1) != 0;
}

INLINE u8 resolve_operand(struct thread *thread, u64 moves, const volatile struct call *call, int which,
                          u32 scratch) {
    u8 base = call->operands[which].base;
    if (base == NO_ARGUMENT || has_own_numbers(thread, call)) {
        return NO_SLOT;
    }
    /* What stands for the working folder is no descriptor by itself. */
    int descriptor = (int)argument(thread, base);
    if (descriptor < 0 && call->operands[which].name == NO_ARGUMENT) {
        return BAD_DESCRIPTOR;
    }
    return resolve_file(thread, moves, descriptor, which, scratch);
}

INLINE const volatile struct call *call_of(struct thread *thread) {
    return &io.calls[(thread->call - 1) % MAX_CALLS];
}

INLINE u64 word_bytes(struct thread *thread) { return thread->call <= CALLS_PER_ABI ? 8 : 4; }

/* The length of the call's socket address. A `struct msghdr` begins with a pointer to one and its length. */
INLINE u32 address_length(struct thread *thread, const volatile struct call *call) {
    u64 given = argument(thread, call->address + 1);
    if (call->traits & HAS_MESSAGE_HEADER) {
        given = argument(thread, call->address) + word_bytes(thread);
    } else if (call->address_use != RECEIVES) {
        return given;
    }
    u32 length = 0;
    if (given) {
        bpf_probe_read_user(&length, sizeof(length), given);
    }
    return length;
}

/* A call that is given a socket address, or returns one, is about that address. */
SEPARATE int resolve_address(struct thread *thread, s64 result) {
    struct scratch *scratch = scratch_of(PATH_AT_EXIT);
    if (!thread || !scratch || thread->operands[0] >= SLOTS) {
        return 0;
    }
    const volatile struct call *call = call_of(thread);
    struct slot *socket = slot_at(thread, thread->operands[0]);
    u8 use = call->address_use;
    /* A TCP connection ignores the address of a send, and several messages may each have another. */
    if (!socket->protocol || (use == SENDS && socket->protocol == TCP && socket->has_peer) ||
        (use == RECEIVES && result < 0) || (call->traits & RETURNS_MESSAGES && result > 1)) {
        return 0;
    }
    u64 address = argument(thread, call->address), length = address_length(thread, call);
    if (call->traits & HAS_MESSAGE_HEADER) {
        address = word_bytes(thread) == 8 ? user_word(address) : (u32)user_word(address);
    }
    /* The kernel cuts an address that does not fit, but returns its whole length. */
    if (!address || (use == RECEIVES && length > thread->address_room)) {
        return 0;
    }
    struct socket_name *name = socket_name_in(scratch);
    name->protocol = socket->protocol;
    name->is_local = use == BINDS;
    length = read_address(name, address, length);
    if (length) {
        /* These calls have no second operand. */
        thread->operands[0] = SECOND_SLOT;
        thread->slots[SECOND_SLOT].fingerprint = 0;
        send_slot(thread, SECOND_SLOT, RECORD_SOCKET, PATH_AT_EXIT, span_of_socket(length));
    }
    return 0;
}

/* Descriptors are resolved now, since the call may close them. */
SEPARATE int begin_call(struct thread *thread, u64 moves, u32 scratch) {
    if (!thread) {
        return 0;
    }
    const volatile struct call *call = call_of(thread);
    if (call->address_use == RECEIVES) {
        thread->address_room = address_length(thread, call);
    }
    thread->arguments[WORKING_FOLDER] = -100;
    thread->flags = NO_FLAGS;
    thread->entered = bpf_ktime_get_ns();
    thread->operands[0] = resolve_operand(thread, moves, call, 0, scratch);
    thread->operands[1] = resolve_operand(thread, moves, call, 1, scratch);
    return 0;
}

/* The index in the table of the call that is being made. */
INLINE u64 index_of(u32 number) {
    u64 index = MIN(number, OTHER_NUMBERS) + (is_32_bit_call() ? CALLS_PER_ABI : 0);
    OPAQUE(index);
    return index % MAX_CALLS;
}

/* The state of the current thread, if it is a target. */
INLINE struct thread *target_thread(struct globals *globals) {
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
    return thread->is_target ? thread : 0;
}

/* Takes the call from the registers, and returns whether it is traced with these arguments. */
INLINE int take_call(struct thread *thread, struct user_registers *registers, u64 index) {
    enum { MAP_ANONYMOUS = 0x20 };
    copy_arguments(thread->arguments, registers, index >= CALLS_PER_ABI);
    if (io.calls[index].traits & SKIPS_ANONYMOUS && thread->arguments[3] & MAP_ANONYMOUS) {
        return 0;
    }
    thread->call = index + 1;
    thread->number = call_number(registers);
    return 1;
}

SEC("tp_btf/sys_enter")
int stackreel_io_enter(u64 *context) {
    u64 index = index_of(context[1]);
    struct globals *globals = the_globals();
    if (!globals || (io.calls[index].traits & (IS_TRACED | NEVER_RETURNS)) != IS_TRACED) {
        return 0;
    }
    struct thread *thread = target_thread(globals);
    if (thread && take_call(thread, (struct user_registers *)context[0], index)) {
        begin_call(thread, globals->moves, PATH_AT_ENTRY);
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
    /* The count includes the zero, but older kernels return 0 for an empty name. */
    long length = bpf_probe_read_user_str(name, PATH_MAX + 1, address);
    length -= length > 0;
    record->name_lengths[which % 2] = length < 0 ? UNREADABLE_NAME : length;
    if (length <= 0) {
        files->hash = mix(files->hash, length);
        files->is_wanted |= search == FOUND;
        return 0;
    }
    if (*name == '/') {
        record->slots[which % 2] = NO_SLOT;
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
    u64 index = record->slots[which] = thread->operands[which];
    u64 search = 0, address = name == NO_ARGUMENT ? 0 : argument(thread, name);
    record->name_lengths[which] = 0;
    u64 base = index;
    if (index < SLOTS) {
        base = slot_at(thread, index)->path;
        search = slot_at(thread, index)->search;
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
    const volatile struct call *call = call_of(thread);
    u8 slot = result < 0 ? BAD_DESCRIPTOR : resolve_file(thread, moves, (int)result, 0, PATH_AT_EXIT);
    if (slot == BAD_DESCRIPTOR) {
        thread->flags = NO_FLAGS;
    } else {
        thread->operands[0] = slot;
    }
    u64 flags = argument(thread, call->flags);
    if (call->flags != NO_ARGUMENT) {
        int is_read = !(call->traits & POINTS_TO_FLAGS) || !bpf_probe_read_user(&flags, sizeof(flags), flags);
        thread->flags = is_read ? flags : NO_FLAGS;
    }
    return slot != BAD_DESCRIPTOR;
}

INLINE int is_skipped(u32 cpu) { return (io.skipped_cpus[cpu % MAX_CPUS / 64] >> cpu % 64 & 1) != 0; }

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
    } else if (call->address_use) {
        resolve_address(thread, result);
    } else if (call->traits & EXECUTES && result == 0) {
        /* The kernel has copied the name to the new stack, right after the environment. */
        struct mm_struct___io *memory = current_task()->mm;
        OPAQUE(name);
        thread->arguments[name % 8] = READ(memory->env_end);
    }
    struct files files = {.is_wanted = !io.path.last};
    add_operand(&files, thread, record, 0, name);
    /* Flags are a descriptor's, and say nothing of a name below it. */
    record->flags = record->name_lengths[0] && !(call->traits & RETURNS_FILE) ? NO_FLAGS : thread->flags;
    add_operand(&files, thread, record, 1, call->operands[1].name);
    u32 cpu = bpf_get_smp_processor_id();
    if (!files.is_wanted || is_skipped(cpu)) {
        return 0;
    }

    record->call = index;
    record->number = thread->number;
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
        u64 word = word_bytes(thread);
        struct messages messages = {thread->arguments[1] + 7 * word, 8 * word, &record->own};
        bpf_loop(result, add_message, &messages, 0);
    }
    return count_call(thread, record, files.hash);
}

/* Whether the current thread has a seccomp filter that does not allow this call whatever its arguments are.
 * See `seccomp_cache_check_allow` in https://github.com/torvalds/linux/blob/v6.1/kernel/seccomp.c. */
INLINE int may_be_refused(u64 index) {
    if (!HAS_FIELD(struct task_struct___io, seccomp.filter)) {
        return 0;
    }
    struct seccomp_filter___io *filter = current_task()->seccomp.filter;
    if (!filter || index >= OTHER_NUMBERS) {
        return filter != 0;
    }
    u64 *allowed = (u64 *)((char *)filter + OFFSET(struct seccomp_filter___io, cache));
    return !(READ(allowed[index / 64]) >> index % 64 & 1);
}

/* seccomp refuses a call before the entry's tracepoint, so the thread's state may be missing or out of date.
 * Other failures are left alone, since a call with no entry may also have begun before the run. */
SEPARATE int identify_if_refused(u64 index) {
    struct globals *globals = the_globals();
    if (globals && may_be_refused(index)) {
        target_thread(globals);
    }
    return 0;
}

SEC("tp_btf/sys_exit")
int stackreel_io_exit(u64 *context) {
    struct user_registers *registers = (void *)context[0];
    u64 index = index_of(call_number(registers));
    u16 traits = io.calls[index].traits;
    s64 result = (s64)context[1];
    struct globals *globals = the_globals();
    if (!(traits & (IS_TRACED | MOVES_FILES | ENDS_JUMPS)) || !globals) {
        return 0;
    }
    if (traits & MOVES_FILES && result >= 0) {
        __sync_fetch_and_add(&globals->moves, 1);
    }
    /* A return from a signal handler has a negative number, and the result of the call before it. */
    int has_failed = error_of(result) && traits & IS_TRACED && call_number(registers) >= 0;
    if (has_failed) {
        identify_if_refused(index);
    }
    struct thread *thread = bpf_task_storage_get(&io_threads, bpf_get_current_task_btf(), 0, 0);
    /* In another epoch, the call may have begun before a pause. */
    if (!thread || !thread->is_target || thread->seen.epoch != globals->epoch) {
        return 0;
    }
    /* A call that seccomp refuses fails without having begun. */
    if (has_failed && !thread->call && take_call(thread, registers, index)) {
        begin_call(thread, globals->moves, PATH_AT_EXIT);
    }
    int has_begun = thread->call == index + 1 || (thread->call && call_of(thread)->traits & JUMPS);
    if (has_begun && end_call(thread, globals->moves, result, bpf_ktime_get_ns())) {
        send_stack(thread, (struct call_record *)scratch_of(CALL_AT_EXIT));
        record_call(thread);
    }
    thread->call = 0;
    return 0;
}

/* Records a call that never returns as it begins. It is its thread's last, so it needs no batch. */
SEC("tp_btf/sys_enter")
int stackreel_io_last(u64 *context) {
    u64 index = index_of(context[1]);
    struct globals *globals = the_globals();
    if (!globals || (io.calls[index].traits & (IS_TRACED | NEVER_RETURNS)) != (IS_TRACED | NEVER_RETURNS) ||
        io.path.last || is_skipped(bpf_get_smp_processor_id())) {
        return 0;
    }
    struct thread *thread = target_thread(globals);
    struct call_record *record = (void *)scratch_of(LAST_CALL);
    if (!thread || !record) {
        return 0;
    }
    u64 now = bpf_ktime_get_ns();
    /* The other fields of this scratch are never written, and stay zero. */
    record->kind = RECORD_CALL;
    record->call = index;
    record->pid = thread->pid;
    record->tid = thread->tid;
    record->time = now;
    record->own = (struct sums){.calls = 1, .gaps = thread->last_exit ? now - thread->last_exit : 0};
    record->identity = thread->identity;
    record->batch = NO_BATCH;
    record->cpu = bpf_get_smp_processor_id();
    record->flags = NO_FLAGS;
    record->slots[0] = record->slots[1] = NO_SLOT;
    record->has_stack = io.takes_stacks && ring_sixteenths() < SIXTEENTHS_FOR_STACKS;
    record->is_sampled_out = is_sampled_out(index);
    record->is_listed = io.lists_calls && !record->is_sampled_out;
    send_stack(thread, record);
    if (!send(thread, record, sizeof(*record), now)) {
        overflow(globals, record);
    }
    return 0;
}

/* Lets user space forget the thread's paths. */
SEC("tp_btf/sched_process_exit")
int stackreel_io_end(u64 *context) {
    (void)context;
    struct thread *thread = bpf_task_storage_get(&io_threads, bpf_get_current_task_btf(), 0, 0);
    if (thread && thread->has_sent_paths) {
        struct path_record record = {.kind = RECORD_THREAD_END, .tid = thread->tid};
        bpf_ringbuf_output(&ring, &record, sizeof(record), BPF_RB_NO_WAKEUP);
    }
    return 0;
}
