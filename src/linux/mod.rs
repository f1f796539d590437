//! Thin, safe wrappers of the kernel's interfaces. They know nothing of targets or languages.
#![expect(clippy::disallowed_methods, reason = "the edge at which the kernel is asked")]

pub(crate) mod bpf;
pub(crate) mod clock;
pub(crate) mod cpus;
pub(crate) mod lease;
pub(crate) mod memory;
pub(crate) mod perf;
pub(crate) mod procfs;
pub(crate) mod tracefs;

/// The result of a C function that fails with -1 and `errno`.
pub(crate) fn checked(result: libc::c_int) -> std::io::Result<libc::c_int> {
    Ok(nix::errno::Errno::result(result)?)
}
