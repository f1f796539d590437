/* Samples the first touch of one page in 64 and of every huge page, and reports the calls that give pages
 * back.
 *
 * Pages are chosen by their addresses, so a page that faults again, as all do after a fork, is not counted
 * twice. A hook on system calls would slow every one of them down. So a call is seen only when it changes the
 * kernel's count of pages, and its arguments are read from the thread's saved registers.
 *
 * Every record carries the kernel's counts, since they are gone once the process has exited. */
#include "handled_fault.h"
#include "sample.h"

/* `ebpf.rs` mirrors these. */
enum category { CATEGORY_PAGE, CATEGORY_CALL };
enum { RECORD_CALL = RECORD_OWN, RECORD_FORK, RECORD_EXEC, RECORD_MOVE, RECORD_RETURNS };
enum flags { HUGE = 1, FOUND_ON_STACK = 2 };

enum growth { GREW_NOT, GREW_SMALL, GREW_HUGE, SAMPLED_ALREADY };
enum backing { BACKED_BY_FILE, ANONYMOUS, SHARED_MEMORY };
enum { CALLS = 9, CALL_MREMAP = 0 };

enum { MM_FILEPAGES, MM_ANONPAGES, MM_SWAPENTS, MM_SHMEMPAGES };
enum { VM_WRITE = 2, VM_SHARED = 8, TMPFS_MAGIC = 0x01021994, PF_FORKNOEXEC = 0x40, MAX_ERRNO = 4095 };

struct settings {
    u64 seed;
    u64 page_shift;
    /* The kernel folds each CPU's changes into a count in batches. A larger rise than this is a huge page. */
    long long largest_batch;
    /* The numbers of the system calls that are reported. */
    long long calls[CALLS];
};

const volatile struct settings settings = {};

struct change {
    u32 kind;
    u32 pid;
    u64 time;
    u64 counts;
    long long call;
    /* For a fork, the child. For a move, the start and the length of the free range that was found. */
    u64 result[2];
    u64 arguments[6];
};

/* The return addresses that return probes have replaced with `trampoline`, for the sample of this time. */
enum { RETURNS = 4 };
struct replaced_returns {
    u32 kind;
    u32 tid;
    u64 time;
    u64 trampoline;
    /* For each, the stack pointer at the function's entry and the true address. */
    u64 calls[RETURNS][2];
};

// NOLINTBEGIN(bugprone-reserved-identifier): a flavour takes `___`.
#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)

struct percpu_counter {
    long long count;
};

struct mm_struct___counted {
    struct percpu_counter rss_stat[4];
    unsigned long brk;
};

struct mm_struct___before_6_2 {
    struct {
        struct {
            long long counter;
        } count[4];
    } rss_stat;
};

struct vm_unmapped_area_info {
    unsigned long length;
};

struct super_block {
    unsigned long s_magic;
};

struct inode {
    struct super_block *i_sb;
};

struct file {
    struct inode *f_inode;
};

struct vm_area_struct___backed {
    unsigned long vm_start;
    unsigned long vm_flags;
    unsigned long vm_pgoff;
    struct file *vm_file;
};

struct return_instance {
    unsigned long stack;
    unsigned long orig_ret_vaddr;
    struct return_instance *next;
};

struct uprobe_task {
    struct return_instance *return_instances;
};

struct task_struct___probed {
    struct uprobe_task *utask;
};

struct xol_area {
    unsigned long vaddr;
};

struct mm_struct___probed {
    struct {
        struct xol_area *xol_area;
    } uprobes_state;
};

#pragma clang attribute pop

#define HAS_PERCPU_COUNTS __builtin_preserve_field_info(((struct mm_struct___counted *)0)->rss_stat, 2)
#define PAGES(mm, member)                                                                                    \
    (HAS_PERCPU_COUNTS ? ((struct mm_struct___counted *)(mm))->rss_stat[member].count                        \
                       : READ(((struct mm_struct___before_6_2 *)(mm))->rss_stat.count[member].counter))

INLINE u64 program_break(struct mm_struct *mm) { return ((struct mm_struct___counted *)mm)->brk; }

/* The anonymous and swapped pages in the low half, and those of shared memory in the high half. */
INLINE u64 counts_of(struct mm_struct *mm) {
    long long own = PAGES(mm, MM_ANONPAGES) + PAGES(mm, MM_SWAPENTS);
    long long shared = PAGES(mm, MM_SHMEMPAGES);
    return (own > 0 ? MIN((u64)own, 0xffffffffULL) : 0) | (shared > 0 ? (u64)shared << 32 : 0);
}

struct latest_count {
    u64 mm;
    long long pages;
};

/* By a hash of the address space. A collision only hides a huge page, which then has no stack. */
enum { COUNT_SLOT_BITS = 12 };
struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1 << COUNT_SLOT_BITS);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct latest_count);
} latest_counts SEC(".maps");

/* How the fault that is being handled on this CPU has changed the count. */
struct fault {
    u32 thread;
    u8 growth;
    u8 is_anonymous;
    /* A hash of the call that was reported last, if no fault has come since. */
    u64 reported_call;
    u64 pointer;
};

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_PERCPU_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, struct fault);
} faults SEC(".maps");

struct {
    MAP_NUMBER(type, BPF_MAP_TYPE_ARRAY);
    MAP_NUMBER(max_entries, 1);
    MAP_TYPE(key, u32);
    MAP_TYPE(value, u32);
} is_sampling SEC(".maps");

static const u64 GOLDEN_RATIO = 0x9E3779B97F4A7C15ULL;

/* The verifier allows no arithmetic on a typed pointer, but forgets the type of what is stored in a map. */
INLINE u64 as_number(void *pointer, struct fault *scratch) {
    *(volatile u64 *)&scratch->pointer = (u64)pointer;
    return *(volatile u64 *)&scratch->pointer;
}

INLINE struct fault *current_fault(void) {
    u32 first = 0;
    return bpf_map_lookup_elem(&faults, &first);
}

INLINE void report(struct change *change) {
    struct task_struct *task = (struct task_struct *)bpf_get_current_task();
    change->pid = process_id(task);
    if (is_target(task, change->pid)) {
        change->time = bpf_ktime_get_ns();
        change->counts = counts_of(bpf_get_current_task_btf()->mm);
        if (bpf_ringbuf_output(&ring, change, sizeof(*change), wake_up_flag()) != 0) {
            count_lost(CATEGORY_CALL);
        }
    }
}

INLINE int is_reported(long long call) {
    for (int index = 0; index < CALLS && call >= 0; index++) {
        if (call == settings.calls[index]) {
            return !is_32_bit_call();
        }
    }
    return 0;
}

/* A page is often first touched inside `malloc`, on which the heap's mode has a return probe. See
 * `prepare_uretprobe` in kernel/events/uprobes.c. */
INLINE void report_replaced_returns(const struct sample *sample) {
    struct task_struct___probed *task = (void *)bpf_get_current_task();
    if (!__builtin_preserve_field_info(task->utask, 2)) {
        return;
    }
    struct uprobe_task *probes = READ(task->utask);
    struct return_instance *call = probes ? READ(probes->return_instances) : 0;
    struct replaced_returns *record = call ? bpf_ringbuf_reserve(&ring, sizeof(*record), 0) : 0;
    if (!record) {
        return;
    }
    struct mm_struct___probed *mm = (void *)READ(((struct task_struct *)task)->mm);
    struct xol_area *area = READ(mm->uprobes_state.xol_area);
    record->kind = RECORD_RETURNS;
    record->tid = sample->tid;
    record->time = sample->time;
    record->trampoline = READ(area->vaddr);
    /* Past the end of the list, the reads fail and give zeros. */
    for (int index = 0; index < RETURNS; index++) {
        record->calls[index][0] = READ(call->stack);
        record->calls[index][1] = READ(call->orig_ret_vaddr);
        call = READ(call->next);
    }
    bpf_ringbuf_submit(record, BPF_RB_NO_WAKEUP);
}

struct page {
    u64 address;
    u32 backing;
    u32 may_be_copied;
    /* For shared memory, a number that is the same in all processes that map the page. */
    u64 identity;
};

static long describe_page(struct task_struct *task, struct vm_area_struct___backed *area, struct page *page) {
    // NOLINTEND(bugprone-reserved-identifier)
    (void)task;
    struct file *file = READ(area->vm_file);
    if (file) {
        struct inode *inode = READ(file->f_inode);
        struct super_block *system = READ(inode->i_sb);
        u64 flags = READ(area->vm_flags);
        u64 index = READ(area->vm_pgoff) + ((page->address - READ(area->vm_start)) >> settings.page_shift);
        int is_shared = flags & VM_SHARED && READ(system->s_magic) == TMPFS_MAGIC;
        page->backing = is_shared ? SHARED_MEMORY : BACKED_BY_FILE;
        page->may_be_copied = (flags & (VM_SHARED | VM_WRITE)) == VM_WRITE;
        page->identity = is_shared ? (u64)inode * GOLDEN_RATIO + index : 0;
    }
    return 0;
}

/* `PageChooser::rank` mirrors it. */
INLINE int is_chosen(u64 address) {
    u64 page = address >> settings.page_shift;
    return (page + ((page / 64 + settings.seed) * GOLDEN_RATIO >> 58)) % 64 == 0;
}

INLINE void take_sample(const struct page *page, u64 flags) {
    u32 first = 0;
    u32 *is_on = bpf_map_lookup_elem(&is_sampling, &first);
    if (!is_on || !*is_on) {
        return;
    }
    struct task_struct *task = bpf_get_current_task_btf();
    u32 pid = process_id((struct task_struct *)bpf_get_current_task());
    if (!is_target((struct task_struct *)bpf_get_current_task(), pid) || !has_user_space(task)) {
        return;
    }
    struct sample *sample = begin_sample(CATEGORY_PAGE, pid, thread_id(bpf_get_current_task()));
    if (!sample) {
        return;
    }
    report_replaced_returns(sample);
    copy_own_stack(sample);
    sample->payload[0] = page->address;
    sample->payload[1] = flags;
    sample->payload[2] = counts_of(task->mm);
    sample->payload[3] = program_break(task->mm);
    sample->payload[4] = page->identity;
    sample->payload[5] = stack_end(sample->registers.sp);
    end_sample(sample);
}

/* A fault that takes memory raises the count, and by how much tells its size. */
SEC("tp_btf/rss_stat")
int stackreel_resident_count(u64 *arguments) {
    struct mm_struct *mm = (struct mm_struct *)arguments[0];
    u32 member = arguments[1];
    struct fault *fault = current_fault();
    if (member == MM_FILEPAGES || !fault) {
        return 0;
    }
    u64 address = as_number(mm, fault);
    long long pages = PAGES(mm, MM_ANONPAGES) + PAGES(mm, MM_SHMEMPAGES);
    u32 slot = address * GOLDEN_RATIO >> (64 - COUNT_SLOT_BITS);
    struct latest_count *latest = bpf_map_lookup_elem(&latest_counts, &slot);
    if (!latest) {
        return 0;
    }
    int is_huge = latest->mm == address && pages - latest->pages > settings.largest_batch;
    int has_changed = latest->mm != address || latest->pages != pages;
    if (has_changed) {
        *latest = (struct latest_count){address, pages};
    }
    struct task_struct *task = bpf_get_current_task_btf();
    if (task->mm != mm) {
        return 0;
    }
    struct user_registers *registers = bpf_task_pt_regs(task);
    if (!is_reported(call_number(registers))) {
        *fault = (struct fault){.thread = task->pid,
                                .growth = is_huge ? GREW_HUGE : GREW_SMALL,
                                .is_anonymous = member == MM_ANONPAGES};
        struct handled_fault *handled =
            HAS_PERCPU_COUNTS ? find_fault(as_number(arguments, fault), as_number(registers, fault), address)
                              : 0;
        if (handled) {
            fault->growth = SAMPLED_ALREADY;
            if (is_huge || is_chosen(handled->address)) {
                struct page page = {.address = handled->address};
                describe_page(task, (void *)handled->area, &page);
                take_sample(&page, FOUND_ON_STACK | (is_huge ? HUGE : 0));
            }
        }
        return 0;
    }
    /* One call can change the count for each page, which shows only once for each batch. */
    struct change change = {.kind = RECORD_CALL, .call = call_number(registers)};
    copy_arguments(change.arguments, registers, 0);
    u64 hash =
        ((change.arguments[0] + change.call) * GOLDEN_RATIO + change.arguments[1]) * GOLDEN_RATIO + task->pid;
    if (has_changed || fault->reported_call != hash) {
        *fault = (struct fault){.reported_call = hash};
        report(&change);
    }
    return 0;
}

/* On `minor-faults`, which fires once the page is mapped. It takes the faults that the count's hook could
 * not. */
SEC("perf_event")
int stackreel_resident_fault(struct bpf_perf_event_data *event) {
    /* The kernel's `addr` follows `sample_period`. */
    struct page page = {.address = *(u64 *)(event + 1), .backing = ANONYMOUS, .may_be_copied = 1};
    struct task_struct *task = bpf_get_current_task_btf();
    struct fault *fault = current_fault();
    if (!fault) {
        return 0;
    }
    u32 growth = fault->thread == (u32)task->pid ? fault->growth : GREW_NOT;
    int is_anonymous = fault->is_anonymous;
    *fault = (struct fault){};
    if (growth == SAMPLED_ALREADY || (growth != GREW_HUGE && !is_chosen(page.address))) {
        return 0;
    }
    /* Most faults that leave the count as it is take no memory, such as reads of files and of the zero page.
     * But a forked child's copy of its parent's page does, and before Linux 6.2 small pages are counted in
     * batches. */
    int is_forked = (task->group_leader->flags & PF_FORKNOEXEC) != 0;
    /* Looking a mapping up costs an interrupt, so it is done only if the count does not tell enough. */
    if (growth == GREW_NOT ? is_forked || !HAS_PERCPU_COUNTS : !is_anonymous) {
        bpf_find_vma(task, page.address, describe_page, &page, 0);
    }
    int is_copy = is_forked && page.backing == ANONYMOUS;
    int is_batched = !HAS_PERCPU_COUNTS && (page.backing == SHARED_MEMORY || page.may_be_copied);
    if (growth != GREW_NOT || is_copy || is_batched) {
        take_sample(&page, growth == GREW_HUGE ? HUGE : 0);
    }
    return 0;
}

/* `mremap` seeks a free range only when it is about to move a mapping there. */
SEC("tp_btf/vm_unmapped_area")
int stackreel_resident_move(u64 *arguments) {
    struct user_registers *registers = bpf_task_pt_regs(bpf_get_current_task_btf());
    if (call_number(registers) == settings.calls[CALL_MREMAP] && arguments[0] < (u64)-MAX_ERRNO &&
        !is_32_bit_call()) {
        u64 length = ((struct vm_unmapped_area_info *)arguments[1])->length;
        struct change change = {.kind = RECORD_MOVE, .result = {arguments[0], length}};
        copy_arguments(change.arguments, registers, 0);
        report(&change);
    }
    return 0;
}

SEC("tp_btf/sched_process_fork")
int stackreel_resident_fork(u64 *arguments) {
    struct task_struct *child = (struct task_struct *)arguments[1];
    struct fault *scratch = current_fault();
    if (scratch && child->pid == child->tgid) {
        struct change change = {.kind = RECORD_FORK, .result = {thread_id(as_number(child, scratch))}};
        report(&change);
    }
    return 0;
}

SEC("tp_btf/sched_process_exec")
int stackreel_resident_exec(u64 *arguments) {
    (void)arguments;
    struct change change = {.kind = RECORD_EXEC};
    report(&change);
    return 0;
}
