//! The threads that answer needs. Names have their own, so that a slow debug file never keeps a
//! sample waiting for its unwind tables, and there are a few, so that a slow server keeps few waiting.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::{io, thread};

use super::handle::Shared;
use crate::pipeline::{ModuleId, Need, Resolver, Whereabouts};

/// Demangling and DWARF's inlined functions both recurse.
const STACK_BYTES: usize = 32 << 20;
/// In a live run names can wait, while the threads that drain the ring and the target itself cannot.
const NAMING_NICENESS: i32 = 10;
const NAMING_THREADS: usize = 4;

#[derive(Default)]
struct Queue {
    needs: VecDeque<Need>,
    /// A module is parsed once, so its needs take turns.
    busy: Vec<ModuleId>,
    is_closed: bool,
}

#[derive(Default)]
struct Lane(Mutex<Queue>, Condvar);

impl Lane {
    fn lock(&self) -> MutexGuard<'_, Queue> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn next(&self, done: Option<ModuleId>) -> Option<Need> {
        let mut queue = self.lock();
        queue.busy.retain(|module| Some(*module) != done);
        while !queue.is_closed {
            if let Some(place) = queue.needs.iter().position(|need| !queue.busy.contains(&need.module().id)) {
                return queue.needs.remove(place).inspect(|need| queue.busy.push(need.module().id));
            }
            queue = self.1.wait(queue).unwrap_or_else(PoisonError::into_inner);
        }
        None
    }

    fn work(&self, resolver: &dyn Resolver, shared: &Shared) {
        let (mut done, mut is_nice) = (None, false);
        while let Some(need) = self.next(done) {
            let is_live = matches!(need.module().whereabouts, Whereabouts::Held(_));
            if is_live && matches!(need, Need::Names(..)) && !std::mem::replace(&mut is_nice, true) {
                // On Linux this concerns the calling thread alone.
                let _ = rustix::process::nice(NAMING_NICENESS);
            }
            let mut warnings = Vec::new();
            let answer = catch_unwind(AssertUnwindSafe(|| resolver.resolve(&need, &mut warnings)));
            let answer = answer.unwrap_or_else(|_| {
                warnings.push(format!("reading {} ended in a panic", need.module().path));
                need.not_found()
            });
            shared.mailbox.answer(answer, warnings);
            done = Some(need.module().id);
        }
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    unwinding: Arc<Lane>,
    naming: Arc<Lane>,
}

impl Lanes {
    pub(super) fn start(resolver: &Arc<dyn Resolver>, shared: &Arc<Shared>) -> io::Result<Self> {
        let lanes = Self::default();
        let naming = [(&lanes.naming, "stackreel-names"); NAMING_THREADS];
        for (lane, name) in [(&lanes.unwinding, "stackreel-table")].into_iter().chain(naming) {
            let (lane, resolver, shared) = (lane.clone(), resolver.clone(), shared.clone());
            let thread = thread::Builder::new().name(name.into()).stack_size(STACK_BYTES);
            thread.spawn(move || lane.work(&*resolver, &shared))?;
        }
        Ok(lanes)
    }

    pub(super) fn ask(&self, need: Need) {
        let is_naming = matches!(need, Need::Names(..) | Need::Ranges(..));
        let lane = if is_naming { &self.naming } else { &self.unwinding };
        let mut queue = lane.lock();
        // The thread that has its module takes it next.
        if !queue.busy.contains(&need.module().id) {
            lane.1.notify_one();
        }
        queue.needs.push_back(need);
    }
}

impl Drop for Lanes {
    fn drop(&mut self) {
        for lane in [&self.unwinding, &self.naming] {
            lane.lock().is_closed = true;
            lane.1.notify_all();
        }
    }
}
