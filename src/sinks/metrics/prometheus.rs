//! The scheduler's metrics in Prometheus's text format. A counter that the machine lacks is left out.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::pipeline::{Activity, Histogram, Scheduling};
use crate::sinks::printable;

/// Begins a family of series.
pub(super) fn declare(output: &mut dyn Write, name: &str, kind: &str, help: &str) -> io::Result<()> {
    writeln!(output, "# HELP stackreel_{name} {help}\n# TYPE stackreel_{name} {kind}")
}

pub(super) fn write(metrics: &Scheduling, output: &mut dyn Write) -> io::Result<()> {
    // Series must differ in their labels, so of two processes with one pid and name the later is shown.
    let processes: BTreeMap<_, _> = metrics.processes().map(|it| (labels(it), it)).collect();
    type Figure = fn(&Activity) -> &Histogram;
    let summaries: [(_, _, Figure); 2] = [
        ("on_cpu_seconds", "Time slices on a CPU.", |it| &it.on_cpu),
        ("runqueue_seconds", "Waits in the run queue.", |it| &it.run_queue),
    ];
    let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
    for (name, help, of) in summaries {
        declare(output, name, "summary", help)?;
        for (labels, it) in processes.iter().map(|(labels, process)| (labels, of(process))) {
            for share in [0.5, 0.95, 0.99, 0.999].into_iter().filter(|_| it.count() > 0) {
                writeln!(
                    output,
                    "stackreel_{name}{{{labels},quantile=\"{share}\"}} {}",
                    seconds(it.quantile(share))
                )?;
            }
            writeln!(output, "stackreel_{name}_sum{{{labels}}} {}", seconds(it.sum()))?;
            writeln!(output, "stackreel_{name}_count{{{labels}}} {}", it.count())?;
        }
    }
    declare(output, "context_switches_total", "counter", "Switch-outs, by their reason.")?;
    for (labels, it) in &processes {
        for (reason, count) in
            [("preempted", it.preempted), ("voluntary", it.voluntary), ("io_wait", it.io_wait)]
        {
            writeln!(output, "stackreel_context_switches_total{{{labels},reason=\"{reason}\"}} {count}")?;
        }
    }
    for counter in &metrics.counters {
        let name = format!("{}_total", super::key_of(counter));
        let counts = processes.iter().filter_map(|(labels, it)| Some((labels, it.counters.get(counter)?)));
        for (index, (labels, count)) in counts.enumerate() {
            if index == 0 {
                declare(output, &name, "counter", "A perf event's count, scaled for multiplexing.")?;
            }
            writeln!(output, "stackreel_{name}{{{labels}}} {count}")?;
        }
    }
    declare(output, "switches_missed_total", "counter", "Switches that found the ring full.")?;
    writeln!(output, "stackreel_switches_missed_total{{fate=\"averaged\"}} {}", metrics.averaged)?;
    writeln!(output, "stackreel_switches_missed_total{{fate=\"lost\"}} {}", metrics.lost)
}

fn labels(process: &Activity) -> String {
    format!("pid=\"{}\",comm={}", process.pid, quoted(&process.name))
}

/// The value of a label.
pub(super) fn quoted(text: &str) -> String {
    format!("\"{}\"", printable(text).replace('\\', r"\\").replace('"', "\\\""))
}
