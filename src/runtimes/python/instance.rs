//! Implements `Build` for a CPython binary, and `Instance` for a process that runs it.

use std::sync::Arc;

#[cfg(feature = "live")]
use super::bpf;
use super::reader::Reader;
use super::{Interpreter, PythonBuild, gil};
use crate::pipeline::{ManagedStack, RawSample, Routine, Stack, Time};
use crate::runtimes::{BpfRecord, Build, Choose, Instance, Memory, ParkedTasks, ThreadFrames};

impl Build for PythonBuild {
    fn instance(self: Arc<Self>, pid: u32, bias: u64) -> Box<dyn Instance> {
        Box::new(Reader::new(pid, Interpreter { build: self, bias }))
    }

    #[cfg(feature = "live")]
    fn bpf_value(&self, number: u32, bias: u64) -> Option<Vec<u8>> {
        Some(bpf::map_value(self, number, bias))
    }

    #[cfg(feature = "live")]
    fn bpf_program_key(&self) -> Option<u32> {
        Some(crate::runtimes::program::program_key(&self.code))
    }
}

impl Instance for Reader {
    fn frames(&mut self, memory: &dyn Memory, now: Time, tid: u32, with_task: bool) -> Option<ThreadFrames> {
        let (stack, holds_gil) = self.inspect(memory, now).thread(tid, with_task)?;
        Some(gil::labelled(stack, holds_gil))
    }

    #[cfg(feature = "live")]
    fn read_records(&mut self, memory: &dyn Memory, records: &[BpfRecord]) -> Option<ThreadFrames> {
        bpf::read_records(self, memory, records)
    }

    /// Gives the eval loop's addresses to a sample without Python frames, as when BPF did not know the
    /// process yet. The pipeline then marks it as truncated if its native stack passes through the loop.
    fn complete(&mut self, _: &dyn Memory, _: Time, _: Option<u32>, sample: &mut RawSample) -> Vec<Routine> {
        let has_native_stack = !matches!(sample.stack, Stack::Absent | Stack::Named(_));
        if has_native_stack && sample.managed.as_ref().is_none_or(|it| it.frames.is_empty() && !it.is_cut) {
            let thread = sample.managed.take().and_then(|it| it.thread.clone());
            sample.managed =
                Some(Arc::new(ManagedStack { thread, ..self.interpreter.stack(Vec::new(), false) }));
        }
        Vec::new()
    }

    fn thread_name(&mut self, memory: &dyn Memory, now: Time, tid: u32) -> Option<Arc<str>> {
        self.inspect(memory, now).name(tid)
    }

    fn parked_tasks(
        &mut self,
        memory: &dyn Memory,
        now: Time,
        has_run: bool,
        choose: Option<Choose<'_>>,
    ) -> ParkedTasks {
        self.inspect(memory, now).suspended(has_run, choose)
    }

    fn has_tasks(&self) -> bool {
        self.cache.suspended.has_any()
    }
}
