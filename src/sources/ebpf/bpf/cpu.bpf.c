/* Samples the registers and the live stack of whichever target is on the CPU. */
#include "stack.h"
#include "targets.h"

/* The helpers that read memory are open only to programs that are compatible with the GPL. */
char licence[] SEC("license") = "Dual MIT/GPL";

enum { USER_CODE_64 = 0x33 };

SEC("raw_tracepoint/sched_process_fork")
int stackreel_fork(u64 *arguments) {
    inherit_mark((struct task_struct *)arguments[0], (struct task_struct *)arguments[1]);
    return 0;
}

/* Kernel threads have no user space, a process that exits has given it up, and during an
 * exec the registers still belong to the old program. */
INLINE int has_user_space(struct task_struct *task) {
    struct mm_struct *mm = READ(task->mm);
    return !(READ(task->flags) & PF_KTHREAD) && mm && READ(mm->end_code);
}

SEC("perf_event")
int stackreel_cpu(struct bpf_perf_event_data *event) {
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = process_id(task);
    if (!is_target(pid)) {
        return 0;
    }

    u64 time = bpf_ktime_get_ns();
    u64 used = bpf_ringbuf_query(&ring, BPF_RB_AVAIL_DATA);
    struct sample *sample = bpf_ringbuf_reserve(&ring, sizeof(struct sample), 0);
    if (!sample) {
        u32 first = 0;
        u64 *count = bpf_map_lookup_elem(&lost, &first);
        if (count) {
            __sync_fetch_and_add(count, 1);
        }
        return 0;
    }
    sample->kind = RECORD_SAMPLE;
    sample->cpu = bpf_get_smp_processor_id();
    sample->time = time;
    sample->pid = pid;
    sample->tid = thread_id(bpf_get_current_task());
    sample->pieces = 0;
    bpf_probe_read_kernel(&sample->registers, sizeof(sample->registers), bpf_task_pt_regs(task));
    sample->has_registers = has_user_space(task) && sample->registers.ip;

    /* As the ring fills, stacks get shorter, so that a sample is cut long before one is lost. */
    u64 spare = config.ring_bytes - config.ring_bytes / 8;
    u64 limit = used < spare ? MIN(config.stack_bytes, (spare - used) / 4) : 0;
    if (sample->has_registers && (sample->registers.cs & 0xffff) == USER_CODE_64) {
        sample->pieces = copy_stack(pid, sample->registers.sp, limit);
    }
    if (config.kernel_stacks) {
        sample->pieces += copy_kernel_stack(event);
    }
    /* The timer skips the ticks that fall due while this runs, so the sample stands for them too. */
    u64 period = event->sample_period;
    sample->period = period * (1 + (bpf_ktime_get_ns() - time) / period);
    /* A wake-up costs the target an interrupt, so the reader mostly comes by itself. */
    bpf_ringbuf_submit(sample, used > config.ring_bytes / 16 ? BPF_RB_FORCE_WAKEUP : BPF_RB_NO_WAKEUP);
    return 0;
}
