//! Finds a cgroup's path on the host from within a
//! [cgroup namespace](https://docs.kernel.org/admin-guide/cgroup-v2.html#namespace).
//!
//! There, paths are relative to the namespace's root, as in `/../../pod…`, and the kernel does not say where that
//! is. But a container that shares the host's processes can look through init's mount of the cgroups for its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use crate::linux::procfs;

static ROOT: LazyLock<Option<PathBuf>> = LazyLock::new(|| {
    let pid = std::process::id();
    let own = procfs::cgroups(pid)?;
    root(Path::new("/proc/1/root/sys/fs/cgroup"), pid, own.lines().find_map(|it| it.strip_prefix("0::"))?)
});

/// The host's path of a cgroup that lies outside this process's namespace; `None` for any other.
pub(super) fn host_path(path: &str) -> Option<String> {
    Path::new(path).starts_with("/..").then(|| join(ROOT.as_ref()?, path))?
}

/// The namespace's root in the hierarchy at `mount`, if the process `pid` sees its own cgroup as `own`.
fn root(mount: &Path, pid: u32, own: &str) -> Option<PathBuf> {
    let (mut folders, pid) = (vec![mount.to_owned()], pid.to_string());
    while let Some(folder) = folders.pop() {
        if fs::read_to_string(folder.join("cgroup.procs")).is_ok_and(|all| all.lines().any(|it| it == pid)) {
            let found = Path::new("/").join(folder.strip_prefix(mount).ok()?);
            return found.ancestors().nth(Path::new(own).iter().count() - 1).map(Into::into);
        }
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(entries.filter(|it| it.file_type().is_ok_and(|it| it.is_dir())).map(|it| it.path()));
    }
    None
}

fn join(root: &Path, path: &str) -> Option<String> {
    let mut joined = root.to_owned();
    for name in path.split('/').filter(|name| !name.is_empty()) {
        match name {
            ".." => joined.pop().then_some(())?,
            name => joined.push(name),
        }
    }
    joined.into_os_string().into_string().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_relative_path_is_placed_by_the_cgroup_that_has_this_process() {
        let mount = tempfile::tempdir().unwrap();
        for (cgroup, pids) in [("init.scope", "1\n77\n"), ("kubepods/pod1/a/inner", "6\n7\n")] {
            fs::create_dir_all(mount.path().join(cgroup)).unwrap();
            fs::write(mount.path().join(cgroup).join("cgroup.procs"), pids).unwrap();
        }
        let found = root(mount.path(), 7, "/inner").unwrap();
        let paths = ["/../../pod2/b", "/../../..", "/../../../.."].map(|path| join(&found, path));
        assert_eq!(paths, [Some("/kubepods/pod2/b".into()), Some("/".into()), None]);
        assert_eq!(root(mount.path(), 8, "/"), None);
    }
}
