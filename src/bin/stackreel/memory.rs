//! The command's own allocator: the size of its pages, and when it gives memory back.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::prctl;
use stackreel::pipeline::{Event, Sink};

/// Samples are made on one thread and freed on another, which makes glibc's arenas contend.
///
/// Its feature `no_thp` must stay off: it leaves no way to know what a launched command should inherit.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static HAS_SWITCHED: AtomicBool = AtomicBool::new(false);

/// Huge pages make a replay faster, but cost tens of MiB, which a run beside its target should not take.
pub fn avoid_huge_pages() {
    if prctl::get_thp_disable() == Ok(false) {
        HAS_SWITCHED.store(prctl::set_thp_disable(true).is_ok(), Relaxed);
    }
}

/// A command for `program`, which will have the huge pages that this process was given.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    if HAS_SWITCHED.load(Relaxed) {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(prctl::set_thp_disable(false)?)) };
    }
    command
}

/// Gives free memory back as a long recording ends. The allocator would keep what small blocks have
/// left for a second more, and take new memory for the large ones that the outputs need.
#[derive(Default)]
pub struct Trimmer {
    samples: u64,
}

impl Sink for Trimmer {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        /// After fewer, it would cost more time than the memory is worth.
        const MANY_SAMPLES: u64 = 100_000;
        self.samples += u64::from(matches!(event, Event::Sample(_)));
        if matches!(event, Event::End(_)) && self.samples >= MANY_SAMPLES {
            self.samples = 0;
            // SAFETY: any thread may call it at any time.
            unsafe { mimalloc::sys::mi_collect(true) };
        }
        Ok(())
    }
}
