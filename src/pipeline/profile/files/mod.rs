//! The files of the view `io`. Its table has rows by thread and stack; here they are split by path,
//! flags and error too, which as labels would be too many and too large.

mod call_table;
mod regroup;
mod summary;

use std::sync::Arc;

pub use call_table::MAX_PATHS;
use indexmap::IndexSet;
pub use regroup::Field;
use rustc_hash::{FxBuildHasher, FxHashMap};
pub use summary::{FileKey, FileSummary, Rank};

use super::Origin;
use crate::pipeline::{FileCall, OriginId, StackId, StackMap, SymbolizedSample};
use call_table::{CallTable, Operation};

/// A profile's file calls by file; see [`Profile::files`](super::Profile::files).
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Files {
    /// The thread and the stack that each number in the table stands for.
    contexts: Vec<(Arc<Origin>, StackId)>,
    /// Shared, so that a large one is never copied on its way out of the pipeline.
    table: Arc<CallTable>,
    unlisted: u64,
}

/// What becomes the [`Files`] of one recording.
#[derive(Default)]
pub(in crate::pipeline) struct FileSums {
    contexts: IndexSet<(OriginId, StackId), FxBuildHasher>,
    table: Arc<CallTable>,
    /// How many calls have come without their result, though sampling chose them, and whether the recording
    /// lists calls.
    unlisted: u64,
    lists_calls: bool,
}

impl FileSums {
    pub fn add(&mut self, call: &FileCall, sample: &SymbolizedSample) {
        let values: [i64; 4] = std::array::from_fn(|index| sample.values.get(index).copied().unwrap_or(0));
        let operation = Operation {
            call: call.name.clone(),
            flags: call.flags.clone(),
            error: call.error.clone(),
            has_borrowed_stack: call.has_borrowed_stack,
            latency_class: FileCall::class_of(values[1].unsigned_abs() / values[0].unsigned_abs().max(1)),
        };
        let context = self.contexts.insert_full((sample.origin, sample.stack)).0 as u32;
        let paths = [call.path.as_ref(), call.second_path.as_ref()];
        Arc::make_mut(&mut self.table).add(context, operation, paths, values);
        match call.result {
            Some(_) => self.lists_calls = true,
            None if call.is_sampled_out => self.lists_calls = true,
            None => self.unlisted = self.unlisted.saturating_add(sample.count),
        }
    }

    /// `stacks` are the profile's for each of the recording's.
    pub fn export(&self, origin: impl Fn(OriginId) -> Origin, stacks: &StackMap) -> Files {
        let mut origins = FxHashMap::<_, Arc<Origin>>::default();
        let contexts = self.contexts.iter().map(|&(id, stack)| {
            (origins.entry(id).or_insert_with(|| Arc::new(origin(id))).clone(), stacks.get(stack))
        });
        let unlisted = if self.lists_calls { self.unlisted } else { 0 };
        Files { contexts: contexts.collect(), table: self.table.clone(), unlisted }
    }
}

impl Files {
    /// Whether there were no file calls.
    pub fn is_empty(&self) -> bool {
        self.table.is_empty()
    }

    /// How many calls are in the sums but were not listed one by one, in a recording that was to do so.
    pub fn dropped_rows(&self) -> u64 {
        self.unlisted
    }

    /// How many calls count under `[other]` and not under their path; see [`MAX_PATHS`].
    pub fn pooled(&self) -> u64 {
        self.table.pooled
    }

    /// The same, for a profile that has `stacks` in place of those of this one's.
    pub(super) fn with_stacks(&self, stacks: &StackMap) -> Self {
        let mut files = self.clone();
        for (_, stack) in &mut files.contexts {
            *stack = stacks.get(*stack);
        }
        files
    }

    pub(in crate::pipeline) fn absorb(&mut self, other: Self) {
        if self.is_empty() {
            *self = other;
        } else if !other.is_empty() {
            let (first, table) = (self.contexts.len() as u32, Arc::make_mut(&mut self.table));
            for entry in other.table.entries() {
                let operation = other.table.operations[entry.key.operation as usize].clone();
                let paths = entry.key.paths.map(|it| other.table.path(it));
                table.add(first + entry.key.context, operation, paths, entry.values);
            }
            table.pooled = table.pooled.saturating_add(other.table.pooled);
            self.unlisted = self.unlisted.saturating_add(other.unlisted);
            self.contexts.extend(other.contexts);
        }
    }

    /// Takes the profile's final `stacks`, and numbers everything by content.
    pub(super) fn finish(self, stacks: &StackMap) -> Self {
        let renumbered = self.contexts.into_iter().map(|(origin, stack)| (origin, stacks.get(stack)));
        let mut contexts = IndexSet::default();
        let numbers: Vec<_> = renumbered.map(|context| contexts.insert_full(context).0).collect();
        let ranks = call_table::sort(&mut contexts);
        let mut table = Arc::unwrap_or_clone(self.table);
        table.sort(&numbers.into_iter().map(|it| ranks[it]).collect::<Vec<_>>());
        Self { contexts: contexts.into_iter().collect(), table: Arc::new(table), ..self }
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(StackId) -> bool) {
        Arc::make_mut(&mut self.table).retain(|it| keeps(self.contexts[it.key.context as usize].1));
    }
}
