//! What the pipeline and the sinks make of pages, releases and the kernel's totals.

use std::sync::Arc;
use std::time::Duration;

use stackreel::Profiler;
use stackreel::pipeline::{
    Change, Event, Filter, Free, Location, RawSample, Run, Selection, Stack, Task, TaskEvent, Time, View,
    ViewId,
};
use stackreel::sinks::Format;

use super::MIB;
use crate::support::*;

/// Each begins with a pid. Sizes are in MiB.
#[derive(Clone, Copy)]
enum Step {
    /// A block, which also names its function.
    Touch(u32, u64, i64),
    TouchHeap(u32, u64, i64),
    Release(u32, u64),
    Before(u32, i64),
    Total(u32, i64),
    Exec(u32),
    Exit(u32),
    /// A millisecond passes.
    Wait,
}
use Step::*;

/// Each step takes a nanosecond.
fn capture(steps: &[Step]) -> Vec<u8> {
    let mut time = Time(0);
    let events = steps.iter().map(|step| {
        time.0 += if matches!(step, Wait) { 1_000_000 } else { 1 };
        let sample = |pid, name: &str, size: i64, block, count, leaf: Option<&str>| {
            let stack = Stack::Named(vec![Arc::new(Location::named(name))]);
            let mut sample = RawSample::new(ViewId(0), time, &[size * MIB], stack);
            (sample.task, sample.block, sample.count) = (Some(Task::leader(pid)), block, count);
            sample.leaf = leaf.map(Arc::from);
            Event::Sample(sample)
        };
        match *step {
            Touch(pid, block, size) => sample(pid, &format!("f{block}"), size, Some(block), 1, None),
            TouchHeap(pid, block, size) => {
                sample(pid, &format!("f{block}"), size, Some(block), 1, Some("[toy heap]"))
            }
            Release(pid, block) => Event::Released(Free::new(time, pid, block)),
            Before(pid, size) => sample(pid, View::BEFORE_THE_RUN, size, Some(0), 0, None),
            Total(pid, size) => sample(pid, View::UNATTRIBUTED, size, None, 0, None),
            Wait => Event::Released(Free::new(time, 0, 0)),
            Exec(pid) => Event::Task(TaskEvent::new(time, Task::leader(pid), Change::Exec("p".into()))),
            Exit(pid) => Event::Task(TaskEvent::new(time, Task::leader(pid), Change::Exited)),
        }
    });
    let opening =
        [Event::Start(Box::new(Run::new("test", Time(0)))), Event::View(Box::new(View::resident(1)))];
    capture_of(&opening.into_iter().chain(events).chain([Event::End(Time(99_000_000))]).collect::<Vec<_>>())
}

fn rows_with(steps: &[Step], filter: Filter) -> String {
    let profile = Profiler::builder(from_bytes(&capture(steps)).unwrap()).filter(filter).run().unwrap();
    let rows = Stacks::of(&profile).0.into_iter();
    let mut rows: Vec<_> =
        rows.map(|(frames, bytes)| format!("{}={}", frames.last().unwrap(), bytes / MIB)).collect();
    rows.sort();
    rows.join(" ")
}

fn rows(steps: &[Step]) -> String {
    rows_with(steps, Filter::new())
}

fn written(steps: &[Step], format: Format) -> String {
    let output = Buffer::default();
    let sink = format.sink(output.clone(), Selection::default());
    Profiler::builder(from_bytes(&capture(steps)).unwrap()).sink(sink).run().unwrap();
    String::from_utf8(output.bytes()).unwrap()
}

#[test]
fn the_rows_add_up_to_the_latest_total() {
    let steps = [Before(1, 10), Total(1, 10), Touch(1, 1, 20), Touch(1, 2, 30), Release(1, 1), Total(1, 45)];
    assert_eq!(rows(&steps), "[before the run]=10 [unattributed]=5 f2=30");
    assert_eq!(rows(&[Touch(1, 1, 20), Touch(1, 2, 60), Total(1, 40)]), "f1=10 f2=30");
}

#[test]
fn pages_after_the_latest_total_move_it() {
    let steps = [Touch(1, 1, 20), Total(1, 25), Release(1, 1), Touch(1, 2, 90)];
    assert_eq!(rows(&steps), "[unattributed]=5 f2=90");
    assert_eq!(rows_with(&steps, Filter::new().until(Duration::from_nanos(3))), "[unattributed]=5 f1=20");
}

#[test]
fn what_was_there_before_the_run_never_comes_back() {
    let steps = [Before(1, 100), Total(1, 100), Total(1, 30), Total(1, 80)];
    assert_eq!(rows(&steps), "[before the run]=30 [unattributed]=50");
}

#[test]
fn an_exec_releases_everything_and_an_exit_nothing() {
    let steps = [Touch(1, 1, 5), Touch(2, 2, 7), Total(1, 9), Total(2, 7), Exec(1), Exit(2)];
    assert_eq!(rows(&steps), "f2=7");
}

#[test]
fn a_list_of_samples_adds_up_as_the_profile_does() {
    let steps = [Before(1, 10), Total(1, 10), Touch(1, 1, 20), Touch(1, 2, 30), Release(1, 1), Total(1, 45)];
    let file: serde_json::Value = serde_json::from_str(&written(&steps, Format::Speedscope)).unwrap();
    assert_eq!(file["profiles"][0]["weights"], serde_json::json!([10 * MIB, 5 * MIB, 30 * MIB]));
}

#[test]
fn the_table_leads_with_a_plain_answer() {
    let table = written(&[Before(1, 20), Touch(1, 1, 10), TouchHeap(1, 2, 70), Total(1, 100)], Format::Top);
    let lines: Vec<_> = table.lines().map(str::trim).collect();
    let headline =
        "100.00 MiB of memory in use: 80.00 MiB (80%) has a stack, 20.00 MiB (20%) was there before the run";
    assert_eq!(lines[..3], [headline, "70.00 MiB  70%  f2", "10.00 MiB  10%  f1"]);
    assert!(lines[3].starts_with("70.00 MiB is in the toy heap") && lines[3].contains("not proof of a leak"));

    let table = written(&[Touch(1, 1, 10), Total(1, 100)], Format::Top);
    assert!(table.contains("only 10.00 MiB (10%) has a stack, 90.00 MiB (90%) is unattributed"), "{table}");
}

#[test]
fn the_page_has_no_tick_for_a_profile_that_misses_most_of_the_memory() {
    let is_poor = |sampled| {
        let page = written(&[Touch(1, 1, sampled), Total(1, 100)], Format::Page);
        crate::page::unpacked::Unpacked::of(&page).head["views"][0]["quality"][1].as_bool()
    };
    assert_eq!([is_poor(95), is_poor(40)], [Some(false), Some(true)]);
}

#[test]
fn a_sum_of_processes_that_ran_in_turn_says_how_much_was_in_use_at_once() {
    let (first, second) = ([Touch(1, 1, 30), Total(1, 30), Wait], [Touch(2, 1, 20), Total(2, 20), Wait]);
    let in_turn = written(&[&first[..], &[Exit(1)], &second].concat(), Format::Top);
    assert!(
        in_turn.starts_with("50.00 MiB") && in_turn.contains("At most 30.00 MiB was in use at once"),
        "{in_turn}"
    );
    let together = written(&[first, second].concat(), Format::Top);
    assert!(together.starts_with("50.00 MiB") && !together.contains("at once"), "{together}");
}

#[test]
fn a_peak_well_above_the_end_is_told_with_a_command_that_shows_its_stacks() {
    let (scratch, rise) =
        (Scratch::new(), [Touch(1, 1, 20), Total(1, 21), Wait, Touch(1, 2, 60), Wait, Wait]);
    let summary = |fall: &[Step]| {
        scratch.write("run.reel", capture(&[&rise, fall].concat()));
        scratch.stackreel("replay run.reel -o out.folded").ok().stderr
    };
    for fall in [&[Exit(1)][..], &[Total(1, 70)]] {
        assert!(!summary(fall).contains("peak"));
    }
    let text = summary(&[Release(1, 1), Release(1, 2), Exit(1)]);
    assert!(
        text.contains("peaked at 81.00 MiB after 0.002 s; at the end, 1.00 MiB of memory in use"),
        "{text}"
    );
    assert!(!text.contains("MAP_POPULATE"), "{text}");
    let next = text.lines().find_map(|it| it.strip_prefix("next: stackreel ")).expect(&text);
    let table = scratch.stackreel(next).ok().stdout;
    assert!(
        table.starts_with("81.00 MiB of memory in use") && table.contains("60.00 MiB  74%  f2"),
        "{table}"
    );
}
