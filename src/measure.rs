//! Runs a command once and measures it, for a [`Bench`](crate::diff::Bench).
#![expect(clippy::disallowed_methods, reason = "it starts processes and reads the clock")]

use std::io;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::diff::Usage;
use crate::pipeline::Profile;
use crate::profiler::{Builder, Profiler, RunError};
use crate::sources::{Live, LiveError};

/// The kernel counts resident pages in batches for each CPU, so two like processes may differ by this much.
const RSS_ERROR: u64 = 1 << 20;

/// Why a command could not be measured.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum MeasureError {
    /// It could not be started or waited for.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It could not be sampled.
    #[error(transparent)]
    Live(#[from] LiveError),
    /// Its profile could not be made.
    #[error(transparent)]
    Run(#[from] RunError),
    /// It did not succeed, so its cost means nothing.
    #[error("it ended with {0}")]
    Failed(ExitStatus),
}

/// Profiles `command` with `live`, and measures its wall time and CPU time. `configure` can add a filter or a
/// resolver to the profiler.
pub fn profiled(
    live: &Live,
    command: Command,
    configure: impl FnOnce(Builder) -> Builder,
) -> Result<(Profile, Usage), MeasureError> {
    let (source, child) = live.launch(command)?;
    let (began, pid) = (Instant::now(), Pid::from_child(&child));
    let (profile, wall_time) = std::thread::scope(|scope| {
        // The profiler goes on for a while after the command, so a thread notes when that ends.
        let timer = scope.spawn(move || {
            let wait = || waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT);
            rustix::io::retry_on_intr(wait).map(|_| began.elapsed())
        });
        let profile = configure(Profiler::builder(source)).start().map(Profiler::wait);
        (profile, timer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let used = reap(child)?;
    let time = |it: libc::timeval| Duration::new(it.tv_sec as u64, it.tv_usec as u32 * 1000);
    let cpu_time = Some(time(used.ru_utime) + time(used.ru_stime));
    Ok((
        profile??,
        Usage { wall_time: Some(wall_time.map_err(io::Error::from)?), cpu_time, ..Usage::default() },
    ))
}

/// Runs `command` with no profiler, and measures the peak memory of its largest process.
///
/// Linux counts what a child inherited before its `exec`. So a peak below this process's own anonymous memory
/// gives only an upper bound, and this is best called before any profile is made.
pub fn peak_memory(mut command: Command) -> Result<Usage, MeasureError> {
    let mut inheritor = Command::new(command.get_program());
    // With a closure a child is forked. Otherwise it shares this process's memory, and all of that counts.
    // SAFETY: one closure does nothing, and the other only ends its process.
    unsafe {
        command.pre_exec(|| Ok(()));
        inheritor.pre_exec(|| libc::_exit(0));
    }
    let peak = |mut command: Command| reap(command.spawn()?).map(|used| used.ru_maxrss as u64 * 1024);
    let (inherited, peak) = (peak(inheritor)?, peak(command)?);
    Ok(Usage {
        peak_memory: Some(peak),
        is_memory_a_bound: peak <= inherited + RSS_ERROR,
        ..Usage::default()
    })
}

/// Waits for `child`, and returns what it used with the descendants that it waited for.
fn reap(child: Child) -> Result<libc::rusage, MeasureError> {
    // SAFETY: all zeroes are a valid `rusage`.
    let (mut status, mut used) = (0, unsafe { std::mem::zeroed() });
    // SAFETY: both pointers are valid for the call.
    while unsafe { libc::wait4(child.id() as i32, &mut status, 0, &mut used) } < 0 {
        let error = io::Error::last_os_error();
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error.into());
        }
    }
    let status = ExitStatus::from_raw(status);
    if status.success() { Ok(used) } else { Err(MeasureError::Failed(status)) }
}
