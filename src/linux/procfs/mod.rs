//! What `/proc` and `/sys` say of processes and CPUs.

pub(crate) mod areas;
mod cgroup;
mod maps;
mod mounts;
pub(crate) mod residency;
pub(crate) mod thread_state;

use std::ffi::CStr;
use std::io::Read;
use std::path::Path;
use std::sync::LazyLock;
use std::time::{Duration, SystemTime};
use std::{fs, io};

use rustix::fs::{Mode, OFlags};

pub(crate) use areas::{Area, areas};
pub(crate) use cgroup::{Cgroup, parse_memberships};
pub(crate) use maps::parse_maps;
pub(crate) use mounts::{Mount, parse_mounts};
pub(crate) use residency::{MemoryCounts, PageMap, PageState, resident_by_mapping};
pub(crate) use thread_state::{State, SystemCall, ThreadState};

use crate::formats::perf::MappedFile;
use crate::pipeline::Task;

/// These files claim a size of 0, from which `fs::read` would work its way up in many small reads.
#[expect(clippy::disallowed_types, reason = "the edge at which `/proc` is read")]
pub(crate) fn read_bytes(path: impl AsRef<Path>, max_bytes: u64) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::with_capacity(4096);
    fs::File::open(path)?.take(max_bytes).read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Names from a target need not be UTF-8.
fn read_text(path: impl AsRef<Path>) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_bytes(path, u64::MAX)?).into_owned())
}

fn numbered_entries(folder: &str) -> Vec<u32> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect()
}

/// Whether `/proc` numbers processes as this process's PID namespace does.
pub(crate) fn is_ours() -> bool {
    let ids = read_text("/proc/self/status").ok().map(|status| field(&status, "NSpid:").map(str::to_owned));
    // Kernels without PID namespaces lack the line.
    ids.is_some_and(|ids| ids.is_none_or(|ids| ids.split_whitespace().count() == 1))
}

fn field<'a>(status: &'a str, key: &str) -> Option<&'a str> {
    status.lines().find_map(|line| line.strip_prefix(key)).map(str::trim)
}

/// The inode that stands for this process's PID namespace.
pub(crate) fn pid_namespace() -> io::Result<u64> {
    Ok(rustix::fs::stat("/proc/self/ns/pid")?.st_ino)
}

/// A number in `/proc/sys/kernel`.
pub(crate) fn kernel_setting(name: &str) -> Option<i64> {
    read_text(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// The kernel's release and build strings, from `/proc`, since personality(2) can fake `uname`.
pub(crate) fn kernel_release() -> (String, String) {
    let uname = rustix::system::uname();
    let read = |path, own: &CStr| read_text(path).unwrap_or_else(|_| own.to_string_lossy().into());
    let build = read("/proc/sys/kernel/version", uname.version()) + &read("/proc/version_signature", c"");
    (read("/proc/sys/kernel/osrelease", uname.release()), build)
}

/// The `perf_event_attr.type` of uprobes, if the kernel has them.
pub(crate) fn uprobe_kind() -> Option<u32> {
    read_text("/sys/bus/event_source/devices/uprobe/type").ok()?.trim().parse().ok()
}

pub(crate) fn processes() -> Vec<u32> {
    numbered_entries("/proc")
}

pub(crate) fn threads(pid: u32) -> impl Iterator<Item = Task> {
    numbered_entries(&format!("/proc/{pid}/task")).into_iter().map(move |tid| Task { pid, tid })
}

/// The processes that the thread has started, and that have not been waited for.
pub(crate) fn children(task: Task) -> Vec<u32> {
    static ARE_LISTED: LazyLock<bool> = LazyLock::new(|| Path::new("/proc/thread-self/children").exists());
    if *ARE_LISTED {
        let listed = read_text(format!("/proc/{}/task/{}/children", task.pid, task.tid)).unwrap_or_default();
        listed.split_whitespace().flat_map(str::parse).collect()
    } else if task.pid == task.tid {
        // The kernel was built without CONFIG_PROC_CHILDREN, and tells only each process's parent.
        processes().into_iter().filter(|pid| parent(*pid) == Some(task.pid)).collect()
    } else {
        Vec::new()
    }
}

pub(crate) fn parent(pid: u32) -> Option<u32> {
    status_number(pid, "PPid:")
}

fn status_number(tid: u32, key: &str) -> Option<u32> {
    field(&read_text(format!("/proc/{tid}/status")).ok()?, key)?.parse().ok()
}

/// The clock ticks since boot for which the CPUs were busy, and those that a hypervisor stole from them.
pub(crate) fn busy_and_stolen_ticks() -> Option<[u64; 2]> {
    let stat = read_text("/proc/stat").ok()?;
    let ticks: Vec<u64> = field(&stat, "cpu ")?.split_whitespace().flat_map(str::parse).collect();
    let [user, nice, system, _idle, _iowait, irq, softirq, stolen, ..] = ticks[..] else { return None };
    Some([user + nice + system + irq + softirq, stolen])
}

/// The children of all threads of a process.
pub(crate) fn children_of_process(pid: u32) -> impl Iterator<Item = u32> {
    threads(pid).flat_map(children)
}

/// Whether this user may neither read the process's mappings nor open perf events on it.
pub(crate) fn is_closed(pid: u32) -> bool {
    let opened = rustix::fs::open(format!("/proc/{pid}/maps"), OFlags::CLOEXEC, Mode::empty());
    opened.is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
}

/// Whether the task is known not to exist, as opposed to not being readable just now.
pub(crate) fn is_gone(task: Task) -> bool {
    let found = rustix::fs::stat(format!("/proc/{}/task/{}", task.pid, task.tid));
    matches!(found, Err(rustix::io::Errno::NOENT | rustix::io::Errno::SRCH))
}

/// The thread `tid` with its process, if it exists.
pub(crate) fn task(tid: u32) -> Option<Task> {
    Some(Task { pid: status_number(tid, "Tgid:")?, tid })
}

/// Whether the thread is in a PID namespace within this one, and its id in its own.
pub(crate) fn inner_tid(tid: u32) -> Option<(bool, u32)> {
    let status = read_text(format!("/proc/{tid}/status")).ok()?;
    let nested = field(&status, "NSpid:").and_then(|ids| ids.rsplit_once('\t')?.1.parse().ok());
    Some((nested.is_some(), nested.unwrap_or(tid)))
}

/// The id that the process has in its own PID namespace, or `pid` if it has ended.
pub(crate) fn inner_pid(pid: u32) -> u32 {
    inner_tid(pid).map_or(pid, |(_, inner)| inner)
}

/// The executable mappings, read through one thread, since a main thread that has exited shows none.
pub(crate) fn mappings(task: Task) -> io::Result<Vec<MappedFile>> {
    Ok(parse_maps(&read_bytes(format!("/proc/{}/maps", task.tid), u64::MAX)?).collect())
}

pub(crate) fn cgroups(pid: u32) -> Option<String> {
    // An exiting thread moves to the root cgroups of version 1, even if its process lives on.
    let of = |task: Task| {
        let text = read_text(format!("/proc/{}/cgroup", task.tid)).ok();
        text.filter(|_| Stat::of(task).is_some_and(|stat| !stat.is_exiting))
    };
    of(Task::leader(pid)).or_else(|| threads(pid).find_map(of))
}

/// Falls back to another thread, since a main thread that has exited shows no environment.
pub(crate) fn environment(pid: u32) -> Option<String> {
    let of = |tid: u32| read_text(format!("/proc/{pid}/task/{tid}/environ")).ok().filter(|it| !it.is_empty());
    of(pid).or_else(|| of(threads(pid).last()?.tid))
}

/// A process's inner pid, owner and start time, as needed to find and check its perf map.
pub(crate) struct Identity {
    /// In its own PID namespace.
    pub inner_pid: u32,
    /// Its file system uid.
    pub user: u32,
    /// A lower bound on its start, on the wall clock, for comparing with files' modification times.
    pub started: SystemTime,
}

impl Identity {
    pub(crate) fn of(task: Task) -> Option<Self> {
        let status = read_text(format!("/proc/{}/status", task.tid)).ok()?;
        let last = |key| field(&status, key)?.split_whitespace().last()?.parse().ok();
        let tick = Duration::from_secs(1) / rustix::param::clock_ticks_per_second() as u32;
        let since_boot =
            Duration::try_from(rustix::time::clock_gettime(rustix::time::ClockId::Boottime)).ok()?;
        let age =
            since_boot.saturating_sub(tick.mul_f64(Stat::of(Task::leader(task.pid))?.start_time as f64));
        let started = SystemTime::now().checked_sub(age + 2 * tick)?;
        Some(Self { inner_pid: last("NStgid:").unwrap_or(task.pid), user: last("Uid:")?, started })
    }
}

/// The user and the groups by which the kernel decides which files a thread may open.
pub(crate) fn file_credentials(tid: u32) -> Option<(u32, Vec<u32>)> {
    let status = read_text(format!("/proc/{tid}/status")).ok()?;
    let ids =
        |key| field(&status, key).unwrap_or_default().split_whitespace().filter_map(|it| it.parse().ok());
    Some((ids("Uid:").next_back()?, ids("Groups:").chain(ids("Gid:").next_back()).collect()))
}

/// The parts of `/proc/PID/task/TID/stat` that are of use.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Stat {
    pub name: String,
    pub has_exited: bool,
    /// None if it has exited.
    pub state: Option<State>,
    pub is_exiting: bool,
    pub threads: u64,
    /// Tells a task from a later one with the same id.
    pub start_time: u64,
    /// Where the main thread's stack began. Above it lie the arguments and the environment.
    pub start_stack: u64,
}

impl Stat {
    pub(crate) fn of(task: Task) -> Option<Self> {
        Self::parse(&read_text(format!("/proc/{}/task/{}/stat", task.pid, task.tid)).ok()?)
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        const PF_EXITING: u64 = 4;
        let (name, rest) = text.split_once('(')?.1.rsplit_once(')')?;
        let fields: Vec<_> = rest.split_whitespace().collect();
        // proc_pid_stat(5) numbers the fields from 1, and the state is the third.
        let number = |field: usize| fields.get(field - 3)?.parse().ok();
        Some(Self {
            name: name.into(),
            has_exited: matches!(*fields.first()?, "Z" | "X"),
            state: State::from_letter(fields.first()?),
            is_exiting: number(9).is_some_and(|flags: u64| flags & PF_EXITING != 0),
            threads: number(20)?,
            start_time: number(22)?,
            start_stack: number(28)?,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::Stat;

    #[test]
    fn a_name_may_hold_brackets_blanks_and_line_breaks() {
        let text = "7 (a) Z\n(b) S 1 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 3 0 555 0 0 0 0 0 4096 0 0\n";
        let name = "a) Z\n(b".into();
        let expected = Stat {
            name,
            has_exited: false,
            state: Some(super::State::Sleeping),
            is_exiting: false,
            threads: 3,
            start_time: 555,
            start_stack: 4096,
        };
        assert_eq!(Stat::parse(text), Some(expected));
    }
}
