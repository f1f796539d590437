//! The live source: a sampler, the kernel's side band and `/proc`, merged into one order.
#![expect(clippy::disallowed_methods, reason = "the edge at which clocks are read and commands started")]

mod chore;
mod dump;
mod error;
mod jit;
mod kernel;
pub(crate) mod labels;
mod launch;
mod modes;
mod modules;
mod options;
mod pacer;
mod python;
mod roots;
mod sampler;
mod scope;
mod service;
mod source;
mod survey;
mod tracker;
mod watched;

pub(super) use chore::Chore;
pub use dump::Dump;
pub use error::LiveError;
pub use labels::{ContainerLabels, Enricher};
pub use modes::Mode;
pub(super) use modes::Opening;
pub use options::{Backend, Live};
pub use pacer::Pacing;
pub(super) use sampler::{Hint, Plan, Report, Reports, Sampler};
pub(super) use scope::Scope;
pub use scope::Target;
pub use service::ServiceLabels;
pub use source::LiveSource;
pub(super) use source::now;
pub(crate) use watched::{Bulletin, Death, News, Watched};
