//! Stacks of every shape are whole, or marked.

use crate::support::*;

with_each_source!(
    time_goes_to_the_stacks_that_spent_it,
    a_signal_handler_sits_on_the_code_that_it_interrupted,
    the_vdso_is_unwound_and_named,
    a_fiber_is_a_stack_of_its_own,
    a_stack_over_the_limit_is_marked_and_still_counted,
    a_replay_gives_the_live_bytes_without_the_binary,
);

fn time_goes_to_the_stacks_that_spent_it(source: &str) {
    let scratch = Scratch::with_work();
    let stacks = scratch.record(&format!("{source} --stats-json stats -- ./work both 100"));
    stacks.assert_time("work;_start;main;both;larger;spend", 300);
    stacks.assert_time("work;_start;main;both;smaller;spend", 100);
    assert!(source.ends_with(scratch.json("stats")["source"].as_str().unwrap()));
}

fn a_signal_handler_sits_on_the_code_that_it_interrupted(source: &str) {
    let stacks = Scratch::with_work().record(&format!("{source} -- ./work signal"));
    stacks.assert_time("_start;main;interrupted;handler;larger", 200);
}

fn the_vdso_is_unwound_and_named(source: &str) {
    let stacks = Scratch::with_work().record(&format!("{source} -- ./work vdso"));
    stacks.assert_mostly(&stacks.whole().under("main;read_clock"));
    let in_vdso = |frame: &String| frame.starts_with("[vdso]+0x") || frame.ends_with("clock_gettime");
    assert!(
        stacks.matching(|frames| frames.iter().filter(|it| in_vdso(it)).count() >= 2).total() > 0,
        "{stacks}"
    );
}

fn a_fiber_is_a_stack_of_its_own(source: &str) {
    let stacks = Scratch::with_work().record(&format!("{source} -- ./work fiber"));
    stacks.assert_time("fiber;larger", 200);
    assert_eq!(stacks.under("main;fiber").total(), 0);
}

fn a_stack_over_the_limit_is_marked_and_still_counted(source: &str) {
    let stacks = Scratch::with_work().record(&format!("{source} --stack-bytes 8KiB -- ./work deep 200"));
    assert_eq!(stacks.whole().under("larger").total(), 0);
    stacks.assert_mostly(&stacks.under("work;[truncated];nest;larger"));
}

fn a_replay_gives_the_live_bytes_without_the_binary(source: &str) {
    let scratch = Scratch::with_work();
    let outputs = |name: &str| format!("-o {name}.folded -o {name}.pb.gz -o {name}.svg -o {name}.txt");
    scratch.write("all.sh", "for it in signal generated fiber vdso threads; do ./work $it; done");
    scratch.stackreel(&format!("record {source} -o run.reel {} -- sh all.sh", outputs("live"))).ok();
    scratch.write("work", "another file");
    scratch.stackreel(&format!("replay run.reel {}", outputs("again"))).ok();
    for ending in ["folded", "pb.gz", "svg", "txt"] {
        assert!(
            scratch.read(&format!("live.{ending}")) == scratch.read(&format!("again.{ending}")),
            "{ending}"
        );
    }
    scratch.stacks("again.folded").assert_time("handler;larger", 200);
}

#[test]
fn a_deep_stack_is_whole_with_no_flag() {
    if can_use_ebpf() {
        let stacks = Scratch::with_work().record("-- ./work deep 4000");
        stacks.assert_time(&format!("main;{}larger", "nest;".repeat(4000)), 200);
    }
}

#[test]
fn a_handler_on_a_stack_of_its_own_is_joined_to_the_interrupted_one() {
    if can_use_ebpf() {
        Scratch::with_work()
            .record("-- ./work signal-stack")
            .assert_time("_start;main;interrupted;handler;larger", 200);
    }
}

#[test]
fn generated_code_is_crossed_by_its_frame_pointer() {
    if can_sample() {
        let stacks = Scratch::with_work().record("-- ./work generated");
        stacks
            .matching(|frames| frames.iter().any(|it| it.starts_with("[anon]+0x")))
            .assert_time("main;generated;larger", 200);
    }
}

#[test]
fn frame_pointers_alone_serve_a_program_that_keeps_them() {
    if can_sample() {
        let scratch = Scratch::new();
        scratch.build("work", "cc -fno-omit-frame-pointer");
        let stacks = scratch.record("--unwind fp -- ./work both 50");
        stacks.assert_mostly(&stacks.under("main;both;spend"));
    }
}

#[test]
fn a_capture_leaves_out_the_data_on_a_stack() {
    if can_sample() {
        let scratch = Scratch::with_work();
        scratch.record("--raw-capture -o run.reel -- ./work secret").assert_time("keep_secret;larger", 100);
        let records = zstd::decode_all(&scratch.read("run.reel")[..]).unwrap();
        let holds = |text: &[u8]| records.windows(text.len()).any(|window| window == text);
        assert!(holds(b"keep_secret") && !holds(b"password"));
    }
}

#[test]
fn a_full_ring_costs_samples_and_no_stack_its_root() {
    if !can_use_ebpf() {
        return;
    }
    let scratch = Scratch::with_work();
    // The command stops its parent, the recorder, for as long as it works.
    scratch.write("flood.sh", "kill -STOP $PPID; ./work deep 3000; ./work both 300; kill -CONT $PPID");
    let stacks = scratch.record("--sample-rate 20000 --stats-json stats -- sh flood.sh");
    let stats = scratch.json("stats");
    let count = |key: &str| stats[key].as_i64().unwrap();
    let deep = stacks.under("nest");
    assert!(deep.total() > 0 && deep.whole().total() == deep.total(), "{stats}");
    // Each tick is a sample, or is part of one's weight, or is counted as lost.
    assert!((22_000..34_000).contains(&(stacks.total() / 50_000 + count("lost"))), "{stats}");
    // While the ring fills, about 60 ticks or more are skipped. How many samples follow the SIGCONT depends on the load.
    assert!(stacks.total() / 50_000 > count("samples") + 30 && count("lowered_rate") < 18_000, "{stats}");
}

#[test]
fn generated_code_without_a_frame_is_marked() {
    if can_sample() {
        let scratch = Scratch::new();
        scratch.build("work", "cc -fno-omit-frame-pointer");
        let stacks = scratch.record("-- ./work frameless");
        let generated = stacks.matching(|frames| frames.last().unwrap().starts_with("[anon]+0x"));
        stacks.assert_mostly(&generated);
        assert_eq!(generated.whole().total(), 0, "{stacks}");
    }
}

#[test]
fn untouched_pages_cost_neither_the_stack_nor_the_time() {
    if can_use_ebpf() {
        let stacks = Scratch::with_work().record("--sample-rate 9999 -- ./work sparse");
        stacks.assert_time("_start;main;sparse;larger", 200);
    }
}

#[test]
#[ignore = "slow: stress"]
fn ticks_that_pass_while_a_large_stack_is_copied_still_count() {
    if can_use_ebpf() {
        let scratch = Scratch::with_work();
        let total = scratch
            .record("--sample-rate 40000 --stack-bytes 4MiB --stats-json stats -- ./work deep 25000")
            .total();
        let of_one_tick_each = scratch.json("stats")["samples"].as_i64().unwrap() * 25_000;
        assert!((of_one_tick_each + 1..300_000_000).contains(&total), "{total}, {of_one_tick_each}");
    }
}

#[test]
fn an_exception_in_flight_never_skips_a_frame_unmarked() {
    if can_sample() && has_program("g++") {
        let scratch = Scratch::new();
        scratch.shell(&format!("g++ -O2 {} -o throw", program_source("throw.cc"))).ok();
        let stacks = scratch.record("--sample-rate 9999 -- ./throw");
        stacks.assert_mostly(&stacks.whole().under("main"));
        let throwing = stacks.whole().under("_Unwind_RaiseException");
        assert_eq!(throwing.total(), throwing.under("main;__cxa_throw").total(), "{throwing}");
    }
}

#[test]
fn a_capture_by_frame_pointers_replays_alike_across_a_signal_stack() {
    if can_use_ebpf() {
        let scratch = Scratch::new();
        scratch.build("work", "cc -fno-omit-frame-pointer");
        assert!(
            scratch.record("--unwind fp -o run.reel -- ./work signal-stack").under("handler").total() > 0
        );
        scratch.stackreel("replay run.reel -o again.folded").ok();
        assert!(scratch.read("again.folded") == scratch.read("out.folded"));
    }
}

#[test]
#[ignore = "slow: runs in a guest"]
fn untouched_pages_and_signal_stacks_are_crossed_in_a_guest() {
    for kernel in KERNELS.into_iter().filter(|_| has_guest()) {
        let scratch = Scratch::with_work();
        let script = "./stackreel --source ebpf --sample-rate 99 -o out.folded -- sh -c './work sparse; ./work signal-stack'";
        scratch.in_guest(kernel, script, &[]).ends(0, " 0 lost");
        let stacks = scratch.stacks("out.folded").under("larger");
        stacks.assert_mostly(&stacks.whole());
        assert!(
            stacks.under("main;sparse").total() > 0 && stacks.under("main;interrupted;handler").total() > 0
        );
    }
}
