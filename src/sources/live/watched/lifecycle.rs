//! Traces the stacks that start the targets' threads, and the signals that end the targets.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::programs::RawTracePoint;

use crate::linux::bpf::loading;
use crate::pipeline::{Time, ViewId};
use crate::sources::live::ebpf::object::{Object, Record};
use crate::sources::live::sampling::{Death, Hint, Plan, Report, Reports};

static OBJECT: &[u8] = crate::sources::live::ebpf::machine::object!("lifecycle");

const TOPIC_BIRTH: u32 = 0;
/// Threads are started from shallow stacks, and this memory may be a starving cgroup's.
const STACK_BYTES: usize = 128 << 10;
const RING_BYTES: u64 = 1 << 20;

pub(crate) struct LifecycleTracer {
    object: Object,
    view: ViewId,
}

impl LifecycleTracer {
    pub(crate) fn open(plan: &Plan, view: ViewId) -> io::Result<Self> {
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

    pub(crate) fn hint(&mut self, pid: u32, hint: &Hint) {
        self.object.hint(pid, hint);
    }

    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        self.object.as_fd()
    }

    /// As [`Sampler::drain`](crate::sources::live::sampling::Sampler::drain). A death may come more than once.
    pub(crate) fn drain(&mut self, now: Time, reports: &mut Reports, deaths: &mut Vec<Death>) -> Time {
        let complete = self.object.drain(now, |record| match record {
            Record::Sample(taken) if taken.topic == TOPIC_BIRTH => {
                reports.push((taken.time, Report::Sample(taken.into_sample(self.view, &[1]))));
            }
            Record::Sample(taken) => {
                let [signal, is_oom_victim, ..] = taken.facts;
                deaths.push(Death {
                    pid: taken.task.pid,
                    signal: signal as i32,
                    is_oom_victim: is_oom_victim != 0,
                });
            }
            Record::Own(..) => {}
        });
        self.object.report_lost(TOPIC_BIRTH, self.view, reports);
        complete
    }
}
