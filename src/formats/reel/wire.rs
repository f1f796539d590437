//! The records of a capture. Modules, texts and locations are numbered from 0 in the order of
//! their records, and all numbering begins again with each recording.

use prost::{Message, Oneof};

#[derive(Clone, PartialEq, Message)]
pub(super) struct Record {
    #[prost(
        oneof = "Kind",
        tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 24, 25, 26, 27, 40"
    )]
    pub kind: Option<Kind>,
}

#[derive(Clone, PartialEq, Oneof)]
#[expect(clippy::large_enum_variant, reason = "one record is held at a time")]
pub(super) enum Kind {
    #[prost(message, tag = "1")]
    Start(Start),
    #[prost(message, tag = "2")]
    View(View),
    #[prost(message, tag = "3")]
    Task(Task),
    #[prost(message, tag = "4")]
    Sample(Sample),
    #[prost(message, tag = "5")]
    Lost(Lost),
    #[prost(sint64, tag = "6")]
    Tick(i64),
    #[prost(string, tag = "7")]
    Warning(String),
    #[prost(sint64, tag = "8")]
    End(i64),
    #[prost(message, tag = "9")]
    Module(Module),
    #[prost(string, tag = "10")]
    Text(String),
    #[prost(message, tag = "11")]
    Names(super::names::Record),
    #[prost(message, tag = "12")]
    Tables(Tables),
    #[prost(message, tag = "13")]
    Code(Code),
    #[prost(message, tag = "14")]
    Location(Location),
    #[prost(message, tag = "15")]
    Blob(Blob),
    /// The beginning of the bytes of the next blob or snapshot.
    #[prost(bytes, tag = "16")]
    Chunk(Vec<u8>),
    /// Discards the snapshot in this slot.
    #[prost(uint32, tag = "17")]
    Forget(u32),
    #[prost(message, tag = "24")]
    Freed(Freed),
    #[prost(uint32, tag = "25")]
    FreedAll(u32),
    #[prost(uint32, tag = "26")]
    GaugeRead(u32),
    #[prost(message, tag = "27")]
    Released(Freed),
    #[prost(message, tag = "18")]
    Scheduled(super::scheduling::Scheduling),
    #[prost(message, tag = "40")]
    Probed(super::function_calls::ProbeStatus),
    #[prost(sint64, tag = "19")]
    Looked(i64),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Start {
    #[prost(string, tag = "1")]
    pub source: String,
    #[prost(string, tag = "2")]
    pub subject: String,
    #[prost(uint64, tag = "3")]
    pub time: u64,
    #[prost(uint64, tag = "4")]
    pub wall_time: u64,
    #[prost(string, repeated, tag = "5")]
    pub tags: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    pub labels: Vec<Label>,
    #[prost(bool, tag = "7")]
    pub frame_pointers: bool,
    #[prost(string, tag = "8")]
    pub arch: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Label {
    #[prost(string, tag = "1")]
    pub key: String,
    #[prost(string, optional, tag = "2")]
    pub text: Option<String>,
    #[prost(sint64, tag = "3")]
    pub number: i64,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ValueType {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub unit: String,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct View {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(message, repeated, tag = "2")]
    pub values: Vec<ValueType>,
    #[prost(uint32, tag = "3")]
    pub default_value: u32,
    #[prost(bool, tag = "4")]
    pub counted: bool,
    #[prost(uint64, tag = "5")]
    pub period: u64,
    #[prost(message, required, tag = "6")]
    pub period_type: ValueType,
    #[prost(bool, tag = "7")]
    pub gauge: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Ids {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Task {
    /// The difference from the previous time in the recording, as all times but `Start`'s are.
    #[prost(sint64, tag = "1")]
    pub time: i64,
    #[prost(message, required, tag = "2")]
    pub task: Ids,
    #[prost(oneof = "Change", tags = "3, 4, 5, 6, 7, 8, 9, 10")]
    pub change: Option<Change>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Change {
    #[prost(message, tag = "3")]
    Found(()),
    #[prost(message, tag = "4")]
    BornOf(Ids),
    #[prost(string, tag = "5")]
    Exec(String),
    #[prost(string, tag = "6")]
    Named(String),
    #[prost(message, tag = "7")]
    Mapped(Mapping),
    #[prost(message, tag = "8")]
    Exited(()),
    #[prost(message, tag = "9")]
    Compiled(Routines),
    #[prost(message, tag = "10")]
    Labelled(Labels),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Labels {
    #[prost(message, repeated, tag = "1")]
    pub labels: Vec<Label>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Routines {
    #[prost(message, repeated, tag = "1")]
    pub routines: Vec<Routine>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Routine {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(string, tag = "3")]
    pub name: String,
    /// An absolute time, since it is not in the order of the records.
    #[prost(uint64, optional, tag = "4")]
    pub since: Option<u64>,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(uint32, tag = "4")]
    pub module: u32,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Module {
    #[prost(string, tag = "1")]
    pub path: String,
    #[prost(bytes, tag = "2")]
    pub build_id: Vec<u8>,
    #[prost(bool, tag = "3")]
    pub kernel: bool,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Sample {
    #[prost(uint32, tag = "1")]
    pub view: u32,
    #[prost(sint64, tag = "2")]
    pub time: i64,
    #[prost(message, optional, tag = "3")]
    pub task: Option<Ids>,
    #[prost(uint32, optional, tag = "4")]
    pub cpu: Option<u32>,
    #[prost(uint64, tag = "5")]
    pub count: u64,
    #[prost(sint64, repeated, tag = "6")]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = "7")]
    pub labels: Vec<Label>,
    #[prost(fixed64, repeated, tag = "8")]
    pub kernel: Vec<u64>,
    #[prost(uint64, optional, tag = "24")]
    pub block: Option<u64>,
    #[prost(string, optional, tag = "27")]
    pub leaf: Option<String>,
    #[prost(message, optional, boxed, tag = "40")]
    pub timed_calls: Option<Box<super::function_calls::TimedCalls>>,
    #[prost(uint64, optional, tag = "41")]
    pub goroutine: Option<u64>,
    #[prost(oneof = "Stack", tags = "9, 10, 11, 12, 13, 30")]
    pub stack: Option<Stack>,
    #[prost(message, optional, tag = "20")]
    pub managed: Option<super::managed::Record>,
    #[prost(message, optional, boxed, tag = "21")]
    pub file_call: Option<Box<super::file_call::Record>>,
}

#[derive(Clone, PartialEq, Oneof)]
pub(super) enum Stack {
    #[prost(message, tag = "9")]
    Raw(Snapshot),
    #[prost(message, tag = "10")]
    Chain(Numbers),
    #[prost(message, tag = "11")]
    Named(Numbers),
    #[prost(message, tag = "12")]
    Calls(Numbers),
    #[prost(message, tag = "13")]
    Unwound(Numbers),
    #[prost(message, tag = "30")]
    Steps(super::unwound::Steps),
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Numbers {
    #[prost(uint64, repeated, tag = "1")]
    pub numbers: Vec<u64>,
}

/// A snapshot as its difference from the one in `slot`, which it then replaces.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Snapshot {
    #[prost(uint32, tag = "1")]
    pub slot: u32,
    /// The ELF machine number, or 0 for one that cannot be unwound.
    #[prost(uint32, tag = "2")]
    pub machine: u32,
    #[prost(uint64, tag = "3")]
    pub pc: u64,
    /// A bit for each DWARF register in `registers`.
    #[prost(uint32, tag = "4")]
    pub known: u32,
    /// Each register's value, XORed with its value in the slot's snapshot.
    #[prost(uint64, repeated, tag = "5")]
    pub registers: Vec<u64>,
    /// The start and the length of each range.
    #[prost(uint64, repeated, tag = "6")]
    pub ranges: Vec<u64>,
    /// Pairs of lengths: bytes to take from `literal`, then bytes to copy from the slot's snapshot.
    #[prost(uint32, repeated, tag = "7")]
    pub runs: Vec<u32>,
    #[prost(bytes, tag = "8")]
    pub literal: Vec<u8>,
    /// Empty, or the five words of a `Coroutine`.
    #[prost(uint64, repeated, tag = "9")]
    pub coroutine: Vec<u64>,
    /// Whether `pc` is a return address.
    #[prost(bool, tag = "14")]
    pub after_call: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Freed {
    #[prost(sint64, tag = "1")]
    pub time: i64,
    #[prost(uint32, tag = "2")]
    pub pid: u32,
    #[prost(uint64, tag = "3")]
    pub block: u64,
    #[prost(bool, tag = "4")]
    pub is_temporary: bool,
}

#[derive(Clone, Copy, PartialEq, Message)]
pub(super) struct Lost {
    #[prost(uint32, tag = "1")]
    pub view: u32,
    #[prost(uint64, tag = "2")]
    pub samples: u64,
}

/// Symbols, as lists of one length. The last two are empty if they would hold only zeros.
#[derive(Clone, PartialEq, Message)]
pub(super) struct Symbols {
    #[prost(uint32, repeated, tag = "1")]
    pub functions: Vec<u32>,
    /// One more than the text's number, or 0 for none.
    #[prost(uint32, repeated, tag = "2")]
    pub files: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub lines: Vec<u32>,
    /// Numbered as `files` are.
    #[prost(uint32, repeated, tag = "4")]
    pub start_files: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    pub start_lines: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Location {
    /// 0 for native code, 1 for the kernel, 2 for the mark of a cut stack, 3 for a managed frame, 4 for a
    /// task.
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint32, optional, tag = "2")]
    pub path: Option<u32>,
    #[prost(uint32, tag = "3")]
    pub build_id: u32,
    #[prost(uint64, tag = "4")]
    pub offset: u64,
    #[prost(message, required, tag = "5")]
    pub symbols: Symbols,
    #[prost(uint32, optional, tag = "6")]
    pub unnamed: Option<u32>,
    #[prost(uint64, optional, tag = "7")]
    pub function_start: Option<u64>,
    #[prost(string, optional, tag = "8")]
    pub language: Option<String>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Tables {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    #[prost(bool, tag = "2")]
    pub found: bool,
    /// The file offset, the address and the size of each executable segment.
    #[prost(uint64, repeated, tag = "3")]
    pub segments: Vec<u64>,
    #[prost(uint64, tag = "4")]
    pub entry: u64,
    #[prost(message, required, tag = "5")]
    pub eh_frame: Section,
    #[prost(message, required, tag = "6")]
    pub debug_frame: Section,
    #[prost(message, required, tag = "7")]
    pub frame_table: Section,
    /// The ELF machine number; without it, that of x86-64.
    #[prost(uint32, optional, tag = "8")]
    pub machine: Option<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Section {
    #[prost(uint64, tag = "1")]
    pub address: u64,
    /// The hash of an earlier `Blob` that has the section's bytes; empty for an empty section.
    #[prost(bytes, tag = "2")]
    pub sha256: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Blob {
    #[prost(bytes, tag = "1")]
    pub sha256: Vec<u8>,
    #[prost(bytes, tag = "2")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Code {
    #[prost(uint32, tag = "1")]
    pub module: u32,
    #[prost(uint64, tag = "2")]
    pub offset: u64,
    #[prost(bytes, tag = "3")]
    pub bytes: Vec<u8>,
}
