//! What the source's thread tells the monitor's thread about the targets, beside their profile.

use std::collections::BTreeSet;

use super::deaths::Death;
use crate::pipeline::Task;

/// For some views, by name, why they are empty or incomplete.
pub(super) type Gaps = Vec<(&'static str, String)>;

pub(super) enum TargetEvent {
    /// The samplers are open, and this is the state to begin with.
    Opened(Box<TargetState>),
    /// A running thread of each target process, whenever that list changes.
    Running(Vec<Task>),
    Died(Death),
    /// The source has flushed for a report, or has ended.
    Flushed(Flush),
}

/// The state of the targets when a report's profile was taken.
#[derive(Default)]
pub(super) struct Flush {
    /// Processes that have ended, but whose heap is still in the profile.
    pub ended: BTreeSet<u32>,
    pub runtime_pids: BTreeSet<u32>,
    pub runtime_gaps: Gaps,
}

/// The sum of the events so far.
#[derive(Default)]
pub(super) struct TargetState {
    /// The processes that were launched or named.
    pub named: Vec<u32>,
    /// Whether the targets ran before the watch.
    pub is_attached: bool,
    pub native_gaps: Gaps,
    pub tasks: Vec<Task>,
    /// Deaths that the monitor has yet to handle. `None` without eBPF, which alone reports them.
    pub deaths: Option<Vec<Death>>,
    pub flush: Flush,
}

impl TargetState {
    pub(super) fn apply(&mut self, event: TargetEvent) {
        match event {
            TargetEvent::Opened(state) => *self = *state,
            TargetEvent::Running(tasks) => self.tasks = tasks,
            TargetEvent::Died(death) => self.deaths.get_or_insert_default().push(death),
            TargetEvent::Flushed(flush) => self.flush = flush,
        }
    }
}
