//! Generated code that describes its own frames, as a JIT compiler's runtime does.

use stackreel::pipeline::code::{FrameLayout, Mapping, Module, ModuleStorage, Routine, RoutinePart};
use stackreel::pipeline::unwinding::{Arch, MemoryRange, Registers, Snapshot};
use stackreel::pipeline::{
    Change, Event, FileOffset, FrameKind, Language, Location, RawSample, RuntimeAddress, Stack, Symbol, Task,
    TaskEvent, Time, ViewId,
};
use stackreel::sinks::{FileSink, Format};
use stackreel::{Profile, Profiler};

use crate::support::*;

const CODE: u64 = 0x1_0000;
const STACK: u64 = 0x7000;

/// 256 bytes of code, whose frame of `size` bytes ends in its return address.
fn routine(start: u64, size: u32, functions: &[&str]) -> Routine {
    let mut location = Location::new(FrameKind::Managed(Language::OTHER));
    location.symbols = functions.iter().map(|it| Symbol::new(it)).collect();
    let mut part = RoutinePart::default();
    part.layout = Some(FrameLayout { size, return_address: Some(size - 8), frame_pointer: None });
    part.location = Some(location.into());
    let mut routine = Routine::new(RuntimeAddress(start), 256, "whole");
    routine.parts = [part].into();
    routine
}

/// A recording with `changes`, and then one sample of a thread that has no frame pointer.
fn events(changes: Vec<Routine>) -> Vec<Event> {
    let task = Task::leader(1);
    let module = Module::new(Module::ANONYMOUS, &[], ModuleStorage::Unavailable);
    let mapped = Change::Mapped(Mapping::new(RuntimeAddress(CODE), 4096, FileOffset(CODE), module));
    let mut registers = Registers::new(Arch::X86_64, RuntimeAddress(CODE + 4));
    registers.set(7, STACK);
    let words = [0, 0, CODE + 0x110, 0, CODE + 0x210, 0u64];
    let memory = MemoryRange::new(RuntimeAddress(STACK), words.map(u64::to_le_bytes).concat());
    let stack = Stack::Raw(Snapshot::new(registers, vec![memory]).into());
    let mut sample = RawSample::new(ViewId(0), Time(2), &[1], stack);
    sample.task = Some(task);
    let changes =
        [mapped, Change::Compiled(changes.into())].map(|it| Event::Task(TaskEvent::new(Time(1), task, it)));
    recording("jit", changes.into_iter().chain([Event::Sample(sample)]))
}

fn names(profile: &Profile) -> Vec<String> {
    profile.frames(profile.tables()[0].rows[0].stack).flat_map(Location::names).map(Into::into).collect()
}

fn routines() -> Vec<Routine> {
    vec![
        routine(CODE, 24, &["inlined", "leaf"]),
        routine(CODE + 0x100, 16, &["middle"]),
        routine(CODE + 0x200, 8, &["outer"]),
    ]
}

#[test]
fn layouts_lead_through_code_without_frame_pointers_and_replay_from_captures() {
    let folder = tempfile::tempdir().unwrap();
    for format in [Format::Capture, Format::RawCapture] {
        let path = folder.path().join("jit.reel");
        let live =
            Profiler::builder(events(routines())).sink(FileSink::new(&path, format).unwrap()).run().unwrap();
        assert_eq!(names(&live), ["inlined", "leaf", "middle", "outer", Location::TRUNCATED]);
        let replayed = Profiler::builder(from_bytes(&std::fs::read(&path).unwrap()).unwrap()).run().unwrap();
        assert_eq!(names(&replayed), names(&live));
    }
}

#[test]
fn a_layout_goes_with_the_code_that_is_replaced() {
    let mut changes = routines();
    changes.push(Routine::new(RuntimeAddress(CODE + 0x108), 16, "newer"));
    let profile = Profiler::builder(events(changes)).run().unwrap();
    assert_eq!(names(&profile), ["inlined", "leaf", "newer", Location::TRUNCATED]);
}
