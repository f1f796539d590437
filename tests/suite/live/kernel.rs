//! The kernel's frames, in each output and from perf's recordings.

use crate::support::*;

with_each_source!(
    kernel_frames_lie_above_the_users_in_every_format,
    #[ignore = "slow: long recordings"]
    bpf_programs_are_named
);

const READ: &str = "main;read_zeros;do_syscall_64_[k];vfs_read_[k]";

fn with_program() -> Option<Scratch> {
    can_see_kernel_stacks().then(|| {
        let scratch = Scratch::new();
        scratch.shell(&format!("cc -O2 {} -o in_kernel", program_source("in_kernel.c"))).ok();
        scratch
    })
}

fn replay(scratch: &Scratch, file: &str) -> Stacks {
    scratch.shell(&format!("HOME=$PWD $0 replay {file} -o again.folded")).ok();
    scratch.stacks("again.folded")
}

fn kernel_frames_lie_above_the_users_in_every_format(source: &str) {
    let Some(scratch) = with_program() else { return };
    let plain = scratch.record(&format!("{source} -- ./in_kernel"));
    assert!(plain.under("read_zeros").total() > 0 && !plain.to_string().contains("_[k]"), "{plain}");

    let stacks =
        scratch.record(&format!("{source} --kernel-stacks -o a.reel -o a.pb.gz -o a.data -- ./in_kernel"));
    stacks.assert_time(READ, 250);
    for file in ["a.reel", "a.pb.gz", "a.data"] {
        assert_eq!(
            replay(&scratch, file).whole().under(READ).total(),
            stacks.whole().under(READ).total(),
            "{file}"
        );
    }
    if has_program("perf") {
        let script = scratch.shell("HOME=$PWD perf script -i a.data -F ip,sym,dso").ok().stdout;
        assert!(script.contains(" vfs_read ([kernel.kallsyms])") && script.contains(" read_zeros (/"));
    }
}

fn in_program(stacks: &Stacks) -> Stacks {
    stacks
        .whole()
        .under("main;run_program")
        .matching(|frames| frames.last().unwrap().ends_with("_count_down_[k]"))
}

fn bpf_programs_are_named(source: &str) {
    let Some(scratch) = with_program() else { return };
    let is_listed = std::fs::read("/proc/sys/net/core/bpf_jit_kallsyms").is_ok_and(|it| it == b"1\n");
    if !requires("net.core.bpf_jit_kallsyms at 1", is_listed) {
        return;
    }
    let flags = format!("{source} --kernel-stacks -o a.reel -o a.data");
    let loaded_meanwhile = scratch.record(&format!("{flags} -- ./in_kernel bpf"));
    assert!(in_program(&loaded_meanwhile).total() > 150_000_000, "{loaded_meanwhile}");
    for file in ["a.reel", "a.data"] {
        assert_eq!(in_program(&replay(&scratch, file)).total(), in_program(&loaded_meanwhile).total());
    }
    let server = scratch.serve("./in_kernel", "bpf on");
    let loaded_before = scratch.record(&format!("{flags} --pid {} --sample-rate 999 -d 500ms", server.pid()));
    assert!(2 * in_program(&loaded_before).total() > loaded_before.total(), "{loaded_before}");
}

#[test]
fn perfs_files_and_pipes_are_named_by_the_kernel_that_runs() {
    let Some(scratch) = with_program().filter(|_| can_record_with_perf()) else { return };
    let record =
        "HOME=$PWD timeout 60 perf record -q -N --no-bpf-event -e cpu-clock -F 999 --call-graph dwarf";
    // Under a pipe, perf sends its target's output to standard error.
    for output in ["-o in", "-o - >in"] {
        let stolen = StolenTime::start();
        scratch.shell(&format!("{record} {output} -- ./in_kernel")).ok();
        replay(&scratch, "in").assert_time_or_more(READ, 250, stolen.milliseconds());
    }
}

#[test]
fn hidden_symbols_cost_one_warning_and_the_kernels_names() {
    let Some(scratch) = with_program().filter(|_| can_unshare()) else { return };
    let record = "$0 record --kernel-stacks -o out.folded -- ./in_kernel";
    let ran =
        scratch.shell(&format!("unshare --mount sh -c 'mount --bind /dev/null /proc/kallsyms; {record}' $0"));
    assert_eq!(ran.ends(0, "symbols were hidden").stderr.matches("warning:").count(), 1);
    let stacks = scratch.stacks("out.folded");
    let bare = |frames: &[String]| frames.last().unwrap().starts_with("[kernel]+0x");
    stacks.assert_mostly(&stacks.under("main;read_zeros").matching(bare));
}

#[test]
#[ignore = "slow: runs in a guest"]
fn a_module_is_named_in_a_guest() {
    if !has_guest() {
        return;
    }
    let modules = concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/lib/modules");
    for kernel in KERNELS {
        let scratch = Scratch::new();
        scratch
            .shell(&format!(
                "cp {modules}/{kernel}.*/kernel/drivers/block/brd.ko* . && unxz -f *.xz; ls brd.ko"
            ))
            .ok();
        let write = "dd if=/dev/zero of=/dev/ram0 bs=1M count=50 oflag=direct";
        let script = format!(
            "insmod brd.ko rd_nr=1 rd_size=262144
            ./stackreel record --source ebpf --kernel-stacks --sample-rate 99 -o out.folded -o a.data -- {write}
            ./stackreel replay a.data -o again.folded"
        );
        scratch.in_guest(kernel, &script, &[]).ok();
        let [live, replayed] = ["out.folded", "again.folded"]
            .map(|file| scratch.stacks(file).under("vfs_write_[k];brd_submit_bio_[k]").total());
        assert!(live > 0 && live == replayed, "{kernel}: {}", scratch.stacks("again.folded"));
    }
}
