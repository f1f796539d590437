//! Timed calls, `--slower-than` and tracepoints.

#[cfg(feature = "cli")]
pub mod live;
mod recorded;
