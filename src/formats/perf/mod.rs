//! The records of [`perf_event_open(2)`](https://man7.org/linux/man-pages/man2/perf_event_open.2.html), which
//! are the same in a ring buffer and in a file, and the [perf.data
//! container](https://github.com/torvalds/linux/blob/v6.1/tools/perf/Documentation/perf.data-file-format.txt)
//! around them.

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

/// The offset and the cause of damage in a perf.data file.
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
