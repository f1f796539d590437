//! A run's counts and this process's costs, in Prometheus's text format.
#![expect(clippy::disallowed_methods, reason = "the edge at which this process measures itself")]

use std::io::{self, Write};

use rustix::time::{ClockId, clock_gettime};

use super::programs::Programs;
use super::prometheus::{Metrics, Value};
use crate::pipeline::{Event, Site, Time, UnwoundSample};

#[derive(Default)]
pub(super) struct Health {
    /// Each view's name, and its numbers of samples that were taken, lost and truncated.
    views: Vec<(String, [u64; 3])>,
    warnings: u64,
    now: Time,
    programs: Option<Programs>,
    #[cfg(feature = "push")]
    pub push: Option<crate::sinks::PushHealth>,
}

impl Health {
    fn count(&mut self, view: u32, kind: usize, count: u64) {
        if let Some((_, counts)) = self.views.get_mut(view as usize) {
            counts[kind] = counts[kind].saturating_add(count);
        }
    }

    pub(super) fn event(&mut self, event: &Event) {
        match event {
            Event::Start(_) => self.views.clear(),
            Event::View(view) => self.views.push((view.name.clone(), [0; 3])),
            Event::Lost(loss) => self.count(loss.view.0, 1, loss.samples),
            Event::Warning(_) => self.warnings += 1,
            Event::Tick(now) => self.now = *now,
            Event::Scheduled(span) => self.programs.get_or_insert_default().add(span, self.now),
            _ => {}
        }
    }

    pub(super) fn sample(&mut self, sample: &UnwoundSample<'_>) {
        let is_cut = sample.frames.last().is_some_and(|frame| frame.site == Site::Truncated);
        self.count(sample.raw.view.0, 0, sample.raw.count);
        self.count(sample.raw.view.0, 2, if is_cut { sample.raw.count } else { 0 });
    }

    pub(super) fn write(&self, output: &mut dyn Write) -> io::Result<()> {
        let kinds = [
            ("samples_total", "Samples that were taken."),
            ("samples_lost_total", "Samples that found a ring full."),
            ("samples_truncated_total", "Samples whose stack is not whole."),
        ];
        let mut metrics = Metrics::default();
        for (view, counts) in &self.views {
            for ((name, help), count) in kinds.into_iter().zip(counts) {
                metrics.add(name, help, &[("view", view)], Value::Count(*count));
            }
        }
        let used = clock_gettime(ClockId::ProcessCPUTime);
        let used = Value::Seconds(used.tv_sec as f64 + used.tv_nsec as f64 / 1e9);
        metrics.add("self_cpu_seconds_total", "The profiler's own time on a CPU.", &[], used);
        for (name, help, count) in self.counts() {
            metrics.add(name, help, &[], Value::Count(count));
        }
        self.programs.iter().map(|it| &it.sums).fold(metrics, Metrics::with_scheduler).write(output)
    }

    /// The name, the help and the value of each metric that has no labels.
    fn counts(&self) -> Vec<(&'static str, &'static str, u64)> {
        let mut all = vec![("warnings_total", "Warnings of the run.", self.warnings)];
        let statm = std::fs::read_to_string("/proc/self/statm").unwrap_or_default();
        let pages = statm.split(' ').nth(1).and_then(|it| it.parse::<u64>().ok());
        let bytes = pages.map(|pages| pages * rustix::param::page_size() as u64);
        all.extend(bytes.map(|bytes| ("self_resident_bytes", "The profiler's resident memory.", bytes)));
        let open = std::fs::read_dir("/proc/self/fd").map(|it| it.count() as u64);
        all.extend(open.map(|open| ("self_open_descriptors", "The profiler's open descriptors.", open)));
        #[cfg(feature = "push")]
        all.extend(self.push.iter().map(|it| it.counts()).flat_map(|it| {
            [
                ("push_sent_total", "Requests that the server took.", it.sent),
                ("push_sent_bytes_total", "Bytes of the requests that the server took.", it.sent_bytes),
                ("push_retries_total", "Tries that failed, and are made again.", it.retries),
                ("push_refused_total", "Requests that the server refused.", it.refused),
                ("push_dropped_total", "Requests that were given up.", it.dropped),
                ("push_queued", "Requests that wait.", it.queued),
                ("push_queued_bytes", "Bytes of the requests that wait.", it.queued_bytes),
            ]
        }));
        all
    }
}
