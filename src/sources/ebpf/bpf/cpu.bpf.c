/* Samples the registers and the live stack of whichever target is on the CPU. */
#include "sample.h"

SEC("perf_event")
int stackreel_cpu(struct bpf_perf_event_data *event) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    u32 pid = process_id(task);
    struct sample *sample = is_target(task, pid) ? begin_sample(0, pid, thread_id((u64)task)) : 0;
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
