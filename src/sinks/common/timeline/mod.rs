//! Every sample in its order, for the formats that list them. Names and sizes are known only at
//! the end, so samples wait in a temporary file until then.

mod heap_blocks;
mod listing;
pub(crate) mod records;
mod spill;

use std::io;
use std::path::PathBuf;

use rustc_hash::FxHashMap;

use crate::pipeline::{
    Change, Event, Labels, Location, Processes, Profile, Site, Stack, Task, TaskEvent, Time, UnwoundSample,
    View,
};
use heap_blocks::HeapBlocks;
pub(crate) use listing::{Entry, Listing, Sample};
use records::{Label, Measure, Record};
use spill::SpillLog;

#[derive(Clone, Default)]
pub(crate) struct Timeline {
    log: SpillLog,
    /// Whether it is for a reader that names frames itself, as perf does. That needs the changes to tasks, and
    /// every native frame.
    is_by_address: bool,
    /// All recordings' views.
    views: Vec<View>,
    /// Each has names only if it came with them.
    locations: Vec<Location>,
    /// Those of `locations` that are generated code, whose names may come or change after their first sample.
    generated: Vec<GeneratedSite>,
    heap_blocks: HeapBlocks,
    /// Whether any sample has frames but neither addresses nor a thread, as in pprof and folded stacks.
    pub has_bare_frames: bool,
    /// That of the first recording that tells, as `uname -m` names it.
    pub arch: Option<String>,
    open: Recording,
}

#[derive(Clone, Copy)]
struct GeneratedSite {
    /// Its index among the timeline's locations.
    location: usize,
    recording: u32,
    slot: u32,
}

/// What is known of the open recording.
#[derive(Clone, Default)]
struct Recording {
    /// From 1.
    number: u32,
    first_view: usize,
    labels: Labels,
    /// The indices of the timeline's locations.
    sites: FxHashMap<Site, u32>,
    /// The time of the latest sample.
    latest: Time,
    /// What the next interval must begin with.
    processes: Processes,
    kernel_routines: Vec<TaskEvent>,
}

impl Timeline {
    /// Its temporary file goes in `folder`, or else in the system's.
    pub(crate) fn new(is_by_address: bool, folder: Option<PathBuf>) -> Self {
        Self { is_by_address, log: SpillLog::new(folder), ..Self::default() }
    }

    pub(crate) fn event(&mut self, event: &Event) -> io::Result<()> {
        self.heap_blocks.observe(event);
        match event {
            Event::Start(run) => {
                let (number, first_view) = (self.open.number + 1, self.views.len());
                self.open =
                    Recording { number, first_view, labels: run.labels.clone(), ..Recording::default() };
                self.arch = self.arch.take().or(Some(run.arch.clone()).filter(|it| !it.is_empty()));
            }
            Event::View(view) => self.views.push((**view).clone()),
            Event::Tick(now) => self.open.processes.expire(*now),
            Event::Task(event) if self.is_by_address => {
                match event.change {
                    // perf reads a process's JIT routines from that process's own perf map.
                    Change::Compiled(_) if event.task != Task::KERNEL => return Ok(()),
                    Change::Compiled(_) => self.open.kernel_routines.push(event.clone()),
                    _ => self.open.processes.apply(event),
                }
                self.log.push(&Record::of_task(self.open.number, event))?;
            }
            _ => {}
        }
        Ok(())
    }

    pub(crate) fn sample(&mut self, sample: &UnwoundSample<'_>) -> io::Result<()> {
        let UnwoundSample { raw, thread_name, frames, process_labels, catalog, .. } = sample;
        self.has_bare_frames |= matches!(raw.stack, Stack::Named(_)) && raw.task.is_none();
        // A capture of version 1 tells only by its registers.
        if let (None, Stack::Raw(snapshot)) = (&self.arch, &raw.stack) {
            self.arch = snapshot.registers().arch().name().map(Into::into);
        }
        let (open, mut locations) = (&mut self.open, vec![0; frames.len()]);
        open.latest = raw.time;
        for (frame, index) in frames.iter().zip(&mut locations).rev() {
            *index = *open.sites.entry(frame.site).or_insert_with(|| {
                if let Site::Generated(slot) = frame.site {
                    self.generated.push(GeneratedSite {
                        location: self.locations.len(),
                        recording: open.number,
                        slot,
                    });
                }
                self.locations.push(catalog.location(frame.site));
                self.locations.len() as u32 - 1
            });
        }
        let of_call = raw.file_call.as_ref().map(|call| call.labels());
        let labels = [*process_labels, of_call.as_ref(), Some(&raw.labels), Some(&open.labels)];
        let measures = self.heap_blocks.add(raw).map(|(view, heap_view, values)| Measure {
            view: (open.first_view + view.0 as usize) as u32,
            heap_view: heap_view.map(|it| it as u32),
            values: values.into(),
        });
        let sample = records::Sample {
            measures: measures.collect(),
            thread_name: thread_name.map(Into::into),
            labels: labels
                .into_iter()
                .flatten()
                .flatten()
                .map(|(key, value)| Label::new(key, value))
                .collect(),
            cpu: raw.cpu,
            count: raw.count,
            locations,
            addresses: frames.iter().map(|frame| frame.address.0).collect(),
        };
        let (time, task) = (raw.time.0, raw.task.map(Into::into));
        self.log.push(&Record { time, task, recording: open.number, sample: Some(sample), change: None })
    }

    /// Its locations, with the names that generated code has in `profile`.
    fn final_locations<'a>(&'a self, profile: &'a Profile) -> Vec<&'a Location> {
        let mut all: Vec<_> = self.locations.iter().collect();
        for &GeneratedSite { location, recording, slot } in &self.generated {
            let first = all[location];
            let last = profile.generated_location((self.open.number - recording) as usize, slot);
            // A caller of the library may hand the sink a profile of other events.
            all[location] =
                last.filter(|it| (&it.binary, it.offset) == (&first.binary, first.offset)).unwrap_or(first);
        }
        all
    }

    /// Drops the samples once a profile has been written, since the next interval numbers its sites anew. The
    /// processes that are alive are kept.
    pub(crate) fn restart(&mut self) -> io::Result<()> {
        self.log.clear();
        self.heap_blocks.begin_interval();
        (self.locations, self.generated, self.open.sites, self.has_bare_frames) = Default::default();
        let Recording { number, latest, processes, kernel_routines, .. } = &mut self.open;
        processes.expire(*latest);
        let events = processes.describe(*latest);
        events.iter().chain(&*kernel_routines).try_for_each(|it| self.log.push(&Record::of_task(*number, it)))
    }
}
