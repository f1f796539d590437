//! What tests of time need: the CPU when they ask for it, and the time that a hypervisor took.
#![cfg_attr(not(feature = "cli"), allow(dead_code, reason = "the lock is for tests of the command"))]

use std::sync::{Mutex, MutexGuard, PoisonError};

use rustix::process::{getpriority_process, setpriority_process};

/// Held by a test whose result depends on elapsed time, or on how soon the profiler gets a CPU.
/// A test that only compares sampled time with a program's CPU clock does not need it.
pub struct TimingLock {
    niceness: i32,
    _guard: MutexGuard<'static, ()>,
}

impl TimingLock {
    /// Waits for the other tests of time. Where it is allowed, it also gives this thread, and the processes
    /// that it starts, priority over all other tests.
    pub fn acquire() -> Self {
        static LOCK: Mutex<()> = Mutex::new(());
        let _guard = LOCK.lock().unwrap_or_else(PoisonError::into_inner);
        let niceness = getpriority_process(None).unwrap();
        let _ = setpriority_process(None, niceness - 10);
        Self { niceness, _guard }
    }
}

impl Drop for TimingLock {
    fn drop(&mut self) {
        let _ = setpriority_process(None, self.niceness);
    }
}

/// Counts the time that a hypervisor takes from this machine's CPUs. A sampling timer ticks during it, and a
/// program's CPU clock does not. stackreel leaves those ticks out, except where docs/usage.md says otherwise.
pub struct StolenTime(i64);

impl StolenTime {
    pub fn start() -> Self {
        Self(milliseconds_since_boot())
    }

    pub fn milliseconds(&self) -> i64 {
        milliseconds_since_boot() - self.0
    }
}

fn milliseconds_since_boot() -> i64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: i64 = stat.split_whitespace().nth(8).unwrap().parse().unwrap();
    ticks * 1000 / rustix::param::clock_ticks_per_second() as i64
}
