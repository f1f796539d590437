//! What runs cost as a whole, and how that changed.

use std::time::Duration;

use super::evidence::MISSES;
use super::student::{Difference, mean, squared_deviations};
use crate::pipeline::ValueType;

/// What one run of a program used. What was not measured is `None`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The time from its start to its end.
    pub wall_time: Option<Duration>,
    /// Its time on a CPU, in user code and in the kernel.
    pub cpu_time: Option<Duration>,
    /// Its largest resident set, in bytes.
    pub peak_memory: Option<u64>,
    /// Whether the peak was too small to measure, so that `peak_memory` is only an upper bound.
    pub is_memory_a_bound: bool,
}

/// How one field of [`Usage`] differs.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct UsageChange {
    /// `wall time`, `CPU time` or `peak memory`, and its unit.
    pub value: ValueType,
    /// The mean of the base's runs, and that of the new ones.
    pub means: [f64; 2],
    /// The standard deviations of those runs.
    pub deviations: [f64; 2],
    /// Whether each mean is only an upper bound. `growth` is then no measurement.
    pub are_bounds: [bool; 2],
    /// How much the mean grew, in percent.
    pub growth: f64,
    /// The 95% confidence interval of `growth`. There is none for a bound, or for one run a side.
    pub interval: Option<[f64; 2]>,
}

/// The fields that some pair of runs has. `budget` is the part of the error rate that may be spent.
pub(super) fn compare(runs: &[Vec<Usage>; 2], budget: f64) -> Vec<UsageChange> {
    let compare = |name, unit, are_bounds: [bool; 2], field: fn(&Usage) -> Option<f64>| {
        let pairs = runs[0].iter().zip(&runs[1]).filter_map(|(base, new)| field(base).zip(field(new)));
        let values: [Vec<f64>; 2] = <(Vec<_>, Vec<_>)>::from_iter(pairs).into();
        let (means, count) = (values.each_ref().map(|it| mean(it)), values[0].len());
        (count > 0 && means[0] > 0.0).then(|| {
            let (difference, percent) = (Difference::of(&values, true), 100.0 / means[0]);
            let margin =
                (count > 1 && !are_bounds.contains(&true)).then(|| difference.margin(MISSES / 2.0 * budget));
            UsageChange {
                value: ValueType::new(name, unit),
                means,
                are_bounds,
                deviations: values
                    .each_ref()
                    .map(|it| (squared_deviations(it) / (count - 1).max(1) as f64).sqrt()),
                growth: difference.value * percent,
                interval: margin
                    .map(|it| [-it, it].map(|it| ((difference.value + it) * percent).max(-100.0))),
            }
        })
    };
    let are_bounds = runs.each_ref().map(|runs| runs.iter().any(|it| it.is_memory_a_bound));
    let all = [
        compare("wall time", "nanoseconds", [false; 2], |it| Some(it.wall_time?.as_nanos() as f64)),
        compare("CPU time", "nanoseconds", [false; 2], |it| Some(it.cpu_time?.as_nanos() as f64)),
        compare("peak memory", "bytes", are_bounds, |it| Some(it.peak_memory? as f64)),
    ];
    all.into_iter().flatten().collect()
}
