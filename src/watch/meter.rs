//! Finds the limit that the targets are under, and how near they are to it. It reads files through
//! a closure, and no clock.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::Usage;
use super::cgroups::{Group, ReadFile, figure};
use crate::linux::procfs::{Mount, parse_mounts};
use crate::pipeline::Task;

/// A process can be moved to another cgroup, and change its command line, and the kernel reports neither.
const REREAD_EVERY: Duration = Duration::from_millis(100);
/// Finding out what processes share walks their page tables, so it is done after this long for each
/// gibibyte, and when processes come or go.
const SHARING_EVERY: Duration = Duration::from_secs(1);
/// How long a process is remembered after its end, for the report of that.
const KEEP_ENDED: Duration = Duration::from_secs(10);

/// Where a limit comes from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Bound {
    Given,
    Cgroup(Group),
    Machine,
}

#[derive(Clone, Debug)]
pub(super) struct Reading {
    pub usage: Usage,
    pub bound: Bound,
}

/// A target as it was last seen alive.
#[derive(Default)]
pub(super) struct Process {
    /// What may be shown of its command line.
    pub command_line: Vec<String>,
    /// The whole of `/proc/PID/cmdline`.
    pub arguments: String,
    /// One of its threads, if `arguments` has changed since `command_line` was made.
    pub changed_in: Option<u32>,
    pub status: String,
    /// Its cgroup, and then that one's ancestors.
    pub groups: Vec<Group>,
    pub seen: Duration,
    pub reading: Option<Reading>,
}

impl Process {
    /// Its memory use: RssAnon + RssShmem + VmSwap.
    pub(super) fn used(&self) -> u64 {
        figure(&self.status, &["RssAnon", "RssShmem", "VmSwap"]).unwrap_or(0)
    }
}

#[derive(Default)]
pub(super) struct Meter {
    limit: Option<u64>,
    /// The target, if it is a cgroup.
    folder: Option<PathBuf>,
    pub processes: BTreeMap<u32, Process>,
    looked: Duration,
    reread: Duration,
    mounts: Vec<Mount>,
    sharing: Sharing,
}

/// The latest measurement of the memory that processes share.
#[derive(Default)]
struct Sharing {
    measured: Duration,
    pids: Vec<u32>,
    /// The bytes that the sum of their use counts more than once.
    excess: u64,
}

fn of_task(tid: u32, name: &str) -> PathBuf {
    format!("/proc/{tid}/{name}").into()
}

impl Meter {
    pub(super) fn new(limit: Option<u64>, folder: Option<PathBuf>, files: ReadFile<'_>) -> Self {
        let mounts = files(Path::new("/proc/self/mountinfo")).unwrap_or_default();
        let mounts = parse_mounts(&mounts).filter(|mount| mount.kind.starts_with("cgroup")).collect();
        Self { limit, folder, mounts, ..Self::default() }
    }

    /// `tasks` has a running thread of each target. Processes for which `shares_address_space` holds are a
    /// parent and a child that is between `vfork` and `exec`.
    pub(super) fn read(
        &mut self,
        now: Duration,
        tasks: &[Task],
        files: ReadFile<'_>,
        shares_address_space: &dyn Fn(u32, u32) -> bool,
    ) -> Option<Reading> {
        let living = self.update_processes(now, tasks, files);
        let machine = files(Path::new("/proc/meminfo"))?;
        let ceiling = figure(&machine, &["MemTotal"])?;
        let around = self.folder.iter().flat_map(|folder| folder.ancestors());
        let around: Vec<_> = around.filter_map(|folder| Group::at(folder, files)).collect();

        let own = living.iter().flat_map(|task| &self.processes[&task.pid].groups);
        let groups: BTreeSet<_> = own.chain(&around).filter(|_| self.limit.is_none()).collect();
        let limited = groups.into_iter().filter_map(|group| Some((group.usage(ceiling, files)?, group)));
        let tightest = limited.max_by(|(a, _), (b, _)| a.share().total_cmp(&b.share()));
        let reading = match tightest {
            Some((usage, group)) => Reading { usage, bound: Bound::Cgroup(group.clone()) },
            None => {
                let target = around.first().filter(|group| Some(&group.folder) == self.folder.as_ref());
                let used = target.and_then(|group| group.used(files));
                let used = used.unwrap_or_else(|| self.used(now, &living, files, shares_address_space));
                let (limit, bound) = match self.limit {
                    Some(limit) => (limit, Bound::Given),
                    None => (used.saturating_add(figure(&machine, &["MemAvailable"])?), Bound::Machine),
                };
                Reading { usage: Usage { used, limit }, bound }
            }
        };
        for process in self.processes.values_mut().filter(|process| process.seen == now) {
            process.reading = Some(reading.clone());
        }
        Some(reading)
    }

    /// Returns those of `tasks` that still have their memory.
    fn update_processes(&mut self, now: Duration, tasks: &[Task], files: ReadFile<'_>) -> Vec<Task> {
        let is_due = now >= self.reread + REREAD_EVERY;
        self.reread = if is_due { now } else { self.reread };
        let mut is_alive = |&Task { pid, tid }: &Task| {
            let status = files(&of_task(tid, "status")).filter(|it| figure(it, &["RssAnon"]).is_some())?;
            let process = self.processes.entry(pid).or_default();
            // Once it is dying it has no command line, and may have left its groups.
            if (is_due || process.groups.is_empty())
                && let Some(memberships) = files(&of_task(tid, "cgroup"))
                && let Some(words) = files(&of_task(tid, "cmdline")).filter(|words| !words.is_empty())
            {
                process.groups = Group::chain(&memberships, &self.mounts);
                if process.arguments != words {
                    (process.arguments, process.changed_in) = (words, Some(tid));
                }
            }
            (process.status, process.seen) = (status, now);
            Some(())
        };
        let living: Vec<_> = tasks.iter().copied().filter(|task| is_alive(task).is_some()).collect();
        // A report may have taken any time since the last look, and so may the end of the run.
        let looked = std::mem::replace(&mut self.looked, now);
        self.processes.retain(|_, process| living.is_empty() || looked < process.seen + KEEP_ENDED);
        living
    }

    /// The sum of what processes hold, in which a page that several of them have counts once.
    fn used(
        &mut self,
        now: Duration,
        living: &[Task],
        files: ReadFile<'_>,
        shares_address_space: &dyn Fn(u32, u32) -> bool,
    ) -> u64 {
        let each = living.iter().map(|task| (task, &self.processes[&task.pid]));
        let is_vfork_child = |(task, process): &(&Task, &Process)| {
            let parent = figure(&process.status, &["PPid"]).and_then(|pid| u32::try_from(pid).ok());
            parent.is_some_and(|it| self.processes.contains_key(&it) && shares_address_space(it, task.pid))
        };
        let owners: Vec<_> = each.filter(|it| !is_vfork_child(it)).collect();
        let sum = owners.iter().map(|(_, process)| process.used()).fold(0, u64::saturating_add);
        if owners.len() < 2 {
            return sum;
        }
        // A child that gives up its copy of its parent, as at an `exec`, changes what is shared too.
        let pids: Vec<_> = owners.iter().map(|(task, _)| task.pid).collect();
        let largest = owners.iter().map(|(_, process)| process.used()).max().unwrap_or(0);
        let Sharing { measured, pids: among, excess } = &self.sharing;
        let lasts = SHARING_EVERY.saturating_mul((sum >> 30).clamp(1, 60) as u32);
        if *among != pids || now >= *measured + lasts || sum.saturating_sub(*excess) < largest / 2 {
            let excess = owners.iter().filter_map(|(task, _)| {
                let rollup = files(&of_task(task.tid, "smaps_rollup"))?;
                let resident = figure(&files(&of_task(task.tid, "status"))?, &["RssAnon", "RssShmem"])?;
                Some(resident.saturating_sub(figure(&rollup, &["Pss_Anon", "Pss_Shmem"])?))
            });
            self.sharing = Sharing { measured: now, pids, excess: excess.fold(0, u64::saturating_add) };
        }
        sum.saturating_sub(self.sharing.excess)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;
    const MACHINE: [(&str, &str); 3] = [
        ("/proc/meminfo", "MemTotal: 1048576 kB\nMemAvailable: 409600 kB\n"),
        ("/proc/7/status", "PPid:\t1\nRssAnon:\t 92160 kB\nRssFile:\t 50000 kB\nRssShmem:\t 10240 kB\n"),
        ("/proc/7/cmdline", "server\0--port\0"),
    ];
    const VERSION_2: [(&str, &str); 8] = [
        ("/proc/self/mountinfo", "46 36 0:42 / /cg rw - cgroup2 cgroup2 rw\n"),
        ("/proc/7/cgroup", "0::/pod/app\n"),
        ("/cg/pod/app/memory.max", "max\n"),
        ("/cg/pod/app/memory.current", "209715200\n"),
        ("/cg/pod/app/memory.stat", "anon 1\nfile 99\nactive_file 52428800\ninactive_file 52428800\n"),
        ("/cg/pod/memory.max", "524288000\n"),
        ("/cg/pod/memory.current", "419430400\n"),
        ("/cg/pod/memory.stat", "active_file 52428800\ninactive_file 41943040\nslab_reclaimable 10485760\n"),
    ];

    /// Use and limit in MiB, and the limit's folder. Of several `files` with one path, the first counts.
    fn read(
        limit: Option<u64>,
        folder: Option<&str>,
        pids: &[u32],
        files: &[&[(&str, &str)]],
    ) -> (u64, u64, String) {
        let files = |path: &Path| {
            let mut all = files.iter().copied().flatten().chain(&MACHINE);
            all.find(|(name, _)| Path::new(name) == path).map(|(_, text)| text.to_string())
        };
        let tasks: Vec<_> = pids.iter().copied().map(Task::leader).collect();
        let mut meter = Meter::new(limit, folder.map(PathBuf::from), &files);
        let Reading { usage, bound } =
            meter.read(Duration::ZERO, &tasks, &files, &|_, child| child == 9).unwrap();
        let bound = match bound {
            Bound::Cgroup(group) => group.folder.display().to_string(),
            other => format!("{other:?}"),
        };
        (usage.used / MIB, usage.limit / MIB, bound)
    }

    #[test]
    fn a_given_limit_is_held_against_what_no_file_backs() {
        assert_eq!(read(Some(200 * MIB), None, &[7], &[&VERSION_2]), (100, 200, "Given".into()));
        assert_eq!(read(Some(900 * MIB), Some("/cg/pod"), &[7], &[&VERSION_2]), (300, 900, "Given".into()));
    }

    #[test]
    fn the_ancestor_that_is_nearest_its_limit_counts_without_its_cache() {
        assert_eq!(read(None, None, &[7], &[&VERSION_2]), (300, 500, "/cg/pod".into()));
        let [looser, tighter] = ["419430400", "125829120"].map(|it| [("/cg/pod/app/memory.max", it)]);
        assert_eq!(read(None, None, &[7], &[&looser, &VERSION_2]), (300, 500, "/cg/pod".into()));
        assert_eq!(read(None, None, &[7], &[&tighter, &VERSION_2]), (100, 120, "/cg/pod/app".into()));
        assert_eq!(read(None, Some("/cg/pod/app"), &[], &[&VERSION_2]), (300, 500, "/cg/pod".into()));
    }

    #[test]
    fn version_1_tells_the_limit_of_an_ancestor_that_is_out_of_sight() {
        let statistics =
            "inactive_file 1\nhierarchical_memory_limit 314572800\ntotal_inactive_file 104857600\n";
        let files = [
            ("/proc/self/mountinfo", "40 36 0:36 /docker/a /cg rw - cgroup cgroup rw,memory\n"),
            ("/proc/7/cgroup", "4:memory:/docker/a\n"),
            ("/cg/memory.usage_in_bytes", "262144000\n"),
            ("/cg/memory.stat", statistics),
        ];
        assert_eq!(read(None, None, &[7], &[&files]), (150, 300, "/cg".into()));
    }

    #[test]
    fn with_no_limit_below_the_machines_memory_what_is_available_counts() {
        let unlimited = [("/cg/pod/memory.max", "9223372036854771712")];
        assert_eq!(read(None, None, &[7], &[&unlimited, &VERSION_2]), (100, 500, "Machine".into()));
    }

    #[test]
    fn what_a_child_shares_with_its_parent_counts_once() {
        let (status, rollup) = ("PPid: 7\nRssAnon: 102400 kB\n", "Pss_Anon: 56320 kB\nPss_File: 999 kB\n");
        let files = [
            ("/proc/7/smaps_rollup", rollup),
            ("/proc/8/smaps_rollup", rollup),
            ("/proc/8/status", status),
            ("/proc/9/status", status),
        ];
        assert_eq!(read(Some(MIB), None, &[7, 8], &[&files]).0, 110);
        assert_eq!(read(Some(MIB), None, &[7, 9], &[&files]).0, 100);
    }
}
