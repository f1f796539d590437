//! Unwinders: from registers and stack memory to frames.

mod extract;
mod go;
#[cfg(feature = "live")]
pub(crate) mod memory;
mod native;
#[cfg(feature = "live")]
pub(crate) mod python;

pub(crate) use extract::unwind_tables;
pub(crate) use native::FunctionRanges;
pub use native::NativeUnwinder;
