//! Turns records into events, in two steps: into items for the reorder queue, and on release into events.

use std::num::NonZeroUsize;
use std::sync::Arc;

use lru::LruCache;
use perf_event_open_sys::bindings as sys;
use rustc_hash::FxHashMap;
use smart_default::SmartDefault;

use super::modules::Modules;
use super::order::ReorderQueue;
use super::stacks::{Stacks, stacks};
use crate::formats::perf::{Attributes, Body, Header, MappedFile, Metadata, Record, Sample, file};
use crate::pipeline::{
    Change, Event, Loss, RawSample, Run, RuntimeAddress, Stack, Task, TaskEvent, Time, ValueType, View,
    ViewId,
};

/// `perf record --off-cpu` appends its sums as samples with times from here on.
const SUMMED_TIME: u64 = u64::MAX << 32;

/// How many deferred call chains are kept for samples that still wait for their turn.
const MAX_DEFERRED: NonZeroUsize = NonZeroUsize::new(16_384).unwrap();

/// Events are known by their index among the attributes until their views are declared.
pub(super) enum Item {
    Sample { event: usize, sample: Box<RawSample>, deferred: Option<u64> },
    Task(Task, Change),
    Mapped(Task, MappedFile),
    Lost { event: usize, count: u64 },
}

#[derive(SmartDefault)]
pub(super) struct Translator {
    pub metadata: Metadata,
    /// The time of the earliest sample so far.
    pub first_sample: Option<u64>,
    subject: Option<Arc<str>>,
    now: Option<Time>,
    views: FxHashMap<usize, ViewId>,
    pub modules: Modules,
    /// The latest count of each counter, by its id and, if it is inherited, its thread.
    counts: FxHashMap<(u64, u32), u64>,
    #[default(LruCache::sparse(MAX_DEFERRED))]
    deferred: LruCache<u64, Vec<RuntimeAddress>>,
    /// What the kernel reported as lost, and what perf read as lost when it ended. Both count the same.
    lost_in_rings: u64,
    lost_at_end: u64,
    throttled: u64,
}

impl Translator {
    pub(super) fn new(metadata: Metadata) -> Self {
        Self { metadata, ..Self::default() }
    }

    /// Queues what a record stands for, and returns its time, or `None` if it is malformed.
    pub(super) fn queue(
        &mut self,
        header: Header,
        bytes: &[u8],
        queue: &mut ReorderQueue<Item>,
    ) -> Option<u64> {
        if header.kind >= file::FIRST_OWN_RECORD {
            return self.metadata.add_record(header, bytes).map(|()| 0);
        }
        let event = self.metadata.event_of(header, bytes)?;
        let layout = self.metadata.events[event].layout;
        let Record { time, body } = Record::parse(header, bytes, &layout)?;
        // Where some records have no time, only the order in the file relates them to the others.
        let sort_time = match time {
            Some(u64::MAX) => 0,
            Some(SUMMED_TIME..) => queue.newest,
            Some(time) if layout.sample_id_all => time,
            _ => queue.newest.max(time.unwrap_or(0)),
        };
        let item = match body {
            Body::Sample(sample) => {
                self.queue_sample(header, &sample, event, sort_time, queue);
                return Some(sort_time);
            }
            _ if header.is_of_guest() => return Some(sort_time),
            Body::Mapped(_, file) if header.mode() == sys::PERF_RECORD_MISC_KERNEL => {
                Item::Mapped(Task::KERNEL, file)
            }
            Body::Compiled(routine) => Item::Task(Task::KERNEL, Change::Compiled([routine].into())),
            Body::Mapped(task, file) => Item::Mapped(task, file),
            Body::Named { task, name, by_exec } => {
                let name: Arc<str> = String::from_utf8_lossy(name).into();
                self.subject = self.subject.take().or(Some(name.clone()).filter(|_| by_exec));
                Item::Task(task, if by_exec { Change::Exec(name) } else { Change::Named(name) })
            }
            // perf synthesizes a fork for each process that was already running, but those inherit no
            // mappings.
            Body::Forked { task, parent } if sort_time == 0 && time.is_some() && task.pid != parent.pid => {
                Item::Task(task, Change::Found)
            }
            Body::Forked { task, parent } => Item::Task(task, Change::BornOf(parent)),
            Body::Exited(task) => Item::Task(task, Change::Exited),
            Body::Lost(count) => {
                self.lost_in_rings = self.lost_in_rings.saturating_add(count);
                Item::Lost { event, count }
            }
            Body::LostSamples(count) if sort_time != 0 => Item::Lost { event, count },
            other => {
                match other {
                    Body::LostSamples(count) => self.lost_at_end = self.lost_at_end.saturating_add(count),
                    Body::Throttled => self.throttled += 1,
                    Body::Deferred { cookie, chain } => {
                        drop(self.deferred.put(cookie, chain.iter().map(RuntimeAddress).collect()))
                    }
                    _ => {}
                }
                return Some(sort_time);
            }
        };
        queue.push(sort_time, item, size_of::<Event>() + header.size);
        Some(sort_time)
    }

    fn queue_sample(
        &mut self,
        header: Header,
        sample: &Sample<'_>,
        event: usize,
        sort_time: u64,
        queue: &mut ReorderQueue<Item>,
    ) {
        let attributes = &self.metadata.events[event];
        let Stacks { kernel, user, deferred } = stacks(header, sample, &attributes.layout, &self.metadata);
        let period = sample.period.or(attributes.period).or(nominal_period(attributes)).unwrap_or(1);
        let time = sample.time.map_or(0, |time| if time < SUMMED_TIME { time } else { sort_time });
        let raw = RawSample {
            task: sample.task,
            cpu: sample.cpu,
            kernel,
            ..RawSample::new(ViewId(0), Time(time), &[], user)
        };
        self.first_sample = Some(self.first_sample.map_or(time, |first| first.min(time)));

        let mut push = |event, period: u64, raw: RawSample| {
            let sample = RawSample { values: [i64::try_from(period).unwrap_or(i64::MAX)][..].into(), ..raw };
            let bytes = size_of::<Event>() + header.size;
            queue.push(sort_time, Item::Sample { event, sample: Box::new(sample), deferred }, bytes);
        };
        if sample.counters.is_empty() {
            return push(event, period, raw);
        }
        // One event samples, and each of its group gets what it has counted since the last time.
        let thread = sample.task.filter(|_| attributes.is_inherited).map_or(0, |task| task.tid);
        for &(id, count) in &sample.counters {
            if let Some(event) = self.metadata.event_with(id)
                && let period @ 1.. =
                    count.saturating_sub(self.counts.insert((id, thread), count).unwrap_or(0))
            {
                push(event, period, raw.clone());
            }
        }
    }

    fn begin(&mut self, events: &mut Vec<Event>) -> Time {
        if let Some(now) = self.now {
            return now;
        }
        let time = Time(self.first_sample.unwrap_or(0));
        let subject = self.subject.as_deref().unwrap_or_default().into();
        let arch = self.metadata.arch.clone().unwrap_or_default();
        events.push(Event::Start(Box::new(Run { subject, arch, ..Run::new(Run::PERF_DATA, time) })));
        events.push(Event::Task(TaskEvent::new(time, Task::default(), Change::Named("swapper".into()))));
        for event in 0..self.metadata.events.len() {
            if !self.metadata.events[event].is_dummy() {
                self.view(event, events);
            }
        }
        *self.now.insert(time)
    }

    fn view(&mut self, event: usize, events: &mut Vec<Event>) -> ViewId {
        let next = ViewId(self.views.len() as u32);
        *self.views.entry(event).or_insert_with(|| {
            let attributes = &self.metadata.events[event];
            let name = attributes.name();
            let value = if attributes.is_clock() {
                ValueType::new("cpu", "nanoseconds")
            } else {
                ValueType::new(&name, "count")
            };
            let period = attributes.period.or(nominal_period(attributes)).unwrap_or(0);
            events.push(Event::View(Box::new(View { period, ..View::new(&name, value) })));
            next
        })
    }

    /// Appends the event of an item that the reorder queue has released.
    pub(super) fn release(&mut self, sort_time: u64, item: Item, events: &mut Vec<Event>) {
        let now = self.begin(events).max(Time(sort_time));
        self.now = Some(now);
        let time = if sort_time == 0 { now } else { Time(sort_time) };
        let event = match item {
            Item::Sample { event, sample, deferred } => {
                let late = deferred
                    .map(|cookie| Stack::Chain(self.deferred.get(&cookie).cloned().unwrap_or_default()));
                let (view, stack) = (self.view(event, events), late.unwrap_or(sample.stack));
                Event::Sample(RawSample { view, stack, ..*sample })
            }
            Item::Task(task, change) => Event::Task(TaskEvent::new(time, task, change)),
            Item::Mapped(task, file) => {
                let mapping = match task {
                    Task::KERNEL => self.modules.of_kernel(file, &self.metadata),
                    _ => Some(self.modules.of_user(file, time, &self.metadata)),
                };
                let Some(mapping) = mapping else { return };
                Event::Task(TaskEvent::new(time, task, Change::Mapped(mapping)))
            }
            Item::Lost { event, count } => Event::Lost(Loss::new(self.view_of_loss(event, events), count)),
        };
        events.push(event);
    }

    /// Events share rings, so a loss may be reported by one that takes no samples.
    fn view_of_loss(&mut self, event: usize, events: &mut Vec<Event>) -> ViewId {
        if self.views.is_empty() || !self.metadata.events[event].is_dummy() {
            self.view(event, events)
        } else {
            ViewId(0)
        }
    }

    pub(super) fn finish(&mut self, name: &str, mut warnings: Vec<String>, events: &mut Vec<Event>) {
        let now = self.begin(events);
        if let count @ 1.. = self.lost_at_end.saturating_sub(self.lost_in_rings) {
            self.release(0, Item::Lost { event: 0, count }, events);
        }
        if self.views.is_empty() {
            self.view(0, events);
        }
        if let times @ 1.. = self.throttled {
            warnings.push(format!(
                "the kernel paused the sampling in {name} {times} times, so its totals are too low"
            ));
        }
        events.extend(warnings.into_iter().map(Event::Warning).chain([Event::End(now)]));
    }
}

/// The kernel gives a clock that is asked for a frequency a fixed period.
fn nominal_period(attributes: &Attributes) -> Option<u64> {
    1_000_000_000u64.checked_div(attributes.frequency.filter(|_| attributes.is_clock())?)
}
