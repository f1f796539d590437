//! Parses `/proc/PID/mountinfo`; see <https://man7.org/linux/man-pages/man5/proc_pid_mountinfo.5.html>.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Mount {
    /// As `MAJOR:MINOR`.
    pub device: String,
    /// The folder of the file system that is mounted.
    pub root: PathBuf,
    /// Where it is mounted, from the process's root.
    pub point: PathBuf,
    /// The file system's type.
    pub kind: String,
    /// The file system's own options. For cgroups of version 1, they name the controllers.
    options: String,
}

impl Mount {
    pub(crate) fn has_option(&self, option: &str) -> bool {
        self.options.split(',').any(|it| it == option)
    }

    /// Whether looking up a name in it can wait for a server or a daemon.
    pub(crate) fn is_remote(&self) -> bool {
        let kinds =
            ["9p", "afs", "autofs", "ceph", "cifs", "fuse", "gpfs", "lustre", "nfs", "smb", "virtiofs"];
        kinds.iter().any(|kind| self.kind.starts_with(kind))
    }
}

pub(crate) fn parse_mounts(text: &str) -> impl Iterator<Item = Mount> {
    text.lines().filter_map(|line| {
        let (mount, file_system) = line.split_once(" - ")?;
        let (mut mount, mut file_system) = (mount.split(' ').skip(2), file_system.split(' '));
        Some(Mount {
            device: mount.next()?.into(),
            root: unescape(mount.next()?),
            point: unescape(mount.next()?),
            kind: file_system.next()?.into(),
            options: file_system.nth(1)?.into(),
        })
    })
}

/// Blanks, line breaks and backslashes are written as a backslash and three octal digits.
fn unescape(field: &str) -> PathBuf {
    let mut parts = field.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for (digits, rest) in parts.filter_map(|part| part.split_at_checked(3)) {
        bytes.extend(u8::from_str_radix(digits, 8).into_iter().chain(rest.bytes()));
    }
    OsString::from_vec(bytes).into()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_mount_may_have_optional_fields_escapes_and_no_source() {
        let text =
            "cut short\n40 36 0:36 /a\\134b /my\\040-\\040files rw shared:9 master:1 - nfs4  rw,hard\n";
        let [mount] = &super::parse_mounts(text).collect::<Vec<_>>()[..] else { panic!() };
        assert_eq!([&mount.root, &mount.point].map(|it| it.to_str().unwrap()), ["/a\\b", "/my - files"]);
        assert!(mount.device == "0:36" && mount.is_remote() && mount.has_option("hard"));
    }
}
