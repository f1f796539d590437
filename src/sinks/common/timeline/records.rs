//! What a timeline keeps of a sample, or of a change to a task. Each record is complete by itself, so no table
//! grows with the threads, labels and addresses of a long run. They never outlive the process that wrote them.

use prost::{Message, Oneof};

use crate::pipeline::{self, LabelValue, Labels, Task, TaskEvent};

#[derive(Message)]
pub(super) struct Record {
    #[prost(uint64, tag = "1")]
    pub time: u64,
    #[prost(message, optional, tag = "2")]
    pub task: Option<Ids>,
    #[prost(uint32, tag = "3")]
    pub recording: u32,
    #[prost(message, optional, tag = "4")]
    pub sample: Option<Sample>,
    /// A task's record has none if no output shows its change.
    #[prost(oneof = "Change", tags = "5, 6, 7, 8, 9, 10")]
    pub change: Option<Change>,
}

#[derive(Clone, Copy, Message)]
pub(crate) struct Ids {
    #[prost(uint32, tag = "1")]
    pub pid: u32,
    #[prost(uint32, tag = "2")]
    pub tid: u32,
}

impl From<Task> for Ids {
    fn from(Task { pid, tid }: Task) -> Self {
        Self { pid, tid }
    }
}

#[derive(Message)]
pub(super) struct Sample {
    /// One, or several for a block of the heap.
    #[prost(message, repeated, tag = "1")]
    pub measures: Vec<Measure>,
    #[prost(string, optional, tag = "2")]
    pub thread_name: Option<String>,
    /// A later one replaces an earlier one of its key.
    #[prost(message, repeated, tag = "3")]
    pub labels: Vec<Label>,
    #[prost(uint32, optional, tag = "4")]
    pub cpu: Option<u32>,
    #[prost(uint64, tag = "5")]
    pub count: u64,
    /// For each frame, innermost first, the index of its location in the timeline.
    #[prost(uint32, repeated, tag = "6")]
    pub locations: Vec<u32>,
    #[prost(fixed64, repeated, tag = "7")]
    pub addresses: Vec<u64>,
}

/// A sample's values in one view.
#[derive(Message)]
pub(super) struct Measure {
    /// An index of the timeline's views.
    #[prost(uint32, tag = "1")]
    pub view: u32,
    /// A [`HeapView`](super::heap_blocks::HeapView).
    #[prost(uint32, optional, tag = "2")]
    pub heap_view: Option<u32>,
    #[prost(sint64, repeated, tag = "3")]
    pub values: Vec<i64>,
}

#[derive(Message)]
pub(super) struct Label {
    #[prost(string, tag = "1")]
    key: String,
    #[prost(string, optional, tag = "2")]
    text: Option<String>,
    #[prost(sint64, tag = "3")]
    number: i64,
}

impl Label {
    pub(super) fn new(key: &str, value: &LabelValue) -> Self {
        match value {
            LabelValue::Text(text) => Self { key: key.into(), text: Some(text.to_string()), number: 0 },
            LabelValue::Number(number) => Self { key: key.into(), text: None, number: *number },
        }
    }

    pub(super) fn collect(all: Vec<Self>) -> Labels {
        let mut labels = Labels::new();
        for Self { key, text, number } in all {
            labels.insert(
                key.into(),
                text.map_or(LabelValue::Number(number), |it| LabelValue::Text(it.into())),
            );
        }
        labels
    }
}

/// The part of a [`pipeline::Change`] that perf.data has.
#[derive(Oneof)]
pub(crate) enum Change {
    #[prost(message, tag = "5")]
    BornOf(Ids),
    #[prost(message, tag = "6")]
    Exited(()),
    #[prost(string, tag = "7")]
    Exec(String),
    #[prost(string, tag = "8")]
    Named(String),
    #[prost(message, tag = "9")]
    Mapped(Mapping),
    #[prost(message, tag = "10")]
    Compiled(Routines),
}

#[derive(Message)]
pub(crate) struct Mapping {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub end: u64,
    #[prost(uint64, tag = "3")]
    pub offset: u64,
    #[prost(string, tag = "4")]
    pub path: String,
    #[prost(bytes = "vec", tag = "5")]
    pub build_id: Vec<u8>,
    #[prost(bool, tag = "6")]
    pub is_kernel: bool,
}

#[derive(Message)]
pub(crate) struct Routines {
    #[prost(message, repeated, tag = "1")]
    pub all: Vec<Routine>,
}

#[derive(Message)]
pub(crate) struct Routine {
    #[prost(uint64, tag = "1")]
    pub start: u64,
    #[prost(uint64, tag = "2")]
    pub length: u64,
    #[prost(string, tag = "3")]
    pub name: String,
}

impl Record {
    pub(super) fn of_task(recording: u32, event: &TaskEvent) -> Self {
        let change = match &event.change {
            pipeline::Change::Found | pipeline::Change::Labelled(_) => None,
            pipeline::Change::BornOf(parent) => Some(Change::BornOf((*parent).into())),
            pipeline::Change::Exited => Some(Change::Exited(())),
            pipeline::Change::Exec(name) => Some(Change::Exec(name.to_string())),
            pipeline::Change::Named(name) => Some(Change::Named(name.to_string())),
            pipeline::Change::Mapped(it) => Some(Change::Mapped(Mapping {
                start: it.start.0,
                end: it.end.0,
                offset: it.offset.0,
                path: it.module.path.to_string(),
                build_id: it.module.build_id.to_vec(),
                is_kernel: it.module.is_kernel,
            })),
            pipeline::Change::Compiled(routines) => {
                let all = routines.iter().map(|it| Routine {
                    start: it.start.0,
                    length: it.length,
                    name: it.name.to_string(),
                });
                Some(Change::Compiled(Routines { all: all.collect() }))
            }
        };
        Self { time: event.time.0, task: Some(event.task.into()), recording, sample: None, change }
    }
}
