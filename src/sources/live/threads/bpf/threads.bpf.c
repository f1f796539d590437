/* Lists threads with their registers and states. It reads none of their memory. */
#include "states.h"
#include "targets.h"

char licence[] SEC("license") = "Dual MIT/GPL";

/* `task_iterator.rs` mirrors it. Its kernel frames follow it. */
struct thread {
    u32 tid;
    u32 state;
    u64 switches;
    u64 cpu_time;
    u64 main_stack_end;
    u64 tls;
    u32 has_registers;
    u32 kernel_frames;
    struct user_registers registers;
};

/* Too large for the program's own stack. The object has one reader. */
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u64[MAX_BLOCKED_FRAMES]);
} frames SEC(".maps");

/* `task_iterator.rs` mirrors it. */
enum { WANTED_WORDS = 64 };
struct selection {
    /* For kernels that visit every task: the only thread to list, or else the only process. */
    u32 tid;
    u32 pid;
    /* A bit for each thread that is wanted, by the remainder of its id. */
    u64 wanted[WANTED_WORDS];
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct selection);
} selections SEC(".maps");

/* The kernel's `bpf_iter_meta`, whose layout is part of its ABI. */
struct pass {
    void *output;
    u64 session;
    /* How many tasks came before this one. */
    u64 visited;
};

INLINE int is_wanted(struct task_visit *visit, struct task_struct *task, u32 tid) {
    u32 first = 0;
    struct selection *selection = bpf_map_lookup_elem(&selections, &first);
    if (!selection) {
        return 0;
    }
    int has_bit = (selection->wanted[tid / 64 % WANTED_WORDS] >> tid % 64 & 1) != 0;
#ifdef OLDER_KERNELS
    (void)visit;
    if (selection->tid) {
        return selection->tid == tid;
    }
    return has_bit && selection->pid == (has_plain_ids() ? (u32)task->tgid : process_id(task));
#else
    (void)task;
    /* A pass over a single thread lists it whatever the map holds, which saves writing to that. */
    return has_bit || ((struct pass *)visit->meta)->visited == 0;
#endif
}

SEC("iter/task")
int stackreel_threads(struct task_visit *visit) {
    struct task_struct *task = visit->task;
    u32 first = 0;
    u64 *kernel = bpf_map_lookup_elem(&frames, &first);
    if (!task || !kernel) {
        return 0;
    }
    u32 tid = has_plain_ids() ? (u32)task->pid : thread_id((u64)untyped(task));
    if (!is_wanted(visit, task, tid) || scheduled(task)->exit_state) {
        return 0;
    }
    /* In this order, a thread that runs between two listings never looks the same in both. */
    int is_running = is_on_cpu(task);
    u32 bits = state_bits(task);
    struct mm_struct *mm = task->mm;
    struct thread thread = {
        .tid = tid,
        .state = bits ? blocked_state(bits) : RUNNABLE,
        .switches = scheduled(task)->nvcsw + scheduled(task)->nivcsw,
        .cpu_time = scheduled(task)->se.sum_exec_runtime,
        .main_stack_end = mm->start_stack,
        .tls = tls_base(task),
    };
    if (is_running) {
        thread.state = RUNNING;
    } else {
        bpf_probe_read_kernel(&thread.registers, sizeof(thread.registers), entry_registers(task));
        thread.has_registers = !(task->flags & PF_KTHREAD) && mm->end_code && thread.registers.ip;
    }
    long length = 0;
    if (config.kernel_stacks && !is_running) {
        length = bpf_get_task_stack(task, kernel, 8 * MAX_BLOCKED_FRAMES, 0);
    }
    u64 bytes = length > 0 ? length : 0;
    thread.kernel_frames = bytes / 8;
    bpf_seq_write(visit->meta->output, &thread, sizeof(thread));
    OPAQUE(bytes);
    if (bytes <= 8ULL * MAX_BLOCKED_FRAMES) {
        bpf_seq_write(visit->meta->output, kernel, bytes);
    }
    return 0;
}
