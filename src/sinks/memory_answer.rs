//! The plain answer that a report on memory leads with: how much was in use, how much of that has a stack, and
//! which stacks hold most.

use std::collections::BTreeMap;

use super::code_kind::is_system_code;
use super::{printable, shorten};
use crate::pipeline::{FrameKind, Location, Profile, Table, ValueType, View};

const STACKS: usize = 5;
/// A stack that holds less than this share is not listed.
const LEAST_SHARE: f64 = 0.01;
/// A heap, or the memory without a stack, gets a sentence of its own from this share on.
const NOTABLE_SHARE: f64 = 0.25;
const FRAMES: usize = 3;
const NAME_WIDTH: usize = 60;

const UNATTRIBUTED_CAUSES: &str = "Memory is unattributed if it came without a page fault, as with MAP_POPULATE, or is \
    not the targets' own, as in a shared cgroup. Without root, so are the pages that the kernel touches first, as in read.";

/// How the functions of allocators that are linked into a program begin.
#[rustfmt::skip]
const ALLOCATOR_PREFIXES: &[&str] = &[
    "__", "sysmalloc", "mi_", "_mi_", "je_", "tc_", "tcmalloc::", "mimalloc::", "tikv_jemallocator::", "stackreel::",
];
/// How the file name of the preloaded library begins.
const PRELOADED_PREFIX: &str = "heap-";

/// What a profile says of the memory that was in use.
#[derive(Clone)]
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
    /// The innermost frames of the program's own code, with their bytes, largest first.
    pub stacks: Vec<(String, i64)>,
}

fn amount(bytes: i64) -> String {
    ValueType::new("space", "bytes").amount(bytes.into())
}

/// A page is mostly touched first inside an allocator, a container or a copy, which says nothing of who wanted it.
fn acts_for_caller(location: &Location, depth: usize, name: &str) -> bool {
    is_system_code(location, location.symbols.get(depth))
        || location.binary.as_ref().is_some_and(|it| it.file_name().starts_with(PRELOADED_PREFIX))
        || ALLOCATOR_PREFIXES.iter().any(|it| name.trim_start_matches('<').starts_with(it))
}

/// The first few of `frames` that are the program's own. In a program with managed frames, only those are.
pub(super) fn describe(frames: &[&Location]) -> String {
    let is_managed = frames.iter().any(|it| it.kind.is_managed());
    let is_own = |location: &Location, depth, name: &str| match location.kind {
        FrameKind::Native => !is_managed && !acts_for_caller(location, depth, name),
        kind => kind.is_managed(),
    };
    let names = || {
        frames.iter().flat_map(|location| {
            location.function_names().enumerate().map(|(depth, name)| (is_own(location, depth, &name), name))
        })
    };
    let has_own = names().any(|(is_own, _)| is_own);
    let shown = names().filter(|(is_own, _)| !has_own || *is_own).take(FRAMES);
    shown.map(|(_, name)| shorten(&name, NAME_WIDTH).to_string()).collect::<Vec<_>>().join(" < ")
}

impl MemoryAnswer {
    /// By the view `resident` or `heap`.
    pub(crate) fn of(profile: &Profile, view: &'static str) -> Option<Self> {
        let table = profile.tables().iter().find(|it| it.view.name == view)?;
        let mut by_stack = BTreeMap::<_, i64>::new();
        for row in &table.rows {
            let sum = by_stack.entry(row.stack).or_default();
            *sum = sum.saturating_add(row.values[table.view.default_value]);
        }
        let (heaps, stacks) = Default::default();
        let mut answer =
            Self { view, in_use: 0, with_stack: 0, earlier: 0, is_managed: false, heaps, stacks };
        let mut by_text = BTreeMap::<_, i64>::new();
        let add = |sum: &mut i64, bytes| *sum = sum.saturating_add(bytes);
        let mark = |it: &Location| {
            it.symbols.first().map(|it| it.function.to_string()).filter(|it| it.starts_with('['))
        };
        for (stack, bytes) in by_stack {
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
                    add(by_text.entry(describe(&frames)).or_default(), bytes);
                }
            }
        }
        answer.stacks =
            by_text.into_iter().filter(|(_, bytes)| answer.share(*bytes) >= LEAST_SHARE).collect();
        answer.stacks.sort_by_key(|(_, bytes)| std::cmp::Reverse(*bytes));
        answer.stacks.truncate(STACKS);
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

    /// The same, as a part of `in_use` bytes.
    #[cfg(feature = "live")]
    pub(crate) fn out_of(self, in_use: i64) -> Self {
        Self { in_use: in_use.max(self.in_use), ..self }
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
        let part = |bytes: i64| format!("{} ({:.0}%)", amount(bytes), 100.0 * self.share(bytes));
        let only = if self.misses_most() { "only " } else { "" };
        let mut text =
            format!("{} of memory in use: {only}{} has a stack", amount(self.in_use), part(self.with_stack));
        for (bytes, what) in
            [(self.earlier, "was there before the run"), (self.unattributed(), "is unattributed")]
        {
            if self.share(bytes) >= LEAST_SHARE {
                text += &format!(", {} {what}", part(bytes));
            }
        }
        text
    }

    /// The headline, the top stacks, and what they do not prove.
    pub(crate) fn lines(&self) -> Vec<String> {
        let stacks = self.stacks.iter();
        let stacks = stacks.map(|(text, bytes)| {
            format!("{:>12} {:3.0}%  {text}", amount(*bytes), 100.0 * self.share(*bytes))
        });
        let heaps = self.heaps.iter().filter(|(_, bytes)| self.share(**bytes) >= NOTABLE_SHARE).map(
            |(name, bytes)| {
                format!(
                    "{} is in the {}. Its stacks allocated most while it grew, which is not proof of a leak: \
                 a collector reuses the pages of dead objects.",
                    amount(*bytes),
                    name.trim_matches(['[', ']'])
                )
            },
        );
        let causes = (self.view == View::RESIDENT && self.share(self.unattributed()) >= NOTABLE_SHARE)
            .then(|| UNATTRIBUTED_CAUSES.into());
        [self.headline()]
            .into_iter()
            .chain(stacks)
            .chain(heaps)
            .chain(causes)
            .map(|it| printable(&it).to_string())
            .collect()
    }
}
