//! What all samplers share: the plan of a run, and what they report. The live source is built on them.
#![expect(clippy::disallowed_methods, reason = "the edge at which the clock is read")]

mod chore;
mod counter;
mod cpus;
mod error;
mod sampler;
mod scope;

use rustix::time::ClockId;

pub(super) use chore::Chore;
pub use counter::{Counter, UnknownCounter};
pub(super) use cpus::{ChosenCpus, Hotplug};
pub use error::LiveError;
pub(crate) use sampler::Death;
pub(super) use sampler::{Hint, Plan, Report, Reports, Sampler, SideRings};
pub use scope::Target;
pub(super) use scope::{Lifetime, Scope};

use crate::pipeline::Time;

/// The time on the clock of all live events.
pub(super) fn now() -> Time {
    let now = rustix::time::clock_gettime(ClockId::Monotonic);
    Time(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
}
