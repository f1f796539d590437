//! The source of a watch: a live source whose views are those of a report, for any language.
//!
//! Time off the CPU becomes `block`, and a Go process has its runtime's records instead. Threads and
//! goroutines are counted at each flush, and such a census ends in a sample that has no count.

mod lifecycle;
pub(super) mod lookout;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::LiveSource;
use super::go::{Gophers, Moment, Sum};
use super::sampling::{Death, PeriodicTask};
use crate::linux::clock::now;
use crate::pipeline::{
    BoxError, Change, Control, Event, Flow, RawSample, Source, Stack, Task, TaskEvent, Time, View, ViewId,
};

/// A Go process's records end with it, so they are read all along.
const SUMS_INTERVAL: Duration = Duration::from_millis(100);
const GOROUTINES_INTERVAL: Duration = Duration::from_secs(1);
/// How long an ended process keeps its heap, for the report of its end, while the watch goes on looking.
const WAKE: Duration = Duration::from_secs(5);

/// What the source knows beside its events.
#[derive(Clone, Default)]
pub(crate) struct News {
    /// The processes that were launched or named, and a running thread of each target.
    pub named: Vec<u32>,
    pub tasks: Vec<Task>,
    /// Those that have yet to be taken, if the kernel tells of them.
    pub deaths: Option<Vec<Death>>,
    /// As of the latest flush, or the end: processes that have ended but keep their heap, Go
    /// processes, and why views are empty or lack a program.
    pub ended: BTreeSet<u32>,
    pub gophers: BTreeSet<u32>,
    pub native_lacks: Vec<(&'static str, String)>,
    pub go_lacks: Vec<(&'static str, String)>,
    /// Whether the targets ran before the watch.
    pub is_attached: bool,
    /// The times of the watch's last two looks. It has reported on all that came before the first.
    looks: [Time; 2],
}

#[derive(Clone, Default)]
pub(crate) struct Bulletin(Arc<Mutex<News>>);

impl Bulletin {
    pub(crate) fn read(&self) -> MutexGuard<'_, News> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl News {
    /// Notes that the watch looks at it now.
    pub(crate) fn note_look(&mut self) {
        self.looks = [self.looks[1], now()];
    }
}

fn end_of_census(view: ViewId, time: Time) -> RawSample {
    RawSample { count: 0, ..RawSample::new(view, time, &[0], Stack::Absent) }
}

/// Wraps a live source for a watch.
pub(crate) struct Watched {
    source: LiveSource,
    bulletin: Bulletin,
    names: Vec<String>,
    /// The recording's first events, until they are read.
    opening: Vec<Event>,
    gophers: Gophers,
    sums: PeriodicTask,
    goroutines: PeriodicTask,
    /// The exits of first threads, which are held back so that the pipeline can still be told to
    /// free their processes' heaps. Each has the time at which its process last ran.
    exits: BTreeMap<u32, Time>,
    time: Time,
    is_counting: bool,
}

impl Watched {
    /// `source` was opened by a [`Live`](super::Live) that was given `bulletin`.
    pub(crate) fn new(mut source: LiveSource, bulletin: Bulletin) -> Self {
        let mut opening = source.take_ready();
        let (mut missing, mut names) = (Vec::from(View::of_go()), Vec::new());
        for event in &mut opening {
            if let Event::View(view) = event {
                let name = if view.name == View::OFF_CPU { View::BLOCK } else { &view.name }.to_owned();
                let own = missing.extract_if(.., |it| it.name == name).next();
                own.into_iter().filter(|it| !it.is_of_heap()).for_each(|own| **view = own);
                names.push(name);
            }
        }
        let after_views = 1 + names.len();
        names.extend(missing.iter().map(|view| view.name.clone()));
        opening.splice(after_views..after_views, missing.into_iter().map(|it| Event::View(Box::new(it))));
        Self {
            source,
            bulletin,
            names,
            opening,
            gophers: Gophers::new(),
            sums: PeriodicTask::every(SUMS_INTERVAL),
            goroutines: PeriodicTask::every(GOROUTINES_INTERVAL),
            exits: BTreeMap::new(),
            time: Time(0),
            is_counting: false,
        }
    }

    /// The id of one of Go's views, or of `threads`.
    pub(crate) fn view(&self, name: &str) -> ViewId {
        ViewId(self.names.iter().position(|it| it == name).expect("it is declared") as u32)
    }

    fn pass(&mut self, mut event: Event, events: &mut Vec<Event>) {
        self.time = self.time.max(event.time().unwrap_or_default());
        match &mut event {
            Event::Sample(sample) => match self.names[sample.view.0 as usize].as_str() {
                View::THREADS => self.is_counting &= sample.count > 0,
                View::BLOCK | View::MUTEX | View::THREAD_CREATE
                    if sample.task.is_some_and(|task| self.gophers.contains(task.pid)) =>
                {
                    return;
                }
                // Wakers and locks come and go without end.
                View::BLOCK | View::MUTEX => {
                    let delay = sample.values.last().copied().unwrap_or(0);
                    sample.values = [sample.count as i64, delay][..].into();
                    sample.labels.retain(|key, _| &**key == "state");
                }
                _ => {}
            },
            Event::Task(TaskEvent { task, change, time }) if task.pid == task.tid => match change {
                Change::Exited => {
                    self.exits.insert(task.pid, *time);
                    return;
                }
                Change::Exec(_) | Change::BornOf(_) => self.bury(task.pid, events),
                Change::Mapped(mapping) => self.gophers.notice(task.pid, mapping),
                _ => {}
            },
            Event::Task(TaskEvent { task, change: Change::Mapped(it), .. }) => {
                self.gophers.notice(task.pid, it)
            }
            _ => {}
        }
        events.push(event);
    }

    /// A report is about what takes memory now, so a process's heap ends with it. To the pipeline,
    /// that is what an `exec` means.
    fn bury(&mut self, pid: u32, events: &mut Vec<Event>) {
        self.gophers.forget(pid);
        if self.exits.remove(&pid).is_some() {
            let changes = [Change::Exec("".into()), Change::Exited];
            events.extend(changes.map(|it| Event::Task(TaskEvent::new(self.time, Task::leader(pid), it))));
        }
    }

    fn bury_the_ended(&mut self, events: &mut Vec<Event>) {
        let targets = self.source.targets();
        self.exits
            .iter_mut()
            .filter(|(pid, _)| targets.is_running(**pid))
            .for_each(|(_, ran)| *ran = self.time);
        let [settled, _] = self.bulletin.read().looks;
        let due = self.exits.iter().filter(|(_, ran)| ran.after(WAKE) < settled);
        due.map(|(pid, _)| *pid).collect::<Vec<_>>().into_iter().for_each(|pid| self.bury(pid, events));
    }

    /// With `is_for_report`, all is read now and the goroutines are given, and the news is brought up to date.
    fn read_go(&mut self, is_for_report: bool, events: &mut Vec<Event>) {
        let sums = [
            (View::ALLOCS, Sum::Heap(Moment::Now)),
            (View::BLOCK, Sum::Block),
            (View::MUTEX, Sum::Mutex),
            (View::THREAD_CREATE, Sum::ThreadCreations),
        ];
        let sums = sums.map(|(name, sum)| (name, self.view(name), sum));
        let (goroutine, threads) = (self.view(View::GOROUTINE), self.view(View::THREADS));
        let (gophers, targets, time) = (&mut self.gophers, self.source.targets(), self.time);
        self.sums.run(is_for_report, || {
            let samples = sums.iter().flat_map(|(_, view, sum)| gophers.sum(*sum, (*view, time), targets));
            events.extend(samples.map(Event::Sample));
        });
        self.goroutines.run(is_for_report, || gophers.count_goroutines(goroutine, targets));
        if !is_for_report {
            return;
        }
        let threads = events.iter().filter_map(|event| match event {
            Event::Sample(sample) if sample.view == threads => Some(sample),
            _ => None,
        });
        let census = gophers.goroutines((goroutine, time), &threads.collect::<Vec<_>>());
        events.extend(census.into_iter().chain([end_of_census(goroutine, time)]).map(Event::Sample));

        let views = sums.map(|(name, view, _)| (name, view));
        let views = views.into_iter().chain([(View::HEAP, views[0].1), (View::GOROUTINE, goroutine)]);
        let mut news = self.bulletin.read();
        let lacks = |(name, view)| gophers.lacks(view, name, |_| true).into_iter().map(move |it| (name, it));
        news.go_lacks = views.flat_map(lacks).collect();
        news.gophers = gophers.pids().collect();
        news.ended = self.exits.keys().copied().filter(|pid| !targets.is_running(*pid)).collect();
    }
}

impl Source for Watched {
    /// After a flush it goes on until the threads have been counted.
    fn read(&mut self, events: &mut Vec<Event>) -> Result<Flow, BoxError> {
        let (was_counting, mut read, mut end) = (self.is_counting, std::mem::take(&mut self.opening), None);
        let flow = loop {
            let flow = self.source.read(&mut read);
            end = read.pop_if(|event| matches!(event, Event::End(_))).or(end);
            read.drain(..).for_each(|event| self.pass(event, events));
            if !self.is_counting || !matches!(flow, Ok(Flow::More)) {
                break flow;
            }
        };
        self.bury_the_ended(events);
        self.read_go(was_counting || end.is_some(), events);
        events.extend(end);
        flow
    }

    fn control(&mut self, control: Control) -> Result<bool, BoxError> {
        self.is_counting |= control == Control::Flush;
        self.source.control(control)
    }
}
