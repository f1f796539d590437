//! Interned stacks, as a tree in which stacks share their common outer frames.

use std::hash::Hash;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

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
#[derive(Clone, Debug)]
pub(crate) struct StackTree<F> {
    nodes: IndexSet<(StackId, F), FxBuildHasher>,
}

impl<F> Default for StackTree<F> {
    fn default() -> Self {
        Self { nodes: IndexSet::default() }
    }
}

impl<F: Eq> PartialEq for StackTree<F> {
    fn eq(&self, other: &Self) -> bool {
        self.nodes.iter().eq(&other.nodes)
    }
}

impl<F: Copy + Eq + Hash> StackTree<F> {
    /// The stack in which `caller` calls `frame`, and whether it is new.
    #[inline]
    pub(crate) fn push(&mut self, caller: StackId, frame: F) -> (StackId, bool) {
        let (index, is_new) = self.nodes.insert_full((caller, frame));
        (StackId(index as u32 + 1), is_new)
    }

    /// The number of stacks, with the empty one.
    pub(crate) fn len(&self) -> usize {
        self.nodes.len() + 1
    }

    /// The caller and the innermost frame of a stack that is not empty.
    pub(crate) fn pop(&self, stack: StackId) -> Option<(StackId, F)> {
        self.nodes.get_index(stack.index().checked_sub(1)?).copied()
    }

    /// A stack's frames, innermost first.
    pub(crate) fn frames(&self, stack: StackId) -> impl Iterator<Item = F> {
        std::iter::successors(self.pop(stack), |(caller, _)| self.pop(*caller)).map(|(_, frame)| frame)
    }

    /// Every stack but the empty one, with its caller and innermost frame; callers come first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (StackId, StackId, F)> {
        let numbered = self.nodes.iter().enumerate();
        numbered.map(|(index, &(caller, frame))| (StackId(index as u32 + 1), caller, frame))
    }

    /// Gives each stack a value computed from its caller's; indexed by [`StackId::index`].
    pub(crate) fn derive<T>(&self, empty: T, mut of: impl FnMut(&T, F) -> T) -> Vec<T> {
        let mut values = Vec::with_capacity(self.len());
        values.push(empty);
        for (_, caller, frame) in self.iter() {
            values.push(of(&values[caller.index()], frame));
        }
        values
    }

    /// The callees of every stack, ordered by `key` of their frames.
    pub(crate) fn callees<K: Ord>(&self, key: impl Fn(F) -> K) -> Callees<F> {
        let mut edges: Vec<_> = self.iter().collect();
        edges.sort_unstable_by_key(|&(_, caller, frame)| (caller, key(frame)));
        let mut first = vec![0u32; self.len() + 1];
        for (_, caller, _) in &edges {
            first[caller.index() + 1] += 1;
        }
        for index in 1..first.len() {
            first[index] += first[index - 1];
        }
        Callees { first, edges: edges.into_iter().map(|(stack, _, frame)| (stack, frame)).collect() }
    }
}

/// The tree seen from the root.
pub(crate) struct Callees<F> {
    first: Vec<u32>,
    edges: Vec<(StackId, F)>,
}

impl<F> Callees<F> {
    /// The stacks that are `caller` and one more frame, with that frame.
    pub(crate) fn of(&self, caller: StackId) -> &[(StackId, F)] {
        &self.edges[self.first[caller.index()] as usize..self.first[caller.index() + 1] as usize]
    }
}
