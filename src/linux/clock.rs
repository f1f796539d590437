//! The kernel's clocks: the monotonic one, and those of CPU time.

use rustix::time::ClockId;

use crate::pipeline::Time;

/// The time on the clock of all live events.
pub(crate) fn now() -> Time {
    let now = rustix::time::clock_gettime(ClockId::Monotonic);
    Time(now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64)
}

/// The nanoseconds that all of a process's threads have run, as of their last tick or switch.
pub(crate) fn process_cpu_time(pid: u32) -> Option<u64> {
    read(pid, 0)
}

/// The same for a thread of this process, or with 0 for the calling one. It is 0 once the thread has ended.
pub(crate) fn own_thread_cpu_time(tid: u32) -> u64 {
    const OF_THREAD: libc::clockid_t = 4;
    read(tid, OF_THREAD).unwrap_or(0)
}

/// The clock's id is made as `clock_getcpuclockid` and `pthread_getcpuclockid` make it.
fn read(id: u32, flags: libc::clockid_t) -> Option<u64> {
    const BY_SCHEDULER: libc::clockid_t = 2;
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it writes only to `time`.
    let status =
        unsafe { libc::clock_gettime((!id << 3) as libc::clockid_t | flags | BY_SCHEDULER, &mut time) };
    (status == 0).then(|| time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
}
