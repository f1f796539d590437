//! A sample in its three states: raw, unwound and symbolized.

use std::collections::BTreeMap;
use std::sync::Arc;

use smallvec::SmallVec;

use super::{
    Catalog, FileCall, FileOffset, Futex, Location, ManagedStack, MemoryRange, ModuleId, OriginId, Processes,
    RuntimeAddress, Snapshot, StackId, Task, Time, TimedCalls, UnwoundStack, View, ViewId,
};

/// The most frames in one stack. A deeper stack keeps its innermost frames and is marked.
pub const MAX_DEPTH: usize = 65_536;

/// One number for each of a view's value types.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Values(SmallVec<[i64; 2]>);

impl Values {
    /// Adds `other`, column by column. Sums stop at the ends of `i64`.
    pub fn add(&mut self, other: &[i64]) {
        if self.0.len() < other.len() {
            self.0.resize(other.len(), 0);
        }
        for (sum, value) in self.0.iter_mut().zip(other) {
            *sum = sum.saturating_add(*value);
        }
    }
}

impl From<&[i64]> for Values {
    fn from(values: &[i64]) -> Self {
        Self(SmallVec::from_slice(values))
    }
}

impl std::ops::Deref for Values {
    type Target = [i64];

    fn deref(&self) -> &[i64] {
        &self.0
    }
}

/// The value of a label.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, derive_more::Display)]
#[non_exhaustive]
pub enum LabelValue {
    /// Text.
    Text(Arc<str>),
    /// A number.
    Number(i64),
}

/// The labels of a sample, by key.
pub type Labels = BTreeMap<Arc<str>, LabelValue>;

/// The label that has a process's program, and after a space its arguments.
pub(crate) const COMMAND_LABEL: &str = "command";
/// The label that names the service to which a process belongs.
pub(crate) const SERVICE_LABEL: &str = "service_name";

/// What a source knows of a sample's user-space stack.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stack {
    /// There is none, as in a kernel thread or a process whose memory is gone.
    #[default]
    Absent,
    /// Registers and memory, still to be unwound.
    Raw(Box<Snapshot>),
    /// The program counter, then return addresses by frame pointer, which may skip frames.
    Chain(Vec<RuntimeAddress>),
    /// The program counter, then return addresses with none skipped, as hardware records them.
    /// An address of 0 says that the stack is cut there.
    Calls(Vec<RuntimeAddress>),
    /// Frames that are already named, innermost first.
    Named(Vec<Arc<Location>>),
    /// Frames that an earlier run unwound.
    Unwound(UnwoundStack),
}

impl Stack {
    pub(super) fn footprint(&self) -> usize {
        match self {
            Self::Absent => 0,
            Self::Raw(snapshot) => {
                size_of::<Snapshot>() + snapshot.memory().iter().map(MemoryRange::footprint).sum::<usize>()
            }
            Self::Chain(addresses) | Self::Calls(addresses) => size_of_val(addresses.as_slice()),
            Self::Named(locations) => size_of_val(locations.as_slice()),
            Self::Unwound(steps) => size_of_val(steps.0.as_slice()),
        }
    }
}

/// A sample as a source delivers it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct RawSample {
    /// What it measures.
    pub view: ViewId,
    /// When it was taken.
    pub time: Time,
    /// The thread that it was taken of, if known.
    pub task: Option<Task>,
    /// The CPU that it was taken on, if known.
    pub cpu: Option<u32>,
    /// How many observations it stands for.
    pub count: u64,
    /// Its weights.
    pub values: Values,
    /// Its own labels.
    pub labels: Labels,
    /// Its user-space stack.
    pub stack: Stack,
    /// The kernel's program counter, then its return addresses.
    pub kernel: Vec<RuntimeAddress>,
    /// For an allocation, a number that no other live block of its process has; see [`View::allocs`] and
    /// [`View::resident`].
    pub block: Option<u64>,
    /// The name of a frame that goes on top of its user-space stack, such as `[java heap]`.
    pub leaf: Option<Arc<str>>,
    /// The file call that it is of, in the view `io`.
    pub file_call: Option<Box<FileCall>>,
    /// The calls of a function that it is of, in the view `calls`.
    pub timed_calls: Option<Box<TimedCalls>>,
    /// The address by which Go's runtime knows the goroutine that it was taken of.
    pub goroutine: Option<u64>,
    /// The frames that a language's runtime keeps itself. They are merged among those of `stack`.
    pub managed: Option<Arc<ManagedStack>>,
    /// The futex that it waits on or wakes, until the pipeline has settled whether that is a lock.
    pub(crate) futex: Option<Box<Futex>>,
    /// How many nanoseconds before `time` its wait ended. A share of `lock-holders` is known only later.
    pub(crate) lag: u64,
    /// What a runtime's BPF header noted for its reader. It does not leave the live source.
    pub(crate) bpf_notes: Vec<u8>,
    /// The labels that the program gave to its own work. The live source checks them, and moves them to `labels`.
    pub(crate) program_labels: Labels,
}

impl RawSample {
    /// One observation, of no particular thread.
    pub fn new(view: ViewId, time: Time, values: &[i64], stack: Stack) -> Self {
        Self { view, time, count: 1, values: values.into(), stack, ..Self::default() }
    }

    /// The frame that is no code and goes on top of its user-space stack, if it has one.
    pub(crate) fn leaf_frame(&self) -> Option<&Arc<str>> {
        self.file_call.as_ref().map(|call| &call.name).or(self.leaf.as_ref())
    }
}

/// A place in code, whatever process it ran in. Equal sites have equal names.
///
/// The site of a return address is one byte before it, inside the call instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Site {
    /// In a mapped module.
    Native(ModuleId, FileOffset),
    /// In the kernel, or one of its modules.
    Kernel(ModuleId, FileOffset),
    /// In code that has no file; see [`Catalog::location`](super::Catalog::location).
    Generated(u32),
    /// Outside every known mapping.
    Unknown,
    /// Stands for the frames up to the root that were not reached.
    Truncated,
    /// A frame that came with its names; see [`Catalog::location`](super::Catalog::location).
    Given(u32),
}

/// One frame of an unwound stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    /// The program counter or return address; 0 if there is none.
    pub address: RuntimeAddress,
    /// The code that it belongs to.
    pub site: Site,
    /// Whether unwinding it read only addresses of code and of the stack. If that holds of all its frames,
    /// a raw capture leaves the rest of the sample's stack memory out.
    pub follows_addresses: bool,
    /// Where its part of the stack ends, which is where that of its callee begins; 0 if unknown.
    pub stack_pointer: u64,
}

impl Frame {
    /// A frame at `address`, which lies at `site`.
    #[inline]
    pub fn new(address: RuntimeAddress, site: Site) -> Self {
        Self { address, site, follows_addresses: false, stack_pointer: 0 }
    }
}

/// A sample whose stack is a list of frames.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct UnwoundSample<'a> {
    /// The sample as it came.
    pub raw: &'a RawSample,
    /// What it measures.
    pub view: &'a View,
    /// Its thread's name at the time.
    pub thread_name: Option<&'a str>,
    /// Its frames, innermost first. The last is [`Site::Truncated`] if the stack is not whole.
    pub frames: &'a [Frame],
    /// The labels of its process. Its own win over them.
    pub process_labels: Option<&'a Labels>,
    /// What its frames' sites stand for.
    pub catalog: &'a Catalog,
    /// The pipeline's table of processes, as of this sample.
    pub(crate) processes: &'a Processes,
    /// What the aggregator knows it by.
    pub(crate) ids: (OriginId, StackId),
}

/// A sample reduced to ids in the [`Catalog`]. The symbolizer has been told of
/// all its frames; their names are filled in when a profile is made.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct SymbolizedSample {
    /// What it measures.
    pub view: ViewId,
    /// Its thread and labels.
    pub origin: OriginId,
    /// Its stack.
    pub stack: StackId,
    /// How many observations it stands for.
    pub count: u64,
    /// Its weights.
    pub values: Values,
}
