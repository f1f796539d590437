//! The rate of the CPU's timestamp counter, in which some runtimes sum delays. They work it out only when a
//! program asks for a profile, so it is measured here.

use std::time::Duration;

use crate::linux::clock::now;
use crate::pipeline::Time;

/// Over this time, the error of reading two clocks at once is some millionths.
const SPAN: Duration = Duration::from_millis(20);

pub(super) struct Ticks {
    first: (u64, Time),
    per_second: Option<f64>,
}

#[cfg(target_arch = "x86_64")]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

/// On arm64 they count nanoseconds.
#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    now().0
}

/// Both clocks, from the one of a few tries that was least interrupted.
fn both() -> (u64, Time) {
    let tries = (0..8).map(|_| (now(), ticks(), now()));
    let (time, ticks, _) =
        tries.min_by_key(|(before, _, after)| after.0 - before.0).expect("there are tries");
    (ticks, time)
}

impl Default for Ticks {
    fn default() -> Self {
        Self { first: both(), per_second: None }
    }
}

impl Ticks {
    /// It is settled at the first call, so that equal sums stay equal.
    #[expect(clippy::disallowed_methods, reason = "the edge at which a clock is measured")]
    pub(super) fn per_second(&mut self) -> f64 {
        let (ticks, time) = self.first;
        *self.per_second.get_or_insert_with(|| {
            std::thread::sleep(SPAN.saturating_sub(Duration::from_nanos(now().0 - time.0)));
            let (later_ticks, later) = both();
            later_ticks.wrapping_sub(ticks) as f64 * 1e9 / (later.0 - time.0) as f64
        })
    }
}
