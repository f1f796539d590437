//! The CPUs that are online.

use std::io;

pub(in crate::sources) fn online_cpus() -> io::Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| io::Error::new(error.kind(), format!("{path}: {error}")))
}

/// A number that changes each time that the CPU comes online, since the kernel then makes this folder anew.
pub(in crate::sources) fn cpu_generation(cpu: u32) -> u64 {
    rustix::fs::stat(format!("/sys/devices/system/cpu/cpu{cpu}/topology")).map_or(0, |stat| stat.st_ino)
}
