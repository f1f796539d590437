//! The label `command`, which tells processes of one program apart without giving their secrets away.

pub(crate) mod arguments;
pub(crate) mod files;

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;

use crate::linux::procfs;
use crate::pipeline::{COMMAND_LABEL, Change, LabelValue, Labels, Processes, Task};

/// Only this much of a command line is read. A Java class path can take most of it.
const MAX_LINE_BYTES: u64 = 256 << 10;
const MAX_LABEL_BYTES: usize = 4096;

/// How much of their command lines processes show, in the label `command` and in a watch's reports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CommandLines {
    /// There is no label. Reports are as with [`Redacted`](Self::Redacted).
    Omitted,
    /// The program's name, and the arguments that name a file, a module or a main class.
    #[default]
    Redacted,
    /// Every argument, and so any password among them.
    Full,
}

impl CommandLines {
    /// What may be shown of `words`, with which the process of the thread `tid` was started.
    pub(crate) fn show(self, tid: u32, words: &[&str]) -> Vec<String> {
        let (Some((first, rest)), false) = (words.split_first(), self == Self::Full) else {
            return words.iter().map(|word| (*word).into()).collect();
        };
        let process = PathBuf::from(format!("/proc/{tid}"));
        let is_file = files::is_file_of(&process);
        // A process can write anything over its first word, so it is shown only if its name or a file confirms it.
        let (claimed, name) = (first.rsplit('/').next().unwrap_or(first), own_name(tid).unwrap_or_default());
        let is_plain = claimed.chars().all(|it| it.is_ascii_alphanumeric() || "._+-".contains(it));
        let program = match (claimed == name && is_plain) || (claimed != *first && is_file(first)) {
            true => claimed.into(),
            false => file_name(&process.join("exe")).unwrap_or(name),
        };
        let shown = arguments::shown(&program, rest, &is_file);
        [program].into_iter().chain(shown.into_iter().map(String::from)).collect()
    }

    /// `None` if the thread has no arguments yet or any more, or no longer has the name `expected`.
    fn read(self, tid: u32, expected: &str) -> Option<String> {
        let line = command_line(tid)?;
        // An exec changes the name before the arguments, so these are not those of a later program.
        if line.is_empty() || own_name(tid)? != expected {
            return None;
        }
        let mut label =
            self.show(tid, &line.trim_end_matches('\0').split('\0').collect::<Vec<_>>()).join(" ");
        label.truncate(label.floor_char_boundary(MAX_LABEL_BYTES));
        Some(label).filter(|label| !label.is_empty())
    }
}

/// The arguments of the thread's process, each of which ends in a zero.
pub(super) fn command_line(tid: u32) -> Option<String> {
    let bytes = procfs::read_bytes(format!("/proc/{tid}/cmdline"), MAX_LINE_BYTES).ok()?;
    Some(String::from_utf8_lossy(&bytes).into())
}

fn own_name(tid: u32) -> Option<String> {
    let line = std::fs::read(format!("/proc/{tid}/comm")).ok()?;
    Some(String::from_utf8_lossy(line.strip_suffix(b"\n")?).into())
}

fn file_name(link: &Path) -> Option<String> {
    let path = std::fs::read_link(link).ok()?;
    Some(path.file_name()?.to_string_lossy().trim_end_matches(" (deleted)").into())
}

/// Gives each process its label. A command line is read once for each program, and a fork inherits it.
pub(super) struct Commands {
    detail: CommandLines,
    /// The processes that so far go by their name alone. The kernel reports an exec before it has set up
    /// the arguments, and a brief process may be gone by the time that the report is read.
    unread: FxHashSet<u32>,
}

impl Commands {
    pub(super) fn new(detail: CommandLines) -> Self {
        Self { detail, unread: FxHashSet::default() }
    }

    /// Takes in a change that `processes` already has.
    pub(super) fn follow(&mut self, task: Task, change: &Change, processes: &Processes) {
        let is_unread = match change {
            Change::Found | Change::Exec(_) => self.detail != CommandLines::Omitted,
            Change::BornOf(parent) => self.unread.contains(&parent.pid),
            _ => return,
        };
        if is_unread {
            self.unread.insert(task.pid);
        } else {
            self.unread.remove(&task.pid);
        }
        if self.unread.len() > 2 * processes.len() {
            self.unread.retain(|pid| processes.contains(*pid));
        }
    }

    /// The process's `new` labels, or else its present ones, with its command; or `None` for no change.
    pub(super) fn label(&mut self, pid: u32, new: Option<Labels>, processes: &Processes) -> Option<Labels> {
        let present = processes.labels(pid);
        let named =
            |task: Task| Some((task.tid, processes.thread_name(task).filter(|name| !name.is_empty())?));
        // A process can live on without its first thread.
        let thread = || named(Task::leader(pid)).or_else(|| procfs::threads(pid).find_map(named));
        let command = match self.unread.contains(&pid).then(thread).flatten() {
            Some((tid, name)) => {
                let read = self.detail.read(tid, name).inspect(|_| _ = self.unread.remove(&pid));
                Some(LabelValue::Text(read.map_or_else(|| name.clone(), Into::into)))
            }
            None if new.is_none() || self.detail == CommandLines::Omitted => return new,
            None => present.and_then(|labels| labels.get(COMMAND_LABEL)).cloned(),
        };
        let mut labels = new.or_else(|| present.map(|labels| (**labels).clone())).unwrap_or_default();
        labels.extend(command.map(|command| (COMMAND_LABEL.into(), command)));
        Some(labels)
    }
}
