//! The live source: a sampler, the kernel's side band and `/proc`, merged into one order.
#![expect(clippy::disallowed_methods, reason = "the edge at which clocks are read and commands started")]

pub(crate) mod command;
mod dump;
mod empty;
mod jit;
mod kernel;
pub(crate) mod labels;
mod launch;
mod modes;
mod modules;
mod options;
mod pacer;
mod program;
mod python;
mod roots;
mod service;
mod source;
mod survey;
mod tracker;
mod watched;

pub use command::CommandLines;
pub use dump::Dump;
pub use labels::{ContainerLabels, Enricher};
pub use modes::Mode;
pub use options::{Backend, Live};
pub use pacer::Pacing;
pub use service::ServiceLabels;
pub use source::LiveSource;
pub(crate) use watched::{Bulletin, News, Watched};
