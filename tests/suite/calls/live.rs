//! Probes on `tests/programs/calls.*`, whose calls are known.

use serde_json::Value;

use crate::support::*;

pub const RECORD: &str = "record -o out.folded --stats-json stats.json";
pub const SHAPES: &str =
    "--calls quick --calls descend --calls may_jump --calls choose --calls delegate --calls dispatch";

fn built() -> Option<Scratch> {
    can_use_uprobes().then(|| {
        let scratch = Scratch::new();
        scratch.compile("calls", "cc", "calls.c", "-O2 -g -ldl");
        scratch
    })
}

fn calls_of(scratch: &Scratch, function: &str) -> Value {
    scratch.json("stats.json")["calls"][function].take()
}

/// The calls that returned, and those that did not.
fn counts(scratch: &Scratch, function: &str) -> [u64; 2] {
    ["count", "unfinished"].map(|it| calls_of(scratch, function)[it].as_u64().unwrap())
}

pub fn assert_shapes(scratch: &Scratch) {
    let found =
        ["quick", "descend", "may_jump", "choose", "delegate", "dispatch"].map(|it| counts(scratch, it));
    assert_eq!(found, [[52, 0], [10, 0], [15, 5], [12, 0], [12, 0], [12, 0]]);
    assert!(calls_of(scratch, "delegate")["min"].as_u64() >= Some(2_000_000), "its tail calls sleep");
    let callers = calls_of(scratch, "quick")["callers"].take();
    assert_eq!([&callers["from_left"]["count"], &callers["from_right"]["count"]], [30, 10]);
    let stacks = scratch.stacks("out.folded").whole().under("main;delegate");
    assert_eq!(calls_of(scratch, "delegate")["sum"], stacks.total());
}

#[test]
fn calls_of_every_shape_are_counted_and_the_program_does_as_it_would() {
    let Some(scratch) = built() else { return };
    let ran = scratch.stackreel(&format!("{RECORD} -o run.reel {SHAPES} -- ./calls shapes")).ok();
    assert_eq!(ran.stdout, scratch.shell("./calls shapes").ok().stdout);
    assert_shapes(&scratch);
    assert!(ran.stderr.contains("some calls of dispatch end in a tail call"), "{ran:?}");
    assert!(ran.stderr.contains("may_jump: 15 calls in ") && !ran.stderr.contains("probes cost"), "{ran:?}");

    scratch.stackreel("replay run.reel -o again.folded --stats-json again.json").ok();
    assert_eq!(scratch.read("again.folded"), scratch.read("out.folded"));
    assert_eq!(scratch.json("again.json")["calls"], scratch.json("stats.json")["calls"]);
    assert!(scratch.stackreel("diff run.reel run.reel").ok().stdout.contains("calls"));
}

#[test]
fn exceptions_pass_through_probed_functions() {
    if can_use_uprobes() && has_program("g++") {
        let scratch = Scratch::new();
        scratch.compile("shop", "g++", "calls.cc", "-O2");
        let ran =
            scratch.stackreel(&format!("{RECORD} --calls pay --calls shop::checkout(int) -- ./shop")).ok();
        assert_eq!(ran.stdout, "310\n");
        assert_eq!(["pay", "shop::checkout(int)"].map(|it| counts(&scratch, it)), [[20, 10], [30, 0]]);
    }
}

#[test]
fn a_flood_of_calls_is_counted_in_full_and_its_cost_gets_a_warning() {
    let Some(scratch) = built() else { return };
    let _lock = TimingLock::acquire();
    scratch
        .stackreel(&format!("{RECORD} --calls quick -- ./calls flood 20000"))
        .ends(0, "probes cost over 5%");
    let callers = calls_of(&scratch, "quick")["callers"].take();
    assert_eq!([&callers["from_left"]["count"], &callers["from_right"]["count"]], [20_000, 2000]);

    let others = scratch.stackreel(&format!("{RECORD} --calls ends_in_quick -- ./calls flood 30000"));
    others.ends(0, "tail calls are no longer followed");
    assert_eq!(counts(&scratch, "ends_in_quick"), [0, 0]);
}

#[test]
fn a_function_that_cannot_be_probed_gets_an_error_that_says_why() {
    let Some(scratch) = built() else { return };
    let record =
        |function: &str| scratch.stackreel(&format!("{RECORD} --calls {function} -- ./calls sell 1"));
    record("desend").ends(1, "near names are descend");
    record("only_inlined").ends(1, "it was inlined");
    scratch.stackreel(&format!("{RECORD} -e usdt:shop:stale -- ./calls sell 1")).ends(0, "has such a probe");
    scratch.stackreel(&format!("{RECORD} --slower-than 1ms -- true")).ends(2, "--calls");
}

#[test]
fn a_library_that_is_loaded_later_and_a_child_get_probes() {
    let Some(scratch) = built() else { return };
    scratch.compile("plugin.so", "cc", "calls.c", "-O2 -shared -fPIC -fno-semantic-interposition");
    // A script hides the files from the guess that is made at the start. The programs wait for their probes.
    scratch.write("run.sh", "./calls await_probe\n./calls plugin ./plugin.so\n:");
    scratch
        .stackreel(&format!("{RECORD} --calls quick --calls probed_last -- sh run.sh"))
        .ends(0, "before uprobes could be placed");
    assert_eq!(counts(&scratch, "quick"), [10, 0]);
}

#[test]
#[cfg(target_arch = "x86_64")]
fn constants_get_no_probes_after_a_call_that_never_returns_or_in_a_file_that_was_overwritten() {
    let Some(scratch) = built() else { return };
    scratch.compile("constants", "cc", "constants.c", "-O2");
    assert_eq!(scratch.stackreel(&format!("{RECORD} --calls check -- ./constants")).ok().stdout, "0\n");
    assert_eq!(counts(&scratch, "check"), [1, 0]);

    scratch.write("deploy.sh", "cp constants $1 && exec $1");
    let ran = scratch.stackreel(&format!("{RECORD} --calls quick -- sh deploy.sh ./calls"));
    assert_eq!(ran.stdout, "0\n", "{ran:?}");
}

#[test]
fn slower_than_keeps_the_waits_of_slow_calls_live_and_in_a_replay() {
    let Some(scratch) = built() else { return };
    let modes = "--calls request --offcpu --view off-cpu";
    scratch.stackreel(&format!("record {modes} -o run.reel -- ./calls requests")).ok();
    scratch.stackreel("replay run.reel --slower-than 250ms --view off-cpu -o replayed.folded").ok();
    let live = scratch.record(&format!("{modes} --slower-than 250ms -- ./calls requests"));
    for stacks in [live, scratch.stacks("replayed.folded")] {
        assert!(stacks.under("request;stall").total() > 250_000_000, "{stacks}");
        assert_eq!(stacks.under("idle").total(), 0, "{stacks}");
    }
}

/// The bytes of the process's memory at its symbol `name`, in a program that is not position-independent.
fn memory_at(scratch: &Scratch, pid: u32, name: &str) -> [u8; 2] {
    let address = scratch.shell(&format!("nm fixed | sed -n 's/ . {name}$//p'")).ok().stdout;
    let (memory, mut bytes) = (std::fs::File::open(format!("/proc/{pid}/mem")).unwrap(), [0; 2]);
    let address = u64::from_str_radix(address.trim(), 16).unwrap();
    std::os::unix::fs::FileExt::read_exact_at(&memory, &mut bytes, address).unwrap();
    bytes
}

#[test]
fn a_running_process_is_probed_and_is_as_before_once_the_recorder_is_killed() {
    let Some(scratch) = built() else { return };
    scratch.compile("fixed", "cc", "calls.c", "-O2 -no-pie -ldl");
    let server = scratch.serve("./fixed", "serve");
    let state = || ["quick", "sold_semaphore"].map(|it| memory_at(&scratch, server.pid(), it));
    let (before, pid) = (state(), server.pid());

    let flags = format!("{RECORD} --calls quick -e usdt:shop:sold --pid {pid} -d forever");
    let recorder = scratch.start(STACKREEL, &flags);
    eventually(|| state().iter().zip(before).all(|(now, before)| *now != before));
    drop(recorder);
    eventually(|| state() == before);

    scratch.stackreel(&format!("{RECORD} --calls getppid --pid {pid} -d 500ms")).ok();
    assert!(scratch.stacks("out.folded").under("main;sell;getppid").total() > 0);
}

const TRACEPOINTS: &str =
    "record -o {view}.folded -e usdt:shop:sold,syscalls:sys_enter_getppid -- ./calls sell 3000";

fn assert_tracepoints(scratch: &Scratch) {
    for view in ["usdt_shop_sold", "syscalls_sys_enter_getppid"] {
        assert_eq!(scratch.stacks(&format!("{view}.folded")).under("sell").total(), 3000, "{view}");
    }
}

#[test]
fn every_hit_of_a_tracepoint_is_counted_by_stack() {
    let Some(scratch) = built().filter(|_| can_unshare()) else { return };
    let list = "unshare --mount sh -c 'mount -t tracefs none /mnt && test -d /mnt/events/syscalls'";
    if requires("tracepoints of system calls", try_script(list).is_ok()) {
        scratch.stackreel(TRACEPOINTS).ok();
        assert_tracepoints(&scratch);
        scratch.stackreel("record -o out.folded -e sched:sched_swich -- true").ends(1, "sched:sched_switch");
    }
}

#[test]
#[ignore = "slow: builds Go programs"]
fn go_is_timed_while_its_stacks_move_and_its_goroutines_change_threads() {
    for go in ["go", "go1.26"].into_iter().filter(|go| can_use_uprobes() && has_program(go)) {
        let scratch = Scratch::new();
        Ran::of(scratch.command(go, "build -ldflags=-s -o calls").arg(program_source("calls.go"))).ok();
        let functions = ["main.handle", "main.grow", "main.rescue", "main.fail"];
        let flags = functions.map(|it| format!("--calls {it}")).join(" ");
        let ran = scratch.stackreel(&format!("{RECORD} {flags} -- ./calls")).ok();
        assert_eq!(ran.stdout, "done\n");
        assert_eq!(functions.map(|it| counts(&scratch, it)), [[4, 0], [400, 0], [4, 0], [0, 4]]);

        let slow = scratch.record("--profile --calls main.handle --slower-than 40ms -- ./calls");
        assert!(slow.under("main.handle;main.spin").total() > 0, "{slow}");
        assert_eq!(slow.under("main.bystander").total(), 0, "{slow}");
        scratch.stackreel(&format!("{RECORD} --calls main.onlyInlined -- ./calls")).ends(1, "it was inlined");
    }
}

#[test]
#[ignore = "slow: runs in a guest"]
fn calls_and_tracepoints_work_in_a_guest_with_the_oldest_kernel() {
    if let Some(scratch) = built().filter(|_| has_guest()) {
        let script = format!("./stackreel {RECORD} {SHAPES} -- ./calls shapes && ./stackreel {TRACEPOINTS}");
        scratch.in_guest(KERNELS[0], &script, &[]).ok();
        assert_shapes(&scratch);
        assert_tracepoints(&scratch);
    }
}

#[test]
fn top_finds_a_function_of_a_stripped_program_under_the_symbol_path() {
    let Some(scratch) = built().filter(|_| has_program("objcopy")) else { return };
    scratch.shell("mkdir debug && objcopy --only-keep-debug calls debug/it && strip calls").ok();
    let ran = scratch.stackreel("top --calls quick --symbol-path debug -- ./calls shapes").ok();
    assert!(ran.stdout.contains("quick"), "{ran:?}");
}

#[test]
fn the_lease_on_a_program_ends_when_no_process_runs_it() {
    let Some(scratch) = built() else { return };
    scratch.write(
        "script",
        "./calls shapes; inode=$(stat -c %i calls)
         for try in $(seq 20); do
             sleep 0.5; grep -q \"LEASE.*:$inode \" /proc/locks || exec echo released
         done",
    );
    // The exit status says whether the probes came before the program's end, which does not matter here.
    let ran = scratch.stackreel(&format!("{RECORD} --calls quick -- sh script"));
    assert!(ran.stdout.contains("released"), "{ran:?}");
}
