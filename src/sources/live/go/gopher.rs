//! One Go process: the edge at which its memory is read, and what has been reported of it.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::sync::Arc;

use super::Unavailable;
use super::goroutines::Goroutines;
use super::program::Program;
use super::runtime::{Key, Runtime, Tally};
use crate::linux::memory::read_memory;
use crate::linux::procfs::Stat;
use crate::pipeline::{Mapping, Processes, RawSample, Task, Time, Values, ViewId};
use crate::unwind::memory::Pages;

pub(super) type Binary = Result<Program, Unavailable>;

pub(super) struct Gopher {
    pub binary: Arc<Binary>,
    pub mapping: Mapping,
    pub bias: u64,
    /// What the samples of each view add up to.
    pub reported: BTreeMap<ViewId, Tally>,
    pub goroutines: Goroutines,
    /// How the latest reading for each view went.
    pub outcomes: BTreeMap<ViewId, Result<(), Unavailable>>,
}

pub(super) fn sample(
    pid: u32,
    (view, time): (ViewId, Time),
    key: &Key,
    count: u64,
    values: &[i64],
) -> RawSample {
    let (task, labels) = (Some(Task::leader(pid)), key.labels.clone());
    RawSample { task, labels, count, ..RawSample::new(view, time, values, key.stack()) }
}

impl Gopher {
    pub(super) fn is_running(&self, pid: u32, targets: &Processes) -> bool {
        let mapped = targets.space(pid).find(self.mapping.start);
        targets.is_running(pid) && mapped.is_some_and(|it| it.module.id == self.mapping.module.id)
    }

    /// A runtime has a second thread before it runs any of the program. A process that has ended
    /// keeps the outcome of its last reading.
    pub(super) fn read<T>(
        &mut self,
        pid: u32,
        view: ViewId,
        read: impl FnOnce(&mut Runtime<'_>) -> Result<T, Unavailable>,
    ) -> Option<T> {
        let is_up = || Stat::of(Task::leader(pid)).is_some_and(|it| it.threads > 1 && !it.is_exiting);
        let result = (*self.binary).as_ref().map_err(Clone::clone).and_then(|program| {
            let is_refused = Cell::new(false);
            // The runtime keeps records of a kind side by side, and a system call for each would take seconds.
            let pages = Pages::default();
            let memory = pages.of(|address, buffer: &mut [u8]| {
                let read = read_memory(pid, address, buffer);
                is_refused.set(read.as_ref().is_err_and(|it| it.kind() == ErrorKind::PermissionDenied));
                (read.ok()? == buffer.len()).then_some(())
            });
            let code = |address| program.place(address);
            match is_up().then(|| read(&mut Runtime::new(&program.shape, self.bias, &memory, &code))) {
                Some(result) if is_up() => {
                    result.map_err(|it| if is_refused.get() { Unavailable::NotAllowed } else { it })
                }
                _ => Err(Unavailable::Unread),
            }
        });
        let outcome = result.as_ref().map(drop).map_err(Clone::clone);
        if outcome != Err(Unavailable::Unread) || !self.outcomes.contains_key(&view) {
            self.outcomes.insert(view, outcome);
        }
        result.ok()
    }

    /// Appends the samples that make those of a view add up to `tally`.
    pub(super) fn report(
        &mut self,
        pid: u32,
        at: (ViewId, Time),
        tally: Tally,
        samples: &mut Vec<RawSample>,
    ) {
        let (before, nothing) = (self.reported.remove(&at.0).unwrap_or_default(), (0, Values::default()));
        let gone = before.rows.keys().filter(|key| !tally.rows.contains_key(*key));
        for key in tally.rows.keys().chain(gone) {
            let [old, new] = [&before, &tally].map(|it| it.rows.get(key).unwrap_or(&nothing));
            let mut change = new.1.clone();
            change.add(&old.1.iter().map(|value| value.saturating_neg()).collect::<Vec<_>>());
            if change.iter().any(|value| *value != 0) {
                samples.push(sample(pid, at, key, new.0.saturating_sub(old.0), &change));
            }
        }
        self.reported.insert(at.0, tally);
    }
}
