//! The command's own allocator: whether it uses huge pages, and when it gives memory back to the kernel.

use std::ffi::OsStr;
use std::io;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use nix::sys::prctl;
use rustix::process::{Resource, getrlimit};
use stackreel::pipeline::{Event, Profile, Sink};

/// Samples are made on one thread and freed on another, which makes glibc's arenas contend.
///
/// Its feature `no_thp` must stay off: it would disable transparent huge pages (THP) before `main`, and
/// hide the setting that a launched command should inherit.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

static HAS_DISABLED_THP: AtomicBool = AtomicBool::new(false);

/// Both allocators reserve far more address space than they use: mimalloc 1 GiB at a time, and glibc, which C
/// code calls, 64 MiB for each thread. Under `ulimit -v` that would leave none for the threads' stacks.
pub fn spare_address_space() {
    const RESERVE_KIB: libc::c_long = 32 << 10;
    if getrlimit(Resource::As).current.is_some() {
        // SAFETY: both only change a setting, and no other thread runs yet.
        unsafe {
            mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_arena_reserve, RESERVE_KIB);
            #[cfg(target_env = "gnu")]
            libc::mallopt(libc::M_ARENA_MAX, 1);
        }
    }
}

/// Huge pages and a reserve of free memory make a replay faster, but cost tens of MiB, which a run beside its
/// target should not take. By default mimalloc gives back only whole huge pages.
pub fn spare_memory() {
    const LEAST_KIB: libc::c_long = 64;
    const AT_ONCE_KIB: libc::c_long = 1024;
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_min_size, LEAST_KIB);
    mimalloc::option_set(mimalloc::sys::mi_option_arena_purge_immediate_size, AT_ONCE_KIB);
    if prctl::get_thp_disable() == Ok(false) {
        HAS_DISABLED_THP.store(prctl::set_thp_disable(true).is_ok(), Relaxed);
    }
}

/// Gives all free memory back to the kernel. mimalloc does that only while it is busy, and to do it at each free
/// would cost page faults for each deep stack.
pub fn release_free_memory() {
    mimalloc::collect(true);
}

/// A command for `program`, which gets the THP setting that this process started with.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    if HAS_DISABLED_THP.load(Relaxed) {
        // SAFETY: the closure makes one system call.
        unsafe { command.pre_exec(|| Ok(prctl::set_thp_disable(false)?)) };
    }
    command
}

/// Gives free memory back at the end of a long recording, and again before its outputs are written. The
/// allocator would keep it for a second more, and take new memory for the profile and for the outputs.
#[derive(Default)]
pub struct HeapTrimmer {
    samples: u64,
}

impl HeapTrimmer {
    fn trim(&self) {
        /// After fewer samples, it would cost more time than the memory is worth.
        const MANY_SAMPLES: u64 = 100_000;
        if self.samples >= MANY_SAMPLES {
            release_free_memory();
        }
    }
}

impl Sink for HeapTrimmer {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        match event {
            Event::Start(_) => self.samples = 0,
            Event::Sample(_) => self.samples += 1,
            Event::End(_) => self.trim(),
            _ => {}
        }
        Ok(())
    }

    fn profile(&mut self, _: &Profile) -> io::Result<()> {
        self.trim();
        Ok(())
    }
}
