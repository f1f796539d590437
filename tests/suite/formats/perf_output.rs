//! The perf.data sink, at the edges of what the format holds.

use perf_event_open_sys::bindings as sys;
use stackreel::pipeline::code::{Mapping, Module, ModuleStorage};
use stackreel::pipeline::{Change, FileOffset, RuntimeAddress, Stack, Task, TaskEvent, Time, ViewId};

use super::builder::*;
use super::*;

fn rewritten(bytes: &[u8]) -> Result<Vec<u8>, String> {
    convert(from_bytes(bytes).unwrap(), Format::PerfData, Filter::new())
}

fn of_sample(value: i64, stack: Stack) -> Result<Vec<u8>, String> {
    let sample = Event::Sample(RawSample::new(ViewId(0), Time(1), &[value], stack));
    convert(recording("t", [sample]), Format::PerfData, Filter::new())
}

#[test]
fn frames_without_addresses_and_negative_values_are_refused() {
    let unnamed = render(&replay_fixture("stripped.reel"), Format::Pprof);
    for input in [&b"a;b 1\n"[..], b"a+0x10 1\n", &unnamed] {
        assert_says(&rewritten(input).unwrap_err(), "perf.data holds addresses");
    }
    assert_says(&of_sample(-1, Stack::Absent).unwrap_err(), "negative");
}

#[test]
fn a_guests_samples_still_count() {
    let guest = Sample { mode: sys::PERF_RECORD_MISC_GUEST_KERNEL as u16, ..Sample::at(5) };
    let written = rewritten(&PerfFile::plain().sample(guest).samples([6]).file()).unwrap();
    assert_eq!(totals(&read(&written)), [("cpu-clock", 20)]);
}

#[test]
fn a_stack_that_is_cut_in_the_kernel_gains_no_frame() {
    let event = Attributes::clock();
    let event = Attributes { fields: event.fields & !sys::PERF_SAMPLE_CALLCHAIN, ..event };
    let sample = Sample { mode: sys::PERF_RECORD_MISC_KERNEL as u16, ..Sample::at(5) };
    let bytes = PerfFile::of(false, &[event]).sample(sample).file();
    assert_eq!(folded(&rewritten(&bytes).unwrap()), folded(&bytes));
}

#[test]
fn a_stack_too_deep_for_a_record_keeps_its_innermost_frames() {
    let chain = |length| (1..=length).map(RuntimeAddress);
    let module = Module::new("/app", &[], ModuleStorage::Unavailable);
    let mapped = Change::Mapped(Mapping::new(RuntimeAddress(0), 10_000, FileOffset(0), module));
    let mut sample = RawSample::new(ViewId(0), Time(1), &[1], Stack::Chain(chain(9000).collect()));
    sample.task = Some(Task::leader(1));
    let events = [Event::Task(TaskEvent::new(Time(0), Task::leader(1), mapped)), Event::Sample(sample)];
    let written = convert(recording("t", events), Format::PerfData, Filter::new()).unwrap();
    assert_eq!(samples(&written)[0].stack, Stack::Calls(chain(8000).chain([RuntimeAddress(0)]).collect()));
}

#[test]
fn the_events_name_and_its_losses_are_kept() {
    let mut file = PerfFile::of(true, &[Attributes::new("page-faults:u", sys::PERF_COUNT_SW_PAGE_FAULTS)]);
    let lost = file.bytes().words(&[100, 3]);
    let profile =
        read(&rewritten(&file.samples([5]).side_band(6, sys::PERF_RECORD_LOST, 0, lost).file()).unwrap());
    assert_eq!((totals(&profile), profile.quality().lost), (vec![("page-faults:u", 10)], 3));
}

#[test]
fn merged_recordings_with_the_same_pids_and_times_stay_apart() {
    let first = PerfFile::plain().samples([5, 9]).file();
    let second = PerfFile::plain().exec(3, PID, "two").map(4, PID, CODE, "two").samples([6]).file();
    let both = from_bytes(&first).unwrap().reader("second", std::io::Cursor::new(second)).unwrap();
    let written = convert(both, Format::PerfData, Filter::new()).unwrap();
    assert_eq!(folded(&written), "app;[truncated];app+0x10 20\ntwo;[truncated];two+0x10 10\n");
}
