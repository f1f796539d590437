//! The view `resident`: sampled pages until they are released, in rows that add up to the kernel's total.

use rustc_hash::FxHashMap;

use super::{Accumulation, Change, Event, RawSample, TaskEvent, ValueType, View, ViewId};

impl View {
    /// The name of the view of resident memory.
    pub const RESIDENT: &'static str = "resident";

    /// In `resident`, the stack of what a process held when the run began.
    pub const BEFORE_THE_RUN: &'static str = "[before the run]";

    /// In `resident`, the stack of what the kernel counts and no sample accounts for.
    pub const UNATTRIBUTED: &'static str = "[unattributed]";

    /// In `resident`, the leaf frame of a thread's stack.
    pub const THREAD_STACK: &'static str = "[thread stack]";

    /// Bytes of anonymous, shared and swapped memory, sampled every `period` of them. It has three kinds of sample:
    ///
    /// | [`block`](RawSample::block) | [`count`](RawSample::count) | Its value is |
    /// |---|---|---|
    /// | Some | 1 | What a page stands for, until [`Event::Released`] |
    /// | Some | 0 | What its process held before the run |
    /// | None | 0 | The kernel's total for its process, from now on |
    ///
    /// In a profile, the row of the latest total has only what the others leave of it. If the pages are more than
    /// the total, they are scaled down to it.
    pub fn resident(period: u64) -> Self {
        let view = Self::new(Self::RESIDENT, ValueType::new(Self::RESIDENT, "bytes"));
        Self {
            period,
            period_type: ValueType::new("space", "bytes"),
            accumulation: Accumulation::Gauge,
            ..view
        }
    }
}

/// Which of a recording's views is `resident`.
#[derive(Clone, Copy, Default)]
pub(super) struct ResidentView {
    declared: u32,
    pub id: Option<ViewId>,
}

impl ResidentView {
    /// Takes in the recording's next view.
    pub(super) fn declare(&mut self, view: &View) {
        if view.name == View::RESIDENT && view.values == View::resident(0).values {
            self.id.get_or_insert(ViewId(self.declared));
        }
        self.declared += 1;
    }
}

/// The kernel's total, and what the pages added up to at that time. Later pages and releases move both alike.
#[derive(Clone)]
struct Total<T> {
    bytes: i128,
    sampled: i128,
    about: T,
}

#[derive(Clone)]
struct Process<T> {
    pages: FxHashMap<u64, (i128, T)>,
    sampled: i128,
    earlier: Vec<(i128, T)>,
    /// No more than the lowest total can be left from before the run.
    lowest_total: i128,
    total: Option<Total<T>>,
    has_ended: bool,
}

impl<T> Default for Process<T> {
    fn default() -> Self {
        let (pages, earlier, lowest_total) = (FxHashMap::default(), Vec::new(), i64::MAX.into());
        Self { pages, sampled: 0, earlier, lowest_total, total: None, has_ended: false }
    }
}

/// `bytes` times `part` over `whole`, if that is less.
fn scaled(bytes: i128, part: i128, whole: i128) -> i128 {
    if part < whole { bytes * part / whole } else { bytes }
}

impl<T> Process<T> {
    fn rows(&self) -> impl Iterator<Item = ResidentRow<'_, T>> {
        let earlier_sum = self.earlier.iter().map(|(bytes, _)| bytes).sum::<i128>();
        let (total, sampled) = self.total.as_ref().map_or((earlier_sum, 0), |it| (it.bytes, it.sampled));
        let rest = (total - sampled).max(0);
        let earlier_left = earlier_sum.min(rest).min(self.lowest_total);
        let pages = self.pages.values().map(move |(bytes, it)| (it, 1, scaled(*bytes, total, sampled)));
        let earlier =
            self.earlier.iter().map(move |(bytes, it)| (it, 0, scaled(*bytes, earlier_left, earlier_sum)));
        let unattributed = self.total.iter().map(move |it| (&it.about, 0, rest - earlier_left));
        let all = pages.chain(earlier).chain(unattributed).filter(|(.., bytes)| *bytes > 0);
        all.map(|(about, count, bytes)| ResidentRow { about, count, bytes: bytes as i64 })
    }
}

/// What a sample comes to in the end.
pub(crate) struct ResidentRow<'a, T> {
    pub about: &'a T,
    pub count: u64,
    pub bytes: i64,
}

/// Keeps a `T` for each sample of `resident` that still counts. An exec releases a process's memory. After an exit it
/// counts as it was then, until the interval ends.
#[derive(Clone)]
pub(crate) struct ResidentPages<T> {
    view: ResidentView,
    by_pid: FxHashMap<u32, Process<T>>,
    /// Ended processes whose pids have been given to others.
    replaced: Vec<Process<T>>,
}

impl<T> Default for ResidentPages<T> {
    fn default() -> Self {
        Self { view: ResidentView::default(), by_pid: FxHashMap::default(), replaced: Vec::new() }
    }
}

impl<T> ResidentPages<T> {
    /// The view `resident`, if the recording has it.
    pub(crate) fn view(&self) -> Option<ViewId> {
        self.view.id
    }

    pub(crate) fn observe(&mut self, event: &Event) {
        match event {
            Event::View(view) => self.view.declare(view),
            _ if self.by_pid.is_empty() => {}
            Event::Released(free) => {
                if let Some(process) = self.by_pid.get_mut(&free.pid) {
                    process.sampled -= process.pages.remove(&free.block).map_or(0, |(bytes, _)| bytes);
                }
            }
            Event::FreedAll(pid) => drop(self.by_pid.remove(pid)),
            Event::Task(TaskEvent { task, change, ends_process, .. }) => match change {
                Change::Exec(_) => drop(self.by_pid.remove(&task.pid)),
                _ if change.is_fork(*task) => self.replaced.extend(self.by_pid.remove(&task.pid)),
                _ => {
                    if let Some(process) = self.by_pid.get_mut(&task.pid).filter(|_| *ends_process) {
                        process.has_ended = true;
                        process.pages.shrink_to_fit();
                    }
                }
            },
            _ => {}
        }
    }

    /// Takes in a sample of [`view`](Self::view).
    pub(crate) fn add(&mut self, sample: &RawSample, about: T) {
        let process = self.by_pid.entry(sample.task.unwrap_or_default().pid).or_default();
        let bytes = i128::from(sample.values[0].max(0));
        match (sample.block, sample.count) {
            (None, _) => {
                process.lowest_total = process.lowest_total.min(bytes);
                process.total = Some(Total { bytes, sampled: process.sampled, about });
            }
            (Some(_), 0) => process.earlier.push((bytes, about)),
            (Some(block), _) => {
                process.sampled +=
                    bytes - process.pages.insert(block, (bytes, about)).map_or(0, |(old, _)| old);
            }
        }
    }

    /// Forgets the processes that have ended. `carry` sees what stays.
    pub(crate) fn begin_interval(&mut self, mut carry: impl FnMut(&mut T)) {
        self.replaced.clear();
        self.by_pid.retain(|_, process| !process.has_ended);
        for Process { pages, earlier, total, .. } in self.by_pid.values_mut() {
            let samples = pages.values_mut().chain(earlier).map(|(_, about)| about);
            samples.chain(total.as_mut().map(|it| &mut it.about)).for_each(&mut carry);
        }
    }

    /// What the rows of a process add up to; 0 once it has ended.
    pub(crate) fn bytes_of(&self, pid: u32) -> i64 {
        let Some(process) = self.by_pid.get(&pid).filter(|it| !it.has_ended) else { return 0 };
        let (total, sampled) = process.total.as_ref().map_or((0, 0), |it| (it.bytes, it.sampled));
        let pages =
            if total < sampled { process.sampled.saturating_mul(total) / sampled } else { process.sampled };
        (pages + (total - sampled).max(0)).min(i64::MAX.into()) as i64
    }

    /// In any order.
    pub(crate) fn rows(&self) -> impl Iterator<Item = ResidentRow<'_, T>> {
        self.by_pid.values().chain(&self.replaced).flat_map(Process::rows)
    }
}
