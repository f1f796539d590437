//! Interned stacks, as a tree in which stacks share their common outer frames. A frame is a
//! number, whose meaning is its owner's.

use std::hash::BuildHasher;
use std::ops::AddAssign;

use hashbrown::HashTable;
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
#[derive(Clone, Debug, Default, derive_more::PartialEq)]
pub(crate) struct StackTree {
    nodes: Vec<(StackId, u32)>,
    /// The positions of nodes by their content. Most come right after their caller, and are left out.
    #[partial_eq(skip)]
    index: HashTable<u32>,
    /// How many nodes have been considered for the index.
    #[partial_eq(skip)]
    indexed: usize,
}

impl StackTree {
    /// The stack in which `caller` calls `frame`.
    #[inline]
    pub(crate) fn push(&mut self, caller: StackId, frame: u32) -> StackId {
        match self.nodes.get(caller.index()) {
            None => return self.push_new(caller, frame),
            Some(next) if *next == (caller, frame) => return StackId(caller.0 + 1),
            Some(_) => {}
        }
        let hash_at = |position: &u32| FxBuildHasher.hash_one(self.nodes[*position as usize]);
        for position in std::mem::replace(&mut self.indexed, self.nodes.len())..self.nodes.len() {
            if self.nodes[position].0.index() != position {
                self.index.insert_unique(hash_at(&(position as u32)), position as u32, hash_at);
            }
        }
        let is_it = |position: &u32| self.nodes[*position as usize] == (caller, frame);
        match self.index.find(FxBuildHasher.hash_one((caller, frame)), is_it) {
            Some(known) => StackId(known + 1),
            None => self.push_new(caller, frame),
        }
    }

    /// As [`push`](Self::push), for a stack that is known to be new. It looks nothing up.
    pub(crate) fn push_new(&mut self, caller: StackId, frame: u32) -> StackId {
        self.nodes.push((caller, frame));
        StackId(self.nodes.len() as u32)
    }

    /// Makes room for `more` stacks. Growing by doubling would leave as much freed memory behind.
    pub(crate) fn reserve(&mut self, more: usize) {
        self.nodes.reserve(more);
    }

    /// The number of stacks, with the empty one.
    pub(crate) fn len(&self) -> usize {
        self.nodes.len() + 1
    }

    /// The caller and the innermost frame of a stack that is not empty.
    pub(crate) fn pop(&self, stack: StackId) -> Option<(StackId, u32)> {
        self.nodes.get(stack.index().checked_sub(1)?).copied()
    }

    /// A stack's frames, innermost first.
    pub(crate) fn frames(&self, stack: StackId) -> impl Iterator<Item = u32> {
        std::iter::successors(self.pop(stack), |(caller, _)| self.pop(*caller)).map(|(_, frame)| frame)
    }

    /// Every stack but the empty one, with its caller and innermost frame; callers come first.
    pub(crate) fn iter(&self) -> impl DoubleEndedIterator<Item = (StackId, StackId, u32)> {
        let numbered = self.nodes.iter().enumerate();
        numbered.map(|(index, &(caller, frame))| (StackId(index as u32 + 1), caller, frame))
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

    /// Given a value for each stack and the keys of each frame, innermost first, returns for each key
    /// below `keys` the sums of the stacks that end in it, and of those that have it anywhere.
    pub(crate) fn sums_by_key<'a, T: Copy + Default + AddAssign>(
        &self,
        mut values: Vec<T>,
        keys: usize,
        keys_of: impl Fn(u32) -> &'a [u32],
    ) -> Vec<(T, T)> {
        let mut sums = vec![(T::default(), T::default()); keys];
        for (stack, _, frame) in self.iter() {
            sums[keys_of(frame)[0] as usize].0 += values[stack.index()];
        }
        for (stack, caller, _) in self.iter().rev() {
            let value = values[stack.index()];
            values[caller.index()] += value;
        }
        // A key that recurs counts once a stack: where it is outermost.
        let (callees, mut active) = (self.callees(), vec![0u32; keys]);
        let mut path = vec![(&[][..], callees.of(StackId::EMPTY).iter())];
        while let Some((open, rest)) = path.last_mut() {
            let Some(&(stack, frame)) = rest.next() else {
                open.iter().for_each(|key: &u32| active[*key as usize] -= 1);
                path.pop();
                continue;
            };
            for key in keys_of(frame).iter().map(|key| *key as usize) {
                if active[key] == 0 {
                    sums[key].1 += values[stack.index()];
                }
                active[key] += 1;
            }
            path.push((keys_of(frame), callees.of(stack).iter()));
        }
        sums
    }

    /// The callees of every stack, in no particular order.
    pub(crate) fn callees(&self) -> Callees {
        let mut first = vec![0u32; self.len() + 1];
        for (caller, _) in &self.nodes {
            first[caller.index()] += 1;
        }
        for index in 1..first.len() {
            first[index] += first[index - 1];
        }
        let mut edges = vec![(StackId::EMPTY, 0); self.nodes.len()];
        for (stack, caller, frame) in self.iter() {
            first[caller.index()] -= 1;
            edges[first[caller.index()] as usize] = (stack, frame);
        }
        Callees { first, edges }
    }
}

/// The tree seen from the root.
pub(crate) struct Callees {
    first: Vec<u32>,
    edges: Vec<(StackId, u32)>,
}

impl Callees {
    /// The stacks that are `caller` and one more frame, with that frame.
    pub(crate) fn of(&self, caller: StackId) -> &[(StackId, u32)] {
        &self.edges[self.first[caller.index()] as usize..self.first[caller.index() + 1] as usize]
    }
}
