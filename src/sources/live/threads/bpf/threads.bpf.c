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

#ifdef OLDER_KERNELS

/* These kernels visit every task, whichever were asked for. */
struct filter {
    /* The only thread to list, or else the only process. */
    u32 tid;
    u32 pid;
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct filter);
} filters SEC(".maps");

INLINE int is_wanted(struct task_struct *task) {
    struct filter *filter = only_entry(&filters);
    if (!filter) {
        return 0;
    }
    if (filter->tid) {
        return filter->tid == (has_plain_ids() ? (u32)task->pid : thread_id((u64)untyped(task)));
    }
    return !filter->pid || filter->pid == (has_plain_ids() ? (u32)task->tgid : process_id(task));
}

#else

INLINE int is_wanted(struct task_struct *task) { return task != 0; }

#endif

SEC("iter/task")
int stackreel_threads(struct task_visit *visit) {
    struct task_struct *task = visit->task;
    u32 first = 0;
    u64 *kernel = bpf_map_lookup_elem(&frames, &first);
    if (!task || !kernel || scheduled(task)->exit_state || !is_wanted(task)) {
        return 0;
    }
    /* In this order, a thread that runs between two listings never looks the same in both. */
    int is_running = is_on_cpu(task);
    u32 bits = state_bits(task);
    struct mm_struct *mm = task->mm;
    struct thread thread = {
        .tid = thread_id((u64)untyped(task)),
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
