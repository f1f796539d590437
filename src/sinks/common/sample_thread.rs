//! Finds a sample's thread. pprof has no threads, so a converted file has the labels `comm`, `pid` and `tid` instead.

use crate::pipeline::{LabelValue, Labels, Origin, Task};

/// The thread of a sample, as far as it is known.
#[derive(Clone, Copy)]
pub(crate) struct SampleThread<'a> {
    pub pid: Option<u32>,
    pub tid: Option<u32>,
    pub name: Option<&'a str>,
}

impl<'a> SampleThread<'a> {
    /// Takes from `labels` what the sample itself lacks.
    pub(crate) fn new(task: Option<Task>, name: Option<&'a str>, labels: &'a Labels) -> Self {
        let id = |key: &str| labels.get(key)?.to_string().parse().ok();
        let (pid, tid) = task.map_or_else(|| (id("pid"), id("tid")), |it| (Some(it.pid), Some(it.tid)));
        let name = name.or_else(|| match labels.get("comm")? {
            LabelValue::Text(name) => Some(&**name),
            LabelValue::Number(_) => None,
        });
        Self { pid, tid, name }
    }

    pub(crate) fn of(Origin { thread, labels }: &'a Origin) -> Self {
        Self::new(thread.as_ref().and_then(|it| it.task), thread.as_ref().map(|it| &*it.name), labels)
    }

    /// Its ids, if both are known.
    pub(crate) fn task(self) -> Option<Task> {
        Some(Task { pid: self.pid?, tid: self.tid? })
    }
}
