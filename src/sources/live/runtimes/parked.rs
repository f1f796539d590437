//! Lists a process's parked tasks and turns them into samples, for managed and native runtimes alike.

use crate::linux::clock::{self, now};
use crate::pipeline::{
    LabelValue, Labels, RandomSubset, RawSample, STATE_LABEL, SUSPENDED, Task, Time, ViewId,
};
use crate::runtimes::{Instance, Memory, ParkedTask, ParkedTasks};
use crate::sources::live::sampling::stackless;

/// Lists the tasks of one process, and tells its reader whether it has run since the last time.
#[derive(Default)]
pub(super) struct TaskLister {
    /// The process's CPU time when its tasks were last listed.
    listed_at: Option<u64>,
}

impl TaskLister {
    /// All parked tasks, or those that `subset` chooses.
    pub(super) fn list(
        &mut self,
        pid: u32,
        instance: &mut dyn Instance,
        memory: &dyn Memory,
        subset: Option<&mut RandomSubset>,
    ) -> ParkedTasks {
        let cpu_time = clock::process_cpu_time(pid);
        let has_run = std::mem::replace(&mut self.listed_at, cpu_time) != cpu_time || cpu_time.is_none();
        let mut choose = subset.map(|subset| |count| subset.choose(count));
        instance.parked_tasks(memory, now(), has_run, choose.as_mut().map(|it| it as _))
    }
}

/// The label that every parked task has.
pub(super) fn suspended() -> Labels {
    Labels::from([(STATE_LABEL.into(), LabelValue::Text(SUSPENDED.into()))])
}

/// The sample of `found`, under the thread `task`.
pub(super) fn parked_sample(
    view: ViewId,
    time: Time,
    task: Task,
    weight: i64,
    found: ParkedTask,
) -> RawSample {
    let mut sample = RawSample { labels: suspended(), ..stackless(view, time, task, &[weight]) };
    sample.labels.insert("task".into(), LabelValue::Text(found.name));
    found.frames.add_to(&mut sample);
    sample
}
