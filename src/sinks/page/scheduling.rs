//! The scheduler's metrics as a page shows them.

use serde_derive::Serialize;

use super::document::text;
use crate::pipeline::{self, Activity, Histogram};

/// A power of two is drawn as this many bars.
const BARS_PER_OCTAVE: u32 = 4;

#[derive(Serialize)]
pub(super) struct Scheduling {
    total: Process,
    processes: Vec<Process>,
    averaged: u64,
    lost: u64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Process {
    pid: String,
    name: String,
    on_cpu: Times,
    run_queue: Times,
    preempted: u64,
    voluntary: u64,
    io_wait: u64,
    /// A counter that the machine lacks has no count.
    counters: Vec<(String, Option<u64>)>,
}

#[derive(Serialize)]
struct Times {
    count: u64,
    sum: u64,
    p50: u64,
    p99: u64,
    max: u64,
    /// Bar `n` counts the times from 2^(`n`/4) ns up to the next bar. Empty ones are left out.
    bars: Vec<(u32, u64)>,
}

impl Scheduling {
    pub(super) fn of(all: &pipeline::Scheduling) -> Self {
        let process = |it: &Activity| Process {
            pid: it.pid.to_string(),
            name: text(&it.name),
            on_cpu: Times::of(&it.on_cpu),
            run_queue: Times::of(&it.run_queue),
            preempted: it.preempted,
            voluntary: it.voluntary,
            io_wait: it.io_wait,
            counters: all.counters.iter().map(|name| (text(name), it.counters.get(name).copied())).collect(),
        };
        let processes = all.processes().map(process).collect();
        Self { total: process(&all.total()), processes, averaged: all.averaged, lost: all.lost }
    }
}

impl Times {
    fn of(times: &Histogram) -> Self {
        let mut bars = Vec::<(u32, u64)>::new();
        for (time, count) in times.buckets() {
            // In whole numbers, since a logarithm's last digit can differ between machines.
            let bar = match time.checked_ilog2() {
                None => 0,
                Some(octave) => {
                    let leading = u128::from(time << (63 - octave) >> 48);
                    BARS_PER_OCTAVE * octave + leading.pow(BARS_PER_OCTAVE).ilog2() - 15 * BARS_PER_OCTAVE
                }
            };
            match bars.last_mut().filter(|(last, _)| *last == bar) {
                Some((_, sum)) => *sum = sum.saturating_add(count),
                None => bars.push((bar, count)),
            }
        }
        let [p50, p99] = times.quantiles([0.5, 0.99]);
        Self { count: times.count(), sum: times.sum(), p50, p99, max: times.max(), bars }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_falls_into_the_bar_of_its_logarithm() {
        let mut times = Histogram::default();
        [0, 1, 2, 1024, 1217, 1218, 2047, 1 << 40].into_iter().for_each(|time| times.record(time, 1));
        assert_eq!(Times::of(&times).bars, [(0, 2), (4, 1), (40, 2), (41, 1), (43, 1), (160, 1)]);
    }
}
