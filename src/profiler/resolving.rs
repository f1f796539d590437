//! The threads that answer needs. Names have one of their own, so that a slow debug file never
//! keeps a sample waiting for its unwind tables.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, mpsc};
use std::{io, thread};

use super::handle::Shared;
use crate::pipeline::{Need, Resolver};

/// Demangling and DWARF's inlined functions both recurse.
const STACK_BYTES: usize = 32 << 20;
/// Names can wait, while the threads that drain the ring and the target itself cannot.
const NAMING_NICENESS: i32 = 10;

pub(super) struct Lanes {
    unwinding: mpsc::Sender<Need>,
    naming: mpsc::Sender<Need>,
}

impl Lanes {
    pub(super) fn start(resolver: &Arc<dyn Resolver>, shared: &Arc<Shared>) -> io::Result<Self> {
        let lane = |name: &str, niceness: i32| {
            let (sender, needs) = mpsc::channel::<Need>();
            let (resolver, shared) = (resolver.clone(), shared.clone());
            thread::Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(move || {
                // On Linux this concerns the calling thread alone.
                let _ = rustix::process::nice(niceness);
                for need in needs {
                    let mut warnings = Vec::new();
                    let answer = catch_unwind(AssertUnwindSafe(|| resolver.resolve(&need, &mut warnings)));
                    let answer = answer.unwrap_or_else(|_| {
                        warnings.push(format!("reading {} ended in a panic", need.module().path));
                        need.not_found()
                    });
                    shared.mailbox.answer(answer, warnings);
                }
            })?;
            io::Result::Ok(sender)
        };
        Ok(Self { unwinding: lane("stackreel-table", 0)?, naming: lane("stackreel-names", NAMING_NICENESS)? })
    }

    pub(super) fn ask(&self, need: Need) {
        let lane = if matches!(need, Need::Names(..)) { &self.naming } else { &self.unwinding };
        // A lane ends only when its sender is dropped.
        let _ = lane.send(need);
    }
}
