//! The kernel's list of tracepoints; see <https://docs.kernel.org/trace/events.html>.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::{fs, io, ptr};

use rustix::fs::{Mode, OFlags};

use super::checked;

const USUAL_PLACES: [&str; 2] = ["/sys/kernel/tracing", "/sys/kernel/debug/tracing"];

// From <linux/mount.h>.
const CLOEXEC: libc::c_uint = 1;
const FSCONFIG_CMD_CREATE: libc::c_uint = 6;
const MOUNT_ATTR_RDONLY: libc::c_uint = 1;

/// The root folder of tracefs.
pub(crate) struct Tracefs(OwnedFd);

impl Tracefs {
    /// If it is not mounted, as in most containers, this makes a mount that is in no folder. Nobody else can see
    /// that, and it goes with its descriptor.
    pub(crate) fn open() -> io::Result<Self> {
        let mounted = USUAL_PLACES.iter().find(|it| rustix::fs::stat(format!("{it}/events")).is_ok());
        if let Some(folder) = mounted {
            return Ok(Self(rustix::fs::open(*folder, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?));
        }
        // SAFETY: the only address is that of a C string, and both descriptors are new, so they have no owner.
        unsafe {
            let context = libc::syscall(libc::SYS_fsopen, c"tracefs".as_ptr(), CLOEXEC);
            let context = OwnedFd::from_raw_fd(checked(context as i32)?);
            let (fd, none) = (context.as_raw_fd(), ptr::null::<u8>());
            checked(libc::syscall(libc::SYS_fsconfig, fd, FSCONFIG_CMD_CREATE, none, none, 0) as i32)?;
            let mount = libc::syscall(libc::SYS_fsmount, fd, CLOEXEC, MOUNT_ATTR_RDONLY);
            Ok(Self(OwnedFd::from_raw_fd(checked(mount as i32)?)))
        }
    }

    fn read(&self, path: &str) -> io::Result<String> {
        fs::read_to_string(format!("/proc/self/fd/{}/{path}", self.0.as_raw_fd()))
    }

    /// The number by which perf knows a tracepoint.
    pub(crate) fn id_of(&self, group: &str, name: &str) -> Option<u64> {
        self.read(&format!("events/{group}/{name}/id")).ok()?.trim().parse().ok()
    }

    /// Each as `GROUP:NAME`.
    pub(crate) fn tracepoints(&self) -> Vec<String> {
        self.read("available_events").unwrap_or_default().lines().map(Into::into).collect()
    }
}
