//! Asks the kernel whether it can run the usual builds of the BPF programs. Its version would not tell: RHEL 9's
//! calls itself 5.14, and has most of 6.x.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::syscall;

/// Which build of the BPF programs a kernel can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BpfGeneration {
    /// The usual one, which every mode has. Linux has all that it needs from 6.1 on.
    Recent,
    /// One that needs only Linux 5.10. The modes that trace system calls, functions or page faults have none.
    Older,
}

impl BpfGeneration {
    /// That of the running kernel, which is asked only once.
    pub fn of_kernel() -> Self {
        static PROBED: OnceLock<BpfGeneration> = OnceLock::new();
        *PROBED.get_or_init(Self::probe)
    }

    /// If the kernel refuses to answer, it will refuse the programs too, and their error says more.
    fn probe() -> Self {
        let mut verdict = try_recent_features();
        if verdict == Some(libc::EPERM) {
            let _lifted = LiftedLockLimit::new();
            verdict = try_recent_features();
        }
        if verdict == Some(libc::EINVAL) { Self::Older } else { Self::Recent }
    }
}

/// The error number for a program that runs in an interrupt, and passes a map that allocates (6.1) to `bpf_loop`
/// (5.17). A kernel that lacks either says `EINVAL`. Any other says `EACCES`, since the other arguments are missing,
/// and so spends no time on compiling it. See `check_map_prog_compatibility` and `check_helper_call` in
/// <https://github.com/torvalds/linux/blob/v5.10/kernel/bpf/verifier.c>.
fn try_recent_features() -> Option<i32> {
    // An instruction has an opcode and registers in its lower half, and a constant in the upper.
    const LOAD_MAP_INTO_R1: u64 = 0x1118;
    const CALL: u64 = 0x85;
    const EXIT: u64 = 0x95;
    const BPF_LOOP: u64 = 181;
    let load = |map: OwnedFd| {
        let program = [LOAD_MAP_INTO_R1 | (map.as_raw_fd() as u64) << 32, 0, CALL | BPF_LOOP << 32, EXIT];
        syscall::load_perf_event_program(&program)
    };
    syscall::create_allocating_map().and_then(load).err().as_ref().and_then(io::Error::raw_os_error)
}

/// Raises `RLIMIT_MEMLOCK` as far as it may, which maps and programs count against before Linux 5.11. It is put back
/// on drop, so that no command inherits it.
pub(super) struct LiftedLockLimit(Rlimit);

impl LiftedLockLimit {
    pub(super) fn new() -> Self {
        let limit = getrlimit(Resource::Memlock);
        let _ = setrlimit(Resource::Memlock, Rlimit { current: None, maximum: None })
            .or_else(|_| setrlimit(Resource::Memlock, Rlimit { current: limit.maximum, ..limit }));
        Self(limit)
    }
}

impl Drop for LiftedLockLimit {
    fn drop(&mut self) {
        let _ = setrlimit(Resource::Memlock, self.0);
    }
}
