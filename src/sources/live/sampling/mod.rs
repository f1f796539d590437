//! What all samplers share: the plan of a run, and what they report. The live source is built on them.

mod error;
pub(crate) mod perf_scope;
mod periodic;
mod sampler;
mod scope;
mod setup;

pub use error::LiveError;
pub(crate) use periodic::PeriodicTask;
pub(crate) use sampler::{Plan, Report, Reports, Sampler, Start, stackless};
pub use scope::Target;
pub(crate) use scope::{Lifetime, Scope};
pub(crate) use setup::Setup;
