//! What several sinks share. Nothing here is a sink.

#[macro_use]
mod macros;

pub(super) mod assembly;
pub(super) mod code_kind;
pub(super) mod memory_answer;
pub(super) mod names;
pub(super) mod numbered;
pub(super) mod sample_thread;
pub(super) mod shares;
pub(super) mod short_stack;
pub(super) mod timeline;
pub(super) mod tracks;
pub(super) mod variants;
