//! Inputs of different formats in one replay.

use perf_event_open_sys::bindings as sys;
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
