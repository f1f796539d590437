//! Generated code whose frames its runtime has unwound, as a JVM's are.

use stackreel::pipeline::code::{Mapping, Module, ModuleStorage, Routine};
use stackreel::pipeline::unwinding::{
    Arch, FramePosition, MemoryRange, Registers, Snapshot, WalkedCode, WalkedFrame,
};
use stackreel::pipeline::{
    Change, Event, FileOffset, FrameKind, Language, Location, ManagedStack, RawSample, RuntimeAddress, Stack,
    Symbol, Task, TaskEvent, Time, ViewId,
};
use stackreel::sinks::{FileSink, Format};
use stackreel::{Profile, Profiler};

use crate::support::*;

const CODE: u64 = 0x1_0000;
const STACK: u64 = 0x7000;

/// The place of the frame that is `depth` calls from the innermost.
fn position(depth: u64) -> FramePosition {
    FramePosition {
        stack_pointer: STACK + 16 * depth,
        address: RuntimeAddress(CODE + 16 * depth),
        frame_pointer: None,
    }
}

/// A frame with no `functions` is hidden.
fn frame(depth: u64, functions: &[&str], caller: Option<u64>) -> WalkedFrame {
    let mut location = Location::new(FrameKind::Managed(Language::OTHER));
    location.symbols = functions.iter().map(|it| Symbol::new(it)).collect();
    let location = (!functions.is_empty()).then(|| location.into());
    WalkedFrame { position: position(depth), location, caller: caller.map(position) }
}

/// A recording of one sample, whose frame pointer leads to the depth 5. A perf map calls all code `listed`.
fn events(walked: WalkedCode) -> Vec<Event> {
    let task = Task::leader(1);
    let module = Module::new(Module::ANONYMOUS, &[], ModuleStorage::Unavailable);
    let mapped = Change::Mapped(Mapping::new(RuntimeAddress(CODE), 4096, FileOffset(CODE), module));
    let listed = Change::Compiled([Routine::new(RuntimeAddress(CODE), 4096, "listed")].into());
    let mut registers = Registers::new(Arch::X86_64, position(0).address);
    [6, 7].into_iter().for_each(|number| registers.set(number, STACK));
    let memory =
        MemoryRange::new(RuntimeAddress(STACK), [0, position(5).address.0].map(u64::to_le_bytes).concat());
    let mut sample =
        RawSample::new(ViewId(0), Time(2), &[1], Stack::Raw(Snapshot::new(registers, vec![memory]).into()));
    let mut managed = ManagedStack::new(Language::OTHER);
    managed.walked = Some(walked);
    (sample.task, sample.managed) = (Some(task), Some(managed.into()));
    let changes = [mapped, listed].map(|it| Event::Task(TaskEvent::new(Time(1), task, it)));
    recording("jit", changes.into_iter().chain([Event::Sample(sample)]))
}

fn names(profile: &Profile) -> Vec<String> {
    profile.frames(profile.tables()[0].rows[0].stack).flat_map(Location::names).map(Into::into).collect()
}

#[test]
fn only_the_frames_that_the_walk_reaches_are_shown_once_and_replay_from_captures() {
    let folder = tempfile::tempdir().unwrap();
    for format in [Format::Capture, Format::RawCapture] {
        let frames = vec![
            frame(3, &["outer"], None),
            frame(2, &[], Some(3)),
            frame(1, &["left behind"], Some(3)),
            frame(0, &["inlined", "leaf"], Some(2)),
        ];
        let path = folder.path().join("jit.reel");
        let profiler = Profiler::builder(events(WalkedCode::new(CODE..CODE + 4096, frames)));
        let live = profiler.sink(FileSink::new(&path, format).unwrap()).run().unwrap();
        assert_eq!(names(&live), ["inlined", "leaf", "outer", Location::TRUNCATED]);
        let replayed = Profiler::builder(from_bytes(&std::fs::read(&path).unwrap()).unwrap()).run().unwrap();
        assert_eq!(names(&replayed), names(&live));
    }
}

#[test]
fn the_frame_pointer_is_followed_only_outside_the_runtimes_code() {
    let names = |code| names(&Profiler::builder(events(WalkedCode::new(code, Vec::new()))).run().unwrap());
    assert_eq!(names(CODE..CODE + 4096), ["[unknown]", Location::TRUNCATED]);
    assert_eq!(names(0..0), ["listed", "listed", Location::TRUNCATED]);
}

#[test]
fn listed_samples_have_the_names_that_came_after_them() {
    let [start, view, exec, mapped, _, sample, end] = &events(WalkedCode::new(0..0, Vec::new()))[..] else {
        unreachable!()
    };
    let one_recording = |names: [&str; 2]| {
        let [first, second] = names.map(|name| {
            let routines = [Routine::new(RuntimeAddress(CODE), 4096, name)].into();
            Event::Task(TaskEvent::new(Time(2), Task::leader(1), Change::Compiled(routines)))
        });
        [start, view, exec, mapped, sample, &first, &second, sample, end].map(Clone::clone)
    };
    let (events, mut output) =
        ([["a", "b"], ["c", "d"]].map(one_recording).concat(), tempfile::tempfile().unwrap());
    let sink = stackreel::sinks::JsonLines::new(output.try_clone().unwrap());
    Profiler::builder(events).sink(sink).run().unwrap();
    std::io::Seek::rewind(&mut output).unwrap();
    let text = std::io::read_to_string(output).unwrap();
    assert_eq!(text.lines().count(), 4, "{text}");
    for (line, name) in text.lines().zip(["a", "b", "c", "d"]) {
        assert!(line.contains(&format!("\"{name}\"")), "no {name} in {line}");
    }
}
