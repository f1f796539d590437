//! The scheduler's metrics as a report for people, under the headings that perf-agent has.

use std::cmp::Reverse;
use std::io::{self, Write};

use crate::pipeline::{Activity, Histogram, Scheduling};
use crate::sinks::printable;

pub(super) fn write(metrics: &Scheduling, by_process: bool, output: &mut impl Write) -> io::Result<()> {
    let targets: Vec<_> = metrics.targets.iter().map(u32::to_string).collect();
    let scope =
        if targets.is_empty() { "System-Wide".into() } else { format!("PID: {}", targets.join(", ")) };
    writeln!(output, "=== PMU Metrics ({scope}{}) ===", if by_process { ", Per-PID" } else { "" })?;
    if metrics.averaged > 0 || metrics.lost > 0 {
        let Scheduling { averaged, lost, .. } = metrics;
        writeln!(
            output,
            "The ring was full: {averaged} switches are in the percentiles by their mean, and {lost} were lost."
        )?;
    }
    if !by_process {
        return section(&metrics.total(), metrics, output);
    }
    let mut processes: Vec<_> = metrics.processes().collect();
    processes.sort_by_key(|process| Reverse(process.on_cpu.sum()));
    processes.into_iter().try_for_each(|process| {
        writeln!(output, "\n--- PID {} ({}) ---", process.pid, printable(&process.name))?;
        section(process, metrics, output)
    })
}

fn section(activity: &Activity, metrics: &Scheduling, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "Samples: {}", activity.switches())?;
    distribution("On-CPU Time", &activity.on_cpu, output)?;
    distribution("Runqueue Latency", &activity.run_queue, output)?;
    writeln!(output, "\nContext Switch Reasons:")?;
    let reasons = [
        ("Preempted:", activity.preempted),
        ("Voluntary:", activity.voluntary),
        ("I/O Wait:", activity.io_wait),
    ];
    for (reason, count) in reasons {
        let share = 100.0 * count as f64 / activity.switches().max(1) as f64;
        writeln!(output, "  {reason:10} {share:5.1}% ({count})")?;
    }
    counters(activity, metrics, output)
}

fn distribution(title: &str, it: &Histogram, output: &mut impl Write) -> io::Result<()> {
    writeln!(output, "\n{title}:")?;
    let Some(mean) = it.sum().checked_div(it.count()) else { return writeln!(output, "  none") };
    let quantiles = ["P50:", "P95:", "P99:", "P99.9:"].into_iter().zip(it.quantiles(super::QUANTILES));
    let figures = [("Total:", it.sum()), ("Min:", it.min()), ("Max:", it.max()), ("Mean:", mean)];
    let mut figures = figures.into_iter().chain(quantiles);
    figures.try_for_each(|(name, value)| writeln!(output, "  {name:6} {:12.3} ms", value as f64 / 1e6))
}

fn counters(activity: &Activity, metrics: &Scheduling, output: &mut impl Write) -> io::Result<()> {
    if activity.counters.is_empty() {
        return writeln!(output, "\nHardware Counters: not available");
    }
    writeln!(output, "\nHardware Counters:")?;
    for name in &metrics.counters {
        let count = activity.counters.get(name).map_or("not available".into(), u64::to_string);
        writeln!(output, "  {:24} {count}", format!("{}:", printable(name)))?;
    }
    let count = |name: &str| activity.counters.get(name).map(|count| *count as f64);
    let ratios = [
        ("IPC:", "instructions", "cycles", 1.0),
        ("Misses/1K instructions:", "cache-misses", "instructions", 1e3),
    ];
    for (title, above, below, scale) in ratios {
        if let Some((above, below)) = count(above).zip(count(below).filter(|below| *below > 0.0)) {
            writeln!(output, "  {title:24} {:.2}", scale * above / below)?;
        }
    }
    Ok(())
}
