//! The flags that bound what sampling costs.

use std::time::Duration;

use clap::Args;
use stackreel::pipeline::Budget;
use stackreel::sources::{Live, Pacing};

use super::values;

#[derive(Args)]
pub struct OverheadFlags {
    /// Move the rate so that sampling takes this share of the target's CPU time, plus the baseline. With --heap,
    /// also remove the uprobes of a process that they cost more
    /// [default: 1 for --wall, unless --sample-rate is given; else the rate is fixed]
    #[arg(long, value_name = "PCT", value_parser = percent)]
    pub target_overhead: Option<f64>,
    /// What sampling may take in any case, in percent of a core [default: 1]
    #[arg(long, value_name = "PCT", value_parser = percent)]
    overhead_baseline: Option<f64>,
    /// The longest time between samples as the rate moves [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = period)]
    longest_period: Option<Duration>,
    /// The budget does not fall below that of this percentile of the target's CPU use [default: 95]
    #[arg(long, value_name = "PCT", value_parser = percent)]
    stable_percentile: Option<f64>,
    /// How far back that percentile looks [default: 10m]
    #[arg(long, value_name = "TIME", value_parser = values::duration)]
    stable_window: Option<Duration>,
    /// --wall looks at this many threads at a time, chosen at random; 0 is all [default: 25 of Python's]
    #[arg(long, value_name = "N")]
    max_threads_per_sample: Option<usize>,
    /// The same for each process's parked tasks, greenlets and goroutines [default: 50]
    #[arg(long, value_name = "N")]
    max_tasks_per_sample: Option<usize>,
}

fn percent(text: &str) -> Result<f64, String> {
    values::percent(text, 0.0..=100.0, "expected a percentage from 0 to 100, such as 0.5")
}

fn period(text: &str) -> Result<Duration, String> {
    let limits = Duration::from_millis(1)..=Duration::from_secs(3600);
    values::within(values::duration(text)?, limits, "expected a time from 1ms to 1h")
}

impl OverheadFlags {
    pub fn apply(&self, live: Live, has_rate: bool) -> Live {
        let mut budget = Budget::default();
        budget.target_overhead = self.target_overhead.unwrap_or(budget.target_overhead);
        budget.baseline = self.overhead_baseline.unwrap_or(budget.baseline);
        budget.longest_period = self.longest_period.unwrap_or(budget.longest_period);
        budget.stable_percentile = self.stable_percentile.unwrap_or(budget.stable_percentile);
        budget.stable_window = self.stable_window.unwrap_or(budget.stable_window);
        let live = live.pacing(match self.target_overhead {
            Some(_) => Pacing::All(budget),
            None if has_rate => Pacing::Fixed,
            None => Pacing::Outside(budget),
        });
        let live = self.target_overhead.into_iter().fold(live, Live::uprobe_overhead);
        let live = self.max_threads_per_sample.into_iter().fold(live, Live::max_threads_per_sample);
        self.max_tasks_per_sample.into_iter().fold(live, Live::max_tasks_per_sample)
    }
}
