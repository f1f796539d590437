//! The threads that answer needs. Names have a pool of their own, so that a slow debug file never delays
//! unwind tables. Threads start only when there is work, since each stack takes address space.

use std::collections::VecDeque;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::handle::Shared;
use super::threads;
use crate::pipeline::{ModuleId, ModuleStorage, Need, Resolver};

/// Demangling and DWARF's inlined functions both recurse.
const STACK_BYTES: usize = 32 << 20;
/// In a live run, symbolizing must not take the CPU from the target or from the thread that drains the ring.
const NAMING_NICENESS: i32 = 10;
const NAMING_THREADS: usize = 4;

#[derive(Default)]
struct Queue {
    needs: VecDeque<Need>,
    /// The modules that are being worked on. One thread at a time has a module, so that it is parsed once.
    busy: Vec<ModuleId>,
    threads: usize,
    is_closed: bool,
}

#[derive(Default)]
struct ThreadPool(Mutex<Queue>, Condvar);

impl ThreadPool {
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
            let is_live = matches!(need.module().storage, ModuleStorage::Held(_));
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
            shared.inputs.answer(answer, warnings);
            done = Some(need.module().id);
        }
    }
}

pub(super) struct ResolverThreads {
    unwinding: Arc<ThreadPool>,
    naming: Arc<ThreadPool>,
    resolver: Arc<dyn Resolver>,
    shared: Arc<Shared>,
}

impl ResolverThreads {
    pub(super) fn new(resolver: Arc<dyn Resolver>, shared: Arc<Shared>) -> Self {
        Self { unwinding: Arc::default(), naming: Arc::default(), resolver, shared }
    }

    /// Fails if there is no thread to answer it, and none can be started.
    pub(super) fn ask(&self, need: Need) -> io::Result<()> {
        let (pool, name, most) = match need {
            Need::Names(..) | Need::Ranges(..) => (&self.naming, "stackreel-names", NAMING_THREADS),
            _ => (&self.unwinding, "stackreel-table", 1),
        };
        let mut queue = pool.lock();
        let is_taken_next = queue.busy.contains(&need.module().id);
        queue.needs.push_back(need);
        // The thread that has its module takes it next.
        if is_taken_next {
            return Ok(());
        }
        pool.1.notify_one();
        if queue.threads < most.min(queue.busy.len() + queue.needs.len()) {
            let (pool, resolver, shared) = (pool.clone(), self.resolver.clone(), self.shared.clone());
            match threads::spawn(name, STACK_BYTES, move || pool.work(&*resolver, &shared)) {
                Ok(_) => queue.threads += 1,
                Err(error) if queue.threads == 0 => return Err(error),
                Err(_) => {}
            }
        }
        Ok(())
    }
}

impl Drop for ResolverThreads {
    fn drop(&mut self) {
        for pool in [&self.unwinding, &self.naming] {
            pool.lock().is_closed = true;
            pool.1.notify_all();
        }
    }
}
