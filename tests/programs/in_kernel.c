/* Spends CPU time in the kernel: in `read`, or with the argument `bpf` in a BPF program that is
 * attached to nothing. With a second argument it says when it is set up, and goes on for long. */
#include <fcntl.h>
#include <linux/bpf.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char buffer[1 << 20];

static int load_program(void) {
    static const struct bpf_insn code[] = {
        {.code = BPF_ALU64 | BPF_MOV | BPF_K, .imm = 2000},
        {.code = BPF_ALU64 | BPF_SUB | BPF_K, .imm = 1},
        {.code = BPF_JMP | BPF_JNE | BPF_K, .off = -2},
        {.code = BPF_JMP | BPF_EXIT},
    };
    static union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER,
                                  .insn_cnt = sizeof(code) / sizeof(*code),
                                  .prog_name = "count_down"};
    load.insns = (unsigned long)code;
    load.license = (unsigned long)"MIT";
    return (int)syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof(load));
}

__attribute__((noinline)) int run_program(int program) {
    static union bpf_attr run;
    run.test.prog_fd = program;
    run.test.data_in = (unsigned long)buffer;
    run.test.data_size_in = 64;
    run.test.repeat = 1000;
    return syscall(SYS_bpf, BPF_PROG_TEST_RUN, &run, sizeof(run)) == 0;
}

__attribute__((noinline)) int read_zeros(int zeros) { return read(zeros, buffer, sizeof(buffer)) > 0; }

int main(int count, char **words) {
    int is_bpf = count > 1 && strcmp(words[1], "bpf") == 0;
    int descriptor = is_bpf ? load_program() : open("/dev/zero", O_RDONLY);
    puts("ready");
    fflush(stdout);
    /* `clock` is a system call too, and after every read it would take several percent of the time. */
    int calls_between_clocks = is_bpf ? 1 : 32;
    while (clock() < (count > 2 ? 60 * CLOCKS_PER_SEC : CLOCKS_PER_SEC / 4)) {
        for (int call = 0; call < calls_between_clocks; call++) {
            if (!(is_bpf ? run_program(descriptor) : read_zeros(descriptor))) {
                return 1;
            }
        }
    }
    return 0;
}
