//! Replays the committed recordings of the real perf.

use stackreel::sources::Replay;
use stackreel::{Builder, LocalResolver};

use super::*;

fn with_program(source: Replay) -> Builder {
    Profiler::builder(source).resolver(LocalResolver::with_symbol_paths([fixture("perf")]))
}

fn open(name: &str) -> Replay {
    Replay::new().file(fixture(&format!("perf/{name}.data"))).unwrap()
}

#[test]
fn every_recording_replays_to_its_committed_stacks() {
    for name in ["dwarf", "group-pipe"] {
        let profile = with_program(open(name)).run().unwrap();
        let expected = std::fs::read_to_string(fixture(&format!("expected/{name}.folded"))).unwrap();
        assert_eq!((text(&profile, Format::Folded), warnings(&profile)), (expected, String::new()));
    }
}

#[test]
fn stack_dumps_unwind_to_the_programs_true_stacks() {
    let stacks = Stacks::of(&with_program(open("dwarf")).run().unwrap());
    assert_eq!(stacks.whole().under("search;_start;main").total(), stacks.total());
    for path in ["read_documents;split_words;mix", "build_index;sort;sort;merge", "answer_queries;rank"] {
        assert!(stacks.under(path).total() > 0, "no {path} in {stacks}");
    }
}

#[test]
fn a_capture_of_it_needs_no_program_and_its_perf_data_no_dumps() {
    let [capture, perf_data] = [(); 2].map(|()| Buffer::default());
    let run = with_program(open("dwarf")).sink(Format::Capture.sink(capture.clone(), Selection::default()));
    let first = run.sink(Format::PerfData.sink(perf_data.clone(), Selection::default())).run().unwrap();
    assert_eq!(read(&capture.bytes()), first);
    let again = with_program(from_bytes(&perf_data.bytes()).unwrap()).run().unwrap();
    assert_eq!(text(&again, Format::Folded), text(&first, Format::Folded));
}
