//! The flags that keep only a run's latest part, and that write outputs while it goes on.

use std::time::Duration;

use anyhow::Result;
use clap::Args;
use stackreel::CpuTrigger;
use stackreel::pipeline::View;

use super::values;

#[derive(Args)]
#[command(next_help_heading = "Flight recorder")]
pub struct FlightRecorderFlags {
    /// Record without end, and keep only this much, such as 60s. SIGUSR1 writes it to numbered outputs
    #[arg(long, value_name = "TIME", value_parser = length, conflicts_with = "raw_capture")]
    pub keep_last: Option<Duration>,
    /// Write numbered outputs when the targets use more than this percentage of one core for a second
    #[arg(long, value_name = "PCT", value_parser = percent)]
    when_cpu_above: Option<f64>,
    /// The least time between two such writes [default: that of --keep-last, else 60s]
    #[arg(long, value_name = "TIME", value_parser = values::duration, requires = "when_cpu_above")]
    write_pause: Option<Duration>,
    /// The most such writes [default: 10]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..), requires = "when_cpu_above")]
    max_writes: Option<u32>,
}

fn length(text: &str) -> Result<Duration, String> {
    values::within(values::duration(text)?, Duration::from_millis(1)..=Duration::MAX, "it must be above zero")
}

fn percent(text: &str) -> Result<f64, String> {
    values::percent(text, 0.0..=1e6, "expected a percentage of one core, such as 80, or 400 for four cores")
}

impl FlightRecorderFlags {
    /// Whether the run waits for something to happen, and so has no end by default.
    pub fn is_open_ended(&self) -> bool {
        self.keep_last.is_some() || self.when_cpu_above.is_some()
    }

    pub fn trigger(&self, views: &[View]) -> Result<Option<CpuTrigger>> {
        let Some(percent) = self.when_cpu_above else { return Ok(None) };
        if views.iter().all(|view| view.name != View::ON_CPU) {
            bail_usage!("--when-cpu-above goes by the samples of CPU time; add --profile");
        }
        let trigger = self
            .write_pause
            .or(self.keep_last)
            .into_iter()
            .fold(CpuTrigger::above(percent), CpuTrigger::pause);
        Ok(Some(self.max_writes.into_iter().fold(trigger, CpuTrigger::max_writes)))
    }
}
