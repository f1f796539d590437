//! The edge at which this machine's binaries are read, to answer the stages' needs.
#![expect(
    clippy::disallowed_methods,
    clippy::disallowed_types,
    reason = "the edge at which binaries are read"
)]

mod file;
mod resolver;
mod search;
mod vdso;

pub(crate) use file::{FileIdentity, HeldFile};
pub use resolver::LocalResolver;
pub(crate) use vdso::{VDSO, own_vdso};
