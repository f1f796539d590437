//! Inputs of different formats in one replay.

use perf_event_open_sys::bindings as sys;
use stackreel::pipeline::{Location, Run, Stack, Time, View, ViewId};
use stackreel::sources::Replay;

use super::builder::*;
use super::*;

fn merge(inputs: &[&[u8]]) -> Result<Profile, String> {
    let add =
        |source: Replay, bytes: &&[u8]| source.reader("input", std::io::Cursor::new(bytes.to_vec())).unwrap();
    Profiler::builder(inputs.iter().fold(Replay::new(), add)).run().map_err(|error| error.to_string())
}

#[test]
fn time_on_the_cpu_adds_up_across_formats() {
    let capture = capture_of(&recording("t", [named_sample(&["f"], 100)]));
    let (pprof, perf_data) = (render(&read(&capture), Format::Pprof), PerfFile::plain().samples([5]).file());
    assert_eq!(totals(&merge(&[&capture, &pprof, &perf_data]).unwrap()), [("on-cpu", 210)]);
    assert_eq!(totals(&merge(&[&perf_data, &pprof]).unwrap()), [("cpu-clock", 110)]);
}

#[test]
fn folded_stacks_add_up_with_their_own_pprof() {
    let pprof = render(&read(b"a;b 1\nc 2\n"), Format::Pprof);
    assert_eq!(text(&merge(&[b"a;b 4\n", &pprof]).unwrap(), Format::Folded), "a;b 5\nc 2\n");
}

#[test]
fn unlike_units_are_an_error_that_names_both() {
    let clock = PerfFile::plain().samples([5]).file();
    let faults =
        PerfFile::of(false, &[Attributes::new("faults", sys::PERF_COUNT_SW_PAGE_FAULTS)]).samples([5]).file();
    assert_says(&merge(&[&clock, &faults]).unwrap_err(), "cannot merge cpu/nanoseconds with faults/count");
    assert_says(&merge(&[b"a 1\n", &clock]).unwrap_err(), "cannot merge samples/count with cpu/nanoseconds");
}

#[test]
fn fractions_add_up_whatever_their_number_of_decimals() {
    let sum = merge(&[b"a 0.5\n", b"a 2\nb 1\n", b"a 0.125\n"]).unwrap();
    assert_eq!(text(&sum, Format::Folded), "a 2.625\nb 1\n");
    let sum = merge(&[b"a 0.000000000125\nb 0.5\n", b"b 7000000000000\n"]).unwrap();
    assert_eq!(text(&sum, Format::Folded), "b 7000000000000.5\n");
}

/// A capture with these views, and a sample of 1 in each of them.
fn capture_with(views: &[&View]) -> Vec<u8> {
    let mut events = vec![Event::Start(Box::new(Run::new("test", Time(0))))];
    events.extend(views.iter().map(|view| Event::View(Box::new((*view).clone()))));
    events.extend(views.iter().zip(0..).filter(|it| it.0.name != "heap" || views.len() == 1).map(
        |(view, id)| {
            let stack = Stack::Named(vec![Location::named("f").into()]);
            Event::Sample(RawSample::new(ViewId(id), Time(0), &vec![1; view.values.len()], stack))
        },
    ));
    events.push(Event::End(Time(0)));
    capture_of(&events)
}

fn pprof_with(view: &View) -> Vec<u8> {
    render(&read(&capture_with(&[view])), Format::Pprof)
}

#[test]
fn a_pprof_file_joins_the_view_that_it_measures_in_either_order() {
    let (heap, allocs) = (View::heap(1), View::allocs(1));
    let capture = capture_with(&[&heap, &allocs]);
    for (view, wanted) in [(&allocs, [("allocs", 2), ("heap", 1)]), (&heap, [("allocs", 1), ("heap", 2)])] {
        let pprof = pprof_with(view);
        for sum in [merge(&[&capture, &pprof]).unwrap(), merge(&[&pprof, &capture]).unwrap()] {
            let mut totals = totals(&sum);
            totals.sort();
            assert_eq!(totals, wanted);
        }
    }
    let error = merge(&[&pprof_with(&heap), &pprof_with(&allocs)]).unwrap_err();
    assert_says(&error, "cannot merge inuse_space/bytes with alloc_space/bytes");
}

#[test]
fn views_that_only_share_their_values_are_not_added_up() {
    let [_, _, _, block, mutex, _] = View::of_go();
    let (both, pprof) = (capture_with(&[&block, &mutex]), pprof_with(&mutex));
    for inputs in [[&both[..], &pprof], [&pprof, &both]] {
        assert_says(&merge(&inputs).unwrap_err(), "could be block or mutex");
    }
    let (blocked, locked) = (capture_with(&[&block]), capture_with(&[&mutex]));
    assert_says(&merge(&[&blocked, &locked]).unwrap_err(), "cannot merge block with mutex");
    assert_eq!(totals(&merge(&[&locked, &pprof]).unwrap()), [("mutex", 2)]);

    let peak = View::peak(1);
    let error = merge(&[&capture_with(&[&peak]), &pprof_with(&peak)]).unwrap_err();
    assert_says(&error, "could be heap or peak");
}
