//! The plain answer that a report on memory leads with: how much was in use, how much of that has a stack, and
//! which stacks hold most.

use std::collections::BTreeMap;
use std::time::Duration;

use itertools::Itertools;

use super::shares::{MARGIN_WIDTH, margin};
use super::short_stack::{FirstFrame, describe_with, with_line};
use crate::pipeline::profile::error_of;
use crate::pipeline::{Location, Profile, Table, View, amount_of_bytes};
use crate::sinks::printable;

const STACKS: usize = 5;
/// A stack that holds less than this share is not listed.
const LEAST_SHARE: f64 = 0.01;
/// A heap, or the memory without a stack, gets a sentence of its own from this share on.
const NOTABLE_SHARE: f64 = 0.25;
/// Less than this can lack a stack just because too few of its pages were sampled.
const LEAST_UNATTRIBUTED: i64 = 2 << 20;
/// A sum gets a note if less than this share of it was ever in use at one time.
const SIMULTANEOUS_SHARE: f64 = 0.8;

const UNATTRIBUTED_CAUSES: &str = "Memory is unattributed if it came without a page fault, as with MAP_POPULATE, or is \
    not the targets' own, as in a shared cgroup. Without root, so are the pages that the kernel touches first, as in read.";

const HEAP_IS_ESTIMATED: &str = "These stacks are those of the live heap. Their sizes are estimated from samples, and can exceed the memory in use.";

/// What a profile says of the memory that was in use.
#[derive(Clone, Default)]
pub(crate) struct MemoryAnswer {
    /// The view that its stacks are taken from.
    pub view: &'static str,
    pub in_use: i64,
    pub with_stack: i64,
    earlier: i64,
    /// Whether any of its stacks has the frames of a language's runtime.
    is_managed: bool,
    /// By leaf frame, what is in runtimes' heaps.
    heaps: BTreeMap<String, i64>,
    /// Largest first.
    pub stacks: Vec<HoldingStack>,
    /// See [`Profile::resident_peak`].
    peak: Option<(i64, Duration)>,
    /// The most that was in use at one time, if `in_use` is well above it because processes ended at different times.
    most_at_once: Option<i64>,
}

/// A stack of an answer.
#[derive(Clone)]
pub(crate) struct HoldingStack {
    /// The innermost frames of the program's own code.
    pub frames: String,
    pub bytes: i64,
    /// That of an estimate of the heap, at 95% confidence. Resident memory is scaled to the kernel's total, and has 0.
    pub error: i64,
}

/// The most that the processes of `table` had at one time, if there are several.
fn most_at_once(profile: &Profile, table: &Table) -> Option<i64> {
    let [resident, heap] = profile.memory_history()?.highest_levels();
    let most = if table.view.name == View::RESIDENT { resident } else { heap };
    let mut pids = table.rows.iter().filter_map(|row| Some(row.origin.thread.as_ref()?.task?.pid));
    (most > 0 && !pids.all_equal()).then_some(most)
}

impl MemoryAnswer {
    /// By the view `resident` or `heap`.
    pub(crate) fn of(profile: &Profile, view: &'static str) -> Option<Self> {
        Self::described(profile, view, |_, _, name| name)
    }

    /// What `table` says if it is `heap` or `peak`: how much is live, and the lines that allocated most of that.
    pub(crate) fn lines_of_heap(profile: &Profile, table: &Table, error: i128) -> Vec<String> {
        let views = [(View::HEAP, "is live at the end"), (View::PEAK, "was live at the peak")];
        let Some((view, when)) = views.into_iter().find(|it| it.0 == table.view.name) else {
            return Vec::new();
        };
        let Some(answer) = Self::described(profile, view, with_line).filter(|it| it.in_use > 0) else {
            return Vec::new();
        };
        let headline = format!(
            "{}{} of heap {when}",
            amount_of_bytes(answer.in_use),
            margin(answer.in_use.into(), error)
        );
        let lines = [headline].into_iter().chain(answer.sum_note()).chain(answer.stack_lines());
        lines.map(|it| printable(&it).to_string()).collect()
    }

    fn described(profile: &Profile, view: &'static str, first: FirstFrame) -> Option<Self> {
        let table = profile.tables().iter().find(|it| it.view.name == view)?;
        let mut by_stack = BTreeMap::<_, (i64, f64)>::new();
        for row in &table.rows {
            let (sum, variance) = by_stack.entry(row.stack).or_default();
            *sum = sum.saturating_add(row.values[table.view.default_value]);
            if view != View::RESIDENT {
                *variance += table.view.variance(row, table.view.default_value);
            }
        }
        let peak = profile.resident_peak().filter(|_| view == View::RESIDENT);
        let mut answer = Self { view, peak, ..Self::default() };
        let mut by_text = BTreeMap::<_, (i64, f64)>::new();
        let add = |sum: &mut i64, bytes| *sum = sum.saturating_add(bytes);
        let mark = |it: &Location| {
            it.symbols.first().map(|it| it.function.to_string()).filter(|it| it.starts_with('['))
        };
        for (stack, (bytes, variance)) in by_stack {
            let mut frames: Vec<_> = profile.frames(stack).collect();
            let leaf = frames
                .first()
                .and_then(|it| mark(it))
                .filter(|it| it.ends_with(" heap]") || it == View::THREAD_STACK);
            frames.drain(..usize::from(leaf.is_some()));
            add(&mut answer.in_use, bytes);
            if let Some(heap) = leaf.filter(|it| it != View::THREAD_STACK) {
                add(answer.heaps.entry(heap).or_default(), bytes);
            }
            match frames.first().map(|it| mark(it)).as_ref().map(Option::as_deref) {
                Some(Some(View::BEFORE_THE_RUN)) => add(&mut answer.earlier, bytes),
                Some(Some(View::UNATTRIBUTED)) | None => {}
                _ => {
                    answer.is_managed |= frames.iter().any(|it| it.kind.is_managed());
                    add(&mut answer.with_stack, bytes);
                    let sums = by_text.entry(describe_with(&frames, first)).or_default();
                    add(&mut sums.0, bytes);
                    sums.1 += variance;
                }
            }
        }
        let stacks = by_text.into_iter().map(|(frames, (bytes, variance))| HoldingStack {
            frames,
            bytes,
            error: error_of(variance) as i64,
        });
        answer.stacks = stacks.filter(|it| answer.share(it.bytes) >= LEAST_SHARE).collect();
        answer.stacks.sort_by_key(|it| std::cmp::Reverse(it.bytes));
        answer.stacks.truncate(STACKS);
        answer.most_at_once =
            most_at_once(profile, table).filter(|most| answer.share(*most) < SIMULTANEOUS_SHARE);
        Some(answer)
    }

    /// Improves an answer by `resident` with one by `heap`. The live heap says who keeps memory, and not only who
    /// touched it first, so its stacks are taken if it is about as large as the memory in use.
    #[cfg(feature = "live")]
    pub(crate) fn with_heap(self, heap: Self) -> Self {
        let is_comparable = (0.67..1.5).contains(&(heap.with_stack as f64 / self.in_use as f64));
        let explains_more = self.misses_most() && heap.with_stack / 2 > self.with_stack;
        let (view, stacks, heaps) = (heap.view, heap.stacks, heap.heaps);
        if explains_more {
            Self { view, stacks, heaps, with_stack: heap.with_stack.min(self.in_use - self.earlier), ..self }
        } else if is_comparable && (heap.is_managed || !self.is_managed) {
            Self { view, stacks, heaps, ..self }
        } else {
            self
        }
    }

    /// The same, as a part of `in_use` bytes. A report is about its own moment, so it has no earlier peak.
    #[cfg(feature = "live")]
    pub(crate) fn out_of(self, in_use: i64) -> Self {
        Self { in_use: in_use.max(self.in_use), peak: None, most_at_once: None, ..self }
    }

    fn share(&self, bytes: i64) -> f64 {
        (bytes as f64 / self.in_use.max(1) as f64).min(1.0)
    }

    fn unattributed(&self) -> i64 {
        self.in_use.saturating_sub(self.with_stack).saturating_sub(self.earlier)
    }

    /// Whether most of the memory has no stack.
    fn misses_most(&self) -> bool {
        self.with_stack < self.in_use / 2
    }

    /// Whether `table` is a view of memory whose own stacks explain under half of the memory in use. This answer's
    /// stacks may be those of another view.
    pub(crate) fn is_missed_by(&self, profile: &Profile, table: &Table) -> bool {
        let view = [View::RESIDENT, View::HEAP].into_iter().find(|it| *it == table.view.name);
        view.and_then(|view| Self::of(profile, view)).is_some_and(|it| it.with_stack < self.in_use / 2)
    }

    /// How much is in use, and how much of that has a stack.
    pub(crate) fn headline(&self) -> String {
        let part = |bytes: i64| format!("{} ({:.0}%)", amount_of_bytes(bytes), 100.0 * self.share(bytes));
        let only = if self.misses_most() { "only " } else { "" };
        let when = self.peak.map_or(String::new(), |(bytes, time)| {
            format!(
                "memory peaked at {} after {:.3} s; at the end, ",
                amount_of_bytes(bytes),
                time.as_secs_f64()
            )
        });
        let mut text = format!(
            "{when}{} of memory in use: {only}{} has a stack",
            amount_of_bytes(self.in_use),
            part(self.with_stack)
        );
        for (bytes, what) in
            [(self.earlier, "was there before the run"), (self.unattributed(), "is unattributed")]
        {
            if self.share(bytes) >= LEAST_SHARE {
                text += &format!(", {} {what}", part(bytes));
            }
        }
        text
    }

    fn sum_note(&self) -> Option<String> {
        let most = amount_of_bytes(self.most_at_once?);
        Some(format!(
            "That adds up processes that ended at different times. At most {most} was in use at once."
        ))
    }

    fn stack_lines(&self) -> impl Iterator<Item = String> {
        let width = if self.stacks.iter().any(|it| it.error > 0) { MARGIN_WIDTH } else { 0 };
        self.stacks.iter().map(move |HoldingStack { frames, bytes, error }| {
            let margin = margin((*bytes).into(), (*error).into());
            format!(
                "{:>12}{margin:width$} {:3.0}%  {frames}",
                amount_of_bytes(*bytes),
                100.0 * self.share(*bytes)
            )
        })
    }

    /// The headline, the top stacks, and what they do not prove.
    pub(crate) fn lines(&self) -> Vec<String> {
        let estimated =
            (self.view == View::HEAP && !self.stacks.is_empty()).then(|| HEAP_IS_ESTIMATED.into());
        let heaps = self.heaps.iter().filter(|(_, bytes)| self.share(**bytes) >= NOTABLE_SHARE).map(
            |(name, bytes)| {
                format!(
                    "{} is in the {}. Its stacks allocated most while it grew, which is not proof of a leak: \
                 a collector reuses the pages of dead objects.",
                    amount_of_bytes(*bytes),
                    name.trim_matches(['[', ']'])
                )
            },
        );
        let most = self.peak.map_or(self.in_use, |(bytes, _)| bytes);
        let notable = LEAST_UNATTRIBUTED.max((most as f64 * NOTABLE_SHARE) as i64);
        let causes = (self.view == View::RESIDENT && self.unattributed() >= notable)
            .then(|| UNATTRIBUTED_CAUSES.into());
        [self.headline()]
            .into_iter()
            .chain(self.sum_note())
            .chain(self.stack_lines())
            .chain(estimated)
            .chain(heaps)
            .chain(causes)
            .map(|it| printable(&it).to_string())
            .collect()
    }
}
