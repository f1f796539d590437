//! What the modes that place uprobes share: the files that take them, the places in their code, and the thread
//! that does the slow work.

pub(super) mod instructions;
pub(super) mod returns;
mod worker;

use std::ffi::{CString, OsStr};
use std::io;
use std::ops::Range;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

pub(super) use worker::{Placer, PlacerThread};

use crate::host::{HeldFile, Located, TargetRoot, descriptor_path};
use crate::linux::perf::{EventTarget, PerfEvent, Settings, Uprobe};
use crate::linux::procfs::{self, Stat};
use crate::pipeline::Task;

/// About what one hit of a probe costs its thread: a trap, a step over the instruction, and our program.
pub(super) const HIT_NANOSECONDS: f64 = 3000.0;

/// The kernel's number for uprobes among the kinds of perf event.
#[derive(Clone, Copy)]
pub(super) struct Uprobes(u32);

impl Uprobes {
    pub(super) fn find() -> Result<Self, &'static str> {
        procfs::uprobe_kind().map(Self).ok_or("this kernel has no uprobes")
    }

    /// Opens a probe in the memory of the thread `tid`, and so for all threads of its process, but for
    /// no other user of `file`. It lasts through an exec, for as long as that thread does.
    pub(super) fn open(self, tid: u32, file: BorrowedFd<'_>, uprobe: Uprobe) -> io::Result<PerfEvent> {
        let path = CString::new(descriptor_path(&file))?;
        // A child's copy of the event would look the path up again, in the target's memory.
        PerfEvent::open(Settings::uprobe(self.0, &path, uprobe), EventTarget::Thread(tid), PerfEvent::ANY_CPU)
    }
}

/// Why probes could not be placed; `None` if their process has ended.
pub(super) fn refusal(error: &io::Error) -> Option<String> {
    let advice = if error.raw_os_error() == Some(libc::EACCES) { "; they take root" } else { "" };
    (error.raw_os_error() != Some(libc::ESRCH)).then(|| format!("uprobes cannot be placed: {error}{advice}"))
}

/// The thread that is to hold a process's probes: its first one that has not exited.
pub(super) fn running_thread(pid: u32) -> u32 {
    let is_running = |task: &Task| Stat::of(*task).is_some_and(|stat| !stat.has_exited);
    procfs::threads(pid).find(is_running).map_or(pid, |task| task.tid)
}

/// The code that a process has mapped now, with a thread through which to reach it.
pub(super) fn mapped_code(pid: u32) -> Vec<(Task, PathBuf, Range<u64>)> {
    let mut each = procfs::threads(pid).filter_map(|task| Some((task, procfs::mappings(task).ok()?)));
    let Some((task, files)) = each.find(|(_, files)| !files.is_empty()) else { return Vec::new() };
    let code = files.iter().map(|file| {
        let addresses = file.start.0..file.start.0.wrapping_add(file.length);
        (task, OsStr::from_bytes(file.plain_path()).into(), addresses)
    });
    code.collect()
}

/// The root folder as `task` sees it.
pub(super) fn root_of(task: Task) -> io::Result<TargetRoot> {
    TargetRoot::of(Path::new(&format!("/proc/{}", task.tid)))
}

/// The file that `task` has mapped at `addresses`, or if it has ended, the one that is at `path` now.
pub(super) fn locate_mapped(task: Task, path: &Path, addresses: Range<u64>) -> Option<Located> {
    let mapped = format!("/proc/{}/map_files/{:x}-{:x}", task.tid, addresses.start, addresses.end);
    let by_path = |_| root_of(task).map_or_else(|_| HeldFile::locate(path), |it| it.locate(path));
    HeldFile::locate(Path::new(&mapped)).or_else(by_path).ok()
}

/// A handle to place probes by, and the file to read. Both are the same file, so a probe never lands at an
/// offset that was read in another.
pub(super) fn open_file(located: Located) -> Option<(OwnedFd, HeldFile)> {
    let file = located.open(Path::new("")).ok()?;
    Some((located.into(), file))
}
