//! Tells whether the file at a recorded path is the one that ran, when the recording has no build id.
//!
//! perf's MMAP2 record has the file's inode and the inode's generation, which changes when a file system
//! reuses the number. A file that was written in place keeps both, and is told by its times.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::time::SystemTime;

use super::HeldFile;
use crate::pipeline::Module;

/// overlayfs may put a layer's number in the top bits of what `stat` gives.
const INODE_BITS: u64 = (1 << 48) - 1;

/// `None` on a file system that does not tell, such as overlayfs or tmpfs.
fn generation(file: &File) -> Option<u32> {
    // The request is declared with a `long`, but file systems write an `int`.
    let mut value = [0u32; 2];
    // SAFETY: the kernel writes at most 8 bytes.
    let result = unsafe { libc::ioctl(file.as_raw_fd(), libc::FS_IOC_GETVERSION, value.as_mut_ptr()) };
    (result == 0).then_some(value[0])
}

/// The reason to believe that the file at the module's path is not the one that ran, if there is one.
pub(super) fn mismatch(module: &Module) -> io::Result<Option<&'static str>> {
    let (recorded, file) =
        (module.recorded_file, HeldFile::locate((*module.path).as_ref())?.open_for_reading()?);
    let (found, now) = (file.metadata()?, SystemTime::now());
    // A time in the future says nothing of when the file was written.
    let is_later =
        |time: &SystemTime| recorded.mapped_by.is_some_and(|mapped| mapped < *time) && *time <= now;
    let has_other_inode = recorded.inode.is_some_and(|inode| (inode ^ found.ino()) & INODE_BITS != 0)
        || recorded.generation.is_some_and(|recorded| generation(&file).is_some_and(|it| it != recorded));
    Ok(if [found.modified(), found.created()].iter().flatten().any(is_later) {
        Some("it was written after it ran")
    } else {
        has_other_inode.then_some("it has another inode than the file that ran")
    })
}
