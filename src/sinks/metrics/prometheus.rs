//! Metrics in Prometheus's text format: <https://prometheus.io/docs/instrumenting/exposition_formats/>.

use std::collections::BTreeMap;
use std::fmt;
use std::io::{self, Write};

use indexmap::IndexMap;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, NoLabelSet, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;

use super::QUANTILES;
use crate::pipeline::{Activity, Histogram, Scheduling};
use crate::sinks::printable;

type Labels<'a> = &'a [(&'static str, &'a str)];
/// Labels and a value.
type Series = (Vec<(&'static str, String)>, Value);

#[derive(Debug)]
pub(super) enum Value {
    Count(u64),
    Seconds(f64),
    /// The sum and the count of a summary.
    Totals(f64, u64),
}

/// The help and the series of each metric, by name, so that none is declared twice. They are written in
/// the order in which they were added, which the library's own `Family` does not keep.
#[derive(Debug, Default)]
pub(super) struct Metrics(IndexMap<String, (&'static str, Vec<Series>)>);

impl Metrics {
    /// Adds a series. A `name` that ends in `_total` is a counter's.
    pub(super) fn add(&mut self, name: &str, help: &'static str, labels: Labels<'_>, value: Value) {
        let labels = labels.iter().map(|(key, text)| (*key, printable(text).into())).collect();
        self.0.entry(name.into()).or_insert((help, Vec::new())).1.push((labels, value));
    }

    fn add_summary(&mut self, name: &str, help: &'static str, labels: Labels<'_>, of: &Histogram) {
        let seconds = |nanoseconds: u64| nanoseconds as f64 / 1e9;
        for (share, time) in QUANTILES.iter().zip(of.quantiles(QUANTILES)).filter(|_| of.count() > 0) {
            let share = share.to_string();
            self.add(name, help, &[labels, &[("quantile", &share)]].concat(), Value::Seconds(seconds(time)));
        }
        self.add(name, help, labels, Value::Totals(seconds(of.sum()), of.count()));
    }

    /// Adds the scheduler's metrics. A perf event that the machine lacks is left out.
    pub(super) fn with_scheduler(mut self, metrics: &Scheduling) -> Self {
        // Series must differ in their labels, so of two processes with one pid and name the later is shown.
        let processes: BTreeMap<_, &Activity> =
            metrics.processes().map(|it| ((it.pid.to_string(), printable(&it.name)), it)).collect();
        let processes = processes.iter().map(|((pid, comm), it)| ([("pid", &**pid), ("comm", &**comm)], it));
        for (labels @ [pid, comm], it) in processes.clone() {
            self.add_summary("on_cpu_seconds", "Time slices on a CPU.", &labels, &it.on_cpu);
            self.add_summary("runqueue_seconds", "Waits in the run queue.", &labels, &it.run_queue);
            for (reason, count) in
                [("preempted", it.preempted), ("voluntary", it.voluntary), ("io_wait", it.io_wait)]
            {
                let (help, labels) = ("Switch-outs, by their reason.", [pid, comm, ("reason", reason)]);
                self.add("context_switches_total", help, &labels, Value::Count(count));
            }
        }
        for (outcome, count) in [("averaged", metrics.averaged), ("lost", metrics.lost)] {
            let help = "Switches that found the ring full.";
            self.add("switches_missed_total", help, &[("fate", outcome)], Value::Count(count));
        }
        for event in &metrics.counters {
            let mut name = format!("{}_total", super::key_of(event));
            // The event `context-switches` would be added to the switch-outs above, and count each twice.
            while self.0.contains_key(&name) {
                name.insert_str(0, "perf_");
            }
            let help = "A perf event's count, scaled for multiplexing.";
            let counts =
                processes.clone().filter_map(|(labels, it)| Some((labels, *it.counters.get(event)?)));
            counts.for_each(|(labels, count)| self.add(&name, help, &labels, Value::Count(count)));
        }
        self
    }

    pub(super) fn write(self, output: &mut dyn Write) -> io::Result<()> {
        let (mut registry, mut text) = (Registry::with_prefix("stackreel"), String::new());
        registry.register_collector(Box::new(self));
        prometheus_text::encode(&mut text, &registry).map_err(io::Error::other)?;
        // The library has no summaries. Ours are encoded as histograms, which have the same `_sum` and
        // `_count`; here they get their own type, and lose the one bucket that the library adds.
        let is_bucket = |line: &str| line.split_once('{').is_some_and(|(name, _)| name.ends_with("_bucket"));
        let text = text.replace(" histogram\n", " summary\n");
        text.lines().filter(|line| !is_bucket(line)).try_for_each(|line| writeln!(output, "{line}"))
    }
}

impl Collector for Metrics {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        for (name, (help, series)) in &self.0 {
            let (name, kind) = match (name.strip_suffix("_total"), series.last()) {
                (Some(name), _) => (name, MetricType::Counter),
                (None, Some((_, Value::Totals(..)))) => (&**name, MetricType::Histogram),
                (None, _) => (&**name, MetricType::Gauge),
            };
            let mut family = encoder.encode_descriptor(name, help, None, kind)?;
            for (labels, value) in series {
                let mut series = family.encode_family(labels)?;
                // In this format a counter's value is written as a gauge's is.
                match *value {
                    Value::Count(count) => series.encode_gauge(&count),
                    Value::Seconds(seconds) => series.encode_gauge(&seconds),
                    Value::Totals(sum, count) => series.encode_histogram::<NoLabelSet>(sum, count, &[], None),
                }?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_metric_is_declared_once_with_its_type() {
        let mut process =
            Activity { pid: 7, name: "a\"_bucket{\n".into(), preempted: 2, ..Activity::default() };
        process.on_cpu.record(1_500_000_000, 2);
        process.counters.insert("context-switches".into(), 3);
        let mut metrics = Scheduling::default();
        metrics.counters = vec!["context-switches".into(), "cycles".into()];
        *metrics.process(7, 0) = process;
        let mut text = Vec::new();
        Metrics::default().with_scheduler(&metrics).write(&mut text).unwrap();
        let text = String::from_utf8(text).unwrap().replace(r#"pid="7",comm="a\"_bucket{ ""#, "P");

        let declared: Vec<_> =
            text.lines().filter_map(|line| line.strip_prefix("# TYPE stackreel_")).collect();
        assert_eq!(
            declared,
            [
                "on_cpu_seconds summary",
                "runqueue_seconds summary",
                "context_switches_total counter",
                "switches_missed_total counter",
                "perf_context_switches_total counter",
            ]
        );
        for line in [
            r#"on_cpu_seconds{P,quantile="0.999"} 1.5"#,
            "on_cpu_seconds_sum{P} 3.0",
            "on_cpu_seconds_count{P} 2",
            r#"context_switches_total{P,reason="preempted"} 2"#,
            "perf_context_switches_total{P} 3",
        ] {
            assert!(text.contains(&format!("\nstackreel_{line}\n")), "no {line} in {text}");
        }
        assert!(!text.contains("_bucket") && !text.contains("runqueue_seconds{"), "{text}");
    }
}
