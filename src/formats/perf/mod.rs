//! The records of `perf_event_open(2)`, as the kernel puts them in a ring and perf in its files.

mod fields;
mod record;
mod registers;
mod sample;

pub(crate) use fields::Fields;
pub(crate) use record::{Body, Header, Layout, MappedFile, Record};
pub(crate) use registers::X86_64_REGISTERS;
pub(crate) use sample::Sample;
