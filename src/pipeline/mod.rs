//! The core: the events that flow between stages, the five stage traits, and the
//! [`Pipeline`] that joins them. Nothing here opens a file, reads a clock or starts a thread.
//!
//! What a stage's trait takes is at this level. The finer parts are in [`code`], [`unwinding`] and [`profile`].

mod address;
mod aggregation;
mod arch;
mod catalog;
mod driver;
mod error;
mod event;
mod file_call;
mod filter;
mod frames;
mod function_calls;
mod generated;
mod governor;
mod heap;
mod histogram;
mod language;
mod lines;
mod location;
mod managed;
mod memory_history;
mod module;
mod need;
mod packed_sums;
mod processes;
pub mod profile;
mod random_subset;
mod recording;
mod resident;
mod sample;
mod scheduling;
mod slow_calls;
mod snapshot;
mod space;
mod stage;
mod sums;
mod tree;
mod unnamed;
mod unwound;
mod view;
mod waits;
mod walked;
pub(crate) mod warning;
mod window;

pub use address::{FileOffset, RuntimeAddress};
pub use catalog::{Catalog, OriginId};
pub use driver::Pipeline;
pub use error::PipelineError;
pub use event::{Change, Event, Loss, Run, Task, TaskEvent, Time, UnwindMethod};
pub(crate) use file_call::CallFilter;
pub use file_call::{Family, FileCall};
pub use filter::{Filter, PatternError};
pub use function_calls::{ProbeStatus, TimedCalls};
pub use governor::{Budget, Governor};
pub use heap::Free;
pub(crate) use heap::{Blocks, HeapViews, IN_USE};
pub use language::Language;
pub(crate) use lines::{before_number, without_line};
pub use location::{FrameKind, Location, Symbol};
pub(crate) use location::{FunctionLine, source_name};
pub use managed::{Anchor, ManagedFrame, ManagedStack};
pub(crate) use memory_history::{BUCKETS, FIRST_BUCKET_WIDTH, MemoryHistory};
pub use module::ModuleId;
pub(crate) use module::Root;
pub use need::{Answer, Need, Resolver};
pub(crate) use packed_sums::{PackedSums, Sum};
pub(crate) use processes::Processes;
pub use profile::{Cost, Field, FileKey, Profile, Quality, Rank, Selection};
pub(crate) use random_subset::RandomSubset;
pub(crate) use resident::{ResidentPages, ResidentRow};
pub(crate) use sample::{COMMAND_LABEL, SERVICE_LABEL};
pub use sample::{
    Frame, LabelValue, Labels, MAX_DEPTH, RawSample, Site, Stack, SymbolizedSample, UnwoundSample, Values,
};
pub(crate) use slow_calls::SlowCalls;
pub use space::AddressSpace;
pub use stage::{Aggregator, BoxError, Control, Flow, Sink, Source, Symbolizer, Unwinder, Unwound};
pub use sums::Sums;
pub use tree::StackId;
pub(crate) use tree::{Cursor, StackMap, StackTree};
pub use unnamed::Unnamed;
pub(crate) use unwound::UnwoundFrame;
pub(crate) use view::amount_of_bytes;
pub use view::{Accumulation, ValueType, View, ViewId};
pub(crate) use waits::{
    End, Futex, FutexWait, LOCK_LABEL, Role, STATE_LABEL, SUSPENDED, WAIT_LABEL, WAITER_LABEL, is_parked,
};
pub use warning::WarningKind;
pub(crate) use window::{KeptRecording, Window};
pub(crate) use {code::*, profile::*, unwinding::*};

/// The code that a process has mapped or generated, and the way to its bytes.
pub mod code {
    pub use super::address::ElfAddress;
    pub use super::generated::Routine;
    pub use super::module::{Bytes, Contents, Module, ModuleStorage};
    pub use super::space::Mapping;
    pub use super::waits::LockSymbols;
}

/// What an unwinder works from: a thread's registers and stack, and a module's unwind tables.
pub mod unwinding {
    pub use super::arch::Arch;
    pub use super::need::{CODE_BLOCK_BYTES, Section, Segment, UnwindTables};
    pub use super::snapshot::{Coroutine, MAX_STACK_BYTES, MemoryRange, Registers, Snapshot};
    pub use super::unwound::UnwoundStack;
    pub use super::walked::{FramePosition, WalkedCode, WalkedFrame};
}
