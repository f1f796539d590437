//! `--tree`, `--sort`, `--limit`, `--by`, `--where`, times of day, and the errors of shares.

use std::sync::Arc;

use stackreel::pipeline::{Change, Event, LabelValue, RawSample, Task, TaskEvent, Time, ValueType, View};

use super::made_up::*;
use crate::support::*;

fn with_shop() -> Scratch {
    let main = [own("_start", ""), frame(LIBC, "__libc_start_main", ""), own("main", "main.c:1")];
    let (walk, copy) = (own("walk", "tree.c:2"), frame(LIBC, "memcpy", ""));
    with_capture([
        samples(5000, &[&main[..], &[walk.clone(), walk.clone(), copy.clone()]].concat()),
        samples(1000, &[&main[..], &[walk]].concat()),
        samples(3000, &[&main[..], &[own("print", "main.c:3")]].concat()),
        samples(1000, &[&main[..], &[copy]].concat()),
    ])
}

/// The rows of the table that `flags` give, from the name on.
fn names(scratch: &Scratch, flags: &str) -> Vec<String> {
    let text = scratch.stackreel(&format!("replay run.reel {flags}")).ok().stdout;
    let start = text.lines().nth(1).unwrap().rfind("  ").unwrap() + 2;
    let name =
        |line: &str| line.chars().skip(start).collect::<String>().split("  (").next().unwrap().to_owned();
    text.lines().skip(2).map(name).collect()
}

#[test]
fn the_tree_indents_callees_and_keeps_the_heaviest() {
    let scratch = with_shop();
    assert_eq!(names(&scratch, "--tree"), ["main", "  walk", "    memcpy", "  print", "  memcpy"]);
    assert_eq!(names(&scratch, "--tree --limit 3"), ["main", "  walk", "    memcpy", "and 2 more"]);
    assert_eq!(names(&scratch, "--tree --sort self")[1], "  print");
    let text = scratch.stackreel("replay run.reel --tree").stdout;
    assert_lines(&text, &["1.00 ms 10.0% 6.00 ms 60.0% walk (shop)"]);
    scratch.stackreel("replay run.reel --tree -o tree.txt").ok();
    assert_eq!(scratch.read("tree.txt"), text.as_bytes());
    scratch.stackreel("replay run.reel --tree -o out.folded").ends(0, &text);
    scratch.stackreel("replay run.reel --tree --by file").ends(2, "choose one");
}

#[test]
fn rows_are_sorted_and_then_limited() {
    let scratch = with_shop();
    assert_eq!(names(&scratch, "--limit 2"), ["memcpy", "print"]);
    assert_eq!(names(&scratch, "--sort total --limit 5")[2..], ["main", "memcpy", "walk"]);
}

#[test]
fn binaries_and_files_count_each_sample_once() {
    let table = |by| with_shop().stackreel(&format!("replay run.reel --by {by}")).ok().stdout;
    assert_lines(
        &table("binary"),
        &[&format!("60.0% 10.00 ms 100.0% {LIBC}"), "40.0% 10.00 ms 100.0% /srv/shop"],
    );
    assert_lines(&table("file"), &["30.0% 10.00 ms 100.0% main.c", "10.0% 6.00 ms 60.0% tree.c"]);
    with_shop().stackreel("diff run.reel run.reel --by file").ends(2, "line, function");
}

/// Two compilers, of which the first has two threads, and a linker.
fn with_build() -> Scratch {
    let mut events = Vec::new();
    for (pid, tid, name, command, count) in [
        (10, 10, "cc1", "cc1 a.c", 1000),
        (10, 11, "gc", "cc1 a.c", 2000),
        (20, 20, "cc1", "cc1 b.c", 2500),
        (30, 30, "ld", "ld", 500),
    ] {
        let (task, mut sample) = (Task { pid, tid }, samples(count, &[own(&format!("in_{tid}"), "")]));
        let labels = [("command".into(), LabelValue::Text(command.into()))];
        let changes = [Change::Found, Change::Named(name.into()), Change::Labelled(Arc::new(labels.into()))];
        events.extend(changes.map(|change| Event::Task(TaskEvent::new(Time(0), task, change))));
        sample.task = Some(task);
        sample.labels.insert("step".into(), LabelValue::Number((pid / 10).into()));
        events.push(Event::Sample(sample));
    }
    let scratch = Scratch::new();
    scratch.write("run.reel", capture_of(&recording("make", events)));
    scratch
}

#[test]
fn processes_have_their_commands_and_threads_their_names() {
    let table = |by| with_build().stackreel(&format!("replay run.reel --by {by}")).ok().stdout;
    assert_lines(
        &table("process"),
        &["50.0% cc1 a.c (pid 10)", "41.7% cc1 b.c (pid 20)", "8.3% ld (pid 30)"],
    );
    assert_lines(&table("thread"), &["41.7% cc1 (pid 20, tid 20)", "33.3% gc (pid 10, tid 11)"]);
}

#[test]
fn where_takes_any_label_and_values_of_one_label_are_alternatives() {
    let scratch = with_build();
    for (flags, wanted) in [
        ("--where comm=gc", &["in_11"][..]),
        ("--where tid=10 --where tid=30", &["in_10", "in_30"]),
        ("--where command=cc1 --where pid=20", &["in_20"]),
        ("--where step=3", &["in_30"]),
    ] {
        assert_eq!(names(&scratch, flags), wanted, "{flags}");
    }
    assert!(
        scratch.shell("$0 replay run.reel --where 'command=cc1 b.c'").ok().stdout.contains("2500 samples")
    );
    scratch.stackreel("replay run.reel --where step=4").ends(0, "the filters left no samples");
    scratch.stackreel("replay run.reel --where stpe=3").ends(0, "its labels are command, step");
}

#[test]
fn only_shares_of_few_samples_have_an_error() {
    let split = |count| [samples(count, &[own("a", "")]), samples(count, &[own("b", "")])];
    // Wilson's interval for 50 of 100 is from 40.4% to 59.6%, and for 20 of 20 from 83.9%.
    assert_lines(&with_capture(split(50)).stackreel("replay run.reel").stdout, &["50.0% ±10 a (shop)"]);
    let whole = with_capture([samples(20, &[own("a", "")])]);
    assert_lines(&whole.stackreel("replay run.reel").stdout, &["100.0% ±17 a (shop)"]);
    assert!(!with_capture(split(500)).stackreel("replay run.reel").stdout.contains('±'));

    let mut waits = recording("shop", split(2).map(Event::Sample));
    waits[1] = Event::View(Box::new(View::new("off-cpu", ValueType::new("offcpu", "nanoseconds"))));
    whole.write("waits.reel", capture_of(&waits));
    assert!(!whole.stackreel("replay waits.reel").ok().stdout.contains('±'), "each wait is measured");
}

#[test]
fn from_and_until_take_times_of_day_across_midnight() {
    const MINUTE: u64 = 60_000_000_000;
    let at = |minute: u64| {
        let mut sample: RawSample = samples(1, &[own(&format!("minute_{minute}"), "")]);
        sample.time = Time(minute * MINUTE);
        Event::Sample(sample)
    };
    let mut events = recording("shop", [0, 1, 2, 3].map(at));
    let scratch = Scratch::new();
    scratch.write("undated.reel", capture_of(&events));
    // 2026-03-09T22:58:00Z, which is 23:58 one hour to the east.
    let Event::Start(run) = &mut events[0] else { unreachable!() };
    run.wall_time = 1_773_097_080 * 1_000_000_000;
    scratch.write("run.reel", capture_of(&events));
    for (flags, wanted) in [
        ("--from 23:59 --until 0:01", "12"),
        ("--from 00:00:30", "3"),
        ("--from 22:00 --until 90s", "01"),
        ("--until 2026-03-09T23:00:00Z", "01"),
        ("--from 2026-03-10T00:00", "23"),
    ] {
        let folded =
            scratch.shell(&format!("TZ=CET-1 $0 replay run.reel --format folded {flags}")).ok().stdout;
        let minutes: String = folded.lines().map(|line| &line["shop;minute_".len()..][..1]).collect();
        assert_eq!(minutes, wanted, "{flags}");
    }
    scratch.shell("TZ=CET-1 $0 replay run.reel --from 9:00").ends(0, "from 2026-03-09 23:58:00");
    scratch.stackreel("replay undated.reel --from 23:59").ends(1, "at what time of day it began");
    scratch.stackreel("replay run.reel --from 25:00").ends(2, "14:03:20");
}

#[test]
fn a_dump_lists_equal_stacks_once_with_all_their_threads() {
    let mut events = Vec::new();
    for (tid, name, function, state) in [
        (2, "pool", "idle", "sleeping"),
        (3, "pool", "idle", "sleeping"),
        (4, "pool", "idle", "running"),
        (5, "pool", "work", "sleeping"),
        (6, "pool", "idle", "sleeping"),
        (7, "timer", "idle", "sleeping"),
    ] {
        let (task, mut sample) = (Task { pid: 1, tid }, samples(1, &[own(function, "pool.c:7")]));
        let changes = [Change::BornOf(Task::leader(1)), Change::Named(name.into())];
        events.extend(changes.map(|change| Event::Task(TaskEvent::new(Time(0), task, change))));
        (sample.task, sample.values) = (Some(task), [1][..].into());
        sample.labels.insert("state".into(), LabelValue::Text(state.into()));
        events.push(Event::Sample(sample));
    }
    let (scratch, mut events) = (Scratch::new(), recording("shop", events));
    events[1] = Event::View(Box::new(View::threads()));
    scratch.write("run.reel", capture_of(&events));
    assert_eq!(
        scratch.stackreel("replay run.reel --format stacks").ok().stdout,
        "4 threads of process 1: sleeping\n  \"pool\" 2-3 6 \"timer\" 7\n    idle  pool.c:7\n\n\
         thread 4 \"pool\" of process 1: running\n    idle  pool.c:7\n\n\
         thread 5 \"pool\" of process 1: sleeping\n    work  pool.c:7\n\n"
    );
}

#[test]
fn bytes_and_nanoseconds_have_no_decimals() {
    let amounts = |unit| [843, -1, 2048].map(|value| ValueType::new("any", unit).amount(value));
    assert_eq!(amounts("bytes"), ["843 B", "-1 B", "2.00 KiB"]);
    assert_eq!(amounts("nanoseconds"), ["843 ns", "-1 ns", "2.05 µs"]);
}

#[test]
fn ids_that_are_not_numbers_keep_their_rows_apart() {
    let scratch = with_capture([(3000, "web", "0x7f"), (1000, "db", "0x80")].map(|(count, pid, tid)| {
        let mut sample = samples(count, &[own("main", "")]);
        sample.task = None;
        for (key, value) in [("comm", "app"), ("pid", pid), ("tid", tid)] {
            sample.labels.insert(key.into(), LabelValue::Text(value.into()));
        }
        sample
    }));
    let table = |by| scratch.stackreel(&format!("replay run.reel --by {by}")).ok().stdout;
    assert_lines(&table("process"), &["75.0% app (pid web)", "25.0% app (pid db)"]);
    assert_lines(&table("thread"), &["75.0% app (pid web, tid 0x7f)", "25.0% app (pid db, tid 0x80)"]);
}
