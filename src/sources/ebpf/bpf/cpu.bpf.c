/* Samples the registers and the live stack of whichever target is on the CPU. */
#include "sample.h"

SEC("perf_event")
int stackreel_cpu(struct bpf_perf_event_data *event) {
    int is_outermost = has_plain_ids();
    u64 ids = bpf_get_current_pid_tgid();
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    /* One that has been waited for has given its ids up. */
    if (!bpf_get_current_task_btf()->thread_pid) {
        return 0;
    }
    u32 pid = is_outermost ? ids >> 32 : process_id(task);
    struct sample *sample =
        is_target(task, pid) ? begin_sample(0, pid, is_outermost ? ids : thread_id((u64)task)) : 0;
    if (!sample) {
        return 0;
    }
    copy_own_stack(sample);
    if (config.kernel_stacks) {
        sample->pieces += copy_kernel_stack(event);
    }
    sample->facts[0] = event->sample_period;
    sample->facts[1] = bpf_ktime_get_ns() - sample->time;
    end_sample(sample);
    return 0;
}
