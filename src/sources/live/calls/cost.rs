//! Estimates by how much the probes slow their targets. It reads no clock.

use crate::pipeline::Time;
use crate::sources::live::uprobes::HIT_NANOSECONDS;

/// The cost is judged over spans of at least this long, and over what is left at the end.
const SPAN_NANOSECONDS: u64 = 250_000_000;
/// A lesser cost in one span is not worth a word, however brief the span is.
const LEAST_NANOSECONDS: f64 = 5e6;
pub(super) const MAX_PERCENT: f64 = 5.0;

/// Counters since the start.
#[derive(Clone, Copy, Default)]
pub(super) struct Usage {
    pub time: Time,
    pub hits: u64,
    /// Those of the hits that are only due to following tail calls.
    pub strays: u64,
    /// That of the processes with probes.
    pub cpu_time: u64,
}

/// What a span's hits cost, in percent of the targets' CPU time, or of one core if they used less.
#[derive(Debug, PartialEq)]
pub(super) struct Cost {
    pub of_all: f64,
    pub of_strays: f64,
}

pub(super) struct CostMeter {
    earlier: Usage,
}

impl CostMeter {
    pub(super) fn new(start: Time) -> Self {
        Self { earlier: Usage { time: start, ..Usage::default() } }
    }

    pub(super) fn is_due(&self, now: Time) -> bool {
        now.0 >= self.earlier.time.0 + SPAN_NANOSECONDS
    }

    /// Ends a span, and returns its cost if that is too high.
    pub(super) fn excess(&mut self, usage: Usage) -> Option<Cost> {
        let earlier = std::mem::replace(&mut self.earlier, usage);
        let spent = usage.time.0.saturating_sub(earlier.time.0).max(usage.cpu_time - earlier.cpu_time) as f64;
        let [all, strays] = [usage.hits - earlier.hits, usage.strays - earlier.strays]
            .map(|hits| (hits as f64 * HIT_NANOSECONDS).min(spent));
        let cost = Cost { of_all: 100.0 * all / spent, of_strays: 100.0 * strays / spent };
        (all >= LEAST_NANOSECONDS && cost.of_all > MAX_PERCENT).then_some(cost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cost_is_a_share_of_the_cpu_time_or_of_one_core() {
        let second = |hits, cores: u64| {
            let usage =
                Usage { time: Time(1_000_000_000), hits, strays: hits / 2, cpu_time: cores * 1_000_000_000 };
            CostMeter::new(Time(0)).excess(usage)
        };
        assert_eq!([second(10_000, 0), second(10_000, 1), second(100_000, 8)], [None, None, None]);
        assert_eq!(second(100_000, 0), Some(Cost { of_all: 30.0, of_strays: 15.0 }));
        assert_eq!(second(100_000, 2), Some(Cost { of_all: 15.0, of_strays: 7.5 }));
    }
}
