//! Metrics: the scheduler's, at the end of a run or all through it, and the run's own health.

mod health;
mod json;
mod programs;
mod prometheus;
mod server;
mod text;

use std::io::{self, Write};
use std::time::Duration;

pub use server::MetricsServer;

use crate::pipeline::{Event, Profile, Scheduling, Sink, Time};

const QUANTILES: [f64; 4] = [0.5, 0.95, 0.99, 0.999];

/// Takes the scheduler's metrics somewhere; see [`Export`].
pub trait Exporter: Send {
    /// Takes the metrics from the start of the run until now.
    fn export(&mut self, metrics: &Scheduling) -> io::Result<()>;
}

/// A way to write the scheduler's metrics.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MetricsFormat {
    /// A report for people, of all processes together.
    Text,
    /// The same for each process by itself, the busiest first.
    TextByProcess,
    /// JSON, for each process.
    Json,
    /// Prometheus's text format, for each process.
    Prometheus,
}

impl MetricsFormat {
    /// An exporter that writes this format to `output`.
    pub fn exporter<W: Write + Send>(self, output: W) -> impl Exporter + use<W> {
        Writer(self, output)
    }
}

struct Writer<W>(MetricsFormat, W);

impl<W: Write + Send> Exporter for Writer<W> {
    fn export(&mut self, metrics: &Scheduling) -> io::Result<()> {
        let mut output = io::BufWriter::new(&mut self.1);
        match self.0 {
            MetricsFormat::Text => text::write(metrics, false, &mut output),
            MetricsFormat::TextByProcess => text::write(metrics, true, &mut output),
            MetricsFormat::Json => json::write(metrics, &mut output),
            MetricsFormat::Prometheus => {
                prometheus::Metrics::default().with_scheduler(metrics).write(&mut output)
            }
        }?;
        output.flush()
    }
}

/// The sink that gives the scheduler's metrics to an [`Exporter`].
pub struct Export<E> {
    exporter: E,
    period: Option<Duration>,
    due: Option<Time>,
    so_far: Option<Scheduling>,
}

impl<E: Exporter> Export<E> {
    /// A sink that exports with each finished profile. It fails if the run had no such metrics.
    pub fn new(exporter: E) -> Self {
        Self { exporter, period: None, due: None, so_far: None }
    }

    /// Exports this often while the run goes on, too. The metrics come twice a second.
    #[must_use]
    pub fn every(self, period: Duration) -> Self {
        Self { period: Some(period), ..self }
    }
}

impl<E: Exporter> Sink for Export<E> {
    fn event(&mut self, event: &Event) -> io::Result<()> {
        let Some(period) = self.period else { return Ok(()) };
        match (event, &self.so_far) {
            (Event::Start(run), _) => self.due = Some(run.time.after(period)),
            (Event::Scheduled(span), _) => self.so_far.get_or_insert_default().add(span),
            (Event::Tick(now), Some(so_far)) if self.due.is_some_and(|due| *now >= due) => {
                self.due = Some(now.after(period));
                self.exporter.export(so_far)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn profile(&mut self, profile: &Profile) -> io::Result<()> {
        let metrics = self.so_far.as_ref().or(profile.scheduling());
        self.exporter.export(metrics.ok_or_else(|| {
            io::Error::other("the recording has no metrics of the scheduler; they take --pmu")
        })?)
    }
}

/// A perf event's name as a JSON key or part of a metric's name: `page-faults` becomes `page_faults`.
fn key_of(counter: &str) -> String {
    counter.chars().map(|it| if it.is_ascii_alphanumeric() { it.to_ascii_lowercase() } else { '_' }).collect()
}
