//! A control group, of either version, and the processes in it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use super::mounts::parse_mounts;
use super::read_text;

const CGROUP_V1_MAGIC: u64 = 0x0027_e0eb;
const CGROUP_V2_MAGIC: u64 = 0x6367_7270;

#[derive(Clone, Debug)]
pub(crate) struct Cgroup {
    pub path: PathBuf,
    /// Its folder's inode number, which is the kernel's cgroup id.
    pub id: u64,
    /// As in `/proc/PID/cgroup`; 0 for version 2.
    pub hierarchy: u32,
}

impl Cgroup {
    pub(crate) fn at(path: &Path) -> io::Result<Self> {
        let (folder, magic) = (rustix::fs::stat(path)?, rustix::fs::statfs(path)?.f_type as u64);
        let hierarchy = match magic {
            _ if !path.is_dir() => None,
            CGROUP_V2_MAGIC => Some(0),
            CGROUP_V1_MAGIC => {
                let device =
                    format!("{}:{}", rustix::fs::major(folder.st_dev), rustix::fs::minor(folder.st_dev));
                hierarchy(&device, &read_text("/proc/self/mountinfo")?, &read_text("/proc/self/cgroup")?)
            }
            _ => None,
        };
        let hierarchy = hierarchy.ok_or_else(|| {
            io::Error::other("it is not a folder of a cgroup file system, such as /sys/fs/cgroup")
        })?;
        Ok(Self { path: path.into(), id: folder.st_ino, hierarchy })
    }

    /// The processes in it and in the groups below it.
    pub(crate) fn processes(&self) -> Vec<u32> {
        let (mut pids, mut folders) = (Vec::new(), vec![self.path.clone()]);
        while let Some(folder) = folders.pop() {
            let listed = read_text(folder.join("cgroup.procs")).unwrap_or_default();
            // Processes of other PID namespaces are listed as 0.
            pids.extend(listed.lines().filter_map(|line| line.parse::<u32>().ok()).filter(|pid| *pid != 0));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            let groups = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            folders.extend(groups.map(|entry| entry.path()));
        }
        pids
    }
}

/// The controllers and the path in each line of `/proc/PID/cgroup`. Version 2 lists no controllers.
pub(crate) fn parse_memberships(text: &str) -> impl Iterator<Item = (&str, &str)> + Clone {
    text.lines().filter_map(|line| line.split_once(':')?.1.split_once(':'))
}

/// The number of the version 1 hierarchy whose controllers the mount of `device` names.
fn hierarchy(device: &str, mounts: &str, memberships: &str) -> Option<u32> {
    let mount = parse_mounts(mounts).find(|mount| mount.device == device)?;
    memberships.lines().find_map(|line| {
        let (number, rest) = line.split_once(':')?;
        rest.split_once(':')?.0.split(',').all(|it| mount.has_option(it)).then(|| number.parse().ok())?
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_hierarchy_is_found_by_its_controllers_or_its_name() {
        let mounts = "37 36 0:33 / /c/cpu rw - cgroup cgroup rw,cpu,cpuacct\n\
                      45 36 0:41 / /c/systemd rw - cgroup cgroup rw,xattr,name=systemd\n";
        let memberships = "9:name=systemd:/\n3:cpuset:/\n2:cpu,cpuacct:/a:b\n0::/\n";
        assert_eq!(super::hierarchy("0:33", mounts, memberships), Some(2));
        assert_eq!(super::hierarchy("0:41", mounts, memberships), Some(9));
        assert_eq!(super::hierarchy("0:99", mounts, memberships), None);
    }
}
