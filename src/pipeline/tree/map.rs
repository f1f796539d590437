//! Maps the stacks of one tree to those of another.

use super::{Runs, StackId};

/// Consecutive stacks mostly stay consecutive, so it stores only the new id of each run's first stack. A run whose
/// first stack becomes the empty one was dropped as a whole.
#[derive(Clone, Debug, Default)]
pub(crate) struct StackMap {
    runs: Runs<StackId>,
    len: usize,
}

impl StackMap {
    /// Keeps the ids of `len` stacks.
    pub(crate) fn identity(len: usize) -> Self {
        Self { runs: Runs::default(), len }
    }

    /// Whether `stack` is one of the first tree.
    pub(crate) fn has(&self, stack: StackId) -> bool {
        stack.index() < self.len
    }

    /// The new id of `stack`; the empty stack if it has none.
    pub(crate) fn get(&self, stack: StackId) -> StackId {
        let (first, new) = self.runs.of(stack);
        let is_dropped = !self.has(stack) || new == StackId::EMPTY && first != StackId::EMPTY;
        if is_dropped { StackId::EMPTY } else { StackId(new.0 + (stack.0 - first.0)) }
    }

    /// This map, followed by `next`.
    pub(crate) fn then(&self, next: &Self) -> Self {
        match self.runs.count() {
            0 => Self { runs: next.runs.clone(), len: self.len.min(next.len) },
            _ => (0..self.len).map(|index| next.get(self.get(StackId::at(index)))).collect(),
        }
    }
}

/// Takes each stack's new id, beginning with the empty stack, which stays empty.
impl FromIterator<StackId> for StackMap {
    fn from_iter<I: IntoIterator<Item = StackId>>(ids: I) -> Self {
        let (mut map, mut expected) = (Self::default(), StackId::EMPTY);
        for new in ids {
            if new != expected {
                map.runs.begin(StackId::at(map.len), new);
            }
            expected = if new == StackId::EMPTY && map.len > 0 { new } else { StackId(new.0 + 1) };
            map.len += 1;
        }
        map
    }
}
