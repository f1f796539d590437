//! The command's contract, as far as it can be tested without sampling.

use std::os::unix::fs::PermissionsExt;

use crate::support::*;

fn with_demo() -> Scratch {
    let scratch = Scratch::new();
    std::fs::copy(fixture("demo.reel"), scratch.path("demo.reel")).unwrap();
    scratch
}

fn expected(name: &str) -> String {
    std::fs::read_to_string(fixture(&format!("expected/{name}"))).unwrap()
}

#[test]
fn replay_prints_the_top_functions_unless_an_output_is_named() {
    let scratch = with_demo();
    assert_eq!(scratch.stackreel("replay demo.reel").ok().stdout, expected("demo.txt"));
    let ran = scratch.stackreel("replay demo.reel -o {view}.svg -o a.pprof --stats-json s").ok();
    assert!(ran.stdout.is_empty() && ran.stderr.contains("wrote on-cpu.svg, a.pprof, s"), "{ran:?}");
    assert!(ran.stderr.contains("100.0% of stacks whole") && ran.stderr.contains("merge"), "{ran:?}");
    assert_eq!(scratch.files(), ["a.pprof", "demo.reel", "on-cpu.svg", "s"]);
    assert_eq!(scratch.json("s")["source"], "ebpf");
}

#[test]
fn standard_input_and_output_carry_any_format() {
    let script = "$0 replay demo.reel -o - --format reel | $0 replay - -o - --format folded";
    assert_eq!(with_demo().shell(script).ok().stdout, expected("demo.folded"));
}

#[test]
fn a_reader_that_leaves_early_is_no_failure() {
    with_demo()
        .shell("{ sleep 0.2; $0 replay demo.reel -o - --format svg; echo status $? >&2; } | true")
        .ends(0, "status 0");
}

#[test]
fn wrong_calls_exit_with_2_and_name_the_cause() {
    let scratch = with_demo();
    for (words, cause) in [
        ("record", "--pid"),
        ("record --pid 1 --all", "cannot be used with"),
        ("record --sample-rate 0 -- true", "sample-rate"),
        ("--duration soon -- true", "soon"),
        ("record --stack-bytes 1GiB -- true", "16MiB"),
        ("record --label team -- true", "KEY=VALUE"),
        ("record --view heap -- true", "on-cpu"),
        ("record -o out.png -- true", "out.png"),
        ("replay demo.reel -o -", "--format"),
        ("replay demo.reel -o a.svg -o ./a.svg", "two outputs"),
        ("replay demo.reel -o demo.reel", "both read and written"),
        ("replay - -", "only once"),
    ] {
        scratch.stackreel(words).ends(2, cause);
    }
    assert_eq!(scratch.files(), ["demo.reel"]);
}

#[test]
fn a_missing_target_or_an_unwritable_output_runs_and_changes_nothing() {
    let scratch = Scratch::new();
    scratch.write("kept.reel", "earlier");
    scratch.stackreel("record -o kept.reel --pid 4194303").ends(1, "4194303");
    scratch.stackreel("record -o kept.reel --cgroup /tmp").ends(1, "cgroup /tmp");
    scratch.stackreel("record -o kept.reel --cpus 65535 -- touch ran").ends(1, "online");
    scratch.stackreel("record -o kept.reel --user no-such-user -- touch ran").ends(1, "no-such-user");
    scratch.stackreel("record -o kept.reel -o absent/a.svg -- touch ran").ends(1, "absent/a.svg");
    assert_eq!((scratch.files(), scratch.read("kept.reel")), (vec!["kept.reel".into()], b"earlier".into()));
}

#[test]
fn an_input_that_is_no_recording_is_named_and_leaves_outputs_alone() {
    let scratch = with_demo();
    scratch.write("empty", "");
    scratch.write("kept.folded", "earlier");
    scratch.write("header.reel", &scratch.read("demo.reel")[..20]);
    for input in ["empty", "absent", "/tmp", "/bin/sh", "header.reel"] {
        scratch.stackreel(&format!("replay demo.reel {input} -o kept.folded")).ends(1, input);
    }
    assert_eq!(scratch.read("kept.folded"), b"earlier");
}

#[test]
fn a_full_disk_fails_one_output_and_spares_the_rest() {
    let scratch = with_demo();
    scratch.write("big.svg", "earlier");
    let ran = scratch
        .shell("ulimit -f 16; $0 replay demo.reel -o big.svg -o small.txt")
        .ends(1, "error: cannot write big.svg");
    assert!(ran.stderr.contains("wrote small.txt\n"), "{ran:?}");
    assert_eq!((scratch.read("big.svg"), scratch.files().len()), (b"earlier".into(), 3));
    scratch.stackreel("replay demo.reel -o /dev/full --format reel").ends(1, "No space left");
}

#[test]
fn a_capture_is_private_and_moves_an_earlier_one_aside() {
    let scratch = with_demo();
    scratch.write("copy.reel", "earlier");
    scratch.stackreel("replay demo.reel -o copy.reel").ok();
    assert_eq!(scratch.read("copy.reel.old"), b"earlier");
    assert_eq!(scratch.path("copy.reel").metadata().unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn go_tool_pprof_shows_functions_lines_mappings_tags_and_labels() {
    if !has_program("go") {
        return;
    }
    let scratch = with_demo();
    scratch.stackreel("replay demo.reel --tag env=ci --label team=core --profile-output cpu").ok();
    let raw = Ran::of(&mut scratch.command("go", "tool pprof -raw cpu")).ok().stdout;
    let profile = replay_fixture("demo.reel");
    let build_id = &profile.binaries().next().unwrap().0.build_id;
    for part in [
        "env=ci",
        "team:[core]",
        "comm:[demo]",
        "cpu/nanoseconds[dflt]",
        "merge /tmp/fixtures/demo.c:",
        build_id,
    ] {
        assert!(raw.contains(part), "no {part} in {raw:.3000}");
    }
    let top = Ran::of(&mut scratch.command("go", "tool pprof -top -unit ns cpu")).ok().stdout;
    assert!(top.contains(&format!("of {}ns total", Stacks::of(&profile).total())), "{top}");
}

#[test]
fn a_descriptor_is_added_to_and_a_dangling_link_is_followed() {
    let scratch = Scratch::new();
    scratch.write("in.folded", "a;b 1\n");
    scratch.shell("echo first >log; $0 replay in.folded --format folded -o /dev/fd/3 3>>log").ok();
    assert_eq!(scratch.read("log"), b"first\na;b 1\n");
    scratch.shell("{ $0 replay in.folded --format folded -o /dev/stdout; echo last; } >log").ok();
    assert_eq!(scratch.read("log"), b"a;b 1\nlast\n");
    scratch.shell("ln -s target link.folded; $0 replay in.folded -o link.folded").ok();
    assert_eq!(scratch.read("target"), b"a;b 1\n");
}

#[test]
fn a_descriptor_keeps_its_one_position_whichever_flag_names_it() {
    let scratch = Scratch::new();
    scratch.write("in.folded", "a;b 1\n");
    for (flags, number, part) in [
        ("-o out.folded --stats-json /dev/stdout", 1, r#""lost": 0"#),
        ("--format folded -o /dev/stderr", 2, "a;b 1\n"),
        ("--format folded -o /dev/fd/3", 3, "a;b 1\n"),
    ] {
        let echo = |word| format!("echo {word} >&{number}");
        let script = format!("{{ {}; $0 replay in.folded {flags}; {}; }}", echo("first"), echo("last"));
        scratch.shell(&format!("{script} {number}>log")).ok();
        let log = scratch.text("log");
        assert!(log.starts_with("first\n") && log.contains(part) && log.ends_with("\nlast\n"), "{log}");
    }
}

#[test]
fn a_binary_output_does_not_share_standard_output() {
    let scratch = Scratch::new();
    scratch.write("in.folded", "a;b 1\n");
    scratch
        .shell("$0 replay in.folded --format pb.gz -o - --stats-json /dev/stdout >out 2>log; [ $? = 2 ]")
        .ok();
    assert!(scratch.read("out").is_empty() && scratch.text("log").contains("one of them is binary"));
}

#[test]
fn a_named_pipe_waits_for_its_reader_and_then_for_room() {
    let scratch = Scratch::new();
    let stacks = format!("{} 1\n", "a".repeat(200_000));
    scratch.write("in.folded", &stacks);
    scratch.shell("mkfifo out.folded").ok();
    let mut replay = scratch.start_logging("replay in.folded -o out.folded");
    eventually(|| scratch.text("log").contains("waiting for a reader of the pipe out.folded"));
    assert!(scratch.text("out.folded") == stacks && replay.0.wait().unwrap().success());
}

#[test]
fn a_capture_is_not_moved_onto_an_input() {
    let scratch = Scratch::new();
    scratch.write("run.reel.old", "a 1\n");
    scratch.stackreel("replay run.reel.old -o run.reel").ends(2, "both read and written");
}

#[test]
fn a_small_replay_fits_into_little_address_space_or_names_the_limit() {
    let scratch = Scratch::new();
    scratch.write("in.txt", "a;b 1\na;c 2\n");
    let within = |mebibytes: u32| {
        scratch.shell(&format!("ulimit -v {}; $0 replay in.txt -o out.folded", mebibytes << 10))
    };
    for mebibytes in [160, 400, 1100] {
        within(mebibytes).ok();
        assert_eq!(scratch.read("out.folded"), scratch.read("in.txt"));
    }
    // Between the limit at which the program cannot be loaded and that at which it works, threads fail.
    let refusals: Vec<_> =
        (20..160).map(within).filter(|ran| ran.stderr.contains("start a thread")).collect();
    assert!(
        !refusals.is_empty() && refusals.iter().all(|ran| ran.stderr.contains("ulimit -v")),
        "{refusals:?}"
    );
}

#[test]
fn an_empty_replay_says_what_it_read() {
    let scratch = Scratch::new();
    scratch.write("idle.reel", capture_of(&recording("idler", [])));
    scratch.write("busy.reel", capture_of(&recording("worker", [named_sample(&["a"], 1)])));
    scratch.stackreel("replay idle.reel").ends(0, "the input holds no samples");
    scratch
        .stackreel("replay busy.reel --thread wroker")
        .ends(0, "its processes are 1; its threads are worker");
}
