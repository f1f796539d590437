//! The edge at which this machine's binaries are read, to answer the stages' needs.
#![expect(clippy::disallowed_types, reason = "the edge at which binaries are read")]

mod companions;
mod file;
mod resolver;

pub(crate) use file::{FileIdentity, HeldFile};
pub use resolver::LocalResolver;
