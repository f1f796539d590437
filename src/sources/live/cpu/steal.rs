//! Leaves out of a process's samples the time that a hypervisor gave to other machines.
//!
//! A thread's timer counts all of its time on a CPU, stolen or not, and a process's CPU clock only what it
//! really ran. So the samples must never add up to more than that clock.

use rustc_hash::FxHashMap;

/// The clock of a thread that is running lags by up to a jiffy.
const LAG_NANOSECONDS: u64 = 10_000_000;

/// By pid, the CPU time that the samples so far account for.
#[derive(Default)]
pub(super) struct Charged(pub FxHashMap<u32, u64>);

impl Charged {
    /// Says for each of a process's new `samples` whether it is kept. They come from so many `threads`, and
    /// `clock` was read after the last. Those that are left out are spread evenly.
    pub(super) fn admit(
        &mut self,
        pid: u32,
        clock: u64,
        (samples, threads): (u64, u64),
        period: u64,
    ) -> impl Iterator<Item = bool> + use<> {
        let charged = self.0.entry(pid).or_default();
        let kept = ((clock + threads * LAG_NANOSECONDS).saturating_sub(*charged) / period).min(samples);
        *charged += kept * period;
        (0..samples).map(move |index| (index + 1) * kept / samples > index * kept / samples)
    }
}

/// Counts the samples that could not be checked against a CPU clock: those of whole CPUs or exited processes.
#[derive(Default)]
pub(super) struct Unchecked {
    /// The machine's busy and stolen ticks at the start.
    at_start: Option<[u64; 2]>,
    samples: u64,
    unchecked: u64,
}

impl Unchecked {
    pub(super) fn new(at_start: Option<[u64; 2]>) -> Self {
        Self { at_start, samples: 0, unchecked: 0 }
    }

    pub(super) fn count(&mut self, samples: u64, has_clock: bool) {
        self.samples += samples;
        self.unchecked += if has_clock { 0 } else { samples };
    }

    /// Says how much of the profile can be stolen time, if that is a twentieth or more.
    pub(super) fn warning(&self, at_end: Option<[u64; 2]>) -> Option<String> {
        /// Fewer ticks say too little.
        const LEAST_STOLEN: u64 = 10;
        let (start, end) = self.at_start.zip(at_end)?;
        let [busy, stolen] = [0, 1].map(|it| end[it].saturating_sub(start[it]));
        let percent = (100 * stolen * self.unchecked).checked_div((busy + stolen) * self.samples)?;
        (percent >= 5 && stolen >= LEAST_STOLEN).then(|| {
            format!(
                "up to {percent}% of the CPU time in the profile was stolen by this machine's host; plain perf \
                 events cannot leave that out for whole CPUs or very brief processes, and the eBPF source can"
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// The samples that are kept of 1,000, of a process that ran for this share of its time on the CPU.
    fn kept(percent: u64) -> usize {
        let mut charged = Charged::default();
        let clock = |drain: u64| (drain * 50 * percent / 100 - 4) * MS;
        (1..=20).flat_map(|drain| charged.admit(1, clock(drain), (50, 1), MS)).filter(|it| *it).count()
    }

    #[test]
    fn samples_add_up_to_the_time_that_was_not_stolen() {
        assert_eq!([100, 70].map(kept), [1000, 706]);
    }

    #[test]
    fn stolen_time_that_stays_in_is_reported() {
        let mut unchecked = Unchecked::new(Some([1000, 50]));
        unchecked.count(100, true);
        assert_eq!(unchecked.warning(Some([1600, 450])), None);
        unchecked.count(100, false);
        assert!(unchecked.warning(Some([1600, 450])).unwrap().starts_with("up to 20%"));
    }
}
