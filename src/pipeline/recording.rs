//! The state that a pipeline keeps from the start of a recording to its end.

use super::aggregation::Aggregation;
use super::profile::ProfileBuilder;
use super::waits::{BusyThreads, Waits};
use super::{Catalog, Change, PipelineError, Processes, Run, Symbolizer, TaskEvent, Time, View, ViewId};

#[derive(Default)]
pub(super) struct Recording {
    /// Its time is that of the interval's start.
    pub run: Run,
    /// When the first interval began.
    pub start: Time,
    pub now: Time,
    /// Each with its count of lost samples.
    pub views: Vec<(View, u64)>,
    /// Where in the profile each view goes, and how many views earlier recordings brought.
    pub tables: Vec<usize>,
    pub earlier_views: usize,
    /// Views are known by their place, so none can be declared after one that was refused.
    has_refused_view: bool,
    pub warnings: Vec<String>,
    pub processes: Processes,
    pub catalog: Catalog,
    pub waits: Waits,
    pub busy_threads: BusyThreads,
}

impl Recording {
    pub(super) fn new(run: Run, earlier_views: usize) -> Self {
        Self { start: run.time, run, earlier_views, ..Self::default() }
    }

    pub(super) fn declare(&mut self, view: &View, profile: &mut ProfileBuilder) -> Result<(), PipelineError> {
        if std::mem::replace(&mut self.has_refused_view, true) {
            return Err(PipelineError::Protocol("a view after one that was refused"));
        }
        if view.default_value >= view.values.len() {
            return Err(PipelineError::Protocol("a view without its default value"));
        }
        self.tables.push(profile.add_view(view, self.earlier_views, &self.tables)?);
        self.views.push((view.clone(), 0));
        self.busy_threads.declare(view);
        self.has_refused_view = false;
        Ok(())
    }

    pub(super) fn view(&mut self, id: ViewId) -> Result<&mut (View, u64), PipelineError> {
        let view = self.views.get_mut(id.0 as usize);
        view.ok_or(PipelineError::Protocol("samples of a view that it had not declared"))
    }

    /// Applies `change` to the tables of processes and code, and fills in whether it ends its process.
    pub(super) fn apply(&mut self, change: &mut TaskEvent) {
        self.processes.apply(change);
        self.busy_threads.observe(change);
        change.ends_process =
            matches!(change.change, Change::Exited) && !self.processes.is_running(change.task.pid);
        if let Change::Mapped(mapping) = &change.change {
            self.catalog.add_mapping(mapping);
        }
        self.catalog.generated.apply(change);
    }

    /// Forgets the processes that ended long before `now`, with their generated code.
    pub(super) fn expire(&mut self, now: Time) {
        self.processes.expire(now);
        self.busy_threads.expire(now);
        self.catalog.generated.retain(&self.processes);
    }

    /// Adds this recording's sums to `profile`, with their names.
    pub(super) fn export(
        &self,
        symbolizer: &dyn Symbolizer,
        aggregator: &Aggregation,
        profile: &mut ProfileBuilder,
    ) {
        let Self { run, catalog, tables, .. } = self;
        profile.add_run(run, self.now.0.saturating_sub(run.time.0), &self.warnings);
        self.views.iter().zip(tables).for_each(|((_, lost), table)| profile.add_lost(*table, *lost));
        profile.add_busy_threads(self.busy_threads.threads());
        let stacks = catalog.export(symbolizer, profile);
        let origin_of = |id| {
            let mut origin = catalog.origin(id);
            origin.labels.extend(run.labels.clone());
            origin
        };
        profile.files.absorb(aggregator.files.export(origin_of, &stacks));
        profile.latencies.add(&aggregator.latencies, &stacks);
        profile.add_sums(aggregator, tables, origin_of, stacks, aggregator.memory_history());
    }
}
