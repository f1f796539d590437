//! Captures that are cut, damaged or past a limit.

use stackreel::pipeline::code::{Module, ModuleStorage};
use stackreel::pipeline::unwinding::{Arch, MemoryRange, Registers, Snapshot};
use stackreel::pipeline::{
    Answer, Event, FileOffset, MAX_DEPTH, RawSample, RuntimeAddress, Stack, Symbol, Task, Time, Unnamed,
    ViewId,
};
use stackreel::{Profile, Profiler};

use crate::support::*;

const HEADER_BYTES: usize = 16;

/// The profile of `bytes` with its warnings, or the error.
fn read(bytes: &[u8]) -> (Option<Profile>, String) {
    let source = from_bytes(bytes).map_err(|error| error.to_string());
    match source.and_then(|source| Profiler::builder(source).run().map_err(|error| error.to_string())) {
        Ok(profile) => {
            let warnings = profile.warnings().collect();
            (Some(profile), warnings)
        }
        Err(error) => (None, error),
    }
}

/// A capture of one frame that holds `records`.
fn with_frame(records: &[u8]) -> Vec<u8> {
    let mut compressor = zstd::bulk::Compressor::new(1).unwrap();
    compressor.include_checksum(true).unwrap();
    [&capture_of(&recording("t", []))[..HEADER_BYTES], &compressor.compress(records).unwrap()].concat()
}

#[test]
fn no_cut_or_flipped_byte_goes_unreported() {
    let good = capture_of(&recording("t", [named_sample(&["a", "b"], 5), Event::Tick(Time(1 << 30))]));
    let expected = read(&good).0.unwrap();
    for at in 0..good.len() {
        let mut flipped = good.clone();
        flipped[at] ^= 0x10;
        for damaged in [&good[..at], &flipped] {
            let (profile, message) = read(damaged);
            assert!(profile.as_ref() == Some(&expected) || message.contains("input"), "at {at}: {message:?}");
        }
    }
}

#[test]
fn a_cut_capture_keeps_all_that_was_flushed() {
    let seconds = |count: u64| Event::Tick(Time(count * 1_000_000_000));
    let mut events = recording("t", [named_sample(&["early"], 5), seconds(1), named_sample(&["late"], 7)]);
    events.pop();
    let (profile, warning) = read(&capture_of(&events));
    assert_eq!(text(&profile.unwrap(), stackreel::sinks::Format::Folded), "t;early 5\n");
    assert!(warning.starts_with("input is unfinished"), "{warning}");
}

#[test]
fn bytes_after_the_end_cost_nothing_but_a_warning() {
    let good = capture_of(&recording("t", [named_sample(&["a"], 5)]));
    let (profile, warning) = read(&[&good[..], b"trailing"].concat());
    assert_eq!(Stacks::of(&profile.unwrap()).total(), 5);
    assert!(warning.contains(&format!("byte {}", good.len())), "{warning}");
}

#[test]
fn a_freed_heap_and_the_end_of_a_reading_are_records_25_and_26() {
    let events = [Event::FreedAll(7), Event::GaugeRead(ViewId(0))];
    let bytes = capture_of(&recording("t", events));
    let read = events_of(from_bytes(&bytes).unwrap());
    assert!(matches!(read[..], [.., Event::FreedAll(7), Event::GaugeRead(ViewId(0)), Event::End(_)]));
    // Each record is its length, its field's key as a varint, and its value.
    let records = zstd::decode_all(&bytes[HEADER_BYTES..]).unwrap();
    assert!(records.windows(8).any(|it| it == [3, 25 << 3, 1, 7, 3, 26 << 3, 1, 0]), "{records:?}");
}

#[test]
fn a_later_version_is_refused_by_its_number() {
    let mut bytes = capture_of(&recording("t", []));
    bytes[HEADER_BYTES - 4] = 9;
    assert!(read(&bytes).1.contains("format version 9"));
}

#[test]
fn records_and_frames_past_their_limits_are_refused() {
    assert!(read(&with_frame(&[0xff, 0xff, 0xff, 0xff, 0x0f])).1.contains("limit of 4 MiB"));
    assert!(read(&with_frame(&vec![0; 17 << 20])).1.contains("limit of 16 MiB"));
}

#[test]
fn a_stack_past_the_depth_limit_is_marked_alike_live_and_in_a_replay() {
    let events = recording("t", [named_sample(&vec!["f"; MAX_DEPTH + 500], 1)]);
    let profile = profile_of(events.clone());
    assert_eq!((profile.quality().truncated, profile.quality().frames), (1, MAX_DEPTH as u64));
    assert_eq!(read(&capture_of(&events)).0, Some(profile));
}

#[test]
fn more_threads_and_larger_stacks_than_a_reader_keeps_come_back_whole() {
    let sample = |(tid, bytes): (u32, usize)| {
        let memory = MemoryRange::new(
            RuntimeAddress(1 << 30),
            (0..bytes).map(|at| (at as u32 / 64 + tid) as u8).collect(),
        );
        let snapshot = Snapshot::new(Registers::new(Arch::X86_64, RuntimeAddress(1)), vec![memory]);
        let mut sample = RawSample::new(ViewId(0), Time(1), &[1], Stack::Raw(Box::new(snapshot)));
        sample.task = Some(Task { pid: 1, tid });
        sample
    };
    let many = (0..3000).map(|count| (count % 1500, 256));
    let samples: Vec<_> = many.chain([1, 2, 3, 4, 1].map(|tid| (tid, 9 << 20))).map(sample).collect();
    let bytes = capture_of(&recording("t", samples.iter().cloned().map(Event::Sample)));
    let read = events_of(from_bytes(&bytes).unwrap()).into_iter().filter_map(|event| match event {
        Event::Sample(sample) => Some(sample),
        _ => None,
    });
    assert!(read.eq(samples));
}

#[test]
fn a_cut_capture_keeps_the_answers_before_its_last_flush_joined_and_sorted() {
    let module = Module::new("/bin/a", &[], ModuleStorage::Unavailable);
    let names = |offset, name, reason| {
        let found = vec![(FileOffset(offset), vec![Symbol::new(name)])];
        Event::Answer(Answer::Names(module.clone(), found, reason))
    };
    let range = |start| FileOffset(start)..FileOffset(start + 5);
    let ranges = |start| Event::Answer(Answer::Ranges(module.clone(), vec![range(start)]));
    let answers = [names(9, "old", Some(Unnamed::Stripped)), ranges(70), names(2, "low", None), ranges(30)];
    let later = [names(9, "new", None), Event::Tick(Time(1 << 30)), names(4, "unflushed", None)];
    let mut events = recording("t", answers.into_iter().chain(later));
    events.pop();

    let read = events_of(from_bytes(&capture_of(&events)).unwrap());
    let read: Vec<_> =
        read.iter().filter_map(|it| if let Event::Answer(it) = it { Some(it) } else { None }).collect();
    let [Answer::Names(_, found, reason), Answer::Ranges(_, ranges)] = read[..] else { panic!("{read:?}") };
    let found: Vec<_> = found.iter().map(|(offset, symbols)| (offset.0, &*symbols[0].function)).collect();
    assert_eq!((found, *reason), (vec![(2, "low"), (9, "old"), (9, "new")], Some(Unnamed::Stripped)));
    assert_eq!(*ranges, [range(30), range(70)]);
}
