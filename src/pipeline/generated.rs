//! Names for code that has no file: what JIT compilers generate, and BPF programs.
//!
//! A compiler's list may come late, and its addresses are reused. So each sampled address gets a
//! slot, which the first routine to cover it names, and a new slot once that routine is replaced.

use std::collections::BTreeMap;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;

use super::{Change, Location, Processes, RuntimeAddress, Symbol, Task, TaskEvent, Time, Unnamed};

/// A function that was generated while its process ran.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Routine {
    /// Its first address.
    pub start: RuntimeAddress,
    /// Its size.
    pub length: u64,
    /// Its name; empty if several functions were there, at times that are not known.
    pub name: Arc<str>,
    /// When it was put there, if that is known.
    pub since: Option<Time>,
}

impl Routine {
    /// The longest name that is kept.
    pub(crate) const MAX_NAME_BYTES: usize = 4096;

    /// The function `name`, of `length` bytes at `start`. A name is cut at 4 KiB.
    pub fn new(start: RuntimeAddress, length: u64, name: &str) -> Self {
        let name = name[..name.floor_char_boundary(Self::MAX_NAME_BYTES)].into();
        Self { start, length, name, since: None }
    }
}

struct Slot {
    location: Location,
    /// The times of its first and its latest sample.
    first: Time,
    last: Time,
}

#[derive(Default)]
struct Process {
    /// Each routine with its end, by its start. None overlap.
    routines: Arc<BTreeMap<u64, (u64, Routine)>>,
    slots: BTreeMap<u64, u32>,
}

#[derive(Default)]
pub(super) struct Generated {
    by_pid: FxHashMap<u32, Process>,
    slots: Vec<Slot>,
}

fn name(location: &mut Location, Routine { name, .. }: &Routine) {
    (location.symbols, location.unnamed) = match name.is_empty() {
        true => (Vec::new(), Some(Unnamed::Reused)),
        false => (vec![Symbol::of(name.clone())], None),
    };
}

/// `location` with the name of the one of `routines` that covers `address`.
fn named(
    routines: &BTreeMap<u64, (u64, Routine)>,
    address: RuntimeAddress,
    mut location: Location,
) -> Location {
    if let Some((_, (end, listed))) = routines.range(..=address.0).next_back()
        && address.0 < *end
    {
        name(&mut location, listed);
    }
    location
}

impl Generated {
    /// `location` with the name that `address` has in the process now, if it has one.
    pub(super) fn named(&self, pid: u32, address: RuntimeAddress, location: Location) -> Location {
        let location = Location { unnamed: Some(Unnamed::Generated), ..location };
        match self.by_pid.get(&pid) {
            Some(process) => named(&process.routines, address, location),
            None => location,
        }
    }

    /// For each process, the change that gives its routines again.
    pub(super) fn describe(&self) -> impl Iterator<Item = (u32, Change)> {
        let processes = self.by_pid.iter().filter(|(_, it)| !it.routines.is_empty());
        processes.sorted_by_key(|(pid, _)| **pid).map(|(pid, process)| {
            let routines = process.routines.iter();
            let routines = routines.map(|(start, (end, it))| Routine { length: end - start, ..it.clone() });
            (*pid, Change::Compiled(routines.collect()))
        })
    }

    pub(super) fn apply(&mut self, event: &TaskEvent) {
        let pid = event.task.pid;
        match &event.change {
            Change::Found | Change::Exec(_) => drop(self.by_pid.remove(&pid)),
            Change::BornOf(parent) if event.change.is_fork(event.task) => {
                match self.by_pid.get(&parent.pid).map(|parent| parent.routines.clone()) {
                    Some(routines) => self.by_pid.insert(pid, Process { routines, ..Process::default() }),
                    None => self.by_pid.remove(&pid),
                };
            }
            Change::Compiled(routines) => routines.iter().for_each(|routine| self.add(pid, routine)),
            _ => {}
        }
    }

    fn add(&mut self, pid: u32, routine: &Routine) {
        let (start, end) = (routine.start.0, routine.start.0.saturating_add(routine.length));
        if start == end {
            return;
        }
        let process = self.by_pid.entry(pid).or_default();
        let (routines, mut replaced) = (Arc::make_mut(&mut process.routines), start..end);
        // The kernel lists its routines without sizes, so one may have been taken to reach too far.
        if pid == Task::KERNEL.pid
            && let Some((_, (earlier_end, _))) = routines.range_mut(..start).next_back()
        {
            *earlier_end = start.min(*earlier_end);
        }
        while let Some((&old, &(old_end, _))) =
            routines.range(..end).next_back().filter(|(_, it)| it.0 > start)
        {
            replaced = replaced.start.min(old)..replaced.end.max(old_end);
            routines.remove(&old);
        }
        routines.insert(start, (end, routine.clone()));

        let is_outdated = |address: &u64, slot: &mut u32| {
            let Slot { location, first, last } = &mut self.slots[*slot as usize];
            let known = location.symbols.first().map(|symbol| &symbol.function);
            match routine.since {
                _ if !(start..end).contains(address) => known.is_some(),
                _ if known == Some(&routine.name) => false,
                None if known.is_some() => true,
                Some(since) if since > *last => true,
                Some(since) if since > *first => {
                    (location.symbols, location.unnamed) = (Vec::new(), Some(Unnamed::Reused));
                    true
                }
                _ => {
                    name(location, routine);
                    false
                }
            }
        };
        process.slots.extract_if(replaced, is_outdated).for_each(drop);
    }

    /// The slot of `address` in the process. A new one begins as `unnamed`.
    pub(super) fn slot(
        &mut self,
        pid: u32,
        address: RuntimeAddress,
        time: Time,
        unnamed: impl FnOnce() -> Location,
    ) -> u32 {
        let process = self.by_pid.entry(pid).or_default();
        let slot = *process.slots.entry(address.0).or_insert_with(|| {
            let location = named(&process.routines, address, unnamed());
            self.slots.push(Slot { location, first: time, last: time });
            self.slots.len() as u32 - 1
        });
        self.slots[slot as usize].last = time;
        slot
    }

    pub(super) fn location(&self, slot: u32) -> Option<&Location> {
        self.slots.get(slot as usize).map(|slot| &slot.location)
    }

    /// Moves the routines into a table with no slots. This one keeps only its slots' locations.
    pub(super) fn take_routines(&mut self) -> Self {
        let mut by_pid = std::mem::take(&mut self.by_pid);
        by_pid.values_mut().for_each(|process| process.slots.clear());
        Self { by_pid, slots: Vec::new() }
    }

    /// Forgets the routines of the processes that are no longer among `processes`.
    pub(super) fn retain(&mut self, processes: &Processes) {
        self.by_pid.retain(|pid, _| *pid == Task::KERNEL.pid || processes.contains(*pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pipeline::FrameKind;

    fn sample(generated: &mut Generated, address: u64, time: u64) -> u32 {
        generated.slot(1, RuntimeAddress(address), Time(time), || Location::new(FrameKind::Native))
    }

    fn compile(generated: &mut Generated, start: u64, name: &str, since: Option<u64>) {
        generated
            .add(1, &Routine { since: since.map(Time), ..Routine::new(RuntimeAddress(start), 16, name) });
    }

    fn names<const N: usize>(generated: &Generated, slots: [u32; N]) -> [String; N] {
        slots.map(|slot| generated.location(slot).unwrap().names().collect())
    }

    #[test]
    fn a_sample_keeps_the_name_of_the_routine_that_was_there_or_came_first() {
        let mut generated = Generated::default();
        let early = sample(&mut generated, 104, 1);
        compile(&mut generated, 100, "old", None);
        let (before, edge) = (sample(&mut generated, 110, 2), sample(&mut generated, 116, 2));
        compile(&mut generated, 108, "new", None);
        let (after, freed) = (sample(&mut generated, 110, 3), sample(&mut generated, 104, 3));
        assert_eq!(
            names(&generated, [early, before, edge, after, freed]),
            ["old", "old", "new", "new", "[unknown]"]
        );
    }

    #[test]
    fn a_routine_of_the_kernels_outlasts_a_new_one_in_the_space_behind_it() {
        let (mut generated, pid) = (Generated::default(), Task::KERNEL.pid);
        generated.add(pid, &Routine::new(RuntimeAddress(100), 900, "listed"));
        generated.add(pid, &Routine::new(RuntimeAddress(200), 16, "loaded"));
        let slots = [199, 200, 216]
            .map(|it| generated.slot(pid, RuntimeAddress(it), Time(1), || Location::new(FrameKind::Native)));
        assert_eq!(names(&generated, slots), ["listed", "loaded", "[unknown]"]);
    }

    #[test]
    fn routines_that_come_late_with_their_times_name_only_what_is_sure() {
        let mut generated = Generated::default();
        let [old, both, _, new] =
            [(100, 2), (101, 2), (101, 6), (102, 6)].map(|it| sample(&mut generated, it.0, it.1));
        compile(&mut generated, 100, "old", Some(1));
        compile(&mut generated, 100, "new", Some(5));
        assert_eq!(names(&generated, [old, both, new]), ["old", "[unknown]", "new"]);
        assert_eq!(generated.location(both).unwrap().unnamed, Some(Unnamed::Reused));
    }
}
