//! Samples with a BPF program on each CPU's timer. It copies exactly the live stack, and it
//! follows targets through `fork` in the kernel, so the briefest process is sampled too.

mod assemble;
mod layout;
mod load;
mod ring;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use super::live::{Hint, Plan, Report, Reports, Sampler};
use super::perf_event::{PerfEvent, Place, Settings, SideBand};
use crate::pipeline::{Task, Time};
use assemble::Assembler;
use load::Programs;

pub(super) struct EbpfSampler {
    timers: Vec<PerfEvent>,
    programs: Programs,
    cpus: Vec<u32>,
    assembler: Assembler,
    /// The kernel's count of lost samples, as last reported.
    lost: u64,
}

impl EbpfSampler {
    pub(super) fn open(plan: &Plan) -> io::Result<(Self, SideBand)> {
        let programs = Programs::load(plan)?;
        let side_band = SideBand::open(&[Place::Everyone], plan)?;
        let assembler = Assembler::default();
        Ok((Self { timers: Vec::new(), programs, cpus: plan.cpus.clone(), assembler, lost: 0 }, side_band))
    }
}

impl Sampler for EbpfSampler {
    fn name(&self) -> &'static str {
        "ebpf"
    }

    fn start(&mut self, period: u64, _: &[Task], side_band: &SideBand) -> io::Result<()> {
        for &cpu in &self.cpus {
            let timer = match PerfEvent::open(Settings::timer(period), Place::Everyone, cpu) {
                // The CPU has gone offline.
                Err(error) if error.raw_os_error() == Some(libc::ENODEV) => continue,
                opened => opened?,
            };
            timer.run(self.programs.sampler.as_fd())?;
            side_band.ring(cpu).map_or(Ok(()), |ring| timer.write_to(ring))?;
            timer.enable()?;
            self.timers.push(timer);
        }
        Ok(())
    }

    fn stop(&mut self) {
        self.timers.clear();
    }

    /// Without it, Go's stacks are only cut where they switch.
    fn hint(&mut self, pid: u32, Hint::Go(distance): Hint) {
        let _ = self.programs.go_programs.insert(pid, distance, 0);
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.programs.ring.as_fd()]
    }

    fn drain(&mut self, now: Time, reports: &mut Reports) -> Time {
        let is_drained = self.programs.ring.drain(|record| {
            reports.extend(self.assembler.add(record).map(|sample| (sample.time, Report::Sample(sample))));
        });
        let lost = self.programs.lost.get(&0, 0).unwrap_or(self.lost);
        if lost > self.lost {
            reports
                .push((self.assembler.latest, Report::Lost(lost - std::mem::replace(&mut self.lost, lost))));
        }
        // A record that is still being written hides the finished ones behind it.
        let seen = if is_drained { now } else { self.assembler.latest.min(now) };
        self.assembler.earliest_unfinished().map_or(seen, |time| time.min(seen))
    }
}
