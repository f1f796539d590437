//! What a sample of the view `io` says beside its thread and stack.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{LabelValue, Labels, ValueType, View};

/// A group of system calls. The groups and their names are those of the tracer ior.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, strum::EnumString, strum::IntoStaticStr, strum::VariantArray,
)]
#[strum(ascii_case_insensitive)]
#[non_exhaustive]
pub enum Family {
    /// Files, folders and mounts, and `read` and `write` on any descriptor.
    #[strum(serialize = "FS")]
    Fs,
    /// Sockets, `sendfile` and the `splice` family.
    Network,
    /// Mappings and their pages.
    Memory,
    /// Sending, masking and handling signals.
    Signals,
    /// The calls whose names begin with `sched_`.
    Sched,
    /// Futexes, pipes, queues, and descriptors for events.
    #[strum(serialize = "IPC")]
    Ipc,
    /// Clocks, timers and sleeps.
    Time,
    /// Starting, ending and awaiting processes, and their ids and limits.
    Process,
    /// Capabilities, keys, sandboxes, modules, tracing and `getrandom`.
    Security,
    /// `poll`, `select` and epoll.
    Polling,
    /// aio and io_uring.
    #[strum(serialize = "AIO")]
    Aio,
    /// All others, and numbers that have no name.
    Misc,
}

/// A system call, or several that are alike. Their sample's values are those of [`View::io`].
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct FileCall {
    /// The call's name, such as `openat`. It becomes the innermost frame of the sample's stack.
    pub name: Arc<str>,
    /// Its family. Captures of earlier releases lack it.
    pub family: Option<Family>,
    /// The file as the caller sees it or a socket's address, unless the call is about none.
    pub path: Option<Arc<str>>,
    /// The new name of a rename or hard link, the text of a symbolic link, or where bytes are copied to.
    pub second_path: Option<Arc<str>>,
    /// What the file is opened with, such as `O_RDONLY|O_CLOEXEC`.
    pub flags: Option<Arc<str>>,
    /// Why it failed, such as `ENOENT`.
    pub error: Option<Arc<str>>,
    /// What it returned, if the recording lists calls one by one and this is one of them.
    pub result: Option<i64>,
    /// Whether the stack is that of a like call, which may have been on another file.
    pub has_borrowed_stack: bool,
    /// Whether it lacks a result because the recording was to list only some such calls.
    pub is_sampled_out: bool,
}

impl FileCall {
    /// Stands for a path or an error that was lost.
    pub const UNKNOWN: &'static str = "[unknown]";
    /// The name of a call that has none is this and its number in hex.
    pub(crate) const NUMBERED_CALL: &'static str = "syscall_0x";
    /// Stands for all such calls.
    pub(crate) const UNKNOWN_CALL: &'static str = "unknown";

    /// A call that succeeded.
    pub fn new(name: Arc<str>, path: Option<Arc<str>>) -> Self {
        Self { name, path, ..Self::default() }
    }

    /// The bucket of a size or a duration. Each power of two has four, and calls are summed by bucket.
    pub(crate) fn class_of(number: u64) -> u8 {
        let shift = (number | 4).ilog2() - 2;
        (4 * shift + (number >> shift) as u32) as u8
    }

    /// Whether one of its paths contains `part`. An empty `part` also matches a call with no path.
    pub(crate) fn touches(&self, part: &str) -> bool {
        part.is_empty() || self.path.iter().chain(&self.second_path).any(|path| path.contains(part))
    }

    pub(super) fn footprint(&self) -> usize {
        size_of::<Self>() + self.path.iter().chain(&self.second_path).map(|path| path.len()).sum::<usize>()
    }

    /// Its fields as labels, for the formats that have no other place for them.
    pub(crate) fn labels(&self) -> Labels {
        let texts = [
            ("path", &self.path),
            ("second_path", &self.second_path),
            ("flags", &self.flags),
            ("errno", &self.error),
        ];
        let texts =
            texts.into_iter().filter_map(|(key, text)| Some((key.into(), LabelValue::Text(text.clone()?))));
        let borrowed = self.has_borrowed_stack.then(|| ("stack".into(), LabelValue::Text("borrowed".into())));
        texts.chain(borrowed).collect()
    }
}

/// Keeps a file call if its name is not `unwanted`, its thread's name contains `comm`, and one of
/// its paths contains `path`.
#[derive(Clone, Debug)]
pub(crate) struct CallFilter {
    pub unwanted: BTreeSet<&'static str>,
    pub comm: String,
    pub path: String,
}

impl CallFilter {
    pub(super) fn admits(&self, call: &FileCall, thread: Option<&str>) -> bool {
        let is_unknown = call.name.starts_with(FileCall::NUMBERED_CALL);
        !self.unwanted.contains(if is_unknown { FileCall::UNKNOWN_CALL } else { &*call.name })
            && thread.unwrap_or_default().contains(&self.comm)
            && call.touches(&self.path)
    }
}

impl View {
    /// The name of the view of file calls.
    pub const IO: &'static str = "io";

    /// File calls: their number, their `duration`, their `bytes`, and in `durationToPrev` the time
    /// since the end of their thread's call before.
    pub fn io() -> Self {
        let values = [("duration", "nanoseconds"), ("bytes", "bytes"), ("durationToPrev", "nanoseconds")];
        let mut view = Self::new(Self::IO, ValueType::new("calls", "count"));
        view.values.extend(values.map(|(name, unit)| ValueType::new(name, unit)));
        view
    }
}
