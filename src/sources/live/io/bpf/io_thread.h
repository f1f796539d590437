/* What is kept for each thread: its call in progress, and the paths of the files that it used last. */
#pragma once

#include "io_paths.h"
#include "io_sockets.h"
#include "sample.h"

struct slot {
    /* Stands for the file and for all that its path depends on. While it is the same, so is the path. */
    u64 fingerprint;
    /* A hash of the path. */
    u64 path;
    /* How far the search for the wanted part has come at its end. */
    u64 search;
    /* Whether user space has the path. */
    u32 is_sent;
    /* Of a socket. */
    u16 protocol;
    u16 has_peer;
};

/* All that can change whether a thread is a target, or what it is called. */
struct thread_key {
    u64 epoch;
    u64 program;
    u64 cgroups;
    u64 comm[2];
};

struct thread {
    struct thread_key seen;
    /* A random number that changes whenever `seen` does. */
    u64 identity;
    u32 pid;
    u32 tid;
    u32 is_target;
    /* One more than the index of the call in progress, or 0. */
    u32 call;
    u64 entered;
    u64 last_exit;
    u64 arguments[8];
    u32 number;
    /* The size of the buffer that the call is to put a socket address in. */
    u32 address_room;
    u32 flags;
    u8 operands[2];
    u8 has_sent_paths;
    /* Those of `should_take_stack`, for calls with and without a batch. */
    u64 debts[2];
    /* That of the batch of the call that is ending. */
    u64 key;
    u64 random;
    u64 woke;
    struct slot slots[SLOTS];
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_TASK_STORAGE);
    MAP_NUMBER(map_flags, BPF_F_NO_PREALLOC);
    MAP_TYPE(key, int);
    MAP_TYPE(value, struct thread);
} io_threads SEC(".maps");

INLINE struct slot *slot_at(struct thread *thread, u64 index) {
    OPAQUE(index);
    struct slot *slot = &thread->slots[MIN(index, SLOTS - 1)];
    OPAQUE(slot);
    return slot;
}

INLINE struct globals *the_globals(void) {
    u32 only = 0;
    return bpf_map_lookup_elem(&global_state, &only);
}

/* A wake-up costs the target microseconds, so in a flood there is one a millisecond. */
INLINE int send(struct thread *thread, void *record, u64 length, u64 now) {
    int wakes = now - thread->woke > 1000000 && wake_up_flag() == BPF_RB_FORCE_WAKEUP;
    if (wakes) {
        thread->woke = now;
    }
    OPAQUE(length);
    u64 flag = wakes ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP;
    return length <= MAX_RECORD && bpf_ringbuf_output(&ring, record, length, flag) == 0;
}

/* Sends user space what is in a slot now, if that has changed. `span` is as from `write_path`. */
INLINE void send_slot(struct thread *thread, u64 index, u32 kind, u32 name, u64 span) {
    struct scratch *scratch = scratch_of(name);
    struct slot *slot = slot_at(thread, index);
    u64 start = span >> 32, length = (u32)span - start;
    u64 path = hash_text(name, start, length);
    if (scratch && (path != slot->path || !slot->is_sent)) {
        slot->path = path;
        slot->search =
            search_text(name, start, length, kind == RECORD_SOCKET && io.wants_addresses ? FOUND : 0);
        struct path_record *record = (void *)text_at(scratch, start - sizeof(*record));
        *record = (struct path_record){kind, thread->tid, index};
        slot->is_sent = send(thread, record, sizeof(*record) + length, thread->entered);
        thread->has_sent_paths = 1;
    }
}

INLINE u64 span_of_socket(u64 length) { return (u64)PATH_END << 32 | (PATH_END + length); }

/* Finds the path or the address of the file that is now in a slot. */
SEPARATE int fill_slot(struct thread *thread, u64 index, u64 mount, u64 dentry, u32 name) {
    struct scratch *scratch = scratch_of(name);
    if (!thread || !scratch) {
        return 0;
    }
    struct slot *slot = slot_at(thread, index);
    u64 length = name_socket(name, dentry);
    slot->protocol = socket_name_in(scratch)->protocol;
    slot->has_peer = length && !socket_name_in(scratch)->is_local;
    /* Any thread that shares a socket can give it another address, so that is looked up for each call. */
    if (slot->protocol) {
        slot->fingerprint = 0;
    }
    u64 span = length ? span_of_socket(length) : write_path(name, mount, dentry);
    send_slot(thread, index, length ? RECORD_SOCKET : RECORD_PATH, name, span);
    return 0;
}

/* A read of kernel memory costs far more than its bytes do, so the front of a file is read at once. */
enum { FRONT_BYTES = 80 };
#define FILE_FIELD(type, field)                                                                              \
    (OFFSET(struct file___io, field) + sizeof(type) <= FRONT_BYTES                                           \
         ? *(type *)(front + OFFSET(struct file___io, field))                                                \
         : (type)READ(file->field))

/* Puts the file of a descriptor, or the working folder, into a slot, and returns which.
 *
 * Addresses are reused at once, so the fingerprint also has the inode's number, and the operations
 * that tell anonymous inodes apart. It lasts only some milliseconds, since files also move in ways that
 * are not seen here, as through io_uring or on a server. */
INLINE u8 resolve_file(struct thread *thread, u64 moves, int descriptor, int is_second, u32 scratch) {
    enum { AT_FDCWD = -100, O_CLOEXEC = 02000000, LIFETIME_BITS = 24 };
    struct task_struct___io *task = current_task();
    u64 index = FOLDER_SLOT, inode_number = 0, operations = 0;
    struct position position;
    if (descriptor == AT_FDCWD) {
        bpf_probe_read_kernel(&position, sizeof(position), &task->fs->pwd);
    } else {
        struct fdtable___io *table = task->files->fdt;
        u32 number = descriptor;
        struct file___io *file = number < table->max_fds ? READ(table->fd[number]) : 0;
        char front[FRONT_BYTES] __attribute__((aligned(8)));
        if (!file || bpf_probe_read_kernel(front, sizeof(front), file)) {
            return BAD_DESCRIPTOR;
        }
        position = (struct position){FILE_FIELD(u64, f_path.mnt), FILE_FIELD(u64, f_path.dentry)};
        struct inode___io *inode = (void *)FILE_FIELD(u64, f_inode);
        inode_number = READ(inode->i_ino);
        operations = FILE_FIELD(u64, f_op);
        index = number % DESCRIPTOR_SLOTS;
        if (!is_second) {
            u64 closes = READ(table->close_on_exec[number / 64]) >> number % 64 & 1;
            thread->flags = (FILE_FIELD(u32, f_flags) & ~O_CLOEXEC) | closes * O_CLOEXEC;
        }
    }
    index = is_second ? SECOND_SLOT : index;

    u64 age = (moves << 16) + (thread->entered >> LIFETIME_BITS);
    u64 fingerprint =
        thread->identity + blend(age, inode_number, operations, position.mount, position.dentry);
    struct slot *slot = slot_at(thread, index);
    if (slot->fingerprint != fingerprint || !slot->is_sent) {
        slot->fingerprint = fingerprint;
        fill_slot(thread, index, position.mount, position.dentry, scratch);
        if (scratch == PATH_AT_ENTRY) {
            thread->entered = bpf_ktime_get_ns();
        }
    }
    return index;
}

/* Notices a new thread, program, name or cgroup, and only then asks whether it is a target. */
INLINE void identify(struct thread *thread, u64 epoch) {
    struct task_struct___io *task = current_task();
    u64 *comm = (u64 *)task->comm;
    struct thread_key now = {epoch,
                             task->self_exec_id,
                             config.scope == SCOPE_CGROUP ? (u64)READ(task->cgroups) : 0,
                             {comm[0], comm[1]}};
    struct thread_key *seen = &thread->seen;
    if (epoch == seen->epoch && now.program == seen->program && now.cgroups == seen->cgroups &&
        now.comm[0] == seen->comm[0] && now.comm[1] == seen->comm[1]) {
        return;
    }
    struct task_struct *plain = (struct task_struct *)bpf_get_current_task();
    u32 tid = thread_id((u64)plain);
    /* A thread that execs takes its process's id, under which user space has other paths. */
    if (tid != thread->tid) {
        for (int index = 0; index < SLOTS; index++) {
            thread->slots[index].is_sent = 0;
        }
    }
    thread->last_exit = epoch == seen->epoch ? thread->last_exit : 0;
    thread->call = 0;
    *seen = now;
    thread->identity = thread->random = mix(mix(thread->identity, writer()), bpf_ktime_get_ns());
    thread->pid = process_id(plain);
    thread->tid = tid;
    thread->is_target = is_target(plain, thread->pid) && is_wanted_comm(comm[0], comm[1]);
}
