//! Tells contention for locks from other waits, and charges it to the locks' holders.
//!
//! Locks, conditions, semaphores and joins all wait on a futex, and often only the stack tells them apart. So a live
//! source sends every such wait, and [`Waits`] settles what it is once it has been unwound. Sinks see only the result,
//! so a capture holds plain samples.

mod busy;
mod classify;
mod futex;
mod holders;
mod symbols;

use std::sync::Arc;

pub(super) use busy::{BusyThreads, is_negligible};
use classify::{Classifier, Verdict};
pub(crate) use futex::{End, Futex, FutexWait};
use holders::Holders;
pub use symbols::LockSymbols;
pub(crate) use symbols::Role;

use super::{
    AddressSpace, Catalog, Event, Frame, LabelValue, Labels, ModuleId, Need, RawSample, Time, ValueType, View,
};

/// The label of `mutex` and `lock-holders` that names the lock.
pub(crate) const LOCK_LABEL: &str = "lock";
/// The label of `lock-holders` that has the waiting thread's id.
pub(crate) const WAITER_LABEL: &str = "waiter_tid";
/// The label of `off-cpu` and `wall` that says what kind of thing a thread waited for.
pub(crate) const WAIT_LABEL: &str = "wait";
/// Its value for a lock. All others are ways to idle.
pub(crate) const FOR_LOCK: &str = "lock";
/// The label that says what a thread or a task was doing, as far as its scheduler knows.
pub(crate) const STATE_LABEL: &str = "state";
/// Its value for a parked task.
pub(crate) const SUSPENDED: &str = "suspended";

/// Whether a sample with these labels is of a parked task, which is only listed under a thread.
pub(crate) fn is_parked(labels: &Labels) -> bool {
    matches!(labels.get(STATE_LABEL), Some(LabelValue::Text(state)) if &**state == SUSPENDED)
}

impl View {
    /// The name of the view of time off the CPU.
    pub const OFF_CPU: &'static str = "off-cpu";

    /// The name of the view of waits for locks.
    pub const MUTEX: &'static str = "mutex";

    /// The name of the view of the same waits, under the stacks that released the locks.
    pub const LOCK_HOLDERS: &'static str = "lock-holders";

    /// The period type of `lock-holders`. Its values are those of `mutex`, so in a pprof file only this tells them
    /// apart.
    pub(crate) const RELEASES: &'static str = "releases";

    /// Nanoseconds from switch-out to switch-in. A sample's count is its number of waits.
    pub fn off_cpu() -> Self {
        Self { period: 1, ..Self::new(Self::OFF_CPU, ValueType::new("offcpu", "nanoseconds")) }
    }

    /// Waits for locks: their number, and their nanoseconds.
    pub fn mutex() -> Self {
        let mut view = Self::new(Self::MUTEX, ValueType::new("contentions", "count"));
        view.values.push(ValueType::new("delay", "nanoseconds"));
        Self { default_value: 1, period: 1, ..view }
    }

    /// The same waits, under the stacks that released the locks.
    pub fn lock_holders() -> Self {
        let period_type = ValueType::new(Self::RELEASES, "count");
        Self { name: Self::LOCK_HOLDERS.into(), period_type, ..Self::mutex() }
    }
}

/// The plain samples that a sample with a [`Futex`] amounts to.
#[derive(Default)]
pub(super) struct Settled {
    /// The sample itself, if it counts in its view.
    pub own: Option<RawSample>,
    /// The samples of `lock-holders` that are due.
    pub of_holders: Vec<RawSample>,
}

#[derive(Default)]
pub(super) struct Waits {
    classifier: Classifier,
    holders: Holders,
}

impl Waits {
    pub(super) fn add_symbols(&mut self, module: ModuleId, symbols: Arc<LockSymbols>) {
        self.classifier.symbols.insert(module, symbols);
    }

    pub(super) fn retain(&mut self, is_needed: impl Fn(ModuleId) -> bool) {
        self.classifier.symbols.retain(|id, _| is_needed(*id));
    }

    /// The samples of `lock-holders` that are due before `event`, since no release is to be expected for them.
    pub(super) fn expire(&mut self, event: &Event, now: Time) -> Vec<RawSample> {
        self.holders.expire(event, now)
    }

    pub(super) fn unreleased(&self, now: Time) -> Vec<RawSample> {
        self.holders.unreleased(now)
    }

    /// Takes a sample that has a [`Futex`]. `frames` are those of its user stack. If it returns a need, the sample is
    /// unchanged.
    pub(super) fn settle(
        &mut self,
        sample: &mut RawSample,
        view: &View,
        frames: &[Frame],
        space: &AddressSpace,
        catalog: &Catalog,
    ) -> Result<Settled, Need> {
        let take = |sample| RawSample { futex: None, ..std::mem::take(sample) };
        let mut wait = match sample.futex.as_deref() {
            Some(&Futex::Wait(wait)) => wait,
            Some(&Futex::Release { waiter, since }) => {
                self.holders.add_release(waiter, since, take(sample));
                return Ok(Settled::default());
            }
            None => return Ok(Settled { own: Some(take(sample)), ..Settled::default() }),
        };
        let verdict = match self.classifier.classify(&wait, frames, space, catalog)? {
            Verdict::ScheduledLock(lock) => {
                if let End::Woken { .. } = wait.end {
                    wait.end = End::Unknown;
                }
                Verdict::Lock(lock)
            }
            verdict => verdict,
        };
        let mut sample = take(sample);
        match (view.name.as_str(), verdict) {
            (View::MUTEX, Verdict::Lock(lock)) => {
                // A source that wants no such label sends none.
                if let Some(label) = sample.labels.get_mut(LOCK_LABEL) {
                    *label = LabelValue::Text(lock.name.clone());
                }
                let of_holders = self.holders.charge(&sample, &wait, lock);
                return Ok(Settled { own: (!wait.is_unreported).then_some(sample), of_holders });
            }
            (View::MUTEX, _) => return Ok(Settled::default()),
            (View::OFF_CPU | View::WALL, verdict @ (Verdict::Lock(_) | Verdict::Condition)) => {
                let kind = if let Verdict::Lock(_) = verdict { FOR_LOCK } else { "condition" };
                sample.labels.insert(WAIT_LABEL.into(), LabelValue::Text(kind.into()));
            }
            _ => {}
        }
        Ok(Settled { own: Some(sample), ..Settled::default() })
    }
}
