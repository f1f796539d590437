//! Every native mode, Python and Go on arm64, in an emulated guest whose processor signs return addresses.

use crate::calls::live::{RECORD as RECORD_CALLS, SHAPES, assert_shapes};
use crate::heap::programs::{RECORD_ALL, assert_family};
use crate::support::*;

const CC: &str = "aarch64-linux-gnu-gcc";
const SIGNED: &str = "-mbranch-protection=standard";

/// One test, since the guest runs one script at a time, and other tests would wait for it idly.
#[test]
#[ignore = "slow: runs in a guest"]
fn every_mode_has_whole_stacks_in_a_guest() {
    if has_arm64_guest() && has_program(CC) && has_program("go1.26") {
        cpu_time_with_either_source();
        python_and_go();
        waits_locks_and_the_scheduler();
        dumps();
        file_calls();
        heaps();
        resident_memory();
        function_calls();
    }
}

/// A folder with `tests/programs/NAME.c` in it as `NAME`.
fn with_program(name: &str) -> Scratch {
    let scratch = Scratch::new();
    scratch.compile(name, CC, &format!("{name}.c"), &format!("{AS_SHIPPED} {SIGNED}"));
    scratch
}

#[track_caller]
fn run(scratch: &Scratch, script: &str) -> Ran {
    scratch.in_guest(ARM64, script, &[]).ok()
}

fn cpu_time_with_either_source() {
    let scratch = with_program("work");
    scratch.write("all.sh", "./work both 100; ./work signal-stack; ./work sparse; ./work vdso");
    run(
        &scratch,
        "./stackreel --source ebpf --sample-rate 99 -o ebpf.folded -o run.reel -- sh -e all.sh
        ./stackreel --source perf --sample-rate 99 -o perf.folded -- ./work both 100",
    );
    for source in ["ebpf", "perf"] {
        let stacks = scratch.stacks(&format!("{source}.folded"));
        stacks.assert_time("_start;main;both;larger;spend", 300);
        stacks.assert_paths(&["_start;main;both;smaller;spend"]);
    }
    let stacks = scratch.stacks("ebpf.folded");
    stacks.assert_paths(&["main;interrupted;handler;larger", "main;sparse;larger", "main;read_clock"]);
    stacks.assert_mostly(&stacks.whole());

    scratch.stackreel("replay run.reel -o again.folded").ok();
    assert!(scratch.read("again.folded") == scratch.read("ebpf.folded"), "this machine replays it otherwise");
}

fn python_and_go() {
    let scratch = Scratch::new();
    for (name, source) in [("stacks", "."), ("requests", "../requests.go")] {
        let mut build = scratch.command("go1.26", "build -buildvcs=false -ldflags=-w -o");
        build.arg(scratch.path(name)).arg(source).current_dir(program_source("go_stacks"));
        Ran::of(build.env("GOARCH", "arm64").env("CGO_ENABLED", "1").env("CC", CC)).ok();
    }
    scratch.write(
        "hot.py",
        "import time
def hot():
    while time.process_time() < 1.5: sorted(range(1000), key=inner)
def inner(number): return -number
def nap(): time.sleep(2)
hot()
nap()",
    );
    // A program's first samples lack its runtime's help, so each begins with work that needs none.
    let scenarios = "compute compute compute trace trace clock clock c c";
    scratch.write("all.sh", format!("python3 -S hot.py; ./stacks {scenarios}; ./requests 5 500"));
    let modes = "--source ebpf --profile --wall --sample-rate 49";
    run(&scratch, &format!("./stackreel {modes} -o run.reel -o {{view}}.folded -- sh -e all.sh"));

    let (cpu, wall) = (scratch.stacks("on-cpu.folded"), scratch.stacks("wall.folded"));
    cpu.assert_paths(&[
        "_start;<module> (hot.py:6);hot (hot.py:3);inner (hot.py:4)",
        "runtime.goexit;main.main;main.compute;main.folded;main.inner;main.hot",
        "runtime.goexit;main.main;main.trace;runtime.systemstack;runtime.callers.func1",
        "runtime.goexit;main.main;main.callC;runtime.cgocall;runtime.asmcgocall;c_work",
    ]);
    // These call the vdso on the thread's own stack.
    let is_clock = |frame: &String| ["runtime.nanotime1", "runtime.walltime"].contains(&&**frame);
    let clocks = cpu.under("stacks").matching(|frames| frames.iter().any(is_clock));
    assert!(clocks.whole().under("main.clock;time.Now").total() * 2 > clocks.total(), "{clocks}");

    wall.assert_paths(&["<module> (hot.py:7);nap (hot.py:5)", "runtime.goexit;main.idle;runtime.gopark"]);
    let paying = scratch.stackreel("replay run.reel --view on-cpu --where route=/pay -o - --format folded");
    let paying = Stacks::parse(&paying.ok().stdout);
    paying.assert_paths(&["runtime.goexit;main.main;main.pay;main.spin"]);
    assert_eq!(paying.under("main.browse").total(), 0, "{paying}");
}

fn waits_locks_and_the_scheduler() {
    let scratch = with_program("waits");
    let modes = "--offcpu --locks --wall --sample-rate 19 --pmu --pmu-output pmu.json";
    let ran =
        run(&scratch, &format!("./stackreel --source ebpf {modes} -o {{view}}.folded -- ./waits locks"));
    let truth: serde_json::Value = serde_json::from_str(&ran.stdout).unwrap();
    let milliseconds = |function: &str| truth[function]["off"].as_i64().unwrap() / 1_000_000;
    let waits = scratch.stacks("off-cpu.folded");
    waits.assert_time("_start;main;locks;time_out", milliseconds("time_out"));
    // The program may also wait for the CPU at the loader's very first instruction.
    let loading = waits.matching(|frames| frames.iter().any(|it| it.starts_with("ld-linux")));
    assert_eq!(loading.whole().total(), loading.total(), "{loading}");
    scratch.stacks("mutex.folded").assert_time("_start;main;locks;contend", milliseconds("contend"));
    scratch.stacks("lock-holders.folded").assert_paths(&["holder"]);
    scratch.stacks("wall.folded").assert_paths(&["_start;main;locks;time_out"]);
    // It sleeps four times in `time_out` alone, and the kernel counts all its switches.
    let sleeps = scratch.json("pmu.json")["processes"][0]["voluntary"].as_u64().unwrap();
    assert!((4..truth["switches"].as_u64().unwrap() + 10).contains(&sleeps), "{sleeps} of {truth}");
}

fn dumps() {
    let scratch = with_program("waits");
    run(
        &scratch,
        "./waits serve >ready & until [ -s ready ]; do sleep 1; done
        for source in ebpf perf; do ./stackreel dump --source $source --pid $! -o $source.folded; done",
    );
    for source in ["ebpf", "perf"] {
        scratch.stacks(&format!("{source}.folded")).assert_paths(&[
            "_start;main;serve;pause",
            "deep;nest;parked",
            "interrupted;raise;handler;parked",
            "locked_out;contend",
        ]);
    }
}

fn file_calls() {
    let scratch = with_program("files");
    let flags = "-trace-families FS,Network -path .log -fields stack,path -count bytes";
    run(&scratch, &format!("./stackreel io {flags} -o out.folded -- ./files basics"));
    assert_eq!(scratch.stacks("out.folded").whole().under("main;/scratch;/a.log").total(), 1120);
}

/// A static program takes uprobes, and another the preloaded library.
fn heaps() {
    for (linking, notice) in [("", ""), ("-static", "watched by uprobes")] {
        let scratch = Scratch::new();
        scratch.compile("heap", CC, "heap.c", &format!("{AS_SHIPPED} {SIGNED} {linking}"));
        run(&scratch, &format!("./stackreel {RECORD_ALL} -- ./heap family")).ends(0, notice);
        assert_family(&scratch);
    }
}

fn resident_memory() {
    let scratch = with_program("pages");
    run(&scratch, "./stackreel --memory --source ebpf -o out.folded -- ./pages kept unmapped advised");
    let stacks = scratch.stacks("out.folded").whole();
    for (path, mebibytes) in [("main;kept", 40), ("main;unmapped", 0), ("main;advised", 10)] {
        assert!((stacks.under(path).total() - (mebibytes << 20)).abs() <= 6 << 20, "{path}: {stacks}");
    }
}

fn function_calls() {
    let scratch = Scratch::new();
    scratch.compile("calls", CC, "calls.c", &format!("-O2 -g {SIGNED}"));
    run(&scratch, &format!("./stackreel {RECORD_CALLS} {SHAPES} -- ./calls shapes"));
    assert_shapes(&scratch);
}
