//! Runs scripts in virtual machines with other kernels, where settings may be changed too.
//! Each kernel is booted once, by the first test that needs it, and then runs one script at a time.

use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use super::{Ran, STACKREEL, Scratch, requires};

/// Debian 12's. Neither has `sched_exit_tp`, and the first has the oldest verifier that every mode must pass.
pub const KERNELS: [&str; 2] = ["6.1", "6.12"];
/// Debian 11's, which gets the second build of the BPF programs.
pub const OLDER_KERNEL: &str = "5.10";
/// Debian 12's 6.1 for arm64.
pub const ARM64: &str = "arm64";
const ALL_KERNELS: [&str; 4] = [KERNELS[0], KERNELS[1], OLDER_KERNEL, ARM64];

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
const STACKREEL_FOR_ARM64: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/target/guest/arm64/stackreel");

static GUESTS: [Mutex<Option<Guest>>; ALL_KERNELS.len()] = [const { Mutex::new(None) }; ALL_KERNELS.len()];

struct Guest {
    folder: PathBuf,
    /// It stops the machine and removes the folder when its input ends, as it does when this is dropped.
    _boot_script: Child,
}

impl Guest {
    fn boot(kernel: &str) -> Self {
        let folder = tempfile::tempdir().unwrap().keep();
        let mut boot = Command::new(format!("{ROOT}/tests/guest/boot.sh"));
        boot.arg(kernel).arg(&folder).stdin(Stdio::piped()).stdout(Stdio::null());
        let guest = Self { folder, _boot_script: boot.spawn().unwrap() };

        let scratch = Scratch::new();
        match kernel {
            ARM64 => Ran::of(scratch.command("cp", "").args([STACKREEL_FOR_ARM64, "stackreel"])).ok(),
            _ => Ran::of(scratch.command("strip", "-o stackreel").arg(STACKREEL)).ok(),
        };
        guest.run(&scratch, "mv stackreel /bin", &[]).ok();
        guest
    }

    fn run(&self, scratch: &Scratch, script: &str, paths: &[&str]) -> Ran {
        let mut run = scratch.command(format!("{ROOT}/tests/guest/run.sh"), "");
        Ran::of(run.arg(&self.folder).arg(script).args(paths))
    }

    fn run_beside_stackreel(&self, scratch: &Scratch, script: &str, paths: &[&str]) -> Ran {
        self.run(scratch, &format!("ln -s /bin/stackreel .\n{script}"), paths)
    }
}

pub fn has_guest() -> bool {
    requires(
        "tests/guest/fetch.sh to be run",
        std::fs::exists(format!("{ROOT}/target/guest/bullseye/complete")).unwrap(),
    )
}

pub fn has_arm64_guest() -> bool {
    requires("tests/guest/arm64.sh to be run", std::fs::exists(STACKREEL_FOR_ARM64).unwrap())
}

impl Scratch {
    /// Runs `script` as root on `kernel`, in a copy of this folder that has `./stackreel` too, and
    /// with the host's `paths`. What it writes there comes back.
    pub fn in_guest(&self, kernel: &str, script: &str, paths: &[&str]) -> Ran {
        let index = ALL_KERNELS.iter().position(|it| *it == kernel).unwrap();
        let mut guest = GUESTS[index].lock().unwrap_or_else(PoisonError::into_inner);
        guest.get_or_insert_with(|| Guest::boot(kernel)).run_beside_stackreel(self, script, paths)
    }

    /// As [`in_guest`](Self::in_guest), in a boot of its own, for a script that changes what a guest cannot undo.
    pub fn in_own_guest(&self, kernel: &str, script: &str, paths: &[&str]) -> Ran {
        Guest::boot(kernel).run_beside_stackreel(self, script, paths)
    }
}
