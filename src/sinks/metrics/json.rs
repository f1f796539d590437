//! The scheduler's metrics as JSON. A counter that the machine lacks is `null`.

use std::io::{self, Write};

use serde_json::{Value, json};

use crate::pipeline::{Activity, Histogram, Scheduling};

pub(super) fn write(metrics: &Scheduling, output: &mut impl Write) -> io::Result<()> {
    let processes = metrics.processes().map(|process| {
        let mut fields = figures(process, metrics);
        (fields["pid"], fields["comm"]) = (process.pid.into(), (*process.name).into());
        fields
    });
    let all = json!({
        "processes": processes.collect::<Vec<_>>(),
        "total": figures(&metrics.total(), metrics),
        "averaged": metrics.averaged,
        "lost": metrics.lost,
    });
    writeln!(output, "{all:#}")
}

fn figures(activity: &Activity, metrics: &Scheduling) -> Value {
    let mut fields = json!({
        "on_cpu_ns": distribution(&activity.on_cpu),
        "runqueue_ns": distribution(&activity.run_queue),
        "preempted": activity.preempted,
        "voluntary": activity.voluntary,
        "io_wait": activity.io_wait,
    });
    for name in &metrics.counters {
        fields[super::key_of(name)] = activity.counters.get(name).copied().into();
    }
    fields
}

fn distribution(it: &Histogram) -> Value {
    let [p50, p95, p99, p999] = it.quantiles(super::QUANTILES);
    json!({
        "count": it.count(), "sum": it.sum(), "min": it.min(), "max": it.max(),
        "p50": p50, "p95": p95, "p99": p99, "p999": p999,
    })
}
