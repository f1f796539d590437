//! Python frames in samples that the kernel takes.

use super::{Python, functions};
use crate::support::*;

const KEY: &str = "Kiln.fire.<locals>.größe_名前_𐐀";

fn line_of(mark: &str) -> usize {
    let source = std::fs::read_to_string(program_source("scenes.py")).unwrap();
    source.lines().position(|line| line.ends_with(&format!("# line: {mark}"))).unwrap() + 1
}

fn has_frame(stacks: &Stacks, part: &str) -> bool {
    stacks.matching(|frames| frames.iter().any(|frame| frame.contains(part))).total() > 0
}

with_each_version!(frames_have_names_and_lines_among_native_ones);
fn frames_have_names_and_lines_among_native_ones(python: Python) {
    let lines = python.record("-o run.reel --sample-rate 499", "mixed");
    let stacks = functions(&lines);
    stacks.assert_time(&format!("<module>;mixed;logged.<locals>.wrapper;Kiln.fire;{KEY};spin"), 300);
    stacks.assert_time("mixed;Kiln.batches;spin", 200);
    stacks.assert_time("mixed;squeeze;deflate", 200);
    // So deep a stack can fill a busy machine's ring. That cuts the native frames first, and is marked.
    let deep = format!("<module>;mixed;{}spin", "descend;".repeat(1000));
    let all = stacks.under("descend;spin");
    assert!(2 * all.under(&deep).total() > all.total(), "{all}");
    assert_eq!(all.whole().under(&deep).total(), all.whole().total(), "{all}");
    assert_eq!(stacks.under(&["descend"; 1001].join(";")).total(), 0);
    let exact = format!("Kiln.fire (scenes.py:{});{KEY} (scenes.py:{})", line_of("sorted"), line_of("key"));
    assert_eq!(
        functions(&lines.under(&exact)).under("spin").total(),
        stacks.under(&format!("{KEY};spin")).total()
    );
    if !python.path.starts_with("/usr") {
        stacks.assert_time(&format!("Kiln.fire;builtin_sorted;{KEY}"), 300);
    }
    assert!(!has_frame(&stacks.under("mixed"), "_PyEval"), "{stacks}");

    python.scratch.stackreel("replay run.reel -o again.folded").ok();
    assert_eq!(python.scratch.read("again.folded"), python.scratch.read("out.folded"));
}

with_each_version!(code_that_is_freed_keeps_its_own_name: v3_8 "3.8", v3_11 "3.11", v3_14 "3.14");
fn code_that_is_freed_keeps_its_own_name(python: Python) {
    let stacks = python.record("", "churn");
    let frames = stacks.0.iter().flat_map(|(frames, _)| frames).filter(|frame| frame.starts_with("made"));
    let made: std::collections::BTreeSet<_> = frames.collect();
    assert!(
        made.len() > 200 && made.iter().all(|it| **it == format!("{0} ({0}.py:1)", &it[..8])),
        "{made:?}"
    );
    functions(&stacks).assert_time("churn;spin", 300);
}

#[test]
#[ignore = "slow: one of many interpreters"]
fn a_fork_keeps_its_frames_and_an_exec_brings_another_version() {
    let (Some(old), Some(new)) = (Python::with_ebpf("3.9"), Python::new("3.14")) else { return };
    let stacks = functions(&old.record("", &format!("family {}", new.path)));
    stacks.assert_time("<module>;family;spin", 200);
    stacks.assert_time("<module>;squeeze", 200);
}

#[test]
fn a_program_that_loads_the_library_has_its_own_frames_below() {
    let library = "/usr/lib/x86_64-linux-gnu/libpython3.11.so.1";
    let python =
        Python::with_ebpf("debian").filter(|_| requires(library, std::path::Path::new(library).exists()));
    let Some(Python { scratch, .. }) = python else { return };
    Ran::of(scratch.command("cc", "-O2 -o embeds").arg(program_source("embeds.c"))).ok();
    let code = "__import__('sys').argv=['','squeeze'];exec(open('scenes.py').read())";
    let stacks = functions(&scratch.record(&format!("-- ./embeds {library} {code}")));
    stacks.assert_time("main;run_script;<module>;<module>;squeeze;deflate", 200);
}

/// Runs `script` in a shell that has stopped the profiler, which then hears of nothing until the end.
fn unnoticed(python: &Python, before: &str, script: &str) -> Stacks {
    python.scratch.write("run.sh", format!("{before}\nkill -STOP $PPID; {script}; kill -CONT $PPID"));
    functions(&python.scratch.record("--sample-rate 199 -o run.reel -- sh run.sh")).under("deflate")
}

#[test]
#[ignore = "slow: one of many interpreters"]
fn samples_from_before_the_interpreter_is_noticed_are_marked() {
    let Some(python) = Python::with_ebpf("3.12") else { return };
    let stacks = unnoticed(&python, "", &format!("{} scenes.py squeeze", python.path));
    assert!(stacks.total() > 0 && stacks.whole().total() == 0, "{stacks}");
    python.scratch.stackreel("replay run.reel -o again.folded").ok();
    assert_eq!(python.scratch.read("again.folded"), python.scratch.read("out.folded"));
}

#[test]
#[ignore = "slow: one of many interpreters"]
fn a_launched_script_has_its_frames_at_once() {
    let Some(Python { path, scratch }) = Python::with_ebpf("3.12") else { return };
    scratch.write("job", format!("#!/usr/bin/env {path}\nopen('written', 'w').write('x')"));
    Ran::of(&mut scratch.command("chmod", "+x job")).ok();
    let stacks = functions(&scratch.record("--io -- ./job"));
    // The loop is hidden in every stack that has its Python frames.
    assert!(has_frame(&stacks, "_find_and_load") && !has_frame(&stacks, "_PyEval_EvalFrame"), "{stacks}");
}

#[test]
#[ignore = "slow: one of many interpreters"]
fn a_program_that_was_met_before_has_its_frames_at_once() {
    let Some(python) = Python::with_ebpf("3.12") else { return };
    let before = format!("{} scenes.py later", python.path);
    let stacks = unnoticed(&python, &before, &format!("{} scenes.py squeeze", python.path));
    assert!(stacks.total() > 0 && stacks.under("<module>;squeeze").total() == stacks.total(), "{stacks}");
}

/// Asserts that the stacks under `path` are whole and have no frame of generated code, also in a replay.
fn assert_no_generated_code(python: &Python, command: &str, path: &str) {
    let stacks = functions(&python.scratch.record(&format!("-o run.reel -- {command}"))).under(path);
    assert!(stacks.total() > 0 && !has_frame(&stacks, "py::"), "{stacks}");
    stacks
        .assert_mostly(&stacks.whole().matching(|frames| !frames.iter().any(|it| it.starts_with("[anon]"))));
    python.scratch.stackreel("replay run.reel -o again.folded").ok();
    assert_eq!(python.scratch.read("again.folded"), python.scratch.read("out.folded"));
}

with_each_version!(trampolines_neither_cut_stacks_nor_add_frames: v3_12 "3.12", v3_14 "3.14");
fn trampolines_neither_cut_stacks_nor_add_frames(python: Python) {
    python.scratch.write("run.sh", format!("echo $$ >pid; exec {} -X perf scenes.py calls", python.path));
    assert_no_generated_code(&python, "sh run.sh", "<module>;calls;calls.<locals>.hot");
    let pid = python.scratch.text("pid");
    std::fs::remove_file(format!("/tmp/perf-{}.map", pid.trim())).unwrap();
}

with_each_version!(the_jit_compilers_code_is_stepped_over: v3_13 "3.13", v3_14 "3.14");
fn the_jit_compilers_code_is_stepped_over(python: Python) {
    if cfg!(target_arch = "x86_64") {
        let command = format!("env PYTHON_JIT=1 {} scenes.py calls", python.path);
        assert_no_generated_code(&python, &command, "<module>;calls;calls.<locals>.hot");
    }
}

#[test]
#[ignore = "slow: one of many interpreters"]
fn an_unknown_version_has_native_stacks_and_one_warning() {
    let Some(Python { path, scratch }) = Python::with_ebpf("3.7") else { return };
    let ran = scratch.stackreel(&format!("record -o out.folded -- {path} scenes.py family {path}"));
    assert_eq!(ran.ok().stderr.matches("is Python 3.7, so its stacks are native only").count(), 1);
    let stacks = scratch.stacks("out.folded");
    assert!(has_frame(&stacks, "_PyEval_EvalFrameDefault") && !has_frame(&stacks, "scenes.py"), "{stacks}");
}

#[test]
fn other_modes_have_python_frames_too() {
    let Some(python) = Python::with_ebpf("debian") else { return };
    assert_eq!(functions(&python.record("--io", "later")).under("<module>;files;write").total(), 50);
    let waits = functions(&python.record("--offcpu", "later"));
    assert!(waits.under("<module>;files").total() >= 50_000_000, "{waits}");
    // One that is still blocked at the end is read from outside, and keeps the kernel's name.
    let target = python.serve("threads 1");
    let waits =
        functions(&python.scratch.record(&format!("--offcpu --inject-python --pid {} -d 0.3", target.pid())));
    assert!(waits.under("python3;Thread.run;nap").total() > 0, "{waits}");
}

#[test]
fn without_root_the_time_goes_to_the_frames_that_ran() {
    let _lock = TimingLock::acquire();
    let Some(Python { path, scratch }) = Python::new("debian").filter(|_| can_sample_as_nobody()) else {
        return;
    };
    scratch.as_nobody(&format!("record -o out.folded -- {path} scenes.py fitful")).ok();
    functions(&scratch.stacks("out.folded")).assert_time("<module>;fitful;spin", 300);
}

#[test]
#[ignore = "slow: runs in a guest"]
fn guest_kernels_walk_the_frames() {
    let Some(Python { path, scratch }) = Python::new("debian").filter(|_| has_guest()) else { return };
    let library = std::fs::canonicalize(&path).unwrap().to_str().unwrap().replace("/bin/", "/lib/");
    scratch.write("hot.py", "def hot():\n    for _ in range(300000): pass\nhot()\n");
    for kernel in KERNELS {
        let script = format!(
            "./stackreel record --source ebpf --sample-rate 99 -o - --format folded -- {path} -S hot.py"
        );
        let ran = scratch.in_guest(
            kernel,
            &script,
            &[&path, &format!("{library}/encodings"), &format!("{library}/os.py")],
        );
        assert!(ran.stdout.contains("<module> (hot.py:3);hot (hot.py:2)"), "{ran:?}");
    }
}
