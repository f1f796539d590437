//! Why one of the runtime's profiles cannot be read.

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unavailable {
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
    #[error("its memory is gone, or does not hold the records that its binary describes")]
    Inconsistent,
    #[error("it has more records than are read for one profile")]
    TooLarge,
}
