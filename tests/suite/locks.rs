//! What the outputs make of waits for locks and of idle threads, in made-up recordings.

use std::sync::Arc;

use stackreel::pipeline::{
    Change, Event, LabelValue, Location, RawSample, Run, Stack, Task, TaskEvent, Time, View, ViewId,
};

use crate::support::*;

const MS: i64 = 1_000_000;
const END: Time = Time(1000 * MS as u64);

/// A sample at the end of the second. `path` has the frames from the root on, and `labels` are `KEY=VALUE`.
fn sample(view: u32, tid: u32, path: &str, labels: &str, values: &[i64]) -> Event {
    let frames = path.rsplit(';').map(|name| Arc::new(Location::named(name)));
    let mut sample = RawSample::new(ViewId(view), END, values, Stack::Named(frames.collect()));
    let labels = labels.split(' ').filter_map(|it| it.split_once('='));
    sample.labels = labels.map(|(key, value)| (key.into(), LabelValue::Text(value.into()))).collect();
    sample.task = Some(Task { pid: 1, tid });
    Event::Sample(sample)
}

fn second(views: [View; 2], samples: impl IntoIterator<Item = Event>) -> Vec<Event> {
    let start = [Event::Start(Box::new(Run::new("test", Time(0))))].into_iter();
    let threads =
        (1..10).map(|tid| TaskEvent::new(Time(0), Task { pid: 1, tid }, Change::Named("shop".into())));
    let views = views.map(|it| Event::View(Box::new(it)));
    start.chain(views).chain(threads.map(Event::Task)).chain(samples).chain([Event::End(END)]).collect()
}

/// `pay` waits 600 ms for `ledger`, which `audit` holds, and `browse` 200 ms for `catalog`, which `import` holds.
pub fn contended() -> Vec<Event> {
    let samples = [
        sample(0, 1, "serve;pay", "lock=ledger", &[1, 600 * MS]),
        sample(0, 2, "serve;browse", "lock=catalog", &[1, 200 * MS]),
        sample(1, 3, "audit", "lock=ledger", &[1, 600 * MS]),
        sample(1, 4, "import", "lock=catalog", &[1, 200 * MS]),
    ];
    second([View::mutex(), View::lock_holders()], samples)
}

/// Only the thread in `pool` idles.
pub fn idling() -> Vec<Event> {
    let waits = [
        (1, "pool", "state=sleeping wait=condition", 900),
        (1, "pool", "state=preempted", 100),
        (2, "deadlocked", "state=sleeping wait=lock", 1000),
        (3, "reading", "state=sleeping", 1000),
        (4, "worker;await_job", "state=sleeping wait=condition", 900),
        (4, "worker;await_database", "state=sleeping wait=poll", 100),
        (5, "half_busy", "state=sleeping wait=sleep", 500),
    ];
    let of_both = [0, 1].into_iter().flat_map(|view| {
        waits.map(|(tid, path, labels, milliseconds)| sample(view, tid, path, labels, &[milliseconds * MS]))
    });
    let of_wall = [
        sample(1, 5, "half_busy", "state=running", &[500 * MS]),
        sample(1, 1, "parked_task", "state=suspended", &[1000 * MS]),
    ];
    second([View::off_cpu(), View::wall(10_000_000)], of_both.chain(of_wall))
}

fn with_capture(events: &[Event]) -> Scratch {
    let scratch = Scratch::new();
    scratch.write("in.reel", capture_of(events));
    scratch
}

#[test]
fn the_summary_leads_from_waiters_to_holders_and_its_next_step_shows_them() {
    let scratch = with_capture(&contended());
    let summary = scratch.stackreel("replay in.reel -o out.folded").ok().stderr;
    let lines: Vec<_> =
        summary.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    let first = lines.iter().position(|it| it == "600.00 ms 75.0% ledger").expect(&summary);
    assert_eq!(lines[first + 1..][..2], ["600.00 ms 75.0% waited in pay", "600.00 ms 75.0% held by audit"]);
    let next = summary.lines().find_map(|it| it.strip_prefix("next: stackreel ")).expect(&summary);
    let holders = scratch.shell(&format!("$0 {next}")).ok().stdout;
    assert!(holders.contains("audit") && !holders.contains("import"), "{holders}");
}

#[test]
fn a_pprof_file_of_either_view_of_locks_joins_that_view() {
    let scratch = with_capture(&contended());
    scratch.stackreel("replay in.reel -o {view}.pb.gz").ok();
    for (file, totals) in [("mutex", [1600, 800]), ("lock-holders", [800, 1600])] {
        scratch.stackreel(&format!("replay in.reel {file}.pb.gz -o {{view}}.folded")).ok();
        assert_eq!(["mutex.folded", "lock-holders.folded"].map(|it| scratch.stacks(it).total() / MS), totals);
    }
}

#[test]
fn holders_can_be_compared() {
    let scratch = with_capture(&contended());
    let mut slower = contended();
    slower.insert(slower.len() - 1, sample(1, 3, "backup", "lock=ledger", &[1, 900 * MS]));
    scratch.write("slower.reel", capture_of(&slower));
    let report = scratch.stackreel("diff in.reel slower.reel --view lock-holders").ok().stdout;
    assert!(report.contains("backup"), "{report}");
}

#[test]
fn only_threads_that_wait_idly_at_one_place_and_never_run_are_hidden() {
    let scratch = with_capture(&idling());
    scratch.stackreel("replay in.reel -o all-{view}.folded").ok();
    scratch.stackreel("replay in.reel --hide-idle -o {view}.folded -o left.jsonl").ok();
    for view in ["off-cpu", "wall"] {
        let (all, left) =
            (scratch.stacks(&format!("all-{view}.folded")), scratch.stacks(&format!("{view}.folded")));
        assert_eq!([left.under("pool").total(), left.total()], [0, all.total() - 1000 * MS], "{left}");
    }
    let listed = scratch.text("left.jsonl");
    assert!(listed.contains("parked_task") && !listed.contains("pool"), "{listed}");
}

#[test]
fn waits_with_no_stack_keep_a_thread_only_if_they_are_most_of_its_time() {
    let threads = [
        (1, "exited", "", 80),
        (2, "left", "state=disk", 80),
        (3, "unread", "", 600),
        (4, "ran", "state=running", 80),
    ];
    let samples = threads.into_iter().flat_map(|(tid, name, labels, milliseconds)| {
        let Event::Sample(mut rest) = sample(1, tid, name, labels, &[milliseconds * MS]) else {
            unreachable!()
        };
        rest.stack = Stack::Absent;
        [sample(1, tid, name, "state=sleeping wait=poll", &[400 * MS]), Event::Sample(rest)]
    });
    let scratch = with_capture(&second([View::off_cpu(), View::wall(10_000_000)], samples));
    scratch.stackreel("replay in.reel --view wall --hide-idle -o out.folded").ok();
    let left = scratch.stacks("out.folded");
    assert_eq!(threads.map(|(_, name, ..)| left.under(name).total() / MS), [0, 0, 400, 400], "{left}");
}
