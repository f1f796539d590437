//! Traces system calls with a pair of BPF programs at the entry to and the exit from system calls.
//!
//! `bpf/io_batches.h` says what becomes of a call in the kernel.

mod batches;
mod calls;
mod counters;
mod layout;
mod names;
mod options;
mod paths;
mod selection;
mod signature;
mod sockets;
mod table;

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use aya::programs::BtfTracePoint;
use aya::programs::tp_btf::BtfTracePointLink;
use indexmap::IndexSet;
pub use options::IoOptions;
use rustc_hash::{FxBuildHasher, FxHashMap};
pub use selection::{Syscalls, UnknownCall};

use super::ModeSpec;
use super::ebpf::assemble::split;
use super::ebpf::machine::{Builds, object};
use super::ebpf::object::{Object, Record};
use super::sampling::{LiveError, Plan, Report, Reports, Sampler, Start};
use crate::linux::bpf::{Kernel, loading};
use crate::linux::procfs;
use crate::pipeline::{Change, Event, FileCall, Processes, RawSample, Task, TaskEvent, Time, View, ViewId};
use batches::{Batches, growth};
use counters::Counters;
use layout::{CallRecord, IS_TRACED, NEVER_RETURNS, OVERFLOWS_PER_CALL, PathRecord, Sums};
use names::Names;
use paths::Paths;

pub(super) static MODE: ModeSpec = ModeSpec {
    views: |_, _| vec![View::io()],
    open: |_, options, setup| {
        let kernel = setup.kernel.ok_or_else(|| LiveError::needs_ebpf("tracing file calls"))?;
        let sampler = IoSampler::open(kernel, setup.plan, &options.io, setup.view(View::IO));
        sampler.map(|it| setup.add(it)).map_err(LiveError::Ebpf)
    },
    works_without_perf: |_| false,
    why_empty: |_, _| Some("none of the calls that are traced was made".into()),
};

static OBJECT: Builds = object!("io");

const RING_BYTES: u64 = 8 << 20;

/// Each with its tracepoint, in the order of attaching: exits first, so that no call is seen without its end.
const PROGRAMS: [(&str, &str); 3] = [
    ("stackreel_io_end", "sched_process_exit"),
    ("stackreel_io_exit", "sys_exit"),
    ("stackreel_io_enter", "sys_enter"),
];

/// The program for calls that never return. It takes time to load, so that is done only if one is traced.
const LAST_CALLS: (&str, &str) = ("stackreel_io_last", "sys_enter");

const OVERFLOW: &str = "system calls came faster than they could be read; the totals are exact, but some \
                        calls have [unknown] for their thread and path. A larger ring or a filter helps";

pub(crate) struct IoSampler {
    programs: Vec<(&'static str, &'static str)>,
    links: Vec<BtfTracePointLink>,
    object: Object,
    counters: Counters,
    view: ViewId,
    /// The text that a path must contain. The kernel's filter is coarser, so it is checked again here.
    wanted: String,
    names: Names,
    paths: Paths,
    batches: Batches,
    /// The batches that have grown, and whose sums are still to be read.
    grown: IndexSet<usize, FxBuildHasher>,
    /// By thread, the stack of the call whose record comes next.
    stacks: FxHashMap<u32, RawSample>,
    /// The index of each overflow counter, and its sums when they were last reported.
    overflows: Vec<(usize, Sums)>,
}

impl IoSampler {
    pub(crate) fn open(kernel: &Kernel, plan: &Plan, options: &IoOptions, view: ViewId) -> io::Result<Self> {
        let possible = aya::util::nr_cpus().map_err(|(_, error)| error)?;
        let config = options.config(possible, (0..possible as u32).filter(|cpu| !plan.chosen.contains(*cpu)));
        let plan =
            Plan { stack_bytes: if options.omits_stacks { 0 } else { plan.stack_bytes }, ..plan.clone() };
        let traced = || config.calls.iter().enumerate().filter(|(_, call)| call.traits & IS_TRACED != 0);
        let mut programs = PROGRAMS.to_vec();
        programs.extend(traced().any(|(_, call)| call.traits & NEVER_RETURNS != 0).then_some(LAST_CALLS));
        loading(|| {
            let ring_bytes = options.ring_bytes.unwrap_or(RING_BYTES);
            let mut object = Object::load(OBJECT, &plan, ring_bytes, &[("io", bytemuck::bytes_of(&config))])?;
            for &(name, tracepoint) in &programs {
                <&mut BtfTracePoint>::try_from(object.program(name)?)?.load(tracepoint, kernel.btf()?)?;
            }
            let overflows =
                traced().flat_map(|(index, _)| OVERFLOWS_PER_CALL * index..OVERFLOWS_PER_CALL * (index + 1));
            Ok(Self {
                programs,
                links: Vec::new(),
                counters: Counters::new(object.map("sets")?, object.map("global_state")?)?,
                object,
                view,
                wanted: options.path.clone(),
                names: Names::new(),
                paths: Paths::default(),
                batches: Batches::new(view, !options.omits_stacks),
                grown: IndexSet::default(),
                stacks: FxHashMap::default(),
                overflows: overflows.map(|index| (index, Sums::default())).collect(),
            })
        })
    }

    fn poll(&mut self, reports: &mut Reports) {
        for index in self.grown.drain(..) {
            self.batches.update(index, |serial| self.counters.batch(index, serial), reports);
        }
    }

    fn report_overflow(&mut self, reports: &mut Reports) {
        for (index, reported) in &mut self.overflows {
            let Some(values) = growth(reported, self.counters.overflow(*index)) else { continue };
            let call = FileCall {
                path: Some(FileCall::UNKNOWN.into()),
                error: (*index & 1 != 0).then(|| FileCall::UNKNOWN.into()),
                is_sampled_out: *index & 2 != 0,
                ..self.names.call(*index / OVERFLOWS_PER_CALL, None)
            };
            let sample = self.batches.bare(call, values);
            reports.push((sample.time, Report::Warning(OVERFLOW.into())));
            reports.push((sample.time, Report::Event(Event::Sample(sample))));
        }
    }
}

impl Sampler for IoSampler {
    fn start(&mut self, _: Start<'_>) -> io::Result<()> {
        self.counters.begin_epoch();
        self.batches.complete = self.batches.complete.max(crate::linux::clock::now());
        loading(|| {
            for &(name, _) in &self.programs {
                let program: &mut BtfTracePoint = self.object.program(name)?.try_into()?;
                let link = program.attach()?;
                self.links.push(program.take_link(link)?);
            }
            Ok(())
        })
    }

    fn stop(&mut self) {
        self.links.clear();
    }

    fn observe(&mut self, events: &[Event], _: &Processes) {
        for event in events {
            if let Event::Task(TaskEvent { time, task, change: Change::Exited, .. }) = event {
                self.paths.note_exit(*time, task.tid);
            }
        }
        // `/proc` has a folder for every tid, whichever process it is in.
        self.paths.expire(self.batches.complete, |tid| procfs::is_gone(Task::leader(tid)));
    }

    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        vec![self.object.as_fd()]
    }

    fn drain(&mut self, now: Time, _: &Processes, reports: &mut Reports) -> Time {
        // The records that opened these batches are in the ring by now.
        self.grown.extend(self.counters.grown());
        let Self { object, names, paths, batches, stacks, wanted, view, .. } = self;
        let mut latest = batches.complete;
        let complete = object.drain(now, |record| match record {
            Record::Sample(taken) => drop(stacks.insert(taken.task.tid, taken.into_sample(*view, &[]))),
            Record::Own(layout::RECORD_CALL, bytes) => {
                let Some((mut record, rest)) = split::<CallRecord>(bytes) else { return };
                latest = latest.max(Time(record.time));
                let [path, second_path] = paths.of(&record, rest);
                let call = FileCall {
                    path,
                    second_path,
                    flags: names.flags(record.flags),
                    error: names.error(record.result),
                    result: (record.is_listed != 0).then_some(record.result),
                    is_sampled_out: record.is_sampled_out != 0,
                    ..names.call(record.call as usize, Some(record.number))
                };
                let taken = (record.has_stack != 0).then(|| stacks.remove(&record.tid)).flatten();
                // A thread that execs comes out with its process's id.
                if record.result == 0 && call.name.starts_with("execve") {
                    record.tid = record.pid;
                }
                batches.open(&record, Some(call).filter(|it| it.touches(wanted)), taken, reports);
            }
            Record::Own(kind, bytes) => match (kind, split::<PathRecord>(bytes)) {
                (layout::RECORD_PATH, Some((record, path))) => {
                    paths.learn(record, &String::from_utf8_lossy(path))
                }
                (layout::RECORD_SOCKET, Some((record, name))) => {
                    paths.learn(record, sockets::format(name).as_deref().unwrap_or(FileCall::UNKNOWN))
                }
                (layout::RECORD_THREAD_END, Some((record, _))) => {
                    paths.forget(record.tid);
                    stacks.remove(&record.tid);
                }
                _ => {}
            },
        });
        let unread = if complete == now { Vec::new() } else { self.grown.iter().copied().collect() };
        self.poll(reports);
        self.grown.extend(unread);
        self.report_overflow(reports);
        self.object.report_lost(layout::CATEGORY_UNFOLLOWED, self.view, reports);
        let complete = complete.max(latest.min(now));
        self.batches.complete = complete;
        self.batches.expire(complete);
        complete
    }

    fn finish(&mut self, end: Time, _: &Processes, reports: &mut Reports) {
        self.batches.complete = self.batches.complete.min(end);
        self.grown.extend(self.batches.indices());
        self.poll(reports);
    }
}
