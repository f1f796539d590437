//! A profiler.
mod formats;
pub mod pipeline;
pub mod symbolize;
pub mod unwind;
