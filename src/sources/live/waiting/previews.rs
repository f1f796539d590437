//! Shows long waits to the readers of runtimes such as HotSpot and V8, while their process is alive.
//!
//! A wait's stack is reported when the wait ends. If that is because its process exits, there is no memory left to
//! name its frames from, and a reader can name only those that it has seen before.

use std::time::Duration;

use rustc_hash::FxHashMap;

use super::tracer::WaitTracer;
use crate::pipeline::{Processes, Task, Time, ViewId};
use crate::sources::live::sampling::{Report, Reports};
use crate::sources::live::threads::{ThreadReader, ThreadSnapshot};

const PERIOD: Duration = Duration::from_millis(200);
const LONG_WAIT: Duration = Duration::from_millis(100);
/// The most threads that are read in one period. The longest waits go first.
const MAX_THREADS: usize = 64;

/// The report of a blocked thread, if its process has a reader that needs one.
pub(super) fn preview(reader: &ThreadReader, snapshot: &ThreadSnapshot) -> Option<(Time, Report)> {
    (!snapshot.is_running() && reader.instances.table.is_on_native_stack(snapshot.task.pid))
        .then(|| (snapshot.time, Report::Preview(snapshot.clone().into_sample(ViewId(0), &[]))))
}

#[derive(Default)]
pub(super) struct Previews {
    due: Time,
    /// When each wait began that has been shown and still goes on.
    shown: FxHashMap<Task, u64>,
}

impl Previews {
    /// Reports each long wait once. With no such runtime among the `targets`, it reads nothing.
    pub(super) fn look(
        &mut self,
        now: Time,
        targets: &Processes,
        (tracer, reader): (&mut WaitTracer, &mut ThreadReader),
        reports: &mut Reports,
    ) {
        if now < self.due {
            return;
        }
        self.due = now.after(PERIOD);
        let is_wanted = |task: &Task| reader.instances.table.is_on_native_stack(task.pid);
        if !targets.running().any(|task| is_wanted(&task)) {
            return;
        }
        let blocked = tracer.blocked().unwrap_or_default();
        self.shown.retain(|task, since| blocked.get(task).is_some_and(|it| it.since == *since));
        let mut waits: Vec<_> = blocked.iter().map(|(task, it)| (it.since, *task)).collect();
        waits.retain(|(since, task)| {
            Time(*since).after(LONG_WAIT) < now && !self.shown.contains_key(task) && is_wanted(task)
        });
        waits.sort_unstable();
        waits.truncate(MAX_THREADS);
        self.shown.extend(waits.iter().map(|&(since, task)| (task, since)));
        let snapshots = reader.read(&waits.into_iter().map(|(_, task)| task).collect::<Vec<_>>());
        reports.extend(snapshots.iter().filter_map(|it| preview(reader, it)));
    }
}
