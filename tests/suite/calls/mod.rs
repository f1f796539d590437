//! Timed calls, `--slower-than` and tracepoints.

#[cfg(feature = "cli")]
mod live;
mod recorded;
