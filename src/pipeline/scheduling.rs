//! What the scheduler did with each process, and what the CPUs counted meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;

use super::{Histogram, Origin};

/// The most processes that are kept apart. Past it, the half that ran least joins `[other]`.
const MAX_PROCESSES: usize = 4096;

/// The time slices of a process, or of several.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Activity {
    /// The process; 0 for several.
    pub pid: u32,
    /// When it was born, which tells it from others that had its pid.
    pub born: u64,
    /// Its latest name.
    pub name: Arc<str>,
    /// The nanoseconds from each switch-in to the switch-out.
    pub on_cpu: Histogram,
    /// The nanoseconds from each wake-up or preemption to the switch-in.
    pub run_queue: Histogram,
    /// Switch-outs of a thread that could have run on.
    pub preempted: u64,
    /// Switch-outs to sleep.
    pub voluntary: u64,
    /// Switch-outs to an uninterruptible wait, as for a disk.
    pub io_wait: u64,
    /// By name, those counters that the machine has, scaled for the time that they were not counting.
    pub counters: BTreeMap<Arc<str>, u64>,
}

impl Activity {
    pub(crate) fn add(&mut self, other: &Self) {
        self.on_cpu.merge(&other.on_cpu);
        self.run_queue.merge(&other.run_queue);
        self.preempted = self.preempted.saturating_add(other.preempted);
        self.voluntary = self.voluntary.saturating_add(other.voluntary);
        self.io_wait = self.io_wait.saturating_add(other.io_wait);
        for (name, count) in &other.counters {
            let sum = self.counters.entry(name.clone()).or_default();
            *sum = sum.saturating_add(*count);
        }
    }

    /// The number of switch-outs.
    pub fn switches(&self) -> u64 {
        self.preempted.saturating_add(self.voluntary).saturating_add(self.io_wait)
    }
}

/// The scheduler's metrics over a span of time. Those of consecutive spans add up.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Scheduling {
    /// The processes that were named as targets; none for a cgroup or a whole machine.
    pub targets: Vec<u32>,
    /// The counters that were asked for, whether the machine has them or not.
    pub counters: Vec<Arc<str>>,
    /// Switches that found the kernel's ring full. They are in the counts and sums, but in the
    /// histograms only by their process's mean.
    pub averaged: u64,
    /// Switches that are in no figure, since more than 4,096 processes found the ring full.
    pub lost: u64,
    processes: BTreeMap<(u32, u64), Activity>,
}

impl Scheduling {
    /// Each process, by rising pid. Past 4,096 of them, those that ran least are one, named `[other]`.
    pub fn processes(&self) -> impl Iterator<Item = &Activity> {
        self.processes.values()
    }

    /// All processes together.
    pub fn total(&self) -> Activity {
        let mut total = Activity::default();
        self.processes().for_each(|process| total.add(process));
        total
    }

    /// The process `pid` that was born at `born`, which is added if it is new.
    pub fn process(&mut self, pid: u32, born: u64) -> &mut Activity {
        self.processes.entry((pid, born)).or_insert_with(|| Activity { pid, born, ..Activity::default() })
    }

    pub(crate) fn retain(&mut self, keep: impl Fn(&Activity) -> bool) {
        self.processes.retain(|_, process| keep(process));
    }

    /// Adds a later span.
    pub fn add(&mut self, later: &Self) {
        self.targets = self.targets.iter().chain(&later.targets).copied().sorted().dedup().collect();
        self.counters = self.counters.iter().chain(&later.counters).unique().cloned().collect();
        self.averaged = self.averaged.saturating_add(later.averaged);
        self.lost = self.lost.saturating_add(later.lost);
        for activity in later.processes() {
            let process = self.process(activity.pid, activity.born);
            process.name = activity.name.clone();
            process.add(activity);
        }
        if self.processes.len() > MAX_PROCESSES {
            self.pool_least_busy();
        }
    }

    fn pool_least_busy(&mut self) {
        let mut all: Vec<_> = std::mem::take(&mut self.processes).into_iter().collect();
        all.sort_by_key(|(_, process)| Reverse(process.on_cpu.sum()));
        let least = all.split_off(MAX_PROCESSES / 2);
        self.processes = all.into_iter().collect();
        let other = self.process(0, 0);
        other.name = Origin::OTHER.into();
        least.iter().for_each(|(_, process)| other.add(process));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn countless_processes_keep_their_totals_in_bounded_memory() {
        let mut sum = Scheduling::default();
        for number in 1..=10_000 {
            let mut span = Scheduling::default();
            span.process(7, number).on_cpu.record(number, 1);
            sum.add(&span);
        }
        assert!(sum.processes().count() <= MAX_PROCESSES);
        assert_eq!(sum.total().on_cpu.sum(), 50_005_000);
        assert_eq!(sum.processes().next().map(|it| &*it.name), Some("[other]"));
        assert_eq!(sum.processes().last().map(|it| (it.pid, it.on_cpu.count())), Some((7, 1)));
    }
}
