//! Finds the threads that only idle in a view of waits, and hides them.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

use super::{Origin, Profile, Table};
use crate::pipeline::waits::{FOR_LOCK, STATE_LABEL, SUSPENDED, WAIT_LABEL, is_negligible, is_parked};
use crate::pipeline::{FrameKind, LabelValue, Labels, StackId, Task, View};

fn text<'a>(labels: &'a Labels, key: &str) -> Option<&'a str> {
    match labels.get(key)? {
        LabelValue::Text(text) => Some(text),
        LabelValue::Number(_) => None,
    }
}

/// The threads of one view that only idle.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct IdleThreads(BTreeSet<Task>);

impl IdleThreads {
    /// Whether a sample of `task` is that thread's own idling. A parked task is listed under a thread too.
    pub(crate) fn has_sample(&self, task: Option<Task>, labels: &Labels) -> bool {
        task.is_some_and(|it| self.0.contains(&it)) && !is_parked(labels)
    }

    pub(crate) fn has(&self, origin: &Origin) -> bool {
        self.has_sample(origin.thread.as_ref().and_then(|it| it.task), &origin.labels)
    }
}

/// What one thread's time went to.
#[derive(Default)]
struct Times {
    known: u64,
    /// Time of which no stack tells, as when it had exited before it was read, or waited in the kernel as it exited.
    unknown: u64,
    /// The idle part of `known`, by place.
    idle: BTreeMap<u64, u64>,
}

impl Profile {
    /// The threads that hardly ran, and waited nearly all their time at one place, in one of the ways that the label
    /// `wait` names other than for a lock. A worker that also waits for a database has two places, and so is not idle.
    pub(crate) fn idle_threads(&self, table: &Table) -> IdleThreads {
        if ![View::OFF_CPU, View::WALL].contains(&&*table.view.name) {
            return IdleThreads::default();
        }
        // Stacks with the same functions are one place, whichever lines and compiled versions they have.
        let functions = self.locations.iter().map(|location| match location.kind {
            FrameKind::Kernel => Vec::new(),
            _ => location.function_names().rev().map(|name| FxBuildHasher.hash_one(name)).collect(),
        });
        let functions: Vec<_> = functions.collect();
        let places = self.stacks.derive(0, |caller, at| {
            functions[at as usize].iter().fold(*caller, |outer, it| FxBuildHasher.hash_one((outer, it)))
        });
        let mut times = BTreeMap::<Task, Times>::new();
        for row in &table.rows {
            let Origin { thread, labels } = &*row.origin;
            let Some(task) = thread.as_ref().and_then(|it| it.task) else { continue };
            // Waiting for a CPU depends on the machine's load, and says nothing of the thread.
            if !matches!(text(labels, STATE_LABEL), Some(SUSPENDED | "runnable" | "preempted")) {
                let (Times { known, unknown, idle }, time) =
                    (times.entry(task).or_default(), row.values[0].max(0) as u64);
                let is_unknown = row.stack == StackId::EMPTY
                    && text(labels, WAIT_LABEL).is_none()
                    && text(labels, STATE_LABEL) != Some("running");
                let sum = if is_unknown { unknown } else { known };
                *sum = sum.saturating_add(time);
                if text(labels, WAIT_LABEL).is_some_and(|it| it != FOR_LOCK) {
                    let sum = idle.entry(places[row.stack.index()]).or_default();
                    *sum = sum.saturating_add(time);
                }
            }
        }
        times.retain(|task, Times { known, unknown, idle }| {
            let is_still = idle
                .values()
                .max()
                .is_some_and(|most| is_negligible(*known - most, *most) && *unknown < *most);
            is_still && !self.about.busy_threads.contains(task)
        });
        IdleThreads(times.into_keys().collect())
    }

    pub(super) fn hide_idle_threads(&mut self) {
        self.hidden = self.tables.iter().map(|it| (it.view.name.clone(), self.idle_threads(it))).collect();
        for table in &mut self.tables {
            table.rows.retain(|row| !self.hidden[&table.view.name].has(&row.origin));
        }
    }

    /// Whether the filter has hidden such a sample of `view` as idle.
    pub(crate) fn hides(&self, view: &View, task: Option<Task>, labels: &Labels) -> bool {
        self.hidden.get(&view.name).is_some_and(|it| it.has_sample(task, labels))
    }
}
