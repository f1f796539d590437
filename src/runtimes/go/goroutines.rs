//! The scheduler's lists: the goroutines with their stacks, and the threads with those that made them.
//! See `goroutineProfileWithLabels` and `ThreadCreateProfile` in <https://go.dev/src/runtime/mprof.go>.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashSet;

use super::Unavailable;
use super::labels::LabelSets;
use super::layout::SchedulerLayout;
use super::reader::{Reader, StackSums, word_at};
use super::scan::{ListFinder, MAX_GOROUTINES};
use crate::pipeline::{ElfAddress, Labels, Location, MAX_DEPTH, Stack};
use crate::runtimes::{Choose, ParkedTasks, RecordedStack, RunningTask};

const MAX_THREADS: usize = 1 << 16;
/// How many goroutines are read together.
const BATCH: u64 = 64;
/// A goroutine that changes during this many reads is taken to be running.
const ATTEMPTS: usize = 3;
/// The length of `m.createstack`.
const CREATION_DEPTH: usize = 32;

// The values of `g.atomicstatus`. The collector adds the bit `SCANNED` to the others.
const SCANNED: u32 = 0x1000;
const IDLE: u32 = 0;
const RUNNING: u32 = 2;
const DEAD: u32 = 6;
const MOVING_STACK: u32 = 8;
const DEAD_EXTRA: u32 = 11;

/// What is read of a `g`.
#[derive(PartialEq, Eq)]
struct Record {
    address: u64,
    status: u32,
    stack: Range<u64>,
    /// The program counter and the stack pointer, unless it runs.
    saved: Option<(u64, u64)>,
    start: u64,
    labels: u64,
    has_thread: bool,
}

/// A `g`, and the return addresses on its stack if that could be read.
type Goroutine = (Record, Option<Vec<u64>>);

impl Reader<'_> {
    /// The goroutines of the program, without the runtime's own.
    pub(super) fn goroutines(&mut self) -> Result<StackSums, Unavailable> {
        let (list, count) = self.goroutine_list(&mut ListFinder::default())?;
        let (mut found, mut sets) = (StackSums::default(), LabelSets::default());
        for first in (0..count).step_by(BATCH as usize) {
            let addresses = self.words(list.wrapping_add(8 * first), BATCH.min(count - first) as usize)?;
            for (record, calls) in self.stacks(addresses)? {
                self.add(record, calls, &mut sets, &mut found)?;
            }
        }
        Ok(found)
    }

    /// Of the goroutines that `choose` picks, those of the program that are on no thread. One that runs or is in a
    /// system call is left out, since its thread's sample has its time.
    pub(super) fn parked_goroutines(
        &mut self,
        finder: &mut ListFinder,
        choose: Option<Choose<'_>>,
    ) -> Result<ParkedTasks, Unavailable> {
        let (list, count) = self.goroutine_list(finder)?;
        let chosen = choose.map_or_else(|| (0..count as usize).collect(), |choose| choose(count as usize));
        let (mut native, mut sets) = (Vec::new(), LabelSets::default());
        for batch in chosen.chunks(BATCH as usize) {
            let slots = batch.iter().map(|index| list.wrapping_add(8 * *index as u64));
            self.memory.prefetch(&mut slots.clone());
            for (record, calls) in self.stacks(slots.map(|it| self.word(it)).collect::<Result<_, _>>()?)? {
                if let Some(calls) = calls.filter(|_| !record.has_thread)
                    && self.start_of_users(&record, Some(&calls)).is_some()
                {
                    native.push((
                        record.address,
                        RecordedStack { calls, labels: sets.get(self, record.labels) },
                    ));
                }
            }
        }
        Ok(ParkedTasks { native, share: (chosen.len(), count as usize), ..ParkedTasks::default() })
    }

    /// The address and the length of the list of all goroutines, which keeps the dead ones for reuse.
    fn goroutine_list(&self, finder: &mut ListFinder) -> Result<(u64, u64), Unavailable> {
        self.layouts.scheduler.clone()?;
        // The list only grows, and its length is stored after its address.
        let (list, count) = match self.variable("runtime.allglen") {
            Err(Unavailable::Stripped) => {
                let Range { start, end } = self.layouts.pointer_variables;
                let variables = self.loaded(ElfAddress(start))..self.loaded(ElfAddress(end));
                finder.find(self.memory, variables).ok_or(Unavailable::Inconsistent)?
            }
            count => {
                let count = count?;
                (self.variable("runtime.allgptr")?, count)
            }
        };
        if count > MAX_GOROUTINES { Err(Unavailable::TooLarge) } else { Ok((list, count)) }
    }

    /// The goroutines at these addresses, each with its return addresses unless it is running.
    fn stacks(&mut self, mut unsettled: Vec<u64>) -> Result<Vec<Goroutine>, Unavailable> {
        let (layout, mut settled) = (self.layouts.scheduler.clone()?, Vec::new());
        for attempt in 1..=ATTEMPTS {
            let addresses = std::mem::take(&mut unsettled);
            // A stack is valid only if the `g` is unchanged after the stack was read.
            let before = self.records(&addresses, &layout)?;
            self.memory.prefetch(&mut before.iter().filter_map(|record| Some(record.saved?.1)));
            let stacks =
                before.iter().map(|record| record.saved.map(|saved| self.walk(saved, record.stack.end)));
            let stacks: Vec<_> = stacks.collect();
            let pairs = before.into_iter().zip(self.records(&addresses, &layout)?);
            for ((address, calls), (before, after)) in addresses.into_iter().zip(stacks).zip(pairs) {
                match before == after {
                    false if attempt < ATTEMPTS => unsettled.push(address),
                    is_still => settled.push((after, calls.filter(|_| is_still))),
                }
            }
        }
        self.memory.prefetch(&mut settled.iter().map(|(record, _)| record.labels));
        Ok(settled)
    }

    /// The function with which a goroutine began, if it is alive and not one of the runtime's own.
    fn start_of_users(&mut self, record: &Record, calls: Option<&[u64]>) -> Option<Arc<str>> {
        let start =
            self.instruction_at(record.start).map_or_else(|| "[unknown]".into(), |it| it.function.clone());
        let is_alive = !matches!(record.status, IDLE | DEAD | DEAD_EXTRA);
        (is_alive && !self.is_runtimes_own(&start, calls)).then_some(start)
    }

    fn add(
        &mut self,
        record: Record,
        calls: Option<Vec<u64>>,
        sets: &mut LabelSets,
        found: &mut StackSums,
    ) -> Result<(), Unavailable> {
        let Some(start) = self.start_of_users(&record, calls.as_deref()) else { return Ok(()) };
        let labels = sets.get(self, record.labels);
        match calls {
            Some(calls) => found.add(RecordedStack { calls, labels }, 1, &[1]),
            None if found.running.len() >= MAX_THREADS => Err(Unavailable::TooLarge),
            None => {
                let known = ["[running]", &start, "runtime.goexit"].map(|it| Arc::new(Location::named(it)));
                found.running.push(RunningTask {
                    stack: record.stack,
                    fallback: Stack::Named(known.into()),
                    labels,
                });
                Ok(())
            }
        }
    }

    /// Reads each `g`. Cached pages are dropped before and after, which orders this among the other reads.
    fn records(&self, addresses: &[u64], layout: &SchedulerLayout) -> Result<Vec<Record>, Unavailable> {
        self.memory.refresh();
        let ends = |g: &u64| [*g, g.wrapping_add(layout.g_bytes as u64).wrapping_sub(1)];
        self.memory.prefetch(&mut addresses.iter().flat_map(ends));
        let records = addresses.iter().map(|address| self.record(*address, layout)).collect();
        self.memory.refresh();
        records
    }

    fn record(&self, address: u64, layout: &SchedulerLayout) -> Result<Record, Unavailable> {
        let bytes = self.bytes(address, layout.g_bytes)?;
        let word = |offset| word_at(&bytes, offset);
        let status = word(layout.status) as u32 & !SCANNED;
        let saved = match status {
            IDLE | DEAD | DEAD_EXTRA | MOVING_STACK => None,
            _ if word(layout.syscall_sp) != 0 => Some((word(layout.syscall_pc), word(layout.syscall_sp))),
            RUNNING => None,
            _ => Some((word(layout.saved_pc), word(layout.saved_sp))),
        };
        let stack = word(0)..word(8);
        let saved = saved.filter(|(_, sp)| stack.contains(sp));
        let (start, labels, has_thread) = (word(layout.start_pc), word(layout.labels), word(layout.m) != 0);
        Ok(Record { address, status, stack, saved, start, labels, has_thread })
    }

    /// As Go's `isSystemGoroutine`: the finalizer goroutine is the user's while it runs a finalizer.
    fn is_runtimes_own(&mut self, start: &str, calls: Option<&[u64]>) -> bool {
        match start.strip_prefix("runtime.") {
            None | Some("main" | "corostart") => false,
            Some("runfinq" | "runFinalizers" | "runCleanups") => calls.is_some_and(|calls| {
                calls.iter().all(|call| self.call(*call).is_some_and(|it| it.is_of_runtime()))
            }),
            Some(_) => true,
        }
    }

    /// The return addresses on a stack that ends at `top`. The walk is done here and not by the unwinder, so
    /// that the stacks of 100,000 goroutines are summed without being copied.
    fn walk(&mut self, (mut address, mut sp): (u64, u64), top: u64) -> Vec<u64> {
        // A goroutine that has not started is at its first instruction, and not at a return address.
        let mut is_exact = self.instruction_at(address).is_some_and(|it| self.loaded(it.start) == address);
        const HAS_LINK_REGISTER: bool = cfg!(target_arch = "aarch64");
        let (mut calls, mut link) = (Vec::new(), None);
        while calls.len() < MAX_DEPTH {
            address = address.wrapping_add(is_exact.into());
            let Some(call) = self.call(address) else { break };
            calls.push(address);
            let Some(size) = call.frame_bytes.filter(|_| &*call.function != "runtime.goexit") else {
                break;
            };
            let above = sp.saturating_add(size.into());
            let word = |slot: u64| self.word(slot).ok().filter(|_| slot < top);
            let caller = match (HAS_LINK_REGISTER, size) {
                (false, _) => word(above),
                (true, 0) => link.take(),
                (true, _) => word(sp),
            };
            let Some(caller) = caller else { break };
            // A signal handler injects these calls, so the caller's address is exact, and no return address.
            is_exact = matches!(&*call.function, "runtime.asyncPreempt" | "runtime.sigpanic");
            (address, sp) = (caller, above.saturating_add(if HAS_LINK_REGISTER { 0 } else { 8 }));
            if HAS_LINK_REGISTER && is_exact {
                (link, sp) = (word(sp), sp.saturating_add(16));
            }
        }
        calls
    }

    /// The threads that the runtime has, by the stack that made each. It records none for those that
    /// its scheduler made, which are most.
    pub(super) fn thread_creations(&mut self) -> Result<StackSums, Unavailable> {
        let (mut sums, mut seen) = (StackSums::default(), FxHashSet::default());
        let mut address = self.variable("runtime.allm")?;
        let layout = self.layouts.threads.clone()?;
        while address != 0 {
            if !seen.insert(address) || seen.len() > MAX_THREADS {
                return Err(Unavailable::Inconsistent);
            }
            let recorded = self.words(address.wrapping_add(layout.creation_stack as u64), CREATION_DEPTH)?;
            sums.add(RecordedStack { calls: self.physical(&recorded), labels: Labels::new() }, 1, &[1])?;
            address = self.word(address.wrapping_add(layout.next_m as u64))?;
        }
        Ok(sums)
    }
}
