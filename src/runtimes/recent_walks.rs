//! Remembers the frames that a runtime found in each thread's latest stack, since most threads are mostly blocked.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::pipeline::{Snapshot, WalkedCode, WalkedFrame};

/// All are forgotten when they take more.
const MAX_BYTES: usize = 8 << 20;

#[derive(Default)]
pub(super) struct RecentWalks {
    /// By thread, a hash of its stack and the frames in it.
    by_thread: FxHashMap<u32, (u64, WalkedCode)>,
    bytes: usize,
}

impl RecentWalks {
    pub(super) fn hash(stack: &Snapshot) -> u64 {
        let registers = stack.registers();
        let first = FxBuildHasher.hash_one((registers.pc(), registers.stack_pointer()));
        stack
            .memory()
            .iter()
            .fold(first, |sum, range| FxBuildHasher.hash_one((sum, range.start(), range.bytes())))
    }

    pub(super) fn get(&self, tid: u32, hash: u64) -> Option<WalkedCode> {
        self.by_thread.get(&tid).filter(|(known, _)| *known == hash).map(|(_, walked)| walked.clone())
    }

    /// Leaves out a stack with a frame that has no name, since that may have one in the next sample.
    pub(super) fn insert(&mut self, tid: u32, hash: u64, walked: &WalkedCode) {
        let is_named = |it: &WalkedFrame| it.location.as_ref().is_none_or(|it| !it.symbols.is_empty());
        if !walked.frames().iter().all(is_named) {
            return;
        }
        let size = |walked: &WalkedCode| size_of_val(walked.frames()) + 2 * size_of::<WalkedCode>();
        self.bytes += size(walked);
        self.bytes -= self.by_thread.insert(tid, (hash, walked.clone())).map_or(0, |(_, it)| size(&it));
        if self.bytes > MAX_BYTES {
            *self = Self::default();
        }
    }
}
