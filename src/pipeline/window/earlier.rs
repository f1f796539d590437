//! What remains of the events before a window's start: the processes, the memory that they hold, and the warnings.

use std::sync::Arc;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::entry::Entry;
use super::still_held::{Held, StillHeld};
use crate::pipeline::generated::Generated;
use crate::pipeline::{
    AddressSpace, Change, Event, FrameKind, Location, Mapping, Processes, RawSample, Stack, Task, TaskEvent,
    Time, UnwoundFrame, View,
};

/// Past this many, the oldest warning is dropped.
const MAX_WARNINGS: usize = 100;

#[derive(Default)]
pub(super) struct Earlier {
    processes: Processes,
    generated: Generated,
    memory: StillHeld,
    /// Most are about the whole run, such as a privilege that it lacks.
    warnings: IndexSet<String, FxBuildHasher>,
}

impl Earlier {
    pub(super) fn declare(&mut self, view: &View) {
        self.memory.declare(view);
    }

    pub(super) fn add(&mut self, time: Time, entry: &Entry) {
        match entry {
            Entry::Sample(shared, ..) if !self.memory.keeps(shared.view) => {}
            Entry::Sample(shared, values, _) => {
                let mut sample = RawSample { time, values: values.clone(), ..(**shared).clone() };
                let task = sample.task.unwrap_or_default();
                self.name_generated_frames(task.pid, &mut sample.stack);
                let thread = self.processes.thread_name(task).cloned();
                self.memory.add(Held { sample, thread, space: self.processes.shared_space(task.pid) });
            }
            Entry::Event(event) => {
                self.memory.observe(event);
                match &**event {
                    Event::Task(change) => {
                        self.processes.apply(change);
                        self.generated.apply(change);
                    }
                    Event::Warning(text) => {
                        self.warnings.insert(text.clone());
                        self.warnings.drain(..self.warnings.len().saturating_sub(MAX_WARNINGS));
                    }
                    _ => {}
                }
            }
        }
    }

    /// A compiler may put other code at these addresses while the sample is kept.
    fn name_generated_frames(&self, pid: u32, stack: &mut Stack) {
        let (Stack::Unwound(stack), space) = (stack, self.processes.space(pid)) else { return };
        for frame in &mut stack.0 {
            let Some(address) = frame.code_address() else { continue };
            let Some(mapping) = space.find(address).filter(|it| it.module.is_anonymous()) else { continue };
            let binary = Some(Arc::new(mapping.module.binary()));
            let bare =
                Location { binary, offset: mapping.offset_of(address).0, ..Location::new(FrameKind::Native) };
            *frame = UnwoundFrame::Given(Arc::new(self.generated.named(pid, address, bare)));
        }
    }

    pub(super) fn expire(&mut self, now: Time) {
        self.processes.expire(now);
        self.generated.retain(&self.processes);
    }

    pub(super) fn mappings(&self) -> impl Iterator<Item = &Mapping> {
        self.processes.mappings()
    }

    /// The events that give this state again, all at `time`.
    pub(super) fn describe(&self, time: Time) -> Vec<Event> {
        let change = |task, change| Event::Task(TaskEvent::new(time, task, change));
        let mut events: Vec<_> = self.warnings.iter().cloned().map(Event::Warning).collect();
        events.extend(self.processes.describe(time).into_iter().map(|it| change(it.task, it.change)));
        events.extend(self.generated.describe().map(|(pid, all)| change(Task::leader(pid), all)));
        for Held { sample, thread, space } in self.memory.samples() {
            let (task, mut sample) = (sample.task.unwrap_or_default(), RawSample { time, ..sample.clone() });
            drop_replaced_frames(&mut sample.stack, space, self.processes.space(task.pid));
            // The thread may have ended since, or have another name.
            let name = self.processes.thread_name(task);
            let former = thread.clone().filter(|former| Some(former) != name);
            let undo = former.is_some().then(|| name.cloned().map_or(Change::Exited, Change::Named));
            events.extend(former.map(|former| change(task, Change::Named(former))));
            events.push(Event::Sample(sample));
            events.extend(undo.map(|undo| change(task, undo)));
        }
        events
    }
}

/// A frame of a library that was unloaded must not be named after the one that took its place.
fn drop_replaced_frames(stack: &mut Stack, then: &AddressSpace, now: &AddressSpace) {
    let Stack::Unwound(stack) = stack else { return };
    for frame in &mut stack.0 {
        if frame.code_address().is_some_and(|address| then.site_of(address) != now.site_of(address)) {
            *frame = UnwoundFrame::Unknown;
        }
    }
}
