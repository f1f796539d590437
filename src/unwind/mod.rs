//! Unwinders: from registers and stack memory to frames.

mod extract;
mod native;

pub(crate) use extract::unwind_tables;
pub(crate) use native::FunctionRanges;
pub use native::NativeUnwinder;
