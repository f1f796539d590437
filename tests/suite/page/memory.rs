//! Memory over time, in a made-up second. `tests/page/memory.test.js` relies on its figures.
//!
//! | Milliseconds | Function | Each 10 ms |
//! |---|---|---|
//! | 0 to 200 | `load` | Takes 1 MiB, and keeps it |
//! | 200 to 600 | `buffer` | Takes 1 MiB; all are given back at 600 |
//! | 400 to 1000 | `leak` | Takes 1 MiB, and keeps it |
//!
//! The kernel counts 10 MiB more, from before the run.

use stackreel::Profiler;
use stackreel::pipeline::{Event, Free, Location, RawSample, Run, Sink, Time, View};
use stackreel::sinks::Page;

use super::page_of;
use super::shop::{MILLISECOND, WEB, sample};
use super::unpacked::Unpacked;

const MIB: i64 = 1 << 20;
const RESIDENT: usize = 0;
const ALLOCS: usize = 3;

fn recording(with_resident: bool, frees_all_at_exit: bool) -> Vec<Event> {
    let interval = MIB as u64;
    let views =
        [View::resident(interval), View::heap(interval), View::peak(interval), View::allocs(interval)];
    let views: Vec<_> = views.into_iter().skip(usize::from(!with_resident)).collect();
    let allocs = views.len() as u32 - 1;
    let mut events = vec![Event::Start(Box::new(Run::new("test", Time(0))))];
    events.extend(views.into_iter().map(|view| Event::View(Box::new(view))));
    let named = |view, time, name: &str, block, count, values: &[i64]| {
        let mut made: RawSample = sample(view, WEB, time, 0, &[Location::named(name)]);
        (made.block, made.count, made.values) = (block, count, values.into());
        Event::Sample(made)
    };
    let mut of_resident = vec![named(0, 0, View::BEFORE_THE_RUN, Some(0), 0, &[10 * MIB])];
    let mut total = 10 * MIB;
    for step in 0..100 {
        let time = (10 * step + 5) * MILLISECOND;
        for block in (220..260).filter(|_| step == 60) {
            events.push(Event::Freed(Free::new(Time(time), WEB.pid, block)));
            of_resident.push(Event::Released(Free::new(Time(time), WEB.pid, block)));
            total -= MIB;
        }
        for (name, steps, first) in [("load", 0..20, 100), ("buffer", 20..60, 200), ("leak", 40..100, 300)] {
            if steps.contains(&step) {
                events.push(named(allocs, time, name, Some(first + step), 1, &[1, MIB, 1, MIB]));
                of_resident.push(named(0, time, name, Some(first + step), 1, &[MIB]));
                total += MIB;
            }
        }
        of_resident.push(named(0, time, View::UNATTRIBUTED, None, 0, &[total]));
        events.extend(of_resident.drain(..).filter(|_| with_resident));
    }
    events.extend(frees_all_at_exit.then_some(Event::FreedAll(WEB.pid)));
    events.push(Event::End(Time(1000 * MILLISECOND)));
    events
}

pub fn leak() -> Vec<Event> {
    recording(true, false)
}

pub fn freed_at_exit() -> Vec<Event> {
    recording(false, true)
}

/// Each line's name, and its MiB at 100, 598 and 700 ms.
fn chart(page: &Unpacked) -> Vec<(&str, [i64; 3])> {
    let series = page.head["memory"]["series"].as_array().unwrap().iter();
    let level =
        |line: &serde_json::Value, at: u64| line[1][(at * MILLISECOND / page.width()) as usize].as_i64();
    series
        .map(|it| (it[0].as_str().unwrap(), [100, 598, 700].map(|at| level(it, at).unwrap() / MIB)))
        .collect()
}

#[test]
fn the_chart_has_the_kernel_s_total_and_the_live_heap() {
    assert_eq!(
        chart(&Unpacked::of(&page_of(leak()))),
        [("resident", [20, 90, 60]), ("live heap", [10, 80, 50])]
    );
    assert_eq!(chart(&Unpacked::of(&page_of(freed_at_exit()))), [("live heap", [10, 80, 50])]);
}

#[test]
fn what_is_still_held_is_placed_where_it_was_taken_even_if_only_the_profile_is_given() {
    let mut bytes = Vec::new();
    Page::new(&mut bytes).profile(&Profiler::builder(leak()).run().unwrap()).unwrap();
    let page = Unpacked::of(&String::from_utf8(bytes).unwrap());
    let held = |from: u64, until: u64| page.sum(RESIDENT, from * MILLISECOND..until * MILLISECOND) / MIB;
    assert_eq!([held(0, 200), held(200, 400), held(400, 600)], [20, 0, 20]);
    // What was there before the run is in the sum, but in no range.
    assert_eq!((held(0, 1000), page.sum(RESIDENT, ..) / MIB), (80, 90));
}

#[test]
fn allocations_have_a_timeline_though_some_were_freed() {
    assert_eq!(Unpacked::of(&page_of(leak())).sum(ALLOCS, 200 * MILLISECOND..600 * MILLISECOND), 60);
}

#[test]
fn merged_recordings_have_no_chart() {
    let page = Unpacked::of(&page_of([leak(), leak()].concat()));
    assert!(page.head["memory"].is_null() && !page.is_timed(RESIDENT));
}
