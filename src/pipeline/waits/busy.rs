//! Finds the threads that did some work, by the time that their samples of `off-cpu` leave uncovered.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::pipeline::{Change, RawSample, Task, TaskEvent, Time, View};

/// Whether `other` nanoseconds are negligible beside `idle` ones: 1%, or what a thread takes to start and to end.
pub(crate) fn is_negligible(other: u64, idle: u64) -> bool {
    const START_AND_END: u64 = 20_000_000;
    other <= (idle / 100).max(START_AND_END.min(idle / 10))
}

#[derive(Default)]
struct Life {
    born: Time,
    ended: Option<Time>,
    off_cpu: u64,
}

#[derive(Default)]
pub(crate) struct BusyThreads {
    /// Whether the recording has the view.
    is_wanted: bool,
    lives: FxHashMap<Task, Life>,
    /// From the start of the first wait to the end of the last. Tracing starts after the run, and ends before it.
    traced: Option<(Time, Time)>,
}

impl BusyThreads {
    pub(crate) fn declare(&mut self, view: &View) {
        self.is_wanted |= view.name == View::OFF_CPU;
    }

    pub(crate) fn begin_interval(&mut self) {
        *self = Self { is_wanted: self.is_wanted, ..Self::default() };
    }

    pub(crate) fn observe(&mut self, event: &TaskEvent) {
        match event.change {
            _ if !self.is_wanted => {}
            Change::BornOf(_) => {
                self.lives.insert(event.task, Life { born: event.time, ..Life::default() });
            }
            Change::Exited => self.lives.entry(event.task).or_default().ended = Some(event.time),
            _ => {}
        }
    }

    /// Takes every sample, also those that a filter drops.
    pub(crate) fn add(&mut self, sample: &RawSample, view: &View) {
        if !self.is_wanted || view.name != View::OFF_CPU {
            return;
        }
        let (Some(task), Some(&length)) = (sample.task, sample.values.first()) else { return };
        let (life, length) = (self.lives.entry(task).or_default(), length.max(0) as u64);
        life.off_cpu = life.off_cpu.saturating_add(length);
        let began = Time(sample.time.0.saturating_sub(length));
        let (first, last) = self.traced.unwrap_or((began, sample.time));
        self.traced = Some((first.min(began), last.max(sample.time)));
    }

    pub(crate) fn threads(&self) -> BTreeSet<Task> {
        let (first, last) = self.traced.unwrap_or_default();
        let is_busy = |life: &Life| {
            let lifetime = life.ended.unwrap_or(last).min(last).0.saturating_sub(life.born.max(first).0);
            life.off_cpu > 0 && !is_negligible(lifetime.saturating_sub(life.off_cpu), life.off_cpu)
        };
        self.lives.iter().filter(|(_, life)| is_busy(life)).map(|(task, _)| *task).collect()
    }
}
