//! Interned stacks, as a tree in which stacks share their common outer frames. A frame is a
//! number, whose meaning is its owner's.
//!
//! A tree has about ten nodes for each stack that was sampled, and so can have tens of millions. Code that must be
//! fast on those keeps values only for the sampled stacks, and visits them with a [`Cursor`].

mod callees;
mod cursor;
mod map;
mod runs;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;

pub(crate) use cursor::Cursor;
pub(crate) use map::StackMap;
use runs::Runs;

/// So many branches after a stack's own are searched one by one for its callees. They are left out of the index, which
/// spares it most branches of stacks that come in sorted order.
const NEAR_BRANCHES: usize = 8;

/// Names a stack within the [`Catalog`](super::Catalog) or [`Profile`](super::Profile) that made it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(u32);

impl StackId {
    /// The stack with no frames.
    pub const EMPTY: Self = Self(0);

    /// The stack whose [`index`](Self::index) this is.
    pub(crate) fn at(index: usize) -> Self {
        Self(index as u32)
    }

    /// A dense number for it, below [`StackTree::len`].
    pub(crate) fn index(self) -> usize {
        self.0 as usize
    }
}

/// Each node is a stack: its caller's stack and one more frame. Callers have the smaller ids.
///
/// A stack's new frames are added one after another, so most nodes come right after their caller. Any other node
/// begins a *branch*, and only for those is the caller stored.
#[derive(Clone, Debug, Default, derive_more::PartialEq)]
pub(crate) struct StackTree {
    /// The innermost frame of each stack but the empty one.
    frames: Vec<u32>,
    /// Each with the caller of its first stack.
    branches: Runs<StackId>,
    /// The numbers of the branches that are not near their caller's, by that caller and their first frame.
    #[partial_eq(skip)]
    index: HashTable<u32>,
    /// How many branches `index` has seen. It catches up when it is needed.
    #[partial_eq(skip)]
    indexed: usize,
}

impl StackTree {
    /// An empty tree that can take all stacks of `trees` without growing.
    pub(crate) fn with_room_for<'a>(trees: impl Iterator<Item = &'a Self> + Clone) -> Self {
        let branches = trees.clone().map(|it| it.branches.count()).sum();
        Self {
            frames: Vec::with_capacity(trees.map(Self::len).sum()),
            branches: Runs::with_capacity(branches),
            index: HashTable::with_capacity(branches / 2),
            indexed: 0,
        }
    }

    /// The stack in which `caller` calls `frame`.
    #[inline]
    pub(crate) fn push(&mut self, caller: StackId, frame: u32) -> StackId {
        let next = StackId(caller.0 + 1);
        match self.frames.get(caller.index()) {
            None => self.push_new(caller, frame),
            Some(known) if *known == frame && !self.branches.begins_at(next) => next,
            Some(_) => self.find_branch(caller, frame).unwrap_or_else(|| self.push_new(caller, frame)),
        }
    }

    fn find_branch(&mut self, caller: StackId, frame: u32) -> Option<StackId> {
        let Self { frames, branches, index, indexed } = self;
        let last_near = |caller| branches.number(caller) + NEAR_BRANCHES;
        let mut near = branches.after(caller).iter().take(NEAR_BRANCHES);
        let found = near.find(|(first, its)| *its == caller && frames[first.index() - 1] == frame);
        if found.is_some() || branches.count() <= last_near(caller) {
            return found.map(|(first, _)| *first);
        }

        let key = |number: &u32| {
            let (first, caller) = branches.numbered(*number as usize);
            (caller, frames[first.index() - 1])
        };
        let hash = |number: &u32| FxBuildHasher.hash_one(key(number));
        for number in std::mem::replace(indexed, branches.count()) + 1..=branches.count() {
            if number > last_near(branches.numbered(number).1) {
                index.insert_unique(hash(&(number as u32)), number as u32, hash);
            }
        }
        let found = index.find(FxBuildHasher.hash_one((caller, frame)), |it| key(it) == (caller, frame))?;
        Some(branches.numbered(*found as usize).0)
    }

    /// As [`push`](Self::push), for a stack that is known to be new. It looks nothing up.
    #[inline]
    fn push_new(&mut self, caller: StackId, frame: u32) -> StackId {
        let stack = StackId::at(self.len());
        if caller.0 + 1 != stack.0 {
            self.branches.begin(stack, caller);
        }
        self.frames.push(frame);
        stack
    }

    /// The number of stacks, with the empty one.
    pub(crate) fn len(&self) -> usize {
        self.frames.len() + 1
    }

    /// The caller and the innermost frame of a stack that is not empty.
    #[inline]
    pub(crate) fn pop(&self, stack: StackId) -> Option<(StackId, u32)> {
        let frame = *self.frames.get(stack.index().checked_sub(1)?)?;
        Some((self.caller(stack), frame))
    }

    #[inline]
    fn caller(&self, stack: StackId) -> StackId {
        if self.branches.begins_at(stack) { self.branches.of(stack).1 } else { StackId(stack.0 - 1) }
    }

    /// A stack's frames, innermost first.
    pub(crate) fn frames(&self, stack: StackId) -> impl Iterator<Item = u32> {
        std::iter::successors(self.pop(stack), |(caller, _)| self.pop(*caller)).map(|(_, frame)| frame)
    }

    /// Every stack but the empty one, with its caller and innermost frame; callers come first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (StackId, StackId, u32)> {
        self.frames.iter().enumerate().map(|(index, frame)| {
            let stack = StackId::at(index + 1);
            (stack, self.caller(stack), *frame)
        })
    }

    /// Gives each stack a value computed from its caller's; indexed by [`StackId::index`].
    pub(crate) fn derive<T>(&self, empty: T, mut of: impl FnMut(&T, u32) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        values.push(empty);
        for (_, caller, frame) in self.iter() {
            values.push(of(&values[caller.index()], frame));
        }
        values
    }

    /// Each stack's value with those of its callees, given its own; indexed by [`StackId::index`].
    pub(crate) fn totals(&self, own: impl IntoIterator<Item = (StackId, i128)>) -> Vec<i128> {
        let mut totals = vec![0; self.len()];
        own.into_iter().for_each(|(stack, value)| totals[stack.index()] += value);
        self.iter().rev().for_each(|(stack, caller, _)| totals[caller.index()] += totals[stack.index()]);
        totals
    }

    /// A function that leaves every stack whose total of `sizes` is `least` or more as it is. It moves most other
    /// stacks up to one of their callers, but never past one that has such a total.
    pub(crate) fn coarsening(
        &self,
        sizes: impl Iterator<Item = (StackId, f64)>,
        least: f64,
    ) -> impl Fn(StackId) -> StackId {
        let branches = &self.branches;
        let mut totals = vec![0.0; branches.count() + 1];
        sizes.for_each(|(stack, size)| totals[branches.number(stack)] += size);
        for number in (1..totals.len()).rev() {
            totals[branches.number(branches.numbered(number).1)] += totals[number];
        }
        // For each light branch, the stack in a heavy one that it hangs from.
        let mut moved_to = vec![None];
        for (number, total) in totals.into_iter().enumerate().skip(1) {
            let caller = branches.numbered(number).1;
            moved_to.push((total < least).then(|| moved_to[branches.number(caller)].unwrap_or(caller)));
        }
        move |stack| moved_to[branches.number(stack)].unwrap_or(stack)
    }
}
