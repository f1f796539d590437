//! Walks a tree from its root.

use super::{Runs, StackId, StackMap, StackTree};

/// Finds the callees of any stack.
pub(crate) struct Callees<'a> {
    tree: &'a StackTree,
    /// The caller and the first stack of each branch, sorted.
    branches: Vec<(StackId, StackId)>,
    /// For each stack that has branches, the index of the first.
    callers: Runs<u32>,
}

impl Callees<'_> {
    /// The stacks that are `caller` and one more frame, with that frame, in the order of their ids.
    #[inline]
    pub(crate) fn of(&self, caller: StackId) -> impl Iterator<Item = (StackId, u32)> {
        let (tree, next) = (self.tree, StackId(caller.0 + 1));
        let next = (next.index() < tree.len() && !tree.branches.begins_at(next)).then_some(next);
        let branches = match self.callers.begins_at(caller) {
            true => &self.branches[self.callers.of(caller).1 as usize..],
            false => &[],
        };
        let branches = branches.iter().take_while(move |it| it.0 == caller).map(|it| it.1);
        next.into_iter().chain(branches).map(move |stack| (stack, tree.frames[stack.index() - 1]))
    }

    /// Whether `caller` has any.
    pub(crate) fn has_any(&self, caller: StackId) -> bool {
        self.of(caller).next().is_some()
    }
}

impl StackTree {
    pub(crate) fn callees(&self) -> Callees<'_> {
        let branches = (1..=self.branches.count()).map(|number| self.branches.numbered(number));
        let mut branches: Vec<_> = branches.map(|(first, caller)| (caller, first)).collect();
        branches.sort_unstable_by_key(|(caller, first)| (u64::from(caller.0) << 32) | u64::from(first.0));
        let mut callers = Runs::with_capacity(branches.len());
        for (&(caller, _), index) in branches.iter().zip(0..) {
            if !callers.begins_at(caller) {
                callers.begin(caller, index);
            }
        }
        Callees { tree: self, branches, callers }
    }

    /// A copy of the stacks that are kept, with `ranks` in place of their frames, and the ids that they got. It is
    /// numbered depth first, with callees in the order of their ranks. A kept stack's caller must be kept too.
    pub(crate) fn sorted(&self, is_kept: &[bool], ranks: &[u32]) -> (Self, StackMap) {
        let (callees, frames) = (self.callees(), Vec::with_capacity(self.len()));
        let branches = Runs::with_capacity(self.branches.count());
        let mut sorted = Self { frames, branches, ..Self::default() };
        // The old and the new id of each stack that does not follow the same stack in both trees.
        let mut jumps = Vec::with_capacity(2 * self.branches.count());
        let (mut pending, mut old, mut new) = (Vec::new(), StackId::EMPTY, StackId::EMPTY);
        loop {
            let first = pending.len();
            let kept = callees.of(old).filter(|(stack, _)| is_kept[stack.index()]);
            kept.for_each(|(stack, frame)| pending.push((ranks[frame as usize], stack, new)));
            pending[first..].sort_unstable_by(|a, b| b.cmp(a));
            let Some((rank, stack, caller)) = pending.pop() else { break };
            new = sorted.push_new(caller, rank);
            if stack.0 != std::mem::replace(&mut old, stack).0 + 1 {
                jumps.push((stack, new));
            }
        }
        drop(callees);

        jumps.sort_unstable_by_key(|(old, _)| *old);
        let (mut jumps, mut latest) = (jumps.into_iter().peekable(), StackId::EMPTY);
        let ids = is_kept.iter().enumerate().map(|(index, is_kept)| {
            if index == 0 || !is_kept {
                return StackId::EMPTY;
            }
            latest = jumps.next_if(|(old, _)| old.index() == index).map_or(StackId(latest.0 + 1), |it| it.1);
            latest
        });
        (sorted, ids.collect())
    }
}
