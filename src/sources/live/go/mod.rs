//! Go's own profiles, read from outside: no endpoint, no pause and no work for the target.
//!
//! [`Runtime`](runtime::Runtime) reads them from memory behind a closure. [`Gophers`] is the edge, which finds the Go
//! processes among the targets and turns their profiles into samples.

mod buckets;
mod dump;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzzing;
mod gopher;
mod gophers;
mod goroutines;
mod labels;
mod layout;
mod program;
mod runtime;
mod sampler;
mod ticks;

pub(crate) use buckets::Moment;
pub(super) use dump::add_views;
pub(crate) use gophers::{Gophers, Sum, are_all_go};
pub(super) use sampler::HeapSampler;

/// Why a profile of a Go process cannot be had.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Unavailable {
    #[error("its binary is stripped, so the runtime's records cannot be found; link it without -s and -w")]
    Stripped,
    #[error(
        "its binary is stripped of DWARF, which has the layout of the runtime's records; link it without -w"
    )]
    NoDwarf,
    #[error("it was built with a Go from before 1.18")]
    TooOld,
    #[error("the records of Go 1.{0} are not known to this version of stackreel")]
    Unknown(u32),
    #[error("its binary cannot be read: {0}")]
    Damaged(String),
    #[error(
        "it is disabled, with a rate of 0, as it is in a program that never reads a heap profile; set \
         runtime.MemProfileRate, or import net/http/pprof"
    )]
    HeapDisabled,
    #[error("it is disabled, with a rate of 0; call runtime.{0}")]
    Disabled(&'static str),
    #[error("its memory may not be read; run as root, or with CAP_SYS_PTRACE")]
    NotAllowed,
    #[error("its memory is gone, or does not hold the records that its binary describes")]
    Torn,
    #[error("it has more records than are read for one profile")]
    TooLarge,
    #[error("the process ended before it could be read")]
    Unread,
}
