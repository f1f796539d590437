//! The CPUs to sample, which can go offline and come online during a run.

use std::collections::BTreeMap;
use std::io;

use crate::pipeline::Time;
use crate::sources::procfs;

/// Linux tells only the first network namespace of a new CPU, so the list is read this often, and less often
/// on a machine with many.
const LOOK_NANOSECONDS: u64 = 200_000_000;
const LOOK_NANOSECONDS_PER_CPU: u64 = 4_000_000;

/// The CPUs that were asked for; by default, all.
#[derive(Clone, Default)]
pub(in crate::sources) struct ChosenCpus(pub Option<Vec<u32>>);

impl ChosenCpus {
    pub(in crate::sources) fn contains(&self, cpu: u32) -> bool {
        self.0.as_ref().is_none_or(|chosen| chosen.contains(&cpu))
    }

    /// Those of them that are online now.
    pub(in crate::sources) fn online(&self) -> io::Result<Vec<u32>> {
        Ok(procfs::online_cpus()?.into_iter().filter(|cpu| self.contains(*cpu)).collect())
    }
}

/// Notices the CPUs that come online. A CPU loses its perf events when it goes offline, however briefly.
pub(in crate::sources) struct Hotplug {
    generations: BTreeMap<u32, u64>,
    due: Time,
}

impl Hotplug {
    /// `online` are the CPUs that the run was opened on.
    pub(in crate::sources) fn new(online: &[u32]) -> Self {
        Self { generations: generations(online), due: Time(0) }
    }

    /// The CPUs that have come online since the last look, if another is due at `now`.
    pub(in crate::sources) fn arrivals(&mut self, now: Time) -> Vec<u32> {
        let Some(Ok(online)) = (now >= self.due).then(procfs::online_cpus) else { return Vec::new() };
        self.due = Time(now.0 + LOOK_NANOSECONDS.max(LOOK_NANOSECONDS_PER_CPU * online.len() as u64));
        let earlier = std::mem::replace(&mut self.generations, generations(&online));
        online.into_iter().filter(|cpu| earlier.get(cpu) != self.generations.get(cpu)).collect()
    }
}

fn generations(cpus: &[u32]) -> BTreeMap<u32, u64> {
    cpus.iter().map(|cpu| (*cpu, procfs::cpu_generation(*cpu))).collect()
}
