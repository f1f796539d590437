//! System calls: of `tests/programs/files.c` and `syscalls.c`, whose calls are known, and of made-up recordings.

#[cfg(feature = "cli")]
mod beside_strace;
#[cfg(feature = "cli")]
mod families;
#[cfg(feature = "cli")]
mod flags;
#[cfg(feature = "cli")]
mod load;
#[cfg(feature = "cli")]
mod parquet;
#[cfg(feature = "cli")]
mod paths;
mod recorded;
#[cfg(feature = "cli")]
mod sockets;
#[cfg(feature = "cli")]
mod traced;
