//! What the page knows of time, and what that costs.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use stackreel::pipeline::{Accumulation, Event, Filter, Location, Pipeline, Selection, Sink, Sums};
use stackreel::sinks::{Format, Page};
use stackreel::symbolize::NameTable;
use stackreel::unwind::NativeUnwinder;

use super::shop::{self, MILLISECOND, WEB, around, sample};
use super::unpacked::Unpacked;
use super::{page_of, written};
use crate::support::*;

const MS: i64 = MILLISECOND as i64;

#[test]
fn a_long_wait_lies_in_every_bucket_that_it_spans() {
    let page = Unpacked::of(&page_of(shop::events()));
    assert_eq!(page.sum(1, ..400 * MILLISECOND), 0);
    assert_eq!(page.sum(1, 500 * MILLISECOND..600 * MILLISECOND), 100 * MS);
    assert_eq!(page.sum(1, ..), 600 * MS);
}

#[test]
fn a_run_of_days_has_no_more_buckets_than_one_of_seconds() {
    let (minute, frames) = (60_000 * MILLISECOND, [Location::named("f")]);
    let samples = (1..=20_000).map(|tick| sample(0, WEB, tick * minute, 1, &frames));
    let page = Unpacked::of(&page_of(around(samples, 20_000 * minute)));
    assert!((256..=512).contains(&page.entries[0].len()), "{} entries", page.entries[0].len());
    assert_eq!(page.sum(0, ..), 20_000);
}

#[test]
fn buckets_widen_early_when_many_stacks_are_in_all_of_them() {
    let (end, stacks) = (500 * MILLISECOND, 1200);
    let waits = (0..stacks).map(|it| sample(1, WEB, end, end as i64, &[Location::named(&format!("f{it}"))]));
    let page = Unpacked::of(&page_of(around(waits, end)));
    assert!(page.is_timed(1) && page.width() > MILLISECOND && page.entries[1].len() < 1 << 19);
    assert_eq!(page.sum(1, ..), stacks * end as i64);
}

#[test]
fn merged_recordings_follow_one_another() {
    let page = Unpacked::of(&page_of([shop::events(), shop::events()].concat()));
    assert_eq!([page.sum(0, ..1000 * MILLISECOND), page.sum(0, 1000 * MILLISECOND..)], [1000 * MS; 2]);
}

#[test]
fn the_timeline_has_only_what_a_filter_on_frames_keeps() {
    let filter = Filter::new().focus("fib").unwrap();
    let page = Unpacked::of(&written(shop::events(), Format::Page, Selection::default(), filter));
    assert_eq!([page.sum(0, ..), page.sum(0, 400 * MILLISECOND..700 * MILLISECOND)], [300 * MS; 2]);
}

#[test]
fn a_finished_profile_a_converted_file_and_a_gauge_have_their_sums_and_no_timeline() {
    let mut gauge = shop::events();
    let Event::View(view) = &mut gauge[1] else { unreachable!() };
    view.accumulation = Accumulation::Gauge;
    let profile = profile_of(shop::events());
    let converted = events_of(from_bytes(&render(&profile, Format::Pprof)).unwrap());
    for page in [text(&profile, Format::Page), page_of(gauge), page_of(converted)] {
        let page = Unpacked::of(&page);
        assert!(!page.is_timed(0) && page.entries[0].len() == 5, "{:?}", page.entries);
    }
}

#[test]
fn each_interval_s_page_has_its_own_timeline() {
    let stages =
        (Box::new(NativeUnwinder::default()), Box::new(NameTable::default()), Box::new(Sums::default()));
    let (mut pipeline, output) = (Pipeline::new(stages.0, stages.1, stages.2), Buffer::default());
    let mut sink = Page::new(output.clone());
    for event in shop::events() {
        let is_due = event.time().is_some_and(|time| time.0 / MILLISECOND == 399);
        pipeline.handle(event, &mut sink).unwrap();
        if is_due {
            sink.profile(&pipeline.cut()).unwrap();
        }
    }
    let first = output.bytes().len();
    sink.profile(&pipeline.into_profile()).unwrap();
    let page = Unpacked::of(str::from_utf8(&output.bytes()[first..]).unwrap());
    assert!(page.is_timed(0));
    assert_eq!([page.sum(0, ..), page.sum(0, 602 * MILLISECOND..)], [600 * MS, 0]);
}

#[test]
fn a_capture_replays_to_the_same_page() {
    let replayed = events_of(from_bytes(&capture_of(&shop::events())).unwrap());
    assert!(page_of(replayed) == page_of(shop::events()));
}

proptest! {
    #![proptest_config(Config { cases: 48, rng_seed: RngSeed::Fixed(9), failure_persistence: None, ..Config::default() })]

    /// Times may be huge and out of order, and values negative or longer than the run.
    #[test]
    fn any_samples_keep_their_sum_and_their_timeline(
        samples in prop::collection::vec((any::<u64>(), 0..64u32, -1000..1i64 << 40, 0..4u8), 0..40),
    ) {
        let end = samples.iter().map(|(time, shift, ..)| time >> shift).fold(9 * MILLISECOND, u64::max);
        let made = samples.iter().map(|(time, shift, value, name)| {
            sample(1, WEB, time >> shift, *value, &[Location::named(&name.to_string())])
        });
        let made = made.chain([sample(1, WEB, end, 0, &[])]);
        let page = Unpacked::of(&page_of(around(made, end)));
        prop_assert_eq!(page.sum(1, ..), samples.iter().map(|it| it.2).sum::<i64>());
        prop_assert!(page.is_timed(1) && page.entries[1].iter().all(|(bucket, _)| (0..512).contains(bucket)));
    }
}
