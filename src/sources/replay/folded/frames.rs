//! Splits a folded stack into its frames. A large file has gigabytes of names, so few of them are looked up.

use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::pipeline::{FrameKind, Location, MAX_DEPTH, Symbol};
use crate::sources::replay::named::with_symbols;

struct Known {
    location: Arc<Location>,
    /// The index of the frame that followed it last, which is a good guess for the next time.
    callee: usize,
}

#[derive(Default)]
pub(super) struct Frames {
    known: IndexMap<Box<str>, Known, FxBuildHasher>,
    /// The latest stack. Lines are mostly sorted, so the next one begins with the same frames.
    text: Vec<u8>,
    /// For each frame of `text`, the offset of its end, and its index in `known`.
    latest: Vec<(usize, usize)>,
}

impl Frames {
    /// The frames of `stack`, innermost first. Of a stack that is too deep, it is the innermost ones.
    pub(super) fn of(&mut self, mut stack: &str) -> Vec<Arc<Location>> {
        if stack.len() > MAX_DEPTH
            && let Some(cut) = memchr::memrchr_iter(b';', stack.as_bytes()).nth(MAX_DEPTH)
        {
            stack = &stack[cut + 1..];
        }
        let shared = shared_length(&self.text, stack.as_bytes());
        self.text.truncate(shared);
        self.text.extend_from_slice(&stack.as_bytes()[shared..]);
        self.latest.truncate(self.latest.partition_point(|(end, _)| *end < shared));
        loop {
            let (start, caller) =
                self.latest.last().map_or((0, None), |(end, index)| (end + 1, Some(*index)));
            let Some(rest) = stack.get(start..) else { break };
            let (length, index) = self.first_of(rest, caller);
            self.latest.push((start + length, index));
        }
        self.latest.iter().rev().map(|(_, index)| self.known[*index].location.clone()).collect()
    }

    /// The length of the first name in `rest`, and its index.
    fn first_of(&mut self, rest: &str, caller: Option<usize>) -> (usize, usize) {
        if let Some(guess) = caller.map(|caller| self.known[caller].callee)
            && let Some((name, _)) = self.known.get_index(guess)
            && matches!(rest.as_bytes().strip_prefix(name.as_bytes()), Some([] | [b';', ..]))
        {
            return (name.len(), guess);
        }
        let name = &rest[..memchr::memchr(b';', rest.as_bytes()).unwrap_or(rest.len())];
        let index = self.known.get_index_of(name).unwrap_or_else(|| {
            let location = with_symbols(Location::new(FrameKind::Native), vec![Symbol::new(name)]);
            self.known.insert_full(name.into(), Known { location: location.into(), callee: 0 }).0
        });
        if let Some(caller) = caller {
            self.known[caller].callee = index;
        }
        (name.len(), index)
    }
}

/// How many bytes both begin with.
fn shared_length(one: &[u8], other: &[u8]) -> usize {
    const CHUNK: usize = 16;
    let chunks = one.as_chunks::<CHUNK>().0.iter().zip(other.as_chunks::<CHUNK>().0);
    let whole = CHUNK * chunks.take_while(|(a, b)| a == b).count();
    whole + one[whole..].iter().zip(&other[whole..]).take_while(|(a, b)| a == b).count()
}
