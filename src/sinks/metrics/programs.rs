//! The scheduler's metrics as they are served. Each pid would be a new series in Prometheus, so only a process
//! that was named as a target keeps its own. The others are summed by name, under the pid 0.

use std::cmp::Reverse;
use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::pipeline::{Origin, Scheduling, Time};
use crate::sinks::common::numbered::without_lone_numbers;

/// What has not run for this long is dropped. Prometheus too takes a series for stale after five minutes.
const STALE_NANOSECONDS: u64 = 300_000_000_000;
/// Further names are summed as `[other]`.
const MAX_NAMES: usize = 100;

#[derive(Default)]
pub(super) struct Programs {
    pub sums: Scheduling,
    /// By the keys of `sums`. A name's hash takes the place of a time of birth.
    last_ran: FxHashMap<(u32, u64), Time>,
}

impl Programs {
    pub(super) fn add(&mut self, span: &Scheduling, now: Time) {
        self.last_ran.retain(|_, time| now.0.saturating_sub(time.0) < STALE_NANOSECONDS);
        self.sums.retain(|it| self.last_ran.contains_key(&(it.pid, it.born)));
        let mut without_processes = span.clone();
        without_processes.retain(|_| false);
        self.sums.add(&without_processes);
        let key_of = |name: &str| (0, FxBuildHasher.hash_one(name));
        // The busiest get the free places, and the kernel's threads for each CPU share a name.
        for process in span.processes().sorted_by_key(|it| Reverse(it.on_cpu.sum())) {
            let name = without_lone_numbers(&process.name);
            let has_room = self.last_ran.len() < MAX_NAMES || self.last_ran.contains_key(&key_of(&name));
            let (key, name) = match span.targets.contains(&process.pid) {
                true => ((process.pid, process.born), process.name.clone()),
                false if has_room => (key_of(&name), name.into()),
                false => (key_of(Origin::OTHER), Origin::OTHER.into()),
            };
            self.last_ran.insert(key, now);
            let sum = self.sums.process(key.0, key.1);
            sum.name = name;
            sum.add(process);
        }
    }
}
