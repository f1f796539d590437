//! Every sample in its order, for the formats that list them. Names and sizes are known only at
//! the end, so samples are kept until then, at about a dozen bytes each.

mod heap_blocks;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::pipeline::{
    Change, Event, Labels, Location, Processes, Profile, RuntimeAddress, Site, Stack, StackId, StackTree,
    Table, Task, TaskEvent, Time, UnwoundSample, Values, View,
};
use heap_blocks::{HeapBlocks, HeapView};

/// The fields that many samples have in common, which are stored once.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Shared {
    /// An index of [`Timeline::views`].
    pub view: usize,
    pub task: Option<Task>,
    pub thread_name: Option<String>,
    pub labels: Labels,
    pub cpu: Option<u32>,
    pub count: u64,
    heap_view: Option<HeapView>,
}

pub(crate) struct Sample<'a> {
    pub recording: usize,
    pub time: Time,
    pub shared: &'a Shared,
    pub stack: StackId,
    pub values: Values,
}

pub(crate) enum Entry<'a> {
    Sample(Sample<'a>),
    Task(usize, &'a TaskEvent),
}

#[derive(Clone, Default)]
pub(crate) struct Timeline {
    /// For each sample, as varints: the change in time, its `shared`, its stack and its values.
    log: Vec<u8>,
    latest: Time,
    shared: IndexSet<Shared, FxBuildHasher>,
    /// All recordings' views, each with its recording's number.
    views: Vec<(usize, View)>,
    /// The task events, each with its recording's number and its offset in `log`.
    tasks: Vec<(usize, usize, TaskEvent)>,
    /// Each frame's address and location, which has names only if it came with them.
    pub frames: Vec<(RuntimeAddress, Location)>,
    pub stacks: StackTree,
    /// Whether any sample has frames but neither addresses nor a thread, as in pprof and folded stacks.
    pub has_bare_frames: bool,
    /// That of the first recording that tells, as `uname -m` names it.
    pub arch: Option<String>,

    heap_blocks: HeapBlocks,
    recordings: usize,
    first_view: usize,
    labels: Labels,
    frame_numbers: FxHashMap<(RuntimeAddress, Site), u32>,
    /// For each stack in `log`, the stack that is shown once the profile's `Detail` has been applied.
    shown: Vec<StackId>,
}

impl Timeline {
    pub(crate) fn event(&mut self, event: &Event) {
        self.heap_blocks.observe(event);
        match event {
            Event::Start(run) => {
                (self.recordings, self.first_view) = (self.recordings + 1, self.views.len());
                self.labels = run.labels.clone();
                self.arch = self.arch.take().or(Some(run.arch.clone()).filter(|it| !it.is_empty()));
                self.frame_numbers.clear();
            }
            Event::View(view) => self.views.push((self.recordings, (**view).clone())),
            // A process's JIT routines are not kept: perf reads them from that process's own perf map.
            Event::Task(TaskEvent { change: Change::Compiled(_), task, .. }) if *task != Task::KERNEL => {}
            Event::Task(event) => self.tasks.push((self.recordings, self.log.len(), event.clone())),
            _ => {}
        }
    }

    pub(crate) fn sample(&mut self, sample: &UnwoundSample<'_>) {
        let UnwoundSample { raw, thread_name, frames, process_labels, catalog, .. } = sample;
        self.has_bare_frames |= matches!(raw.stack, Stack::Named(_)) && raw.task.is_none();
        // A capture of version 1 tells only by its registers.
        if let (None, Stack::Raw(snapshot)) = (&self.arch, &raw.stack) {
            self.arch = snapshot.registers().arch().name().map(Into::into);
        }
        let mut stack = StackId::EMPTY;
        for frame in frames.iter().rev() {
            let number = *self.frame_numbers.entry((frame.address, frame.site)).or_insert_with(|| {
                self.frames.push((frame.address, catalog.location(frame.site)));
                self.frames.len() as u32 - 1
            });
            stack = self.stacks.push(stack, number);
        }
        let of_call = raw.file_call.as_ref().map(|call| call.labels());
        let labels = [*process_labels, of_call.as_ref(), Some(&raw.labels), Some(&self.labels)];
        for (view, heap_view, values) in self.heap_blocks.add(raw) {
            let shared = Shared {
                heap_view,
                view: self.first_view + view.0 as usize,
                task: raw.task,
                thread_name: thread_name.map(str::to_owned),
                labels: labels.into_iter().flatten().flat_map(Labels::clone).collect(),
                cpu: raw.cpu,
                count: raw.count,
            };
            let elapsed = raw.time.0.wrapping_sub(std::mem::replace(&mut self.latest, raw.time).0);
            let numbers = [elapsed, self.shared.insert_full(shared).0 as u64, stack.index() as u64];
            for number in numbers.into_iter().chain(values.iter().map(|value| *value as u64)) {
                prost::encoding::encode_varint(number, &mut self.log);
            }
        }
    }

    /// Drops the samples once a profile has been written, since the next interval numbers its sites anew. The
    /// processes that are alive are kept.
    pub(crate) fn restart(&mut self) {
        let Self { views, tasks, mut heap_blocks, recordings, first_view, labels, latest, arch, .. } =
            std::mem::take(self);
        let (mut processes, mut routines) = (Processes::default(), Vec::new());
        for (.., event) in tasks.into_iter().filter(|(recording, ..)| *recording == recordings) {
            match event.change {
                Change::Compiled(_) => routines.push(event),
                _ => processes.apply(&event),
            }
        }
        processes.expire(latest);
        let tasks = processes.describe(latest).into_iter().chain(routines);
        let tasks = tasks.map(|event| (recordings, 0, event)).collect();
        heap_blocks.begin_interval();
        *self = Self { views, tasks, heap_blocks, recordings, first_view, labels, arch, ..Self::default() };
    }

    pub(crate) fn view(&self, shared: &Shared) -> &View {
        &self.views[shared.view].1
    }

    /// Applies the profile's `Detail` to the stacks, after the last sample. With `plumbing`, no frame is
    /// hidden.
    pub(crate) fn show(&mut self, profile: &Profile, plumbing: bool) {
        let Some(original) = &profile.original else { return };
        let named = self.named_locations(&original.locations);
        let mut frames = IndexSet::<_, FxBuildHasher>::default();
        (self.stacks, self.shown) = original.reshape(
            (&self.stacks, named.into_iter()),
            plumbing || original.detail.plumbing,
            |index, location| frames.insert_full((self.frames[index].0, location)).0 as u32,
        );
        self.frames = frames.into_iter().collect();
    }

    /// For each frame, the location in `all` that has its names, or else its own.
    pub(crate) fn named_locations<'a>(&'a self, all: &'a [Location]) -> Vec<&'a Location> {
        let found = self.frames.iter().zip(self.indices_in(all));
        found.map(|((_, bare), index)| index.map_or(bare, |it| &all[it])).collect()
    }

    /// For each frame, the index of the location in `all` that has its names.
    fn indices_in(&self, all: &[Location]) -> Vec<Option<usize>> {
        let place = |it: &'_ Location| (it.kind, it.binary.clone(), it.offset);
        let find = |(_, location): &(_, Location)| match all.binary_search(location) {
            Ok(exact) => Some(exact),
            // Without its names, a location sorts just before itself. Generated code can have several.
            Err(next) => {
                let is_there = |index| all.get(index).is_some_and(|found| place(found) == place(location));
                (location.symbols.is_empty() && is_there(next) && !is_there(next + 1)).then_some(next)
            }
        };
        self.frames.iter().map(find).collect()
    }

    /// The tasks' changes, and the samples that the profile's filter kept, of `table` or of all.
    pub(crate) fn entries<'a>(
        &'a self,
        profile: &'a Profile,
        table: Option<&'a Table>,
    ) -> impl Iterator<Item = Entry<'a>> {
        let locations = self.indices_in(profile.locations());
        // Views are matched as in a merge: by name, or failing that by what they measure.
        let table_of = |view: &View| {
            let tables = || profile.tables().iter();
            tables()
                .find(|it| it.view.name == view.name)
                .or_else(|| tables().find(|it| it.view.is_like(view)))
        };
        let is_wanted = |(_, view): &(_, View)| {
            table.is_none_or(|it| table_of(view).is_some_and(|own| std::ptr::eq(own, it)))
        };
        let is_wanted: Vec<_> = self.views.iter().map(is_wanted).collect();

        let (mut log, mut tasks, mut time) = (self.log.as_slice(), self.tasks.iter().peekable(), Time(0));
        let mut is_shown = self.heap_blocks.entry_filter();
        std::iter::from_fn(move || {
            loop {
                if let Some((recording, _, event)) =
                    tasks.next_if(|(_, place, _)| *place <= self.log.len() - log.len())
                {
                    return Some(Entry::Task(*recording, event));
                }
                let mut number = || prost::encoding::decode_varint(&mut log).ok();
                time.0 = time.0.wrapping_add(number()?);
                let (shared, stack) = (&self.shared[number()? as usize], StackId::at(number()? as usize));
                let stack = self.shown.get(stack.index()).copied().unwrap_or(stack);
                let (recording, view) = &self.views[shared.view];
                let mut values: Vec<_> = view.values.iter().filter_map(|_| Some(number()? as i64)).collect();
                if is_shown(shared.heap_view, &mut values)
                    && is_wanted[shared.view]
                    && !profile.hides(view, shared.task, &shared.labels)
                    && profile.keeps(self.stacks.frames(stack).filter_map(|it| locations[it as usize]))
                {
                    let (recording, values) = (*recording, values[..].into());
                    return Some(Entry::Sample(Sample { recording, time, shared, stack, values }));
                }
            }
        })
    }
}
