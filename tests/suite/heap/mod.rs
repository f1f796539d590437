//! Profiles of the heap: of made-up recordings, and of programs whose allocations are known.

#[cfg(feature = "cli")]
mod allocators;
#[cfg(feature = "cli")]
mod bindings;
#[cfg(feature = "cli")]
mod harmless;
#[cfg(feature = "cli")]
mod preloaded;
#[cfg(feature = "cli")]
mod probed;
#[cfg(feature = "cli")]
pub mod programs;
mod summary;
mod views;
