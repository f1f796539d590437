//! The memory controller of either version of cgroups, through a closure that reads files. See
//! <https://docs.kernel.org/admin-guide/cgroup-v2.html#memory> and `cgroup-v1/memory.html` beside it.

use std::path::{Component, Path, PathBuf};

use super::Usage;
use crate::linux::procfs::{Mount, parse_memberships};

/// The text of a file, if it can be read.
pub(crate) type ReadFile<'a> = &'a dyn Fn(&Path) -> Option<String>;

/// The lines of `text` that are a name and a number, as in `memory.stat` and `/proc/meminfo`.
/// Kibibytes become bytes.
pub(super) fn figures(text: &str) -> impl Iterator<Item = (&str, u64)> {
    text.lines().filter_map(|line| {
        let mut words = line.split_whitespace();
        let (name, number) = (words.next()?, words.next()?.parse::<u64>().ok()?);
        let unit = if words.next() == Some("kB") { 1024 } else { 1 };
        Some((name.trim_end_matches(':'), number.saturating_mul(unit)))
    })
}

/// The sum of the figures of these names, if there is any.
pub(super) fn figure(text: &str, names: &[&str]) -> Option<u64> {
    figures(text)
        .filter(|(name, _)| names.contains(name))
        .map(|(_, number)| number)
        .reduce(u64::saturating_add)
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Group {
    pub folder: PathBuf,
    is_version_1: bool,
}

impl Group {
    /// The group at `folder`, if the memory controller accounts for it.
    pub(super) fn at(folder: &Path, files: ReadFile<'_>) -> Option<Self> {
        let has = |group: &Self| group.read(["memory.usage_in_bytes", "memory.current"], files).is_some();
        [true, false].map(|is_version_1| Self { folder: folder.into(), is_version_1 }).into_iter().find(has)
    }

    /// A process's group and all its ancestors that `mounts` show, from its `/proc/PID/cgroup`.
    pub(crate) fn chain(memberships: &str, mounts: &[Mount]) -> Vec<Self> {
        let has_memory = |list: &str| list.split(',').any(|it| it == "memory");
        let lines = parse_memberships(memberships);
        // The controller is in version 2 unless version 1 has it.
        let own = lines.clone().find(|(controllers, _)| has_memory(controllers));
        let Some((controllers, path)) = own.or(lines.clone().find(|(it, _)| it.is_empty())) else {
            return Vec::new();
        };
        let is_version_1 = !controllers.is_empty();
        let is_of_hierarchy = |mount: &&Mount| match is_version_1 {
            true => mount.kind == "cgroup" && mount.has_option("memory"),
            false => mount.kind == "cgroup2",
        };
        let chains = mounts.iter().filter(is_of_hierarchy).filter_map(|Mount { root, point, .. }| {
            let within = Path::new(path).strip_prefix(root).ok()?;
            let group = |part: &Path| Self { folder: point.iter().chain(part).collect(), is_version_1 };
            // A group outside this process's cgroup namespace has `..` in its path.
            let is_inside = within.components().all(|part| matches!(part, Component::Normal(_)));
            is_inside.then(|| within.ancestors().map(group).collect::<Vec<_>>())
        });
        chains.max_by_key(Vec::len).unwrap_or_default()
    }

    fn read(&self, [first, second]: [&str; 2], files: ReadFile<'_>) -> Option<String> {
        files(&self.folder.join(if self.is_version_1 { first } else { second }))
    }

    fn number(&self, names: [&str; 2], files: ReadFile<'_>) -> Option<u64> {
        self.read(names, files)?.trim().parse().ok()
    }

    pub(super) fn statistics(&self, files: ReadFile<'_>) -> Option<String> {
        self.read(["memory.stat"; 2], files)
    }

    /// Its use without the page cache and other reclaimable memory. Shared memory and tmpfs count as used.
    pub(super) fn used(&self, files: ReadFile<'_>) -> Option<u64> {
        let cache: &[_] = match self.is_version_1 {
            true => &["total_active_file", "total_inactive_file"],
            false => &["active_file", "inactive_file", "slab_reclaimable"],
        };
        let cache = figure(&self.statistics(files)?, cache).unwrap_or(0);
        Some(self.number(["memory.usage_in_bytes", "memory.current"], files)?.saturating_sub(cache))
    }

    /// Its use and its limit, if it has one below `ceiling`. Version 1 also tells the limit of
    /// ancestors that are out of sight, as they are from within a container.
    pub(crate) fn usage(&self, ceiling: u64, files: ReadFile<'_>) -> Option<Usage> {
        let is_outermost =
            || self.folder.parent().and_then(|it| files(&it.join("memory.limit_in_bytes"))).is_none();
        let limit = match self.is_version_1 && is_outermost() {
            true => figure(&self.statistics(files)?, &["hierarchical_memory_limit"]),
            false => self.number(["memory.limit_in_bytes", "memory.max"], files),
        };
        Some(Usage { limit: limit.filter(|limit| *limit < ceiling)?, used: self.used(files)? })
    }

    /// How many of its processes the OOM killer has killed.
    pub(super) fn oom_kills(&self, files: ReadFile<'_>) -> Option<u64> {
        figure(&self.read(["memory.oom_control", "memory.events"], files)?, &["oom_kill"])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HYBRID: &str = "40 36 0:36 / /cg/memory rw - cgroup cgroup rw,memory\n\
                          41 36 0:37 / /cg/cpu rw - cgroup cgroup rw,cpu\n\
                          46 36 0:42 / /cg/unified rw shared:9 - cgroup2 cgroup2 rw\n";

    fn folders(memberships: &str, mounts: &str) -> Vec<String> {
        let mounts: Vec<_> = crate::linux::procfs::parse_mounts(mounts).collect();
        Group::chain(memberships, &mounts).iter().map(|it| it.folder.display().to_string()).collect()
    }

    #[test]
    fn the_chain_is_that_of_the_version_with_the_memory_controller() {
        assert_eq!(
            folders("4:memory:/a/b:c\n0::/x\n", HYBRID),
            ["/cg/memory/a/b:c", "/cg/memory/a", "/cg/memory"]
        );
        assert_eq!(folders("1:cpu:/a\n0::/x\n", HYBRID), ["/cg/unified/x", "/cg/unified"]);
    }

    #[test]
    fn a_container_sees_only_its_own_part() {
        let mounts = "40 36 0:36 /docker/a\\134x2db /my\\040cg rw - cgroup cgroup rw,cpu,memory\n";
        assert_eq!(folders("4:cpu,memory:/docker/a\\x2db/job\n", mounts), ["/my cg/job", "/my cg"]);
        assert_eq!(folders("4:cpu,memory:/docker/other\n", mounts), [""; 0]);
        assert_eq!(folders("0::/../other\n", HYBRID), [""; 0]);
    }
}
