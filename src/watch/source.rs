//! The source of a watch: a live source whose views are those of a report, for any language.
//!
//! Time off the CPU becomes `block`, and a runtime that keeps its own profiles gives those instead.
//! Threads and tasks are dumped at each flush, and each dump ends in [`Event::GaugeRead`].

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use super::targets::{Flush, TargetEvent};
use crate::pipeline::{
    BoxError, Change, Control, Event, Flow, STATE_LABEL, Source, Task, TaskEvent, Time, View, ViewId,
};
use crate::runtimes::ProfileKind;
use crate::sources::LiveSource;
use crate::sources::live::runtimes::RuntimeProfiles;
use crate::sources::live::sampling::PeriodicTask;

/// A runtime's own profiles end with its process, so they are read all along.
const SUMS_INTERVAL: Duration = Duration::from_millis(100);
const TASKS_INTERVAL: Duration = Duration::from_secs(1);
/// How long an ended process keeps its heap, for the report of its end, while the watch goes on looking.
const HEAP_RETENTION: Duration = Duration::from_secs(5);

pub(super) struct WatchSource {
    source: LiveSource,
    monitor: Sender<TargetEvent>,
    /// Times up to which the monitor has handled everything, and the latest of them.
    handled: Receiver<Time>,
    handled_until: Time,
    names: Vec<String>,
    /// The recording's first events, until they are read.
    header: Vec<Event>,
    profiles: RuntimeProfiles,
    sums: PeriodicTask,
    tasks: PeriodicTask,
    /// The exits of main threads, by pid, with the time at which the process last ran. They are held back,
    /// since the pipeline can free the heap of a process only before it has ended.
    exits: BTreeMap<u32, Time>,
    time: Time,
    is_dumping: bool,
}

impl WatchSource {
    /// `source` was opened with [`sampler::open`](super::sampler::open).
    pub(super) fn new(mut source: LiveSource, monitor: Sender<TargetEvent>, handled: Receiver<Time>) -> Self {
        let mut header = source.take_ready();
        let (mut missing, mut names) = (Vec::from(View::of_go()), Vec::new());
        for event in &mut header {
            if let Event::View(view) = event {
                let name = if view.name == View::OFF_CPU { View::BLOCK } else { &view.name }.to_owned();
                let own = missing.extract_if(.., |it| it.name == name).next();
                own.into_iter().filter(|it| !it.is_of_heap()).for_each(|own| **view = own);
                names.push(name);
            }
        }
        let after_views = 1 + names.len();
        names.extend(missing.iter().map(|view| view.name.clone()));
        header.splice(after_views..after_views, missing.into_iter().map(|it| Event::View(Box::new(it))));
        Self {
            profiles: RuntimeProfiles::new(source.runtimes().clone()),
            source,
            monitor,
            handled,
            handled_until: Time(0),
            names,
            header,
            sums: PeriodicTask::every(SUMS_INTERVAL),
            tasks: PeriodicTask::every(TASKS_INTERVAL),
            exits: BTreeMap::new(),
            time: Time(0),
            is_dumping: false,
        }
    }

    /// The id of one of a report's views.
    pub(super) fn view(&self, name: &str) -> ViewId {
        ViewId(self.names.iter().position(|it| it == name).expect("it is declared") as u32)
    }

    fn pass(&mut self, mut event: Event, events: &mut Vec<Event>) {
        self.time = self.time.max(event.time().unwrap_or_default());
        match &mut event {
            Event::Sample(sample) => match self.names[sample.view.0 as usize].as_str() {
                View::BLOCK | View::MUTEX | View::THREAD_CREATE
                    if sample.task.is_some_and(|task| self.profiles.contains(task.pid)) =>
                {
                    return;
                }
                // Labels for wakers and locks would grow without bound.
                View::BLOCK | View::MUTEX => {
                    let delay = sample.values.last().copied().unwrap_or(0);
                    sample.values = [sample.count as i64, delay][..].into();
                    sample.labels.retain(|key, _| &**key == STATE_LABEL);
                }
                _ => {}
            },
            Event::GaugeRead(_) => self.is_dumping = false,
            Event::Task(TaskEvent { task, change, time, .. }) if task.pid == task.tid => match change {
                Change::Exited => {
                    self.exits.insert(task.pid, *time);
                    return;
                }
                Change::Exec(_) | Change::BornOf(_) => self.release(task.pid, events),
                Change::Mapped(mapping) => self.profiles.notice(task.pid, mapping),
                _ => {}
            },
            Event::Task(TaskEvent { task, change: Change::Mapped(it), .. }) => {
                self.profiles.notice(task.pid, it)
            }
            _ => {}
        }
        events.push(event);
    }

    /// A report is about what takes memory now, so the heap of an ended process is freed.
    fn release(&mut self, pid: u32, events: &mut Vec<Event>) {
        self.profiles.forget(pid);
        if self.exits.remove(&pid).is_some() {
            let exit = TaskEvent::new(self.time, Task::leader(pid), Change::Exited);
            events.extend([Event::FreedAll(pid), Event::Task(exit)]);
        }
    }

    fn release_reported(&mut self, events: &mut Vec<Event>) {
        let targets = self.source.targets();
        self.exits
            .iter_mut()
            .filter(|(pid, _)| targets.is_running(**pid))
            .for_each(|(_, ran)| *ran = self.time);
        self.handled_until = self.handled.try_iter().last().unwrap_or(self.handled_until);
        let due = self.exits.iter().filter(|(_, ran)| ran.after(HEAP_RETENTION) < self.handled_until);
        due.map(|(pid, _)| *pid).collect::<Vec<_>>().into_iter().for_each(|pid| self.release(pid, events));
    }

    /// With `is_for_report`, it reads everything now, adds the tasks, and tells the monitor.
    fn read_runtimes(&mut self, is_for_report: bool, events: &mut Vec<Event>) {
        let sums = [
            (View::ALLOCS, ProfileKind::HeapWithPending),
            (View::BLOCK, ProfileKind::Block),
            (View::MUTEX, ProfileKind::Mutex),
            (View::THREAD_CREATE, ProfileKind::ThreadCreations),
        ];
        let sums = sums.map(|(name, sum)| (name, self.view(name), sum));
        let (tasks, threads) = (self.view(View::GOROUTINE), self.view(View::THREADS));
        let (profiles, targets, time) = (&mut self.profiles, self.source.targets(), self.time);
        self.sums.run(is_for_report, || {
            let samples =
                sums.iter().flat_map(|(_, view, sum)| profiles.changes(*sum, (*view, time), targets));
            events.extend(samples.map(Event::Sample));
        });
        self.tasks.run(is_for_report, || profiles.count_tasks(tasks, targets));
        if !is_for_report {
            return;
        }
        let threads = events.iter().filter_map(|event| match event {
            Event::Sample(sample) if sample.view == threads => Some(sample),
            _ => None,
        });
        let dump = profiles.tasks((tasks, time), &threads.collect::<Vec<_>>());
        events.extend(dump.into_iter().map(Event::Sample).chain([Event::GaugeRead(tasks)]));

        let views = sums.map(|(name, view, _)| (name, view));
        let views = views.into_iter().chain([(View::HEAP, views[0].1), (View::GOROUTINE, tasks)]);
        let lacks = |(name, view)| profiles.lacks(view, name, |_| true).into_iter().map(move |it| (name, it));
        let _ = self.monitor.send(TargetEvent::Flushed(Flush {
            ended: self.exits.keys().copied().filter(|pid| !targets.is_running(*pid)).collect(),
            runtime_pids: profiles.pids().collect(),
            runtime_gaps: views.flat_map(lacks).collect(),
        }));
    }
}

impl Source for WatchSource {
    /// After a flush it goes on until the threads have been dumped.
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let (was_dumping, mut read, mut end) = (self.is_dumping, std::mem::take(&mut self.header), None);
        let flow = loop {
            let flow = self.source.read(&mut read);
            end = read.pop_if(|event| matches!(event, Event::End(_))).or(end);
            read.drain(..).for_each(|event| self.pass(event, events));
            if !self.is_dumping || !matches!(flow, Ok(Flow::More)) {
                break flow;
            }
        };
        self.release_reported(events);
        self.read_runtimes(was_dumping || end.is_some(), events);
        events.extend(end);
        flow
    }

    fn set_pipeline_thread(&mut self, tid: u32) {
        self.source.set_pipeline_thread(tid);
    }

    fn control(&mut self, control: Control) -> Result<bool, BoxError> {
        self.is_dumping |= control == Control::Flush;
        self.source.control(control)
    }
}
