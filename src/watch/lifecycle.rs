//! Traces the stacks that start the targets' threads, and the signals that end the targets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::programs::RawTracePoint;

use super::deaths::Death;
use crate::linux::bpf::loading;
use crate::pipeline::{Time, ViewId};
use crate::sources::live::ebpf::machine::{Builds, object};
use crate::sources::live::ebpf::object::{Object, Record};
use crate::sources::live::sampling::{Plan, Report, Reports};

static OBJECT: Builds = object!("lifecycle");

const CATEGORY_BIRTH: u32 = 0;
/// Threads are started from shallow stacks, and the ring may be charged to a cgroup that is near its limit.
const STACK_BYTES: usize = 128 << 10;
const RING_BYTES: u64 = 1 << 20;

pub(super) struct LifecycleTracer {
    object: Object,
    view: ViewId,
}

impl LifecycleTracer {
    pub(super) fn open(plan: &Plan, view: ViewId) -> io::Result<Self> {
        let plan = Plan { stack_bytes: plan.stack_bytes.min(STACK_BYTES), ..plan.clone() };
        loading(|| {
            let mut object = Object::load(OBJECT, &plan, RING_BYTES, &[])?;
            for (name, place) in
                [("stackreel_birth", "sched_process_fork"), ("stackreel_death", "sched_process_exit")]
            {
                let program: &mut RawTracePoint = object.program(name)?.try_into()?;
                program.load()?;
                program.attach(place)?;
            }
            Ok(Self { object, view })
        })
    }

    pub(super) fn descriptor(&self) -> BorrowedFd<'_> {
        self.object.as_fd()
    }

    /// As [`Sampler::drain`](crate::sources::live::sampling::Sampler::drain). A death may come more than once.
    pub(super) fn drain(
        &mut self,
        now: Time,
        reports: &mut Reports,
        mut on_death: impl FnMut(Death),
    ) -> Time {
        let complete = self.object.drain(now, |record| match record {
            Record::Sample(taken) if taken.category == CATEGORY_BIRTH => {
                reports.push((taken.time, Report::Sample(taken.into_sample(self.view, &[1]))));
            }
            Record::Sample(taken) => {
                let [signal, is_oom_victim, ..] = taken.payload;
                on_death(Death {
                    pid: taken.task.pid,
                    signal: signal as i32,
                    is_oom_victim: is_oom_victim != 0,
                });
            }
            Record::Own(..) => {}
        });
        self.object.report_lost(CATEGORY_BIRTH, self.view, reports);
        complete
    }
}
