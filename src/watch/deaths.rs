//! Tells which ends of targets deserve a report, and whether the OOM killer was the cause.
//!
//! With eBPF the kernel says so. Without, it is inferred from a process's exit status, which lasts
//! only until its parent has waited for it, and from the kernel's count of OOM kills.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::cgroups::{Group, ReadFile, figure};
use super::meter::Process;

/// The kernel counts a kill before it sends the signal, and the victim may take a while to get to it.
const MAX_KILL_DELAY: Duration = Duration::from_secs(2);

/// A target that a signal has ended, as the BPF program saw it.
pub(super) struct Death {
    pub pid: u32,
    pub signal: i32,
    pub is_oom_victim: bool,
}

/// A target that was killed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kill {
    /// The process.
    pub pid: u32,
    /// The signal that ended it, if that is known.
    pub signal: Option<i32>,
    /// Whether the OOM killer sent it.
    pub by_oom_killer: bool,
    /// How that is known, in words.
    pub evidence: String,
}

impl Kill {
    pub(super) fn seen(Death { pid, signal, is_oom_victim }: Death) -> Self {
        let evidence = match is_oom_victim {
            true => "the kernel had marked it as the OOM killer's victim",
            false => "the kernel had not marked it as the OOM killer's victim",
        };
        Self { pid, signal: Some(signal), by_oom_killer: is_oom_victim, evidence: evidence.into() }
    }

    /// Whether it deserves a report: any OOM kill, or a `named` target ended by a signal other than a
    /// request to stop. Targets often kill their own children on purpose.
    pub(super) fn matters(&self, named: &[u32]) -> bool {
        let requests = [libc::SIGHUP, libc::SIGINT, libc::SIGPIPE, libc::SIGTERM];
        self.by_oom_killer
            || (named.contains(&self.pid) && self.signal.is_some_and(|it| !requests.contains(&it)))
    }
}

/// Infers kills without eBPF, from exit statuses and the kernel's counts of OOM kills.
#[derive(Default)]
pub(super) struct KillDetector {
    /// Those that were alive at the last look.
    living: Vec<u32>,
    /// For each cgroup and for the machine: the OOM kills that are accounted for, and since when there
    /// have been more.
    counts: BTreeMap<Option<Group>, (u64, Option<Duration>)>,
}

fn count(group: Option<&Group>, files: ReadFile<'_>) -> Option<u64> {
    match group {
        Some(group) => group.oom_kills(files),
        None => figure(&files(Path::new("/proc/vmstat"))?, &["oom_kill"]),
    }
}

/// The signal that ended a process that has not been waited for, or 0.
fn signal(pid: u32, files: ReadFile<'_>) -> Option<i32> {
    // proc_pid_stat(5) numbers the fields from 1, and the first after the name is the third.
    let stat = files(&PathBuf::from(format!("/proc/{pid}/stat")))?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().nth(52 - 3)?.parse::<i32>().ok()? & 0x7f)
}

impl KillDetector {
    /// Takes the process to have been alive before the first look.
    pub(super) fn expect(&mut self, pid: u32) {
        self.living.push(pid);
    }

    /// The kills since the last look. `processes` that were not seen `now` have ended.
    pub(super) fn look(
        &mut self,
        now: Duration,
        processes: &BTreeMap<u32, Process>,
        files: ReadFile<'_>,
    ) -> Vec<Kill> {
        let earlier = self.living.iter().filter_map(|pid| processes.get_key_value(pid));
        let ended = earlier.filter(|(_, process)| process.seen != now);
        let mut ended: Vec<_> = ended.map(|(pid, process)| (*pid, process, signal(*pid, files))).collect();
        // The OOM killer takes the largest.
        ended.sort_by_key(|(_, process, signal)| (signal.is_none(), std::cmp::Reverse(process.used())));
        self.living = processes.iter().filter(|(_, it)| it.seen == now).map(|(pid, _)| *pid).collect();

        let mut groups: Vec<_> =
            processes.values().map(|process| process.groups.first()).chain([None]).collect();
        groups.sort_unstable();
        groups.dedup();
        self.counts.retain(|group, _| groups.contains(&group.as_ref()));
        let mut unexplained = BTreeMap::new();
        for (group, count) in groups.into_iter().filter_map(|group| Some((group, count(group, files)?))) {
            let (accounted, since) = self.counts.entry(group.cloned()).or_insert((count, None));
            if count <= *accounted || now > *since.get_or_insert(now) + MAX_KILL_DELAY {
                (*accounted, *since) = (count, None);
            }
            unexplained.insert(group, count - *accounted);
        }

        let judge = |(pid, process, signal): (u32, &Process, Option<i32>)| {
            // A container's cgroup may be gone with it.
            let group = process.groups.first().filter(|group| unexplained.contains_key(&Some(*group)));
            let (_, kills) = unexplained.iter_mut().find(|(it, _)| **it == group)?;
            let by_oom_killer = *kills > 0 && signal.is_none_or(|signal| signal == libc::SIGKILL);
            *kills -= u64::from(by_oom_killer);
            self.counts.get_mut(&group.cloned())?.0 += u64::from(by_oom_killer);
            let place = group.map_or("this machine".into(), |group| group.folder.display().to_string());
            let change = if by_oom_killer || *kills > 0 { "rose" } else { "did not rise" };
            let evidence = format!("the count of OOM kills in {place} {change} as it ended");
            (by_oom_killer || signal? != 0).then_some(Kill { pid, signal, by_oom_killer, evidence })
        };
        ended.into_iter().filter_map(judge).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is made of the end of process 7 in the `second` after the count went from 4 to `kills`.
    fn verdict(status: Option<i32>, kills: u64, second: u64) -> Option<(Option<i32>, bool)> {
        let mut kill_detector = KillDetector::default();
        let mut look = |now: u64, seen: u64, kills: u64| {
            let files = |path: &Path| match path.to_str()? {
                "/proc/vmstat" => Some(format!("pgfault 99\noom_kill {kills}\n")),
                _ => Some(format!("7 (a) b) Z {}{}\n", "1 ".repeat(48), status?)),
            };
            let process = Process { seen: Duration::from_secs(seen), ..Process::default() };
            kill_detector.look(Duration::from_secs(now), &[(7, process)].into(), &files).pop()
        };
        assert_eq!((look(0, 0, 4), look(1, 1, kills)), (None, None));
        let verdict = look(1 + second, 1, kills);
        assert_eq!(look(2 + second, 1, kills), None);
        verdict.map(|kill| (kill.signal, kill.by_oom_killer))
    }

    #[test]
    fn a_kill_is_the_oom_killers_only_if_its_count_has_just_risen() {
        assert_eq!(verdict(Some(9), 5, 1), Some((Some(9), true)));
        assert_eq!(verdict(None, 5, 1), Some((None, true)));
        assert_eq!(verdict(Some(9), 4, 1), Some((Some(9), false)));
        assert_eq!(verdict(Some(9), 5, 9), Some((Some(9), false)));
        assert_eq!(verdict(Some(0x80 | 11), 5, 1), Some((Some(11), false)));
    }

    #[test]
    fn an_exit_is_no_kill() {
        assert_eq!([verdict(Some(9 << 8), 5, 1), verdict(None, 4, 1)], [None, None]);
    }
}
