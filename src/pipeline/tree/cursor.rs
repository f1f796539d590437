//! Visits some stacks of a tree, and holds values only for the frames of the current one.

use std::ops::{AddAssign, Range};

use super::{StackId, StackTree};

/// A stack, with a value for it and for each of its callers. A move costs as much as the frames that it leaves
/// and enters, so it is fastest if each stack shares its outer frames with the one before, as a table's rows do.
pub(crate) struct Cursor<'a, T> {
    tree: &'a StackTree,
    /// The empty stack comes first, and never leaves.
    path: Vec<(StackId, T)>,
    /// The ids that are still to be entered, the innermost range first.
    below: Vec<Range<u32>>,
}

impl<'a, T> Cursor<'a, T> {
    /// A cursor at the empty stack, whose value is `empty`.
    pub(crate) fn new(tree: &'a StackTree, empty: T) -> Self {
        Self { tree, path: vec![(StackId::EMPTY, empty)], below: Vec::new() }
    }

    /// Moves to `stack`, and returns its value. `enter` makes each new value from the caller's, the stack that is
    /// entered, and its innermost frame.
    #[inline]
    pub(crate) fn go_to(&mut self, stack: StackId, enter: impl FnMut(&T, StackId, u32) -> T) -> &mut T {
        self.climb(stack, |_, _| {});
        self.descend(enter)
    }

    #[inline]
    fn current(&mut self) -> &mut (StackId, T) {
        let last = self.path.len() - 1;
        &mut self.path[last]
    }

    /// Leaves the frames that `stack` lacks. `leave` gets each one's value, and its caller's.
    #[inline]
    fn climb(&mut self, mut stack: StackId, mut leave: impl FnMut(T, &mut T)) {
        loop {
            while let Some((_, left)) = self.path.pop_if(|(id, _)| *id > stack) {
                leave(left, &mut self.current().1);
            }
            let ((first, caller), current) = (self.tree.branches.of(stack), self.current().0);
            // Within a branch, every earlier stack is a caller.
            if current >= first {
                return self.below.push(current.0 + 1..stack.0 + 1);
            }
            self.below.push(first.0..stack.0 + 1);
            stack = caller;
        }
    }

    /// Enters the remaining frames of the stack that [`Self::climb`] was given.
    #[inline]
    fn descend(&mut self, mut enter: impl FnMut(&T, StackId, u32) -> T) -> &mut T {
        while let Some(ids) = self.below.pop() {
            for stack in ids.map(StackId) {
                let frame = self.tree.frames[stack.index() - 1];
                let value = enter(&self.current().1, stack, frame);
                self.path.push((stack, value));
            }
        }
        &mut self.current().1
    }
}

impl StackTree {
    /// As [`derive`](Self::derive), but only for the stacks that are asked for. `of` may see a stack more than once.
    pub(crate) fn deriver<T: Copy>(
        &self,
        empty: T,
        mut of: impl FnMut(&T, u32) -> T,
    ) -> impl FnMut(StackId) -> T {
        let mut cursor = Cursor::new(self, empty);
        move |stack| *cursor.go_to(stack, |caller, _, frame| of(caller, frame))
    }

    /// As [`sums_by_key`](Self::sums_by_key), with each of the `frames` as its own key.
    pub(crate) fn sums_by_frame<T: Copy + Default + AddAssign>(
        &self,
        values: impl IntoIterator<Item = (StackId, T)>,
        frames: usize,
    ) -> Vec<(T, T)> {
        let keys = Vec::from_iter(0..frames as u32);
        self.sums_by_key(values, frames, |frame| std::slice::from_ref(&keys[frame as usize]))
    }

    /// Given stacks with values and the keys of each frame, innermost first, returns for each key
    /// below `keys` the sums of the stacks that end in it, and of those that have it anywhere.
    pub(crate) fn sums_by_key<'a, T: Copy + Default + AddAssign>(
        &self,
        values: impl IntoIterator<Item = (StackId, T)>,
        keys: usize,
        keys_of: impl Fn(u32) -> &'a [u32],
    ) -> Vec<(T, T)> {
        // Each frame on the path has its keys, and the sum of the values that came since it was entered.
        let mut cursor = Cursor::new(self, (&[][..], T::default()));
        let (mut sums, mut on_path) = (vec![(T::default(), T::default()); keys], vec![0u32; keys]);
        // The last move is to the empty stack, so that every frame is left.
        for (stack, value) in values.into_iter().chain([(StackId::EMPTY, T::default())]) {
            cursor.climb(stack, |(keys, sum): (&[u32], T), caller| {
                caller.1 += sum;
                for key in keys.iter().map(|key| *key as usize) {
                    on_path[key] -= 1;
                    // A key that recurs counts once a stack: where it is outermost.
                    if on_path[key] == 0 {
                        sums[key].1 += sum;
                    }
                }
            });
            let (keys, sum) = cursor.descend(|_, _, frame| {
                let keys = keys_of(frame);
                keys.iter().for_each(|key| on_path[*key as usize] += 1);
                (keys, T::default())
            });
            *sum += value;
            if let Some(innermost) = keys.first() {
                sums[*innermost as usize].0 += value;
            }
        }
        sums
    }
}
