//! The threads that answer needs. Names have their own, so that a slow debug file never keeps a
//! sample waiting for its unwind tables, and there are a few, so that a slow server keeps few waiting.
//! Each is started when there is work for it, since its stack takes address space.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::handle::Shared;
use super::threads;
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
    threads: usize,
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

pub(super) struct Lanes {
    unwinding: Arc<Lane>,
    naming: Arc<Lane>,
    resolver: Arc<dyn Resolver>,
    shared: Arc<Shared>,
}

impl Lanes {
    pub(super) fn new(resolver: Arc<dyn Resolver>, shared: Arc<Shared>) -> Self {
        Self { unwinding: Arc::default(), naming: Arc::default(), resolver, shared }
    }

    /// Fails if there is no thread to answer it, and none can be started.
    pub(super) fn ask(&self, need: Need) -> io::Result<()> {
        let (lane, name, most) = match need {
            Need::Names(..) | Need::Ranges(..) => (&self.naming, "stackreel-names", NAMING_THREADS),
            _ => (&self.unwinding, "stackreel-table", 1),
        };
        let mut queue = lane.lock();
        let is_taken_next = queue.busy.contains(&need.module().id);
        queue.needs.push_back(need);
        // The thread that has its module takes it next.
        if is_taken_next {
            return Ok(());
        }
        lane.1.notify_one();
        if queue.threads < most.min(queue.busy.len() + queue.needs.len()) {
            let (lane, resolver, shared) = (lane.clone(), self.resolver.clone(), self.shared.clone());
            match threads::spawn(name, STACK_BYTES, move || lane.work(&*resolver, &shared)) {
                Ok(_) => queue.threads += 1,
                Err(error) if queue.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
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
