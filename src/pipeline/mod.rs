//! The core: the events that flow between stages, the five stage traits, and the
//! [`Pipeline`] that joins them. Nothing here opens a file, reads a clock or starts a thread.

mod address;
mod aggregation;
mod arch;
mod catalog;
mod driver;
mod event;
mod file_call;
mod filter;
mod generated;
mod governor;
mod heap;
mod histogram;
mod language;
mod lines;
mod location;
mod managed;
mod module;
mod need;
mod processes;
mod profile;
#[cfg(feature = "live")]
mod reservoir;
mod sample;
mod scheduling;
mod snapshot;
mod space;
mod stage;
mod steps;
mod sums;
mod tree;
mod unnamed;
mod view;

pub use address::{ElfAddress, FileOffset, RuntimeAddress};
pub use arch::Arch;
pub use catalog::{Catalog, MAX_ORIGINS, OriginId};
pub use driver::{Pipeline, PipelineError};
pub use event::{Change, Event, Loss, Run, Task, TaskEvent, Time, UnwindMethod};
pub(crate) use file_call::CallFilter;
pub use file_call::FileCall;
pub use filter::{Filter, PatternError};
pub use generated::{FrameLayout, Routine, RoutinePart};
pub use governor::{Budget, Governor};
pub use heap::Free;
pub(crate) use heap::{Blocks, HeapViews, IN_USE};
pub use histogram::Histogram;
pub use language::{HidePlumbing, Language};
pub(crate) use lines::{before_number, without_line};
pub(crate) use location::FunctionLine;
pub use location::{Binary, FrameKind, Location, Symbol};
pub use managed::{Anchor, ManagedFrame, ManagedStack};
pub(crate) use module::Root;
pub use module::{Bytes, Contents, Module, ModuleId, Whereabouts};
pub use need::{Answer, CODE_BLOCK_BYTES, Need, Resolver, Section, Segment, UnwindTables};
pub(crate) use processes::Processes;
pub(crate) use profile::{Build, Column, Function, Functions, Sources};
pub use profile::{
    Cost, Costs, Definition, Detail, Extent, Field, FileKey, FileSummary, Files, MAX_PATHS, MergeError,
    Origin, Profile, Quality, Rank, Row, SelectError, Selection, Table, Thread, UnnamedCode,
};
#[cfg(feature = "live")]
pub(crate) use reservoir::Reservoir;
pub use sample::{
    Frame, LabelValue, Labels, MAX_DEPTH, RawSample, Site, Stack, SymbolizedSample, UnwoundSample, Values,
};
pub use scheduling::{Activity, Scheduling};
pub use snapshot::{Coroutine, MAX_STACK_BYTES, MemoryRange, Registers, Snapshot};
pub use space::{AddressSpace, Mapping};
pub use stage::{Aggregator, BoxError, Control, Flow, Sink, Source, Symbolizer, Unwinder, Unwound};
pub(crate) use steps::Step;
pub use steps::Steps;
pub use sums::Sums;
pub use tree::StackId;
pub(crate) use tree::StackTree;
pub use unnamed::Unnamed;
pub use view::{Accumulation, ValueType, View, ViewId};
