//! Runs scripts in virtual machines with other kernels, where settings may be changed too.

use super::{Ran, STACKREEL, Scratch, requires};

/// Debian 12's. Neither has `sched_exit_tp`, and the first has the oldest verifier that is supported.
pub const KERNELS: [&str; 2] = ["6.1", "6.12"];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

pub fn has_guest() -> bool {
    requires(
        "tests/guest/fetch.sh to be run",
        std::fs::exists(format!("{ROOT}/target/guest/complete")).unwrap(),
    )
}

impl Scratch {
    /// Runs `script` as root on `kernel`, in a copy of this folder that has `./stackreel` too, and
    /// with the host's `paths`. What it writes there comes back. The machine is emulated, and slow.
    pub fn in_guest(&self, kernel: &str, script: &str, paths: &[&str]) -> Ran {
        Ran::of(self.command("strip", "-o stackreel").arg(STACKREEL)).ok();
        Ran::of(self.command(format!("{ROOT}/tests/guest/run.sh"), kernel).arg(script).args(paths))
    }
}
