//! Which frames count as one function. Most tests make up a sample for each byte of a real program's code.

mod namesakes;
mod scopes;
mod start_lines;
mod stripped;

use std::collections::BTreeSet;

use object::{Object, ObjectSection};
use stackreel::Profile;
use stackreel::pipeline::code::{Mapping, Module, ModuleStorage};
use stackreel::pipeline::{
    Change, Event, FileOffset, RawSample, RuntimeAddress, Stack, Task, TaskEvent, Time, ViewId,
};

use crate::support::*;

/// A recording with a sample of value 1000 at each byte of the `.text` of each of `programs`.
fn at_every_byte(scratch: &Scratch, programs: &[&str]) -> Vec<Event> {
    let events = programs.iter().zip(1u64..).flat_map(|(program, number)| {
        let (bytes, base) = (scratch.read(program), number << 32);
        let elf = object::File::parse(&*bytes).unwrap();
        let (start, size) = elf.section_by_name(".text").unwrap().file_range().unwrap();
        let build_id = elf.build_id().unwrap().unwrap_or_default();
        let module = Module::new(scratch.path(program).to_str().unwrap(), build_id, ModuleStorage::AtPath);
        let mapping = Mapping::new(RuntimeAddress(base), bytes.len() as u64, FileOffset(0), module);
        let samples = (start..start + size).map(move |offset| {
            let stack = Stack::Calls([RuntimeAddress(base + offset)].into_iter().collect());
            let mut sample = RawSample::new(ViewId(0), Time(1), &[1000], stack);
            sample.task = Some(Task::leader(1));
            Event::Sample(sample)
        });
        [Event::Task(TaskEvent::new(Time(0), Task::leader(1), Change::Mapped(mapping)))]
            .into_iter()
            .chain(samples)
    });
    recording("program", events)
}

fn profile_at_every_byte(scratch: &Scratch, programs: &[&str]) -> Profile {
    profile_of(at_every_byte(scratch, programs))
}

fn names(profile: &Profile) -> BTreeSet<String> {
    profile.locations().iter().flat_map(|it| it.function_names()).map(String::from).collect()
}
