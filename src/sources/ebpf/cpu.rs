//! Samples with a BPF program on each CPU's timer, or on one of its counters.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::programs::ProgramFd;

use super::object::{Object, Record, loading};
use crate::pipeline::{Processes, Task, Time, ViewId};
use crate::sources::perf_event::{PerfEvent, Place, Settings};
use crate::sources::sampling::{Counter, Hint, Plan, Report, Reports, Sampler, SideRings};

static OBJECT: &[u8] = super::machine::object!("cpu");

/// The ring is to hold a tenth of a second of stacks this large.
const TYPICAL_STACK_BYTES: u64 = 64 << 10;
/// About what a timer's interrupt costs, beside the program.
const TICK_NANOSECONDS: u64 = 2500;
const MIN_RING_BYTES: u64 = 4 << 20;
/// The most that a machine with few CPUs gets; larger ones get more.
const MAX_RING_BYTES: u64 = 16 << 20;

pub(in crate::sources) struct CpuSampler {
    timers: Vec<PerfEvent>,
    program: ProgramFd,
    object: Object,
    cpus: Vec<u32>,
    view: ViewId,
    counter: Option<Counter>,
    cost: u64,
}

impl CpuSampler {
    pub(in crate::sources) fn open(plan: &Plan, view: ViewId, counter: Option<Counter>) -> io::Result<Self> {
        let cpus = plan.cpus.len() as u64;
        let wanted = TYPICAL_STACK_BYTES * cpus * 100_000_000 / plan.period;
        let ring_bytes = wanted.clamp(MIN_RING_BYTES, MAX_RING_BYTES * (cpus / 16).clamp(1, 4));
        loading(|| {
            let mut object = Object::load(OBJECT, plan, ring_bytes, &[])?;
            let program: &mut aya::programs::PerfEvent = object.program("stackreel_cpu")?.try_into()?;
            program.load()?;
            let program = program.fd()?.try_clone()?;
            Ok(Self { timers: Vec::new(), program, object, cpus: plan.cpus.clone(), view, counter, cost: 0 })
        })
    }
}

impl Sampler for CpuSampler {
    fn start(&mut self, period: u64, _: &[Task], side_band: &dyn SideRings) -> io::Result<()> {
        for &cpu in &self.cpus {
            let timer = match PerfEvent::open(Settings::trigger(self.counter, period), Place::Everyone, cpu) {
                // The CPU has gone offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                opened => opened?,
            };
            timer.run(self.program.as_fd())?;
            side_band.ring(cpu).map_or(Ok(()), |ring| timer.write_to(ring))?;
            timer.enable()?;
            self.timers.push(timer);
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.timers.clear();
    }

    fn has_rate(&self) -> bool {
        true
    }

    fn cost(&self) -> u64 {
        self.cost
    }

    fn hint(&mut self, pid: u32, hint: &Hint) {
        self.object.hint(pid, hint);
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.object.as_fd()]
    }

    fn drain(&mut self, now: Time, _: &Processes, reports: &mut Reports) -> Time {
        let complete = self.object.drain(now, |record| {
            let Record::Sample(taken) = record else { return };
            // The timer skips the ticks that fall due while the program runs, so the sample stands for them too.
            let [period, took, ..] = taken.facts;
            self.cost += took + TICK_NANOSECONDS;
            let weight = period * (1 + if self.counter.is_none() { took / period.max(1) } else { 0 });
            reports.push((taken.time, Report::Sample(taken.into_sample(self.view, &[weight as i64]))));
        });
        self.object.report_lost(0, self.view, reports);
        complete
    }
}
