//! What the closing summary says of a heap: its errors, the stacks that grew, and the view that it opens on.

use std::sync::Arc;

use stackreel::Profiler;
use stackreel::pipeline::{
    Event, Free, Location, RawSample, Run, Selection, Sink, Stack, Task, Time, View, ViewId,
};
use stackreel::sinks::{Growth, Top};

use crate::support::*;

const MIB: i64 = 1 << 20;
const INTERVAL: u64 = 512 << 10;
const TENTH: u64 = 100_000_000;

/// A recording of `heap`, `allocs`, `peak` and `resident`, whose times are tenths of a second.
struct Recording(Vec<Event>);

impl Recording {
    fn new() -> Self {
        let views = [View::heap, View::allocs, View::peak, View::resident]
            .map(|it| Event::View(Box::new(it(INTERVAL))));
        Self([Event::Start(Box::new(Run::new("test", Time(0))))].into_iter().chain(views).collect())
    }

    /// Adds a sample that lives from the time `from` until the time `to`.
    fn hold(&mut self, name: &str, values: &[i64], from: u64, to: Option<u64>) {
        let (is_page, block) = (values.len() == 1, self.0.len() as u64);
        let stack = Stack::Named(vec![Arc::new(Location::named(name))]);
        let mut sample =
            RawSample::new(ViewId(if is_page { 3 } else { 1 }), Time(from * TENTH), values, stack);
        (sample.task, sample.block) = (Some(Task::leader(1)), Some(block));
        let free = to.map(|to| Free::new(Time(to * TENTH), 1, block));
        self.0.push(Event::Sample(sample));
        self.0.extend(free.map(if is_page { Event::Released } else { Event::Freed }));
    }

    fn events(mut self) -> Vec<Event> {
        self.0.sort_by_key(Event::time);
        // The views have no time, and so now stand before the start.
        self.0[..5].rotate_right(1);
        self.0
    }

    fn growth(self) -> String {
        let output = Buffer::default();
        Profiler::builder(self.events()).sink(Growth::new(output.clone())).run().unwrap();
        String::from_utf8(output.bytes()).unwrap()
    }
}

fn block(bytes: i64) -> [i64; 4] {
    [1, bytes, 1, bytes]
}

#[test]
fn only_what_grew_all_along_is_listed_even_if_it_is_freed_at_the_exit() {
    let mut run = Recording::new();
    for tenth in 0..100 {
        run.hold("leak", &block(MIB), tenth, Some(101));
        run.hold("arena", &[2 * MIB], tenth, None);
        run.hold("cache", &block(4 * MIB), tenth, Some((tenth + 10).min(101)));
        run.hold("load", &block(MIB), tenth / 10, None);
        run.hold("warm_up", &[MIB], tenth / 2, None);
    }
    let text = run.growth();
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>()).collect();
    let rows = lines.iter().map(|words| (words[0], *words.last().unwrap()));
    assert_eq!(
        rows.collect::<Vec<_>>(),
        [("heap:", "s"), ("100.00", "leak"), ("resident:", "s"), ("200.00", "arena")],
        "{text}"
    );
}

#[test]
fn a_start_up_of_under_a_second_is_no_steady_growth() {
    let mut run = Recording::new();
    (0..9).for_each(|tenth| run.hold("load", &block(10 * MIB), tenth, None));
    assert_eq!(run.growth(), "");
}

/// A sum of 100 samples has a standard deviation of 10%. A block of 200 intervals is always sampled.
#[test]
fn an_estimate_shows_twice_its_standard_deviation_and_an_exact_figure_none() {
    let mut run = Recording::new();
    for _ in 0..100 {
        run.hold("small", &[8192, MIB / 2, 8192, MIB / 2], 0, None);
        run.hold("pages", &[MIB / 2], 0, None);
    }
    run.hold("large", &block(100 * MIB), 0, None);
    let profile = profile_of(run.events());
    let table = |view| {
        let mut text = Vec::new();
        Top::new(&mut text).select(Selection::of_view(view)).profile(&profile).unwrap();
        String::from_utf8(text).unwrap()
    };
    let (heap, resident) = (table(View::HEAP), table(View::RESIDENT));
    let has = |text: &str, name: &str, start: &str| {
        text.lines().any(|it| it.trim().starts_with(start) && it.ends_with(name))
    };
    assert!(heap.starts_with("heap: 150.00 MiB ±7% in"), "{heap}");
    assert!(has(&heap, "small", "50.00 MiB ±20%") && has(&heap, "large", "100.00 MiB   "), "{heap}");
    assert!(has(&resident, "pages", "50.00 MiB ±20%"), "{resident}");
}

#[test]
fn a_heap_that_was_emptied_opens_on_its_peak_unless_it_is_asked_for() {
    for (left, opening) in [(MIB, Some(View::PEAK)), (20 * MIB, None)] {
        let mut run = Recording::new();
        run.hold("freed", &block(100 * MIB), 0, Some(2));
        run.hold("left", &block(left), 1, None);
        let profile = profile_of(run.events());
        assert_eq!(Selection::default().opening(&profile).view.as_deref(), opening);
        assert_eq!(Selection::of_view(View::HEAP).opening(&profile), Selection::of_view(View::HEAP));
    }
}

#[test]
fn the_summary_opens_with_the_lines_that_hold_the_heap_and_leaves_out_the_start() {
    for (freed, headline) in [(None, "is live at the end"), (Some(2), "was live at the peak")] {
        let mut run = Recording::new();
        (0..100).for_each(|_| run.hold("hoard", &[8192, MIB / 2, 8192, MIB / 2], 0, freed));
        let (mut events, mut hoard) = (run.events(), Location::named("hoard"));
        (hoard.symbols[0].file, hoard.symbols[0].line) = (Some("/src/p.c".into()), 7);
        let callers = ["main", "__libc_start_main", "_start"].map(Location::named);
        let frames: Vec<_> = [hoard].into_iter().chain(callers).map(Arc::new).collect();
        for event in &mut events {
            if let Event::Sample(sample) = event {
                sample.stack = Stack::Named(frames.clone());
            }
        }
        let scratch = Scratch::new();
        scratch.write("run.reel", capture_of(&[events, vec![Event::End(Time(3 * TENTH))]].concat()));
        let text = scratch.stackreel("replay run.reel -o {view}.folded").ok().stderr;
        let answer = format!("50.00 MiB ±20% of heap {headline}");
        let lines: Vec<_> =
            text.lines().map(|it| it.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(lines[..2], [&answer, "50.00 MiB ±20% 100% hoard (p.c:7) < main"], "{text}");
        assert!(!text.contains("_start") && lines.len() < 20, "{text}");
    }
}
