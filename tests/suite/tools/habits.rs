//! The ways of perf, perf-agent and cargo that work here too.

use std::path::Path;

use crate::support::*;

#[test]
fn perfs_flags_are_taken_and_its_modifiers_apply() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let stacks =
            scratch.record("-F 499 -g --call-graph dwarf,8192 -e cpu-clock:u -o run.reel -- ./work both 100");
        assert!(stacks.under("main;both;larger").total() > 0, "{stacks}");
        assert!(
            scratch
                .stackreel("report -i run.reel --stdio --no-children")
                .ok()
                .stdout
                .starts_with("cpu-clock:u: ")
        );
    }
}

#[test]
fn user_and_kernel_modifiers_split_an_event() {
    if can_use_ebpf() {
        // A thread leaves its CPU only in the kernel.
        let scratch = Scratch::new();
        let script = "for i in 1 2 3 4 5 6 7 8; do sleep 0.01; done";
        scratch.shell(&format!("$0 -e cs:u,cs:k -o {{view}}.folded -- sh -c '{script}'")).ok();
        assert!(scratch.read("cs_u.folded").is_empty() && scratch.stacks("cs_k.folded").total() > 0);
    }
}

#[test]
fn a_command_beside_a_running_target_only_sets_the_length() {
    if can_sample() {
        let scratch = Scratch::with_work();
        let target = scratch.start("./work", "both 100000");
        for flag in ["-p", "-t"] {
            let words = format!("$0 record {flag} {} -F 999 -o out.folded", target.pid());
            scratch.shell(&format!("{words} -- sh -c 'sleep 1; exit 7'")).ends(7, "wrote out.folded");
            let stacks = scratch.stacks("out.folded");
            assert!(stacks.total() > 0 && stacks.under("work").total() == stacks.total(), "{stacks}");
        }
        scratch.stackreel(&format!("record -p {} -o a.folded -- ./absent", target.pid())).ends(1, "absent");
    }
}

#[test]
fn report_reads_the_newest_recording() {
    let scratch = Scratch::new();
    scratch.stackreel("report").ends(1, "no .reel and no perf.data");
    for (name, time) in
        [("perf.data", "202603090000"), ("demo.reel", "202603090001"), ("notes.txt", "202603090002")]
    {
        std::fs::copy(fixture("demo.reel"), scratch.path(name)).unwrap();
        scratch.shell(&format!("touch -t {time} {name}")).ok();
    }
    assert!(scratch.stackreel("report").ends(0, "reading demo.reel").stdout.contains("merge"));
}

#[test]
fn flamegraph_output_is_the_page_beside_the_default_outputs() {
    if can_sample() {
        for (path, ending) in [("flame", "flame"), ("auto", ".html")] {
            let scratch = Scratch::new();
            scratch.stackreel(&format!("--profile --flamegraph-output {path} -- true")).ok();
            let files = scratch.files();
            let page = files.iter().find(|file| file.ends_with(ending)).unwrap();
            assert!(scratch.read(page).to_ascii_lowercase().starts_with(b"<!doctype html"));
            assert!(
                files.len() == 3 && files.iter().any(|file| file.ends_with("-on-cpu.pb.gz")),
                "{files:?}"
            );
        }
    }
}

#[test]
fn cargo_stackreel_builds_with_lines_and_passes_each_argument_on() {
    if !(can_sample() && has_program("cargo")) {
        return;
    }
    let scratch = Scratch::new();
    let manifest = "[package]\nname = 'crab'\nedition = '2021'\n[profile.release]\nstrip = true\n";
    let program = r#"fn main() {
        println!("{:?}", std::env::args().skip(1).collect::<Vec<_>>());
        for number in 0..200_000_000u64 { std::hint::black_box(number); }
        std::process::exit(5);
    }"#;
    scratch.shell("mkdir src examples && touch src/lib.rs").ok();
    scratch.write("Cargo.toml", manifest);
    scratch.write("examples/spin.rs", program);
    let folder = Path::new(STACKREEL).parent().unwrap().display();
    let script = format!(
        "PATH='{folder}':$PATH cargo stackreel --example spin -o 'a b.reel' --offline -- 'x y' --bin"
    );
    let ran = scratch.shell(&format!("unset CARGO_TARGET_DIR; {script}")).ends(5, "spin.rs:3");
    assert_eq!(ran.stdout, "[\"x y\", \"--bin\"]\n");
    assert!(scratch.path("a b.reel").exists() && !scratch.path("target/release").exists());
}
