//! Finds the threads that did some work, by the time that their samples of `off-cpu` leave uncovered.

use std::collections::BTreeSet;

use rustc_hash::FxHashMap;

use crate::pipeline::processes::GRACE_NANOSECONDS;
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

impl Life {
    fn is_busy(&self, traced: Option<(Time, Time)>) -> bool {
        let (first, last) = traced.unwrap_or_default();
        let lifetime = self.ended.unwrap_or(last).min(last).0.saturating_sub(self.born.max(first).0);
        self.off_cpu > 0 && !is_negligible(lifetime.saturating_sub(self.off_cpu), self.off_cpu)
    }
}

#[derive(Default)]
pub(crate) struct BusyThreads {
    /// Whether the recording has the view.
    is_wanted: bool,
    lives: FxHashMap<Task, Life>,
    /// The busy ones of the threads that are no longer in `lives`.
    of_ended: BTreeSet<Task>,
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
                let earlier = self.lives.insert(event.task, Life { born: event.time, ..Life::default() });
                self.of_ended.extend(earlier.filter(|it| it.is_busy(self.traced)).map(|_| event.task));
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

    /// Of the threads that ended long before `now`, keeps only which were busy.
    pub(crate) fn expire(&mut self, now: Time) {
        let is_over = |ended: Time| now.0.saturating_sub(ended.0) > GRACE_NANOSECONDS;
        let over = self.lives.extract_if(|_, life| life.ended.is_some_and(is_over));
        self.of_ended.extend(over.filter(|(_, life)| life.is_busy(self.traced)).map(|(task, _)| task));
    }

    pub(crate) fn threads(&self) -> BTreeSet<Task> {
        let busy = self.lives.iter().filter(|(_, life)| life.is_busy(self.traced));
        busy.map(|(task, _)| task).chain(&self.of_ended).copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::{Stack, ValueType, ViewId};

    const SECOND: u64 = 1_000_000_000;

    /// A thread that lives for two seconds from `born`, and waits at the start and at the end.
    fn live(threads: &mut BusyThreads, pid: u32, born: u64, each_wait: u64) {
        let (task, view) =
            (Task::leader(pid), View::new(View::OFF_CPU, ValueType::new("wait", "nanoseconds")));
        threads.declare(&view);
        threads.observe(&TaskEvent::new(Time(born), task, Change::BornOf(Task::leader(1))));
        for time in [born + each_wait, born + 2 * SECOND] {
            let mut wait =
                RawSample::new(ViewId(0), Time(time), &[each_wait as i64], Stack::Calls(Vec::new()));
            wait.task = Some(task);
            threads.add(&wait, &view);
        }
        threads.observe(&TaskEvent::new(Time(born + 2 * SECOND), task, Change::Exited));
    }

    #[test]
    fn a_busy_thread_stays_so_after_its_id_is_reused_and_after_it_has_expired() {
        let mut threads = BusyThreads::default();
        live(&mut threads, 2, 0, SECOND / 4);
        live(&mut threads, 3, 0, SECOND / 4);
        live(&mut threads, 4, 0, SECOND);
        live(&mut threads, 2, 3 * SECOND, SECOND);
        let busy = BTreeSet::from([2, 3].map(Task::leader));
        assert_eq!(threads.threads(), busy);
        threads.expire(Time(60 * SECOND));
        assert_eq!((threads.threads(), threads.lives.len()), (busy, 0));
    }
}
