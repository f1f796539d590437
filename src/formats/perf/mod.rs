//! The records of `perf_event_open(2)`, as the kernel puts them in a ring and perf in its files,
//! and the perf.data container around them.

mod attributes;
mod features;
mod fields;
pub(crate) mod file;
mod record;
mod registers;
mod sample;
mod splitter;

pub(crate) use attributes::Attributes;
pub(crate) use features::Metadata;
pub(crate) use fields::Fields;
pub(crate) use record::{Body, Header, Layout, MappedFile, Record, Switch};
pub(crate) use registers::HOST_REGISTERS;
pub(crate) use sample::Sample;
pub(crate) use splitter::Splitter;

/// Where a perf.data file stops making sense, and why.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Damage {
    pub offset: u64,
    pub cause: String,
}

impl Damage {
    pub(crate) fn new(offset: u64, cause: impl ToString) -> Self {
        Self { offset, cause: cause.to_string() }
    }
}
