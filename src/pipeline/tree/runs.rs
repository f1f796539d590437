//! Stores one value for each run of consecutive stack ids.

use super::StackId;

const BLOCK: usize = u32::BITS as usize;

/// Says which of [`BLOCK`] stacks begin a run.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Block {
    begins: u32,
    runs_before: u32,
}

/// A run lasts until the next one begins. They are numbered from 1. The stacks before the first are run 0, which
/// has the default value. Finding a stack's run takes constant time.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Runs<T> {
    blocks: Vec<Block>,
    /// Each one's first stack, and its value.
    runs: Vec<(StackId, T)>,
}

impl<T: Copy + Default> Runs<T> {
    pub(super) fn with_capacity(runs: usize) -> Self {
        Self { blocks: Vec::new(), runs: Vec::with_capacity(runs) }
    }

    /// Begins a run, after all earlier ones.
    pub(super) fn begin(&mut self, first: StackId, value: T) {
        let block = first.index() / BLOCK;
        self.blocks.resize(block + 1, Block { begins: 0, runs_before: self.runs.len() as u32 });
        self.blocks[block].begins |= 1 << (first.index() % BLOCK);
        self.runs.push((first, value));
    }

    /// The number of the last run.
    pub(super) fn count(&self) -> usize {
        self.runs.len()
    }

    #[inline]
    pub(super) fn begins_at(&self, stack: StackId) -> bool {
        self.blocks
            .get(stack.index() / BLOCK)
            .is_some_and(|it| (it.begins >> (stack.index() % BLOCK)) & 1 == 1)
    }

    /// The number of the run that `stack` is in.
    #[inline]
    pub(super) fn number(&self, stack: StackId) -> usize {
        let Some(block) = self.blocks.get(stack.index() / BLOCK) else { return self.count() };
        let up_to_stack = block.begins << (BLOCK - 1 - stack.index() % BLOCK);
        (block.runs_before + up_to_stack.count_ones()) as usize
    }

    /// A run's first stack, and its value.
    #[inline]
    pub(super) fn numbered(&self, number: usize) -> (StackId, T) {
        number.checked_sub(1).map(|index| self.runs[index]).unwrap_or_default()
    }

    /// The runs that begin after `stack`.
    #[inline]
    pub(super) fn after(&self, stack: StackId) -> &[(StackId, T)] {
        &self.runs[self.number(stack)..]
    }

    /// The first stack and the value of the run that `stack` is in.
    #[inline]
    pub(super) fn of(&self, stack: StackId) -> (StackId, T) {
        self.numbered(self.number(stack))
    }
}
