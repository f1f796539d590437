//! The tests that use the crate from outside: as a library, and through the real command.
#![expect(clippy::disallowed_methods, clippy::disallowed_types, reason = "tests are at the edge")]

#[cfg(feature = "cli")]
mod arm64;
mod calls;
mod capture;
#[cfg(feature = "cli")]
mod command;
mod diff;
mod fixtures;
mod flight_recorder;
mod formats;
#[cfg(feature = "cli")]
mod functions;
mod generated_code;
mod heap;
mod io;
#[cfg(feature = "cli")]
mod live;
#[cfg(feature = "cli")]
mod locks;
mod names;
mod page;
mod profiler;
mod properties;
#[cfg(feature = "push")]
mod push;
#[cfg(feature = "cli")]
mod python;
mod resident;
mod short_names;
mod sinks;
#[cfg(feature = "cli")]
mod stress;
mod support;
#[cfg(feature = "cli")]
mod symbols;
#[cfg(feature = "cli")]
mod tools;
mod unwinding;
mod waiting;
#[cfg(feature = "cli")]
mod watch;
