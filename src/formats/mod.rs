//! File and wire formats, apart from the stages that read or write them. Nothing here opens a file or a socket.

pub(crate) mod elf;
pub(crate) mod jit;
pub(crate) mod kallsyms;
#[cfg(feature = "push")]
pub(crate) mod otlp;
#[cfg(feature = "push")]
pub(crate) mod parca;
pub(crate) mod perf;
pub(crate) mod pprof;
#[cfg(any(feature = "push", all(feature = "live", any(fuzzing, test))))]
pub(crate) mod push_reply;
#[cfg(feature = "push")]
pub(crate) mod pyroscope;
pub(crate) mod reel;
