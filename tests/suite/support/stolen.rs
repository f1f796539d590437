//! Time that a hypervisor takes from this machine. The sampling clock may count it, while a
//! workload's own CPU clock does not.

use std::cell::Cell;

thread_local!(static AT_START: Cell<Option<i64>> = const { Cell::new(None) });

fn since_boot() -> i64 {
    let stat = std::fs::read_to_string("/proc/stat").unwrap();
    let ticks: i64 = stat.split_whitespace().nth(8).unwrap().parse().unwrap();
    ticks * 1000 / rustix::param::clock_ticks_per_second() as i64
}

#[cfg(feature = "cli")]
pub(super) fn start_counting() {
    AT_START.set(Some(since_boot()));
}

/// What has been taken from all CPUs since this test began to count.
pub(super) fn milliseconds() -> i64 {
    AT_START.get().map_or(0, |start| since_boot() - start)
}
