//! Control groups that a test makes for its own processes.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU32, Ordering};

use super::requires;

/// A new cgroup, and the path of the innermost of the groups that were made below it.
pub struct Cgroup(pub PathBuf, PathBuf);

impl Cgroup {
    /// One in a hierarchy of each version that this machine has.
    pub fn of_each_version(below: &str) -> Vec<Self> {
        let all =
            [("cgroup2", ""), ("cgroup", "cpuacct")].map(|(kind, option)| Self::new(kind, option, below));
        requires("a cgroup file system to write to", all.iter().any(Option::is_some));
        all.into_iter().flatten().collect()
    }

    /// One whose processes may use `bytes`. In version 1 it lies in this process's own, whose limits so still hold.
    pub fn with_memory_limit(bytes: i64) -> Option<Self> {
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = own.lines().find_map(|line| Some(line.split_once(":memory:/")?.1));
        let (group, file) = match own {
            Some(own) => (Self::within("cgroup", "memory", own, "")?, "memory.limit_in_bytes"),
            None => (Self::new("cgroup2", "", "")?, "memory.max"),
        };
        fs::write(group.0.join(file), bytes.to_string()).ok().map(|()| group)
    }

    /// Whether this process, or the parent of a group with a memory limit, is under another such limit.
    pub fn has_outer_memory_limit(&self) -> bool {
        let parent = self.0.parent().unwrap();
        let statistics = fs::read_to_string(parent.join("memory.stat")).unwrap_or_default();
        // Version 1 writes a number near 2^63 for no limit.
        if let Some(limit) = statistics.lines().find_map(|it| it.strip_prefix("hierarchical_memory_limit ")) {
            return limit.parse::<u64>().unwrap() < 1 << 60;
        }
        let own = fs::read_to_string("/proc/self/cgroup").unwrap();
        let own = parent.join(own.lines().find_map(|line| line.strip_prefix("0::/")).unwrap_or_default());
        own.ancestors().flat_map(|it| fs::read_to_string(it.join("memory.max"))).any(|it| it.trim() != "max")
    }

    fn new(kind: &str, option: &str, below: &str) -> Option<Self> {
        Self::within(kind, option, "", below)
    }

    fn within(kind: &str, option: &str, parent: &str, below: &str) -> Option<Self> {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let mounts = fs::read_to_string("/proc/self/mounts").unwrap();
        let mut mounts = mounts.lines().map(|line| line.split(' ').collect::<Vec<_>>());
        let mount = mounts.find(|fields| fields[2] == kind && fields[3].contains(option))?;
        let name = format!("stackreel-test-{}-{}", std::process::id(), MADE.fetch_add(1, Ordering::Relaxed));
        let path = PathBuf::from(mount[1]).join(parent).join(name);
        fs::create_dir_all(path.join(below)).ok().map(|()| Self(path.clone(), path.join(below)))
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = self.1.ancestors().take_while(|it| it.starts_with(&self.0)).try_for_each(fs::remove_dir);
    }
}
