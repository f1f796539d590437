//! tokio's parked tasks, in an optimised program with debug information.

use crate::support::*;

const TASKS: i64 = 500;
const SLEEP: &str = "tasks::query;tokio::time::sleep::Sleep";

/// The tokio that this crate depends on is at hand, but was built without debug information.
const MANIFEST: &str = r#"
    package = { name = "tasks", edition = "2021" }
    bin = [{ name = "tasks", path = "main.rs" }]
    dependencies.tokio = { version = "1", features = ["rt-multi-thread", "sync", "time"] }
    profile.release = { debug = true, opt-level = 1, package.tokio.opt-level = 0 }
    [workspace]
"#;

/// The stacks of tasks, without threads, files and lines, and with how many tasks have each.
fn of_tasks(stacks: &Stacks) -> Vec<(String, i64)> {
    let each = stacks.0.iter().filter(|(frames, _)| frames.iter().any(|it| it.starts_with("[task ")));
    let names = |frames: &[String]| {
        frames.iter().map(|it| it.split(" (").next().unwrap().to_owned()).collect::<Vec<_>>()
    };
    let mut stacks: Vec<_> = each.map(|(frames, count)| (names(&frames[1..]).join(";"), *count)).collect();
    stacks.sort();
    stacks
}

fn expected() -> Vec<(String, i64)> {
    let task = |name: &str, rest: &str| (format!("[task tasks::{name}];tasks::{name};{rest}"), 1);
    let (timeout, notified) =
        (format!("tokio::time::timeout::Timeout;{SLEEP}"), "tokio::sync::notify::Notified");
    let child = task("child", SLEEP).0;
    let mut stacks = vec![
        (task("respond", SLEEP).0, TASKS),
        task("Inbox::receive", notified),
        task("through_boxes", &format!("tasks::through_boxes::{{async_block#0}};{SLEEP}")),
        task("through_a_reference", SLEEP),
        task("with_a_timeout", &timeout),
        (format!("[task dyn Future];tasks::with_a_timeout;{timeout}"), 1),
        task("selecting", SLEEP),
        task("selecting", &format!("tasks::Inbox::receive;{notified}")),
        task("supervise", &format!("tokio::runtime::task::join::JoinHandle;{child}")),
        task("descend", &format!("tasks::descend;tasks::descend;{SLEEP}")),
    ];
    stacks.sort();
    stacks
}

fn dumps_every_task(scratch: &Scratch, flavour: &str, source: &str) {
    let target = scratch.serve("./tasks", &format!("{flavour} {TASKS}"));
    // On a busy machine, some tasks have yet to reach their last await.
    let is_settled = |_| {
        scratch.stackreel(&format!("dump --source {source} --pid {} -o out.folded", target.pid())).ok();
        of_tasks(&scratch.stacks("out.folded")) == expected()
    };
    assert!((0..5).any(is_settled), "{}", scratch.stacks("out.folded"));
}

fn weighs_tasks_by_their_lines(scratch: &Scratch) {
    let target = scratch.serve("./tasks", &format!("threads {TASKS}"));
    let stacks = scratch.record(&format!("--wall --pid {} -d 1s -o run.reel", target.pid()));
    let source = std::fs::read_to_string(program_source("tokio_tasks.rs")).unwrap();
    let frame = |name: &str| {
        let line =
            1 + source.lines().position(|it| it.ends_with(&format!("// the await in {name}"))).unwrap();
        format!("tasks::{name} (main.rs:{line})")
    };
    let responding = stacks.under(&format!("[task tasks::respond];{};{}", frame("respond"), frame("query")));
    let elapsed = stacks.under("tasks::main").total();
    assert!((TASKS / 2..TASKS * 3 / 2).contains(&(responding.total() / elapsed)), "{stacks}");
    scratch.stackreel("replay run.reel -o again.folded").ok();
    assert_eq!(scratch.read("again.folded"), scratch.read("out.folded"));
}

fn says_once_that_debug_information_is_missing(scratch: &Scratch) {
    Ran::of(&mut scratch.command("strip", "tasks -o stripped")).ok();
    let target = scratch.serve("./stripped", "single 1");
    let warnings = |words: &str| {
        let ran = scratch.stackreel(&format!("{words} --pid {} -o out.stacks", target.pid())).ok();
        ran.stderr.matches("set `debug = true`").count()
    };
    assert_eq!(["dump", "record -d 500ms --wall", "record -d 100ms --offcpu"].map(warnings), [1, 1, 0]);
}

#[test]
#[ignore = "slow: builds tokio"]
fn parked_tasks_have_their_chains_of_awaits() {
    if !(can_use_ebpf() && has_program("cargo")) {
        return;
    }
    let scratch = Scratch::new();
    scratch.write("Cargo.toml", MANIFEST);
    std::fs::copy(program_source("tokio_tasks.rs"), scratch.path("main.rs")).unwrap();
    Ran::of(&mut scratch.command("cargo", "build --offline --release --target-dir built")).ok();
    std::fs::rename(scratch.path("built/release/tasks"), scratch.path("tasks")).unwrap();

    dumps_every_task(&scratch, "threads", "ebpf");
    dumps_every_task(&scratch, "single", "perf");
    weighs_tasks_by_their_lines(&scratch);
    says_once_that_debug_information_is_missing(&scratch);
}
