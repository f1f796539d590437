//! The CPUs to sample, which can go offline and come online during a run.

use std::collections::BTreeMap;
use std::io;

use crate::pipeline::Time;

/// Hotplug uevents reach only the initial network namespace, so the list of CPUs is polled: this often, and
/// less often on a machine with many.
const LOOK_NANOSECONDS: u64 = 200_000_000;
const LOOK_NANOSECONDS_PER_CPU: u64 = 4_000_000;

/// The CPUs that were asked for; by default, all.
#[derive(Clone, Default)]
pub(crate) struct ChosenCpus(pub Option<Vec<u32>>);

impl ChosenCpus {
    pub(crate) fn contains(&self, cpu: u32) -> bool {
        self.0.as_ref().is_none_or(|chosen| chosen.contains(&cpu))
    }

    /// Those of them that are online now.
    pub(crate) fn online(&self) -> io::Result<Vec<u32>> {
        Ok(online_cpus()?.into_iter().filter(|cpu| self.contains(*cpu)).collect())
    }
}

/// Notices the CPUs that come online. A CPU loses its perf events when it goes offline, however briefly.
pub(crate) struct Hotplug {
    generations: BTreeMap<u32, u64>,
    due: Time,
}

impl Hotplug {
    /// `online` are the CPUs that the run was opened on.
    pub(crate) fn new(online: &[u32]) -> Self {
        Self { generations: generations(online), due: Time(0) }
    }

    /// The CPUs that have come online since the last poll; none if the next poll is not due at `now`.
    pub(crate) fn arrivals(&mut self, now: Time) -> Vec<u32> {
        let Some(Ok(online)) = (now >= self.due).then(online_cpus) else { return Vec::new() };
        self.due = Time(now.0 + LOOK_NANOSECONDS.max(LOOK_NANOSECONDS_PER_CPU * online.len() as u64));
        let earlier = std::mem::replace(&mut self.generations, generations(&online));
        online.into_iter().filter(|cpu| earlier.get(cpu) != self.generations.get(cpu)).collect()
    }
}

/// For each CPU, a number that changes each time that it comes online, since the kernel then makes this folder anew.
fn generations(cpus: &[u32]) -> BTreeMap<u32, u64> {
    let stat = |cpu| rustix::fs::stat(format!("/sys/devices/system/cpu/cpu{cpu}/topology"));
    cpus.iter().map(|cpu| (*cpu, stat(cpu).map_or(0, |it| it.st_ino))).collect()
}

pub(crate) fn online_cpus() -> io::Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| io::Error::new(error.kind(), format!("{path}: {error}")))
}
